//! `GET /admin/receipts/{tools,children}`, their pages under `/admin/ext/`, and `/admin/ext/chains`.

use axum::Json;
use axum::extract::Query;
use axum::routing::{MethodRouter, get};
use serde::{Deserialize, Serialize};

use super::{AdminError, Gate, Guarded, Reply};
use crate::receipt::Kind;
use crate::trust::{Chains, ChildReceiptQuery, PageQuery, ToolReceiptQuery};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PublishedChains {
    #[serde(flatten)]
    pub chains: Chains,
    /// Where a forwarding edge's receipts are.
    pub control_url: Option<String>,
}

pub async fn tools(gate: Gate, Query(query): Query<ToolReceiptQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.tool_receipts(&query).await?))
}

pub async fn children(gate: Gate, Query(query): Query<ChildReceiptQuery>) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.child_receipts(&query).await?))
}

pub fn page(kind: Kind) -> MethodRouter<Guarded> {
    get(async move |gate: Gate, Query(query): Query<PageQuery>| {
        Ok::<_, AdminError>(Json(gate.admit()?.trust.receipt_page(kind, &query).await?))
    })
}

pub async fn chains(gate: Gate) -> Reply<PublishedChains> {
    let edge = gate.admit()?;
    Ok(Json(PublishedChains {
        chains: edge.trust.chains().await?,
        control_url: edge.trust.health().control_plane.control_url,
    }))
}
