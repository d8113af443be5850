//! Calls per window, as token buckets for each grant, session and principal.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

use super::Refusal;
use crate::types::clock::UnixMillis;
use crate::types::ids::{CapabilityId, Principal, SessionId};

pub const VELOCITY: &str = "velocity";

/// For sessions, and for principals. Only those that called within a window count.
const MAX_TRACKED: usize = 65_536;

pub struct Velocity {
    pub per_grant: Option<u32>,
    pub per_session: Option<u32>,
    pub per_principal: Option<u32>,
    pub window_seconds: NonZeroU32,
    pub burst_factor: f64,
}

pub struct MeteredCall<'a> {
    pub principal: &'a Principal,
    pub session: &'a SessionId,
    pub capability: &'a CapabilityId,
    pub grant_index: u32,
}

/// What has been spent. It holds no limits, so a reloaded policy refills nobody's bucket.
#[derive(Default)]
pub struct VelocityMeter(Mutex<Buckets>);

#[derive(Default)]
struct Buckets {
    sessions: HashMap<SessionId, SessionBuckets>,
    principals: HashMap<Principal, Bucket>,
}

#[derive(Default)]
struct SessionBuckets {
    whole: Bucket,
    grants: HashMap<(CapabilityId, u32), Bucket>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    spent_calls: f64,
    at_millis: u64,
}

impl Velocity {
    fn spent(&self, bucket: Bucket, limit: Option<u32>, now: UnixMillis) -> f64 {
        let Some(limit) = limit else { return 0.0 };
        let elapsed = now.0.saturating_sub(bucket.at_millis) as f64;
        let refilled = elapsed * f64::from(limit) / (f64::from(self.window_seconds.get()) * 1000.0);
        (bucket.spent_calls - refilled).max(0.0)
    }

    fn capacity(&self, limit: u32) -> f64 {
        (f64::from(limit) * self.burst_factor)
            .round()
            .max(f64::from(limit.min(1)))
    }
}

impl VelocityMeter {
    pub fn forget(&self, session: &SessionId) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .sessions
            .remove(session);
    }

    pub(in crate::policy) fn admit(
        &self,
        velocity: &Velocity,
        call: &MeteredCall<'_>,
        now: UnixMillis,
    ) -> Result<(), Refusal> {
        let mut buckets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !buckets.has_room_for(call) {
            buckets.drop_refilled(velocity, now);
            if !buckets.has_room_for(call) {
                return Err(Refusal::new(
                    VELOCITY,
                    format!("more than {MAX_TRACKED} callers are being metered"),
                ));
            }
        }
        let Buckets {
            sessions,
            principals,
        } = &mut *buckets;
        let session = sessions.entry(call.session.clone()).or_default();
        let grant = session
            .grants
            .entry((call.capability.clone(), call.grant_index))
            .or_default();
        let principal = principals.entry(call.principal.clone()).or_default();
        let limits = [
            (
                VELOCITY,
                "max_invocations_per_window",
                velocity.per_grant,
                grant,
            ),
            (
                "agent-velocity",
                "max_requests_per_session",
                velocity.per_session,
                &mut session.whole,
            ),
            (
                "agent-velocity",
                "max_requests_per_agent",
                velocity.per_principal,
                principal,
            ),
        ];
        for (guard, key, limit, bucket) in &limits {
            let spent = velocity.spent(**bucket, *limit, now);
            if let Some(limit) = limit.filter(|limit| spent + 1.0 > velocity.capacity(*limit)) {
                let window = velocity.window_seconds;
                return Err(Refusal::new(
                    guard,
                    format!("the call is over velocity.{key} ({limit} in {window} s)"),
                ));
            }
        }
        for (_, _, limit, bucket) in limits {
            bucket.spent_calls = velocity.spent(*bucket, limit, now) + 1.0;
            // Concurrent calls read the clock in one order and get here in another.
            bucket.at_millis = bucket.at_millis.max(now.0);
        }
        Ok(())
    }
}

impl Buckets {
    fn has_room_for(&self, call: &MeteredCall<'_>) -> bool {
        (self.sessions.len() < MAX_TRACKED || self.sessions.contains_key(call.session))
            && (self.principals.len() < MAX_TRACKED || self.principals.contains_key(call.principal))
    }

    fn drop_refilled(&mut self, velocity: &Velocity, now: UnixMillis) {
        let in_use = |bucket: &Bucket, limit| velocity.spent(*bucket, limit, now) > 0.0;
        self.principals
            .retain(|_, bucket| in_use(bucket, velocity.per_principal));
        self.sessions.retain(|_, session| {
            in_use(&session.whole, velocity.per_session)
                || session
                    .grants
                    .values()
                    .any(|bucket| in_use(bucket, velocity.per_grant))
        });
    }
}
