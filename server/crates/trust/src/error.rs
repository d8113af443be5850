//! Why the stores could not be opened, and why a request to them or to a plane failed.

use std::path::PathBuf;
use std::sync::Arc;

use reqwest::StatusCode;

use chio_store::{FileError, StoreError};
use chio_types::keys::SeedFileError;
use chio_types::secret::MalformedToken;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(
        "the durable admission authority owns revocation and budget state; remove --revocation-db and \
         --budget-db, as the session database holds both"
    )]
    SessionDatabaseOwnsState,
    #[error("{0} must not alias {1}: {2:?}")]
    Alias(&'static str, &'static str, PathBuf),
    #[error("refusing to attach an in-memory {0} as a durable store")]
    InMemory(&'static str),
    #[error("cannot use {path:?} as the {store}: {error}")]
    File {
        store: &'static str,
        path: PathBuf,
        error: std::io::Error,
    },
    #[error(
        "durable receipt persistence unavailable: the policy sets allow_ephemeral_receipt_log to false; \
         give --state-dir or --receipt-db"
    )]
    ReceiptsRequired,
    #[error(
        "durable revocation state unavailable: the policy sets allow_ephemeral_revocation_store to false; give {0}"
    )]
    RevocationsRequired(&'static str),
    #[error("control URL must not be empty")]
    NoControlUrl,
    #[error("control URL {0}")]
    ControlUrl(String),
    #[error("cannot set up the client of the control plane: {0}")]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Files(#[from] FileError),
    #[error(transparent)]
    Token(#[from] MalformedToken),
    #[error(transparent)]
    Seed(#[from] SeedFileError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A store that was not configured.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Missing {
    #[error("remote authority admin requires --authority-seed-file or --authority-db")]
    Authority,
    #[error("remote receipt admin requires --receipt-db")]
    Receipts,
    #[error("remote budget admin requires durable budget state")]
    Budgets,
    #[error("remote trust admin requires durable revocation state")]
    Revocations,
}

impl Missing {
    /// The flags that give a plane this store.
    pub fn flags(self) -> &'static str {
        match self {
            Self::Authority => "--authority-seed-file or --authority-db",
            Self::Receipts => "--receipt-db",
            Self::Budgets => "--budget-db",
            Self::Revocations => "--revocation-db",
        }
    }
}

/// Admin routes send its message to the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TrustError {
    #[error(transparent)]
    Missing(#[from] Missing),
    #[error("remote trust admin requires --control-token when --control-url is configured")]
    NoControlToken,
    #[error(
        "the control plane does not offer this; `chio trust serve` does, given the store for it"
    )]
    NotOffered,
    #[error(
        "the control plane keeps no tool definitions, which `pin: true` and `chio admin tools` need; \
         run this version's `chio trust serve` there"
    )]
    ToolsNotKept,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Seed(#[from] Arc<SeedFileError>),
    #[error("{0} receipts are already waiting for the control plane")]
    OutboxFull(i64),
    #[error("{0}")]
    Backup(String),
    #[error("{0}")]
    Internal(String),
    #[error(transparent)]
    Plane(#[from] PlaneError),
}

impl TrustError {
    /// Whether the configuration is at fault (409), rather than a failure (500).
    pub fn is_conflict(&self) -> bool {
        matches!(
            self,
            Self::Missing(_)
                | Self::NoControlToken
                | Self::NotOffered
                | Self::ToolsNotKept
                | Self::Backup(_)
        )
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PlaneError {
    #[error("trust control service request failed with {}: {text}", status.as_u16())]
    Status { status: StatusCode, text: String },
    #[error("trust control service transport failed: {url}: {detail}")]
    Unreached { url: String, detail: String },
    #[error("trust control service transport failed: {url}: {detail}")]
    Unanswered { url: String, detail: String },
    #[error(
        "the control plane has another store than this edge has used, which lacks its blocks, revocations \
         and budgets; give --control-url the right plane, or start once with --accept-new-plane"
    )]
    OtherStore,
    #[error("failed to decode trust control service response body: {0}")]
    Malformed(String),
    #[error("trust control service issued a capability that cannot be used: {0}")]
    Capability(String),
}

impl From<serde_json::Error> for PlaneError {
    fn from(error: serde_json::Error) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl PlaneError {
    pub(crate) fn missing_key(key: &'static str) -> Self {
        <serde_json::Error as serde::de::Error>::missing_field(key).into()
    }

    pub(crate) fn lacks_store(&self) -> bool {
        self.status() == Some(409)
    }

    /// Whether the plane has no such route, or no store for it.
    pub(crate) fn is_not_offered(&self) -> bool {
        matches!(self.status(), Some(404 | 405 | 409 | 501))
    }

    /// Whether the plane works, and rejects just this request.
    pub(crate) fn is_about_the_request(&self) -> bool {
        matches!(self.status(), Some(400 | 413 | 422))
    }

    pub(crate) fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }
}
