//! The draft's velocity limits and `max_invocations`, followed from receipt to receipt.
//!
//! A receipt gives its time in whole seconds, and some calls may or may not have counted. So each
//! count is kept between two bounds, and a call is judged only if both give the same answer.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::decision::{Cause, Decision, Verdict};
use chio_export::{Call, Outcome};
use chio_policy::{Denial, MeteredCall, Policy, Target, VelocityMeter};
use chio_types::clock::{UnixMillis, UnixSeconds};
use chio_types::scope::ToolGrant;

/// The most pairs of a session and a limited grant. The calls of any further one are not judged.
const MAX_TRACKED: usize = 32_768;
const SECOND: u64 = 1000;

/// How far a call gets under the draft, if no limit stops it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Server,
    /// It needs an approval, and the receipt shows none.
    Operator,
    Unknown,
}

#[derive(Default)]
pub(super) struct Limits {
    /// Keys are hashed, since a receipt's names may be long.
    hasher: RandomState,
    /// By server, session and grant.
    invocations: HashMap<u64, Invocations>,
    /// By server and principal.
    velocities: HashMap<u64, Velocity>,
}

#[derive(Default)]
struct Invocations {
    at_least: u32,
    at_most: u32,
}

fn limited_grant<'a>(policy: &'a Policy, call: &Call) -> Option<(&'a ToolGrant, bool)> {
    let Some(Target::Tool(tool)) = &call.target else {
        return None;
    };
    let grant = policy.tool_grant(&call.server, tool)?;
    let has_velocity = policy.has_velocity();
    (has_velocity || grant.max_invocations.is_some()).then_some((grant, has_velocity))
}

/// Whether the policy counts this call against some limit.
pub(super) fn apply_to(policy: &Policy, call: &Call) -> bool {
    limited_grant(policy, call).is_some()
}

impl Limits {
    /// Counts a call that the guards may let through. Returns its denial, if it is over a limit.
    pub(super) fn count(
        &mut self,
        policy: &Policy,
        call: &Call,
        reach: Reach,
    ) -> Result<Option<Decision>, Cause> {
        let Some((grant, has_velocity)) = limited_grant(policy, call) else {
            return Ok(None);
        };
        let session = call.session.as_ref().ok_or(Cause::UnknownCount)?;
        let key = (self.hasher).hash_one((&call.server, session, &grant.tool_name));
        if self.invocations.len() >= MAX_TRACKED && !self.invocations.contains_key(&key) {
            return Err(Cause::UnknownCount);
        }
        let invocations = self.invocations.entry(key).or_default();
        let mut within = Ok(());
        if has_velocity {
            let time = call.started_at.ok_or(Cause::UnknownCount)?;
            let key = self.hasher.hash_one((&call.server, &call.caller.principal));
            let metered = MeteredCall {
                principal: &call.caller.principal.as_str().into(),
                session: Some(session),
                grant,
            };
            let velocity = self.velocities.entry(key).or_default();
            match velocity.count(policy, &metered, time, reach != Reach::Unknown) {
                Ok(Some(denial)) => return Ok(Some(Decision::by_guard(Verdict::Deny, denial))),
                counted => within = counted.map(drop),
            }
        }
        let is_refused = reach == Reach::Operator && call.outcome == Outcome::Unconfirmed;
        let Some(limit) = grant.max_invocations.filter(|_| !is_refused) else {
            return within.map(|()| None);
        };
        if invocations.at_least >= limit {
            let reason = format!("invocation budget exhausted: max_invocations is {limit}");
            let rule = format!("max_invocations of {}", grant.tool_name);
            return Ok(Some(Decision::denial(rule, reason)));
        }
        let is_below = invocations.at_most < limit;
        invocations.at_most = invocations.at_most.saturating_add(1);
        invocations.at_least += u32::from(reach == Reach::Server && within.is_ok());
        within.and(is_below.then_some(None).ok_or(Cause::UnknownCount))
    }
}

/// One principal's calls on one server, under three meters whose clocks bracket the true one.
#[derive(Default)]
struct Velocity {
    latest: Option<UnixSeconds>,
    /// Each pause counts a second longer. What it refuses was over the limit.
    lenient: Meter,
    /// Each pause counts a second shorter. What it admits was within the limit.
    shortened: Meter,
    /// It keeps the receipts' times and charges each call twice, which covers a second's refill.
    /// So it shows that a steady stream of calls, with no pauses, is well within the limit.
    doubled: Meter,
}

#[derive(Default)]
struct Meter {
    buckets: VelocityMeter,
    millis: u64,
    /// Charges that it refused, for calls that may have counted. They are made up first.
    owed: u64,
}

impl Meter {
    fn charge(&self, policy: &Policy, call: &MeteredCall<'_>) -> Result<(), Denial> {
        policy.check_velocity(&self.buckets, call, UnixMillis(self.millis))
    }

    fn admits(&mut self, policy: &Policy, call: &MeteredCall<'_>, charges: u64) -> bool {
        self.owed += charges;
        while self.owed > 0 && self.charge(policy, call).is_ok() {
            self.owed -= 1;
        }
        self.owed == 0
    }
}

impl Velocity {
    fn count(
        &mut self,
        policy: &Policy,
        call: &MeteredCall<'_>,
        time: UnixSeconds,
        is_sure_to_count: bool,
    ) -> Result<Option<Denial>, Cause> {
        let latest = self.latest.unwrap_or(time);
        self.latest = Some(latest.max(time));
        let pause = time.0.saturating_sub(latest.0).saturating_mul(SECOND);
        for (meter, pause) in [
            (&mut self.lenient, pause.saturating_add(SECOND)),
            (&mut self.shortened, pause.saturating_sub(SECOND)),
            (&mut self.doubled, pause),
        ] {
            meter.millis = meter.millis.saturating_add(pause);
        }
        // A long call's receipt comes after those of calls that began later.
        let is_in_order = time >= latest;
        if is_sure_to_count
            && let Err(denial) = self.lenient.charge(policy, call)
            && is_in_order
        {
            return Ok(Some(denial));
        }
        let admitted = [
            self.shortened.admits(policy, call, 1),
            self.doubled.admits(policy, call, 2),
        ];
        (admitted.contains(&true).then_some(None)).ok_or(Cause::UnknownCount)
    }
}
