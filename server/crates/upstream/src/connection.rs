//! One open connection to a server, and the matching of its responses to requests.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::catalog::{CatalogRead, ListedToolsCell};
use crate::error::{RemoteFault, UpstreamError};
use crate::pending::{Pending, Purpose, Response};
use crate::revision::{Greeting, askable, own_meta};
use crate::sandbox::Denials;
use crate::turns::Turns;
use chio_types::backlog::{self, SendError};
use chio_types::ids::{Principal, RelayId};
use chio_types::jsonrpc::{
    Json, Line, METHOD_NOT_FOUND, Message, Notification, Object, Outcome, error_code, json,
};
use chio_types::protocol::Era;
use chio_types::quota::{Claim, Share};

const MAX_PAGES: usize = 1000;
const LIST_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub line_bytes: usize,
    pub backlog_bytes: usize,
    pub start_timeout: Duration,
    pub call_timeout: Duration,
}

/// Where a server's latest failure is kept, until it next works.
pub(crate) struct Health {
    pub failure: Arc<Mutex<Option<String>>>,
    /// Set where the endpoint is this caller's own, so that the failure may be too.
    pub caller: Option<Principal>,
}

impl Health {
    pub(crate) fn note(&self, failure: Option<String>) {
        *self.failure.lock() = failure.map(|failure| match &self.caller {
            Some(caller) => format!("{failure} (for {:?})", caller.as_str()),
            None => failure,
        });
    }
}

pub(crate) enum Outbox {
    Stdio(backlog::Sender<Bytes>),
    Http(backlog::Sender<Post>),
}

/// A message for a remote server.
#[derive(Default)]
pub(crate) struct Post {
    pub body: Bytes,
    pub headers: Vec<(String, String)>,
    /// Its id, if it is a request.
    pub request: Option<RelayId>,
    /// Cancelled once its response is no longer awaited. `None` if it never was.
    pub hung_up: Option<CancellationToken>,
    pub order: Order,
}

/// HTTP keeps no order between requests, so later ones wait for these.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Order {
    #[default]
    Any,
    Setting,
    EndsHandshake,
}

/// A server's request or notification.
pub(crate) struct Incoming {
    pub message: Message,
    /// The request on whose stream it came, where the transport says.
    pub during: Option<RelayId>,
    pub memory: Claim,
}

#[derive(Default)]
pub(crate) struct Listen {
    pub id: Option<RelayId>,
    pub uris: Vec<String>,
}

pub struct Connection {
    pub(crate) outbox: Outbox,
    pub(crate) era: Era,
    /// Whose session it is for. `None` if it is shared.
    pub(crate) caller: Option<Principal>,
    /// The capabilities of the client that a handshake has declared.
    pub(crate) declared: Option<serde_json::Value>,
    pub(crate) health: Health,
    pub(crate) limits: Limits,
    pub(crate) memory: Share,
    pub(crate) turns: Arc<Turns>,
    /// Cancelled when a reload has changed or removed the server's entry, or the server has ended the session.
    pub(crate) retired: CancellationToken,
    pub(crate) stop: CancellationToken,
    pub(crate) state: State,
}

#[derive(Default)]
pub(crate) struct State {
    pub pending: Mutex<Pending>,
    /// Set, under the lock of `pending`, once the server's output has ended.
    pub has_ended: AtomicBool,
    pub greeting: OnceLock<Greeting>,
    is_initialized: AtomicBool,
    /// The edge's `subscriptions/listen`, on a sessionless server.
    pub listen: Mutex<Listen>,
    catalog: Mutex<Option<CatalogRead>>,
    listed_tools: Mutex<ListedToolsCell>,
    /// The calls for which a retired connection stays open.
    pub leases: TaskTracker,
    /// Whether it has had a request since the watch last looked.
    pub was_asked: AtomicBool,
    pub messages_read: AtomicU64,
    /// Whether it has left a ping unanswered. It may yet be at work.
    pub is_silent: AtomicBool,
    pub is_frozen: AtomicBool,
    pub has_lost_session: AtomicBool,
    /// Set for a sandboxed child.
    pub denials: OnceLock<Arc<Mutex<Denials>>>,
    /// Cancelled once none of its processes is left.
    pub exited: CancellationToken,
}

impl Connection {
    /// What the server said of itself, as a result of `initialize`.
    pub fn greeting(&self) -> Object {
        let greeting = self.state.greeting.get();
        greeting.map(|it| it.result.clone()).unwrap_or_default()
    }

    pub fn server_info(&self) -> Option<Json> {
        Some(self.state.greeting.get()?.server_info.clone())
    }

    /// Whether `ping`, `logging/setLevel` and `resources/subscribe` can be passed on to it.
    pub fn takes_settings(&self) -> bool {
        self.era == Era::Handshake
    }

