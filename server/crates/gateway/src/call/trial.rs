//! A draft policy is judged beside the one in force. Its verdict goes only to the receipt and a metric.

use super::state::{Call, Comparison};
use crate::error::CallError;
use chio_policy::{Denial, Verdict};
use chio_receipt::Trial;
use chio_types::clock::UnixMillis;
use chio_types::guard::{GuardName, Ruling};
use chio_types::request::Method;
use chio_upstream::Requester;

impl Call {
    /// `None` for a request that has no receipt, or that something other than the policy has refused.
    pub(super) async fn try_draft(
        &self,
        judged: &Result<Option<Denial>, CallError>,
    ) -> Option<Comparison> {
        let (draft, server) = (self.policy.trial()?, &self.member.server);
        let target = self.request().target.as_ref()?;
        let in_force = match judged {
            _ if self.request().method == Some(Method::Subscribe) => return None,
            Ok(None) => Ruling::Allow,
            Ok(Some(_)) => Ruling::Confirm,
            Err(CallError::Guard(_)) => Ruling::Deny,
            Err(CallError::NotGranted(..)) if !self.policy.grants(server.name.as_str(), target) => {
                Ruling::Deny
            }
            Err(_) => return None,
        };
        let has_approvals = self.member.gateway.settings.approval_timeout.is_some();
        let (mut verdict, mut denial) = match self.decide(|it| it.trial()).await {
            Some(Verdict::Allow) => (Ruling::Allow, None),
            Some(Verdict::NeedsConfirmation(it)) if has_approvals => (Ruling::Confirm, Some(it)),
            Some(Verdict::NeedsConfirmation(it) | Verdict::Deny(it)) => (Ruling::Deny, Some(it)),
            None => {
                let reason = draft.not_granted(server.name.as_str(), target);
                (Ruling::Deny, Some(Denial::new(GuardName::Kernel, reason)))
            }
        };
        if verdict != Ruling::Deny
            && let Some(call) = self.metered_under(draft)
            && let Err(over_limit) =
                draft.check_velocity(&server.trial_meter.velocity, &call, UnixMillis::now())
        {
            (verdict, denial) = (Ruling::Deny, Some(over_limit));
        }
        let draft = described(verdict, denial);
        Some(Comparison {
            in_force,
            draft,
            is_charged: false,
        })
    }

    /// Counts the call against the draft's budget, once, if it would have run under the draft. One
    /// that the draft would have held counts only if it `runs`.
    pub(super) fn charge_draft(&mut self, runs: bool) {
        let would_run = |it: &Comparison| match it.draft.verdict {
            Ruling::Allow => runs || it.in_force != Ruling::Allow,
            Ruling::Confirm => runs,
            Ruling::Deny => false,
        };
        let Some(mut trial) = self.trial.take_if(|it| !it.is_charged && would_run(it)) else {
            return;
        };
        let call = self
            .policy
            .trial()
            .and_then(|draft| self.metered_under(draft));
        if let Some(Err(denial)) = call.map(|it| self.member.server.trial_meter.charge(&it)) {
            trial.draft = described(Ruling::Deny, Some(denial));
        }
        self.trial = Some(Comparison {
            is_charged: true,
            ..trial
        });
    }

    /// What the draft would have decided, if that differs.
    pub(super) fn trial_difference(&self) -> Option<&Trial> {
        let Comparison {
            in_force, draft, ..
        } = self.trial.as_ref()?;
        (draft.verdict != *in_force).then_some(draft)
    }
}

fn described(verdict: Ruling, denial: Option<Denial>) -> Trial {
    let (guard, reason) = denial.map(|it| (it.guard.to_string(), it.reason)).unzip();
    Trial {
        guard,
        reason,
        verdict,
    }
}
