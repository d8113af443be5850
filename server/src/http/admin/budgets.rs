//! `GET /admin/budgets`.

use axum::Json;
use axum::extract::Query;
use serde::Serialize;

use super::{Gate, Reply};
use crate::trust::CapabilityQuery;

pub async fn list(gate: Gate, Query(query): Query<CapabilityQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.budgets(&query).await?))
}
