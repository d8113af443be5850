//! What a run found. These types are the JSON report; the other modules render them.

mod earlier;
mod finding;
mod gate;
mod html;
mod junit;
mod markdown;
pub(crate) mod terminal;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) use finding::Finding;
pub(crate) use gate::{Gate, Standing};

use crate::observed::Observed;
use crate::record::ScenarioReport;
use crate::requirements::{self, Level, Profile, Section};
use crate::selection::Selection;
use crate::text::counted;

const FORMAT_VERSION: u32 = 1;
/// Of a requirement in its first scenario and mode. Each next one keeps half as many, down to one.
const KEPT_FAILURES: usize = 32;
/// For each requirement, the scenarios that keep their exchanges, command lines and log.
const KEPT_EVIDENCE: usize = 3;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Of this format.
    pub version: u32,
    pub suite: Suite,
    pub server: String,
    pub selection: Selection,
    pub strict: bool,
    /// The command line of this run, less its selection and its files.
    pub command: String,
    pub millis: u64,
    pub verdict: Verdict,
    /// If this run was part of a release gate: what that decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    /// Why there is no verdict.
    pub errors: Vec<String>,
    /// Where the baseline no longer tells the truth.
    pub baseline_problems: Vec<String>,
    pub requirements: Vec<Judged>,
    pub scenarios: Vec<ScenarioReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Suite {
    pub version: String,
    pub snapshots_digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// Every requirement of the selected profiles was judged, and none fell short.
    Conforms,
    /// Nothing fell short, but the run was filtered or leaned on a baseline.
    Passed,
    FallsShort,
    None,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Judged {
    pub id: String,
    pub level: Level,
    pub profile: Profile,
    pub outcome: Outcome,
    /// The baseline's reason for an expected failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Failed,
    Blocked,
    ExpectedFailure,
    Warned,
    Passed,
    NotRun,
    Inner,
}

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Junit,
    Html,
    Markdown,
    Text,
}

impl Format {
    pub(crate) fn render(self, report: &Report) -> anyhow::Result<String> {
        match self {
            Self::Json => Ok(serde_json::to_string_pretty(report)? + "\n"),
            Self::Junit => junit::render(report),
            Self::Html => html::render(report),
            Self::Markdown => markdown::render(report),
            Self::Text => Ok(console::strip_ansi_codes(&terminal::render(report)).into_owned()),
        }
    }
}

/// How a run was asked for.
#[derive(Clone)]
pub(crate) struct Invocation {
    pub server: String,
    pub selection: Selection,
    pub strict: bool,
    pub command: String,
}

