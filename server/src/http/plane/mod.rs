//! `chio trust serve`: the `/v1` face of a local trust. It keeps no state of its own.

mod error;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::app::signals::{Order, Signals};
use crate::audit::PlaneStores;
use crate::auth;
use crate::cli::announce;
use crate::http::listener::{self, BindError, ConnectionLimits};
use crate::trust::{OpenError, StoreArgs};
use crate::types::secret::{MalformedToken, Secret};
use error::Refusal;

const LIMITS: ConnectionLimits = ConnectionLimits {
    open: 16_384,
    patience: Duration::from_secs(30),
};
/// How long requests in flight may hold a stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct PlaneArgs {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8940")]
    listen: SocketAddr,
    /// The bearer that edges give as --control-token; prefer the variable
    #[arg(
        long,
        value_name = "TOKEN",
        env = "CHIO_SERVICE_TOKEN",
        hide_env_values = true
    )]
    service_token: Secret,
    /// Keep everything in PostgreSQL, in place of files; prefer the variable
    #[arg(
        long,
        value_name = "URL",
        env = "CHIO_DATABASE_URL",
        hide_env_values = true,
        help_heading = "Stores"
    )]
    database_url: Option<Secret>,
    #[command(flatten, next_help_heading = "Stores")]
    stores: StoreArgs,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Token(#[from] MalformedToken),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Stores(#[from] OpenError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] std::io::Error),
}

pub async fn serve(args: PlaneArgs) -> Result<(), StartError> {
    listener::raise_descriptor_limit();
    let token = args.service_token.into_token("--service-token")?;
    let (socket, address) = listener::bind(args.listen)?;
    let trust = PlaneStores::open(&args.stores, args.database_url.as_ref()).await?;
    let mut signals = Signals::install()?;

    let stop = CancellationToken::new();
    let server = tokio::spawn(listener::serve(
        socket,
        router(trust.clone(), token),
        LIMITS,
        stop.clone(),
    ));
    announce(format_args!(
        "Chio trust control service listening on http://{address}"
    ));
    // There is nothing to reload.
    while signals.next().await == Order::Reload {}
    stop.cancel();
    if timeout(STOP_GRACE, server).await.is_err() {
        tracing::warn!("closing connections that are still open");
    }
    trust.close().await;
    Ok(())
}

fn router(trust: Arc<PlaneStores>, token: Secret) -> Router {
    let gated = routes::all().route_layer(from_fn_with_state(Arc::new(token), gate));
    gated
        .route("/health", get(Json(serde_json::json!({"ok": true}))))
        .with_state(trust)
}

/// It comes before the body is read, so a stranger costs the plane nothing.
async fn gate(
    State(token): State<Arc<Secret>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !auth::bearer(request.headers()).is_some_and(|bearer| token.matches(bearer)) {
        return Err(Refusal::Bearer);
    }
    if request.uri().path() == crate::api::plane::BACKUP {
        return Ok(next.run(request).await);
    }
    timeout(LIMITS.patience, next.run(request))
        .await
        .map_err(|_| Refusal::TimedOut)
}
