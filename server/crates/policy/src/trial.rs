//! What a draft would have counted. It is kept in memory, apart from all that binds.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crate::guards::{MeteredCall, VelocityMeter};
use crate::verdict::Denial;
use chio_types::guard::GuardName;
use chio_types::ids::SessionId;

/// The velocity and the budgets of the trials on one server.
#[derive(Default)]
pub struct TrialMeter {
    pub velocity: VelocityMeter,
    /// For each session, the calls under each limited grant, by the grant's tool name.
    calls: Mutex<HashMap<SessionId, HashMap<String, u32>>>,
}

impl TrialMeter {
    /// Counts a call that would have run under the draft.
    pub fn charge(&self, call: &MeteredCall<'_>) -> Result<(), Denial> {
        let (Some(limit), Some(session)) = (call.grant.max_invocations, call.session) else {
            return Ok(());
        };
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        let of_session = calls.entry(session.clone()).or_default();
        let count = of_session.entry(call.grant.tool_name.clone()).or_default();
        if *count >= limit {
            let reason = format!("invocation budget exhausted: max_invocations is {limit}");
            return Err(Denial::new(GuardName::Kernel, reason));
        }
        *count += 1;
        Ok(())
    }

    pub fn forget(&self, session: &SessionId) {
        self.velocity.forget(session);
        let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
        calls.remove(session);
    }
}
