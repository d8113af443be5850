//! Judging a call of which only the principal is known, as in a receipt without `metadata.caller`.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::expression::{Expression, Variables};
use crate::policy::Policy;
use crate::verdict::Verdict;
use chio_types::caller::CallerFacts;

/// Reading it fails, and CEL's `||` and `&&` drop a failure only if the other side decides alone.
const UNKNOWN: &str = "args.unknown_fact_of_the_caller";

thread_local! {
    /// By the text of each rule: the same rule, compiled with the unknown facts left out.
    static WITHOUT_FACTS: RefCell<HashMap<String, Option<Expression>>> = RefCell::default();
}

/// `None` if the text reads the caller in any other way than by a plain field.
fn without_facts(text: &str) -> Option<Expression> {
    let fields = ["caller.name", "caller.groups", "caller.roles"];
    let text = (fields.iter()).fold(text.to_owned(), |text, it| text.replace(it, UNKNOWN));
    let rest = text.replace(UNKNOWN, "").replace("caller.principal", "");
    // `has` tests a key without failing, and a comment may have swallowed a line break.
    let is_plain = !["caller", "has(", "//"].iter().any(|it| rest.contains(it));
    is_plain.then(|| text.try_into().ok()).flatten()
}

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
        let is_decided = |rule: &Expression| {
            WITHOUT_FACTS.with_borrow_mut(|known| {
                let entry = known.entry(rule.text.clone());
                let rule = entry.or_insert_with(|| without_facts(&rule.text)).as_ref();
                !caller.principal.is_empty() && rule.is_some_and(|it| it.holds(&variables).is_ok())
            })
        };
        let rules = self.rules_for(tool);
        let mut in_doubt = rules.filter(|it| it.require.reads_caller && !is_decided(&it.require));
        match verdict {
            Verdict::Deny(denial) => in_doubt.any(|it| denial.rule.as_ref() == Some(&it.place)),
            _ => in_doubt.next().is_some(),
        }
    }
}
