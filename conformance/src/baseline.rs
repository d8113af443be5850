//! A baseline: the misses that an implementation knows of. They still run, and count as expected
//! only while they fail in the way that is written down.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::files::{self, Syntax};
use crate::report::terminal::one_line;
use crate::report::{Finding, Outcome, Report, shorten};
use crate::requirements;

const VERSION: u32 = 1;
const HEADER: &str =
    "# Known misses, for `chio-conformance run --baseline`. Give each entry its reason.\n";
const NO_REASON_YET: &str = "not explained yet";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    not_built: Vec<NotBuilt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    known_failures: Vec<KnownFailure>,
}

/// A section whose requirements may fall short in any way.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NotBuilt {
    section: String,
    reason: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KnownFailure {
    requirement: String,
    reason: String,
    fails: BTreeSet<String>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let mut baseline: Self = files::read(path, "baseline", Syntax::Yaml, VERSION)?;
        let sections = baseline
            .not_built
            .iter_mut()
            .map(|entry| (&mut entry.section, &entry.reason));
        let failures = baseline
            .known_failures
            .iter_mut()
            .map(|entry| (&mut entry.requirement, &entry.reason));
        let mut seen = BTreeSet::new();
        for (name, reason) in sections.chain(failures) {
            name.make_ascii_uppercase();
            ensure!(
                !reason.trim().is_empty(),
                "{} gives no reason for {name}",
                path.display()
            );
            ensure!(
                seen.insert(name.clone()),
                "{} lists {name} twice",
                path.display()
            );
        }
        Ok(baseline)
    }

    /// Everything that is unmet in a report, with the reasons that `earlier` gives.
    pub fn of(report: &Report, earlier: &Self) -> Self {
        let findings = report.findings();
        let mut baseline = Self {
            version: VERSION,
            ..Self::default()
        };
        for (section, members) in report.sections() {
            let is_unmet = |finding: &&Finding<'_>| {
                finding.judged.outcome != Outcome::Warned
                    && members.iter().any(|each| each.id == finding.judged.id)
            };
            let mut unmet: Vec<_> = findings.iter().filter(is_unmet).collect();
            unmet.sort_by_key(|finding| {
                members.iter().position(|each| each.id == finding.judged.id)
            });
            let nothing_works = members
                .iter()
                .filter(|each| each.outcome != Outcome::Inner)
                .count()
                == unmet.len()
                && unmet.iter().any(|finding| finding.failures.is_empty());
            let declared = earlier
                .not_built
                .iter()
                .find(|entry| entry.section == section.name);
            if nothing_works || (declared.is_some() && !unmet.is_empty()) {
                let reason = declared
                    .map_or("not built yet", |entry| &entry.reason)
                    .to_owned();
                baseline.not_built.push(NotBuilt {
                    section: section.name.clone(),
                    reason,
                });
                continue;
            }
            baseline
                .known_failures
                .extend(unmet.into_iter().map(|finding| {
                    let known = earlier
                        .known_failures
                        .iter()
                        .find(|entry| entry.requirement == finding.judged.id);
                    KnownFailure {
                        requirement: finding.judged.id.clone(),
                        reason: known
                            .map_or(NO_REASON_YET, |entry| &entry.reason)
                            .to_owned(),
                        fails: ways_of_failing(finding),
                    }
                }));
        }
        baseline
    }

    pub fn to_yaml(&self) -> Result<String> {
        Ok(format!("{HEADER}{}", serde_saphyr::to_string(self)?))
    }

    /// Turns known misses into expected failures, and records where the baseline is untrue.
    pub fn apply(&self, report: &mut Report) {
        let (mut expected, mut problems) = (Vec::new(), Vec::new());
        // Under --scenario, the scenario that fails may just not have run.
        let saw_every_scenario = report.selection.scenarios.is_empty();

        let sections = report.sections();
        for NotBuilt { section, reason } in &self.not_built {
            let Some((_, members)) = sections.iter().find(|(each, _)| each.name == *section) else {
                problems.push(format!("no section is named {section}"));
                continue;
            };
            let unmet = members
                .iter()
                .filter(|judged| judged.outcome < Outcome::Passed);
            expected.extend(unmet.map(|judged| (judged.id.clone(), reason)));
            if saw_every_scenario
                && members
                    .iter()
                    .all(|judged| matches!(judged.outcome, Outcome::Passed | Outcome::Inner))
            {
                problems.push(format!("all of {section} now passes; remove it"));
            }
        }

        let findings = report.findings();
        for KnownFailure {
            requirement: id,
            reason,
            fails,
        } in &self.known_failures
        {
            let outcome = report
                .requirements
                .iter()
                .find(|judged| judged.id == *id)
                .map(|judged| judged.outcome);
            if let Some(finding) = findings.iter().find(|finding| finding.judged.id == *id) {
                match ways_of_failing(finding).difference(fails).next() {
                    Some(way) => {
                        problems.push(format!("{id} fails in a way that is not listed: {way}"))
                    }
                    None => expected.push((id.clone(), reason)),
                }
            } else if requirements::find(id).is_err() {
                problems.push(format!("no requirement has the id {id}"));
            } else if outcome == Some(Outcome::Inner) {
                problems.push(format!(
                    "{id} is never checked, so it cannot fail; remove it"
                ));
            } else if saw_every_scenario && outcome == Some(Outcome::Passed) {
                problems.push(format!("{id} now passes; remove it"));
            }
        }

        for judged in &mut report.requirements {
            if let Some((_, reason)) = expected.iter().find(|(id, _)| *id == judged.id) {
                judged.outcome = Outcome::ExpectedFailure;
                judged.reason = Some((*reason).clone());
            }
        }
        report.baseline_problems = problems;
        report.reach_verdict();
    }
}

