//! Served and Health: an edge serves its callers, or says why it cannot.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::mock::Act;
use crate::plan::{Endpoint, Who};
use crate::policies::Ruling;
use crate::rig::{PATIENCE, eventually};
use crate::world::{Call, Outage, World};

impl World {
    /// Every call ends. Whoever is not cut off gets a result, at each edge that can serve.
    pub(super) async fn served(&mut self) -> Result<()> {
        for edge in self.edges() {
            for who in [Who::Bob, Who::Alice] {
                if self.can_serve(edge) && !self.is_cut_off(who) {
                    self.is_served(who, edge, "upsert_note", Act::Blurt).await?;
                    self.try_what_may_be_denied(who, edge).await?;
                } else {
                    self.call(who, edge, "look", Act::Nothing).await?;
                }
            }
            eventually(async || self.has_nothing_left_over(edge).await).await?;
        }
        Ok(())
    }

    /// These calls give Cut off something to judge. Those that nothing bars must be served.
    async fn try_what_may_be_denied(&mut self, who: Who, edge: usize) -> Result<()> {
        let against_a_rule = match who {
            Who::Alice => Act::NameAnotherOwner,
            Who::Bob => Act::SpendMuch,
        };
        let mut calls = vec![("hidden", Act::Nothing)];
        calls.extend(self.rig.has_layers().then_some(("look", against_a_rule)));
        calls.extend((self.tool_changes > 0).then_some(("search", Act::Nothing)));
        for (tool, act) in calls {
            if self.rig.rulings(tool, act).in_force == Ruling::Deny || self.is_withheld(tool) {
                self.call(who, edge, tool, act).await?;
            } else {
                self.is_served(who, edge, tool, act).await?;
            }
        }
        Ok(())
    }

    /// What ended calls and sessions kept would in time leave no room for others.
    async fn has_nothing_left_over(&self, edge: usize) -> Result<()> {
        let metrics = self.rig.admin_text(edge, "metrics", None).await?;
        let gauge = |name: &str| {
            let value = metrics.lines().find_map(|line| line.strip_prefix(name));
            anyhow::Ok(value.context("a gauge is missing")?.parse::<usize>()?)
        };
        let is_open =
            |call: &&Call| call.edge == edge && (call.ending().is_none() || call.is_abandoned);
        let (open, in_flight) = (
            self.calls.iter().filter(is_open).count(),
            gauge("chio_edge_calls_in_flight ")?,
        );
        ensure!(
            in_flight <= open,
            "{in_flight} calls are in flight, and {open} are open"
        );
        // Only root may list an edge's descriptors. Since Linux 6.2 the folder's size is their number.
        let folder = format!("/proc/{}/fd", self.rig.edges[edge].pid()?.as_raw_nonzero());
        let (descriptors, sessions) = (
            std::fs::metadata(folder)?.len() as usize,
            gauge("chio_edge_sessions ")?,
        );
        let servers = 1 + usize::from(self.rig.setup.endpoint == Endpoint::Combined);
        ensure!(
            descriptors <= 128 + 8 * servers * sessions,
            "{sessions} sessions hold {descriptors} descriptors"
        );
        Ok(())
    }

    /// A client may have to open a new session, or wait for a child to start.
    pub(crate) async fn is_served(
        &mut self,
        who: Who,
        edge: usize,
        tool: &'static str,
        act: Act,
    ) -> Result<()> {
        let start = Instant::now();
        eventually(async || {
            let ending = self.call(who, edge, tool, act).await?;
            ensure!(
                ending.result().is_some(),
                "{who:?} at edge {edge} gets {:.300}",
                format!("{ending:?}")
            );
            Ok(())
        })
        .await?;
        ensure!(
            start.elapsed() < PATIENCE,
            "{who:?} waited for {:?}",
            start.elapsed()
        );
        Ok(())
    }

    pub(super) async fn health(&self) -> Result<()> {
        for edge in self.edges() {
            let is_unwell = !self.can_serve(edge) || self.outage == Some(Outage::Receipt(edge));
            eventually(async || {
                let status = self.rig.get(edge, "ext/status").await?;
                let metrics = self.rig.admin_text(edge, "metrics", None).await?;
                let is_raised = |line: &&str| {
                    let is_alarm = ["_failing", "_draining", "_unconfirmed"]
                        .iter()
                        .any(|it| line.contains(it));
                    line.starts_with("chio_edge_") && is_alarm && !line.ends_with(" 0")
                };
                let alarm = metrics.lines().find(is_raised);
                let has_cause = status["problems"] != json!([]) || status["draining"] == true;
                ensure!(
                    (has_cause, alarm.is_some()) == (is_unwell, is_unwell),
                    "in {:?}, edge {edge} reports {} and {alarm:?}",
                    self.outage,
                    status["problems"]
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}
