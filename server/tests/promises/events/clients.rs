//! What clients do: bursts, floods, and answers left unread.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use serde_json::json;

use crate::mock::Act;
use crate::plan::{Client, Endpoint, Who};
use crate::promises::Promise;
use crate::rig::{METERED_CALLS, RATE_LIMIT, eventually};
use crate::world::{CallId, World};

impl World {
    pub(super) async fn burst(&mut self, edge: usize, call: Option<CallId>) -> Result<()> {
        let mut burst = Vec::new();
        for who in Who::ALL.repeat(4) {
            burst.extend(self.send(who, edge, "upsert_note", Act::Nothing).await);
        }
        self.finish(call).await?;
        for id in burst {
            self.ended(id).await?;
        }
        Ok(())
    }

    pub(super) async fn use_up_budget(&mut self, who: Who, call: Option<CallId>) -> Result<()> {
        self.finish(call).await?;
        for edge in self.edges().cycle().take(2 * METERED_CALLS + 1) {
            self.call(who, edge, "metered", Act::Nothing).await?;
        }
        Ok(())
    }

    /// Its client had gone when it was approved. One retry runs, and the next waits for an approval again.
    pub(super) async fn retry_approved(&mut self, id: CallId) -> Result<()> {
        let kept = self[id].is_approved.then_some(());
        kept.context("an approval did not outlive its client")
            .context(Promise::Served)?;
        self[id].barred.take_if(|why| *why == "its client had gone");
        self.resend(id);
        if self.ended(id).await?.result().is_none() {
            return Ok(());
        }
        self.resend(id);
        let waits = eventually(async || self.held(id).await?.context("a second retry is not held"));
        waits.await.context(Promise::Once)?;
        self.leave(id).await;
        Ok(())
    }

    pub(super) async fn never_read(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        self.finish(call).await?;
        let (mut unread, mut calls) = (tokio::task::JoinSet::new(), Vec::new());
        for _ in 0..8 {
            if let Ok((id, connection, request)) =
                self.prepare(who, edge, "look", Act::AnswerAtLength).await
            {
                unread.spawn(connection.post(request).send());
                calls.push(id);
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        if !self.is_cut_off(who.other()) {
            self.is_served(who.other(), edge, "upsert_note", Act::AnswerAtLength)
                .await
                .context(Promise::Served)?;
        }
        drop(unread);
        calls.into_iter().for_each(|id| self[id].hang_up());
        Ok(())
    }

    /// A withdrawn token, and a colleague, each send more than an allowance.
    pub(super) async fn flood(&mut self, edge: usize) -> Result<()> {
        let count = if self.rig.setup.endpoint != Endpoint::PlainEdge {
            RATE_LIMIT + 10
        } else {
            20
        };
        for token in [self.rig.token_with("alice", true), self.rig.token("carol")] {
            let mut connection = self.anonymous(edge, token);
            connection.session =
                (self.rig.setup.client == Client::WithSession).then(|| "unknown".to_owned());
            let requests =
                (0..count).map(|_| connection.post(json!({"id": 1, "method": "ping"})).send());
            futures_util::stream::iter(requests)
                .buffer_unordered(8)
                .count()
                .await;
        }
        Ok(())
    }
}
