//! `GET /admin/metrics`.

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{AdminError, Gate};

pub async fn read(gate: Gate) -> Result<impl IntoResponse, AdminError> {
    let text = gate.admit()?.metrics.render()?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text))
}
