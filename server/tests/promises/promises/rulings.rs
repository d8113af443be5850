//! The part of Receipt that is about policies: the caller and the trial.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::policies::{Ruling, TRIAL_BUDGET, TRIAL_VELOCITY};

use crate::world::{Call, Holder, World};

/// The calls that share a limit of the trial: by edge, its start, session and tool.
type Bucket<'a> = (usize, usize, Option<&'a str>, &'a str);

/// What a receipt shows of the trial's limits.
#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Within,
    Over,
    Unknown,
}

impl World {
    pub(super) fn receipts_match_the_policies(&self) -> Result<()> {
        let receipts: HashMap<_, _> = (self.receipts.values())
            .map(|it| (it["action"]["parameters"]["tag"].as_str(), it))
            .collect();
        let (seen, mut within) = (self.seen(), HashMap::<Bucket<'_>, usize>::new());
        let mut counted = Vec::new();
        for call in &self.calls {
            let Some(receipt) = receipts.get(&Some(&*call.tag)) else {
                counted.push((call, Counted::Unknown));
                continue;
            };
            let metadata = &receipt["metadata"];
            ensure!(
                metadata["caller"] == json!({"name": call.who.name()}),
                "{call} has the caller {}",
                metadata["caller"]
            );
            let count =
                check_trial(call, receipt, seen.contains(&call.tag)).with_context(|| {
                    format!(
                        "{call} should have {:?}, and has {} with the trial {}",
                        call.rulings, receipt["decision"], metadata["trial"]
                    )
                })?;
            counted.push((call, count));
            let bucket = (
                call.edge,
                call.edge_starts,
                metadata["session_id"].as_str(),
                call.tool,
            );
            let passed = within.entry(bucket).or_default();
            *passed += usize::from(count == Counted::Within);
            ensure!(
                *passed <= trial_limit(call),
                "{call} is past the trial's limit, and its receipt does not say so"
            );
        }
        for (call, _) in counted.iter().filter(|(_, it)| *it == Counted::Over) {
            let may_have_passed = counted
                .iter()
                .filter(|(other, count)| *count != Counted::Over && may_share_a_limit(call, other));
            ensure!(
                may_have_passed.count() >= trial_limit(call),
                "the trial refuses {call} before its limit"
            );
        }
        Ok(())
    }
}

fn trial_limit(call: &Call) -> usize {
    if call.tool == "metered" {
        TRIAL_BUDGET
    } else {
        TRIAL_VELOCITY
    }
}

fn may_share_a_limit(one: &Call, other: &Call) -> bool {
    let place = |call: &Call| (call.who, call.edge, call.edge_starts, call.tool);
    // A sessionless caller's counts may outlast an unblock.
    let is_sessionless = matches!(one.holder, Holder::Caller(..));
    place(one) == place(other) && (is_sessionless || one.holder == other.holder)
}

/// An error unless `metadata.trial` is there just when the trial differs, and with its verdict.
fn check_trial(call: &Call, receipt: &Value, was_seen: bool) -> Result<Counted> {
    let (decision, noted) = (&receipt["decision"], &receipt["metadata"]["trial"]);
    let Some(expected) = call.rulings.trial else {
        ensure!(noted.is_null(), "there is no trial");
        return Ok(Counted::Unknown);
    };
    let says = |part| {
        decision["reason"]
            .as_str()
            .is_some_and(|it| it.contains(part))
    };
    let is_over_budget = says("budget exhausted");
    let in_force = if is_over_budget {
        Ruling::Deny
    } else {
        call.rulings.in_force
    };
    let is_denied_by_policy = decision["guard"] == "arguments" || says("has no grant");
    let was_judged = was_seen
        || call.was_held
        || is_over_budget
        || (in_force == Ruling::Deny && is_denied_by_policy);
    let verdict = match serde_json::from_value(noted["verdict"].clone())? {
        Some(verdict) => {
            ensure!(verdict != in_force, "the trial does not differ");
            verdict
        }
        None if was_judged => in_force,
        // A revocation or an outage may have refused it before any policy was asked.
        None => return Ok(Counted::Unknown),
    };
    let by_a_rule = noted["guard"] == "arguments";
    if verdict == Ruling::Deny && expected != Ruling::Deny {
        ensure!(!by_a_rule, "it breaks no rule of the trial");
        return Ok(Counted::Over);
    }
    ensure!(verdict == expected, "the trial's verdict is wrong");
    ensure!(
        noted.is_null() || by_a_rule == (verdict != Ruling::Allow),
        "the trial's guard is wrong"
    );
    Ok(if verdict == Ruling::Deny {
        Counted::Unknown
    } else {
        Counted::Within
    })
}
