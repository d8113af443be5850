//! Judging a call of which only the principal is known, as in a receipt without `metadata.caller`.

use serde_json::value::RawValue;

use crate::policy::Policy;
use crate::verdict::Verdict;
use chio_syntax::expression::Variables;
use chio_types::caller::CallerFacts;

impl Policy {
    /// Whether the caller's name, groups or roles could change `verdict`, which was reached without them.
    pub fn needs_caller(
        &self,
        server: &str,
        tool: &str,
        args: &RawValue,
        caller: &CallerFacts,
        verdict: &Verdict,
    ) -> bool {
        let variables = Variables {
            args,
            tool,
            server,
            caller,
        };
        let rules = self.rules_for(tool);
        let mut in_doubt = rules.filter(|it| !it.require.is_decided_by_the_principal(&variables));
        match verdict {
            Verdict::Deny(denial) => in_doubt.any(|it| denial.rule.as_ref() == Some(&it.place)),
            _ => in_doubt.next().is_some(),
        }
    }
}
