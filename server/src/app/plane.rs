//! `chio trust serve`: starting and stopping.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::config::{SecretFlag, StoreArgs, TlsArgs};
use super::error::StartError;
use super::process;
use super::signals::StartupSignals;
use crate::http::listener::{self, ConnectionLimits};
use crate::http::plane::{REQUEST_TIMEOUT, Tokens, router};
use crate::log::announce;
use chio_trust::audit::PlaneStores;
use chio_types::quota::{Fairness, Quota};
use chio_types::secret::Secret;

const MAX_CONNECTIONS: usize = 8192;
/// How long requests in flight may hold a stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct PlaneArgs {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8940")]
    listen: SocketAddr,
    #[command(flatten)]
    tls: TlsArgs,
    /// The bearer that edges give as --control-token; prefer the variable
    #[arg(long, value_name = "TOKEN", secret_env = "CHIO_SERVICE_TOKEN")]
    service_token: Secret,
    /// A second bearer that can only read, as for an export; prefer the variable
    #[arg(long, value_name = "TOKEN", bearer_env = "CHIO_SERVICE_READ_TOKEN")]
    service_read_token: Option<Secret>,
    /// Keep everything in PostgreSQL, in place of files; prefer the variable
    #[arg(
        long,
        value_name = "URL",
        secret_env = "CHIO_DATABASE_URL",
        help_heading = "Stores"
    )]
    database_url: Option<Secret>,
    #[command(flatten, next_help_heading = "Stores")]
    stores: StoreArgs,
}

pub(crate) async fn serve(args: PlaneArgs) -> Result<(), StartError> {
    let signals = StartupSignals::install()?;
    process::hide_secrets()?;
    let capacity = process::fit_descriptors(1, false, MAX_CONNECTIONS);
    let limits = ConnectionLimits {
        open: Quota::of_slots(capacity.connections, &Fairness::default()),
        spare: capacity.spare_connections,
        timeout: REQUEST_TIMEOUT,
    };
    let read = args.service_read_token;
    let tokens = Tokens {
        service: args.service_token.into_token("--service-token")?,
        read: read
            .map(|it| it.into_token("--service-read-token"))
            .transpose()?,
    };
    if (tokens.read.iter()).any(|read| tokens.service.matches(read.expose())) {
        return Err(StartError::ServiceReadTokenReused);
    }
    let (tls, scheme) = (args.tls.load()?, args.tls.scheme());
    let (socket, address) = listener::bind(args.listen)?;
    let trust = PlaneStores::open(&args.stores.into(), args.database_url.as_ref()).await?;
    let mut signals = signals.handle_stops()?;

    let stop = CancellationToken::new();
    let server = tokio::spawn(listener::serve(
        socket,
        router(trust.clone(), tokens, tls.clone()),
        tls.clone(),
        limits,
        stop.clone(),
    ));
    announce(format_args!(
        "Chio trust control service listening on {scheme}://{address}"
    ));
    while signals.next_is_reload().await {
        // A failure is logged, and `/health` shows it.
        drop(tls.as_ref().map(|tls| tls.reload()));
    }
    stop.cancel();
    if timeout(STOP_GRACE, server).await.is_err() {
        tracing::warn!("closing connections that are still open");
    }
    trust.close().await;
    Ok(())
}
