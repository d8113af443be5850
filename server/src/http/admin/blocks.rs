//! `GET` and `POST /admin/ext/blocks`, and `POST /admin/ext/unblock`.

use axum::Json;
use axum::extract::Query;

use super::{AdminError, Gate, Reply};
use crate::api::trust::{BlockList, Blocked, BlocksQuery, Unblocked, Who};
use crate::auth::Permission;
use crate::http::bodies;
use crate::jsonrpc::shortened;

pub async fn list(gate: Gate, Query(query): Query<BlocksQuery>) -> Reply<BlockList> {
    Ok(Json(bodies::blocks(&*gate.admit()?.trust, query).await?))
}

pub async fn block(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Blocked> {
    let edge = gate.admit()?;
    principal.check().map_err(AdminError::NoPrincipal)?;
    let blocked = bodies::block(&*edge.trust, principal.clone()).await?;
    edge.gateway.review_now();
    tracing::info!(
        principal = ?shortened(principal.to_string()),
        newly_revoked_count = blocked.newly_revoked_count,
        "admin blocked a principal"
    );
    Ok(Json(blocked))
}

pub async fn unblock(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Unblocked> {
    let (edge, _) = gate.admit_to(Permission::Manage)?;
    let was_blocked = edge.trust.unblock(&principal).await?;
    if was_blocked {
        edge.ledger.forget_last_sessions(&principal);
    }
    tracing::info!(principal = ?shortened(principal.to_string()), "admin unblocked a principal");
    Ok(Json(Unblocked {
        principal,
        was_blocked,
    }))
}
