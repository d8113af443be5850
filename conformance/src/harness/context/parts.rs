//! How much of a scenario is played, and parts of one that stand or fall alone.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::Result;

use super::Context;
use crate::harness::{Edge, lock, trouble};

#[derive(Default)]
pub(super) struct Parts {
    /// The requirements whose latest part came to its end.
    ended: Mutex<BTreeSet<String>>,
    /// In a tour: the scenario that is being played, and the edge that its first start gives.
    visited: Mutex<Option<&'static str>>,
    lent: Mutex<Option<Edge>>,
}

impl Context {
    pub(crate) fn be_brief(&self) {
        self.with_report(|report| report.brief = true);
    }

    /// A brief play leaves out the steps that need a further start, as far as its claims allow.
    pub(crate) fn is_brief(&self) -> bool {
        self.with_report(|report| report.brief)
    }

    /// Steps that serve only these requirements. If they stumble, these alone are blocked.
    pub(crate) async fn part<T>(
        &self,
        ids: &[impl AsRef<str>],
        steps: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let ids = Vec::from_iter(ids.iter().map(|id| id.as_ref().to_owned()));
        lock(&self.0.parts.ended).retain(|id| !ids.contains(id));
        let had_broken_down = self.0.watch.breakdown.get().is_some();
        let outcome = steps.await;
        let breakdown = self.0.watch.breakdown.get().filter(|_| !had_broken_down);
        let error = outcome.as_ref().err().map(|error| {
            self.record_trouble(trouble::behind(error));
            format!("{error:#}")
        });
        match breakdown.or(error.as_ref()) {
            Some(reason) => ids.iter().for_each(|id| self.block(id, reason)),
            None => lock(&self.0.parts.ended).extend(ids),
        }
        outcome.ok()
    }

    /// Whether a part has judged this requirement, so that a later stumble is none of its own.
    pub(super) fn is_settled(&self, id: &str) -> bool {
        lock(&self.0.parts.ended).contains(id)
            && self.with_report(|report| report.checks.get(id) > Some(&0))
    }

    /// Plays another scenario's steps, whose first start gives `edge`. Returns whether all held.
    pub(crate) async fn visit(
        &self,
        scenario: &'static str,
        ids: &[&str],
        edge: &Edge,
        steps: impl Future<Output = Result<()>>,
    ) -> bool {
        let problems = || {
            self.with_report(|report| {
                let left_out: usize = report.failures_left_out.values().sum();
                report.failures.len() + left_out + report.blocked.len()
            })
        };
        let (parts, before) = (&self.0.parts, problems());
        // Each scenario's snapshots number their ids from 1.
        let unnumbered = self.with_normaliser(|normaliser| normaliser.clone());
        *lock(&parts.visited) = Some(scenario);
        *lock(&parts.lent) = Some(edge.clone());
        self.part(ids, steps).await;
        self.step("");
        lock(&parts.lent).take();
        lock(&parts.visited).take();
        self.with_normaliser(|normaliser| *normaliser = unnumbered);
        problems() == before
    }

    pub(in crate::harness) fn visited(&self) -> Option<&'static str> {
        *lock(&self.0.parts.visited)
    }

    pub(in crate::harness) fn take_lent_edge(&self) -> Option<Edge> {
        lock(&self.0.parts.lent).take()
    }
}
