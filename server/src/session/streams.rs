//! The ways back to one client: its open requests and its GET stream.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::events::{COMMENT, CursorError, EventLog, StreamId};
use crate::jsonrpc::{Json, Line, Outcome};
use crate::types::backlog::{self, SendError};
use crate::types::ids::CallId;
use crate::upstream::child::RelayId;

/// The reply types that a request's `Accept` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepts {
    Json,
    Stream,
    Both,
}

/// How a POST is answered.
pub enum Answer {
    Json(Bytes),
    Stream(backlog::Receiver),
}

/// What the HTTP handler and the relay wait on for one request.
pub struct Opened {
    pub answer: oneshot::Receiver<Answer>,
    /// The client's reason, if it cancels.
    pub cancelled: oneshot::Receiver<String>,
}

struct OpenRequest {
    client_id: Json,
    accepts: Accepts,
    progress_token: Option<Json>,
    /// Set once the request has gone to the child as a tool call.
    call: Option<CallId>,
    cancel: Option<oneshot::Sender<String>>,
    /// Taken when the reply's type is decided.
    undecided: Option<oneshot::Sender<Answer>>,
    stream: Option<backlog::Sender>,
}

impl OpenRequest {
    fn can_stream(&self) -> bool {
        match &self.undecided {
            Some(handler) => self.accepts != Accepts::Json && !handler.is_closed(),
            None => is_open(&self.stream),
        }
    }
}

pub struct Streams {
    log: EventLog,
    requests: BTreeMap<RelayId, OpenRequest>,
    standalone: Option<backlog::Sender>,
    /// Set for good when the session ends or the edge stops.
    hung_up: bool,
    backlog_bytes: usize,
    /// Clients before 2025-11-25 fail on an event with empty data.
    primes: bool,
}

