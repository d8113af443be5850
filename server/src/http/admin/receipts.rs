//! `GET /admin/receipts/{tools,children}`; under `/admin/ext/`, pages of every kind, `chains`,
//! `prune` and `backup`.

use axum::Json;
use axum::extract::{FromRequest, Query, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde_json::json;

use super::error::{AdminError, Reply};
use super::gate::{Gate, Guarded, Operation};
use crate::http::bodies::{self, render};
use chio_receipt::Kind;
use chio_trust::TrustError;
use chio_types::api::query::ReceiptQuery;
use chio_types::api::receipts::{BackedUp, Backup, Chains, PageQuery, Prune, Pruned};
use chio_upstream::sandbox::check_backup_folder;

pub(crate) async fn list<Filters: ReceiptQuery>(
    gate: Gate,
    Query(query): Query<Filters>,
) -> Result<Response, AdminError> {
    let list = gate.admit()?.audit.list(&query).await?;
    Ok(Json(render(list, |list| bodies::receipts(query, list))).into_response())
}

pub(crate) fn page(kind: Kind) -> MethodRouter<Guarded> {
    get(async move |gate: Gate, Query(query): Query<PageQuery>| {
        Ok::<_, AdminError>(Json(gate.admit()?.audit.page(kind, &query).await?))
    })
}

pub(crate) async fn chains(gate: Gate) -> Reply<Chains> {
    Ok(Json(gate.admit()?.audit.chains().await?))
}

pub(crate) async fn prune(gate: Gate, Json(prune): Json<Prune>) -> Reply<Pruned> {
    let write = gate.admit_to(Operation::Prune)?;
    let (edge, parameters) = (write.edge.clone(), json!(prune));
    let work = async move {
        let pruned = edge.audit.prune(prune).await?;
        if let Some(history) = edge.history.as_ref().filter(|_| !pruned.more) {
            history.keep_a_baseline().await;
        }
        tracing::info!(
            before = prune.before.0,
            receipts = pruned.receipts,
            "admin pruned receipts"
        );
        Ok(Json(pruned))
    };
    write.perform(parameters, work).await
}

/// Has no deadline, as a large store takes long to copy. So it checks the caller before it reads the body.
pub(crate) async fn back_up(gate: Gate, request: Request) -> Result<Response, AdminError> {
    let write = gate.admit_to(Operation::Backup)?;
    let folder = match Json::from_request(request, &()).await {
        Ok(Json(Backup { folder })) => folder,
        Err(rejection) => return Ok(rejection.into_response()),
    };
    let (edge, parameters) = (write.edge.clone(), json!({"folder": folder}));
    let work = async move {
        check_backup_folder(&folder).map_err(|error| TrustError::Backup(error.to_string()))?;
        let files = edge.audit.back_up(&folder).await?;
        tracing::info!(?folder, "admin backed the stores up");
        Ok(Json(BackedUp { files, folder }).into_response())
    };
    write.perform(parameters, work).await
}