    /// Whether the server takes its client to have these capabilities. A sessionless one is told each time.
    pub fn expects(&self, capabilities: impl FnOnce() -> Object) -> bool {
        (self.declared.as_ref()).is_none_or(|it| *it == askable(&capabilities()))
    }

    /// Sends `notifications/initialized`, if the server needs it and has not had it.
    pub fn finish_handshake(&self) {
        if self.era == Era::Handshake && !self.state.is_initialized.swap(true, Relaxed) {
            let line = Line::notification("notifications/initialized", None);
            self.send_or_skip(line, |post| post.order = Order::EndsHandshake);
        }
    }

    /// Passes on a client's notification. A sessionless server takes none.
    pub fn notify(&self, note: &Notification) -> Result<(), UpstreamError> {
        match self.era {
            Era::Handshake => self.send_as(
                Line::notification(&note.method, note.params.as_deref()),
                |_| {},
            ),
            Era::Sessionless => Ok(()),
        }
    }

    /// Every tool, within a deadline. One may come twice.
    pub async fn tools(self: Arc<Self>) -> Result<Vec<Json>, UpstreamError> {
        let patience = LIST_PATIENCE.min(self.limits.call_timeout);
        match tokio::time::timeout(patience, self.read_tool_pages()).await {
            Err(_) => Err(UpstreamError::NoToolList(patience.as_secs())),
            Ok(Err(UpstreamError::Refused(it))) if error_code(&it) == Some(METHOD_NOT_FOUND) => {
                Ok(Vec::new())
            }
            Ok(tools) => tools,
        }
    }

    async fn read_tool_pages(self: Arc<Self>) -> Result<Vec<Json>, UpstreamError> {
        let (mut tools, mut params, mut bytes) = (Vec::new(), Object::default(), 0);
        let mut cursors = HashSet::new();
        if self.era == Era::Sessionless {
            params.set("_meta", json(&own_meta()));
        }
        for _ in 0..MAX_PAGES {
            let mut reply = self.own_request("tools/list", &params.to_json(), Purpose::Own)?;
            let page = match reply.wait().await?.0 {
                Outcome::Result(page) => page,
                Outcome::Error(error) => return Err(UpstreamError::Refused(error)),
            };
            bytes += page.get().len();
            if bytes > self.limits.line_bytes {
                return Err(UpstreamError::Overlong(self.limits.line_bytes));
            }
            let page = Object::from_json(&page).unwrap_or_default();
            let cause = || UpstreamError::unreadable("its list has no array `tools`");
            tools.extend(page.parsed::<Vec<Json>>("tools").ok_or_else(cause)?);
            // An empty cursor is a cursor too. A server that ends with one starts over when given it.
            match page
                .text("nextCursor")
                .filter(|it| cursors.insert(it.clone()))
            {
                Some(cursor) => params.set("cursor", json(&cursor)),
                None => return Ok(tools),
            }
        }
        let cause = format!("its list has more than {MAX_PAGES} pages");
        Err(UpstreamError::Unreadable(cause))
    }

    /// The tools are read once, and again after a failure or `forget_catalog`.
    pub(crate) fn catalog(self: &Arc<Self>) -> CatalogRead {
        let mut catalog = self.state.catalog.lock();
        catalog.take_if(|it| it.has_failed());
        let begin = || CatalogRead::begin(self.clone().tools());
        catalog.get_or_insert_with(begin).clone()
    }

    pub(crate) fn forget_catalog(&self) {
        self.state.catalog.lock().take();
    }

    /// `forget_tools` puts an empty cell in its place, so a read that it overtakes fills the old one.
    pub fn listed_tools(&self) -> ListedToolsCell {
        self.state.listed_tools.lock().clone()
    }

    /// For when the tools have changed, or may have.
    pub fn forget_tools(&self) {
        self.forget_catalog();
        *self.state.listed_tools.lock() = ListedToolsCell::default();
    }

    /// Whether it takes new requests.
    pub(crate) fn is_open(&self) -> bool {
        !self.state.has_ended.load(Relaxed)
            && !self.retired.is_cancelled()
            && !self.stop.is_cancelled()
    }

