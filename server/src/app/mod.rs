//! `chio mcp serve-http`: starting, reloading and stopping.

pub mod config;
pub mod signals;
mod state;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use state::Edge;

use crate::app::config::{ConfigError, ServeArgs};
use crate::app::signals::{Order, Signals};
use crate::auth::{AuthConfigError, Authenticator};
use crate::cli::announce;
use crate::http::listener::{self, BindError};
use crate::http::{admin, mcp};
use crate::metrics::Metrics;
use crate::policy::{Policy, PolicyError, Surroundings, VelocityMeter};
use crate::session::{Ledger, LoadError, SharedChild};
use crate::trust::{OpenError, SessionStore, StoreRules};
use crate::upstream::child::{ChildCommand, Launcher, MissingCommand};

/// How long calls in flight may hold a stop.
const STOP_GRACE: Duration = Duration::from_secs(25);
/// How long the calls that were cut off get to write their receipts and replies.
const LAST_WRITES: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Auth(#[from] AuthConfigError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Command(#[from] MissingCommand),
    #[error(transparent)]
    Stores(#[from] OpenError),
    #[error(transparent)]
    Sessions(#[from] LoadError),
    #[error("cannot listen for signals: {0}")]
    Signals(#[from] std::io::Error),
}

pub async fn serve(args: ServeArgs) -> Result<(), StartError> {
    listener::raise_descriptor_limit();
    let policy = load_policy(&args)?;
    let (socket, address) = listener::bind(args.listen)?;
    let admin_socket = args.admin_listen.map(listener::bind).transpose()?;
    let auth = Authenticator::start(&args.auth, address).await?;
    let edge = Arc::new(assemble(&args, policy, auth).await?);
    let mut signals = Signals::install()?;

    let servers = TaskTracker::new();
    let limits = edge.config.limits.connections();
    let serve = |socket, router| {
        servers.spawn(listener::serve(
            socket,
            router,
            limits,
            edge.stopping.clone(),
        ));
    };
    let (mcp, admin) = (mcp::router(edge.clone()), admin::router(edge.clone()));
    match admin_socket {
        None => {
            warn_if_exposed(address);
            serve(socket, mcp.merge(admin));
        }
        Some((admin_socket, admin_address)) => {
            warn_if_exposed(admin_address);
            serve(socket, mcp);
            serve(admin_socket, admin);
            announce(format_args!("admin routes at http://{admin_address}/admin"));
        }
    }
    let reaper = tokio::spawn({
        let edge = edge.clone();
        async move { edge.ledger.reap_forever().await }
    });
    announce(format_args!(
        "remote MCP edge listening on http://{address}/mcp"
    ));

    while signals.next().await == Order::Reload {
        reload(&edge, &args);
    }
    reaper.abort();
    stop(&edge, &servers).await;
    Ok(())
}

async fn assemble(
    args: &ServeArgs,
    policy: Policy,
    auth: Authenticator,
) -> Result<Edge, StartError> {
    let config = args.validate()?;
    policy.warn_if_meant_for_another_server(&config.server_id);
    let mut secrets = auth.secrets();
    secrets.extend(args.trust.control_token().cloned());
    let is_secret = |value: &str| secrets.iter().any(|secret| secret.matches(value));
    let command = ChildCommand::new(&args.command, is_secret)?;
    let crate::audit::Stores {
        trust,
        audit,
        sessions,
    } = crate::audit::open(&args.trust, store_rules(&policy)).await?;
    let session_store = SessionStore(sessions);
    let velocity = Arc::new(VelocityMeter::default());
    let meter = velocity.clone();
    let on_end = Box::new(move |session: &_| meter.forget(session));
    let ledger = Ledger::open(
        session_store,
        config.timings,
        config.limits.ledger(),
        on_end,
    )
    .await?;
    Ok(Edge {
        auth,
        trust,
        audit,
        ledger,
        launcher: Launcher::new(command, config.limits.child()),
        shared: args.shared_hosted_owner.then(SharedChild::default),
        velocity,
        metrics: Metrics::default(),
        call_slots: Arc::new(Semaphore::new(config.limits.max_calls_in_flight)),
        calls: TaskTracker::new(),
        stopping: CancellationToken::new(),
        policy: RwLock::new(Arc::new(policy)),
        config,
    })
}

fn warn_if_exposed(admin_address: SocketAddr) {
    if !admin_address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "the admin routes are on {admin_address}, which is not loopback, in plain HTTP; \
             --admin-listen can give them a loopback socket"
        );
    }
}

fn load_policy(args: &ServeArgs) -> Result<Policy, PolicyError> {
    let surroundings = Surroundings::inherited(args.protected_files());
    Policy::load(&args.policy.policy, &args.policy.options, &surroundings)
}

fn store_rules(policy: &Policy) -> StoreRules {
    let kernel = policy.kernel();
    StoreRules {
        admission_off: kernel.admission_off,
        allow_ephemeral_receipts: kernel.allow_ephemeral_receipt_log,
        allow_ephemeral_revocations: kernel.allow_ephemeral_revocation_store,
    }
}

fn reload(edge: &Edge, args: &ServeArgs) {
    let loaded = load_policy(args).and_then(|policy| policy.replacing(&edge.policy()));
    edge.metrics.reloaded(loaded.is_ok());
    match loaded {
        Ok(policy) => {
            let hash = policy.hash().to_owned();
            *edge.policy.write() = Arc::new(policy);
            tracing::info!(hash, "policy reloaded");
        }
        Err(error) => tracing::error!(%error, "policy not reloaded; the one before still holds"),
    }
    if let Err(error) = edge.auth.reload() {
        tracing::error!(%error, "only the good lines of the token files hold");
    }
}

/// Lets calls in flight finish, then stops the children. Ready sessions stay resumable.
async fn stop(edge: &Edge, servers: &TaskTracker) {
    tracing::info!(calls_in_flight = edge.calls.len(), "stopping");
    edge.stopping.cancel();
    edge.ledger.hang_up_all();
    servers.close();
    edge.calls.close();
    if timeout(STOP_GRACE, edge.calls.wait()).await.is_err() {
        tracing::warn!(
            calls = edge.calls.len(),
            "cutting off the calls still in flight"
        );
    }
    edge.launcher.stop_all().await;
    let last_writes = async {
        edge.calls.wait().await;
        if let Err(error) = edge.ledger.persist_all().await {
            tracing::error!(%error, "the sessions' last activity was not stored");
        }
        servers.wait().await;
    };
    if timeout(LAST_WRITES, last_writes).await.is_err() {
        tracing::warn!("closing connections that are still open");
    }
    edge.audit.close().await;
}
