//! `GET /admin/metrics`, `GET /admin/ext/status` and `GET /admin/ext/activity`.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::error::{AdminError, Reply};
use super::gate::Gate;
use chio_types::api::status::{Activity, Status};

pub(crate) async fn read(gate: Gate) -> Result<impl IntoResponse, AdminError> {
    let text = gate.admit()?.monitor.scrape()?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}

pub(crate) async fn status(gate: Gate) -> Reply<Status> {
    Ok(Json(gate.admit()?.monitor.status().await))
}

pub(crate) async fn activity(gate: Gate) -> Reply<Activity> {
    Ok(Json(gate.admit()?.audit.activity().await?))
}
