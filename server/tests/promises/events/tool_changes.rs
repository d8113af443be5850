//! A server changes the definitions of its tools, and an operator accepts them.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::mock;
use crate::promises::Promise;
use crate::rig::{REVIEWER, eventually};
use crate::world::{CallId, World};

impl World {
    /// `search` then waits for an operator. `confirmed` is accepted at once, so that later calls can be held.
    pub(super) async fn change_tools(
        &mut self,
        operators_edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        self.describe_anew()?;
        if self.is_withheld("confirmed") {
            self.bar(
                |call| call.tool == "confirmed",
                "its tool changed while it was held",
            );
        }
        self.finish(call).await?;
        self.notice_changes().await?;
        for tool in mock::CHANGING_TOOLS {
            self.is_recorded_once(operators_edge, tool)
                .await
                .context(Promise::Record)?;
        }
        self.accept(operators_edge, "confirmed").await
    }

    /// If no change waits, the server makes one first.
    pub(super) async fn accept_search(&mut self, edge: usize, call: Option<CallId>) -> Result<()> {
        if !self.unaccepted.contains("search") {
            self.change_tools(edge, call).await?;
        }
        self.accept(edge, "search").await
    }

    /// A restore forgets later acceptances, so the operator makes them again.
    pub(super) async fn repeat_acceptances(&mut self, edge: usize) -> Result<()> {
        if self.tool_changes == 0 {
            return Ok(());
        }
        self.notice_changes().await?;
        for tool in mock::CHANGING_TOOLS {
            if !self.unaccepted.contains(tool) && self.waiting_hash(edge, tool).await?.is_some() {
                self.accept(edge, tool).await?;
            }
        }
        Ok(())
    }

    fn description(&self) -> String {
        format!("Version {} of the tool.", self.tool_changes)
    }

    fn describe_anew(&mut self) -> Result<()> {
        self.tool_changes += 1;
        self.unaccepted.extend(mock::CHANGING_TOOLS);
        for edge in &self.rig.edges {
            // A rename, so that no list shows half a description.
            let draft = edge.mock().join("next-description");
            std::fs::write(&draft, self.description())?;
            std::fs::rename(draft, edge.mock().join(mock::DESCRIPTION_FILE))?;
        }
        Ok(())
    }

    /// The server announces no change, so each edge learns of it from a list.
    async fn notice_changes(&self) -> Result<()> {
        for edge in self.edges() {
            let reviewer = self.anonymous(edge, self.rig.token(REVIEWER));
            let lists = async || {
                let tools = self.list_tools(&reviewer).await?;
                Ok(ensure!(
                    tools.is_some_and(|it| !it.is_empty()),
                    "edge {edge} lists no tool"
                ))
            };
            eventually(lists).await.context(Promise::Served)?;
        }
        Ok(())
    }

    /// The hash of the tool's latest definition, if that waits for an operator.
    async fn waiting_hash(&self, edge: usize, tool: &str) -> Result<Option<String>> {
        let report = self
            .rig
            .get(edge, &format!("ext/tools?server=notes&tool={tool}"))
            .await?;
        let mut changes = report["servers"][0]["changes"]
            .as_array()
            .into_iter()
            .flatten();
        let latest = changes.find(|it| it.to_string().contains(&self.description()));
        Ok(latest.and_then(|it| Some(it["hash"].as_str()?.to_owned())))
    }

    async fn shown_hash(&self, edge: usize, tool: &str) -> Result<String> {
        eventually(async || {
            let hash = self.waiting_hash(edge, tool).await?;
            hash.with_context(|| format!("edge {edge} shows no change of {tool}"))
        })
        .await
    }

    async fn is_recorded_once(&self, edge: usize, tool: &str) -> Result<()> {
        let hash = self.shown_hash(edge, tool).await?;
        eventually(async || {
            // Each edge has its own operators' chain.
            let mut count = 0;
            for edge in self.edges() {
                let page = self
                    .rig
                    .get(edge, "ext/receipts/operators?operation=tools_changed")
                    .await?;
                let receipts = page["receipts"].as_array().into_iter().flatten();
                count += receipts.filter(|it| it.to_string().contains(&hash)).count();
            }
            Ok(ensure!(
                count == 1,
                "the change of {tool} has {count} receipts"
            ))
        })
        .await
    }

    async fn accept(&mut self, edge: usize, tool: &str) -> Result<()> {
        let body = json!({"server": "notes", "hashes": [self.shown_hash(edge, tool).await?]});
        self.rig.post(edge, "ext/tools/accept", body).await?;
        self.unaccepted.remove(tool);
        Ok(())
    }
}
