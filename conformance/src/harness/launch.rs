//! The command line of one edge, and starting it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;

use super::process::{Process, READY_PREFIX};
use super::{Context, Edge, janitor};

pub const SERVER_ID: &str = "conformance";
const START_DEADLINE: Duration = Duration::from_secs(15);
const STANDARD_POLICY: &str = include_str!("../../../fixtures/policies/standard.yaml");
const ADMISSION_OFF_POLICY: &str = include_str!("../../../fixtures/policies/admission-off.yaml");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Sessions,
    Receipts,
    Authority,
    Seed,
    Revocations,
    Budgets,
}

impl Store {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Sessions => "--session-db",
            Self::Receipts => "--receipt-db",
            Self::Authority => "--authority-db",
            Self::Seed => "--authority-seed-file",
            Self::Revocations => "--revocation-db",
            Self::Budgets => "--budget-db",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    IdleExpiry,
    DrainGrace,
    ReaperInterval,
    TombstoneRetention,
}

impl Timing {
    pub fn variable(self) -> &'static str {
        match self {
            Self::IdleExpiry => "CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS",
            Self::DrainGrace => "CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS",
            Self::ReaperInterval => "CHIO_MCP_SESSION_REAPER_INTERVAL_MILLIS",
            Self::TombstoneRetention => "CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS",
        }
    }
}

/// Why a launch gave no edge to talk to.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StartError {
    #[error("the server cannot be executed: {0}")]
    NotExecutable(String),
    #[error("the server exited before its ready line ({status}); its last words: {last_line:?}")]
    Exited {
        status: ExitStatus,
        last_line: String,
    },
    #[error("the server never started: after {0:.0?} it had no ready line and no listening socket")]
    NeverStarted(Duration),
    #[error(
        "the ready line is wrong: {0:?} is not `{READY_PREFIX}http://127.0.0.1:PORT/mcp` with the bound port"
    )]
    WrongReadyLine(String),
    #[error("the ready line is wrong: nothing listens on {0}")]
    NotListening(SocketAddr),
    #[error("the ready line was never flushed: it appeared only when the server was stopped")]
    Unflushed,
    #[error("the server listens, but after {0:.0?} its ready line was not printed, or not flushed")]
    NoReadyLine(Duration),
}

impl StartError {
    /// Whether the server runs, and only its announcement is at fault.
    pub fn is_about_the_ready_line(&self) -> bool {
        matches!(
            self,
            Self::WrongReadyLine(_)
                | Self::NotListening(_)
                | Self::Unflushed
                | Self::NoReadyLine(_)
        )
    }
}

/// How a launch that was meant to stop by itself went.
pub struct Ending {
    /// `None` if it was still running.
    pub status: Option<ExitStatus>,
    pub printed_ready_line: bool,
    pub output: String,
}

/// A command line with a state folder of its own. A clone shares that folder.
#[derive(Clone)]
pub struct Launch {
    pub(super) cx: Context,
    folder: PathBuf,
    server: PathBuf,
    policy: String,
    flags: Vec<(&'static str, Option<OsString>)>,
    env: BTreeMap<&'static str, String>,
    numbered_tools: u16,
}

impl Context {
    /// Both tokens, no stores, admission off: the least that an edge can run on.
    pub fn edge_without_stores(&self) -> Launch {
        let launch = Launch {
            cx: self.clone(),
            folder: self.new_path("edge"),
            server: self.settings().server.clone(),
            policy: ADMISSION_OFF_POLICY.to_owned(),
            flags: Vec::new(),
            env: BTreeMap::new(),
            numbered_tools: 0,
        };
        launch
            .flag("--server-id", SERVER_ID)
            .flag("--auth-token", self.mcp_token())
            .flag("--admin-token", self.admin_token())
    }

    /// The default admission mode, with the session and receipt stores that it needs.
    pub fn edge_without_authority(&self) -> Launch {
        self.edge_without_stores()
            .policy(STANDARD_POLICY)
            .store(Store::Sessions)
            .store(Store::Receipts)
    }

