//! Whether a request may go on: it needs the session's capability and the policy in force.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::state::Call;
use crate::capabilities::checks;
use crate::error::CallError;
use crate::member::Member;
use crate::review;
use crate::session::{Event, HeldCapability};
use chio_policy::{Denial, MeteredCall, Policy, Verdict};
use chio_receipt::GrantUse;
use chio_types::clock::{UnixMillis, UnixSeconds};
use chio_types::offload::offload_lookups;
use chio_types::scope::Target;
use chio_upstream::Requester;

impl Call {
    /// A tool call that passes but needs confirmation gets the denial that it would have without one.
    pub(super) async fn authorize(&mut self) -> Result<Option<Denial>, CallError> {
        if !self.request().is_known_in(self.era()) {
            return Err(CallError::UnknownMethod);
        }
        if let Some(flaw) = &self.request().flaw {
            return Err(CallError::InvalidParams(flaw.clone()));
        }
        let judged = match self.judge_leaving_standing(self.may_leave_standing()).await {
            Err(CallError::Revoked(id)) if Box::pin(self.member.notice_unblock(&id)).await? => {
                self.grant = None;
                Box::pin(self.judge()).await
            }
            judged => judged,
        };
        let judged = judged.and_then(|confirmation| self.count_velocity().map(|()| confirmation));
        if self.policy.trial().is_some() {
            self.trial = Box::pin(self.try_draft(&judged)).await;
        }
        judged
    }

    /// Every check but velocity and the budget. It uses nothing up, so it can be repeated.
    pub(super) async fn judge(&mut self) -> Result<Option<Denial>, CallError> {
        self.judge_leaving_standing(false).await
    }

    /// Whether the check for a revocation or a block can wait for the charge. A caller who is cut
    /// off must gain nothing by that: no process, and no more than one turn.
    fn may_leave_standing(&self) -> bool {
        let session = &self.member.session;
        (self.member.gateway.trust).checks_with_the_charge()
            && self.is_tool_call()
            && !session.is_sessionless()
            && !session.was_cut_off.load(Relaxed)
            && self.policy.trial().is_none()
            && self.slot.connection().is_some()
    }

    /// With `may_leave`, a call that passes all else has its standing checked by its charge.
    async fn judge_leaving_standing(
        &mut self,
        may_leave: bool,
    ) -> Result<Option<Denial>, CallError> {
        let policy = self.member.server.admit(&self.inbound.caller);
        self.policy = policy.map_err(|cause| CallError::Denied(cause.to_string()))?;
        let (member, policy, request) = (&self.member, &self.policy, &self.inbound.request);
        let Member {
            gateway,
            server,
            session,
        } = member;
        member.renew_if_due(&self.inbound.caller, policy).await?;
        let (Some(target), capabilities) = (&request.target, session.capabilities()) else {
            return Ok(None);
        };
        // An unblock gives a sessionless caller new capabilities, which do not revive a call that waits.
        if let Some(GrantUse { capability, .. }) = &self.grant
            && !(capabilities.iter()).any(|it| it.capability.id == *capability)
        {
            return Err(CallError::Revoked(capability.clone()));
        }
        let not_granted = || {
            CallError::NotGranted(
                target.clone(),
                policy.not_granted(server.name.as_str(), target),
            )
        };
        let held = checks::covering(&capabilities, &server.name, policy, target)
            .ok_or_else(not_granted)?;
        self.grant = self.grant_use(held);
        let can_count = checks::can_count(held, &server.name, policy, target);
        let is_left = may_leave && can_count && held.expires_at() > UnixSeconds::now();
        if !is_left {
            member.check_in_force(held).await?;
        }
        if !can_count {
            gateway.ledger.apply(session, Event::Replace);
            let cause = "the policy now limits this tool under another grant; open a new session";
            return Err(CallError::Denied(cause.to_owned()));
        }
        let started = Instant::now();
        let verdict = self.decide(|it| Some(it)).await.ok_or_else(not_granted)?;
        let took = started.elapsed();
        if is_left && !matches!(verdict, Verdict::Allow) {
            Box::pin(member.check_in_force(held)).await?;
        }
        if let Target::Tool(_) = target {
            let is_allowed = !matches!(verdict, Verdict::Deny(_));
            gateway.metrics.evaluated(is_allowed, took);
        }
        match verdict {
            Verdict::Allow => Ok(None),
            Verdict::NeedsConfirmation(denial) if gateway.settings.approval_timeout.is_some() => {
                Ok(Some(denial))
            }
            Verdict::NeedsConfirmation(denial) | Verdict::Deny(denial) => Err(denial.into()),
        }
    }