impl Streams {
    pub fn new(log: EventLog, backlog_bytes: usize, primes: bool) -> Self {
        Self {
            log,
            requests: BTreeMap::new(),
            standalone: None,
            hung_up: false,
            backlog_bytes,
            primes,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn is_listening(&self) -> bool {
        is_open(&self.standalone)
    }

    pub fn open(&mut self, id: RelayId, client_id: Json, accepts: Accepts) -> Opened {
        let (undecided, answer) = oneshot::channel();
        let (cancel, cancelled) = oneshot::channel();
        let request = OpenRequest {
            client_id,
            accepts,
            progress_token: None,
            call: None,
            cancel: Some(cancel),
            undecided: Some(undecided),
            stream: None,
        };
        self.requests.insert(id, request);
        Opened { answer, cancelled }
    }

    /// Notes what the child's messages about a request will need.
    pub fn dispatched(&mut self, id: RelayId, call: Option<CallId>, progress_token: Option<Json>) {
        if let Some(request) = self.requests.get_mut(&id) {
            (request.call, request.progress_token) = (call, progress_token);
        }
    }

    /// A child's request names no parent, so the newest tool call stands for it.
    pub fn newest_call(&self) -> Option<CallId> {
        let mut requests = self.requests.values().rev();
        requests.find_map(|request| request.call.clone())
    }

    pub fn progress_token(&self, id: RelayId) -> Option<Json> {
        self.requests.get(&id)?.progress_token.clone()
    }

    /// Cancels the newest open request that the client knows by `client_id`.
    pub fn cancel(&mut self, client_id: &RawValue, reason: String) {
        let requests = self.requests.values_mut().rev();
        let mut named = requests.filter(|request| request.client_id.get() == client_id.get());
        if let Some(cancel) = named.find_map(|request| request.cancel.take()) {
            let _ = cancel.send(reason);
        }
    }

    /// Decides on a stream for a request that is still undecided and allows one.
    pub fn start_stream(&mut self, id: RelayId) {
        let Some(request) = self.requests.get_mut(&id) else {
            return;
        };
        let accepts = request.accepts;
        let Some(handler) = request.undecided.take_if(|_| accepts != Accepts::Json) else {
            return;
        };
        let (sender, receiver) = backlog::channel(self.backlog_bytes);
        request.stream = Some(sender);
        if self.primes {
            push(
                &mut request.stream,
                self.log.append(StreamId::Request(id), ""),
            );
        } else {
            push(&mut request.stream, COMMENT.into());
        }
        let _ = handler.send(Answer::Stream(receiver));
    }

    /// Sends on one request's stream, where it can be resumed if the client has dropped it.
    pub fn send_on(&mut self, id: RelayId, line: &Line) {
        self.start_stream(id);
        match self.requests.get_mut(&id) {
            Some(request) if request.undecided.is_none() => {
                let frame = self.log.append(StreamId::Request(id), line.as_str());
                push(&mut request.stream, frame);
            }
            _ => self.send_standalone(line),
        }
    }

    /// Sends on an open POST stream, else on the GET stream. False if there is neither.
    pub fn send_with_calls(&mut self, line: &Line) -> bool {
        let open = self.requests.iter().filter(|(_, open)| open.can_stream());
        match open.max_by_key(|(id, open)| (open.call.is_some(), **id)) {
            Some((&id, _)) => self.send_on(id, line),
            None if self.is_listening() => self.send_standalone(line),
            None => return false,
        }
        true
    }

    /// Sends news that belongs to no call: on the GET stream if it can, and kept for replay if not.
    pub fn announce(&mut self, line: &Line) {
        if self.is_listening() || !self.send_with_calls(line) {
            self.send_standalone(line);
        }
    }

    pub fn send_standalone(&mut self, line: &Line) {
        let frame = self.log.append(StreamId::Standalone, line.as_str());
        push(&mut self.standalone, frame);
    }

    /// Sends the response, which ends the request.
    pub fn finish(&mut self, id: RelayId, outcome: &Outcome) {
        if self.requests.get(&id).map(|open| open.accepts) == Some(Accepts::Stream) {
            self.start_stream(id);
        }
        let Some(mut request) = self.requests.remove(&id) else {
            return;
        };
        let line = Line::response(&request.client_id, outcome);
        if let Some(handler) = request.undecided {
            let _ = handler.send(Answer::Json(line.into_body()));
        } else {
            let frame = self.log.append(StreamId::Request(id), line.as_str());
            push(&mut request.stream, frame);
        }
    }

    /// Opens the GET stream, or resumes the stream of `cursor`. Either replaces the one before it.
    pub fn listen(&mut self, cursor: Option<&str>) -> Result<backlog::Receiver, CursorError> {
        let (stream, missed) = match cursor {
            Some(cursor) => self.log.since(cursor)?,
            None => (StreamId::Standalone, Vec::new()),
        };
        let (sender, receiver) = backlog::channel(self.backlog_bytes);
        let mut sender = Some(sender);
        // One chunk, which always fits. It opens with a comment so that first bytes go at once.
        push(&mut sender, [COMMENT, &missed.concat()].concat().into());
        match stream {
            StreamId::Standalone => self.standalone = sender.filter(|_| !self.hung_up),
            StreamId::Request(id) => {
                if let Some(request) = self.requests.get_mut(&id) {
                    request.stream = sender;
                }
            }
        }
        Ok(receiver)
    }

    pub fn stop_listening(&mut self) {
        (self.standalone, self.hung_up) = (None, true);
    }
}

fn is_open(stream: &Option<backlog::Sender>) -> bool {
    stream.as_ref().is_some_and(backlog::Sender::is_open)
}

/// Ends a stream that cannot take the frame. Its client may resume with `Last-Event-ID`.
fn push(stream: &mut Option<backlog::Sender>, frame: Bytes) {
    let Some(Err(error)) = stream.as_ref().map(|sender| sender.send(frame)) else {
        return;
    };
    if error == SendError::Full {
        tracing::warn!("ended a stream that nobody reads (--max-backlog-bytes)");
    }
    *stream = None;
}
