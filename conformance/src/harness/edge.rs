//! A running edge: reaching it, stopping it, and noticing that it is gone.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Signal;

use super::process::Process;
use super::{Context, Endpoint, Launch};

const STOP_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Edge(Arc<Running>, reqwest::Client);

struct Running {
    launch: Launch,
    process: Arc<Process>,
    marker: PathBuf,
    address: SocketAddr,
    listened_at_once: bool,
    /// The crash or hang after which nothing more is asked of it.
    lost: OnceLock<String>,
}

impl Edge {
    pub(super) fn new(
        launch: Launch,
        process: Arc<Process>,
        marker: PathBuf,
        address: SocketAddr,
        listened_at_once: bool,
    ) -> reqwest::Result<Self> {
        let running = Running {
            launch,
            process,
            marker,
            address,
            listened_at_once,
            lost: OnceLock::new(),
        };
        let edge = Self(Arc::new(running), client_at(Ipv4Addr::LOCALHOST)?);
        edge.cx().adopt_edge(edge.clone());
        Ok(edge)
    }

    pub(crate) fn cx(&self) -> &Context {
        &self.0.launch.cx
    }

    /// The command line that started it, to start another on the same files.
    pub(crate) fn launch(&self) -> Launch {
        self.0.launch.clone()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Whether its port was open as soon as the ready line appeared.
    pub(crate) fn listened_at_once(&self) -> bool {
        self.0.listened_at_once
    }

    pub(super) fn client(&self) -> &reqwest::Client {
        &self.1
    }

    /// The same edge, over new connections from this address of the loopback interface.
    pub(crate) fn reached_from(&self, source: Ipv4Addr) -> Result<Self> {
        Ok(Self(self.0.clone(), client_at(source)?))
    }

    /// Sends SIGTERM.
    pub(crate) fn terminate(&self) {
        self.0.process.signal(Signal::TERM);
    }

    pub(crate) async fn exit_within(&self, deadline: Duration) -> Option<ExitStatus> {
        self.0.process.exit_within(deadline).await
    }

    /// Stops it as a supervisor would: SIGTERM, then SIGKILL for whatever is left.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.usable()?;
        self.terminate();
        self.exit_within(self.cx().scaled(STOP_DEADLINE)).await;
        self.kill().await
    }

    /// Sends SIGKILL to it and to all that it has started.
    pub(crate) async fn kill(&self) -> Result<()> {
        self.0.process.kill().await;
        self.cx().end_processes_of(&self.0.marker).await;
        Ok(())
    }

    /// Stops it, and starts the same command line on the same files.
    pub(crate) async fn restart(&self) -> Result<Edge> {
        self.stop().await?;
        Ok(self.0.launch.start().await?)
    }

    /// Kills it, and starts the same command line on the same files.
    pub(crate) async fn crash_and_restart(&self) -> Result<Edge> {
        self.usable()?;
        self.kill().await?;
        Ok(self.0.launch.start().await?)
    }

    /// Fails after a crash or a hang, so that it counts against one check and blocks the rest.
    pub(super) fn usable(&self) -> Result<()> {
        match self.0.lost.get() {
            Some(reason) => bail!("{reason}"),
            None => Ok(()),
        }
    }

    pub(super) fn give_up(&self, reason: String) {
        let _ = self.0.lost.set(reason);
    }

    pub(super) fn was_told_to_stop(&self) -> bool {
        self.0.process.was_signalled()
    }

    /// Its exit, if that was not asked for.
    pub(super) async fn crash(&self) -> Option<ExitStatus> {
        if self.was_told_to_stop() {
            return None;
        }
        self.exit_within(Duration::from_millis(500)).await
    }

    /// Shows that it outlived the scenario, unless the scenario stopped it.
    pub(super) async fn confirm_alive(&self) -> Result<()> {
        if !self.was_told_to_stop() {
            self.admin(Endpoint::Health)
                .authorization(None)
                .send()
                .await?
                .answered()?;
        }
        Ok(())
    }
}

fn client_at(source: Ipv4Addr) -> reqwest::Result<reqwest::Client> {
    // Binding before each connection would use up the machine's ports sooner.
    let source = Some(IpAddr::from(source)).filter(|it| *it != Ipv4Addr::LOCALHOST);
    reqwest::Client::builder()
        .no_proxy()
        .local_address(source)
        // Sooner than any server closes an idle connection, which could cross with a request.
        .pool_idle_timeout(Duration::from_millis(750))
        .redirect(reqwest::redirect::Policy::none())
        // An edge speaks plain HTTP, so the machine needs no root certificates.
        .tls_certs_only([])
        .build()
}
