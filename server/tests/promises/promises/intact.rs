//! Intact: arguments, results and lists of tools arrive as they should.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{Connection, Conversation, Ending};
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
        // Only a change of tools could make the lists of two edges differ.
        let edges = if self.tool_changes > 0 {
            self.edges()
        } else {
            0..1
        };
        for edge in edges {
            self.offers_what_may_be_used(edge).await?;
        }
        Ok(())
    }

    async fn offers_what_may_be_used(&mut self, edge: usize) -> Result<()> {
        let who = Who::ALL.iter().find(|who| !self.is_cut_off(**who));
        let Some(&who) = who.filter(|_| self.can_serve(edge)) else {
            return Ok(());
        };
        // The session may have run out.
        let listed = eventually(async || {
            let Ok((connection, _)) = self.connect(who, edge).await else {
                return Ok(None);
            };
            let tools = self.list_tools(&connection).await?;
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
        let mut expected = vec!["confirmed", "describe", "look", "search", "upsert_note"];
        expected.retain(|tool| !self.is_withheld(tool));
        ensure!(names == expected, "these tools are offered: {names:?}");
        if let Some(result) = self
            .call(who, edge, "describe", Act::Nothing)
            .await?
            .result()
        {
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

    pub(crate) async fn list_tools(&self, connection: &Connection) -> Result<Option<Vec<Value>>> {
        let (mut tools, mut params) = (Vec::new(), json!({}));
        for page in 0..2 {
            let conversation = Arc::<Conversation>::default();
            let request = json!({"id": page, "method": "tools/list", "params": params});
            tokio::time::timeout(
                PATIENCE,
                connection.clone().converse(request, conversation.clone()),
            )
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
