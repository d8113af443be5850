//! What happens to the stores and the plane: prunes, backups, restores and outages.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::client::Ending;
use crate::mock::Act;
use crate::plan::Who;
use crate::promises::Promise;
use crate::world::{CallId, Holder, Outage, World};

impl World {
    /// An archiver that runs beside it must skip nothing that stays, and one that was left behind must hear of it.
    pub(super) async fn prune(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        // Receipts count whole seconds.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let line = format!(
            "admin receipts prune --json --before {}",
            UNIX_EPOCH.elapsed()?.as_secs()
        );
        if call.is_none() {
            self.call(who, edge, "look", Act::Nothing).await?;
        }
        self.read_the_record().await?;
        let archiving = self.archiving();
        let (pruned, beside) = tokio::join!(self.rig.run(&line), self.rig.run(&archiving));
        let (pruned, _) = pruned?;
        // It may fail, and then it says so.
        beside.map_or(Ok(()), |export| self.archive(export))?;
        if pruned.parse::<serde_json::Value>()?["receipts"].as_u64() > Some(20) {
            let (_, advice) = self
                .rig
                .run("admin receipts export --after 1 --csv")
                .await?;
            let is_told = advice.contains("pruned").then_some(());
            is_told
                .with_context(|| format!("an export does not mention the prune: {advice}"))
                .context(Promise::Record)?;
        }
        Ok(())
    }

    pub(super) async fn back_up(&mut self) -> Result<()> {
        let folder = self
            .rig
            .folder
            .path()
            .join(format!("backup-{}", self.calls.len()));
        self.backups = Vec::from_iter(["0", "1", "plane"].map(|name| folder.join(name)));
        for edge in self.edges() {
            self.rig
                .post(edge, "ext/backup", json!({"folder": self.backups[edge]}))
                .await?;
        }
        if self.rig.plane.is_some() {
            self.rig
                .run(&format!("admin backup {}", self.backups[2].display()))
                .await?;
        }
        for call in &mut self.calls {
            call.is_forgotten |= call.ending().is_none() || call.is_abandoned;
        }
        Ok(())
    }

    /// A limit on the size of files refuses writes as a full disk does, and needs no privilege.
    pub(super) async fn fill_disk(&mut self, edge: usize, call: Option<CallId>) -> Result<()> {
        let (pid, mut limit) = (
            Some(self.rig.edges[edge].pid()?),
            getrlimit(Resource::Fsize),
        );
        limit.current = Some(4096);
        let before = prlimit(pid, Resource::Fsize, limit)?;
        let backup =
            json!({"folder": self.rig.folder.path().join(format!("retried-{}", self.calls.len()))});
        ensure!(
            self.rig
                .post(edge, "ext/backup", backup.clone())
                .await
                .is_err(),
            "a backup fits a full disk"
        );
        self.endure(Outage::Disk(edge), call).await?;
        prlimit(pid, Resource::Fsize, before)?;
        self.rig
            .post(edge, "ext/backup", backup)
            .await
            .context(Promise::Record)?;
        // A child that began meanwhile has the limit too.
        self.restart(edge, None, Signal::TERM).await
    }

    async fn endure(&mut self, outage: Outage, call: Option<CallId>) -> Result<()> {
        self.outage = Some(outage);
        if let Some(id) = call.filter(|id| !self[*id].was_held) {
            self.finish(Some(id)).await?;
        }
        self.check().await?;
        self.outage = None;
        Ok(())
    }

    pub(super) async fn lose_plane(&mut self, call: Option<CallId>) -> Result<()> {
        self.rig.plane()?.stop(Signal::KILL).await?;
        self.rig.relay()?.way.send_modify(|way| way.plane = None);
        self.endure(Outage::Plane, call).await?;
        self.rig.start_plane().await
    }

    pub(super) async fn refuse_a_receipt(
        &mut self,
        who: Who,
        edge: usize,
        call: Option<CallId>,
    ) -> Result<()> {
        self.finish(call).await?;
        let (way, tag) = (
            self.rig.relay()?.way.clone(),
            format!("call-{}-", self.calls.len()),
        );
        way.send_modify(|way| way.refuses = Some(tag));
        if let Ending::Answered(_) = self.call(who, edge, "look", Act::Nothing).await? {
            self.endure(Outage::Receipt(edge), None).await?;
        }
        way.send_modify(|way| way.refuses = None);
        self.restart(edge, None, Signal::TERM).await
    }

    /// A restore forgets what came after the backup, so the operator does it again.
    async fn repeat_blocks(&mut self, edge: usize) -> Result<()> {
        for &who in Who::ALL {
            match self.blocked.contains(&who) {
                true => self.block(who, edge).await?,
                false => self.unblock(who, edge).await?,
            }
        }
        Ok(())
    }

    pub(super) async fn restore_edge(&mut self, edge: usize, call: Option<CallId>) -> Result<()> {
        // The receipts that it loses are judged first.
        self.check_one(Promise::Receipt).await?;
        for open in self.calls.iter_mut().filter(|it| it.edge == edge) {
            open.is_forgotten |= open.ending().is_none() || open.is_abandoned;
        }
        self.stop(edge, call, Signal::KILL).await?;
        self.rig.edges[edge].replace_state(Some(&self.backups[edge]))?;
        self.rig.start_edge(edge, &[]).await?;
        let at_the_edge = self.calls.iter().filter(|call| call.edge == edge);
        let holders = Vec::from_iter(at_the_edge.map(|call| call.holder.clone()));
        self.cut(|it| matches!(it, Holder::Session(..)) && holders.contains(it));
        self.has_lost_receipts |= self.rig.plane.is_none();
        self.endure(Outage::Drained(edge), call).await?;
        self.repeat_blocks(edge).await?;
        self.rig.post(edge, "ext/undrain", json!({})).await?;
        self.repeat_acceptances(edge).await
    }

    pub(super) async fn replace_plane(
        &mut self,
        call: Option<CallId>,
        is_restore: bool,
    ) -> Result<()> {
        // The receipts that it takes along are judged first.
        self.check_one(Promise::Receipt).await?;
        let backup = self.backups.last().cloned().filter(|_| is_restore);
        self.rig.plane()?.stop(Signal::TERM).await?;
        self.rig.plane()?.replace_state(backup.as_deref())?;
        self.rig.start_plane().await?;
        self.has_lost_receipts = true;
        self.cut(|it| matches!(it, Holder::Session(..)));
        if !is_restore {
            self.backups.clear();
            self.archived_until = 0;
            self.endure(Outage::Plane, call).await?;
            // To this plane, the next list is the server's first.
            self.unaccepted.clear();
            for edge in self.edges() {
                self.stop(edge, call, Signal::TERM).await?;
                self.rig.start_edge(edge, &["--accept-new-plane"]).await?;
            }
        }
        self.repeat_blocks(0).await?;
        self.repeat_acceptances(0).await
    }
}
