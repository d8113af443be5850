//! Stopping, killing and restarting an edge.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use crate::mock::Act;
use crate::plan::Who;
use crate::world::{CallId, World};

impl World {
    pub(super) async fn stop(
        &mut self,
        edge: usize,
        call: Option<CallId>,
        signal: Signal,
    ) -> Result<()> {
        if let Some(id) = call.filter(|_| signal == Signal::TERM) {
            // A stop waits for a call that runs.
            std::fs::write(self.rig.edges[edge].mock().join(&self[id].tag), "")?;
        }
        self.rig.edges[edge].stop(signal).await?;
        self.kills += usize::from(signal == Signal::KILL);
        for call in self.calls.iter_mut().filter(|call| call.edge == edge) {
            call.is_abandoned = false;
        }
        Ok(())
    }

    pub(super) async fn restart(
        &mut self,
        edge: usize,
        call: Option<CallId>,
        signal: Signal,
    ) -> Result<()> {
        // These meet a kill wherever they have got to.
        let mut others = Vec::new();
        for who in Who::ALL
            .repeat(2)
            .into_iter()
            .filter(|_| signal == Signal::KILL)
        {
            others.extend(self.send(who, edge, "upsert_note", Act::Nothing).await);
        }
        tokio::time::sleep(Duration::from_micros(
            self.calls.len() as u64 * 1777 % 15_000,
        ))
        .await;
        self.stop(edge, call, signal).await?;
        for id in others {
            self.ended(id).await?;
        }
        self.rig.start_edge(edge, &[]).await
    }
}
