//! What changed in behaviour between two reports, and which breaks a reviewer has approved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::files::{self, Syntax};
use crate::record::MASKED;
use crate::report::{Outcome, Report};
use crate::snapshot::differences;
use crate::text::shorten;

const APPROVALS_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A reply now holds a secret.
    Leak,
    Breaking,
    /// No client that worked before can tell.
    Additive,
}

/// One change, with every place that shows it.
pub(crate) struct Change {
    pub kind: Kind,
    pub what: String,
    pub places: BTreeSet<String>,
    /// Covers the values and the places, so an approval does not stretch to a wider change.
    pub id: String,
}

/// The worst first.
pub(crate) fn between(old: &Report, new: &Report) -> Vec<Change> {
    let mut groups = Groups::default();
    for (before, after) in old.requirements.iter().zip(&new.requirements) {
        if before.outcome != after.outcome {
            let kind = if standing(after.outcome) < standing(before.outcome) {
                Kind::Breaking
            } else {
                Kind::Additive
            };
            groups.add(
                kind,
                "outcome",
                &before.outcome.to_string(),
                &after.outcome.to_string(),
                &after.id,
            );
        }
    }
    let (old, new) = (bodies(old), bodies(new));
    for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (before, after) = (old.get(name), new.get(name));
        let request = after
            .or(before)
            .and_then(|reply| reply["request"].as_str())
            .unwrap_or_default();
        groups.add_reply(
            before.copied(),
            after.copied(),
            &format!("{request} in {name}"),
        );
    }
    groups.into_changes()
}

fn standing(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::Passed => 2,
        Outcome::Warned => 1,
        Outcome::Failed
        | Outcome::Blocked
        | Outcome::ExpectedFailure
        | Outcome::NotRun
        | Outcome::Inner => 0,
    }
}

fn bodies(report: &Report) -> BTreeMap<String, &Value> {
    let scenarios = report.scenarios.iter();
    scenarios
        .flat_map(|scenario| {
            scenario
                .bodies
                .iter()
                .map(|(name, body)| (format!("{}__{name}", scenario.name), body))
        })
        .collect()
}

/// The places of each kind, subject, old value and new value.
#[derive(Default)]
struct Groups(BTreeMap<(Kind, [String; 3]), BTreeSet<String>>);

impl Groups {
    fn add(&mut self, kind: Kind, subject: &str, old: &str, new: &str, place: &str) {
        self.0
            .entry((kind, [subject, old, new].map(str::to_owned)))
            .or_default()
            .insert(place.to_owned());
    }

    fn add_reply(&mut self, old: Option<&Value>, new: Option<&Value>, place: &str) {
        let show = |value: Option<&Value>| value.map_or("absent".to_owned(), Value::to_string);
        let leaks =
            |reply: Option<&Value>| reply.is_some_and(|it| it["body"].to_string().contains(MASKED));
        if leaks(new) && !leaks(old) {
            return self.add(Kind::Leak, "body", "no secret", "a secret", place);
        }
        let (Some(old), Some(new)) = (old, new) else {
            return match old {
                Some(_) => self.add(Kind::Breaking, "reply", "reached", "not reached", place),
                None => self.add(Kind::Additive, "reply", "not reached", "reached", place),
            };
        };
        if old["status"] != new["status"] {
            return self.add(
                Kind::Breaking,
                "status",
                &show(old.get("status")),
                &show(new.get("status")),
                place,
            );
        }
        for difference in differences(&old["body"], &new["body"]) {
            let kind = if show(difference.new.as_ref()).contains(MASKED) {
                Kind::Leak
            } else if difference.is_addition() {
                Kind::Additive
            } else {
                Kind::Breaking
            };
            let is_index = |step: &str| step.parse::<usize>().is_ok();
            let steps: Vec<_> = difference
                .pointer
                .split('/')
                .map(|step| if is_index(step) { "*" } else { step })
                .collect();
            let subject = format!("body{}", steps.join("/"));
            self.add(
                kind,
                &subject,
                &show(difference.old.as_ref()),
                &show(difference.new.as_ref()),
                place,
            );
        }
    }

    fn into_changes(self) -> Vec<Change> {
        let change =
            |((kind, [subject, old, new]), places): ((Kind, [String; 3]), BTreeSet<String>)| {
                Change {
                    id: hex::encode(
                        &Sha256::digest(serde_json::json!([subject, old, new, places]).to_string())
                            [..6],
                    ),
                    what: format!(
                        "{subject}: {} -> {}",
                        shorten(&old, 200),
                        shorten(&new, 200)
                    ),
                    kind,
                    places,
                }
            };
        self.0.into_iter().map(change).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approvals {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    pub accepted: Vec<Approval>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approval {
    pub change: String,
    pub reason: String,
}

impl Approvals {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let approvals: Self = files::read(path, "approvals file", Syntax::Yaml, APPROVALS_VERSION)?;
        for Approval { change, reason } in &approvals.accepted {
            ensure!(
                !reason.trim().is_empty(),
                "{} gives no reason for the change {change}",
                path.display()
            );
        }
        Ok(approvals)
    }

    pub(crate) fn reason_for(&self, change: &Change) -> Option<&str> {
        let approval = self
            .accepted
            .iter()
            .find(|approval| approval.change == change.id);
        approval.map(|approval| approval.reason.as_str())
    }
}
