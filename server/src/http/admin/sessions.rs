//! `GET /admin/sessions`, and a session's `trust`, `drain` and `shutdown`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::error::{AdminError, Reply};
use super::gate::{Gate, Operation};
use super::parts::Parts;
use super::session_view::{self, View};
use chio_auth::AuthMethod;
use chio_gateway::session::{Event, KnownSession, Snapshot};
use chio_trust::TrustError;
use chio_types::api::sessions::{
    Drained, ListedCapability, RevokedSession, SessionList, SessionServer, SessionServers,
    SessionState, ShutDown, TrustedCapability,
};
use chio_types::ids::SessionId;

/// One deadline for the revocations and the read after them, so that a silent plane is waited for only once.
const READ_BACK_WITHIN: Duration = Duration::from_millis(4500);

pub(crate) async fn list(gate: Gate) -> Reply<SessionList<AuthMethod>> {
    let edge = gate.admit()?;
    edge.ledger.sweep();
    let (mut active, mut terminal) = (Vec::new(), Vec::new());
    for session in edge.ledger.snapshots() {
        let view = listed(&edge, &session);
        match session.lifecycle.state.has_ended() {
            true => terminal.push(view),
            false => active.push(view),
        }
    }
    let timings = edge.ledger.timings;
    Ok(Json(SessionList {
        active_count: active.len(),
        active_sessions: active,
        configured: true,
        drain_grace_millis: timings.drain_grace,
        idle_expiry_millis: timings.idle_expiry,
        reaper_interval_millis: timings.reaper_interval,
        terminal_count: terminal.len(),
        terminal_sessions: terminal,
    }))
}

/// What the list of sessions has no place for.
pub(crate) async fn servers(gate: Gate) -> Reply<SessionServers> {
    let edge = gate.admit()?;
    let only = edge.servers.get(&None).map(|it| it.name.clone());
    let sessions = edge.ledger.snapshots().into_iter().filter_map(|session| {
        Some(SessionServer {
            capabilities: session
                .capabilities
                .iter()
                .map(|it| it.id.clone())
                .collect(),
            id: session.identity.id.clone(),
            server: session.identity.server.clone().or(only.clone())?,
        })
    });
    Ok(Json(SessionServers {
        sessions: sessions.collect(),
    }))
}

pub(crate) async fn trust(gate: Gate, Path(id): Path<SessionId>) -> Reply<View<TrustedCapability>> {
    let edge = gate.admit()?;
    let entry = find(&edge, &id)?;
    edge.trust.require_revocations()?;
    Ok(Json(with_revocations(&edge, &entry).await?))
}

pub(crate) async fn revoke(gate: Gate, Path(id): Path<SessionId>) -> Reply<Value> {
    let write = gate.admit_to(Operation::RevokeSession)?;
    let edge = write.edge.clone();
    let entry = find(&edge, &id)?;
    edge.trust.require_revocations()?;
    let deadline = Instant::now() + READ_BACK_WITHIN;
    let work = revoke_each(edge.clone(), entry.clone());
    let performed = write.perform_partly(parameters(&edge, &id), work, |(_, failure)| {
        failure.as_ref().map(ToString::to_string)
    });
    // The API reports a failure only as `revoked: false` in the read that follows.
    let (newly_revoked_count, failure) = performed.await?;
    let read = with_revocations(&edge, &entry);
    let session = match failure {
        Some(error) => timeout_at(deadline, read).await.unwrap_or(Err(error))?,
        None => read.await?,
    };
    let mut body = json!(RevokedSession {
        session,
        newly_revoked_count,
        revoked: true,
    });
    // Sort this reply's two extra keys in among the session's.
    body.sort_all_objects();
    Ok(Json(body))
}

pub(crate) async fn drain(gate: Gate, Path(id): Path<SessionId>) -> Reply<Drained> {
    let write = gate.admit_to(Operation::DrainSession)?;
    let (edge, parameters) = (write.edge.clone(), parameters(&write.edge, &id));
    let work = async move {
        let session_state = change(&edge, &id, Event::Drain, AdminError::DrainNotStored).await?;
        tracing::info!(session = %id, "admin drained a session");
        Ok(Json(Drained {
            draining: true,
            session_state,
        }))
    };
    write.perform(parameters, work).await
}