    pub(crate) fn pending(&self) -> parking_lot::MutexGuard<'_, Pending> {
        self.state.pending.lock()
    }

    /// Records how the latest exchange with a remote server went.
    pub(crate) fn note_health(&self, error: Option<&UpstreamError>) {
        match error {
            None => self.health.note(None),
            Some(UpstreamError::Remote(RemoteFault::SessionEnded)) => {}
            Some(UpstreamError::Remote(fault)) => self.health.note(Some(fault.to_string())),
            Some(_) => {}
        }
    }

    /// The calls that it still has get their time, and new ones open another connection.
    pub(crate) fn note_ended_session(&self) {
        self.state.has_lost_session.store(true, Relaxed);
        self.retired.cancel();
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.outbox, Outbox::Http(_))
    }

    /// `describe` adds what HTTP needs beside the message.
    fn send_as(&self, line: Line, describe: impl FnOnce(&mut Post)) -> Result<(), UpstreamError> {
        let body = self.memory.attach(line.into_string() + "\n");
        let (bytes, limit) = (body.len(), self.limits.backlog_bytes);
        let sent = match &self.outbox {
            Outbox::Stdio(lines) => lines.send(body, bytes, limit),
            Outbox::Http(posts) => {
                let mut post = Post {
                    body,
                    ..Post::default()
                };
                describe(&mut post);
                posts.send(post, bytes, limit)
            }
        };
        sent.map_err(|error| match error {
            SendError::Full => UpstreamError::NotReading,
            SendError::Closed => UpstreamError::Gone,
        })
    }

    /// For a message that nobody waits on. A server that cannot take it is past helping.
    fn send_or_skip(&self, line: Line, describe: impl FnOnce(&mut Post)) {
        if let Err(error) = self.send_as(line, describe) {
            tracing::debug!(%error, "a message did not reach the child");
        }
    }

    fn describe_request(&self, post: &mut Post, id: RelayId, method: &str) {
        post.request = Some(id);
        if self.era == Era::Sessionless {
            post.headers
                .push(("mcp-method".to_owned(), method.to_owned()));
        }
    }

    pub(crate) fn own_request(
        self: &Arc<Self>,
        method: &str,
        params: &RawValue,
        purpose: Purpose,
    ) -> Result<Reply, UpstreamError> {
        let id = RelayId::fresh();
        let line = Line::request(&json(&id), method, Some(params));
        self.request(id, method, line, purpose, &[])
    }

    /// Sends a request that was written under `id`. `headers` go with it over HTTP.
    pub(crate) fn request(
        self: &Arc<Self>,
        id: RelayId,
        method: &str,
        line: Line,
        purpose: Purpose,
        headers: &[(String, String)],
    ) -> Result<Reply, UpstreamError> {
        let is_standing = matches!(purpose, Purpose::Standing);
        self.state.was_asked.fetch_or(!is_standing, Relaxed);
        let hung_up = self.is_remote().then(CancellationToken::new);
        let response = match self.pending() {
            _ if self.state.has_ended.load(Relaxed) => return Err(UpstreamError::Gone),
            mut pending => pending.add(id, purpose, hung_up.clone()),
        };
        let sent = self.send_as(line, |post| {
            self.describe_request(post, id, method);
            post.headers.extend_from_slice(headers);
            post.hung_up = hung_up;
            post.order = if is_standing {
                Order::Setting
            } else {
                Order::Any
            };
        });
        sent.inspect_err(|error| self.pending().resolve(id, Err(error.clone())))?;
        Ok(Reply {
            connection: self.clone(),
            id,
            response,
        })
    }

    /// Sends a setting, whose response is of no interest.
    pub(crate) fn tell(&self, method: &str, params: &serde_json::Value) {
        self.send_unawaited(method, params, Order::Setting);
    }

    /// Has the server say something, if it can.
    pub(crate) fn ping(&self) {
        match self.era {
            Era::Handshake => self.send_unawaited("ping", &json!({}), Order::Any),
            Era::Sessionless => {
                self.send_unawaited("server/discover", &json!({"_meta": own_meta()}), Order::Any)
            }
        }
    }

    fn send_unawaited(&self, method: &str, params: &serde_json::Value, order: Order) {
        let id = RelayId::fresh();
        let line = Line::request(&json(&id), method, Some(&json(params)));
        self.send_or_skip(line, |post| {
            self.describe_request(post, id, method);
            post.order = order;
        });
    }

    pub(crate) fn respond(&self, id: &RawValue, outcome: &Outcome) {
        self.pending().server_requests.remove(id.get());
        self.send_or_skip(Line::response(id, outcome), |_| {});
    }

    pub(crate) fn cancel(&self, id: RelayId, reason: &str) {
        if self.is_remote() && self.era == Era::Sessionless {
            return self.pending().hang_up(id);
        }
        let params = json(&json!({"requestId": id, "reason": reason}));
        let line = Line::notification("notifications/cancelled", Some(&params));
        self.send_or_skip(line, |_| {});
    }

    pub(crate) fn abandon(&self, id: RelayId, error: UpstreamError) {
        let until = Instant::now() + self.limits.call_timeout;
        self.pending().abandon(id, until, error);
    }
}

/// Dropping it makes a late response vanish.
pub(crate) struct Reply {
    connection: Arc<Connection>,
    pub id: RelayId,
    response: oneshot::Receiver<Response>,
}

impl Reply {
    /// Safe to cancel and to call again, until it has returned.
    pub(crate) async fn wait(&mut self) -> Response {
        (&mut self.response)
            .await
            .unwrap_or(Err(UpstreamError::Gone))
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.connection.abandon(self.id, UpstreamError::Gone);
    }
}
