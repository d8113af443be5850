//! The receipt of one request by the child. Every struct that is signed declares its fields in key order.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::canonical::as_declared;
use super::content::{Content, HashedAs};
use super::{IsSecret, Kind, Link, Redactor, Signed};
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CallId, Principal, SessionId};
use chio_types::jsonrpc::json;
use chio_types::keys::{PublicKey, SecretKey};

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
    pub session: Option<&'a SessionId>,
    pub principal: &'a Principal,
    pub policy_hash: &'a str,
    pub kind: OperationKind,
    pub outcome: ChildOutcome<'a>,
    pub is_secret: &'a IsSecret,
}

#[derive(Clone)]
pub struct ChildDraft {
    id: String,
    request_id: String,
    parent: CallId,
    /// Empty for a request outside any session.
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
    content: Content,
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
    signature: Option<&'a str>,
    terminal_state: &'a TerminalState,
    timestamp: UnixSeconds,
}

#[derive(Serialize)]
struct Metadata<'a> {
    chain: &'a Link,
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
    fn new(request: &ChildRequest<'_>, content: Option<Content>, redactor: &Redactor) -> Self {
        match request.outcome {
            ChildOutcome::Result(result) => Self {
                state: COMPLETED,
                message: None,
                content: content.unwrap_or_else(|| Content::of_answer(request.kind, result)),
            },
            ChildOutcome::Error(message) => Self::error(COMPLETED, redactor.text(message)),
            ChildOutcome::Cancelled(reason) => Self::cut_short("cancelled", redactor.text(reason)),
            ChildOutcome::Incomplete(why) => Self::cut_short("incomplete", redactor.text(why)),
        }
    }

    fn error(state: TerminalState, message: String) -> Self {
        Self {
            state,
            content: Content::of(&json(&json!({"outcome": "error", "message": message}))),
            message: Some(message),
        }
    }

    fn cut_short(state: &'static str, message: String) -> Self {
        let reason = Some(message.clone());
        Self::error(TerminalState { reason, state }, message)
    }
}

impl Content {
    /// The hash of a client's answer to the child.
    pub fn of_answer(kind: OperationKind, result: &RawValue) -> Self {
        let result = if kind == OperationKind::ListRoots {
            bare_roots(result)
        } else {
            result
        };
        Self::between(r#"{"outcome":"result","result":"#, result, "}")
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
    /// `content` is the hash of its result, if that was made already.
    pub fn new(request: ChildRequest<'_>, content: Option<Content>, redactor: &Redactor) -> Self {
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
            session: request.session.cloned().unwrap_or_else(|| "".into()),
            principal: request.principal.clone(),
            policy_hash: request.policy_hash.to_owned(),
            operation,
            ending: Ending::new(&request, content, redactor),
        }
    }

    /// A result that the child never got is `incomplete`.
    pub(crate) fn withheld(mut self, reason: &str) -> Self {
        if self.ending.message.is_none() {
            self.ending = Ending::cut_short("incomplete", reason.to_owned());
        }
        self
    }

    pub(crate) fn sign(&self, key: &SecretKey, link: &Link, now: UnixSeconds) -> Signed {
        let signer = key.public();
        let message = self.ending.message.as_deref();
        let mut receipt = Receipt {
            id: &self.id,
            kernel_key: signer,
            metadata: Metadata {
                chain: link,
                hashed_as: self.ending.content.hashed_as,
                message,
                outcome: message.map_or("result", |_| "error"),
                principal: &self.principal,
                session_id: &self.session,
            },
            operation_kind: self.operation,
            outcome_hash: &self.ending.content.hash,
            parent_request_id: &self.parent,
            policy_hash: &self.policy_hash,
            request_id: &self.request_id,
            session_id: &self.session,
            signature: None,
            terminal_state: &self.ending.state,
            timestamp: now,
        };
        let signature = key.sign(&as_declared(&receipt));
        receipt.signature = Some(&signature);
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
            id: self.id.as_str().into(),
            timestamp: now,
            signer,
            chain_number: Some(link.number),
            facets: facets.map(str::to_owned).into(),
            text: as_declared(&receipt),
        }
    }
}
