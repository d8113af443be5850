//! Why a request gets no answer from the server.

use crate::session::{CursorError, NoRoom, State, TooManySubscriptions};
use chio_policy::Denial;
use chio_servers::NoAccess;
use chio_store::StoreError;
use chio_trust::TrustError;
use chio_types::guard::GuardName;
use chio_types::ids::CapabilityId;
use chio_types::jsonrpc::{self, Outcome, json};
use chio_types::protocol::Era;
use chio_types::quota::Exhausted;
use chio_types::request::{Method, Request};
use chio_types::scope::Target;
use chio_upstream::UpstreamError;

/// A message that is not taken in. The transport says so in its own way.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Invalid(&'static str),
    #[error("initialize params exceed the {0}-byte limit")]
    LargeHandshake(usize),
    #[error("unknown MCP session")]
    UnknownSession,
    #[error("authenticated origin does not match session")]
    OtherOrigin,
    #[error("authenticated authorization context does not match session")]
    OtherCaller,
    #[error(transparent)]
    NoAccess(#[from] NoAccess),
    #[error("this principal is blocked")]
    Blocked,
    #[error("capability has been revoked: {0}")]
    Revoked(CapabilityId),
    #[error("{}", describe(*.0))]
    NotReady(State),
    #[error(transparent)]
    Cursor(#[from] CursorError),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error("{0} requests in flight (--max-calls-in-flight)")]
    TooManyCalls(Exhausted),
    #[error("{0} bytes in flight (--max-bytes-in-flight)")]
    TooManyBytes(Exhausted),
    #[error("the edge is stopping")]
    Stopping,
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Internal(String),
}

fn describe(state: State) -> &'static str {
    match state {
        State::Ready | State::Draining => "MCP session is draining and must not be resumed",
        State::Deleted => "MCP session was deleted and must be re-initialized",
        State::Expired => "MCP session expired and must be re-initialized",
        State::Closed => "MCP session was shut down and must be re-initialized",
    }
}

/// A request that was taken in, and that the edge answers in the server's place.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("method not found")]
    UnknownMethod,
    #[error("{0}")]
    InvalidParams(String),

    #[error("the client has not declared the capability `{0}`")]
    MissingCapability(&'static str),
    #[error("{1}")]
    NotGranted(Target, String),
    #[error("{}", .0.reason)]
    Guard(Denial),
    #[error("{0}")]
    Denied(String),
    #[error("capability has been revoked: {0}")]
    Revoked(CapabilityId),
    #[error("capability verification failed: capability has expired")]
    Expired,
    #[error("invocation budget exhausted for capability {0}: {1}")]
    OverBudget(CapabilityId, String),
    #[error("{0}")]
    NotRecorded(String),
    #[error(transparent)]
    Subscriptions(#[from] TooManySubscriptions),
    #[error("cancelled by client: {0}")]
    Cancelled(String),
    #[error("{0}")]
    NoRetry(&'static str),
    #[error(
        "the call ran, and its result is dropped: this caller has too many large results unread (--max-bytes-in-flight)"
    )]
    Unread,
    #[error("cancelled, as the session has ended")]
    SessionEnded,
    #[error("the MCP server did not answer within {0} s (--call-timeout)")]
    TimedOut(u64),
    #[error(transparent)]
    Upstream(#[from] UpstreamError),
    #[error("internal error: {0}")]
    Trust(#[from] TrustError),
    #[error("internal error: {0}")]
    Store(#[from] StoreError),
}

impl From<Denial> for CallError {
    fn from(denial: Denial) -> Self {
        Self::Guard(denial)
    }
}

impl CallError {
    /// At the endpoint for all servers. It reads the same whether or not some other caller has the target.
    pub(crate) fn at_no_server(target: &Target) -> Self {
        let cause = match target {
            Target::Tool(_) => ": no server that this caller may use has that name before the `__`",
            _ => "",
        };
        Self::NotGranted(target.clone(), target.refusal() + cause)
    }

    pub(crate) fn guard(&self) -> GuardName {
        match self {
            Self::Guard(denial) => denial.guard,
            _ => GuardName::Kernel,
        }
    }

    /// One of a few fixed words, for the metrics.
    pub(crate) fn cause(&self) -> &'static str {
        match self {
            Self::UnknownMethod
            | Self::InvalidParams(_)
            | Self::Upstream(UpstreamError::HeaderMismatch(_))
            | Self::MissingCapability(_) => "malformed",
            Self::NotGranted(..) => "not_granted",
            Self::Revoked(_) => "revoked",
            Self::Expired => "expired",
            Self::OverBudget(..) => "budget",
            Self::NotRecorded(_) | Self::Trust(_) | Self::Store(_) => "store",
            Self::Upstream(_) | Self::TimedOut(_) => "child",
            Self::Cancelled(_) | Self::SessionEnded | Self::NoRetry(_) => "cancelled",
            Self::Unread => "full",
            Self::Guard(_) | Self::Denied(_) | Self::Subscriptions(_) => "policy",
        }
    }

    /// What the client is told: `message`, in the form that its request and its era call for.
    pub(crate) fn outcome(&self, message: &str, request: &Request, era: Era) -> Outcome {
        let code = match self {
            Self::UnknownMethod => jsonrpc::METHOD_NOT_FOUND,
            Self::InvalidParams(_) | Self::NotGranted(Target::Prompt(_), _) => {
                jsonrpc::INVALID_PARAMS
            }
            Self::Upstream(UpstreamError::HeaderMismatch(_)) => jsonrpc::HEADER_MISMATCH,
            Self::MissingCapability(name) if era == Era::Sessionless => {
                let nest = |inner, key: &str| serde_json::json!({key: inner});
                let required = name.rsplit('.').fold(serde_json::json!({}), nest);
                let data = serde_json::json!({"requiredCapabilities": required});
                return Outcome::error_with(jsonrpc::MISSING_CAPABILITY, message, &data);
            }
            // A result, so that the model behind the client reads it.
            _ if request.method == Some(Method::CallTool) => {
                let content = [serde_json::json!({"type": "text", "text": message})];
                return Outcome::Result(json(
                    &serde_json::json!({"content": content, "isError": true}),
                ));
            }
            Self::NotGranted(Target::Resource(..), _) if era == Era::Sessionless => {
                return missing_resource(message, request);
            }
            Self::Cancelled(_) | Self::SessionEnded => jsonrpc::CANCELLED,
            Self::TimedOut(_)
            | Self::Upstream(_)
            | Self::Trust(_)
            | Self::Store(_)
            | Self::NotRecorded(_) => jsonrpc::INTERNAL_ERROR,
            _ if era == Era::Sessionless => jsonrpc::SESSIONLESS_REFUSED,
            _ => jsonrpc::REFUSED,
        };
        Outcome::error(code, message)
    }
}

/// As the sessionless era has it.
pub(crate) fn missing_resource(message: &str, request: &Request) -> Outcome {
    let uri = match &request.target {
        Some(Target::Resource(uri, _)) => uri.as_str(),
        _ => "",
    };
    Outcome::error_with(
        jsonrpc::INVALID_PARAMS,
        message,
        &serde_json::json!({"uri": uri}),
    )
}
