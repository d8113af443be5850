//! Conditions on the arguments of the tools that each names.

use serde::Deserialize;

use super::block::{Block, Loaded, Loader};
use super::guard::Guard;
use crate::patterns::{List, Names};
use crate::verdict::{Checked, Violation};
use chio_syntax::expression::{Expression, Variables};
use chio_types::guard::GuardName;

const NAME: GuardName = GuardName::Policy("arguments");
const MAX_RULES: usize = 256;

pub(super) type Native = List<Rule, MAX_RULES>;

pub(crate) struct ArgumentRules(pub Vec<Rule>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub tools: Names,
    pub require: Expression,
    #[serde(default, rename = "else")]
    pub otherwise: Otherwise,
    reason: Option<String>,
    #[serde(skip)]
    pub place: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Otherwise {
    #[default]
    Deny,
    Confirm,
}

impl Block<ArgumentRules> for Native {
    fn compile(mut self, guard: &mut Option<ArgumentRules>, loader: &mut Loader<'_>) -> Loaded {
        for (index, rule) in self.0.iter_mut().enumerate() {
            let key = format!("guards.arguments[{index}]");
            if rule.tools.iter().next().is_none() {
                let problem = "the list is empty, so the rule would hold for nothing: name its tools, or `\"*\"`";
                return Err(loader.source.invalid(&format!("{key}.tools"), problem));
            }
            rule.place = loader.source.short_place(&key);
        }
        *guard = (!self.0.is_empty()).then_some(ArgumentRules(self.0));
        Ok(())
    }
}

/// Its check is `Rule::check`, which runs apart from the others because it needs the caller.
impl Guard for ArgumentRules {
    fn name(&self) -> GuardName {
        NAME
    }
}

impl Rule {
    /// A rule that cannot be judged denies even under `else: confirm`, since the operator would
    /// approve arguments that the server may read otherwise.
    pub(crate) fn check(&self, call: &Variables<'_>) -> Checked {
        let text = &self.require.text;
        let violation = match (self.require.holds(call), &self.reason) {
            (Ok(true), _) => return Ok(()),
            (Ok(false), reason) => {
                let unmet = || format!("the call does not meet `{text}`");
                let violation = Violation::new(
                    NAME,
                    reason
                        .as_deref()
                        .map_or_else(unmet, |it| it.trim().to_owned()),
                );
                match self.otherwise {
                    Otherwise::Deny => violation,
                    Otherwise::Confirm => violation.confirmable(),
                }
            }
            (Err(failure), _) => Violation::new(
                NAME,
                format!("the rule cannot judge the call, as {failure}"),
            ),
        };
        Err(violation.at(Some(&self.place)))
    }
}
