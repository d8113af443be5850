//! What a run found. These types are the JSON report; the other modules render them.

mod finding;
pub mod html;
pub mod junit;
pub mod markdown;
pub mod terminal;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use finding::Finding;

use crate::requirements::{self, Level, Profile, Section};
use crate::runner::Run;
use crate::selection::Selection;
use crate::snapshot;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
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
    /// Why there is no verdict.
    pub errors: Vec<String>,
    /// Where the baseline no longer tells the truth.
    pub baseline_problems: Vec<String>,
    pub requirements: Vec<Judged>,
    pub scenarios: Vec<ScenarioReport>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suite {
    pub version: String,
    pub snapshots_digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every requirement of the selected profiles was judged, and none fell short.
    Conforms,
    /// Nothing fell short, but the run was filtered or leaned on a baseline.
    Passed,
    FallsShort,
    None,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Judged {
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
pub enum Outcome {
    Failed,
    Blocked,
    ExpectedFailure,
    Warned,
    Passed,
    NotRun,
    Inner,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScenarioReport {
    pub name: String,
    pub millis: u64,
    /// How many claims were checked, for each declared requirement.
    pub checks: BTreeMap<String, usize>,
    pub failures: Vec<Failure>,
    pub blocked: Vec<Blockage>,
    /// Differences that fail only under `--strict`.
    pub notes: Vec<String>,
    pub suite_faults: Vec<String>,
    /// The normalised bodies, by the names of their snapshots.
    pub bodies: BTreeMap<String, Value>,

    /// The server's last lines, kept only when something went wrong.
    pub log: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    pub requirement: String,
    /// The request, or the launch, that was judged.
    pub subject: String,
    pub claim: String,
    pub pointer: Option<String>,
    pub expected: String,
    pub actual: String,
    pub snapshot: Option<String>,
    /// The exchange at fault comes last.
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blockage {
    pub requirement: String,
    pub reason: String,
    /// The last one before it, if there was any.
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange {
    pub request: String,
    pub response: String,
}

/// How a run was asked for.
pub struct Invocation {
    pub server: String,
    pub selection: Selection,
    pub strict: bool,
    pub command: String,
}

impl Report {
    pub fn new(invocation: Invocation, run: Run, millis: u64) -> Self {
        let Run {
            mut scenarios,
            mut errors,
        } = run;
        for scenario in &mut scenarios {
            scenario.keep_only(|id| invocation.selection.judges(id));
            let faults = scenario.suite_faults.iter();
            errors.extend(
                faults.map(|fault| format!("a fault of the suite in {}: {fault}", scenario.name)),
            );
        }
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
            suite: Suite {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                snapshots_digest: snapshot::digest(),
            },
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

    pub fn reach_verdict(&mut self) {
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
        {
            Verdict::FallsShort
        } else if self.selection.is_filtered() || selected().any(incomplete) {
            Verdict::Passed
        } else {
            Verdict::Conforms
        };
    }

    /// The verdict as a sentence.
    pub fn headline(&self) -> String {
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

    /// Such as `117 scenarios in 9.1 s`.
    pub fn effort(&self) -> String {
        let plural = if self.scenarios.len() == 1 { "" } else { "s" };
        format!(
            "{} scenario{plural} in {:.1} s",
            self.scenarios.len(),
            self.millis as f64 / 1000.0
        )
    }

    /// What was run, with what.
    pub fn provenance(&self) -> String {
        let strict = if self.strict { "; strict" } else { "" };
        let digest = self.suite.snapshots_digest.get(..12).unwrap_or_default();
        format!(
            "chio-conformance {}; snapshots {digest}; {}{strict}",
            self.suite.version, self.selection
        )
    }

    pub fn sections(&self) -> Vec<(&'static Section, Vec<&Judged>)> {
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
    let failed = scenarios
        .iter()
        .flat_map(|each| &each.failures)
        .any(|each| each.requirement == id);
    let blocked = scenarios
        .iter()
        .flat_map(|each| &each.blocked)
        .any(|each| each.requirement == id);
    let checked = scenarios
        .iter()
        .any(|each| each.checks.get(id).is_some_and(|count| *count > 0));
    match level {
        Level::Inner => Outcome::Inner,
        _ if failed && (level == Level::Must || strict) => Outcome::Failed,
        _ if failed => Outcome::Warned,
        _ if blocked => Outcome::Blocked,
        _ if checked => Outcome::Passed,
        _ => Outcome::NotRun,
    }
}

/// The worst outcome among these requirements.
pub fn worst(requirements: &[&Judged]) -> Outcome {
    requirements
        .iter()
        .map(|each| each.outcome)
        .min()
        .unwrap_or(Outcome::NotRun)
}

/// Such as `1 failed, 12 passed`.
pub fn tally<'a>(requirements: impl IntoIterator<Item = &'a Judged>) -> String {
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
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Conforms | Self::Passed => 0,
            Self::FallsShort => 1,
            Self::None => 2,
        }
    }
}

impl Outcome {
    pub fn falls_short(self) -> bool {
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

impl ScenarioReport {
    pub fn new(name: &str, declared: &[&str]) -> Self {
        let checks = declared.iter().map(|id| ((*id).to_owned(), 0)).collect();
        Self {
            name: name.to_owned(),
            checks,
            ..Self::default()
        }
    }

    fn keep_only(&mut self, selected: impl Fn(&str) -> bool) {
        self.checks.retain(|id, _| selected(id));
        self.failures
            .retain(|failure| selected(&failure.requirement));
        self.blocked
            .retain(|blockage| selected(&blockage.requirement));
    }
}

impl Failure {
    /// The claim, with its place in the body.
    pub fn about(&self) -> String {
        match &self.pointer {
            Some(pointer) => format!("{} at {pointer}", self.claim),
            None => self.claim.clone(),
        }
    }
}

/// Cuts a text to at most `limit` bytes, and says so.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}… (cut)", &text[..text.floor_char_boundary(limit)])
}

/// A server's words must not steer a terminal, so control characters are spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
