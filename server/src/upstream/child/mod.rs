//! One supervised stdio MCP server, and the matching of its replies to requests.

mod lines;
mod log_rate;
mod process;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::process::ChildStdout;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use process::{ChildCommand, MissingCommand};

use crate::jsonrpc::{Json, Line, Message, Notification, Outcome, Request, json};
use crate::types::backlog::{self, SendError};
use lines::{Chunk, Lines};
use log_rate::LogRate;

/// The id that a peer sees in place of the caller's. Unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelayId(u64);

impl RelayId {
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub fn from_json(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChildError {
    #[error("failed to spawn the MCP server: {0}")]
    Spawn(String),
    #[error("the MCP server did not answer initialize within {0} s (--child-start-timeout)")]
    SlowStart(u64),
    #[error("the MCP server refused initialize {}", crate::jsonrpc::describe_error(.0))]
    Refused(Json),
    #[error("MCP server connection failed: MCP server closed stdout (EOF)")]
    Gone,
    #[error("the MCP server is not reading its input (--max-backlog-bytes)")]
    NotReading,
    #[error("the MCP server wrote a line of more than {0} bytes (--max-child-line-bytes)")]
    Overlong(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct ChildLimits {
    pub line_bytes: usize,
    pub backlog_bytes: usize,
    pub start_timeout: Duration,
}

/// Starts children, and can stop all that it started.
pub struct Launcher {
    command: ChildCommand,
    limits: ChildLimits,
    stop: CancellationToken,
    supervisors: TaskTracker,
}

/// A child that has answered `initialize`.
pub struct Started {
    pub child: Arc<Child>,
    pub output: Output,
    pub result: Json,
}

impl Launcher {
    pub fn new(command: ChildCommand, limits: ChildLimits) -> Self {
        Self {
            command,
            limits,
            stop: CancellationToken::new(),
            supervisors: TaskTracker::new(),
        }
    }

    /// Spawns a child and sends it `initialize` with `params`, as its first message.
    pub async fn start(&self, params: &RawValue) -> Result<Started, ChildError> {
        let (child, mut output) = self.spawn()?;
        let mut reply = child.request(RelayId::fresh(), "initialize", Some(params))?;
        let handshake = async {
            output.read_until_answered().await?;
            reply.wait().await
        };
        let deadline = self.limits.start_timeout;
        match tokio::time::timeout(deadline, handshake).await {
            Err(_) => Err(ChildError::SlowStart(deadline.as_secs())),
            Ok(outcome) => match outcome? {
                Outcome::Error(error) => Err(ChildError::Refused(error)),
                Outcome::Result(result) => Ok(Started {
                    child,
                    output,
                    result,
                }),
            },
        }
    }

    fn spawn(&self) -> Result<(Arc<Child>, Output), ChildError> {
        let spawned = self.command.spawn();
        let (process, stdout) = spawned.map_err(|error| ChildError::Spawn(error.to_string()))?;
        let (input, queued) = backlog::channel(self.limits.backlog_bytes);
        let (stop, exited) = (self.stop.child_token(), CancellationToken::new());
        let supervision = process.supervise(queued, stop.clone());
        let announce_exit = exited.clone().drop_guard();
        self.supervisors.spawn(async move {
            supervision.await;
            drop(announce_exit);
        });
        let child = Arc::new(Child {
            input,
            waiting: Mutex::new(Some(HashMap::new())),
            initialized: AtomicBool::new(false),
            stop: stop.clone(),
        });
        let output = Output {
            child: child.clone(),
            lines: Lines::new(stdout, self.limits.line_bytes),
            line_limit: self.limits.line_bytes,
            skipped: LogRate::of("stdout"),
            exited,
            _stop_when_unread: stop.drop_guard(),
        };
        Ok((child, output))
    }

    pub async fn stop_all(&self) {
        self.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}

type Waiters = HashMap<RelayId, oneshot::Sender<Result<Outcome, ChildError>>>;

pub struct Child {
    input: backlog::Sender,
    /// `None` once the child's output has ended.
    waiting: Mutex<Option<Waiters>>,
    initialized: AtomicBool,
    stop: CancellationToken,
}

impl Child {
    pub fn send(&self, line: Line) -> Result<(), ChildError> {
        self.input
            .send(line.into_terminated())
            .map_err(|error| match error {
                SendError::Full => ChildError::NotReading,
                SendError::Closed => ChildError::Gone,
            })
    }

    /// Sends a request. Dropping the `Reply` makes a late answer vanish.
    pub fn request(
        self: &Arc<Self>,
        id: RelayId,
        method: &str,
        params: Option<&RawValue>,
    ) -> Result<Reply, ChildError> {
        let (sender, answer) = oneshot::channel();
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.insert(id, sender),
            None => return Err(ChildError::Gone),
        };
        let reply = Reply {
            child: self.clone(),
            id,
            answer,
        };
        self.send(Line::request(&json(&id), method, params))?;
        Ok(reply)
    }

    /// Answers a request of the child's. One that cannot take the answer is past helping.
    pub fn respond(&self, id: &RawValue, outcome: &Outcome) {
        if let Err(error) = self.send(Line::response(id, outcome)) {
            tracing::debug!(%error, "an answer did not reach the child");
        }
    }

    /// Sends `notifications/initialized`, unless it was sent before.
    pub fn finish_handshake(&self) -> Result<(), ChildError> {
        if self.initialized.swap(true, Relaxed) {
            return Ok(());
        }
        self.send(Line::notification("notifications/initialized", None))
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_running(&self) -> bool {
        self.waiting.lock().is_some()
    }

    fn forget(&self, id: RelayId) -> Option<oneshot::Sender<Result<Outcome, ChildError>>> {
        self.waiting.lock().as_mut()?.remove(&id)
    }
}

pub struct Reply {
    child: Arc<Child>,
    id: RelayId,
    answer: oneshot::Receiver<Result<Outcome, ChildError>>,
}

impl Reply {
    /// Safe to cancel and to call again, until it has returned.
    pub async fn wait(&mut self) -> Result<Outcome, ChildError> {
        (&mut self.answer).await.unwrap_or(Err(ChildError::Gone))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.child.forget(self.id);
    }
}

/// What a child sends of its own accord.
pub enum Unprompted {
    Request(Request),
    Notification(Notification),
}

/// The child's stdout. Replies arrive only while it is read; dropping it stops the child.
pub struct Output {
    child: Arc<Child>,
    lines: Lines<ChildStdout>,
    line_limit: usize,
    skipped: LogRate,
    exited: CancellationToken,
    _stop_when_unread: DropGuard,
}

impl Output {
    pub fn child(&self) -> &Arc<Child> {
        &self.child
    }

    /// Hands out replies until the child says something else. `None` when it is gone.
    pub async fn next(&mut self) -> Option<Unprompted> {
        loop {
            if let Some(message) = self.read_line().await? {
                return Some(message);
            }
        }
    }

    /// Nobody can be asked or told anything before the handshake is over.
    async fn read_until_answered(&mut self) -> Result<(), ChildError> {
        while let Some(message) = self.read_line().await {
            if let Some(Unprompted::Request(request)) = message {
                self.child
                    .respond(&request.id, &Outcome::method_not_found());
            }
            if self
                .child
                .waiting
                .lock()
                .as_ref()
                .is_none_or(HashMap::is_empty)
            {
                return Ok(());
            }
        }
        Err(ChildError::Gone)
    }

    async fn read_line(&mut self) -> Option<Option<Unprompted>> {
        let chunk = tokio::select! {
            biased;
            chunk = self.lines.next() => chunk?,
            () = process::after_pipe_grace(&self.exited) => return None,
        };
        Some(match chunk {
            Chunk::Line(line) => self.sort(&line),
            Chunk::Overlong(_) => {
                self.fail_waiting(ChildError::Overlong(self.line_limit));
                None
            }
        })
    }

    fn sort(&mut self, line: &[u8]) -> Option<Unprompted> {
        match Message::parse(line) {
            Ok(Message::Response(response)) => {
                let waiter = self.child.forget(RelayId::from_json(&response.id)?)?;
                let _ = waiter.send(Ok(response.outcome));
            }
            Ok(Message::Request(request)) if request.method == "ping" => {
                self.child.respond(&request.id, &Outcome::empty());
            }
            Ok(Message::Request(request)) => return Some(Unprompted::Request(request)),
            Ok(Message::Notification(note)) => return Some(Unprompted::Notification(note)),
            Err(_) if !self.skipped.admits() => {}
            Err(error) => {
                let start = String::from_utf8_lossy(&line[..line.len().min(120)]);
                tracing::warn!(%error, line = ?start.trim_end(), "skipped a line of the child's stdout");
            }
        }
        None
    }

    /// An unreadable line may have been the reply to any of them.
    fn fail_waiting(&self, error: ChildError) {
        tracing::warn!(%error, "failing the calls that wait for this child");
        for (_, waiter) in self
            .child
            .waiting
            .lock()
            .iter_mut()
            .flat_map(HashMap::drain)
        {
            let _ = waiter.send(Err(error.clone()));
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.child.waiting.lock().take();
    }
}
