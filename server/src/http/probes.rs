//! `GET /healthz` and `GET /readyz`, for a supervisor or a load balancer: no token, and no detail.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use crate::monitor::Monitor;

pub(crate) fn router(monitor: Arc<Monitor>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(monitor)
}

async fn readiness(State(monitor): State<Arc<Monitor>>) -> (StatusCode, &'static str) {
    match monitor.is_ready().await {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