impl Report {
    /// What keeps it from passing, in a line for each.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let findings = self
            .findings()
            .into_iter()
            .filter(|it| it.judged.outcome.falls_short());
        let mut lines = Vec::from_iter(
            findings.map(|it| format!("{} {}: {}", it.judged.id, it.judged.outcome, it.summary())),
        );
        lines.extend(self.baseline_problems.iter().cloned());
        lines.extend(self.scenarios.iter().find_map(|it| it.breakdown.clone()));
        (self.verdict.exit_code() != 0).then(|| lines.join("\n"))
    }

    /// `errors` say why there can be no verdict.
    pub(crate) fn new(
        invocation: Invocation,
        mut scenarios: Vec<ScenarioReport>,
        mut errors: Vec<String>,
        millis: u64,
    ) -> Self {
        for scenario in &mut scenarios {
            scenario.keep_only(|id| invocation.selection.judges(id));
        }
        let faults: BTreeSet<_> = scenarios.iter().flat_map(|it| &it.suite_faults).collect();
        errors.extend(faults.into_iter().cloned());
        let requirements = requirements::all().map(|(section, requirement)| Judged {
            id: requirement.id.clone(),
            level: requirement.level,
            profile: section.profile,
            outcome: judge(
                &requirement.id,
                requirement.level,
                invocation.strict,
                &scenarios,
            ),
            reason: None,
        });
        let mut report = Self {
            version: FORMAT_VERSION,
            suite: Suite::this(),
            gate: None,
            observed: None,
            requirements: requirements.collect(),
            server: invocation.server,
            selection: invocation.selection,
            strict: invocation.strict,
            command: invocation.command,
            verdict: Verdict::None,
            baseline_problems: Vec::new(),
            millis,
            errors,
            scenarios,
        };
        report.reach_verdict();
        report
    }

    pub(crate) fn reach_verdict(&mut self) {
        let selected = || {
            self.requirements
                .iter()
                .filter(|each| self.selection.judges(&each.id))
        };
        let incomplete =
            |each: &Judged| matches!(each.outcome, Outcome::ExpectedFailure | Outcome::NotRun);
        self.verdict = if !self.errors.is_empty() {
            Verdict::None
        } else if selected().any(|each| each.outcome.falls_short())
            || !self.baseline_problems.is_empty()
            || self.scenarios.iter().any(|it| it.breakdown.is_some())
        {
            Verdict::FallsShort
        } else if self.selection.is_filtered() || selected().any(incomplete) {
            Verdict::Passed
        } else {
            Verdict::Conforms
        };
    }

    /// Whether each selected requirement met all of its scenarios and modes.
    pub(crate) fn played_everything(&self) -> bool {
        let broke_down = self.scenarios.iter().any(|it| it.breakdown.is_some());
        self.selection.scenarios.is_empty() && self.played_every_mode() && !broke_down
    }

    /// Whether each scenario that it played met all of its modes.
    pub(crate) fn played_every_mode(&self) -> bool {
        self.selection.modes.is_empty() && !self.selection.quick && !self.selection.is_a_part()
    }

    /// Drops repeated evidence, so that a server which fails everywhere still gets a small report.
    pub(crate) fn trim(&mut self) {
        let mut counts: BTreeMap<String, (usize, usize)> = BTreeMap::new();
        let mut plays: Vec<_> = self.scenarios.iter_mut().collect();
        plays.sort_by_key(|play| finding::rank(play));
        for play in plays {
            let failed = play.failures.iter().map(|it| &it.requirement);
            let unmet: BTreeSet<_> = failed
                .chain(play.blocked.iter().map(|it| &it.requirement))
                .cloned()
                .collect();
            let mut keeps_evidence = false;
            for id in unmet {
                let (failing_plays, blocked_plays) = counts.entry(id.clone()).or_default();
                let room = match self.selection.shard {
                    // `merge` holds every failure against the baseline.
                    Some(_) => usize::MAX,
                    None => (KEPT_FAILURES >> (*failing_plays).min(8)).max(1),
                };
                let count = if play.failures_of(&id).next().is_some() {
                    failing_plays
                } else {
                    blocked_plays
                };
                *count += 1;
                keeps_evidence |= *count <= KEPT_EVIDENCE;
                play.trim(&id, room, *count <= KEPT_EVIDENCE);
            }
            if !keeps_evidence {
                (play.launches, play.log) = (Vec::new(), Vec::new());
            }
        }
    }

    /// What a report's reader must see first: a gate's verdict outranks that of its run.
    pub(crate) fn title(&self) -> String {
        match &self.gate {
            Some(gate) => format!("Release gate: {}", gate.headline()),
            None => self.headline(),
        }
    }

    /// The verdict as a sentence.
    pub(crate) fn headline(&self) -> String {
        match self.verdict {
            Verdict::Conforms => format!("Conforms to the {}", self.selection),
            Verdict::Passed if self.selection.is_filtered() => {
                "Passed; a filtered run claims no conformance".to_owned()
            }
            Verdict::Passed => {
                "Passed; with requirements unmet or not run, this claims no conformance".to_owned()
            }
            Verdict::FallsShort => "Falls short".to_owned(),
            Verdict::None => "No verdict".to_owned(),
        }
    }

    /// Such as `117 scenarios (400 cases, 24 modes) in 9.1 s, with 600 starts`.
    pub(crate) fn effort(&self) -> String {
        let names: BTreeSet<_> = self.scenarios.iter().map(|it| &it.name).collect();
        let modes: BTreeSet<_> = self.scenarios.iter().map(|it| it.mode).collect();
        let plays = match modes.len() {
            ..2 => String::new(),
            modes => format!(" ({} cases, {modes} modes)", self.scenarios.len()),
        };
        let seconds = self.millis as f64 / 1000.0;
        format!(
            "{}{plays} in {seconds:.1} s, with {}",
            counted(names.len(), "scenario"),
            counted(self.scenarios.iter().map(|it| it.starts).sum(), "start")
        )
    }

    /// What was run, with what.
    pub(crate) fn provenance(&self) -> String {
        let strict = if self.strict { "; strict" } else { "" };
        let digest = self.suite.snapshots_digest.get(..12).unwrap_or_default();
        format!(
            "chio-conformance {}; snapshots {digest}; {}{strict}",
            self.suite.version, self.selection
        )
    }

    pub(crate) fn sections(&self) -> Vec<(&'static Section, Vec<&Judged>)> {
        let members = |section: &Section| {
            let is_member =
                |judged: &&Judged| section.requirements.iter().any(|each| each.id == judged.id);
            self.requirements.iter().filter(is_member).collect()
        };
        requirements::sections()
            .iter()
            .map(|section| (section, members(section)))
            .collect()
    }
}

fn judge(id: &str, level: Level, strict: bool, scenarios: &[ScenarioReport]) -> Outcome {
    let in_one = |play: &ScenarioReport| {
        let is_binding = level == Level::Must || strict || play.breakdown.is_some();
        match play.failures_of(id).next() {
            Some(_) if is_binding => Outcome::Failed,
            // A scenario may be unable to go on just because the SHOULD was missed.
            Some(_) => Outcome::Warned,
            None if play.blockages_of(id).next().is_some() => Outcome::Blocked,
            None if play.checks.get(id).is_some_and(|count| *count > 0) => Outcome::Passed,
            None => Outcome::NotRun,
        }
    };
    match level {
        Level::Inner => Outcome::Inner,
        _ => scenarios
            .iter()
            .map(in_one)
            .min()
            .unwrap_or(Outcome::NotRun),
    }
}

/// The worst outcome among these requirements.
pub(crate) fn worst(requirements: &[&Judged]) -> Outcome {
    requirements
        .iter()
        .map(|each| each.outcome)
        .min()
        .unwrap_or(Outcome::NotRun)
}

/// Such as `1 failed, 12 passed`.
pub(crate) fn tally<'a>(requirements: impl IntoIterator<Item = &'a Judged>) -> String {
    let mut counts = BTreeMap::new();
    for judged in requirements {
        *counts.entry(judged.outcome).or_insert(0) += 1;
    }
    let parts: Vec<_> = counts
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"))
        .collect();
    parts.join(", ")
}

impl Verdict {
    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Conforms | Self::Passed => 0,
            Self::FallsShort => 1,
            Self::None => 2,
        }
    }
}

impl Outcome {
    pub(crate) fn falls_short(self) -> bool {
        matches!(self, Self::Failed | Self::Blocked)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::ExpectedFailure => "expected to fail",
            Self::Warned => "warned",
            Self::Passed => "passed",
            Self::NotRun => "not run",
            Self::Inner => "inner",
        })
    }
}
