//! The receipt of one request by the child. Every struct that is signed declares its fields in key order.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::canonical::{as_declared, canonical, sha256};
use super::{HashedAs, Kind, Link, Signed, bounded, hashable};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CallId, Principal, SessionId};
use crate::types::keys::{PublicKey, SecretKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperationKind {
    CreateMessage,
    CreateElicitation,
    ListRoots,
}

pub enum ChildOutcome<'a> {
    Result(&'a RawValue),
    Error(&'a str),
    Cancelled(&'a str),
    Incomplete(&'a str),
}

pub struct ChildRequest<'a> {
    /// Empty outside a call.
    pub parent: &'a CallId,
    pub session: &'a SessionId,
    pub principal: &'a Principal,
    pub policy_hash: &'a str,
    pub kind: OperationKind,
    pub outcome: ChildOutcome<'a>,
}

#[derive(Clone)]
pub struct ChildDraft {
    id: String,
    request_id: String,
    parent: CallId,
    session: SessionId,
    principal: Principal,
    policy_hash: String,
    operation: &'static str,
    ending: Ending,
}

#[derive(Clone)]
struct Ending {
    state: TerminalState,
    /// Absent when there was a result.
    message: Option<String>,
    hash: String,
    hashed_as: Option<HashedAs>,
}

#[derive(Clone, Serialize)]
struct TerminalState {
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    state: &'static str,
}

#[derive(Serialize)]
struct Receipt<'a> {
    id: &'a str,
    kernel_key: PublicKey,
    metadata: Metadata<'a>,
    operation_kind: &'static str,
    outcome_hash: &'a str,
    parent_request_id: &'a CallId,
    policy_hash: &'a str,
    request_id: &'a str,
    session_id: &'a SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
    terminal_state: &'a TerminalState,
    timestamp: UnixSeconds,
}

#[derive(Serialize)]
struct Metadata<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<&'a Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hashed_as: Option<HashedAs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    outcome: &'static str,
    principal: &'a Principal,
    session_id: &'a SessionId,
}

const COMPLETED: TerminalState = TerminalState {
    reason: None,
    state: "completed",
};

impl Ending {
    fn new(kind: OperationKind, outcome: ChildOutcome<'_>) -> Self {
        match outcome {
            ChildOutcome::Result(result) if kind == OperationKind::ListRoots => {
                Self::result(bare_roots(result))
            }
            ChildOutcome::Result(result) => Self::result(result),
            ChildOutcome::Error(message) => Self::error(COMPLETED, message),
            ChildOutcome::Cancelled(reason) => Self::cut_short("cancelled", reason),
            ChildOutcome::Incomplete(reason) => Self::cut_short("incomplete", reason),
        }
    }

    fn result(result: &RawValue) -> Self {
        let (result, hashed_as) = hashable(result);
        let hash = sha256(&format!(r#"{{"outcome":"result","result":{result}}}"#));
        Self {
            state: COMPLETED,
            message: None,
            hash,
            hashed_as,
        }
    }

    fn error(state: TerminalState, message: &str) -> Self {
        let message = bounded(message);
        let hash = sha256(&canonical(&json!({"outcome": "error", "message": message})));
        Self {
            state,
            message: Some(message),
            hash,
            hashed_as: None,
        }
    }

    fn cut_short(state: &'static str, reason: &str) -> Self {
        Self::error(
            TerminalState {
                reason: Some(bounded(reason)),
                state,
            },
            reason,
        )
    }
}

/// The format hashes the list of roots without the object around it.
fn bare_roots(result: &RawValue) -> &RawValue {
    #[derive(Deserialize)]
    struct Listed<'a> {
        #[serde(borrow)]
        roots: &'a RawValue,
    }
    serde_json::from_str(result.get()).map_or(result, |listed: Listed| listed.roots)
}

impl ChildDraft {
    pub fn new(request: ChildRequest<'_>) -> Self {
        let (operation, infix) = match request.kind {
            OperationKind::CreateMessage => ("create_message", "sample"),
            OperationKind::CreateElicitation => ("create_elicitation", "elicit"),
            OperationKind::ListRoots => ("list_roots", "roots"),
        };
        let unique = Uuid::now_v7();
        Self {
            id: format!("child-rcpt-{unique}"),
            request_id: format!("{}-{infix}-{}", request.parent, unique.simple()),
            parent: request.parent.clone(),
            session: request.session.clone(),
            principal: request.principal.clone(),
            policy_hash: request.policy_hash.to_owned(),
            operation,
            ending: Ending::new(request.kind, request.outcome),
        }
    }

    /// A result that the child never got is `incomplete`.
    pub fn withheld(mut self, reason: &str) -> Self {
        if self.ending.message.is_none() {
            self.ending = Ending::cut_short("incomplete", reason);
        }
        self
    }

    pub(super) fn sign(&self, key: &SecretKey, link: Option<&Link>, now: UnixSeconds) -> Signed {
        let message = self.ending.message.as_deref();
        let mut receipt = Receipt {
            id: &self.id,
            kernel_key: key.public(),
            metadata: Metadata {
                chain: link,
                hashed_as: self.ending.hashed_as,
                message,
                outcome: message.map_or("result", |_| "error"),
                principal: &self.principal,
                session_id: &self.session,
            },
            operation_kind: self.operation,
            outcome_hash: &self.ending.hash,
            parent_request_id: &self.parent,
            policy_hash: &self.policy_hash,
            request_id: &self.request_id,
            session_id: &self.session,
            signature: None,
            terminal_state: &self.ending.state,
            timestamp: now,
        };
        receipt.signature = Some(key.sign(&as_declared(&receipt)));
        let facets = [
            &self.request_id,
            self.parent.as_str(),
            self.session.as_str(),
            self.principal.as_str(),
            self.ending.state.state,
            self.operation,
        ];
        Signed {
            kind: Kind::Child,
            id: self.id.clone(),
            timestamp: now,
            facets: facets.map(str::to_owned),
            text: as_declared(&receipt),
        }
    }
}
