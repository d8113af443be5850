//! A policy's verdict on a request, and the secrets that it hides in a result.

use serde_json::value::RawValue;

use crate::action::{self, Actions};
use crate::arguments::Arguments;
use crate::guards::{self, Limit, MeteredCall, Rule, Secrets, VelocityMeter, followed_by, in_turn};
use crate::mask::{Masked, Masker};
use crate::policy::Policy;
use crate::verdict::{Checked, Denial, Verdict};
use chio_syntax::expression::Variables;
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixMillis;
use chio_types::jsonrpc::json;
use chio_types::own_secrets::OwnSecrets;
use chio_types::scope::Target;

/// Whether a text must be kept out of a receipt under every policy.
pub fn has_a_secrets_shape(text: &str) -> bool {
    guards::is_secret("", text)
}

impl Policy {
    pub fn grants(&self, server: &str, target: &Target) -> bool {
        self.scopes().any(|scope| target.is_in(scope, server))
    }

    /// Applies the grants, and every guard but velocity. `None` if the policy does not grant the
    /// target. Nothing is used up, so a request that has waited can be decided again.
    pub fn decide(
        &self,
        server: &str,
        target: &Target,
        arguments: &RawValue,
        caller: &CallerFacts,
    ) -> Option<Verdict> {
        let verdict =
            |check: Result<(), Denial>| check.map_or_else(Verdict::Deny, |()| Verdict::Allow);
        self.grants(server, target).then(|| match target {
            Target::Tool(tool) => {
                let call = Variables {
                    args: arguments,
                    tool,
                    server,
                    caller,
                };
                let by_rules = || in_turn(self.rules_for(tool), |rule| rule.check(&call));
                let checked = followed_by(self.check_tool_call(tool, arguments), by_rules);
                self.verdict(checked, arguments)
            }
            Target::Resource(uri, _) => verdict(self.check_resource(uri)),
            Target::Prompt(name) => verdict(self.check_prompt(name, arguments)),
        })
    }

    /// The message for a client whose request no capability covers. That of a resource or a prompt
    /// does not tell it from one that does not exist.
    pub fn not_granted(&self, server: &str, target: &Target) -> String {
        let Target::Tool(tool) = target else {
            return target.refusal();
        };
        let first = &self.layers[0];
        let emptied = self.layers.iter().find(|it| it.emptiness().is_some());
        let by_access = (first.guards().tool_access.as_ref())
            .and_then(|access| access.check_name(tool).err())
            .map(|it| it.at(first.guards().places.tool_access.as_deref()));
        let cause = if self.grants(server, target) {
            "the policy granted it after this session began; open a new session".to_owned()
        } else if let Some(layer) = emptied {
            format!(
                "the policy {} is empty, and so grants nothing",
                layer.source().name()
            )
        } else if let Some(violation) = by_access {
            violation.describe(false)
        } else {
            let place = first.source().short_place("capabilities.default.tools");
            format!("capabilities.default.tools has no grant to invoke it (policy {place})")
        };
        format!("{} on the server {server:?}: {cause}", target.refusal())
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.guards()
            .flat_map(|it| &it.argument_rules)
            .flat_map(|it| &it.0)
    }

    pub(crate) fn rules_for(&self, tool: &str) -> impl Iterator<Item = &Rule> {
        self.rules().filter(|rule| rule.tools.covers(tool))
    }

    /// The places in the arguments that the tool's rules can read, each with all below it.
    pub fn rule_paths(&self, tool: &str) -> Vec<Vec<String>> {
        self.rules_for(tool)
            .flat_map(|it| it.require.paths())
            .collect()
    }

    /// Whether `decide` may take long even on small arguments: to follow links on the disk, or in a rule's loops.
    pub fn may_be_slow(&self, target: &Target, arguments: &RawValue) -> bool {
        let Target::Tool(tool) = target else {
            return true;
        };
        let names_a_path = |it: Arguments| !Actions::of_call(tool, it.root()).paths.is_empty();
        self.rules_for(tool)
            .any(|rule| rule.require.has_nested_loops)
            || Arguments::parse(arguments).is_ok_and(names_a_path)
    }

