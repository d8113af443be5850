//! Reloads of the policy and of a server's entry.

use anyhow::{Context, Result, ensure};

use crate::mock::Act;
use crate::plan::Who;
use crate::promises::Promise;
use crate::rig::eventually;
use crate::world::{CallId, World};

impl World {
    /// In a fleet, the reload comes while a call is being charged.
    pub(super) async fn reload_policy(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        self.rig.meters = !self.rig.meters;
        self.rig.allows_much = !self.rig.allows_much;
        self.rig.reload().await?;
        self.finish(call).await?;
        let Some(way) = self.rig.relay().ok().map(|it| it.way.clone()) else {
            return Ok(());
        };
        way.send_modify(|way| (way.holds_charges, way.held_charges) = (true, 0));
        let sent = self.send(who, edge, "metered", Act::Nothing).await;
        if let Ok(id) = sent {
            let is_held = async || {
                Ok(ensure!(
                    way.borrow().held_charges > 0 || self[id].ending().is_some()
                ))
            };
            eventually(is_held).await?;
            self.rig.meters = false;
            self.rig.reload().await?;
            self.bar(
                |call| call.tool == "metered",
                "the policy no longer grants its tool",
            );
        }
        way.send_modify(|way| way.holds_charges = false);
        if let Ok(id) = sent {
            self.ended(id).await?;
        }
        self.rig.meters = true;
        self.rig.reload().await?;
        self.use_up_budget(who, None).await
    }

    pub(super) async fn reload_entry(&mut self, edge: usize, call: Option<CallId>) -> Result<()> {
        let ready = async |world: &Self| {
            Ok::<_, anyhow::Error>(
                world.rig.get(edge, "sessions").await?["terminalSessions"]
                    .to_string()
                    .matches("\"state\":\"closed\"")
                    .count(),
            )
        };
        let closed = ready(self).await?;
        self.rig.key_generation += 1;
        self.rig.reload().await?;
        (ready(self).await? <= closed)
            .then_some(())
            .context("a reload closed a session")
            .context(Promise::Served)?;
        self.beside(call, Who::Bob, edge, Act::Blurt)
            .await
            .map(drop)
    }
}
