//! A session as the admin routes show it.

use serde::Serialize;

use crate::auth::AuthMethod;
use crate::session::{Snapshot, State};
use crate::types::clock::UnixMillis;
use crate::types::ids::SessionId;
use crate::types::protocol::ProtocolVersion;
use crate::upstream::Servers;

/// What every session route reports.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionState {
    lifecycle: Lifecycle,
    ownership: Ownership,
    session_id: SessionId,
}

/// `SessionState`, with who opened the session and its capabilities in the route's own shape.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionView<Capability> {
    auth_context: AuthContext,
    capabilities: Vec<Capability>,
    #[serde(flatten)]
    session_state: SessionState,
}

#[derive(Serialize)]
struct AuthContext {
    method: AuthMethod,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    transport: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    created_at: UnixMillis,
    drain_deadline_at: Option<UnixMillis>,
    idle_expires_at: UnixMillis,
    last_seen_at: UnixMillis,
    protocol_version: ProtocolVersion,
    reconnect: Reconnect,
    state: State,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reconnect {
    mode: &'static str,
    requires_auth_continuity: bool,
    resumable: bool,
    terminal_states: [State; 4],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ownership {
    hosted_identity_profile: &'static str,
    hosted_isolation: &'static str,
    notification_delivery: &'static str,
    notification_stream_attached: bool,
    notification_stream_owner: &'static str,
    request_ownership: RequestOwnership,
    request_stream_active: bool,
    request_stream_owner: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RequestOwnership {
    result_stream_owner: &'static str,
    terminal_state_owner: &'static str,
    work_owner: &'static str,
}

impl<Capability> SessionView<Capability> {
    pub fn new(servers: &Servers, session: &Snapshot, capabilities: Vec<Capability>) -> Self {
        Self {
            auth_context: AuthContext {
                method: session.identity.method.clone(),
                origin: session.identity.origin.clone(),
                transport: "streamable_http",
            },
            capabilities,
            session_state: SessionState::new(servers, session),
        }
    }
}

impl SessionState {
    pub fn new(servers: &Servers, session: &Snapshot) -> Self {
        let lifecycle = session.lifecycle;
        let (hosted_isolation, hosted_identity_profile) = match servers
            .get(&session.identity.server)
            .is_some_and(|it| it.is_shared())
        {
            false => ("dedicated_per_session", "strong_dedicated_session"),
            true => (
                "shared_hosted_owner_compatibility",
                "weak_shared_hosted_owner_compatibility",
            ),
        };
        Self {
            lifecycle: Lifecycle {
                created_at: lifecycle.created_at,
                drain_deadline_at: lifecycle.drain_deadline_at,
                idle_expires_at: lifecycle.idle_expires_at,
                last_seen_at: lifecycle.last_seen_at,
                protocol_version: session.identity.protocol_version,
                reconnect: Reconnect {
                    mode: "post-session-reuse-only",
                    requires_auth_continuity: true,
                    resumable: lifecycle.state == State::Ready,
                    terminal_states: [
                        State::Draining,
                        State::Deleted,
                        State::Expired,
                        State::Closed,
                    ],
                },
                state: lifecycle.state,
            },
            ownership: Ownership {
                hosted_identity_profile,
                hosted_isolation,
                notification_delivery: match session.attendance.listening {
                    true => "get_sse",
                    false => "post_response_fallback",
                },
                notification_stream_attached: session.attendance.listening,
                notification_stream_owner: "session_notification_stream",
                request_ownership: RequestOwnership {
                    result_stream_owner: "request_stream",
                    terminal_state_owner: "request",
                    work_owner: "request",
                },
                request_stream_active: session.attendance.busy,
                request_stream_owner: "exclusive_request_stream",
            },
            session_id: session.identity.id.clone(),
        }
    }
}
