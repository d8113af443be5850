//! `chio mcp serve-http` and `chio trust serve`: starting, reloading and stopping.

pub(crate) mod config;
mod continuity;
mod edge;
mod error;
pub(crate) mod plane;
mod process;
mod recorded;
mod removed;
mod secrets;
mod servers;
mod signals;

use std::net::SocketAddr;

use tokio_util::task::TaskTracker;

use crate::http::listener;
use crate::log::announce;
use config::ServeArgs;
use edge::Edge;
use error::StartError;
use servers::Definition;
use signals::StartupSignals;

pub(crate) async fn serve(args: ServeArgs) -> Result<(), StartError> {
    let signals = StartupSignals::install()?;
    let traces = chio_notify::Traces::start();
    process::hide_secrets()?;
    let definition = Definition::read(&args, None)?;
    let (tls, scheme) = (args.tls.load()?, args.tls.scheme());
    let (socket, address) = listener::bind(args.listen)?;
    let admin_socket = args.admin_listen.map(listener::bind).transpose()?;
    let auth = args.auth.start(scheme, address).await?;
    let admin_address = admin_socket
        .as_ref()
        .map_or(address, |(_, address)| *address);
    let mut edge = Edge::assemble(args, definition, auth, tls, admin_address, traces).await?;
    let mut signals = signals.handle_stops()?;

    let listeners = TaskTracker::new();
    let (mcp, admin) = edge.routers();
    match admin_socket {
        None => {
            warn_if_exposed(scheme, address);
            listeners.spawn(edge.listen(socket, mcp.merge(admin)));
        }
        Some((admin_socket, admin_address)) => {
            warn_if_exposed(scheme, admin_address);
            listeners.spawn(edge.listen(socket, mcp));
            listeners.spawn(edge.listen(admin_socket, admin));
            announce(format_args!(
                "admin routes at {scheme}://{admin_address}/admin"
            ));
        }
    }
    let reaper = tokio::spawn(edge.reap_sessions());
    tokio::spawn(process::reap_orphans());
    announce(format_args!(
        "remote MCP edge listening on {scheme}://{address}/mcp"
    ));

    while signals.next_is_reload().await {
        edge.reload().await;
    }
    reaper.abort();
    edge.stop(&listeners).await;
    Ok(())
}

fn warn_if_exposed(scheme: &str, admin_address: SocketAddr) {
    if scheme == "http" && !admin_address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "the admin routes are on {admin_address}, which is not loopback, in plain HTTP; \
             --admin-listen can give them a loopback socket"
        );
    }
}
