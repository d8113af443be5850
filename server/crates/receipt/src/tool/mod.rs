//! The receipt of one tool call, or of one read of a resource or a prompt.
//! Every struct that is signed declares its fields in key order.

mod signing;

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::arguments::{Action, Cause, KeptArguments, Replacement};
use super::canonical::sha256;
use super::content::{Content, HashedAs};
use super::{IsSecret, Kind, Redactor};
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixSeconds;
use chio_types::guard::Ruling;
use chio_types::ids::{CallId, CapabilityId, Principal, SessionId};
use chio_types::keys::PublicKey;

pub(crate) const MEDIATED_READ: &str = "mediated_read";
/// The `guard` of a refusal that came from the edge itself, not from a rule of the policy.
const KERNEL: &str = "kernel";
const MAX_CLIENT_BYTES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub struct GrantUse {
    pub capability: CapabilityId,
    pub issuer: PublicKey,
    pub subject: PublicKey,
    pub index: u32,
    pub max_invocations: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallKind {
    #[default]
    Tool,
    /// Of a resource or a prompt. It is never charged.
    Read,
}

impl From<CallKind> for Kind {
    fn from(kind: CallKind) -> Self {
        match kind {
            CallKind::Tool => Self::Tool,
            CallKind::Read => Self::Read,
        }
    }
}

/// An operator's decision on a call that was held.
#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    pub by: String,
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// What a trial policy would have decided, where that differs from the policy in force.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guard: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub verdict: Ruling,
}

/// Where a call came from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The name that the client gives itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

#[derive(Clone)]
pub struct Call<'a> {
    pub kind: CallKind,
    pub id: CallId,
    pub session: Option<SessionId>,
    pub principal: Principal,
    pub caller: Arc<CallerFacts>,
    pub source: &'a Source,
    pub tenant: Option<&'a str>,
    pub server: &'a str,
    /// The tool's name, or the method of a read.
    pub name: &'a str,
    /// At most 120 deep, so that a list of receipts can still be parsed.
    pub arguments: Option<Cow<'a, RawValue>>,
    pub is_secret: IsSecret,
    pub policy_hash: &'a str,
    pub grant: Option<GrantUse>,
    pub approval: Option<Approval>,
    pub trial: Option<Trial>,
    /// How many rounds it has had, if its server asked for input.
    pub round: Option<u32>,
}

pub enum CallOutcome<'a> {
    Allowed {
        result: &'a RawValue,
        is_error: bool,
        masked_secrets: usize,
    },
    Cancelled {
        reason: &'a str,
    },
    Incomplete {
        reason: &'a str,
    },
}

/// What a receipt will say of a call. This is the stored form of a pending call.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallRecord {
    #[serde(default)]
    kind: CallKind,
    id: CallId,
    session: Option<SessionId>,
    principal: Principal,
    caller: Option<Arc<CallerFacts>>,
    #[serde(default)]
    source: Source,
    tenant: Option<String>,
    tool_server: String,
    tool_name: String,
    action: Action,
    /// Format 1 replaced the arguments as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<Cause>,
    #[serde(default)]
    replaced: Vec<Replacement>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    numbers_rounded: bool,
    policy_hash: String,
    grant: Option<GrantUse>,
    approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
    pub round: Option<u32>,
    started_at: UnixSeconds,
    /// Whether it waits for an operator, and so has not been sent.
    #[serde(default)]
    pub held: bool,
}

#[derive(Clone, Serialize)]
struct Decision {
    #[serde(skip_serializing_if = "Option::is_none")]
    guard: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    verdict: &'static str,
}

#[derive(Clone)]
pub struct ToolDraft {
    call: CallRecord,
    decision: Decision,
    content_hash: String,
    hashed_as: Option<HashedAs>,
    is_error: Option<bool>,
    masked_secrets: Option<usize>,
}

impl CallRecord {
    pub fn new(call: Call<'_>, kept: KeptArguments, redactor: &Redactor, now: UnixSeconds) -> Self {
        let KeptArguments {
            action,
            replaced,
            numbers_rounded,
        } = kept;
        let client = call.source.client.as_deref().map(|name| {
            let mut name = redactor.text(name);
            name.truncate(name.floor_char_boundary(MAX_CLIENT_BYTES));
            name
        });
        let mut record = Self {
            kind: call.kind,
            id: call.id,
            session: call.session,
            principal: call.principal,
            caller: Some(call.caller),
            source: Source {
                address: call.source.address,
                client,
                trace_id: call.source.trace_id.clone(),
            },
            tenant: call.tenant.map(str::to_owned),
            tool_server: call.server.to_owned(),
            tool_name: redactor.text(call.name),
            action,
            omitted: None,
            replaced,
            numbers_rounded,
            policy_hash: call.policy_hash.to_owned(),
            grant: call.grant,
            approval: call.approval.map(|approval| Approval {
                reason: approval.reason.map(|reason| redactor.text(&reason)),
                ..approval
            }),
            trial: None,
            round: call.round,
            started_at: now,
            held: false,
        };
        record.set_trial(call.trial, redactor);
        record
    }

    pub fn set_trial(&mut self, trial: Option<Trial>, redactor: &Redactor) {
        self.trial = trial.map(|trial| Trial {
            reason: trial.reason.map(|reason| redactor.text(&reason)),
            ..trial
        });
    }

    pub fn allowed(self, content: Content, is_error: bool, masked_secrets: usize) -> ToolDraft {
        ToolDraft {
            is_error: (self.kind == CallKind::Tool).then_some(is_error),
            masked_secrets: (masked_secrets > 0).then_some(masked_secrets),
            call: self,
            decision: Decision {
                guard: None,
                reason: None,
                verdict: "allow",
            },
            content_hash: content.hash,
            hashed_as: content.hashed_as,
        }
    }

    pub fn cancelled(self, reason: &str) -> ToolDraft {
        self.without_result("cancelled", None, reason)
    }

    pub fn incomplete(self, reason: &str) -> ToolDraft {
        self.without_result("incomplete", None, reason)
    }

    pub fn refused_by(self, guard: &str, reason: &str) -> ToolDraft {
        self.without_result("deny", Some(guard), reason)
    }

    pub fn refused(self, reason: &str) -> ToolDraft {
        self.refused_by(KERNEL, reason)
    }

    fn without_result(self, verdict: &'static str, guard: Option<&str>, reason: &str) -> ToolDraft {
        ToolDraft {
            call: self,
            decision: Decision {
                guard: guard.map(str::to_owned),
                reason: Some(reason.to_owned()),
                verdict,
            },
            content_hash: sha256("null"),
            hashed_as: None,
            is_error: None,
            masked_secrets: None,
        }
    }
}

impl ToolDraft {
    pub(crate) fn kind(&self) -> Kind {
        self.call.kind.into()
    }

    pub(crate) fn argument_bytes(&self) -> usize {
        self.call.action.parameters.get().len()
    }

    /// An `allow` attests to a result that the client got, so one that was withheld is `incomplete`.
    pub(crate) fn withheld(self, reason: &str) -> Self {
        match self.decision.reason {
            None => self.call.incomplete(reason),
            Some(_) => self,
        }
    }
}
