//! A report that an earlier run wrote, as `diff`, `merge` and `--rerun-failed` use it.

use std::collections::BTreeSet;
use std::path::Path;

use super::{FORMAT_VERSION, Report, Suite};
use crate::files::{self, Syntax};
use crate::observed::PlayName;
use crate::record::ScenarioReport;
use crate::snapshot;

impl Suite {
    pub(super) fn this() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            snapshots_digest: snapshot::digest(),
        }
    }
}

impl Report {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        files::read(path, "report", Syntax::Json, FORMAT_VERSION)
    }

    pub(crate) fn is_by_this_suite(&self) -> bool {
        self.suite == Suite::this()
    }

    pub(crate) fn is_run_like(&self, other: &Self) -> bool {
        self.suite == other.suite
            && self.selection == other.selection
            && self.strict == other.strict
    }

    /// Those in which something fell short, and those that did not get to their end.
    pub(crate) fn plays_to_repeat(&self) -> anyhow::Result<Vec<PlayName>> {
        let short = self
            .requirements
            .iter()
            .filter(|it| it.outcome.falls_short());
        let short = BTreeSet::from_iter(short.map(|it| &it.id));
        let is_done = |play: &&ScenarioReport| {
            let failed = play.failures.iter().map(|it| &it.requirement);
            let mut unmet = failed.chain(play.blocked.iter().map(|it| &it.requirement));
            let has_ended =
                !play.interrupted && play.breakdown.is_none() && play.suite_faults.is_empty();
            has_ended && !unmet.any(|id| short.contains(id))
        };
        let done = BTreeSet::from_iter(
            self.scenarios
                .iter()
                .filter(is_done)
                .map(|it| (&it.name, it.mode)),
        );
        let mut plays = Vec::from_iter(self.selection.plays()?.iter().map(|it| it.name()));
        plays.retain(|it| !done.contains(&(&it.scenario, it.mode)));
        Ok(plays)
    }
}