/// One line for each failure or blockage, worded so that it is the same on every run.
fn ways_of_failing(finding: &Finding<'_>) -> BTreeSet<String> {
    let failures = finding.failures.iter().map(|(_, failure)| {
        let actual = steady(&failure.actual);
        // Values that are sorted by a random id come in another order each time.
        let is_shuffled = actual.starts_with(['[', '{']) && actual.contains("\"[id]\"");
        let actual = if is_shuffled {
            "other values".to_owned()
        } else {
            shorten(&actual, 160)
        };
        format!(
            "{}: {}: got {actual}",
            steady(&failure.subject),
            steady(&failure.about())
        )
    });
    let blockages = finding
        .blockages
        .iter()
        .map(|(_, blockage)| format!("blocked: {}", steady(&blockage.reason)));
    failures.chain(blockages).collect()
}

fn steady(text: &str) -> String {
    static UNSTEADY: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            (r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z?", "[time]"),
            (
                r"(?i-u)(?:[a-z]+-)*[0-9a-f][0-9a-f-]{15,}|\[(?:session|capability):[0-9]+\]",
                "[id]",
            ),
            (r"(?-u)\b[0-9]{10,13}\b", "[time]"),
            (r"(?-u)\b[0-9.]+m?s\b", "[duration]"),
            (r"127\.0\.0\.1:[0-9]{5}", "127.0.0.1:[port]"),
            (r"Sessions/[0-9]+", "Sessions/*"),
        ]
        .map(|(pattern, placeholder)| {
            (
                Regex::new(pattern).expect("the pattern is valid"),
                placeholder,
            )
        })
    });
    let replace = |text: String, (pattern, placeholder): &(Regex, &str)| {
        pattern.replace_all(&text, *placeholder).into_owned()
    };
    UNSTEADY.iter().fold(one_line(text), replace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_from_run_to_run_is_left_out() {
        assert_eq!(
            steady(
                "cap-01a2aed5-8300-70c1-967d-a02f656520e2 at 1798219630322 on 127.0.0.1:43405 after 10s"
            ),
            "[id] at [time] on 127.0.0.1:[port] after [duration]"
        );
        let telling = "GET /admin/budgets?limit=201: 404 \"unknown MCP session\" 900001";
        assert_eq!(steady(telling), telling);
    }
}
