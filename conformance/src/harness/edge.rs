//! A running edge: reaching it, stopping it, and noticing that it is gone.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::process::Signal;

use super::client::Client;
use super::process::Process;
use super::{Context, Endpoint, Launch, Manner, Way};

const STOP_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Edge(Arc<Running>, Arc<Client>);

struct Running {
    launch: Launch,
    process: Arc<Process>,
    marker: PathBuf,
    address: SocketAddr,
    listened_at_once: bool,
    /// The crash or hang after which nothing more is asked of it.
    lost: OnceLock<String>,
    first_initialize: tokio::sync::OnceCell<()>,
}

impl Edge {
    pub(super) fn new(
        launch: Launch,
        process: Arc<Process>,
        marker: PathBuf,
        address: SocketAddr,
        listened_at_once: bool,
    ) -> reqwest::Result<Self> {
        let client = client(&launch.cx, Ipv4Addr::LOCALHOST, launch.cx.manner())?;
        let running = Running {
            launch,
            process,
            marker,
            address,
            listened_at_once,
            lost: OnceLock::new(),
            first_initialize: tokio::sync::OnceCell::new(),
        };
        let edge = Self(Arc::new(running), client);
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

    pub(super) fn client(&self) -> &Client {
        &self.1
    }

    /// The same edge, over new connections from this address of the loopback interface.
    pub(crate) fn reached_from(&self, source: Ipv4Addr) -> Result<Self> {
        let client = client(self.cx(), source, self.1.manner.clone())?;
        Ok(Self(self.0.clone(), client))
    }

    /// The same edge, over new connections that carry requests in this manner.
    pub(crate) fn reached_in(&self, manner: Manner) -> Result<Self> {
        Ok(Self(
            self.0.clone(),
            client(self.cx(), self.1.source, manner)?,
        ))
    }

    /// Set once an `initialize` has been answered.
    pub(super) fn first_initialize(&self) -> &tokio::sync::OnceCell<()> {
        &self.0.first_initialize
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
    pub(crate) fn usable(&self) -> Result<()> {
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

fn client(cx: &Context, source: Ipv4Addr, manner: Manner) -> reqwest::Result<Arc<Client>> {
    let allowances = cx.testbed().allowances.get();
    let is_always_fresh = allowances.is_some_and(|it| it.needed.has(Way::FreshConnections));
    Client::new(source, manner, is_always_fresh).map(Arc::new)
}
