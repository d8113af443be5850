//! The receipt of one `tools/call`. Every struct that is signed declares its fields in key order.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::canonical::{as_declared, canonical, sha256};
use super::{HashedAs, Kind, Link, Signed, bounded, hashable};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CallId, CapabilityId, Principal, SessionId};
use crate::types::keys::{PublicKey, SecretKey};

const MAX_ARGUMENT_BYTES: usize = 64 << 10;
/// The guard of a refusal that no rule of the policy made.
const KERNEL: &str = "kernel";

#[derive(Clone, Serialize, Deserialize)]
pub struct GrantUse {
    pub capability: CapabilityId,
    pub issuer: PublicKey,
    pub subject: PublicKey,
    pub index: u32,
    pub max_invocations: Option<u32>,
}

pub struct Call {
    pub id: CallId,
    pub session: SessionId,
    pub principal: Principal,
    pub tenant: Option<String>,
    pub tool_server: String,
    pub tool_name: String,
    /// At most 120 deep, so that a list of receipts can still be parsed.
    pub arguments: Value,
    pub holds_secret: bool,
    pub policy_hash: String,
    pub grant: Option<GrantUse>,
}

pub enum CallOutcome<'a> {
    Allowed { result: &'a RawValue },
    Cancelled { reason: &'a str },
    Incomplete { reason: &'a str },
}

/// What a receipt will say of a call. This is the stored form of a pending call.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallRecord {
    id: CallId,
    session: SessionId,
    principal: Principal,
    tenant: Option<String>,
    tool_server: String,
    tool_name: String,
    action: Action,
    omitted: Option<Omission>,
    policy_hash: String,
    pub grant: Option<GrantUse>,
    started_at: UnixSeconds,
}

#[derive(Clone, Serialize, Deserialize)]
struct Action {
    parameter_hash: String,
    /// Already canonical.
    parameters: Box<RawValue>,
}

/// Why a receipt holds the size and hash of its arguments in their place.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Omission {
    Secret,
    TooLarge,
    /// They hold the one key that `serde_json` keeps for itself, and would not be read back.
    ReservedKey,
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
}

impl Action {
    fn describing(call: &Call) -> (Self, Option<Omission>) {
        let arguments = canonical(&call.arguments);
        let omission = if call.holds_secret {
            Omission::Secret
        } else if arguments.len() > MAX_ARGUMENT_BYTES {
            Omission::TooLarge
        } else if let Ok(whole) = serde_json::from_str(&arguments) {
            return (Self::new(whole), None);
        } else {
            Omission::ReservedKey
        };
        let summary = json!({"bytes": arguments.len(), "sha256": sha256(&arguments)});
        let summary = to_raw_value(&summary).expect("a summary is plain data");
        (Self::new(summary), Some(omission))
    }

    fn new(parameters: Box<RawValue>) -> Self {
        Self {
            parameter_hash: sha256(parameters.get()),
            parameters,
        }
    }
}

impl CallRecord {
    pub fn new(call: Call, now: UnixSeconds) -> Self {
        let (action, omitted) = Action::describing(&call);
        Self {
            id: call.id,
            session: call.session,
            principal: call.principal,
            tenant: call.tenant,
            tool_server: call.tool_server,
            tool_name: call.tool_name,
            action,
            omitted,
            policy_hash: call.policy_hash,
            grant: call.grant,
            started_at: now,
        }
    }

    pub fn ended(self, outcome: CallOutcome<'_>) -> ToolDraft {
        match outcome {
            CallOutcome::Allowed { result } => {
                let (content, hashed_as) = hashable(result);
                ToolDraft {
                    call: self,
                    decision: Decision {
                        guard: None,
                        reason: None,
                        verdict: "allow",
                    },
                    content_hash: sha256(&content),
                    hashed_as,
                }
            }
            CallOutcome::Cancelled { reason } => self.without_result("cancelled", None, reason),
            CallOutcome::Incomplete { reason } => self.without_result("incomplete", None, reason),
        }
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
                reason: Some(bounded(reason)),
                verdict,
            },
            content_hash: sha256("null"),
            hashed_as: None,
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
    signature: Option<String>,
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
    attribution: Option<Attribution>,
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<&'a Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hashed_as: Option<HashedAs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters_omitted: Option<Omission>,
    principal: &'a Principal,
    receipt_context: Context<'a>,
    session_id: &'a SessionId,
    started_at: UnixSeconds,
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

/// What the signature of a tool receipt covers, given the canonical form of its body.
pub(super) fn signed_text(id: &str, body: &str) -> String {
    format!(r#"{{"body":{body},"id":"{id}"}}"#)
}

impl ToolDraft {
    /// An `allow` attests to a result that the client got, so one that was withheld is `incomplete`.
    pub fn withheld(self, reason: &str) -> Self {
        match self.decision.reason {
            None => self.call.ended(CallOutcome::Incomplete { reason }),
            Some(_) => self,
        }
    }

    pub(super) fn sign(&self, key: &SecretKey, link: Option<&Link>, now: UnixSeconds) -> Signed {
        let mut receipt = self.body(key.public(), link, now);
        let body = as_declared(&receipt);
        let id = sha256(&body);
        receipt.id = Some(&id);
        receipt.signature = Some(key.sign(&signed_text(&id, &body)));
        let facets = [
            receipt.capability_id,
            self.call.session.as_str(),
            self.call.principal.as_str(),
            receipt.tool_name,
            self.decision.verdict,
            receipt.tool_server,
        ];
        Signed {
            kind: Kind::Tool,
            timestamp: now,
            facets: facets.map(str::to_owned),
            text: as_declared(&receipt),
            id,
        }
    }

    fn body<'a>(
        &'a self,
        signer: PublicKey,
        link: Option<&'a Link>,
        now: UnixSeconds,
    ) -> Receipt<'a> {
        let (call, grant) = (&self.call, self.call.grant.as_ref());
        let rule = self
            .decision
            .guard
            .as_deref()
            .filter(|guard| *guard != KERNEL);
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
                attribution: grant.map(|grant| Attribution {
                    delegation_depth: 0,
                    grant_index: grant.index,
                    issuer_key: grant.issuer,
                    subject_key: grant.subject,
                }),
                chain: link,
                hashed_as: self.hashed_as,
                parameters_omitted: call.omitted,
                principal: &call.principal,
                receipt_context: Context {
                    request_id: &call.id,
                },
                session_id: &call.session,
                started_at: call.started_at,
            },
            policy_hash: &call.policy_hash,
            receipt_kind: "mediated_decision",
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
