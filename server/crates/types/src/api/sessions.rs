//! Sessions, as the admin routes show them. `Method` is how the caller authenticated.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Label;
use crate::clock::UnixMillis;
use crate::ids::{CapabilityId, Principal, ServerName, SessionId};
use crate::keys::PublicKey;
use crate::protocol::ProtocolVersion;
use crate::state::State;

/// What every session route reports.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    pub lifecycle: Lifecycle,
    pub ownership: Ownership,
    pub session_id: SessionId,
}

/// `SessionState`, with who opened the session and its capabilities in the route's own shape.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionView<Capability, Method> {
    pub auth_context: AuthContext<Method>,
    pub capabilities: Vec<Capability>,
    #[serde(flatten)]
    pub session_state: SessionState,
}

#[derive(Serialize, Deserialize)]
pub struct AuthContext<Method> {
    pub method: Method,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    pub transport: Label,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    pub created_at: UnixMillis,
    pub drain_deadline_at: Option<UnixMillis>,
    pub idle_expires_at: UnixMillis,
    pub last_seen_at: UnixMillis,
    pub protocol_version: Option<ProtocolVersion>,
    pub reconnect: Reconnect,
    pub state: State,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconnect {
    pub mode: Label,
    pub requires_auth_continuity: bool,
    pub resumable: bool,
    pub terminal_states: [State; 4],
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ownership {
    pub hosted_identity_profile: Label,
    pub hosted_isolation: Label,
    pub notification_delivery: Label,
    pub notification_stream_attached: bool,
    pub notification_stream_owner: Label,
    pub request_ownership: RequestOwnership,
    pub request_stream_active: bool,
    pub request_stream_owner: Label,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestOwnership {
    pub result_stream_owner: Label,
    pub terminal_state_owner: Label,
    pub work_owner: Label,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionList<Method> {
    pub active_count: usize,
    pub active_sessions: Vec<SessionView<ListedCapability, Method>>,
    pub configured: bool,
    pub drain_grace_millis: u64,
    pub idle_expiry_millis: u64,
    pub reaper_interval_millis: u64,
    pub terminal_count: usize,
    pub terminal_sessions: Vec<SessionView<ListedCapability, Method>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedCapability {
    pub id: CapabilityId,
    pub issuer_public_key: PublicKey,
    pub subject_public_key: PublicKey,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustedCapability {
    pub capability_id: CapabilityId,
    pub issuer_public_key: PublicKey,
    pub revoked: bool,
    pub subject_public_key: PublicKey,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevokedSession<Method> {
    #[serde(flatten)]
    pub session: SessionView<TrustedCapability, Method>,
    pub newly_revoked_count: usize,
    pub revoked: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Drained {
    pub draining: bool,
    #[serde(flatten)]
    pub session_state: SessionState,
}

#[derive(Serialize, Deserialize)]
pub struct ShutDown {
    #[serde(flatten)]
    pub session_state: SessionState,
    pub shutdown: bool,
}

/// What restricts the sessions of an edge.
#[derive(Serialize, Deserialize)]
pub struct Restrictions {
    /// The blocked principals among those of active and ended sessions.
    pub blocked: Vec<Principal>,
    /// Whether there is a store for revocations and blocks.
    pub configured: bool,
    /// How many capabilities are revoked, for each active session that has any.
    pub revoked: BTreeMap<String, usize>,
}

/// The server of each session that the edge remembers. That of a session with all servers is `*`.
#[derive(Default, Serialize, Deserialize)]
pub struct SessionServers {
    pub sessions: Vec<SessionServer>,
}

#[derive(Serialize, Deserialize)]
pub struct SessionServer {
    pub capabilities: Vec<CapabilityId>,
    pub id: SessionId,
    pub server: ServerName,
}
