//! The requests that a child has yet to answer, and whose they are.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::sync::oneshot;

use super::ChildError;
use crate::jsonrpc::Outcome;
use crate::types::ids::{RelayId, SessionId};
use crate::types::quota::Claim;

const MAX_ABANDONED: usize = 1024;

/// An answer, and the memory that it is counted against.
pub(crate) type Answer = Result<(Outcome, Claim), ChildError>;

struct Waiter {
    session: Option<SessionId>,
    answer: oneshot::Sender<Answer>,
}

#[derive(Default)]
pub(super) struct Requests {
    waiting: BTreeMap<RelayId, Waiter>,
    /// Nobody waits for these any more, but the child may work on them until the time given.
    abandoned: BTreeMap<RelayId, (SessionId, Instant)>,
    /// Until when the child may work on one that did not fit there.
    untracked_until: Option<Instant>,
}

impl Requests {
    pub(crate) fn add(
        &mut self,
        id: RelayId,
        session: Option<SessionId>,
    ) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        self.waiting.insert(id, Waiter { session, answer });
        answered
    }

    pub(crate) fn waiting_ids(&self) -> Vec<RelayId> {
        self.waiting.keys().copied().collect()
    }

    pub(crate) fn answer(&mut self, id: RelayId, answer: Answer) {
        self.abandoned.remove(&id);
        if let Some(waiter) = self.waiting.remove(&id) {
            let _ = waiter.answer.send(answer);
        }
    }

    /// Stops waiting, with an `error` for whoever still does.
    pub(crate) fn abandon(&mut self, id: RelayId, until: Instant, error: ChildError) {
        let Some(waiter) = self.waiting.remove(&id) else {
            return;
        };
        let _ = waiter.answer.send(Err(error));
        match waiter.session {
            Some(_) if self.abandoned.len() >= MAX_ABANDONED => self.untracked_until = Some(until),
            Some(session) => drop(self.abandoned.insert(id, (session, until))),
            None => {}
        }
    }

    /// The session that waits for the child, if the child can be working for no other.
    pub(crate) fn sole_session(&mut self) -> Option<SessionId> {
        let now = Instant::now();
        self.abandoned.retain(|_, (_, until)| *until > now);
        let mut waiting = self.waiting.values().filter_map(|it| it.session.as_ref());
        let first = waiting.next()?;
        let mut others = waiting.chain(self.abandoned.values().map(|(session, _)| session));
        let is_sole = others.all(|other| other == first)
            && self.untracked_until.is_none_or(|until| until <= now);
        is_sole.then(|| first.clone())
    }

    pub(crate) fn session_of(&self, id: RelayId) -> Option<SessionId> {
        self.waiting.get(&id)?.session.clone()
    }
}
