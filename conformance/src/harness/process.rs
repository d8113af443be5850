//! One launched process: its group, its output, its exit.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use super::janitor::{Groups, MARKER};
use super::{lock, script};
use crate::text::quoted;

pub(crate) const READY_PREFIX: &str = "remote MCP edge listening on ";
const KEPT_BYTES: usize = 512 << 10;
const LONGEST_LINE: u64 = 8192;
/// How long to wait for the last output when a descendant keeps the pipes open.
const LAST_WORDS: Duration = Duration::from_millis(250);
/// No way to stop, even when asked to.
const CRASH_SIGNALS: [Signal; 5] = [
    Signal::SEGV,
    Signal::ABORT,
    Signal::BUS,
    Signal::ILL,
    Signal::FPE,
];

pub(crate) struct Process {
    pid: Pid,
    command_line: String,
    output: Arc<Output>,
    signalled: Arc<AtomicBool>,
    exit: watch::Receiver<Option<Exit>>,
}

#[derive(Clone, Copy)]
struct Exit {
    status: ExitStatus,
    was_asked_for: bool,
}

#[derive(Default)]
struct Output {
    /// The latest lines, and their size.
    lines: Mutex<(VecDeque<String>, usize)>,
    ready_line: watch::Sender<Option<String>>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, groups: Groups) -> io::Result<Self> {
        if let Some(flaw) = script::flaw(Path::new(command.as_std().get_program())) {
            return Err(io::Error::other(flaw));
        }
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
        groups.started(pid);
        let output = Arc::new(Output::default());
        let readers = futures_util::future::join(
            tokio::spawn(output.clone().collect(stdout)),
            tokio::spawn(output.clone().collect(stderr)),
        );
        let (exited, exit) = watch::channel(None);
        let process = Self {
            pid,
            command_line: command_line(command.as_std()),
            output,
            signalled: Arc::default(),
            exit,
        };
        let signalled = process.signalled.clone();
        tokio::spawn(async move {
            let status = child.wait().await;
            let was_asked_for = signalled.load(Ordering::Relaxed);
            let _ = kill_process_group(pid, Signal::KILL);
            groups.ended(pid);
            let _ = timeout(LAST_WORDS, readers).await;
            exited.send_replace(status.ok().map(|status| Exit {
                status,
                was_asked_for,
            }));
        });
        Ok(process)
    }

    /// What starts it again from a shell.
    pub(crate) fn command_line(&self) -> &str {
        &self.command_line
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.exit.borrow().map(|exit| exit.status)
    }

    /// Its exit, if it was ready, and then stopped unasked or died of a fault of its own.
    pub(crate) fn crash(&self) -> Option<ExitStatus> {
        let exit = (*self.exit.borrow())?;
        let is_fault = CRASH_SIGNALS
            .iter()
            .any(|it| exit.status.signal() == Some(it.as_raw()));
        (self.ready_line().is_some() && (is_fault || !exit.was_asked_for)).then_some(exit.status)
    }

    pub(crate) fn was_signalled(&self) -> bool {
        self.signalled.load(Ordering::Relaxed)
    }

    pub(crate) async fn exit_within(&self, deadline: Duration) -> Option<ExitStatus> {
        let _ = timeout(deadline, self.exit.clone().wait_for(Option::is_some)).await;
        self.exit_status()
    }

    pub(crate) fn ready_line(&self) -> Option<String> {
        self.output.ready_line.borrow().clone()
    }

    /// Returns at the ready line, the exit or the deadline, whichever comes first.
    pub(crate) async fn settle(&self, deadline: Duration) {
        let mut ready_line = self.output.ready_line.subscribe();
        tokio::select! {
            _ = async { ready_line.wait_for(Option::is_some).await.is_ok() } => {}
            _ = self.exit_within(deadline) => {}
        }
    }

    /// The latest lines of both streams.
    pub(crate) fn output(&self) -> Vec<String> {
        lock(&self.output.lines).0.iter().cloned().collect()
    }

    /// Signals the process alone, as a supervisor would.
    pub(crate) fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            self.signalled.store(true, Ordering::Relaxed);
            let _ = kill_process(self.pid, signal);
        }
    }

    pub(crate) async fn kill(&self) {
        if self.exit_status().is_none() {
            self.signalled.store(true, Ordering::Relaxed);
            let _ = kill_process_group(self.pid, Signal::KILL);
            self.exit_within(Duration::from_secs(5)).await;
        }
    }
}

/// A variable that comes from the suite's own environment may be a secret, so it is only named.
fn command_line(command: &std::process::Command) -> String {
    let word = |text: &std::ffi::OsStr| quoted(&text.to_string_lossy());
    let mut words = vec!["env -i".to_owned()];
    for (name, value) in command.get_envs().filter(|(name, _)| *name != MARKER) {
        words.push(match value {
            Some(value) if env::var_os(name).as_deref() != Some(value) => {
                format!("{}={}", word(name), word(value))
            }
            _ => format!("{0}=\"${0}\"", word(name)),
        });
    }
    words.push(word(command.get_program()));
    words.extend(command.get_args().map(word));
    words.join(" ")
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
            self.keep(line);
            // A server that logs without pause must not starve the requests on this thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn keep(&self, line: String) {
        let size_of = |line: &String| line.len() + size_of::<String>();
        let (lines, size) = &mut *lock(&self.lines);
        *size += size_of(&line);
        lines.push_back(line);
        while *size > KEPT_BYTES
            && let Some(oldest) = lines.pop_front()
        {
            *size -= size_of(&oldest);
        }
    }
}
