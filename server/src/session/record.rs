//! What is known of a session, and how it is stored. The stored form is a promise.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::lifecycle::Lifecycle;
use crate::auth::AuthMethod;
use crate::jsonrpc::Json;
use crate::trust::Capability;
use crate::types::ids::{CapabilityId, SessionId};
use crate::types::keys::PublicKey;

/// Who opened a session, and what it was given. Fixed for good, and kept by its tombstone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: SessionId,
    pub method: AuthMethod,
    pub origin: Option<String>,
    pub protocol_version: String,
    pub capabilities: Vec<CapabilityRef>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CapabilityRef {
    pub id: CapabilityId,
    pub issuer: PublicKey,
    pub subject: PublicKey,
}

impl From<&Capability> for CapabilityRef {
    fn from(capability: &Capability) -> Self {
        Self {
            id: capability.id.clone(),
            issuer: capability.issuer,
            subject: capability.subject,
        }
    }
}

/// What only a live session needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub capabilities: Vec<Capability>,
    /// The `initialize` params as the child got them, to start it again after a restart.
    pub initialize: Json,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub identity: Cow<'a, Identity>,
    pub lifecycle: Lifecycle,
    /// Absent in a tombstone.
    pub terms: Option<Cow<'a, Terms>>,
}
