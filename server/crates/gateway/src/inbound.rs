//! A request that its client waits on. A call that has rounds with a sessionless client has several.

use std::sync::Arc;

use futures_util::future::Shared;
use tokio::sync::oneshot;

use crate::error::CallError;
use crate::session::{Event, Ledger, Session};
use crate::trace::CallTrace;
use chio_auth::Credential;
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Line, Outcome};
use chio_types::offload::offload;
use chio_types::quota::Claim;
use chio_types::request::Request;

pub(crate) struct Inbound {
    /// Its name among the session's streams.
    pub id: RelayId,
    pub request: Arc<Request>,
    pub caller: Credential,
    pub cancellation: Shared<oneshot::Receiver<String>>,
    /// Its place under `--max-calls-in-flight`.
    pub place: Option<Claim>,
    pub memory: Vec<Claim>,
    /// Its call takes this over, since a retry takes the place of the rest.
    pub trace: CallTrace,
}

impl Inbound {
    /// Completes if the client cancels it.
    pub(crate) fn cancelled(&self) -> impl Future<Output = CallError> + use<> {
        let cancellation = self.cancellation.clone();
        async move {
            match cancellation.await {
                Ok(reason) => CallError::Cancelled(reason),
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Waits for `work`, unless the client cancels or the session ends.
    pub(crate) async fn unless_given_up<T>(
        &self,
        session: &Session,
        work: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            error = self.cancelled() => Err(error),
            () = session.ended.cancelled() => Err(CallError::SessionEnded),
            done = work => Ok(done),
        }
    }

    /// A member of the params that the edge itself must read.
    pub(crate) fn field<T: serde::de::DeserializeOwned>(
        &self,
        key: &str,
        flaw: &str,
    ) -> Result<T, CallError> {
        (self.request.field(key)).ok_or_else(|| CallError::InvalidParams(format!("`{key}` {flaw}")))
    }

    pub(crate) async fn reply(&mut self, ledger: &Ledger, session: &Session, outcome: Outcome) {
        let request = self.request.clone();
        let written = offload(outcome.json().get().len(), move || {
            (Line::response(&request.id, &outcome), outcome.error_code())
        });
        let (line, error_code) = written.await;
        self.place = None;
        ledger.apply(session, Event::Activity);
        session.streams.lock().finish(self.id, line, error_code);
    }
}
