//! The receipt of one tool call, or of one read of a resource or a prompt.
//! Every struct that is signed declares its fields in key order.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::arguments::{Action, Cause, KeptArguments, Replacement};
use super::canonical::{as_declared, sha256};
use super::content::{Content, HashedAs};
use super::signed::{Link, Signed, signed_text};
use super::{IsSecret, Kind, Redactor};
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixSeconds;
use chio_types::guard::Ruling;
use chio_types::ids::{CallId, CapabilityId, Principal, SessionId};
use chio_types::keys::{PublicKey, SecretKey};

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

#[derive(Serialize)]
struct Receipt<'a> {
    action: &'a Action,
    boundary_class: &'static str,
    capability_id: &'a str,
    content_hash: &'a str,
    decision: &'a Decision,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<[Evidence<'a>; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    kernel_key: PublicKey,
    metadata: Metadata<'a>,
    policy_hash: &'a str,
    receipt_kind: &'static str,
    redaction_mode: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant_id: Option<&'a str>,
    timestamp: UnixSeconds,
    tool_name: &'a str,
    tool_origin: &'static str,
    tool_server: &'a str,
    trust_level: &'static str,
}

#[derive(Serialize)]
struct Evidence<'a> {
    details: &'static str,
    guard_name: &'a str,
    verdict: bool,
}

#[derive(Serialize)]
struct Metadata<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attribution: Option<Attribution>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<&'a CallerFacts>,
    chain: &'a Link,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hashed_as: Option<HashedAs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_error: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    masked_secrets: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    numbers_rounded: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters_omitted: Option<Cause>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    parameters_replaced: &'a [Replacement],
    principal: &'a Principal,
    receipt_context: Context<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    round: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a SessionId>,
    started_at: UnixSeconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<&'a Trial>,
}

#[derive(Serialize)]
struct Attribution {
    delegation_depth: u32,
    grant_index: u32,
    issuer_key: PublicKey,
    subject_key: PublicKey,
}

#[derive(Serialize)]
struct Context<'a> {
    request_id: &'a CallId,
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

    pub(crate) fn sign(&self, key: &SecretKey, link: &Link, now: UnixSeconds) -> Signed {
        let signer = key.public();
        let mut receipt = self.body(signer, link, now);
        let body = as_declared(&receipt);
        let id = sha256(&body);
        let signature = key.sign(&signed_text(&id, &body));
        (receipt.id, receipt.signature) = (Some(id.as_str()), Some(signature.as_str()));
        let facets = [
            receipt.capability_id,
            self.call.session.as_ref().map_or("", SessionId::as_str),
            self.call.principal.as_str(),
            receipt.tool_name,
            self.decision.verdict,
            receipt.tool_server,
        ];
        Signed {
            kind: self.kind(),
            id: id.as_str().into(),
            timestamp: now,
            signer,
            chain_number: Some(link.number),
            facets: facets.map(str::to_owned).into(),
            text: as_declared(&receipt),
        }
    }

    fn body<'a>(&'a self, signer: PublicKey, link: &'a Link, now: UnixSeconds) -> Receipt<'a> {
        let (call, grant) = (&self.call, self.call.grant.as_ref());
        let rule = self.decision.guard.as_deref().filter(|it| *it != KERNEL);
        Receipt {
            action: &call.action,
            boundary_class: "prevent",
            capability_id: grant.map_or("", |grant| grant.capability.as_str()),
            content_hash: &self.content_hash,
            decision: &self.decision,
            evidence: rule.map(|guard_name| {
                let details = "action=deny; reason=guard denied request";
                [Evidence {
                    details,
                    guard_name,
                    verdict: false,
                }]
            }),
            id: None,
            kernel_key: signer,
            metadata: Metadata {
                address: call.source.address,
                approval: call.approval.as_ref(),
                attribution: grant.map(|grant| Attribution {
                    delegation_depth: 0,
                    grant_index: grant.index,
                    issuer_key: grant.issuer,
                    subject_key: grant.subject,
                }),
                caller: call.caller.as_deref(),
                chain: link,
                client: call.source.client.as_deref(),
                hashed_as: self.hashed_as,
                is_error: self.is_error,
                masked_secrets: self.masked_secrets,
                numbers_rounded: call.numbers_rounded,
                parameters_omitted: call.omitted,
                parameters_replaced: &call.replaced,
                principal: &call.principal,
                receipt_context: Context {
                    request_id: &call.id,
                },
                round: call.round,
                session_id: call.session.as_ref(),
                started_at: call.started_at,
                trace_id: call.source.trace_id.as_deref(),
                trial: call.trial.as_ref(),
            },
            policy_hash: &call.policy_hash,
            receipt_kind: match call.kind {
                CallKind::Tool => "mediated_decision",
                CallKind::Read => MEDIATED_READ,
            },
            redaction_mode: "none",
            signature: None,
            tenant_id: call.tenant.as_deref(),
            timestamp: now,
            tool_name: &call.tool_name,
            tool_origin: "caller_executed",
            tool_server: &call.tool_server,
            trust_level: "mediated",
        }
    }
}
