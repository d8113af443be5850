//! Who is calling `/mcp`: the `Origin` check, and the static, JWT and introspection bearer modes.

mod args;
mod claims;
mod error;
mod headers;
mod identity;
mod introspection;
mod jwks;
mod jwt;
mod method;
mod oauth;
mod provider;
mod static_tokens;

use std::net::SocketAddr;
use std::path::PathBuf;

use reqwest::header::HeaderMap;
use serde::Serialize;

pub use self::args::AuthArgs;
use self::args::AuthMode;
pub use self::error::{AuthConfigError, AuthError};
pub use self::headers::{bearer, check_origin};
pub use self::method::AuthMethod;
use self::oauth::ResourceServer;
use self::static_tokens::StaticTokens;
use crate::types::keys::{self, SeedFileError};
use crate::types::secret::Secret;

pub struct Authenticator {
    bearers: Bearers,
    federation_seed_file: Option<PathBuf>,
    health: AuthHealth,
}

enum Bearers {
    Static(StaticTokens),
    OAuth(Box<ResourceServer>),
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
            bearers,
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

    pub async fn authenticate(&self, headers: &HeaderMap) -> Result<AuthMethod, AuthError> {
        let token = bearer(headers).ok_or(AuthError::NoBearer)?;
        match &self.bearers {
            Bearers::Static(tokens) => tokens.find(token).ok_or(AuthError::NoBearer),
            Bearers::OAuth(server) => server.authenticate(token).await,
        }
    }

    /// The `WWW-Authenticate` value of a 401 from `/mcp`.
    pub fn challenge(&self) -> &str {
        match &self.bearers {
            Bearers::Static(_) => "Bearer",
            Bearers::OAuth(server) => &server.challenge,
        }
    }

    /// Reads the tokens file again. After an error the tokens are as they were.
    pub fn reload(&self) -> Result<(), AuthConfigError> {
        match &self.bearers {
            Bearers::Static(tokens) => tokens.reload(),
            Bearers::OAuth(_) => Ok(()),
        }
    }

    /// Whether `token` opens `/mcp` as a static token.
    pub fn accepts_static(&self, token: &Secret) -> bool {
        matches!(&self.bearers, Bearers::Static(tokens) if tokens.find(token.expose()).is_some())
    }

    /// The RFC 9728 document, in the OAuth modes.
    pub fn resource_metadata(&self) -> Option<&impl Serialize> {
        match &self.bearers {
            Bearers::Static(_) => None,
            Bearers::OAuth(server) => Some(&server.metadata),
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
