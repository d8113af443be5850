//! The policies of a case, and what the model expects each of them to say of a call.

use serde_json::{Value, json};

use crate::mock::Act;
use crate::plan::{Policy, Waiting, Who};
use crate::rig::{BRIEF_LIFE, METERED_CALLS, Rig};

/// The files of the policy in force under `Policy::Layers`, and of its trial.
const LAYERS: [&str; 2] = ["policy.yaml", "rules.yaml"];
const TRIAL: [&str; 2] = ["draft.yaml", "draft-velocity.yaml"];
/// The trial's limits for a session: on the calls of each tool, and on those of `metered`.
pub(crate) const TRIAL_VELOCITY: usize = 3;
pub(crate) const TRIAL_BUDGET: usize = 1;
const USUAL_AMOUNT: u32 = 50;
const LARGE_AMOUNT: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ruling {
    Allow,
    Confirm,
    Deny,
}

/// What the policies say of a call when it is sent, before any limit is counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rulings {
    pub in_force: Ruling,
    pub trial: Option<Ruling>,
}

/// The arguments that the rules read: `owner` and `amount`.
pub(crate) fn owner_and_amount(who: Who, act: Act) -> (&'static str, u32) {
    match act {
        Act::NameAnotherOwner => (who.other().name(), USUAL_AMOUNT),
        Act::SpendMuch => (who.name(), LARGE_AMOUNT),
        _ => (who.name(), USUAL_AMOUNT),
    }
}

impl Rig {
    pub(crate) fn has_layers(&self) -> bool {
        self.setup.policy == Policy::Layers
    }

    pub(crate) fn policy_files(&self) -> &'static [&'static str] {
        if self.has_layers() {
            &LAYERS
        } else {
            &LAYERS[..1]
        }
    }

    pub(crate) fn trial_files(&self) -> &'static [&'static str] {
        if self.has_layers() { &TRIAL } else { &[] }
    }

    /// Each policy's file name and content.
    pub(crate) fn policies(&self) -> [(&'static str, Value); 5] {
        let ttl = if self.has_brief_lives {
            BRIEF_LIFE.as_secs()
        } else {
            3600
        };
        let grant = |tool: &str| json!({"server": "notes", "tool": tool, "ttl": ttl});
        let metered = |calls: usize| json!({"server": "notes", "tool": "metered", "ttl": ttl, "max_invocations": calls});
        let common = ["upsert_note", "look", "describe", "confirmed", "search"].map(grant);
        let mut grants = common.to_vec();
        grants.extend(self.meters.then(|| metered(METERED_CALLS)));
        let mut first = json!({
            "kernel": {"allow_elicitation": self.setup.waiting == Waiting::Asking},
            "capabilities": {"default": {"tools": grants}},
            "guards": {"secret_patterns": {"enabled": true}},
        });
        if !self.has_layers() {
            first["guards"]["tool_access"] =
                json!({"require_confirmation": ["confirmed"], "default_action": "allow"});
        }
        let ceiling = |allows_much: bool| {
            let most = if allows_much {
                LARGE_AMOUNT
            } else {
                USUAL_AMOUNT
            };
            json!({"tools": ["look"], "require": format!("args.amount <= {most}")})
        };
        let hold = |tool: &str| json!({"tools": [tool], "require": format!("args.amount < {USUAL_AMOUNT}"), "else": "confirm"});
        let own = json!({"tools": ["*"], "require": "args.owner == caller.name"});
        let rules =
            json!({"guards": {"arguments": [own, ceiling(self.allows_much), hold("confirmed")]}});
        let grants = [&common[..], &[grant("hidden"), metered(TRIAL_BUDGET)]].concat();
        let draft = json!({
            "capabilities": {"default": {"tools": grants}},
            "guards": {"arguments": [ceiling(!self.allows_much), hold("describe")]},
        });
        let velocity = json!({"max_invocations_per_window": TRIAL_VELOCITY, "window_secs": 86_400});
        let open = json!({"capabilities": {"default": {"tools": [{"server": "*", "tool": "*", "ttl": ttl}]}}});
        [
            (LAYERS[0], first),
            (LAYERS[1], rules),
            (TRIAL[0], draft),
            (
                TRIAL[1],
                json!({"hushspec": "0.1.0", "rules": {"velocity": velocity}}),
            ),
            ("open.yaml", open),
        ]
    }

    pub(crate) fn rulings(&self, tool: &str, act: Act) -> Rulings {
        let in_force = match (tool, act) {
            ("hidden", _) => Ruling::Deny,
            ("metered", _) if !self.meters => Ruling::Deny,
            (_, Act::NameAnotherOwner) if self.has_layers() => Ruling::Deny,
            ("look", Act::SpendMuch) if self.has_layers() && !self.allows_much => Ruling::Deny,
            ("confirmed", _) => Ruling::Confirm,
            _ => Ruling::Allow,
        };
        let trial = match (tool, act) {
            ("look", Act::SpendMuch) if self.allows_much => Ruling::Deny,
            ("describe", _) => Ruling::Confirm,
            _ => Ruling::Allow,
        };
        Rulings {
            in_force,
            trial: self.has_layers().then_some(trial),
        }
    }
}
