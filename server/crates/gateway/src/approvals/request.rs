//! One request for an approval.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::origin::Origin;
use chio_policy::Denial;
use chio_receipt::{IsSecret, without_secrets};
use chio_types::api::approvals::HeldCall;
use chio_types::clock::UnixSeconds;
use chio_types::ids::ApprovalId;
use chio_types::jsonrpc::{json, normal_form};
use chio_types::quota::Claim;

pub struct Decision {
    pub is_approved: bool,
    /// The operator's name.
    pub by: String,
    pub reason: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Waiting,
    Decided(&'a Decision),
    TimedOut,
    /// It has ended with its caller's rights, its session or the edge, or an equal request has replaced it.
    Withdrawn,
}

/// What the listener is told: that a request waits, how it ended, and if its approval ended unused.
pub struct Notice<'a> {
    pub call: &'a HeldCall,
    pub caller_name: &'a str,
    pub client_has_gone: bool,
    pub progress: Progress<'a>,
}

pub(crate) struct Arguments {
    exact: Arc<RawValue>,
    without_secrets: Arc<RawValue>,
    digest: [u8; 32],
}

impl Arguments {
    pub(crate) fn read(exact: Arc<RawValue>, is_secret: IsSecret) -> Self {
        Self {
            without_secrets: without_secrets(&exact, is_secret).into(),
            digest: Sha256::digest(normal_form(&exact).as_bytes()).into(),
            exact,
        }
    }
}

/// What an operator is asked to allow.
pub(crate) struct Asked {
    tool: String,
    arguments: Arguments,
    pub(super) denial: Denial,
    patience: Duration,
    /// Equal for a call and its retry.
    pub(super) fingerprint: [u8; 32],
}

impl Asked {
    pub(crate) fn new(
        origin: &Origin,
        tool: &str,
        arguments: Arguments,
        denial: &Denial,
        patience: Duration,
    ) -> Self {
        let call = json(&(
            origin.caller.principal(),
            &origin.server.name,
            tool,
            arguments.digest,
        ));
        Self {
            tool: tool.to_owned(),
            arguments,
            denial: denial.clone(),
            patience,
            fingerprint: Sha256::digest(call.get()).into(),
        }
    }
}

pub(super) enum Attendant {
    /// A call waits, and is woken by the decision.
    Call(Arc<Notify>),
    /// Its client has gone. Its arguments still count as its caller's memory.
    Nobody {
        _joined: DropGuard,
        _memory: Vec<Claim>,
    },
}

pub(super) struct Request {
    pub call: HeldCall,
    without_secrets: Arc<RawValue>,
    pub fingerprint: [u8; 32],
    /// Why the call was held, as its approver is told.
    pub denial: Denial,
    pub origin: Origin,
    pub deadline: Instant,
    pub decision: Option<Decision>,
    pub attendant: Attendant,
    _place: Claim,
}

impl Request {
    pub(super) fn new(place: Claim, asked: Asked, origin: Origin) -> Self {
        let held_at = UnixSeconds::now();
        Self {
            call: HeldCall {
                approved_by: None,
                approvers: Default::default(),
                arguments: asked.arguments.exact,
                client_gone: false,
                email: origin.caller.email().map(str::to_owned),
                expires_at: held_at.plus(asked.patience.as_secs()),
                held_at,
                id: ApprovalId::random(),
                principal: origin.caller.principal().clone(),
                reason: asked.denial.cause().to_owned(),
                refusal: None,
                server: origin.server.name.clone(),
                tool: asked.tool,
            },
            without_secrets: asked.arguments.without_secrets,
            fingerprint: asked.fingerprint,
            denial: asked.denial,
            origin,
            deadline: Instant::now() + asked.patience,
            decision: None,
            attendant: Attendant::Call(Arc::default()),
            _place: place,
        }
    }

    pub(super) fn is_unattended(&self) -> bool {
        matches!(self.attendant, Attendant::Nobody { .. })
    }

    /// The operator whose approval waits for a retry.
    pub(super) fn approved_by(&self) -> Option<&str> {
        let decision = self.decision.as_ref().filter(|_| self.is_unattended())?;
        decision.is_approved.then_some(&decision.by)
    }

    /// Of several decisions one counts, but a denial can take back an approval that is still unused.
    pub(super) fn takes(&self, id: &ApprovalId, is_approved: bool) -> bool {
        self.call.id == *id
            && (self.decision.is_none() || !is_approved && self.approved_by().is_some())
    }

    pub(super) fn notice<'a>(&'a self, progress: Progress<'a>) -> Notice<'a> {
        Notice {
            call: &self.call,
            caller_name: &self.origin.caller_name,
            client_has_gone: self.is_unattended(),
            progress,
        }
    }

    pub(super) fn shown_to(&self, operator: &str, has_the_role: bool) -> HeldCall {
        let refusal = self.origin.lets_decide(operator).err();
        let may_decide = has_the_role && refusal.is_none();
        HeldCall {
            approved_by: self.approved_by().map(str::to_owned),
            approvers: self.origin.approvers(),
            arguments: if may_decide {
                &self.call.arguments
            } else {
                &self.without_secrets
            }
            .clone(),
            client_gone: self.is_unattended(),
            refusal: refusal.map(|it| it.to_string()),
            ..self.call.clone()
        }
    }
}
