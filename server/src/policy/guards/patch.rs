//! Limits on a diff, or on the search-and-replace edits of one call.

use serde::Deserialize;

use super::Refusal;
use crate::policy::action::Actions;
use crate::policy::diff::{self, Line};
use crate::policy::patterns::Regexes;
use crate::types::guard::GuardName;

const BUILT_IN: &[&str] = &[
    r"(?i-u)\bdisable[ _-]?(security|auth|ssl|tls)",
    r"(?i-u)\bskip[ _-]?(verify|validation)",
    r"(?i-u)\brm\s+-rf\s+/",
    r"(?i-u)\bchmod\s+777",
    r"(?i-u)\b(eval|exec)\s*\(",
    r"(?i-u)\b(reverse|bind)[_-]?shell",
];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PatchIntegrity {
    pub enabled: bool,
    max_additions: usize,
    max_deletions: usize,
    forbidden_patterns: Option<Regexes>,
    require_balance: bool,
    max_imbalance_ratio: Ratio,
}

#[derive(Deserialize)]
#[serde(try_from = "f64")]
struct Ratio(f64);

impl TryFrom<f64> for Ratio {
    type Error = &'static str;

    fn try_from(ratio: f64) -> Result<Self, Self::Error> {
        let is_valid = ratio.is_finite() && ratio >= 1.0;
        is_valid
            .then_some(Self(ratio))
            .ok_or("the ratio must be 1 or more")
    }
}

impl Default for PatchIntegrity {
    fn default() -> Self {
        Self {
            enabled: true,
            max_additions: 1000,
            max_deletions: 500,
            forbidden_patterns: None,
            require_balance: false,
            max_imbalance_ratio: Ratio(10.0),
        }
    }
}

impl PatchIntegrity {
    /// The native format has patterns of its own where the key is left out.
    pub fn with_built_ins(mut self) -> Self {
        self.forbidden_patterns
            .get_or_insert_with(|| Regexes::built_in(BUILT_IN));
        self
    }

    pub fn check(&self, actions: &Actions<'_>) -> Result<(), Refusal> {
        let count = |texts: &[&str]| texts.iter().map(|text| text.lines().count()).sum::<usize>();
        let (mut additions, mut deletions) = (count(&actions.new_texts), count(&actions.old_texts));
        actions
            .new_texts
            .iter()
            .flat_map(|text| text.lines())
            .try_for_each(|line| self.check_line(line))?;
        for diff in &actions.diffs {
            for (line, kind) in diff.lines().zip(diff::lines(diff)) {
                self.check_line(line)?;
                match kind {
                    Line::Added(text) => {
                        additions += 1;
                        self.check_line(text)?;
                    }
                    Line::Removed => deletions += 1,
                    Line::File(_) | Line::Other => {}
                }
            }
        }
        let Ratio(ratio) = self.max_imbalance_ratio;
        let is_lopsided = additions.max(deletions) as f64 > additions.min(deletions) as f64 * ratio;
        let broken = if additions > self.max_additions {
            format!("max_additions ({})", self.max_additions)
        } else if deletions > self.max_deletions {
            format!("max_deletions ({})", self.max_deletions)
        } else if self.require_balance && is_lopsided {
            format!("max_imbalance_ratio ({ratio})")
        } else {
            return Ok(());
        };
        let rule = format!(
            "the change adds {additions} and removes {deletions} lines, over patch_integrity.{broken}"
        );
        Err(Refusal::new(GuardName::PatchIntegrity, rule))
    }

    fn check_line(&self, line: &str) -> Result<(), Refusal> {
        match self
            .forbidden_patterns
            .as_ref()
            .and_then(|patterns| patterns.first_match(line))
        {
            Some(pattern) => Err(Refusal::new(
                GuardName::PatchIntegrity,
                format!("the change matches the forbidden pattern `{pattern}`"),
            )),
            None => Ok(()),
        }
    }
}