    /// The verdict of the policy that `choose` picks: the one in force, or its trial.
    pub(super) async fn decide(&self, choose: fn(&Policy) -> Option<&Policy>) -> Option<Verdict> {
        let (request, target) = (self.request().clone(), self.request().target.as_ref()?);
        let is_slow = || {
            choose(&self.policy)
                .is_some_and(|it| it.may_be_slow(target, &self.request().arguments()))
        };
        let (policy, server, caller) = (
            self.policy.clone(),
            self.member.server.clone(),
            self.facts.clone(),
        );
        offload_lookups(request.bytes, is_slow, move || {
            let (server, target) = (server.name.as_str(), request.target.as_ref()?);
            choose(&policy)?.decide(server, target, &request.arguments(), &caller)
        })
        .await
    }

    /// After a wait, in which the token, the session, a capability or the policy may have changed.
    async fn judge_after_wait(&mut self) -> Result<Option<Denial>, CallError> {
        let ended = |error| CallError::Denied(format!("the caller's token has ended: {error}"));
        self.inbound.caller = self.inbound.caller.recheck().await.map_err(ended)?;
        self.facts = self
            .member
            .gateway
            .servers
            .callers
            .facts_of(&self.inbound.caller)
            .into();
        let confirmation = self.judge().await?;
        match (confirmation, &self.held_for) {
            _ if self.member.session.ended.is_cancelled() => Err(CallError::SessionEnded),
            (Some(now), Some(earlier)) if !now.asks_no_more_than(earlier) => {
                let reason = format!("the call needs approval anew: {}", now.cause());
                Err(Denial::new(now.guard, reason).into())
            }
            (confirmation, _) => Ok(confirmation),
        }
    }

    /// Judges the call again if it `has_waited`, or if a revocation, a block or a reload has come.
    pub(super) async fn recheck_if(&mut self, has_waited: bool) -> Result<(), CallError> {
        let has_changed = self.changes.borrow_and_update().has_changed();
        if !has_changed && !has_waited {
            return Ok(());
        }
        let confirmation = Box::pin(self.judge_after_wait()).await?;
        self.require(confirmation)
    }

    pub(super) fn require(&self, confirmation: Option<Denial>) -> Result<(), CallError> {
        // A call that an operator denied does not get this far.
        let unconfirmed = confirmation.filter(|_| self.approval.is_none());
        unconfirmed.map_or(Ok(()), |denial| Err(denial.into()))
    }

    /// Judges a waiting call again whenever something may have changed.
    pub(super) async fn until_refused(&mut self) -> CallError {
        let mut changes = self.member.gateway.review.subscribe();
        changes.mark_changed();
        loop {
            review::due(&mut changes, &self.member.session).await;
            self.refresh_caller();
            match self.judge_after_wait().await {
                // A store that fails for a moment need not end the wait. The call is judged after it.
                Ok(_) | Err(CallError::Trust(_) | CallError::Store(_)) => {}
                Err(error) => return error,
            }
        }
    }

    /// Once for a call, however long it waits and however many rounds it has.
    fn count_velocity(&self) -> Result<(), CallError> {
        let (meter, now) = (&self.member.server.velocity, UnixMillis::now());
        match self.metered_under(&self.policy) {
            Some(call) => Ok(self.policy.check_velocity(meter, &call, now)?),
            None => Ok(()),
        }
    }

    /// `None` unless it is a call of a tool that `policy` grants.
    pub(super) fn metered_under<'a>(&'a self, policy: &'a Policy) -> Option<MeteredCall<'a>> {
        Some(MeteredCall {
            principal: self.principal(),
            session: Some(self.member.session.id()),
            grant: policy.tool_grant(self.member.server.name.as_str(), self.request().tool()?)?,
        })
    }

    fn grant_use(&self, HeldCapability { capability, .. }: &HeldCapability) -> Option<GrantUse> {
        let (server, tool) = (self.member.server.name.as_str(), self.request().tool()?);
        let (index, issued) = capability.scope.tool_grant(server, tool)?;
        let now = (self.policy.tool_grant(server, tool)).and_then(|it| it.max_invocations);
        // A renewed capability follows the policy. Any other can only be narrowed by it.
        let issued = issued.max_invocations.filter(|_| !self.member.renews());
        Some(GrantUse {
            capability: capability.id.clone(),
            issuer: capability.issuer,
            subject: capability.subject,
            index,
            max_invocations: issued.into_iter().chain(now).min(),
        })
    }
}
