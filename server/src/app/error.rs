//! Why an edge or a control plane did not start, or a reload failed.

use super::config::ConfigError;
use crate::http::listener::BindError;
use crate::http::tls::TlsError;
use chio_auth::AuthConfigError;
use chio_gateway::session::LoadError;
use chio_policy::PolicyError;
use chio_servers::ServersError;
use chio_store::StoreError;
use chio_trust::OpenError;
use chio_types::secret::MalformedToken;
use chio_upstream::MissingCommand;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("--service-read-token must differ from --service-token, or its holder could write")]
    ServiceReadTokenReused,
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Servers(#[from] ServersError),
    #[error(transparent)]
    CallerSecrets(#[from] chio_servers::CallerSecretsError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Webhook(#[from] chio_notify::WebhookError),
    #[error(transparent)]
    Auth(#[from] AuthConfigError),
    #[error(transparent)]
    Token(#[from] MalformedToken),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Command(#[from] MissingCommand),
    #[error(transparent)]
    Stores(#[from] OpenError),
    #[error(transparent)]
    Sessions(#[from] LoadError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the session database holds blocks, which {0} would not know of; start as before, note and \
         unblock what `chio admin blocks` lists, and block them again afterwards"
    )]
    BlocksWouldLapse(&'static str),
    #[error("cannot set up the process: {0}")]
    Process(#[from] std::io::Error),
}
