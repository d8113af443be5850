//! `GET` and `POST /admin/ext/blocks`, and `POST /admin/ext/unblock`.

use axum::Json;

use super::{AdminError, Gate, Reply};
use crate::jsonrpc::shortened;
use crate::trust::v1::Who;
use crate::trust::{BlockList, Blocked, Unblocked};

pub async fn list(gate: Gate) -> Reply<BlockList> {
    Ok(Json(gate.admit()?.trust.blocks().await?))
}

pub async fn block(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Blocked> {
    let edge = gate.admit()?;
    principal.check().map_err(AdminError::NoPrincipal)?;
    let blocked = edge.trust.block(&principal).await?;
    tracing::info!(
        principal = ?shortened(principal.to_string()),
        newly_revoked_count = blocked.newly_revoked_count,
        "admin blocked a principal"
    );
    Ok(Json(blocked))
}

pub async fn unblock(gate: Gate, Json(Who { principal }): Json<Who>) -> Reply<Unblocked> {
    let unblocked = gate.admit()?.trust.unblock(&principal).await?;
    tracing::info!(principal = ?shortened(principal.to_string()), "admin unblocked a principal");
    Ok(Json(unblocked))
}
