//! Sets the draft's verdict on a call against the one in its receipt.

use super::decision::{Cause, Decision, NO_GRANT, Verdict};
use super::draft::Judged;
use super::limits::{Limits, Reach};
use chio_export::{Call, Outcome};

pub(super) enum Finding {
    Unchanged,
    /// From this verdict, to the draft's.
    Changed(Verdict, Decision),
    NotJudged(Cause),
}

pub(super) fn finding(call: &Call, judged: Judged<'_>, limits: &mut Limits) -> Finding {
    let policy = judged.policy.as_ref().map(|it| it.get());
    // The receipt is this very policy's verdict, on values and counts that are no longer known.
    let is_in_force = policy.is_some_and(|it| it.hash() == call.policy_hash);
    let mut decision = match call.outcome {
        Outcome::NotThePolicys => Err(Cause::NotThePolicys),
        _ => judged.decision,
    };
    let verdict = decision.as_ref().ok().map(|it| it.verdict);
    if let Some(policy) = policy.filter(|_| verdict != Some(Verdict::Deny)) {
        let reach = match (verdict, call.outcome) {
            (Some(Verdict::Allow), _) | (Some(_), Outcome::Approved) => Reach::Server,
            (Some(_), _) => Reach::Operator,
            (None, _) => Reach::Unknown,
        };
        match limits.count(policy, call, reach) {
            _ if is_in_force && call.outcome == Outcome::OverLimit => return Finding::Unchanged,
            Ok(Some(denial)) if !is_in_force && verdict.is_some() => decision = Ok(denial),
            Err(cause) if !is_in_force && verdict.is_some() => decision = Err(cause),
            _ => {}
        }
    }
    match decision.and_then(|it| Ok((recorded(call, &it)?, it))) {
        Err(cause) if is_in_force && cause != Cause::NotThePolicys => Finding::Unchanged,
        Err(cause) => Finding::NotJudged(cause),
        Ok((before, decision)) if before == decision.verdict => Finding::Unchanged,
        // The same policy can differ only by where it ran: a link on the edge's disk, for one.
        Ok((Verdict::Deny, _)) if is_in_force => Finding::Unchanged,
        Ok((before, decision)) if decision.verdict == Verdict::Allow => {
            Finding::Changed(before, lifted(call))
        }
        Ok((before, decision)) => Finding::Changed(before, decision),
    }
}

/// The verdict of the time, as far as it matters beside the draft's.
fn recorded(call: &Call, draft: &Decision) -> Result<Verdict, Cause> {
    // Without --approval-timeout, a call that needs confirmation is denied, in the rule's words.
    let words = |reason: &'_ str| reason.split(" (policy ").next().map(str::to_owned);
    let needs_confirmation = draft.verdict == Verdict::Confirm;
    match call.outcome {
        Outcome::Cancelled if needs_confirmation => Err(Cause::UnknownConfirmation),
        Outcome::Denied if needs_confirmation && words(&call.reason) == words(&draft.reason) => {
            Err(Cause::UnknownConfirmation)
        }
        Outcome::Allowed | Outcome::Cancelled => Ok(Verdict::Allow),
        Outcome::Approved | Outcome::Unconfirmed => Ok(Verdict::Confirm),
        Outcome::Denied | Outcome::OverLimit | Outcome::NoAccess => Ok(Verdict::Deny),
        Outcome::NotThePolicys => Err(Cause::NotThePolicys),
    }
}

/// An allowed call has no rule, so it is listed under the one that stopped it before.
fn lifted(call: &Call) -> Decision {
    let rule = match (call.outcome, call.guard.as_str()) {
        (Outcome::Approved, _) => "an approval",
        (Outcome::NoAccess, _) => "access",
        (Outcome::OverLimit, "kernel") => "max_invocations",
        (_, "kernel") => NO_GRANT,
        (_, guard) => guard,
    };
    Decision {
        verdict: Verdict::Allow,
        rule: format!("was: {rule}"),
        reason: call.reason.clone(),
    }
}
