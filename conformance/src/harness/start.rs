//! Starting a launch, and telling why it gave no edge.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;

use super::process::{Process, READY_PREFIX};
use super::{Edge, Launch, janitor};

const START_DEADLINE: Duration = Duration::from_secs(15);

/// Why a launch gave no edge to talk to.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StartError {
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
    pub(crate) fn is_about_the_ready_line(&self) -> bool {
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
pub(crate) struct Exit {
    /// `None` if it was still running.
    pub status: Option<ExitStatus>,
    pub printed_ready_line: bool,
    pub output: String,
}

impl Launch {
    pub(crate) async fn start(&self) -> Result<Edge, StartError> {
        if let Some(edge) = self.cx.take_lent_edge() {
            return Ok(edge);
        }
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
    pub(crate) async fn refusal(&self) -> Result<Exit, StartError> {
        self.run_to_the_end(self.arguments()?).await
    }

    /// Runs `mcp serve-http --help` in this launch's environment.
    pub(crate) async fn help(&self) -> Result<Exit, StartError> {
        self.arguments()?;
        self.run_to_the_end(vec!["--help".into()]).await
    }

    async fn run_to_the_end(&self, arguments: Vec<OsString>) -> Result<Exit, StartError> {
        let (process, _) = self.spawn(arguments)?;
        process.settle(self.cx.scaled(START_DEADLINE)).await;
        let exit = Exit {
            status: process.exit_status(),
            printed_ready_line: process.ready_line().is_some(),
            output: process.output().join("\n"),
        };
        process.kill().await;
        Ok(exit)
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
        self.cx.with_report(|report| report.starts += 1);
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
