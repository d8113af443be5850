//! One unmet requirement with its evidence: what every kind of report shows of it.

use std::collections::BTreeSet;

use super::{Judged, Outcome, Report};
use crate::mode::Mode;
use crate::record::{Blockage, Failure, ScenarioReport};
use crate::text::{one_line, shorten};
use crate::{requirements, scenarios};

pub(crate) struct Finding<'a> {
    pub judged: &'a Judged,
    pub text: &'static str,
    pub failures: Vec<(&'a ScenarioReport, &'a Failure)>,
    /// How many more failures there were than the report keeps.
    pub left_out: usize,
    pub blockages: Vec<(&'a ScenarioReport, &'a Blockage)>,
    /// The modes in which those same scenarios found nothing wrong with it.
    pub holds_in: BTreeSet<Mode>,
    /// The command that repeats just this.
    pub rerun: String,
}

impl Finding<'_> {
    /// Its first failure or blockage, in one line.
    pub(crate) fn summary(&self) -> String {
        let failed = self.failures.first().map(|(play, it)| {
            let (subject, about, expected, actual) =
                (&it.subject, it.about(), &it.expected, &it.actual);
            (
                play,
                format!("{subject}: {about}: expected {expected}, got {actual}"),
            )
        });
        let blocked = || {
            self.blockages
                .first()
                .map(|(play, it)| (play, it.reason.clone()))
        };
        (failed.or_else(blocked)).map_or(String::new(), |(play, line)| {
            format!("{} (mode {})", shorten(&one_line(&line), 200), play.mode)
        })
    }

    /// Where it falls short and where not. Empty if it was played in one mode only.
    pub(crate) fn modes(&self) -> String {
        let plays =
            (self.failures.iter().map(|it| it.0)).chain(self.blockages.iter().map(|it| it.0));
        let unmet: BTreeSet<_> = plays.map(|play| play.mode).collect();
        let list =
            |modes: &BTreeSet<Mode>| Vec::from_iter(modes.iter().map(Mode::to_string)).join(", ");
        match (unmet.len(), &self.holds_in - &unmet) {
            (_, holds) if !holds.is_empty() => {
                format!("unmet in {}; met in {}", list(&unmet), list(&holds))
            }
            (2.., _) => format!("unmet in {}", list(&unmet)),
            _ => String::new(),
        }
    }
}

impl Report {
    /// The worst first.
    pub(crate) fn findings(&self) -> Vec<Finding<'_>> {
        let unmet = (self.requirements.iter()).filter(|judged| judged.outcome < Outcome::Passed);
        let mut findings: Vec<_> = unmet.map(|judged| self.finding(judged)).collect();
        findings.sort_by_key(|finding| finding.judged.outcome);
        findings
    }

    fn finding<'a>(&'a self, judged: &'a Judged) -> Finding<'a> {
        let id = &judged.id;
        let (mut failures, mut blockages) = (Vec::new(), Vec::new());
        let mut plays: Vec<_> = self.scenarios.iter().collect();
        plays.sort_by_key(|play| rank(play));
        for play in plays {
            failures.extend(play.failures_of(id).map(|it| (play, it)));
            blockages.extend(play.blockages_of(id).map(|it| (play, it)));
        }
        if judged.outcome == Outcome::Blocked {
            failures.clear();
        }
        let unmet = (failures.iter().map(|it| it.0)).chain(blockages.iter().map(|it| it.0));
        let names: BTreeSet<_> = unmet.clone().map(|play| &play.name).collect();
        let checked = (self.scenarios.iter()).filter(|play| {
            names.contains(&play.name) && play.checks.get(id).is_some_and(|it| *it > 0)
        });
        let place = unmet.clone().next().map_or(String::new(), |play| {
            format!(" --scenario {} --mode {}", play.name, play.mode)
        });
        // Naming a requirement selects only the scenarios that declare it.
        let is_declared =
            |play: &ScenarioReport| scenarios::checking(id).any(|it| it.name == play.name);
        let requirement = match unmet.clone().next().is_none_or(is_declared) {
            true => format!(" --requirement {id}"),
            false => String::new(),
        };
        Finding {
            text: requirements::find(id).map_or("", |(_, requirement)| &requirement.text),
            rerun: format!("{}{requirement}{place}", self.command),
            left_out: (self.scenarios.iter())
                .filter_map(|it| it.failures_left_out.get(id))
                .sum(),
            holds_in: checked.map(|play| play.mode).collect(),
            judged,
            failures,
            blockages,
        }
    }
}

/// A crash or a hang comes first, as it may be what decides the outcome. What was not played
/// comes last.
pub(super) fn rank(play: &ScenarioReport) -> (bool, bool) {
    let was_skipped = play.breakdown.is_some() && play.millis == 0;
    (was_skipped, play.breakdown.is_none())
}
