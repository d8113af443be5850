//! Servers that stop answering.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::mock::{Act, Entry};
use crate::plan::{Protocol, Server, Who};
use crate::promises::Promise;
use crate::rig::eventually;
use crate::world::{CallId, Outage, World};

impl World {
    pub(super) async fn freeze(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        let sent = self.send(who, edge, "look", Act::Freeze).await;
        tokio::time::sleep(Duration::from_millis(30)).await;
        if let Some(id) = call {
            self.release(id).await?;
        }
        let Ok(id) = sent else { return Ok(()) };
        let has_frozen = eventually(async || {
            let has_frozen = self.seen().contains(&self[id].tag);
            ensure!(has_frozen || self[id].ending().is_some());
            Ok(has_frozen)
        });
        // A sessionless remote server gives each request a process, so only that call is lost.
        let setup = self.rig.setup;
        if has_frozen.await?
            && (setup.server, setup.protocol) != (Server::Remote, Protocol::Revision2026)
        {
            let starts = |world: &Self| {
                world
                    .account()
                    .iter()
                    .filter(|it| matches!(it, Entry::Started { .. }))
                    .count()
            };
            let before = starts(self);
            self.outage = Some(Outage::Server(edge));
            let health = self.check_one(Promise::Health).await;
            self.outage = None;
            // A session's own child can be replaced, or expire with its session, too soon for that.
            let may_be_gone = starts(self) > before || self.rig.has_brief_lives;
            if self.rig.setup.server == Server::SharedChild || !may_be_gone {
                health?;
            }
        }
        self.ended(id).await.map(drop)
    }

    pub(super) async fn never_list(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        let switch = self.rig.edges[edge].mock().join("never-lists");
        std::fs::write(&switch, "")?;
        // The next child is one whose tools the edge has not seen.
        self.beside(call, who, edge, Act::Die).await?;
        for _ in 0..2 {
            self.call(who, edge, "look", Act::Nothing).await?;
        }
        Ok(std::fs::remove_file(switch)?)
    }
}
