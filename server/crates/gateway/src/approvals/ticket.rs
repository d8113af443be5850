//! A call's hold on a request, and what is left of it once the call's client has gone.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::request::{Attendant, Decision, Progress, Request};
use super::requests::Requests;
use chio_types::ids::ApprovalId;
use chio_types::quota::Claim;

/// To drop it withdraws the request.
pub(crate) struct Ticket {
    pub id: ApprovalId,
    pub deadline: Instant,
    decided: Arc<Notify>,
    requests: Arc<Mutex<Requests>>,
    /// `None` once the request has ended or been left.
    number: Option<u64>,
}

/// A request that waits for a retry.
pub(crate) struct Left {
    pub deadline: Instant,
    /// Set when a retry has joined it.
    pub joined: CancellationToken,
    requests: Arc<Mutex<Requests>>,
    number: u64,
}

impl Ticket {
    pub(super) fn attend(
        requests: &Arc<Mutex<Requests>>,
        number: u64,
        request: &mut Request,
    ) -> Self {
        let decided = Arc::new(Notify::new());
        if request.decision.is_some() {
            decided.notify_one();
        }
        request.attendant = Attendant::Call(decided.clone());
        Self {
            id: request.call.id.clone(),
            deadline: request.deadline,
            decided,
            requests: requests.clone(),
            number: Some(number),
        }
    }

    pub(crate) async fn decided(&self) {
        self.decided.notified().await;
    }

    /// Ends the request. With no decision, it has timed out.
    pub(crate) fn take_decision(mut self) -> Option<Decision> {
        self.end(Progress::TimedOut)
    }

    fn end(&mut self, ending: Progress<'_>) -> Option<Decision> {
        let number = self.number.take()?;
        self.requests.lock().end(number, ending)
    }

    /// Keeps the request for a retry, unless that has come already and has a request of its own.
    pub(crate) fn leave(mut self, memory: Vec<Claim>) -> Option<Left> {
        let (number, mut requests) = (self.number.take()?, self.requests.lock());
        let this = requests.by_number.get(&number)?;
        let is_its_retry =
            |it: &Request| it.fingerprint == this.fingerprint && it.call.id != this.call.id;
        if this.decision.is_none() && requests.undecided().any(is_its_retry) {
            requests.end(number, Progress::Withdrawn);
            return None;
        }
        let joined = CancellationToken::new();
        requests.by_number.get_mut(&number)?.attendant = Attendant::Nobody {
            _joined: joined.clone().drop_guard(),
            _memory: memory,
        };
        Some(Left {
            deadline: self.deadline,
            joined,
            requests: self.requests.clone(),
            number,
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.end(Progress::Withdrawn);
    }
}

impl Left {
    /// Does nothing if a retry has joined the request.
    pub(crate) fn end(&self, ending: Progress<'_>) {
        let mut requests = self.requests.lock();
        if !self.joined.is_cancelled() {
            requests.end(self.number, ending);
        }
    }
}
