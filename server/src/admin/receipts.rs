//! `GET /admin/receipts/tools` and `GET /admin/receipts/children`.

use axum::Json;
use axum::extract::Query;
use serde::Serialize;

use super::{Gate, Reply};
use crate::trust::{ChildReceiptQuery, ToolReceiptQuery};

pub async fn tools(gate: Gate, Query(query): Query<ToolReceiptQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.tool_receipts(&query).await?))
}

pub async fn children(gate: Gate, Query(query): Query<ChildReceiptQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.child_receipts(&query).await?))
}
