//! One request on its way to the child and back: ids, progress, cancellation and the deadline.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

use super::hosting::{self, Link};
use crate::app::Edge;
use crate::jsonrpc::{Json, Line, Object, Outcome, json};
use crate::session::{Event, Session};
use crate::types::ids::CallId;
use crate::upstream::child::{ChildError, RelayId, Reply};

/// A child need not answer a cancelled request, so a shared one is given this long to drop it
/// before the next session's turn.
const SHARED_WIND_DOWN: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Interrupted {
    #[error("cancelled by client: {0}")]
    Cancelled(String),
    #[error("the MCP server did not answer within {0} s (--call-timeout)")]
    TimedOut(u64),
    #[error("the session ended before the request was sent")]
    SessionEnded,
    #[error(transparent)]
    Child(#[from] ChildError),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cancellation<'a> {
    request_id: RelayId,
    reason: &'a str,
}

pub struct Exchange {
    pub edge: Arc<Edge>,
    pub session: Arc<Session>,
    id: RelayId,
    cancelled: oneshot::Receiver<String>,
    slot: OwnedSemaphorePermit,
}

impl Exchange {
    pub fn new(
        edge: Arc<Edge>,
        session: Arc<Session>,
        id: RelayId,
        cancelled: oneshot::Receiver<String>,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            edge,
            session,
            id,
            cancelled,
            slot,
        }
    }

    /// Waits for the child to start, or for the session's turn on it.
    pub async fn await_link(&mut self) -> Result<Link, Interrupted> {
        let link = tokio::select! {
            biased;
            Ok(reason) = &mut self.cancelled => return Err(Interrupted::Cancelled(reason)),
            link = Box::pin(hosting::link(&self.edge, &self.session)) => link?,
        };
        match self.session.state().has_ended() {
            true => Err(Interrupted::SessionEnded),
            false => Ok(link),
        }
    }

    /// Sends the request under the edge's own id, and waits for the child's answer.
    pub async fn ask(
        &mut self,
        link: Link,
        method: &str,
        mut params: Option<Object>,
        call: Option<CallId>,
    ) -> Result<Outcome, Interrupted> {
        let token = params
            .as_mut()
            .and_then(|params| self.swap_progress_token(params));
        self.session.streams.lock().dispatched(self.id, call, token);
        let params = params.map(|params| params.to_json());
        let mut reply = link.child.request(self.id, method, params.as_deref())?;
        drop(params);
        let deadline = self.edge.config.limits.call_timeout;
        let (interruption, reason) = tokio::select! {
            biased;
            outcome = timeout(deadline, reply.wait()) => match outcome {
                Ok(outcome) => return Ok(outcome?),
                Err(_) => (Interrupted::TimedOut(deadline.as_secs()), "timed out".to_owned()),
            },
            Ok(reason) = &mut self.cancelled => (Interrupted::Cancelled(reason.clone()), reason),
        };
        self.abandon(link, reply, &reason);
        Err(interruption)
    }

    /// Answers the client.
    pub fn finish(self, outcome: &Outcome) {
        drop(self.slot);
        self.edge.ledger.apply(&self.session, Event::Activity);
        self.session.streams.lock().finish(self.id, outcome);
        self.session.release_child_if_done();
    }

    /// Clients choose tokens that collide, so the child gets the request's id as its token.
    fn swap_progress_token(&self, params: &mut Object) -> Option<Json> {
        let mut meta = params.object("_meta")?;
        let token = meta.take("progressToken")?;
        meta.set("progressToken", json(&self.id));
        params.set("_meta", meta.to_json());
        Some(token)
    }

    fn abandon(&self, link: Link, mut reply: Reply, reason: &str) {
        let params = json(&Cancellation {
            request_id: self.id,
            reason,
        });
        let notice = Line::notification("notifications/cancelled", Some(&params));
        if let Err(error) = link.child.send(notice) {
            tracing::debug!(%error, "a cancellation did not reach the child");
        }
        if let Some(turn) = link.turn {
            let (edge, id) = (self.edge.clone(), self.id);
            tokio::spawn(async move {
                if timeout(SHARED_WIND_DOWN, reply.wait()).await.is_err()
                    && let Some(shared) = &edge.shared
                {
                    let ended = timeout(edge.config.limits.call_timeout, reply.wait());
                    shared.stray(id, turn, ended).await;
                }
            });
        }
    }
}
