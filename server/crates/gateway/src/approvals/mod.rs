//! The requests that wait for an operator. A request outlives a client that gives up, so that the
//! client's retry can join it.

mod origin;
mod request;
mod requests;
mod ticket;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::origin::Origin;
pub use self::origin::Refusal;
pub(crate) use self::request::{Arguments, Asked};
use self::request::{Attendant, Request};
pub use self::request::{Decision, Notice, Progress};
pub use self::requests::Listener;
use self::requests::Requests;
pub(crate) use self::ticket::{Left, Ticket};
use chio_auth::Authenticator;
use chio_types::api::approvals::{ApprovalList, HeldCall};
use chio_types::ids::{ApprovalId, Principal};
use chio_types::quota::{Claim, Exhausted, Fairness, Quota};

pub struct Approvals {
    places: Arc<Quota>,
    requests: Arc<Mutex<Requests>>,
}

impl Approvals {
    pub fn new(limit: usize, fairness: &Fairness, listener: Option<Listener>) -> Self {
        Self {
            places: Quota::of_slots(limit, fairness),
            requests: Arc::new(Mutex::new(Requests {
                by_number: Default::default(),
                last_number: 0,
                listener: listener.unwrap_or_else(|| Box::new(|_| {})),
            })),
        }
    }

    pub(crate) fn reserve(&self, principal: &Principal) -> Result<Claim, Exhausted> {
        self.places.share(principal).claim(1)
    }

    /// Lists a new request.
    pub(crate) fn open(&self, place: Claim, asked: Asked, origin: Origin) -> Ticket {
        let mut request = Request::new(place, asked, origin);
        let HeldCall {
            id,
            principal,
            server,
            tool,
            ..
        } = &request.call;
        tracing::info!(approval = %id, principal = ?principal.as_str(), %server, ?tool, "a call waits for approval");
        let mut requests = self.requests.lock();
        (requests.listener)(request.notice(Progress::Waiting));
        requests.last_number += 1;
        let number = requests.last_number;
        let ticket = Ticket::attend(&self.requests, number, &mut request);
        requests.by_number.insert(number, request);
        ticket
    }

    /// Takes over a request for the same call whose client has gone. It comes with the origin that it had.
    /// If the policy now asks more than that request says, the request ends.
    pub(crate) fn join(&self, asked: &Asked, origin: &Origin) -> Option<(Ticket, Origin)> {
        let mut requests = self.requests.lock();
        let mut all = requests.by_number.iter_mut();
        let (number, request) =
            all.find(|(_, it)| it.is_unattended() && it.fingerprint == asked.fingerprint)?;
        if !asked.denial.asks_no_more_than(&request.denial) {
            let number = *number;
            requests.end(number, Progress::Withdrawn);
            return None;
        }
        let before = std::mem::replace(&mut request.origin, origin.clone());
        request.origin.own_names.extend(before.own_names.clone());
        Some((Ticket::attend(&self.requests, *number, request), before))
    }

    /// Oldest first, as `operator` may see them. Only one who may decide a call sees its secrets.
    pub fn list(&self, operator: &str, has_the_role: bool) -> ApprovalList {
        let requests = self.requests.lock();
        let shown = |it: &Request| it.shown_to(operator, has_the_role);
        let approved = requests
            .by_number
            .values()
            .filter(|it| it.approved_by().is_some());
        ApprovalList {
            approvals: requests.undecided().map(shown).collect(),
            approved: approved.map(shown).collect(),
        }
    }

    /// Ends each unused approval whose operator may no longer give one.
    pub(crate) fn review(&self, auth: &Authenticator) {
        let requests = &mut *self.requests.lock();
        let has_lapsed = |it: &Request| {
            let may_not = |by| !auth.has_an_approver(by) || it.origin.lets_decide(by).is_err();
            it.approved_by().is_some_and(may_not)
        };
        let lapsed = requests.by_number.iter().filter(|(_, it)| has_lapsed(it));
        for number in Vec::from_iter(lapsed.map(|(number, _)| *number)) {
            requests.end(number, Progress::Withdrawn);
        }
    }

    pub fn count(&self) -> usize {
        self.requests.lock().undecided().count()
    }

    /// The call, if it can take this decision.
    pub fn find(&self, id: &ApprovalId, decision: &Decision) -> Result<HeldCall, Refusal> {
        let requests = self.requests.lock();
        let request = requests
            .by_number
            .values()
            .find(|it| it.takes(id, decision.is_approved));
        let request = request.ok_or(Refusal::NotWaiting)?;
        request
            .origin
            .lets_decide(&decision.by)
            .map(|()| request.call.clone())
    }

    pub fn decide(&self, id: &ApprovalId, decision: Decision) -> Result<(), Refusal> {
        let requests = &mut *self.requests.lock();
        let mut all = requests.by_number.values_mut();
        let request = all.find(|it| it.takes(id, decision.is_approved));
        let request = request.ok_or(Refusal::NotWaiting)?;
        request.origin.lets_decide(&decision.by)?;
        (requests.listener)(request.notice(Progress::Decided(&decision)));
        request.decision = Some(decision);
        if let Attendant::Call(decided) = &request.attendant {
            decided.notify_one();
        }
        Ok(())
    }
}
