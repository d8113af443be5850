//! `GET` and `POST /admin/revocations`.

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};

use super::{Gate, Reply};
use crate::jsonrpc::shortened;
use crate::trust::CapabilityQuery;
use crate::types::ids::CapabilityId;

#[derive(Serialize, Deserialize)]
pub struct RevokeRequest {
    pub capability_id: CapabilityId,
}

pub async fn list(gate: Gate, Query(query): Query<CapabilityQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.revocations(&query).await?))
}

pub async fn revoke(gate: Gate, Json(request): Json<RevokeRequest>) -> Reply<impl Serialize> {
    let revoked = gate.admit()?.trust.revoke(&request.capability_id).await?;
    tracing::info!(
        capability = ?shortened(request.capability_id.to_string()),
        newly_revoked = revoked.newly_revoked(),
        "admin revoked a capability"
    );
    Ok(Json(revoked))
}
