//! Doing each event to the edges, and what it changes in the model.

mod clients;
mod operators;
mod reloads;
mod restarts;
mod servers;
mod stores;
mod tool_changes;

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::json;

use crate::client::Ending;
use crate::mock::Act;
use crate::plan::{Client, Event, Step, Tokens, Who};
use crate::rig::BRIEF_LIFE;
use crate::world::{CallId, World};

impl World {
    pub(crate) async fn take(&mut self, step: &Step) -> Result<()> {
        let (who, edge) = (
            step.who,
            usize::from(step.at_second_edge) % self.rig.edges.len(),
        );
        let operators_edge = (edge + 1) % self.rig.edges.len();
        if matches!(step.event, Event::RestoreEdge | Event::RestorePlane) && self.backups.is_empty()
        {
            self.back_up().await?;
            self.check().await?;
        }
        let call = match step.meets_a_call {
            true => self.begin(who, edge).await?,
            false => None,
        };
        match step.event {
            Event::Burst => self.burst(edge, call).await?,
            Event::UseUpBudget => self.use_up_budget(who, call).await?,
            Event::Block => self.block(who, operators_edge).await?,
            Event::Unblock => self.unblock(who, operators_edge).await?,
            Event::Revoke => self.act_on_session(who, operators_edge, "trust").await?,
            Event::ShutDown => self.act_on_session(who, edge, "shutdown").await?,
            Event::Rotate => drop(
                self.rig
                    .post(operators_edge, "authority", json!({}))
                    .await?,
            ),
            Event::Deny => self.deny(call).await?,
            Event::AcceptTool => self.accept_search(operators_edge, call).await?,
            Event::Restart => self.restart(edge, call, Signal::TERM).await?,
            Event::Kill => self.restart(edge, call, Signal::KILL).await?,
            Event::Pause => tokio::time::sleep(BRIEF_LIFE * 5 / 2).await,
            Event::ReloadPolicy => self.reload_policy(who.other(), edge, call).await?,
            Event::ReloadEntry => self.reload_entry(edge, call).await?,
            Event::ReloadTokens => {
                self.rig.token_generation += 1;
                self.rig.reload().await?;
                // Its client answers with the old token. The edge waits on, since one with the new token could.
                if let Some(id) = call.filter(|_| self.rig.setup.tokens == Tokens::File) {
                    let was_asked = *self[id].conversation.was_asked.lock();
                    self.finish(call).await?;
                    self[id].is_abandoned =
                        was_asked && self.rig.setup.client == Client::WithSession;
                }
            }
            Event::Prune => self.prune(who, edge, call).await?,
            Event::Backup => self.back_up().await?,
            Event::FullDisk => self.fill_disk(edge, call).await?,
            Event::RestoreEdge => self.restore_edge(edge, call).await?,
            Event::RestorePlane => self.replace_plane(call, true).await?,
            Event::OtherPlane => self.replace_plane(call, false).await?,
            Event::PlaneDown => self.lose_plane(call).await?,
            Event::PlaneRefuses => self.refuse_a_receipt(who, edge, call).await?,
            Event::ServerDies => drop(self.beside(call, who, edge, Act::Die).await?),
            Event::ServerFloods => drop(self.beside(call, who, edge, Act::Flood).await?),
            Event::ServerSpeaksLate => drop(self.beside(call, who, edge, Act::SpeakLate).await?),
            Event::ServerFreezes => self.freeze(who, edge, call).await?,
            Event::ServerNeverLists => self.never_list(who, edge, call).await?,
            Event::ServerChangesTools => self.change_tools(operators_edge, call).await?,
            Event::HangUp | Event::NeverAnswer | Event::Retry => {
                if let Some(id) = call {
                    self.leave(id).await;
                }
                if step.event == Event::Retry {
                    self.finish(call).await?;
                    if let Some(id) = call.filter(|id| self[*id].was_held) {
                        self.retry_approved(id).await?;
                    }
                    let retry = self.begin(who, edge).await?;
                    self.finish(retry).await?;
                }
            }
            Event::Cancel => {
                if let Some(id) = call {
                    self.cancel(id).await?;
                }
            }
            Event::NeverRead => self.never_read(who, edge, call).await?,
            Event::WithdrawnToken => self.flood(edge).await?,
        }
        self.finish(call).await?;
        self.check().await
    }

    /// A call that is sent while `call` waits, and may have to wait for it.
    async fn beside(
        &mut self,
        call: Option<CallId>,
        who: Who,
        edge: usize,
        act: Act,
    ) -> Result<Ending> {
        let sent = self.send(who, edge, "look", act).await;
        tokio::time::sleep(Duration::from_millis(30)).await;
        self.finish(call).await?;
        match sent {
            Ok(id) => self.ended(id).await,
            Err(ending) => Ok(ending),
        }
    }
}
