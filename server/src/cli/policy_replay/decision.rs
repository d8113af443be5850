//! What a draft decides about a call, or why it cannot.

use serde::Serialize;

use chio_export::Call;
use chio_policy::{Denial, Policy, Verdict as Guarded};
use chio_types::scope::Target;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Allow,
    Confirm,
    Deny,
}

impl Verdict {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Confirm => "confirm",
            Self::Deny => "deny",
        }
    }
}

/// Why a call is not judged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Cause {
    ReplacedValue,
    UnknownCaller,
    UnknownFolders,
    UnknownCount,
    UnknownConfirmation,
    #[serde(rename = "not_policy")]
    NotThePolicys,
}

impl Cause {
    pub(super) fn explanation(self) -> &'static str {
        match self {
            Self::ReplacedValue => "the draft reads a value that the receipt replaced",
            Self::UnknownCaller => "the draft reads more of the caller than the receipt holds",
            Self::UnknownFolders => "it depends on the server's folders; give --server-command",
            Self::UnknownCount => "the receipts do not show exactly whether a limit was reached",
            Self::UnknownConfirmation => "the receipt does not say whether it needed an approval",
            Self::NotThePolicys => "it was denied for a cause that no policy changes",
        }
    }
}

pub(super) struct Decision {
    pub verdict: Verdict,
    /// The guard, with the file and the line of its rule.
    pub rule: String,
    pub reason: String,
}

impl Decision {
    const ALLOW: Self = Self {
        verdict: Verdict::Allow,
        rule: String::new(),
        reason: String::new(),
    };

    pub(super) fn denial(rule: String, reason: String) -> Self {
        Self {
            verdict: Verdict::Deny,
            rule,
            reason,
        }
    }

    pub(super) fn by_guard(verdict: Verdict, denial: Denial) -> Self {
        let place = denial.rule.map(|it| format!(" ({it})"));
        Self {
            verdict,
            rule: format!("{}{}", denial.guard, place.unwrap_or_default()),
            reason: denial.reason,
        }
    }

    pub(super) fn of(verdict: Option<Guarded>, by: &Policy, call: &Call, target: &Target) -> Self {
        match verdict {
            None => Self::denial(NO_GRANT.to_owned(), by.not_granted(&call.server, target)),
            Some(Guarded::Allow) => Self::ALLOW,
            Some(Guarded::NeedsConfirmation(denial)) => Self::by_guard(Verdict::Confirm, denial),
            Some(Guarded::Deny(denial)) => Self::by_guard(Verdict::Deny, denial),
        }
    }
}

pub(super) const NO_GRANT: &str = "no grant";
