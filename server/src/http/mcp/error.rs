//! Every refusal of `/mcp` at the HTTP level.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::app::Edge;
use crate::app::config::EndedSessionStatus;
use crate::auth::AuthError;
use crate::jsonrpc::{EnvelopeError, ErrorObject, INVALID_REQUEST};
use crate::session::{CursorError, NoRoom, State};
use crate::trust::TrustError;
use crate::upstream::child::ChildError;

#[derive(Debug, thiserror::Error)]
pub enum McpError {
    #[error("MCP request rate limit exceeded")]
    RateLimited { retry_after: u64 },
    #[error("origin not allowed")]
    Origin,
    #[error("{error}")]
    Unauthenticated { error: AuthError, challenge: String },
    #[error("POST requests must advertise application/json or text/event-stream in Accept")]
    PostNotAcceptable,
    #[error("GET requests must advertise text/event-stream in Accept")]
    GetNotAcceptable,
    #[error("POST requests must use Content-Type: application/json")]
    ContentType,
    #[error("request body exceeds {0}-byte limit")]
    TooLarge(usize),
    #[error("the request body took too long (--request-timeout)")]
    SlowBody,
    #[error("request nests deeper than {0} levels (--max-json-depth)")]
    TooDeep(usize),
    #[error(transparent)]
    Envelope(#[from] EnvelopeError),
    /// A 400 with a JSON-RPC body.
    #[error("{0}")]
    InvalidRequest(&'static str),
    /// A 400 with a plain body.
    #[error("{0}")]
    BadHeader(&'static str),
    #[error("unknown MCP session")]
    UnknownSession,
    #[error("authenticated origin does not match session")]
    OtherOrigin,
    #[error("authenticated authorization context does not match session")]
    OtherCaller,
    #[error("this principal is blocked")]
    Blocked,
    #[error("{}", describe(*.0))]
    NotReady(State, EndedSessionStatus),
    #[error(transparent)]
    Cursor(#[from] CursorError),
    #[error(transparent)]
    NoRoom(#[from] NoRoom),
    #[error("the edge already has {0} requests in flight (--max-calls-in-flight)")]
    TooManyCalls(usize),
    #[error("the edge has too many open connections (--max-connections)")]
    TooManyConnections,
    #[error("the edge is stopping")]
    Stopping,
    #[error(transparent)]
    Child(#[from] ChildError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("{0}")]
    Internal(String),
}

impl McpError {
    pub fn not_ready(edge: &Edge, state: State) -> Self {
        Self::NotReady(state, edge.config.ended_session_status)
    }
}

fn describe(state: State) -> &'static str {
    match state {
        State::Ready | State::Draining => "MCP session is draining and must not be resumed",
        State::Deleted => "MCP session was deleted and must be re-initialized",
        State::Expired => "MCP session expired and must be re-initialized",
        State::Closed => "MCP session was shut down and must be re-initialized",
    }
}

impl IntoResponse for McpError {
    fn into_response(self) -> Response {
        let message = self.to_string();
        let status = match self {
            Self::Envelope(error) => return rpc(StatusCode::BAD_REQUEST, error.code(), &message),
            Self::InvalidRequest(_) | Self::TooDeep(_) => {
                return rpc(StatusCode::BAD_REQUEST, INVALID_REQUEST, &message);
            }
            Self::TooLarge(_) => {
                return rpc(StatusCode::PAYLOAD_TOO_LARGE, INVALID_REQUEST, &message);
            }
            Self::RateLimited { retry_after } => {
                return come_back(StatusCode::TOO_MANY_REQUESTS, retry_after, message);
            }
            Self::NoRoom(_)
            | Self::TooManyCalls(_)
            | Self::TooManyConnections
            | Self::Stopping
            | Self::Child(ChildError::NotReading) => {
                return come_back(StatusCode::SERVICE_UNAVAILABLE, 1, message);
            }
            Self::Unauthenticated { error, challenge } if error.status() == 401 => {
                let challenge = [(WWW_AUTHENTICATE, challenge)];
                return (StatusCode::UNAUTHORIZED, challenge, message).into_response();
            }
            Self::Unauthenticated { .. } => StatusCode::BAD_GATEWAY,
            Self::Origin | Self::OtherOrigin | Self::OtherCaller | Self::Blocked => {
                StatusCode::FORBIDDEN
            }
            Self::PostNotAcceptable | Self::GetNotAcceptable => StatusCode::NOT_ACCEPTABLE,
            Self::ContentType => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::BadHeader(_) => StatusCode::BAD_REQUEST,
            Self::NotReady(State::Draining, _) | Self::Cursor(_) => StatusCode::CONFLICT,
            Self::NotReady(_, EndedSessionStatus::Gone) => StatusCode::GONE,
            Self::NotReady(_, EndedSessionStatus::NotFound) | Self::UnknownSession => {
                StatusCode::NOT_FOUND
            }
            Self::Child(_) | Self::Trust(_) | Self::Internal(_) => {
                tracing::error!(error = ?message, "a request to /mcp failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, message).into_response()
    }
}

fn come_back(status: StatusCode, seconds: u64, message: String) -> Response {
    (status, [(RETRY_AFTER, seconds.to_string())], message).into_response()
}

fn rpc(status: StatusCode, code: i32, message: &str) -> Response {
    #[derive(Serialize)]
    struct Refusal<'a> {
        jsonrpc: &'static str,
        error: ErrorObject<'a>,
    }
    let refusal = Refusal {
        jsonrpc: "2.0",
        error: ErrorObject { code, message },
    };
    (status, Json(refusal)).into_response()
}
