//! One launched process: its group, its output, its exit.

use std::collections::VecDeque;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use super::lock;

pub const READY_PREFIX: &str = "remote MCP edge listening on ";
const KEPT_LINES: usize = 2000;
const LONGEST_LINE: u64 = 8192;
/// How long to wait for the last output when a descendant keeps the pipes open.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub struct Process {
    pid: Pid,
    output: Arc<Output>,
    exit: watch::Receiver<Option<ExitStatus>>,
}

#[derive(Default)]
struct Output {
    lines: Mutex<VecDeque<String>>,
    ready_line: watch::Sender<Option<String>>,
}

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
        let (Some(pid), Some(stdout), Some(stderr)) =
            (pid, child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the process has no id or no pipes"));
        };
        let output = Arc::new(Output::default());
        let readers = futures_util::future::join(
            tokio::spawn(output.clone().collect(stdout)),
            tokio::spawn(output.clone().collect(stderr)),
        );
        let (exited, exit) = watch::channel(None);
        tokio::spawn(async move {
            let status = child.wait().await;
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = timeout(LAST_WORDS, readers).await;
            exited.send_replace(status.ok());
        });
        Ok(Self { pid, output, exit })
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        *self.exit.borrow()
    }

    pub async fn exit_within(&self, deadline: Duration) -> Option<ExitStatus> {
        let _ = timeout(deadline, self.exit.clone().wait_for(Option::is_some)).await;
        self.exit_status()
    }

    pub fn ready_line(&self) -> Option<String> {
        self.output.ready_line.borrow().clone()
    }

    /// Returns at the ready line, the exit or the deadline, whichever comes first.
    pub async fn settle(&self, deadline: Duration) {
        let mut ready_line = self.output.ready_line.subscribe();
        tokio::select! {
            _ = async { ready_line.wait_for(Option::is_some).await.is_ok() } => {}
            _ = self.exit_within(deadline) => {}
        }
    }

    /// The latest lines of both streams.
    pub fn output(&self) -> Vec<String> {
        lock(&self.output.lines).iter().cloned().collect()
    }

    /// Signals the process alone, as a supervisor would.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill_process(self.pid, signal);
        }
    }

    pub async fn kill(&self) {
        if self.exit_status().is_none() {
            let _ = kill_process_group(self.pid, Signal::KILL);
            self.exit_within(Duration::from_secs(5)).await;
        }
    }
}

impl Output {
    async fn collect(self: Arc<Self>, stream: impl AsyncRead + Unpin) {
        let mut stream = BufReader::new(stream);
        loop {
            let mut bytes = Vec::new();
            let mut limited = (&mut stream).take(LONGEST_LINE);
            if !matches!(limited.read_until(b'\n', &mut bytes).await, Ok(1..)) {
                return;
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = console::strip_ansi_codes(line.trim_end()).into_owned();
            if let Some(start) = line.find(READY_PREFIX)
                && self.ready_line.borrow().is_none()
            {
                self.ready_line.send_replace(Some(line[start..].to_owned()));
            }
            let mut lines = lock(&self.lines);
            if lines.len() == KEPT_LINES {
                lines.pop_front();
            }
            lines.push_back(line);
        }
    }
}
