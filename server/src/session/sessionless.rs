//! Who a sessionless caller is.

use serde::{Deserialize, Serialize};

use super::Identity;
use crate::auth::AuthMethod;
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal, ServerName};
use crate::types::protocol::Era;

/// Callers with the same key share a session. Its JSON is stored.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CallerKey {
    server: Option<ServerName>,
    pub principal: Principal,
    tenant: Option<String>,
    client: Option<String>,
}

impl CallerKey {
    pub(crate) fn of(session: &Identity) -> Option<Self> {
        (session.protocol_version.era() == Era::Sessionless)
            .then(|| Self::new(&session.server, &session.method))
    }

    pub(crate) fn new(server: &Option<ServerName>, method: &AuthMethod) -> Self {
        Self {
            server: server.clone(),
            principal: method.principal().clone(),
            tenant: method.tenant_id().map(str::to_owned),
            client: method.client_id().map(str::to_owned),
        }
    }
}

/// What format 2 kept of a sessionless caller. A revocation of these holds until an `unblock`.
#[derive(Deserialize)]
pub(super) struct LastSession {
    pub caller: CallerKey,
    pub capabilities: Vec<(CapabilityId, UnixSeconds)>,
}