    /// An edge on which every pair works.
    pub fn edge(&self) -> Launch {
        self.edge_without_authority().store(Store::Authority)
    }
}

impl Launch {
    /// Sets a flag, in place of any earlier value.
    pub fn flag(self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut launch = self.without(name);
        launch.flags.push((name, Some(value.into())));
        launch
    }

    /// Launches another executable than the one under test.
    pub fn server(mut self, server: &Path) -> Self {
        server.clone_into(&mut self.server);
        self
    }

    pub fn switch(mut self, name: &'static str) -> Self {
        self.flags.push((name, None));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| *flag != name);
        self
    }

    pub fn store(self, store: Store) -> Self {
        let path = self.path(store);
        self.flag(store.flag(), path)
    }

    pub fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.env.insert(name, value.into());
        self
    }

    pub fn timing(self, timing: Timing, millis: u64) -> Self {
        self.env(timing.variable(), millis.to_string())
    }

    pub fn policy(mut self, yaml: impl Into<String>) -> Self {
        self.policy = yaml.into();
        self
    }

    /// Has the mock child offer this many more tools, each of which samples.
    pub fn numbered_tools(mut self, count: u16) -> Self {
        self.numbered_tools = count;
        self
    }

    /// Where this launch keeps a store.
    pub fn path(&self, store: Store) -> PathBuf {
        self.folder.join(store.flag().trim_start_matches('-'))
    }

    /// Writes a file into the state folder, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, contents: &str) -> io::Result<PathBuf> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        Ok(path)
    }

    pub(super) fn child_log(&self) -> PathBuf {
        self.folder.join("child.log")
    }

    pub(super) fn release_file(&self) -> PathBuf {
        self.folder.join("release")
    }

    pub async fn start(&self) -> Result<Edge, StartError> {
        let turn = self.cx.testbed().starts.acquire().await;
        let (process, marker) = self.spawn(self.arguments()?)?;
        let deadline = self.cx.scaled(START_DEADLINE);
        // One that is still not ready by then is more likely waiting than working.
        process.settle(deadline / 5).await;
        drop(turn);
        process.settle(deadline - deadline / 5).await;
        let Some(line) = process.ready_line() else {
            if process.exit_status().is_none() {
                self.cx.with_report(|report| report.stalled = true);
            }
            return Err(why_not_ready(&process, &marker, deadline).await);
        };
        let address = parse_ready_line(&line).ok_or(StartError::WrongReadyLine(line))?;
        let listens = || TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok();
        let listened_at_once = listens();
        if !listened_at_once && !self.cx.eventually(listens).await {
            return Err(match process.exit_status() {
                Some(_) => why_not_ready(&process, &marker, deadline).await,
                None => StartError::NotListening(address),
            });
        }
        Edge::new(self.clone(), process, marker, address, listened_at_once)
            .map_err(|error| StartError::NotExecutable(error.to_string()))
    }

    /// Starts an edge that should refuse to start.
    pub async fn refusal(&self) -> Result<Ending, StartError> {
        self.run_to_the_end(self.arguments()?).await
    }

    /// Runs `mcp serve-http --help` in this launch's environment.
    pub async fn help(&self) -> Result<Ending, StartError> {
        self.arguments()?;
        self.run_to_the_end(vec!["--help".into()]).await
    }

    async fn run_to_the_end(&self, arguments: Vec<OsString>) -> Result<Ending, StartError> {
        let (process, _) = self.spawn(arguments)?;
        process.settle(self.cx.scaled(START_DEADLINE)).await;
        let ending = Ending {
            status: process.exit_status(),
            printed_ready_line: process.ready_line().is_some(),
            output: process.output().join("\n"),
        };
        process.kill().await;
        Ok(ending)
    }

    /// Writes the policy file, and returns what follows `mcp serve-http`.
    fn arguments(&self) -> Result<Vec<OsString>, StartError> {
        let policy = self
            .write("policy.yaml", &self.policy)
            .map_err(|error| StartError::NotExecutable(format!("no policy file: {error}")))?;
        let mut arguments: Vec<OsString> = vec![
            "--listen".into(),
            "127.0.0.1:0".into(),
            "--policy".into(),
            policy.into(),
        ];
        for (name, value) in &self.flags {
            arguments.push(name.into());
            arguments.extend(value.clone());
        }
        arguments.extend([
            "--".into(),
            self.cx.settings().suite.clone().into(),
            "mock-child".into(),
        ]);
        arguments.extend(["--log".into(), self.child_log().into()]);
        arguments.extend(["--release".into(), self.release_file().into()]);
        arguments.extend([
            "--numbered-tools".into(),
            self.numbered_tools.to_string().into(),
        ]);
        Ok(arguments)
    }

    fn spawn(&self, arguments: Vec<OsString>) -> Result<(Arc<Process>, PathBuf), StartError> {
        if let Some((error, ..)) = self.cx.testbed().unstartable.get() {
            return Err(error.clone());
        }
        let marker = self.cx.new_path("launch");
        let mut command = Command::new(&self.server);
        command
            .args(["mcp", "serve-http"])
            .args(arguments)
            .current_dir(&self.folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", &self.folder)
            .envs(self.cx.settings().passed_env.iter().cloned())
            .envs(&self.env)
            .env(janitor::MARKER, &marker);
        let groups = self.cx.testbed().janitor.groups();
        let process = Process::spawn(command, groups)
            .map(Arc::new)
            .map_err(|error| {
                self.cx.record_trouble(super::trouble::of(&error));
                StartError::NotExecutable(format!("{}: {error}", self.server.display()))
            })?;
        self.cx.adopt_process(process.clone());
        Ok((process, marker))
    }
}

