//! `GET` and `POST /admin/ext/blocks`, and `POST /admin/ext/unblock`.

use axum::Json;
use axum::extract::Query;
use serde_json::json;

use super::error::{AdminError, Reply};
use super::gate::{Gate, Operation};
use super::principals::active_sessions;
use chio_types::api::trust::{BlockList, BlockReply, BlocksQuery, PrincipalBody, Unblocked};
use chio_types::ids::Principal;
use chio_types::jsonrpc::shortened;

pub(crate) async fn list(gate: Gate, Query(query): Query<BlocksQuery>) -> Reply<BlockList> {
    Ok(Json(gate.admit()?.trust.blocks(&query).await?))
}

pub(crate) async fn block(
    gate: Gate,
    Json(PrincipalBody { principal }): Json<PrincipalBody>,
) -> Reply<BlockReply> {
    let write = gate.admit_to(Operation::Block)?;
    Principal::checked(principal.as_str()).map_err(AdminError::InvalidPrincipal)?;
    let (edge, parameters) = (write.edge.clone(), json!({"principal": principal}));
    let work = async move {
        let active_sessions = Some(active_sessions(&edge, &principal));
        let blocked = edge.trust.block(&principal).await?;
        edge.gateway.review_now();
        tracing::info!(
            principal = ?shortened(principal.to_string()),
            newly_revoked_count = blocked.newly_revoked_count,
            "admin blocked a principal"
        );
        Ok(Json(BlockReply {
            active_sessions,
            blocked,
        }))
    };
    write.perform(parameters, work).await
}

pub(crate) async fn unblock(
    gate: Gate,
    Json(PrincipalBody { principal }): Json<PrincipalBody>,
) -> Reply<Unblocked> {
    let write = gate.admit_to(Operation::Unblock)?;
    let (edge, parameters) = (write.edge.clone(), json!({"principal": principal}));
    let work = async move {
        let was_blocked = edge.trust.readmit(&principal).await?;
        edge.ledger
            .forget_former_capabilities(|caller| caller.principal == principal);
        tracing::info!(principal = ?shortened(principal.to_string()), "admin unblocked a principal");
        Ok(Json(Unblocked {
            principal,
            was_blocked,
        }))
    };
    write.perform(parameters, work).await
}
