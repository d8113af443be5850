//! A call: one request of a client's, and the retries that carry its input.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::CallError;
use crate::inbound::Inbound;
use crate::member::Member;
use crate::server_requests::Asker;
use crate::session::ParentCall;
use crate::trace::CallTrace;
use crate::translate;
use chio_policy::{Denial, Policy};
use chio_receipt::{Approval, GrantUse, Trial};
use chio_trust::audit::CallRow;
use chio_types::caller::CallerFacts;
use chio_types::guard::Ruling;
use chio_types::ids::{CallId, Principal, RelayId};
use chio_types::jsonrpc::{Object, Outcome};
use chio_types::protocol::Era;
use chio_types::request::Request;
use chio_types::traces::TraceContext;
use chio_upstream::{Client, Requester, Slot, Tag};

/// How far a call has come. That decides what its receipt says, if it ends there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Nothing is written down.
    Received,
    /// Written down and uncharged, for an operator's decision.
    Held,
    /// Written down and charged. No server has seen it.
    Charged,
    /// The server may have seen it.
    Sent,
}

/// The verdict of the policy in force, and that of its trial.
pub(super) struct Comparison {
    pub in_force: Ruling,
    pub draft: Trial,
    /// Whether the call has counted against the draft's budget.
    pub is_charged: bool,
}

pub(super) struct Call {
    pub member: Member,
    /// The request that the client waits on now.
    pub inbound: Inbound,
    pub id: CallId,
    pub state: State,
    pub row: CallRow,
    pub trace: CallTrace,
    /// The policy that last judged the call, and the grant that it is counted under.
    pub policy: Arc<Policy>,
    pub grant: Option<GrantUse>,
    /// Tells of a revocation, a block or a reload since then.
    pub changes: watch::Receiver<()>,
    /// What the policy read of the caller.
    pub facts: Arc<CallerFacts>,
    /// What an operator was asked to confirm.
    pub held_for: Option<Box<Denial>>,
    pub approval: Option<Approval>,
    pub trial: Option<Comparison>,
    /// `None` until the call has stood still for its client's input.
    pub round: Option<u32>,
    pub masked_secrets: usize,
    pub began: Instant,
    pub in_server: Duration,
    /// The time that neither the edge nor the server took.
    pub waited: Duration,
    /// Keeps the session's own connection open, should the session end first.
    pub slot: Arc<Slot>,
    tag: RelayId,
}

impl Call {
    pub(super) fn new(member: Member, policy: Arc<Policy>, mut inbound: Inbound) -> Self {
        Self {
            id: CallId::fresh(),
            state: State::Received,
            row: CallRow::default(),
            trace: std::mem::take(&mut inbound.trace),
            policy,
            grant: None,
            changes: member.gateway.review.subscribe(),
            facts: member
                .gateway
                .servers
                .callers
                .facts_of(&inbound.caller)
                .into(),
            held_for: None,
            approval: None,
            trial: None,
            round: None,
            masked_secrets: 0,
            began: Instant::now(),
            in_server: Duration::ZERO,
            waited: Duration::ZERO,
            slot: member.slot(),
            tag: inbound.id,
            member,
            inbound,
        }
    }

    /// The client may have refreshed its token during a wait.
    pub(super) fn refresh_caller(&mut self) {
        if let Some(caller) = self.member.session.caller() {
            self.inbound.caller = caller;
        }
    }

    pub(super) fn as_parent(&self) -> Option<ParentCall> {
        let (id, tool) = (self.id.clone(), self.request().tool()?.to_owned());
        Some(ParentCall { id, tool })
    }

    pub(super) fn asker(&self) -> Asker {
        let (
            Member {
                server, session, ..
            },
            caller,
        ) = (&self.member, &self.inbound.caller);
        Asker {
            member: self.member.clone(),
            caller: caller.clone(),
            // The call may have run long enough for a reload.
            policy: (server.policy_for(caller)).unwrap_or_else(|| self.policy.clone()),
            parent: self.as_parent(),
            declared: match &self.request().client.capabilities {
                Some(declared) if session.is_sessionless() => declared.clone(),
                _ => session.declared_in_handshake(),
            },
        }
    }

    /// What the client is told of `error`, in the words of `message`.
    pub(super) fn told(&self, error: &CallError, message: &str) -> Outcome {
        translate::own_response(
            error.outcome(message, self.request(), self.era()),
            self.era(),
        )
    }

    pub(super) async fn reply(&mut self, outcome: Outcome) {
        let Member {
            gateway, session, ..
        } = &self.member;
        self.inbound.reply(&gateway.ledger, session, outcome).await;
    }
}

impl Requester for Call {
    fn request(&self) -> &Arc<Request> {
        &self.inbound.request
    }

    fn tag(&self) -> Tag {
        Tag {
            session: self.member.session.id().clone(),
            call: self.tag,
            is_inferred: false,
        }
    }

    fn principal(&self) -> &Principal {
        self.inbound.caller.principal()
    }

    fn era(&self) -> Era {
        self.member.session.era()
    }

    fn trace_context(&self) -> Option<&TraceContext> {
        self.trace.context()
    }

    fn client(&self) -> Client {
        let (session, request) = (&self.member.session, self.request());
        let (info, log_level) = match self.era() {
            Era::Sessionless => (request.client.info.clone(), request.log_level()),
            Era::Handshake => {
                let initialize = Object::from_json(&session.initialize);
                let info = initialize.and_then(|mut it| it.take("clientInfo"));
                (info, Some(session.log_level().unwrap_or_default()))
            }
        };
        Client {
            info,
            capabilities: self.asker().usable_capabilities(),
            log_level,
        }
    }
}
