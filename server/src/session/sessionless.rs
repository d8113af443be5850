//! A sessionless caller's latest session. It is remembered for as long as its capabilities last,
//! since a revocation must bind a caller whose sessions the edge itself opens.

use serde::{Deserialize, Serialize};

use super::{HeldCapability, Identity};
use crate::auth::AuthMethod;
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal, ServerName, SessionId};

/// Callers with the same key share a session.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CallerKey {
    server: Option<ServerName>,
    pub(super) principal: Principal,
    tenant: Option<String>,
    client: Option<String>,
}

impl CallerKey {
    pub(crate) fn new(server: &Option<ServerName>, method: &AuthMethod) -> Self {
        Self {
            server: server.clone(),
            principal: method.principal().clone(),
            tenant: method.tenant_id().map(str::to_owned),
            client: method.client_id().map(str::to_owned),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LastSession {
    pub(super) caller: CallerKey,
    pub id: SessionId,
    capabilities: Vec<(CapabilityId, UnixSeconds)>,
}

impl LastSession {
    pub(super) fn new(identity: &Identity, capabilities: &[HeldCapability]) -> Self {
        let expiry = |held: &HeldCapability| (held.capability.id.clone(), held.expires_at());
        Self {
            caller: CallerKey::new(&identity.server, &identity.method),
            id: identity.id.clone(),
            capabilities: capabilities.iter().map(expiry).collect(),
        }
    }

    pub(crate) fn unexpired_capabilities(&self) -> impl Iterator<Item = &CapabilityId> {
        let (now, all) = (UnixSeconds::now(), self.capabilities.iter());
        all.filter(move |(_, expiry)| *expiry > now)
            .map(|(id, _)| id)
    }
}
