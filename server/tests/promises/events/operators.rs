//! What operators do to principals, sessions and held calls.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::json;

use crate::plan::Who;
use crate::promises::Promise;
use crate::world::{CallId, Holder, World};

impl World {
    pub(super) async fn block(&mut self, who: Who, edge: usize) -> Result<()> {
        let principal = json!({"principal": self.rig.principal(who)});
        self.rig.post(edge, "ext/blocks", principal).await?;
        self.blocked.insert(who);
        self.cut(|(Holder::Session(holder, _) | Holder::Caller(holder, _))| *holder == who);
        Ok(())
    }

    pub(super) async fn unblock(&mut self, who: Who, edge: usize) -> Result<()> {
        let principal = json!({"principal": self.rig.principal(who)});
        self.rig.post(edge, "ext/unblock", principal).await?;
        self.blocked.remove(&who);
        self.unblocks[who as usize] += 1;
        Ok(())
    }

    pub(super) async fn deny(&mut self, call: Option<CallId>) -> Result<()> {
        let Some(id) = call else { return Ok(()) };
        let Some(approval) = self.approval(id).await? else {
            return Ok(());
        };
        let path = format!("ext/approvals/{approval}/deny");
        self.rig.post(self[id].edge, &path, json!({})).await?;
        self.ended(id).await?;
        self.check_one(Promise::Receipt).await?;
        let line = format!("admin receipts export --csv --search {}", self[id].tag);
        let (table, _) = self.rig.run(&line).await?;
        let rows = csv::Reader::from_reader(table.as_bytes()).into_deserialize();
        let rows = rows.collect::<Result<Vec<HashMap<String, String>>, _>>()?;
        let is_true = matches!(&rows[..], [row] if row["decision"] == "deny" && row["approved_by"].is_empty());
        is_true
            .then_some(())
            .with_context(|| format!("a denial reads: {table}"))
            .context(Promise::Receipt)
    }

    /// On each ready session that the principal has at that edge.
    pub(super) async fn act_on_session(
        &mut self,
        who: Who,
        edge: usize,
        action: &str,
    ) -> Result<()> {
        // So that a sessionless caller has one.
        let list = json!({"id": 1, "method": "tools/list"});
        let Ok((connection, holder)) = self.connect(who, edge).await else {
            return Ok(());
        };
        if !connection.post(list).send().await?.status().is_success() {
            return Ok(());
        }
        let sessions = self.rig.get(edge, "sessions").await?;
        for session in sessions["activeSessions"].as_array().into_iter().flatten() {
            if session["authContext"]["method"]["principal"] == *self.rig.principal(who) {
                let id = session["sessionId"].as_str().context("no session id")?;
                self.rig
                    .post(edge, &format!("sessions/{id}/{action}"), json!({}))
                    .await?;
                self.cut(|it| *it == Holder::Session(who, id.to_owned()));
            }
        }
        if action == "trust" {
            self.cut(|it| *it == holder);
        }
        Ok(())
    }
}