pub(crate) async fn shut_down(gate: Gate, Path(id): Path<SessionId>) -> Reply<ShutDown> {
    let write = gate.admit_to(Operation::ShutDownSession)?;
    let (edge, parameters) = (write.edge.clone(), parameters(&write.edge, &id));
    let work = async move {
        let session_state = change(&edge, &id, Event::Close, AdminError::ShutdownNotStored).await?;
        tracing::info!(session = %id, "admin shut a session down");
        Ok(Json(ShutDown {
            session_state,
            shutdown: true,
        }))
    };
    write.perform(parameters, work).await
}

/// The session's id and principal for the operators' chain, which outlasts the session's tombstone.
fn parameters(edge: &Parts, id: &SessionId) -> Value {
    let session = edge.ledger.find(id).map(|entry| entry.snapshot());
    let principal = session.as_ref().map(|it| it.identity.method.principal());
    json!({"principal": principal, "session_id": id})
}

/// How many capabilities were newly revoked, and the last failure.
async fn revoke_each(edge: Arc<Parts>, entry: KnownSession) -> (usize, Option<TrustError>) {
    // A renewal could otherwise add a capability that this misses.
    let _no_renewal = match &entry {
        KnownSession::Live(session) => Some(session.renewal.lock().await),
        KnownSession::Ended(_) => None,
    };
    let session = entry.snapshot();
    let (id, mut newly_revoked_count, mut failure) = (&session.identity.id, 0, None);
    let mut capabilities = Vec::from_iter(session.capabilities.iter().map(|it| it.id.clone()));
    // A sessionless caller may have more capabilities: from another edge, or issued after an unblock.
    if let (KnownSession::Live(_), Some(_)) = (&entry, session.identity.caller_key()) {
        match edge.gateway.recorded_capabilities(&session.identity).await {
            Ok(recorded) => capabilities.extend(recorded),
            Err(error) => failure = Some(error),
        }
    }
    let revocations = capabilities
        .iter()
        .map(|id| async { Ok(edge.trust.revoke(id).await?.newly_revoked()) });
    for outcome in join_all(revocations).await {
        match outcome {
            Ok::<bool, TrustError>(newly) => newly_revoked_count += usize::from(newly),
            Err(error) => {
                tracing::error!(session = %id, error = ?error.to_string(), "a revocation failed");
                failure = Some(error);
            }
        }
    }
    edge.gateway.review_now();
    tracing::info!(session = %id, newly_revoked_count, "admin revoked a session");
    (newly_revoked_count, failure)
}

fn find(edge: &Parts, id: &SessionId) -> Result<KnownSession, AdminError> {
    edge.ledger.sweep();
    edge.ledger.find(id).ok_or(AdminError::UnknownSession)
}

async fn change(
    edge: &Parts,
    id: &SessionId,
    event: Event,
    not_stored: AdminError,
) -> Result<SessionState, AdminError> {
    let entry = find(edge, id)?;
    let stored = edge.ledger.apply_durably(&entry, event);
    // Read the state before the wait: a short drain could end during it.
    let session_state = session_view::state(&edge.servers, &entry.snapshot());
    stored.await.map_err(|error| {
        tracing::error!(session = %id, %error, "a session's state was not stored");
        not_stored
    })?;
    Ok(session_state)
}

fn listed(edge: &Parts, session: &Snapshot) -> View<ListedCapability> {
    let capabilities = session.capabilities.iter();
    let capabilities = capabilities.map(|capability| ListedCapability {
        id: capability.id.clone(),
        issuer_public_key: capability.issuer,
        subject_public_key: capability.subject,
    });
    session_view::view(&edge.servers, session, capabilities.collect())
}

async fn with_revocations(
    edge: &Parts,
    entry: &KnownSession,
) -> Result<View<TrustedCapability>, TrustError> {
    let session = entry.snapshot();
    let reads = session.capabilities.iter().map(|capability| async {
        Ok::<_, TrustError>(TrustedCapability {
            capability_id: capability.id.clone(),
            issuer_public_key: capability.issuer,
            revoked: edge.trust.is_revoked(&capability.id).await?,
            subject_public_key: capability.subject,
        })
    });
    let capabilities = try_join_all(reads).await?;
    Ok(session_view::view(
        &edge.servers,
        &entry.snapshot(),
        capabilities,
    ))
}