    /// The guards that need no caller: for what a client hands a tool, in its arguments or later.
    pub fn judge(&self, tool: &str, arguments: &RawValue) -> Verdict {
        self.verdict(self.check_tool_call(tool, arguments), arguments)
    }

    fn check_tool_call(&self, tool: &str, arguments: &RawValue) -> Checked {
        in_turn(self.guards(), |it| {
            it.check_tool_call(tool, arguments, &self.file_system)
        })
    }

    fn verdict(&self, checked: Checked, arguments: &RawValue) -> Verdict {
        match checked {
            Ok(()) => Verdict::Allow,
            Err(it) if it.is_confirmable => Verdict::NeedsConfirmation(it.into_denial(false)),
            Err(it) => Verdict::Deny(it.into_denial(!self.holds_secret(arguments))),
        }
    }

    /// The secret guard alone, for what a client sends outside a call's arguments.
    pub fn check_secrets(&self, json: &RawValue) -> Result<(), Denial> {
        let checked = in_turn(self.guards(), |it| it.check_secrets(json));
        checked.map_err(|it| it.into_denial(false))
    }

    /// Checks a prompt's arguments like those of a tool, since a server may act on them too.
    pub(crate) fn check_prompt(&self, name: &str, arguments: &RawValue) -> Result<(), Denial> {
        let checked = in_turn(self.guards(), |it| {
            it.check_arguments(name, arguments, &self.file_system)
        });
        checked.map_err(|it| it.into_denial(!self.holds_secret(arguments)))
    }

    /// Checks a `file:` URI as a read, and a web address as a fetch.
    pub fn check_resource(&self, uri: &str) -> Result<(), Denial> {
        if action::has_network_scheme(uri) {
            return self.check_prompt("fetch", &json(&serde_json::json!({"url": uri})));
        }
        let checked = self.check_paths(&Actions::of_resource(uri));
        checked.map_err(|it| it.into_denial(!self.is_secret("", uri)))
    }

    fn check_paths(&self, actions: &Actions<'_>) -> Checked {
        in_turn(self.guards(), |it| {
            it.check_paths(actions, &self.file_system).map(drop)
        })
    }

    /// Counts the call against every velocity limit, or against none if one refuses it.
    pub fn check_velocity(
        &self,
        meter: &VelocityMeter,
        call: &MeteredCall<'_>,
        now: UnixMillis,
    ) -> Result<(), Denial> {
        let limits = self.layers.iter().enumerate().filter_map(|(index, layer)| {
            Some(Limit {
                velocity: layer.guards().velocity.as_ref()?,
                layer: (index > 0).then(|| layer.source().path()),
                place: layer.guards().places.velocity.as_deref(),
            })
        });
        let checked = meter.admit(&Vec::from_iter(limits), call, now);
        checked.map_err(|it| it.into_denial(false))
    }

    /// Masks what the secret guard matches, the edge's `own` secrets, and the lines that a diff
    /// shows of a forbidden file. `None` if there is nothing to hide.
    pub fn mask_secrets(&self, json: &RawValue, own: &OwnSecrets) -> Option<Masked> {
        let is_forbidden = |path: &str| self.check_paths(&Actions::of_mention(path)).is_err();
        let masker = Masker {
            secrets: self.secret_guards().collect(),
            own,
            is_forbidden: &is_forbidden,
        };
        masker.json(json)
    }

    /// Whether masking this text may look at the disk.
    pub fn may_hold_a_diff(text: &str) -> bool {
        text.contains("+++ ")
    }

    /// Whether one string must be kept out of a receipt. `key` is the nearest enclosing key.
    pub fn is_secret(&self, key: &str, text: &str) -> bool {
        let has_own_shape = |it: &Secrets| it.own_shapes_in(text).next().is_some();
        guards::is_secret(key, text) || self.secret_guards().any(has_own_shape)
    }

    /// Whether the arguments hold a built-in secret shape or one of the policy's own.
    pub fn holds_secret(&self, arguments: &RawValue) -> bool {
        Arguments::parse(arguments).map_or(true, |arguments| {
            arguments
                .root()
                .any_text(|key, text| self.is_secret(key, text))
        })
    }
}
