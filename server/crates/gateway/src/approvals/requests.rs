//! All requests, and who is told of them.

use std::collections::BTreeMap;

use super::request::{Decision, Notice, Progress, Request};

/// It is called under a lock, so it must not wait.
pub type Listener = Box<dyn Fn(Notice<'_>) + Send + Sync>;

pub(super) struct Requests {
    /// Oldest first. A decided one stays until a call takes its decision.
    pub by_number: BTreeMap<u64, Request>,
    pub last_number: u64,
    pub listener: Listener,
}

impl Requests {
    pub(super) fn undecided(&self) -> impl Iterator<Item = &Request> {
        self.by_number.values().filter(|it| it.decision.is_none())
    }

    /// Removes the request, and returns its decision. The listener is told, unless it has heard of a
    /// denial, or of an approval that a call now uses.
    pub(super) fn end(&mut self, number: u64, ending: Progress<'_>) -> Option<Decision> {
        let request = self.by_number.remove(&number)?;
        let is_unused = request.is_unattended() || matches!(ending, Progress::Withdrawn);
        match &request.decision {
            None => (self.listener)(request.notice(ending)),
            Some(decision) if decision.is_approved && is_unused => {
                (self.listener)(request.notice(Progress::Withdrawn));
            }
            Some(_) => {}
        }
        request.decision
    }
}
