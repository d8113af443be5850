//! Calls that wait for a sessionless client's retry. The client gets a random handle in place of
//! the server's state, and its retry is handed over to the task of the call.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::CallError;
use crate::inbound::Inbound;
use chio_types::ids::SessionId;
use chio_types::jsonrpc::{Object, normal_form};
use chio_types::quota::{Claim, Fairness, Quota};
use chio_types::request::Request;

const MAX_WAITING: usize = 1024;

type ByHandle = Arc<Mutex<HashMap<String, Waiting>>>;

pub(crate) struct Retries {
    calls: ByHandle,
    places: Arc<Quota>,
}

struct Waiting {
    session: SessionId,
    request: Arc<Request>,
    retry: oneshot::Sender<Inbound>,
}

/// Good for one retry, and until it is dropped.
pub(crate) struct Handle {
    pub text: String,
    pub retry: oneshot::Receiver<Inbound>,
    calls: ByHandle,
    _place: Claim,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.text);
    }
}

impl Retries {
    pub(crate) fn new(fairness: &Fairness) -> Self {
        Self {
            calls: Arc::default(),
            places: Quota::of_slots(MAX_WAITING, fairness),
        }
    }

    pub(crate) fn expect(&self, session: &SessionId, first: &Inbound) -> Result<Handle, CallError> {
        let full =
            |full| CallError::Denied(format!("{full} calls that wait for their client's input"));
        let _place = self
            .places
            .share(first.caller.principal())
            .claim(1)
            .map_err(full)?;
        let (text, (sender, retry)) = (hex::encode(rand::random::<[u8; 32]>()), oneshot::channel());
        let call = Waiting {
            session: session.clone(),
            request: first.request.clone(),
            retry: sender,
        };
        self.calls.lock().insert(text.clone(), call);
        Ok(Handle {
            text,
            retry,
            calls: self.calls.clone(),
            _place,
        })
    }

    /// Gives a retry to the call that waits for it. One that fits no call comes back, with the cause.
    pub(crate) fn hand_over(
        &self,
        session: &SessionId,
        retry: Inbound,
    ) -> Option<(Inbound, &'static str)> {
        let request = retry.request.clone();
        let are_objects =
            |it: Object| (it.into_members().iter()).all(|(_, it)| it.get().starts_with('{'));
        let responses = request.responses.as_deref().map(Object::from_json);
        if responses.is_some_and(|it| !it.is_some_and(are_objects)) {
            return Some((retry, "`inputResponses` must map keys to objects"));
        }
        let state = request.state.as_deref().map_or("", |it| it.get());
        let handle: String = serde_json::from_str(state).unwrap_or_default();
        // Sent under the lock, so that a handle which lapses now either gets this retry or none.
        let mut calls = self.calls.lock();
        let fits = |call: &Waiting| call.session == *session && repeats(&request, &call.request);
        let call = (calls.get(&handle).is_some_and(fits)).then(|| calls.remove(&handle));
        let unclaimed = match call.flatten() {
            Some(call) => call.retry.send(retry).err()?,
            None => retry,
        };
        let cause =
            "`requestState` is unknown, used up or too old, or is for another request or edge";
        Some((unclaimed, cause))
    }
}

fn repeats(retry: &Request, first: &Request) -> bool {
    let (sent, original) = (retry.arguments(), first.arguments());
    (retry.method, &retry.target) == (first.method, &first.target)
        && (sent.get() == original.get() || normal_form(&sent) == normal_form(&original))
}
