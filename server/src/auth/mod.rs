//! Who is calling `/mcp`: the `Origin` check, and the static, JWT and introspection bearer modes.
#![allow(
    dead_code,
    unused_imports,
    reason = "the gateway is about to use the rest"
)]

mod args;
mod claims;
mod credential;
mod error;
mod headers;
mod identity;
mod introspection;
mod jwks;
mod jwt;
mod metadata;
mod method;
mod network;
mod oauth;
mod provider;
mod refusal_log;
mod static_tokens;
mod token_file;
mod token_kind;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use serde::Serialize;

pub use self::args::AuthArgs;
use self::args::AuthMode;
pub use self::credential::Credential;
pub use self::error::{AuthConfigError, AuthError};
pub use self::headers::{bearer, check_origin};
pub use self::metadata::{METADATA_PATH, NoMetadata};
pub use self::method::AuthMethod;
pub use self::network::Network;
use self::oauth::ResourceServer;
use self::refusal_log::RefusalLog;
use self::static_tokens::StaticTokens;
use crate::types::keys::{self, SeedFileError};
use crate::types::secret::Secret;

pub struct Authenticator {
    bearers: Arc<Bearers>,
    network: Network,
    refusals: RefusalLog,
    introspection_secret: Option<Secret>,
    federation_seed_file: Option<PathBuf>,
    health: AuthHealth,
}

enum Bearers {
    Static(StaticTokens),
    OAuth(Box<ResourceServer>),
}

/// The answer to a request that was not admitted. `Display` is its body.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    pub status: StatusCode,
    /// The value of `WWW-Authenticate`.
    pub challenge: Option<String>,
    pub error: AuthError,
}

/// What `/admin/health` says of authentication. It tells which flags were given.
#[derive(Clone)]
pub struct AuthHealth {
    pub mode: AuthMode,
    pub scopes: Vec<String>,
    pub issuer_configured: bool,
    pub audience_configured: bool,
    pub identity_federation_configured: bool,
    pub protected_resource_metadata: bool,
}

impl Authenticator {
    /// Checks the flags, reads their files, and fetches the provider's keys if it publishes them.
    pub async fn start(args: &AuthArgs, bound: SocketAddr) -> Result<Self, AuthConfigError> {
        let mode = args.mode()?;
        let base_url = args.base_url(bound)?;
        let bearers = match mode {
            AuthMode::Static => Bearers::Static(StaticTokens::load(
                args.static_token(),
                args.auth_tokens_file.clone(),
            )?),
            AuthMode::Jwt | AuthMode::Introspection => {
                Bearers::OAuth(Box::new(ResourceServer::start(args, &base_url).await?))
            }
        };
        if let Some(path) = &args.identity_federation_seed_file {
            keys::read_or_create_seed(path).map_err(AuthConfigError::FederationSeed)?;
        }
        Ok(Self {
            bearers: Arc::new(bearers),
            network: args.network.clone(),
            refusals: RefusalLog::default(),
            introspection_secret: args.auth_introspection_client_secret.clone(),
            federation_seed_file: args.identity_federation_seed_file.clone(),
            health: AuthHealth {
                mode,
                scopes: args.auth_scope.clone(),
                issuer_configured: args.auth_jwt_issuer.is_some(),
                audience_configured: args.auth_jwt_audience.is_some(),
                identity_federation_configured: args.identity_federation_seed_file.is_some(),
                protected_resource_metadata: mode != AuthMode::Static,
            },
        })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Judges the bearer of a request from `address` to `/mcp`, or to `/mcp/{server}`.
    pub async fn admit(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        server: Option<&str>,
    ) -> Result<Credential, Refusal> {
        // Every OAuth client begins with such a request, so it is not worth a line in the log.
        let Some(token) = headers::mcp_bearer(headers) else {
            return Err(self.refusal(AuthError::NoBearer, server));
        };
        let verdict = Credential::verify(&self.bearers, token, server.map(Arc::from)).await;
        verdict.map_err(|error| {
            self.refusals.note("/mcp", address, &error.for_log());
            self.refusal(error, server)
        })
    }

    pub fn refusal(&self, error: AuthError, server: Option<&str>) -> Refusal {
        let (status, code) = match &error {
            AuthError::Provider(_) => (StatusCode::BAD_GATEWAY, None),
            error if error.lacks_scope() => (StatusCode::FORBIDDEN, Some("insufficient_scope")),
            AuthError::NoBearer => (StatusCode::UNAUTHORIZED, None),
            _ => (StatusCode::UNAUTHORIZED, Some("invalid_token")),
        };
        let challenge = status.is_client_error().then(|| match &*self.bearers {
            Bearers::Static(_) => "Bearer".to_owned(),
            Bearers::OAuth(oauth) => oauth.advertisement.challenge(server, code),
        });
        Refusal {
            status,
            challenge,
            error,
        }
    }

    /// The RFC 9728 document at `path`, which begins with [`METADATA_PATH`].
    pub fn metadata(&self, path: &str) -> Result<impl Serialize + use<'_>, NoMetadata> {
        match &*self.bearers {
            Bearers::Static(_) => Err(NoMetadata::StaticTokens),
            Bearers::OAuth(oauth) => {
                (oauth.advertisement.document(path)).ok_or(NoMetadata::UnknownPath)
            }
        }
    }

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<AuthMethod, AuthError> {
        let admitted = self.admit(headers, [0; 4].into(), None).await;
        Ok(admitted.map_err(|it| it.error)?.method().clone())
    }

    pub fn challenge(&self) -> String {
        let refusal = self.refusal(AuthError::NoBearer, None);
        refusal.challenge.unwrap_or_default()
    }

    pub fn resource_metadata(&self) -> Option<impl Serialize> {
        self.metadata(METADATA_PATH).ok()
    }

    /// Reads the tokens file again. Its good lines then hold and no others, even after an error.
    pub fn reload(&self) -> Result<(), AuthConfigError> {
        match &*self.bearers {
            Bearers::Static(tokens) => Ok(tokens.reload()?),
            Bearers::OAuth(_) => Ok(()),
        }
    }

    /// Whether `token` opens `/mcp` as a static token.
    pub fn accepts_static(&self, token: &Secret) -> bool {
        matches!(&*self.bearers, Bearers::Static(tokens) if tokens.find(token.expose()).is_some())
    }

    /// Whether every caller is the same principal, as with a single static token.
    pub fn has_one_principal(&self) -> bool {
        matches!(&*self.bearers, Bearers::Static(tokens) if tokens.count() <= 1)
    }

    /// The static tokens as they are now, or the introspection secret.
    pub fn secrets(&self) -> Vec<Secret> {
        match &*self.bearers {
            Bearers::Static(tokens) => tokens.all(),
            Bearers::OAuth(_) => self.introspection_secret.iter().cloned().collect(),
        }
    }

    pub fn health(&self) -> AuthHealth {
        self.health.clone()
    }

    /// The seed of a new session's subject key: stable for a federated principal, else random.
    pub fn subject_seed(&self, method: &AuthMethod) -> Result<[u8; 32], SeedFileError> {
        match (&self.federation_seed_file, method) {
            (Some(path), AuthMethod::OAuth(bearer)) => Ok(identity::federated_seed(
                &keys::read_or_create_seed(path)?,
                &bearer.principal,
            )),
            _ => Ok(rand::random()),
        }
    }
}

#[cfg(test)]
mod tests;
