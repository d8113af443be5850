//! A baseline: the misses that an implementation knows of. They still run, and count as expected
//! only while they fail in the way that is written down.

mod known_failure;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::files::{self, Syntax};
use crate::report::{Judged, Outcome, Report};
use crate::requirements;
use known_failure::{KnownFailure, Way};

const VERSION: u32 = 1;
const HEADER: &str =
    "# Known failures, for `chio-conformance run --baseline`. Give each entry its reason.\n";
const NO_REASON_YET: &str = "not explained yet";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Baseline {
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    not_built: Vec<NotBuilt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    known_failures: Vec<KnownFailure>,
}

/// A section whose requirements may fall short in any way but a crash or a hang.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NotBuilt {
    section: String,
    reason: String,
}

impl Baseline {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut baseline: Self = files::read(path, "baseline", Syntax::Yaml, VERSION)?;
        let sections = (baseline.not_built.iter_mut()).map(|it| (&mut it.section, &it.reason));
        let failures =
            (baseline.known_failures.iter_mut()).map(|it| (&mut it.requirement, &it.reason));
        let (mut seen, path) = (BTreeSet::new(), path.display());
        for (name, reason) in sections.chain(failures) {
            name.make_ascii_uppercase();
            ensure!(
                !reason.trim().is_empty(),
                "{path} gives no reason for {name}"
            );
            ensure!(seen.insert(name.clone()), "{path} lists {name} twice");
        }
        Ok(baseline)
    }

    /// Takes the other's entries for what this one has none for.
    pub(crate) fn or(mut self, mut other: Self) -> Self {
        (other.not_built).retain(|it| self.reason_for_section(&it.section).is_none());
        (other.known_failures).retain(|it| self.known(&it.requirement).is_none());
        self.not_built.extend(other.not_built);
        self.known_failures.extend(other.known_failures);
        self
    }

    /// What the run found unmet, and every entry that it did not put to the test.
    pub(crate) fn updated(&self, report: &Report) -> Self {
        let mut baseline = Self {
            version: VERSION,
            ..Self::default()
        };
        for (section, members) in report.sections() {
            let is_listed = members.iter().any(|it| self.known(&it.id).is_some());
            let reason = match self.reason_for_section(&section.name) {
                Some(reason) => (!is_built(report, &members)).then_some(reason),
                None => (!is_listed && nothing_works(report, &members)).then_some("not built yet"),
            };
            baseline.not_built.extend(reason.map(|reason| NotBuilt {
                section: section.name.clone(),
                reason: reason.to_owned(),
            }));
            let members = members
                .iter()
                .filter(|it| reason.is_none() || self.known(&it.id).is_some());
            (baseline.known_failures)
                .extend(members.filter_map(|it| self.updated_entry(report, it)));
        }
        baseline
    }

    fn updated_entry(&self, report: &Report, judged: &Judged) -> Option<KnownFailure> {
        let (id, known) = (&judged.id, self.known(&judged.id));
        let mut ways = known.map(KnownFailure::ways).unwrap_or_default();
        ways.retain(|way| !report.selection.judges(id) || !way.was_looked_for(report));
        if known.is_some() || judged.outcome != Outcome::Warned {
            let mut found = Way::all_in(report, id);
            found.retain(|way| !ways.iter().any(|kept| kept.covers(way)));
            ways.extend(found.into_iter().map(|way| way.generalised(report, id)));
        }
        let reason = known.map_or(NO_REASON_YET, |entry| &entry.reason);
        (!ways.is_empty()).then(|| KnownFailure::new(id, reason, ways))
    }

    pub(crate) fn to_yaml(&self) -> Result<String> {
        Ok(format!("{HEADER}{}", serde_saphyr::to_string(self)?))
    }

    /// Turns known misses into expected failures, and records where the baseline is untrue.
    pub(crate) fn apply(&self, report: &mut Report) {
        let (mut expected, mut problems) = (BTreeMap::new(), Vec::new());
        let sections = report.sections();
        for NotBuilt { section, reason } in &self.not_built {
            match sections.iter().find(|(each, _)| each.name == *section) {
                None => problems.push(format!("no section is named {section}")),
                Some((_, members)) if is_built(report, members) => {
                    problems.push(format!(
                        "all of {section} now passes; remove it, or use --write-baseline"
                    ));
                }
                Some((_, members)) => {
                    expected.extend(members.iter().map(|it| (it.id.clone(), reason)))
                }
            }
        }
        for entry in &self.known_failures {
            match untruth(entry, report) {
                Some(problem) => problems.push(problem),
                None => expected.extend([(entry.requirement.clone(), &entry.reason)]),
            }
        }

        for judged in &mut report.requirements {
            let mut broken = report.scenarios.iter().filter(|it| it.breakdown.is_some());
            if let Some(reason) = expected.get(&judged.id)
                && judged.outcome < Outcome::Passed
                && !broken.any(|it| it.blockages_of(&judged.id).next().is_some())
            {
                judged.outcome = Outcome::ExpectedFailure;
                judged.reason = Some((*reason).clone());
            }
        }
        report.baseline_problems = problems;
        report.reach_verdict();
    }

    fn known(&self, id: &str) -> Option<&KnownFailure> {
        self.known_failures.iter().find(|it| it.requirement == id)
    }

    fn reason_for_section(&self, name: &str) -> Option<&str> {
        let entry = self.not_built.iter().find(|it| it.section == name);
        entry.map(|it| it.reason.as_str())
    }
}

fn is_built(report: &Report, section: &[&Judged]) -> bool {
    let passes = |judged: &&Judged| matches!(judged.outcome, Outcome::Passed | Outcome::Inner);
    report.played_everything() && section.iter().all(passes)
}

/// Nothing passes, and something could not even be tried.
fn nothing_works(report: &Report, section: &[&Judged]) -> bool {
    let mut visible = section.iter().filter(|it| it.outcome != Outcome::Inner);
    report.played_everything()
        && visible.all(|it| it.outcome < Outcome::Warned)
        && section.iter().any(|it| it.outcome == Outcome::Blocked)
}

fn untruth(entry: &KnownFailure, report: &Report) -> Option<String> {
    let (id, listed) = (&entry.requirement, entry.ways());
    if requirements::find(id).is_err() {
        return Some(format!("no requirement has the id {id}"));
    }
    match report.requirements.iter().find(|it| it.id == *id)?.outcome {
        Outcome::Inner => Some(format!(
            "{id} is never checked, so it cannot fail; remove it"
        )),
        Outcome::Passed => (listed.iter().all(|way| way.was_looked_for(report)))
            .then(|| format!("{id} now passes; remove it, or use --write-baseline")),
        _ => {
            let mut found = Way::all_in(report, id).into_iter();
            let new = found.find(|way| !listed.iter().any(|it| it.covers(way)))?;
            Some(format!(
                "{id} fails in a way that is not listed, in {}, mode {}: {}",
                new.scenario?, new.mode?, new.text
            ))
        }
    }
}
