//! Whether a session's capabilities cover a target, and are still in force.

use std::sync::Arc;

use crate::error::{CallError, Rejection};
use crate::member::Member;
use crate::session::HeldCapability;
use chio_policy::{Policy, Verdict};
use chio_types::api::plane::Standing;
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CapabilityId, ServerName};
use chio_types::jsonrpc::Object;
use chio_types::offload::offload_lookups;
use chio_types::scope::{Operation, Target};

/// The first capability that covers `target`. A later one stands in for it only where the policy now
/// limits the tool under that one's grant.
pub(crate) fn covering<'a>(
    capabilities: &'a [HeldCapability],
    server: &ServerName,
    policy: &Policy,
    target: &Target,
) -> Option<&'a HeldCapability> {
    let covers = |it: &&HeldCapability| {
        it.is_for(server) && target.is_in(&it.capability.scope, server.as_str())
    };
    let mut covering = capabilities.iter().filter(covers);
    let counting = (covering.clone()).find(|it| can_count(it, server, policy, target));
    counting.or_else(|| covering.next())
}

/// Calls are counted by grant, so a limit holds only on the grant that the session was given.
pub(crate) fn can_count(
    held: &HeldCapability,
    server: &ServerName,
    policy: &Policy,
    target: &Target,
) -> bool {
    let Target::Tool(tool) = target else {
        return true;
    };
    let issued = held.capability.scope.tool_grant(server.as_str(), tool);
    let now = policy.tool_grant(server.as_str(), tool);
    issued.zip(now).is_none_or(|((_, issued), now)| {
        now.max_invocations.is_none() || now.tool_name == issued.tool_name
    })
}

pub(crate) fn require_good(standing: Standing, id: &CapabilityId) -> Result<(), CallError> {
    match standing {
        Standing { revoked: true, .. } => Err(CallError::Revoked(id.clone())),
        Standing { blocked: true, .. } => Err(CallError::Denied(Rejection::Blocked.to_string())),
        _ => Ok(()),
    }
}

impl Member {
    pub(crate) async fn check_in_force(&self, held: &HeldCapability) -> Result<(), CallError> {
        let (id, principal) = (
            &held.capability.id,
            self.session.identity.method.principal(),
        );
        require_good(self.gateway.trust.standing(id, principal).await?, id)?;
        match held.expires_at() <= UnixSeconds::now() {
            true => Err(CallError::Expired),
            false => Ok(()),
        }
    }

    /// Splits `uris` into those that the session may be subscribed to now, and the others.
    pub(crate) async fn judge_subscriptions(
        &self,
        policy: &Arc<Policy>,
        uris: Vec<String>,
    ) -> Result<(Vec<String>, Vec<String>), CallError> {
        let (mut capabilities, mut valid) = (self.session.capabilities().to_vec(), Vec::new());
        capabilities.retain(|it| it.is_for(&self.server.name));
        for held in &capabilities {
            valid.push(match self.check_in_force(held).await {
                Err(error @ CallError::Trust(_)) => return Err(error),
                verdict => verdict.is_ok(),
            });
        }
        let (policy, server, none) = (
            policy.clone(),
            self.server.name.clone(),
            Object::default().to_json(),
        );
        let bytes = uris.iter().map(String::len).sum();
        let is_allowed = move |uri: &String| {
            let (target, server) = (
                Target::Resource(uri.clone(), Operation::Subscribe),
                server.as_str(),
            );
            let first =
                (capabilities.iter()).position(|it| target.is_in(&it.capability.scope, server));
            first.is_some_and(|first| valid[first])
                && matches!(
                    policy.decide(server, &target, &none, &CallerFacts::default()),
                    Some(Verdict::Allow)
                )
        };
        let split = move || uris.into_iter().partition(is_allowed);
        Ok(offload_lookups(bytes, || bytes > 0, split).await)
    }
}
