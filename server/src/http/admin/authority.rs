//! `GET` and `POST /admin/authority`.

use axum::Json;
use serde::Serialize;

use super::{Gate, Reply};

pub async fn read(gate: Gate) -> Reply<impl Serialize> {
    Ok(Json(gate.admit()?.trust.authority().await?))
}

pub async fn rotate(gate: Gate) -> Reply<impl Serialize> {
    let rotated = gate.admit()?.trust.rotate().await?;
    tracing::info!("admin rotated the authority key");
    Ok(Json(rotated))
}