fn parse_ready_line(line: &str) -> Option<SocketAddr> {
    let url = line.strip_prefix(READY_PREFIX)?;
    let address: SocketAddr = url
        .strip_prefix("http://")?
        .strip_suffix("/mcp")?
        .parse()
        .ok()?;
    (address.ip().is_loopback() && address.port() != 0).then_some(address)
}

async fn why_not_ready(process: &Process, marker: &Path, deadline: Duration) -> StartError {
    let mut output = process.output();
    if let Some(status) = process.exit_status() {
        let error_line = output
            .iter()
            .rposition(|line| line.to_lowercase().starts_with("error"));
        let last_line = error_line
            .map(|index| output.remove(index))
            .or(output.pop());
        return StartError::Exited {
            status,
            last_line: last_line.unwrap_or_default(),
        };
    }
    let port = janitor::listening_port(marker);
    let near_miss = output.into_iter().rfind(|line| {
        line.contains("listening") || port.is_some_and(|port| line.contains(&format!(":{port}")))
    });
    // Most runtimes flush their buffers on an interrupt.
    process.signal(Signal::INT);
    process.exit_within(Duration::from_secs(2)).await;
    match (process.ready_line(), near_miss, port) {
        (Some(_), _, _) => StartError::Unflushed,
        (None, Some(line), _) => StartError::WrongReadyLine(line),
        (None, None, Some(_)) => StartError::NoReadyLine(deadline),
        (None, None, None) => StartError::NeverStarted(deadline),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ready_line_must_name_a_bound_loopback_port() {
        let parse = |url: &str| parse_ready_line(&format!("{READY_PREFIX}{url}"));
        assert_eq!(
            parse("http://127.0.0.1:81/mcp"),
            "127.0.0.1:81".parse().ok()
        );
        for wrong in [
            "http://127.0.0.1:0/mcp",
            "http://127.0.0.1:81",
            "http://127.0.0.1:81/mcp/",
            "http://192.0.2.1:81/mcp",
            "127.0.0.1:81/mcp",
        ] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }
}
