//! The child as a process: starting it, feeding it, draining its stderr, and stopping its group.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, KillOnDrop};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::lines::{Chunk, Lines};
use super::log_rate::LogRate;
use crate::types::backlog;

/// How long a child gets after the end of its input, and again after SIGTERM.
const STOP_STEP: Duration = Duration::from_secs(2);
/// How long its pipes are still read after its exit; a process that left the group may hold them.
const PIPE_GRACE: Duration = Duration::from_millis(500);
const STDERR_LINE_BYTES: usize = 2048;
const STDERR_LINES_KEPT: usize = 10;

/// What to run, without a shell.
#[derive(Debug)]
pub struct ChildCommand {
    program: OsString,
    arguments: Vec<OsString>,
    withheld: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
#[error("the child command {0:?} was not found, or is not executable")]
pub struct MissingCommand(OsString);

impl ChildCommand {
    /// The child inherits neither a `CHIO_*` variable nor one whose value `is_secret`.
    pub fn new(
        command: &[OsString],
        is_secret: impl Fn(&str) -> bool,
    ) -> Result<Self, MissingCommand> {
        let mut words = command.iter().cloned();
        let program = words.next().unwrap_or_default();
        if which::which(&program).is_err() {
            return Err(MissingCommand(program));
        }
        let withheld = std::env::vars_os().filter(|(name, value)| {
            name.as_encoded_bytes().starts_with(b"CHIO_") || value.to_str().is_some_and(&is_secret)
        });
        Ok(Self {
            program,
            arguments: words.collect(),
            withheld: withheld.map(|(name, _)| name).collect(),
        })
    }

    /// Call this from an async task: the kernel kills the child when the calling thread ends.
    pub(super) fn spawn(&self) -> io::Result<(Process, ChildStdout)> {
        let mut command = CommandWrap::with_new(&self.program, |command| {
            command
                .args(&self.arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .process_group(0);
            for name in &self.withheld {
                command.env_remove(name);
            }
        });
        command.wrap(KillOnDrop);
        #[cfg(target_os = "linux")]
        command.wrap(process_wrap::tokio::PropagateThreadDeath::new(
            Signal::KILL.as_raw(),
        )?);
        let mut child = command.spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let pipes = (
            child.stdin().take(),
            child.stdout().take(),
            child.stderr().take(),
        );
        let (Some(group), (Some(stdin), Some(stdout), Some(stderr))) = (group, pipes) else {
            return Err(io::Error::other("the child has no pipes"));
        };
        let process = Process {
            child,
            group,
            stdin,
            stderr,
        };
        Ok((process, stdout))
    }
}

pub(super) struct Process {
    child: Box<dyn ChildWrapper>,
    group: Pid,
    stdin: ChildStdin,
    stderr: ChildStderr,
}

impl Process {
    /// Runs until the child exits or `stop` fires, and leaves no member of its group behind.
    pub async fn supervise(self, input: backlog::Receiver, stop: CancellationToken) {
        let Self {
            mut child,
            group,
            stdin,
            stderr,
        } = self;
        let pid = group.as_raw_nonzero().get();
        let mut last_stderr = tokio::spawn(drain_stderr(stderr, pid));
        // Leaving this drops stdin, which is how a stdio server is asked to stop.
        let asked = tokio::select! {
            biased;
            () = stop.cancelled() => true,
            () = feed(stdin, input) => false,
            _ = child.wait() => false,
        };
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(STOP_STEP, child.wait()).await.is_err() {
                let _ = kill_process_group(group, signal);
            }
        }
        let status = child.wait().await;
        // The usual answer is that the group is already empty.
        let _ = kill_process_group(group, Signal::KILL);
        let last_lines = timeout(PIPE_GRACE, &mut last_stderr).await;
        last_stderr.abort();
        match status {
            Ok(status) if asked && status.success() => tracing::debug!(pid, "child stopped"),
            Ok(status) => {
                let stderr = last_lines.ok().and_then(Result::ok).unwrap_or_default();
                tracing::warn!(pid, %status, ?stderr, "child exited");
            }
            Err(error) => tracing::warn!(pid, %error, "child could not be awaited"),
        }
    }
}

pub(super) async fn after_pipe_grace(exited: &CancellationToken) {
    exited.cancelled().await;
    tokio::time::sleep(PIPE_GRACE).await;
}

async fn feed(mut stdin: ChildStdin, mut input: backlog::Receiver) {
    while let Some(line) = input.next().await {
        if stdin.write_all(&line).await.is_err() {
            return;
        }
    }
}

/// Logs stderr at a bounded rate, and returns its last lines.
async fn drain_stderr(stderr: ChildStderr, pid: i32) -> VecDeque<String> {
    let mut lines = Lines::new(stderr, STDERR_LINE_BYTES);
    let mut last = VecDeque::new();
    let mut rate = LogRate::of("stderr");
    while let Some(Chunk::Line(bytes) | Chunk::Overlong(bytes)) = lines.next().await {
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        if rate.admits() {
            tracing::info!(pid, ?line, "child stderr");
        }
        if last.len() == STDERR_LINES_KEPT {
            last.pop_front();
        }
        last.push_back(line);
    }
    last
}
