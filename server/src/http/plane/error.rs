//! Every refusal of the plane's handlers: a status and `{"error": TEXT}`.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};

use chio_receipt::VerifyError;
use chio_store::StoreError;
use chio_trust::{CapabilityError, Missing, TrustError};
use chio_types::api::policies::NoPolicy;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlaneError {
    #[error("missing or invalid control bearer token")]
    Bearer,
    #[error("the service read token cannot write; use the service token")]
    ReadToken,
    #[error("the request took too long")]
    TimedOut,
    #[error("this plane has another store than the one that the edge knows")]
    OtherStore,
    #[error("the query is refused: {0}")]
    Query(#[from] serde_urlencoded::de::Error),
    #[error("the receipt is refused: {0}")]
    Receipt(#[from] VerifyError),
    #[error("the receipt is refused: it is of the other kind")]
    OtherKind,
    #[error("a batch has at most {} items", chio_types::api::plane::MAX_BATCH)]
    LargeBatch,
    #[error("the capability is refused: {0}")]
    Capability(#[from] CapabilityError),
    #[error("the capability is refused: this plane did not issue it")]
    Issuer,
    #[error("trust control service requires {}", .0.flags())]
    Missing(#[from] Missing),
    #[error(transparent)]
    NoPolicy(#[from] NoPolicy),
    #[error(transparent)]
    Failed(TrustError),
}

impl From<TrustError> for PlaneError {
    fn from(error: TrustError) -> Self {
        match error {
            TrustError::Missing(store) => Self::Missing(store),
            error => Self::Failed(error),
        }
    }
}

impl From<StoreError> for PlaneError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.into())
    }
}

impl IntoResponse for PlaneError {
    fn into_response(self) -> Response {
        let error = self.to_string();
        let body = Json(serde_json::json!({"error": error}));
        let status = match self {
            Self::Bearer => {
                let challenge = [(WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, body).into_response();
            }
            Self::ReadToken => StatusCode::FORBIDDEN,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::OtherStore => StatusCode::PRECONDITION_FAILED,
            Self::NoPolicy(NoPolicy::Unknown) => StatusCode::NOT_FOUND,
            Self::Query(_)
            | Self::NoPolicy(NoPolicy::Ambiguous)
            | Self::Receipt(_)
            | Self::OtherKind
            | Self::LargeBatch
            | Self::Capability(_)
            | Self::Issuer => StatusCode::BAD_REQUEST,
            Self::Missing(_) | Self::Failed(TrustError::Backup(_)) => StatusCode::CONFLICT,
            Self::Failed(_) => {
                tracing::error!(?error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, body).into_response()
    }
}
