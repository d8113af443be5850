//! Calls per window, as token buckets for each grant, session and principal.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::Deserialize;

use super::block::{Block, CANNOT_ENFORCE, Inheritance, Loaded, Loader, on};
use super::guard::Guard;
use crate::action::Actions;
use crate::verdict::{Checked, Violation};
use chio_types::clock::UnixMillis;
use chio_types::guard::GuardName;
use chio_types::ids::{Principal, SessionId};
use chio_types::scope::ToolGrant;

const PER_GRANT: GuardName = GuardName::Policy("velocity");
const PER_CALLER: GuardName = GuardName::Policy("agent-velocity");
const DEFAULT_WINDOW_SECONDS: u32 = 60;
/// The most sessions, and the most principals, whose buckets may be partly spent at one time.
const MAX_TRACKED: usize = 65_536;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Velocity {
    #[serde(default = "on")]
    enabled: bool,
    max_invocations_per_window: Option<u32>,
    max_requests_per_session: Option<u32>,
    max_requests_per_agent: Option<u32>,
    max_spend_per_window: Option<u64>,
    window_secs: Option<NonZeroU32>,
    burst_factor: Option<f64>,
}

impl Block<Self> for Velocity {
    fn compile(self, guard: &mut Option<Self>, loader: &mut Loader<'_>) -> Loaded {
        if !self.enabled {
            return Ok(());
        }
        if self.max_spend_per_window.is_some() {
            return Err(loader.invalid_at("max_spend_per_window", CANNOT_ENFORCE));
        }
        if !(self.burst().is_finite() && self.burst() > 0.0) {
            return Err(loader.invalid_at("burst_factor", "the factor must be above 0"));
        }
        if self.limits().iter().all(|(_, limit)| limit.is_none()) {
            let problem = "it limits nothing: give one of the `max_` keys, or `enabled: false`";
            return Err(loader.invalid(problem));
        }
        *guard = Some(self);
        Ok(())
    }

    fn check_limits(&self, parent: &Self, inheritance: &Inheritance<'_>) -> Loaded {
        if !(self.enabled && parent.enabled) {
            return Ok(());
        }
        for (key, limit) in parent.limits() {
            inheritance.require_limit(key, limit.is_some())?;
        }
        inheritance.require_limit("burst_factor", parent.burst() < 1.0)?;
        let is_longer = parent.window() > DEFAULT_WINDOW_SECONDS;
        inheritance.require("window_secs", is_longer, "a smaller value")
    }
}

/// Its check is `VelocityMeter::admit`, which runs apart from the others because it spends.
impl Guard for Velocity {
    fn name(&self) -> GuardName {
        PER_GRANT
    }

    fn denies_all(&self, _: &str, _: &Actions<'_>) -> bool {
        self.limits().iter().any(|(_, limit)| *limit == Some(0))
    }
}

pub struct MeteredCall<'a> {
    pub principal: &'a Principal,
    /// All of a principal's calls outside a session count as one session's.
    pub session: Option<&'a SessionId>,
    pub grant: &'a ToolGrant,
}

/// What has been spent on one server. It outlives the policy, so a reload refills no bucket.
#[derive(Default)]
pub struct VelocityMeter(Mutex<Vec<(Option<PathBuf>, Buckets)>>);

/// The velocity block of one layer.
pub(crate) struct Limit<'a> {
    pub velocity: &'a Velocity,
    /// Names its buckets: the file of a later layer, or `None` for the first, whatever its file.
    pub layer: Option<&'a Path>,
    pub place: Option<&'a str>,
}

#[derive(Default)]
struct Buckets {
    sessions: HashMap<SessionKey, SessionBuckets>,
    principals: HashMap<Principal, Bucket>,
}

#[derive(PartialEq, Eq, Hash)]
enum SessionKey {
    Session(SessionId),
    Sessionless(Principal),
}

#[derive(Default)]
struct SessionBuckets {
    whole: Bucket,
    /// By the tool name of the grant, so that a renewed capability refills nothing.
    grants: HashMap<String, Bucket>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    spent_calls: f64,
    at_millis: u64,
    /// When it will have refilled, under the limit that last charged it.
    full_at_millis: u64,
}

