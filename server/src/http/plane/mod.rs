//! The routes of `chio trust serve`: the `/v1` API over its stores.

mod error;
mod policies;
mod routes;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use tokio::time::timeout;

use super::tls::Tls;
use chio_trust::audit::PlaneStores;
use chio_types::secret::Secret;
use error::PlaneError;

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Tokens {
    pub service: Secret,
    /// Opens only `GET` and `HEAD`, so no route may change anything under those.
    pub read: Option<Secret>,
}

/// It needs no token, so the cause of a failure is only in the log.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
struct Health {
    ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tls_reload_failed: bool,
}

pub(crate) fn router(trust: Arc<PlaneStores>, tokens: Tokens, tls: Option<Arc<Tls>>) -> Router {
    let health = move || {
        let tls_reload_failed = tls.as_deref().is_some_and(Tls::reload_has_failed);
        std::future::ready(Json(Health {
            ok: true,
            tls_reload_failed,
        }))
    };
    let gated = routes::all()
        .merge(tools::routes())
        .merge(policies::routes())
        .route_layer(from_fn_with_state(trust.clone(), require_known_store))
        .route_layer(from_fn_with_state(Arc::new(tokens), gate));
    gated.route("/health", get(health)).with_state(trust)
}

/// Refuses an edge that expects another store, so that its writes never land in the wrong one.
async fn require_known_store(
    State(stores): State<Arc<PlaneStores>>,
    request: Request,
    next: Next,
) -> Result<Response, PlaneError> {
    match request.headers().get(chio_types::api::plane::STORE_HEADER) {
        Some(known) if !stores.identity().is_ok_and(|own| *known == own.id) => {
            Err(PlaneError::OtherStore)
        }
        _ => Ok(next.run(request).await),
    }
}

/// Checks the token before the body is read, so an unauthenticated request costs little.
async fn gate(
    State(tokens): State<Arc<Tokens>>,
    request: Request,
    next: Next,
) -> Result<Response, PlaneError> {
    let bearer = chio_auth::bearer(request.headers()).ok_or(PlaneError::Bearer)?;
    if !tokens.service.matches(bearer) {
        if !tokens.read.iter().any(|read| read.matches(bearer)) {
            return Err(PlaneError::Bearer);
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(PlaneError::ReadToken);
        }
    }
    if request.uri().path() == chio_types::api::plane::BACKUP {
        return Ok(next.run(request).await);
    }
    timeout(REQUEST_TIMEOUT, next.run(request))
        .await
        .map_err(|_| PlaneError::TimedOut)
}
