//! Keeps every reply of a play as it came, for the comparison of two builds.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::transcript::Message;
use super::{Context, lock, now_millis};
use crate::contract::Operation;
use crate::observed::{Masker, Received, Replies, settle};
use crate::record::MASKED;

/// Of one request. After these, only the first reply with each further status is kept.
const KEPT_REPEATS: usize = 24;
/// Of all the bodies of a play. Past it, a reply keeps its status and headers.
const KEPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Observer {
    exchanges: Vec<Observation>,
    /// The statuses that were kept for each request.
    repeats: HashMap<String, Vec<u16>>,
    sessions: Vec<(SocketAddr, String)>,
    facts: Vec<(String, Value)>,
    bytes: usize,
    /// Each request in flight holds a clone.
    in_flight: Arc<()>,
    is_racing: bool,
}

struct Observation {
    edge: SocketAddr,
    request: String,
    route: String,
    /// `None` until its reader has let go, and once it is forgotten.
    received: Option<Received>,
}

/// A reply's place in the order in which the replies began.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

impl Context {
    /// Says that replies depend on timing, or on chance, from here on, so two builds are not compared by them.
    pub(crate) fn race(&self) {
        lock(&self.watch().observer).is_racing = true;
    }

    /// Awaits the head of a reply. Two requests that await theirs at once are a race.
    pub(super) async fn in_flight<T>(
        &self,
        is_held_open: bool,
        head: impl Future<Output = T>,
    ) -> T {
        if is_held_open {
            return head.await;
        }
        let in_flight = lock(&self.watch().observer).in_flight.clone();
        if Arc::strong_count(&in_flight) > 2 {
            self.race();
        }
        head.await
    }

    /// Leaves out the last reply to this request: how often a poll is answered depends on timing.
    pub(crate) fn forget_last_reply(&self, label: &str) {
        let (request, mut observer) = (self.at_this_step(label), lock(&self.watch().observer));
        let mut kept = observer.exchanges.iter_mut().rev();
        if let Some(last) = kept.find(|it| it.request == request)
            && last.received.take().is_some()
        {
            observer.repeats.get_mut(&request).and_then(Vec::pop);
        }
    }

    /// Keeps something that a play has worked out, and that the masks would hide.
    pub(crate) fn observe_fact(&self, subject: &str, fact: Value) {
        let fact = json!({"route": subject, "body": fact});
        (lock(&self.watch().observer).facts).push((subject.to_owned(), fact));
    }

    pub(crate) fn further_paths(&self) -> &[String] {
        &self.settings().further_paths
    }

    pub(super) fn expect_reply(
        &self,
        label: &str,
        sent: &Message,
        response: &reqwest::Response,
    ) -> Option<Slot> {
        let mut observer = lock(&self.watch().observer);
        if !self.settings().observes || observer.is_racing {
            return None;
        }
        if let Some(Ok(id)) = (response.headers().get("mcp-session-id")).map(|it| it.to_str()) {
            observer.sessions.push((sent.address, id.to_owned()));
        }
        let (mut request, status) = (self.at_this_step(label), response.status().as_u16());
        let statuses = observer.repeats.entry(request.clone()).or_default();
        if statuses.len() >= KEPT_REPEATS {
            if statuses.contains(&status) {
                return None;
            }
            request += &format!(", the first {status} of many");
        }
        statuses.push(status);
        let operation = Operation::find(sent.method.as_str(), &sent.path);
        observer.exchanges.push(Observation {
            edge: sent.address,
            route: operation.map_or_else(
                || format!("{} {}", sent.method, sent.path),
                |it| it.name.clone(),
            ),
            request,
            received: None,
        });
        Some(Slot(observer.exchanges.len() - 1))
    }

    pub(super) fn observe(&self, Slot(slot): Slot, mut received: Received) {
        let mut observer = lock(&self.watch().observer);
        observer.bytes += received.body.len();
        if observer.bytes > KEPT_BYTES {
            received.body = "[not kept, as the play's bodies are too large]".to_owned();
        }
        if let Some(exchange) = observer.exchanges.get_mut(slot) {
            exchange.received = Some(received);
        }
    }

    /// Masked only now, when all of the play's ids and secrets are known.
    pub(super) fn take_replies(&self) -> Replies {
        let observer = std::mem::take(&mut *lock(&self.watch().observer));
        if observer.exchanges.is_empty() {
            return Replies::new();
        }
        let mut masker = Masker::new(now_millis());
        for secret in self.secrets() {
            masker.alias(&secret, MASKED);
        }
        masker.alias(&self.folder().to_string_lossy(), "[folder]");
        for (edge, id) in &observer.sessions {
            masker.learn_session(*edge, id);
        }
        let mut parsed = observer.facts;
        for exchange in observer.exchanges {
            if let Some(received) = exchange.received {
                let reply = received.to_value(&exchange.route);
                masker.learn(exchange.edge, &reply["body"]);
                parsed.push((exchange.request, reply));
            }
        }
        let (masks, mut replies) = (masker.finish(), Replies::new());
        for (request, mut reply) in parsed {
            masks.value(&mut reply);
            settle(&mut reply);
            (replies.entry(masks.text(&request)).or_default()).push(reply.to_string());
        }
        replies
    }
}
