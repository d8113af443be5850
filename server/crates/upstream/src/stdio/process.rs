//! The child as a process: starting it, feeding it, draining its stderr, and stopping it.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::lines::{Chunk, Lines};
use super::log_rate::LogRate;
use super::supervisor;
use crate::sandbox::{Confinement, Denials};
use chio_types::backlog;
use chio_types::masking::{SEARCHED_BYTES, excerpt, masked};
use chio_types::quota::Share;
use chio_types::traces::is_a_collectors_key;

/// How long a child gets after the end of its input, and again after SIGTERM.
const STOP_STEP: Duration = Duration::from_secs(2);
/// How long its pipes are still read after its exit; a process that left the group may hold them.
const PIPE_GRACE: Duration = Duration::from_millis(500);
const STDERR_LINE_BYTES: usize = 2048;
const STDERR_LINES_KEPT: usize = 10;

/// What to run, without a shell.
#[derive(Clone)]
pub struct ChildCommand {
    /// What must exist. It is the first of the `words`, unless they run it in a sandbox.
    pub program: OsString,
    pub words: Vec<OsString>,
    /// All of it: nothing else is inherited.
    pub environment: BTreeMap<OsString, OsString>,
    /// By default the edge's own.
    pub folder: Option<PathBuf>,
    pub confinement: Option<Confinement>,
}

#[derive(Debug, thiserror::Error)]
#[error("the child command {:?} was not found, or is not executable", masked(&.0.to_string_lossy()))]
pub struct MissingCommand(OsString);

impl ChildCommand {
    /// With the edge's environment, less each `CHIO_*` variable, a trace collector's key, and each
    /// variable whose value `is_secret`.
    pub fn inheriting(
        words: &[OsString],
        is_secret: impl Fn(&str) -> bool,
    ) -> Result<Self, MissingCommand> {
        let environment = std::env::vars_os().filter(|(name, value)| {
            !name.as_encoded_bytes().starts_with(b"CHIO_")
                && !is_a_collectors_key(name.as_encoded_bytes(), value.as_encoded_bytes())
                && !value.to_str().is_some_and(&is_secret)
        });
        let command = Self {
            program: words.first().cloned().unwrap_or_default(),
            words: words.to_vec(),
            environment: environment.collect(),
            folder: None,
            confinement: None,
        };
        command.find_program().map(|()| command)
    }

    pub fn find_program(&self) -> Result<(), MissingCommand> {
        let folder = self.folder.as_deref().unwrap_or(Path::new("."));
        let found = which::which_in(
            &self.program,
            self.environment.get(OsStr::new("PATH")),
            folder,
        );
        found
            .map(drop)
            .map_err(|_| MissingCommand(self.program.clone()))
    }

    /// Call this from an async task: the child is killed when the calling thread ends.
    pub(crate) fn spawn(&self) -> io::Result<(Process, ChildStdout)> {
        self.find_program().map_err(io::Error::other)?;
        // This path still leads to the running program after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("chio")
            .args([supervisor::ARGUMENT, &std::process::id().to_string()])
            .args(&self.words)
            .env_clear()
            .envs(&self.environment)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let mut child = command.spawn()?;
        let supervisor = child.id().and_then(|id| Pid::from_raw(id as i32));
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(supervisor), (Some(stdin), Some(stdout), Some(stderr))) = (supervisor, pipes)
        else {
            return Err(io::Error::other("the child has no pipes"));
        };
        let denials = (self.confinement.as_ref()).map(|it| {
            Denials::new(
                it.sandbox.clone(),
                self.folder.clone().unwrap_or_default(),
                &self.program,
                &self.environment,
            )
        });
        let process = Process {
            child,
            supervisor,
            stdin,
            stderr,
            denials: denials.map(|it| Arc::new(it.into())),
            _confinement: self.confinement.clone(),
        };
        Ok((process, stdout))
    }
}

pub(crate) struct Process {
    child: Child,
    supervisor: Pid,
    stdin: ChildStdin,
    stderr: ChildStderr,
    /// `None` unless it is sandboxed.
    pub denials: Option<Arc<Mutex<Denials>>>,
    _confinement: Option<Confinement>,
}

impl Process {
    /// Runs until the child exits or `stop` fires, and leaves none of its processes behind.
    pub(crate) async fn run(
        self,
        input: backlog::Receiver<Bytes>,
        memory: Share,
        stop: CancellationToken,
    ) {
        let Self {
            mut child,
            supervisor,
            stdin,
            stderr,
            denials,
            _confinement,
        } = self;
        let pid = supervisor.as_raw_nonzero().get();
        let mut last_stderr = tokio::spawn(drain_stderr(stderr, pid, memory, denials));
        // Leaving this drops stdin, which is how a stdio server is asked to stop.
        let asked = tokio::select! {
            biased;
            () = stop.cancelled() => true,
            () = feed(stdin, input) => false,
            _ = child.wait() => false,
        };
        for signal in [Signal::TERM, supervisor::KILL_ALL, Signal::KILL] {
            if timeout(STOP_STEP, child.wait()).await.is_err() {
                let _ = kill_process(supervisor, signal);
            }
        }
        let status = child.wait().await;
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

async fn feed(mut stdin: ChildStdin, mut input: backlog::Receiver<Bytes>) {
    while let Some(line) = input.next().await {
        if stdin.write_all(&line).await.is_err() {
            return;
        }
    }
}

/// Logs stderr at a bounded rate, and returns its last lines.
async fn drain_stderr(
    stderr: ChildStderr,
    pid: i32,
    memory: Share,
    denials: Option<Arc<Mutex<Denials>>>,
) -> VecDeque<String> {
    let mut lines = Lines::new(stderr, SEARCHED_BYTES, memory);
    let mut last = VecDeque::new();
    let mut rate = LogRate::of("stderr");
    while let Some((chunk, _)) = lines.next().await {
        let (Chunk::Line(bytes) | Chunk::Overlong(bytes)) = chunk else {
            continue;
        };
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        if rate.admits() {
            tracing::info!(pid, line = ?excerpt(&line, STDERR_LINE_BYTES), "child stderr");
        }
        if let Some(denials) = &denials {
            denials.lock().note(&line);
        }
        if last.len() == STDERR_LINES_KEPT {
            last.pop_front();
        }
        last.push_back(line);
    }
    last.iter()
        .map(|it| excerpt(it, STDERR_LINE_BYTES))
        .collect()
}
