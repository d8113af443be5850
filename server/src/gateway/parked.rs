//! Calls that wait for a sessionless client's retry. The client gets a random handle in place of
//! the child's state, and its retry is handed over to the task of the call.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Gateway;
use super::error::Refusal;
use super::exchange::Exchange;
use super::request::{Method, Request};
use crate::jsonrpc::Object;
use crate::types::ids::SessionId;
use crate::types::protocol::Era;
use crate::types::quota::{Claim, Fairness, Quota};

const MAX_PARKED: usize = 1024;
const HANDLE_LIFETIME: Duration = Duration::from_secs(600);
/// Longer arguments must come again byte for byte. Shorter ones may be written another way.
const MAX_REPARSED_BYTES: usize = 8 << 10;

/// The calls that wait for a retry, by handle.
pub(super) struct Parked {
    calls: Mutex<HashMap<String, ParkedCall>>,
    slots: Arc<Quota>,
}

struct ParkedCall {
    session: SessionId,
    request: Arc<Request>,
    retry: oneshot::Sender<Exchange>,
}

impl Parked {
    pub(crate) fn new(fairness: &Fairness) -> Self {
        Self {
            calls: Mutex::default(),
            slots: Quota::of_slots(MAX_PARKED, fairness),
        }
    }
}

/// Good for one retry, and until it is dropped.
pub(super) struct Handle {
    gateway: Arc<Gateway>,
    pub text: String,
    retry: oneshot::Receiver<Exchange>,
    _slot: Claim,
}

impl Handle {
    /// `None` if the client does not come back in time.
    pub(super) async fn retry(mut self, exchange: &Exchange) -> Option<Exchange> {
        let retry = tokio::select! {
            retry = &mut self.retry => retry.ok(),
            () = tokio::time::sleep(HANDLE_LIFETIME.min(exchange.gateway.settings.call_timeout)) => None,
            () = exchange.session.ended.cancelled() => None,
            () = exchange.gateway.stopping.cancelled() => None,
        };
        self.retry.close();
        retry.or_else(|| self.retry.try_recv().ok())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.gateway.parked.calls.lock().remove(&self.text);
    }
}

/// Gives a retry to the call that waits for it. Any other request goes on, or is refused.
pub(super) fn hand_over(exchange: Exchange) -> ControlFlow<(), (Exchange, Result<(), Refusal>)> {
    let request = exchange.request.clone();
    let is_retry =
        exchange.session.era() == Era::Sessionless && request.method.is_some_and(Method::may_ask);
    let Some(state) = request.state.as_deref().filter(|_| is_retry) else {
        return ControlFlow::Continue((exchange, Ok(())));
    };
    let refused = |exchange, cause: &str| {
        ControlFlow::Continue((exchange, Err(Refusal::InvalidParams(cause.to_owned()))))
    };
    let answers = request.responses.as_deref().map(Object::from_json);
    let are_objects = |answers: Object| {
        answers
            .into_members()
            .iter()
            .all(|(_, it)| it.get().starts_with('{'))
    };
    if answers.is_some_and(|answers| !answers.is_some_and(are_objects)) {
        return refused(exchange, "`inputResponses` must map keys to objects");
    }
    let handle: String = serde_json::from_str(state.get()).unwrap_or_default();
    let gateway = exchange.gateway.clone();
    // Sent under the lock, so that a handle which lapses now either gets this retry or none.
    let mut calls = gateway.parked.calls.lock();
    let fits = |parked: &ParkedCall| {
        parked.session == *exchange.session.id() && repeats(&request, &parked.request)
    };
    let parked = calls
        .get(&handle)
        .is_some_and(fits)
        .then(|| calls.remove(&handle));
    let unclaimed = match parked.flatten() {
        Some(parked) => parked.retry.send(exchange).err(),
        None => Some(exchange),
    };
    match unclaimed {
        None => ControlFlow::Break(()),
        Some(exchange) => refused(
            exchange,
            "`requestState` is unknown, used up or too old, or is for another request",
        ),
    }
}

fn repeats(retry: &Request, first: &Request) -> bool {
    let (sent, original) = (retry.arguments(), first.arguments());
    let value = |text: &str| {
        (text.len() <= MAX_REPARSED_BYTES).then(|| text.parse::<serde_json::Value>().ok())?
    };
    (retry.method, &retry.target) == (first.method, &first.target)
        && (sent.get() == original.get()
            || value(sent.get()).is_some_and(|it| Some(it) == value(original.get())))
}

pub(super) fn park(exchange: &Exchange) -> Result<Handle, Refusal> {
    let parked = &exchange.gateway.parked;
    let slot = parked.slots.share(exchange.caller.principal()).claim(1);
    let _slot = slot.map_err(|full| {
        Refusal::Denied(format!("{full} calls that wait for their client's input"))
    })?;
    let (text, (sender, retry)) = (hex::encode(rand::random::<[u8; 32]>()), oneshot::channel());
    let call = ParkedCall {
        session: exchange.session.id().clone(),
        request: exchange.request.clone(),
        retry: sender,
    };
    parked.calls.lock().insert(text.clone(), call);
    Ok(Handle {
        gateway: exchange.gateway.clone(),
        text,
        retry,
        _slot,
    })
}
