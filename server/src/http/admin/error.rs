//! Every refusal of the admin routes: a status and a bare message.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};

use chio_auth::{Forbidden, NoOperator};
use chio_gateway::approvals::Refusal;
use chio_trust::TrustError;
use chio_types::api::policies::NoPolicy;
use chio_types::ids::InvalidPrincipal;

pub(crate) type Reply<T> = Result<Json<T>, AdminError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AdminError {
    #[error("origin not allowed")]
    Origin,
    #[error(transparent)]
    NoOperator(#[from] NoOperator),
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error(transparent)]
    InvalidPrincipal(InvalidPrincipal),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Approval(#[from] Refusal),
    #[error("the servers file has no such server")]
    UnknownServer,
    #[error("{0} of these hashes name no definition of this server's tools, and were not accepted")]
    UnknownDefinitions(usize),
    #[error(transparent)]
    NoPolicy(#[from] NoPolicy),
    #[error("unknown MCP session")]
    UnknownSession,
    #[error("failed to drain MCP session safely")]
    DrainNotStored,
    #[error("failed to shut down MCP session safely")]
    ShutdownNotStored,
    #[error("nothing was done, because it could not be recorded in the operators' chain: {0}")]
    NotRecorded(TrustError),
    #[error("the request took too long (--request-timeout)")]
    TimedOut,
    #[error("the request ended without an answer")]
    Aborted(#[from] tokio::task::JoinError),
    #[error("the metrics could not be rendered")]
    Metrics(#[from] std::fmt::Error),
    #[error(transparent)]
    Trust(#[from] TrustError),
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        let message = self.to_string();
        let status = match self {
            Self::NoOperator(_) => {
                let challenge = [(WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, message).into_response();
            }
            Self::Origin | Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::InvalidPrincipal(_) | Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::UnknownSession
            | Self::Approval(Refusal::NotWaiting)
            | Self::UnknownServer
            | Self::UnknownDefinitions(_) => StatusCode::NOT_FOUND,
            Self::Approval(_) => StatusCode::FORBIDDEN,
            Self::NoPolicy(NoPolicy::Unknown) => StatusCode::NOT_FOUND,
            Self::NoPolicy(NoPolicy::Ambiguous) => StatusCode::BAD_REQUEST,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::Trust(error) if error.is_conflict() => StatusCode::CONFLICT,
            Self::Trust(_)
            | Self::NotRecorded(_)
            | Self::DrainNotStored
            | Self::ShutdownNotStored
            | Self::Aborted(_)
            | Self::Metrics(_) => {
                tracing::error!(error = ?message, "an admin request failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, message).into_response()
    }
}
