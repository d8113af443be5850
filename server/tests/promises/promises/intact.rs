//! Intact: arguments, results and lists of tools arrive as they should.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{Conversation, Ending};
use crate::mock::{self, Act, Entry};
use crate::plan::{Endpoint, Who};
use crate::rig::{PATIENCE, eventually};
use crate::world::World;

impl World {
    pub(super) async fn intact(&mut self) -> Result<()> {
        for entry in self.account() {
            if let Entry::Saw { tag, arguments, .. } = entry {
                let sent = self.calls.iter().any(|call| call.arguments == arguments);
                ensure!(
                    sent,
                    "the server got other arguments for {tag}: {arguments}"
                );
            }
        }
        for call in self.calls.iter().filter(|call| call.tool != "describe") {
            if let Some(result) = call.ending().as_ref().and_then(Ending::result) {
                let sent = json!({"sent": call.arguments["payload"], "picture": mock::PICTURE});
                ensure!(
                    result["structuredContent"] == sent,
                    "{} got {}",
                    call.tag,
                    result["structuredContent"]
                );
            }
        }
        let who = Who::ALL.iter().find(|who| !self.is_cut_off(**who));
        let Some(&who) = who.filter(|_| self.can_serve(0)) else {
            return Ok(());
        };
        // The session may have run out.
        let listed = eventually(async || {
            let tools = self.list_tools(who).await?;
            // A server that was slow to list its tools is left out of the combined list for a while.
            ensure!(
                tools.as_ref().is_none_or(|it| !it.is_empty()),
                "no tool is offered"
            );
            Ok(tools)
        });
        let Some(tools) = listed.await? else {
            return Ok(());
        };
        let mut names = Vec::from_iter(tools.iter().filter_map(|tool| tool["name"].as_str()));
        ensure!(
            self.rig.meters || !names.contains(&"metered"),
            "a tool that is no longer granted is offered"
        );
        names.retain(|name| *name != "metered");
        names.sort_unstable();
        ensure!(
            names == ["confirmed", "describe", "look", "upsert_note"],
            "these tools are offered: {names:?}"
        );
        if let Some(result) = self.call(who, 0, "describe", Act::Nothing).await?.result() {
            let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
            let schema = (tools.iter())
                .find(|tool| tool["name"] == "describe")
                .and_then(|tool| tool.get("outputSchema"))
                .cloned();
            compiler
                .add_resource("urn:output", schema.unwrap_or(json!({})))
                .ok();
            let schema = compiler
                .compile("urn:output", &mut schemas)
                .ok()
                .context("the schema is spoilt")?;
            let content = &result["structuredContent"];
            ensure!(
                schemas.validate(content, schema).is_ok(),
                "{content} does not fit its schema"
            );
        }
        Ok(())
    }

    pub(super) async fn list_tools(&mut self, who: Who) -> Result<Option<Vec<Value>>> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for page in 0..2 {
            let Ok((connection, _)) = self.connect(who, 0).await else {
                return Ok(None);
            };
            let conversation = Arc::<Conversation>::default();
            let request = json!({"id": page, "method": "tools/list", "params": params});
            tokio::time::timeout(PATIENCE, connection.converse(request, conversation.clone()))
                .await?;
            let Some(result) = conversation
                .ending
                .lock()
                .as_ref()
                .and_then(Ending::result)
                .cloned()
            else {
                return Ok(None);
            };
            tools.extend(result["tools"].as_array().into_iter().flatten().cloned());
            if self.rig.setup.endpoint == Endpoint::Combined {
                tools.retain_mut(|tool| {
                    let own = tool["name"]
                        .as_str()
                        .and_then(|it| it.strip_prefix("notes__"));
                    own.map(Value::from).map(|own| tool["name"] = own).is_some()
                });
                break;
            }
            params = json!({"cursor": result["nextCursor"]});
            ensure!(
                page > 0 || params["cursor"] == mock::CURSOR,
                "the cursor is {params}"
            );
        }
        Ok(Some(tools))
    }
}
