//! `GET` and `POST /admin/ext/blocks`, and `POST /admin/ext/unblock`.

use axum::Json;
use axum::extract::Query;

use super::{AdminError, Gate, Reply};
use crate::api::trust::{BlockList, Blocked, BlocksQuery, Unblocked, Who};
use crate::http::bodies;
use crate::jsonrpc::shortened;

pub async fn list(gate: Gate, Query(query): Query<BlocksQuery>) -> Reply<BlockList> {
    Ok(Json(bodies::blocks(&*gate.admit()?.trust, query).await?))
}

pub async fn block(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Blocked> {
    let edge = gate.admit()?;
    principal.check().map_err(AdminError::NoPrincipal)?;
    let blocked = bodies::block(&*edge.trust, principal.clone()).await?;
    tracing::info!(
        principal = ?shortened(principal.to_string()),
        newly_revoked_count = blocked.newly_revoked_count,
        "admin blocked a principal"
    );
    Ok(Json(blocked))
}

pub async fn unblock(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Unblocked> {
    let was_blocked = gate.admit()?.trust.unblock(&principal).await?;
    tracing::info!(principal = ?shortened(principal.to_string()), "admin unblocked a principal");
    Ok(Json(Unblocked {
        principal,
        was_blocked,
    }))
}
