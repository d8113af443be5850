//! The signed form of a call's receipt. Every struct declares its fields in key order.

use std::net::IpAddr;

use serde::Serialize;

use super::{Approval, CallKind, Decision, KERNEL, MEDIATED_READ, ToolDraft, Trial};
use crate::arguments::{Action, Cause, Replacement};
use crate::canonical::{as_declared, sha256};
use crate::content::HashedAs;
use crate::signed::{Link, Signed, signed_text};
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CallId, Principal, SessionId};
use chio_types::keys::{PublicKey, SecretKey};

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