impl Velocity {
    /// The limits for a grant, a session and a principal, each with its key.
    fn limits(&self) -> [(&'static str, Option<u32>); 3] {
        [
            (
                "max_invocations_per_window",
                self.max_invocations_per_window,
            ),
            ("max_requests_per_session", self.max_requests_per_session),
            ("max_requests_per_agent", self.max_requests_per_agent),
        ]
    }

    fn window(&self) -> u32 {
        self.window_secs.map_or(DEFAULT_WINDOW_SECONDS, u32::from)
    }

    fn burst(&self) -> f64 {
        self.burst_factor.unwrap_or(1.0)
    }

    fn spent(&self, bucket: Bucket, limit: Option<u32>, now: UnixMillis) -> f64 {
        let Some(limit) = limit else { return 0.0 };
        let elapsed = now.0.saturating_sub(bucket.at_millis) as f64;
        let refilled = elapsed * f64::from(limit) / (f64::from(self.window()) * 1000.0);
        (bucket.spent_calls - refilled).max(0.0)
    }

    fn capacity(&self, limit: u32) -> f64 {
        (f64::from(limit) * self.burst())
            .round()
            .max(f64::from(limit.min(1)))
    }
}

impl VelocityMeter {
    pub fn forget(&self, session: &SessionId) {
        let mut layers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, buckets) in layers.iter_mut() {
            buckets
                .sessions
                .remove(&SessionKey::Session(session.clone()));
        }
    }

    pub(crate) fn admit(
        &self,
        limits: &[Limit<'_>],
        call: &MeteredCall<'_>,
        now: UnixMillis,
    ) -> Checked {
        if limits.is_empty() {
            return Ok(());
        }
        let mut layers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut checked: Vec<(usize, &Velocity)> = Vec::new();
        for limit in limits {
            let known = layers
                .iter()
                .position(|(file, _)| file.as_deref() == limit.layer);
            let index = known.unwrap_or_else(|| {
                layers.push((limit.layer.map(Path::to_owned), Buckets::default()));
                layers.len() - 1
            });
            let has_room = layers[index].1.check(limit.velocity, call, now);
            has_room.map_err(|violation| violation.at(limit.place))?;
            // A file that is listed twice counts a call once.
            if checked.iter().all(|(seen, _)| *seen != index) {
                checked.push((index, limit.velocity));
            }
        }
        for (index, velocity) in checked {
            layers[index].1.spend(velocity, call, now);
        }
        Ok(())
    }
}

impl MeteredCall<'_> {
    fn session_key(&self) -> SessionKey {
        match self.session {
            Some(session) => SessionKey::Session(session.clone()),
            None => SessionKey::Sessionless(self.principal.clone()),
        }
    }
}

impl Buckets {
    /// Those of the call's grant, session and principal, in the order of `Velocity::limits`.
    fn of(&mut self, call: &MeteredCall<'_>) -> [(GuardName, &mut Bucket); 3] {
        let session = self.sessions.entry(call.session_key()).or_default();
        let grant = session.grants.entry(call.grant.tool_name.clone());
        let principal = self.principals.entry(call.principal.clone());
        [
            (PER_GRANT, grant.or_default()),
            (PER_CALLER, &mut session.whole),
            (PER_CALLER, principal.or_default()),
        ]
    }

    fn check(&mut self, velocity: &Velocity, call: &MeteredCall<'_>, now: UnixMillis) -> Checked {
        let key = call.session_key();
        if !self.has_room_for(&key, call.principal) {
            self.drop_refilled(now);
            if !self.has_room_for(&key, call.principal) {
                return velocity.deny(&format!(
                    "more than {MAX_TRACKED} callers are being metered"
                ));
            }
        }
        for ((guard, bucket), (key, limit)) in self.of(call).into_iter().zip(velocity.limits()) {
            let spent = velocity.spent(*bucket, limit, now);
            if let Some(limit) = limit.filter(|limit| spent + 1.0 > velocity.capacity(*limit)) {
                let window = velocity.window();
                let rule = format!("the call is over velocity.{key} ({limit} in {window} s)");
                return Err(Violation::new(guard, rule));
            }
        }
        Ok(())
    }

    fn spend(&mut self, velocity: &Velocity, call: &MeteredCall<'_>, now: UnixMillis) {
        for ((_, bucket), (_, limit)) in self.of(call).into_iter().zip(velocity.limits()) {
            bucket.spent_calls = velocity.spent(*bucket, limit, now) + 1.0;
            // Never move the time back: concurrent calls can arrive out of clock order.
            bucket.at_millis = bucket.at_millis.max(now.0);
            let window_millis = f64::from(velocity.window()) * 1000.0;
            let refill_millis = limit.map_or(0.0, |limit| {
                bucket.spent_calls * window_millis / f64::from(limit)
            });
            bucket.full_at_millis = bucket.at_millis.saturating_add(refill_millis as u64);
        }
    }

    fn has_room_for(&self, session: &SessionKey, principal: &Principal) -> bool {
        (self.sessions.len() < MAX_TRACKED || self.sessions.contains_key(session))
            && (self.principals.len() < MAX_TRACKED || self.principals.contains_key(principal))
    }

    fn drop_refilled(&mut self, now: UnixMillis) {
        let in_use = |bucket: &Bucket| bucket.full_at_millis > now.0;
        self.principals.retain(|_, bucket| in_use(bucket));
        self.sessions
            .retain(|_, session| in_use(&session.whole) || session.grants.values().any(in_use));
    }
}
