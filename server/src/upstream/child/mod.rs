//! One stdio MCP server as a process, and the matching of its answers to requests.

mod launcher;
mod lines;
mod log_rate;
mod output;
mod process;
mod requests;
mod salvage;
pub(crate) mod supervisor;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use launcher::own_meta;
pub(crate) use launcher::{Launcher, Started, own_initialize};
pub(crate) use output::{ChildMessage, Output};
pub(crate) use process::{ChildCommand, MissingCommand};

use super::mirrored::{self, MirroredArguments};
use crate::jsonrpc::{Json, Line, Object, Outcome, describe_error, json};
use crate::types::backlog::{self, SendError};
use crate::types::ids::{RelayId, SessionId};
use crate::types::masking::masked;
use crate::types::protocol::Era;
use crate::types::quota::Share;
use requests::{Answer, Requests};

const MAX_TOOL_PAGES: usize = 1000;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ChildError {
    #[error("failed to spawn the MCP server: {0}")]
    Spawn(String),
    #[error("the MCP server did not answer initialize within {0} s (--child-start-timeout)")]
    SlowStart(u64),
    #[error("the MCP server refused the request {}", masked(&describe_error(.0)))]
    Refused(Json),
    #[error("MCP server connection failed: MCP server closed stdout (EOF)")]
    Gone,
    #[error("the MCP server is not reading its input (--max-backlog-bytes)")]
    NotReading,
    #[error("the MCP server wrote a line of more than {0} bytes (--max-child-line-bytes)")]
    Overlong(usize),
    #[error("the MCP server's answer cannot be read: {}", masked(.0))]
    Unreadable(String),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ChildLimits {
    pub line_bytes: usize,
    pub backlog_bytes: usize,
    pub start_timeout: Duration,
    pub call_timeout: Duration,
}

/// What a child said of itself, in answer to `initialize` or `server/discover`.
struct Greeting {
    era: Era,
    result: Object,
}

pub(crate) struct Child {
    input: backlog::Sender<Bytes>,
    limits: ChildLimits,
    memory: Share,
    /// `None` once the child's output has ended.
    requests: Mutex<Option<Requests>>,
    greeting: OnceLock<Greeting>,
    initialized: AtomicBool,
    /// The edge's `subscriptions/listen`, on a sessionless child.
    listen: Mutex<Option<RelayId>>,
    mirrored: Mutex<Option<Arc<MirroredArguments>>>,
    stop: CancellationToken,
}

impl Child {
    fn new(
        input: backlog::Sender<Bytes>,
        limits: ChildLimits,
        memory: Share,
        stop: CancellationToken,
    ) -> Self {
        Self {
            input,
            limits,
            memory,
            requests: Mutex::new(Some(Requests::default())),
            greeting: OnceLock::new(),
            initialized: AtomicBool::new(false),
            listen: Mutex::default(),
            mirrored: Mutex::default(),
            stop,
        }
    }

    pub(crate) fn era(&self) -> Era {
        self.greeting.get().map_or(Era::Handshake, |it| it.era)
    }

    /// Its answer to `initialize` or `server/discover`.
    pub(crate) fn greeting(&self) -> Object {
        let greeting = self.greeting.get();
        greeting.map(|it| it.result.clone()).unwrap_or_default()
    }

    pub(crate) fn send(&self, line: Line) -> Result<(), ChildError> {
        let line = self.memory.attach(line.into_string() + "\n");
        let bytes = line.len();
        let sent = self.input.send(line, bytes, self.limits.backlog_bytes);
        sent.map_err(|error| match error {
            SendError::Full => ChildError::NotReading,
            SendError::Closed => ChildError::Gone,
        })
    }

    /// For what nobody waits on. A child that cannot take it is past helping.
    fn send_or_skip(&self, line: Line) {
        if let Err(error) = self.send(line) {
            tracing::debug!(%error, "a message did not reach the child");
        }
    }

    pub(crate) fn request(
        self: &Arc<Self>,
        id: RelayId,
        session: Option<SessionId>,
        method: &str,
        params: Option<&RawValue>,
    ) -> Result<Reply, ChildError> {
        self.request_line(id, session, Line::request(&json(&id), method, params))
    }

    /// Sends a request that was written under `id`. Dropping the `Reply` makes a late answer vanish.
    pub(crate) fn request_line(
        self: &Arc<Self>,
        id: RelayId,
        session: Option<SessionId>,
        line: Line,
    ) -> Result<Reply, ChildError> {
        let answer = self.with_requests(|requests| requests.add(id, session));
        let reply = Reply {
            child: self.clone(),
            id,
            answer: answer.ok_or(ChildError::Gone)?,
        };
        let sent = self.send(line);
        sent.inspect_err(|error| self.answer(id, Err(error.clone())))?;
        Ok(reply)
    }

    /// Sends a request whose answer is of no interest.
    pub(crate) fn tell(&self, method: &str, params: &serde_json::Value) -> RelayId {
        let id = RelayId::fresh();
        self.send_or_skip(Line::request(&json(&id), method, Some(&json(params))));
        id
    }

    pub(crate) fn respond(&self, id: &RawValue, outcome: &Outcome) {
        self.send_or_skip(Line::response(id, outcome));
    }

    pub(crate) fn cancel(&self, id: RelayId, reason: &str) {
        let params = json(&json!({"requestId": id, "reason": reason}));
        self.send_or_skip(Line::notification("notifications/cancelled", Some(&params)));
    }

    /// Sends `notifications/initialized`, if the child needs it and has not had it.
    pub(crate) fn finish_handshake(&self) {
        if self.era() == Era::Handshake && !self.initialized.swap(true, Relaxed) {
            self.send_or_skip(Line::notification("notifications/initialized", None));
        }
    }

    /// Has a sessionless child report changed lists, and updates of these resources and no others.
    pub(crate) fn listen(&self, uris: impl FnOnce() -> Vec<String>) {
        let mut listen = self.listen.lock();
        let notifications = json!({
            "toolsListChanged": true,
            "promptsListChanged": true,
            "resourcesListChanged": true,
            "resourceSubscriptions": uris(),
        });
        let params = json!({"notifications": notifications, "_meta": own_meta()});
        if let Some(earlier) = listen.replace(self.tell("subscriptions/listen", &params)) {
            self.cancel(earlier, "replaced");
        }
    }

    /// Every tool, page by page. One may come twice.
    pub(crate) async fn tools(self: &Arc<Self>) -> Result<Vec<Json>, ChildError> {
        let (mut tools, mut params, mut bytes) = (Vec::new(), Object::default(), 0);
        let mut cursors = HashSet::new();
        if self.era() == Era::Sessionless {
            params.set("_meta", json(&own_meta()));
        }
        for _ in 0..MAX_TOOL_PAGES {
            let sent = self.request(
                RelayId::fresh(),
                None,
                "tools/list",
                Some(&params.to_json()),
            );
            let page = match sent?.wait().await?.0 {
                Outcome::Result(page) => page,
                Outcome::Error(error) => return Err(ChildError::Refused(error)),
            };
            bytes += page.get().len();
            if bytes > self.limits.line_bytes {
                return Err(ChildError::Overlong(self.limits.line_bytes));
            }
            let page = Object::from_json(&page).unwrap_or_default();
            let cause = || ChildError::Unreadable("its list has no array `tools`".to_owned());
            tools.extend(page.parsed::<Vec<Json>>("tools").ok_or_else(cause)?);
            match page.text("nextCursor") {
                // An empty cursor is a cursor too. A server that ends with one starts over when given it.
                Some(cursor) if cursors.insert(cursor.clone()) => {
                    params.set("cursor", json(&cursor))
                }
                _ => return Ok(tools),
            }
        }
        let cause = format!("its list has more than {MAX_TOOL_PAGES} pages");
        Err(ChildError::Unreadable(cause))
    }

    /// `None` until `learn_tools`, and again after `forget_tools`.
    pub(crate) fn mirrored_arguments(&self) -> Option<Arc<MirroredArguments>> {
        self.mirrored.lock().clone()
    }

    pub(crate) async fn learn_tools(self: &Arc<Self>) {
        // A child that lists no tools has asked for no headers.
        let tools = self.tools().await.unwrap_or_default();
        let found = tools.iter().filter_map(|tool| mirrored::of_tool(tool));
        *self.mirrored.lock() = Some(Arc::new(found.collect()));
    }

    pub(crate) fn forget_tools(&self) {
        self.mirrored.lock().take();
    }

    /// The session that the child's logs and requests must be for, if it can be told.
    pub(crate) fn sole_session(&self) -> Option<SessionId> {
        self.with_requests(Requests::sole_session)?
    }

    pub(crate) fn session_of(&self, id: RelayId) -> Option<SessionId> {
        self.with_requests(|requests| requests.session_of(id))?
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    /// Whether the edge asked it to stop.
    pub(crate) fn was_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.requests.lock().is_some()
    }

    fn waiting_ids(&self) -> Vec<RelayId> {
        self.with_requests(|it| it.waiting_ids())
            .unwrap_or_default()
    }

    fn answer(&self, id: RelayId, answer: Answer) {
        self.with_requests(|requests| requests.answer(id, answer));
    }

    fn abandon(&self, id: RelayId, error: ChildError) {
        let until = Instant::now() + self.limits.call_timeout;
        self.with_requests(|requests| requests.abandon(id, until, error));
    }

    fn with_requests<T>(&self, action: impl FnOnce(&mut Requests) -> T) -> Option<T> {
        self.requests.lock().as_mut().map(action)
    }
}

pub(crate) struct Reply {
    child: Arc<Child>,
    pub id: RelayId,
    answer: oneshot::Receiver<Answer>,
}

impl Reply {
    /// Safe to cancel and to call again, until it has returned.
    pub(crate) async fn wait(&mut self) -> Answer {
        (&mut self.answer).await.unwrap_or(Err(ChildError::Gone))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.child.abandon(self.id, ChildError::Gone);
    }
}
