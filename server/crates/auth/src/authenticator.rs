//! Checks the bearer of each request, to `/mcp` and to the admin routes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use serde::Serialize;

use super::bearers::Bearers;
use super::metadata::{INSUFFICIENT_SCOPE, NoMetadata};
use super::method::fingerprint;
use super::operators::Operators;
use super::refusal_log::RefusalLog;
use super::token_file::KnownToken;
use super::{
    AuthConfigError, AuthError, AuthMethod, Credential, Network, NoOperator, Operator,
    OperatorSettings, Permission, headers, identity, static_bearers,
};
use chio_types::configuration::{Configuration, Subject};
use chio_types::ids::Principal;
use chio_types::keys::{self, SeedFileError};
use chio_types::own_secrets::PresentedTokens;
use chio_types::secret::Secret;

pub struct Authenticator {
    bearers: Arc<Bearers>,
    operators: Operators,
    network: Network,
    // Two logs, so that a flood of refusals at `/mcp` hides none at the admin routes.
    refused_callers: RefusalLog,
    refused_operators: RefusalLog,
    federation_seed_file: Option<PathBuf>,
}

/// The reply to a request that was not admitted. `Display` is its body.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Unauthenticated {
    pub status: StatusCode,
    /// The value of `WWW-Authenticate`.
    pub challenge: Option<String>,
    pub error: AuthError,
}

impl Authenticator {
    /// Reads the operators' tokens. With a seed file, each OAuth principal keeps one subject key.
    pub fn new(
        bearers: Bearers,
        operators: OperatorSettings,
        network: Network,
        federation_seed_file: Option<PathBuf>,
    ) -> Result<Self, AuthConfigError> {
        let operators = Operators::load(operators, |token| bearers.has_static(token))?;
        if let Some(path) = &federation_seed_file {
            keys::read_or_create_seed(path).map_err(AuthConfigError::FederationSeed)?;
        }
        let authenticator = Self {
            bearers: Arc::new(bearers),
            operators,
            network,
            refused_callers: RefusalLog::default(),
            refused_operators: RefusalLog::default(),
            federation_seed_file,
        };
        authenticator.warn_of_shared_tokens();
        Ok(authenticator)
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Checks the bearer of a request from `address` to `/mcp`, or to `/mcp/{server}`.
    pub async fn admit(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        server: Option<&str>,
    ) -> Result<Credential, Unauthenticated> {
        // Not logged: every OAuth client begins with a request that has no token.
        let Some(token) = headers::mcp_bearer(headers) else {
            return Err(self.unauthenticated(AuthError::NoBearer, server));
        };
        let verdict = match &self.bearers.provider {
            // Refuse an operator's token here: it must not be sent to the provider, nor both call and approve.
            Some(_) if self.is_only_an_operators(token) => Err(AuthError::UnknownToken),
            _ => Credential::verify(&self.bearers, token, server.map(Arc::from)).await,
        };
        verdict.map_err(|error| {
            self.refused_callers.note("/mcp", address, &error.for_log());
            self.unauthenticated(error, server)
        })
    }

    fn is_only_an_operators(&self, token: &str) -> bool {
        let token = fingerprint(token);
        self.operators.has_listed(&token) && !self.bearers.has_static(&token)
    }

    fn unauthenticated(&self, error: AuthError, server: Option<&str>) -> Unauthenticated {
        let (status, code) = match &error {
            AuthError::Provider(_) => (StatusCode::BAD_GATEWAY, None),
            error if error.lacks_scope() => (StatusCode::FORBIDDEN, Some(INSUFFICIENT_SCOPE)),
            AuthError::NoBearer => (StatusCode::UNAUTHORIZED, None),
            _ => (StatusCode::UNAUTHORIZED, Some("invalid_token")),
        };
        let challenge = status
            .is_client_error()
            .then(|| match &self.bearers.provider {
                None => "Bearer".to_owned(),
                Some(provider) => provider.advertisement.challenge(server, code, []),
            });
        Unauthenticated {
            status,
            challenge,
            error,
        }
    }

    pub fn publishes_metadata(&self) -> bool {
        self.bearers.provider.is_some()
    }

    /// The RFC 9728 document at `path`, which begins with [`crate::METADATA_PATH`].
    /// `rule_scopes` are those that the servers' access rules name.
    pub fn metadata(
        &self,
        path: &str,
        rule_scopes: &BTreeSet<String>,
    ) -> Result<impl Serialize + use<'_>, NoMetadata> {
        let provider = self
            .bearers
            .provider
            .as_ref()
            .ok_or(NoMetadata::StaticTokens)?;
        (provider.advertisement.document(path, rule_scopes)).ok_or(NoMetadata::UnknownPath)
    }

    /// Logs a refusal of a caller whose token is valid.
    pub fn log_refusal(&self, address: IpAddr, reason: &str) {
        self.refused_callers
            .note("/mcp", address, &reason.escape_debug());
    }

    /// Checks the bearer of a request from `address` to the admin routes.
    pub fn operator(&self, headers: &HeaderMap, address: IpAddr) -> Result<Operator, NoOperator> {
        let token = headers::bearer(headers).ok_or(NoOperator::NoBearer)?;
        let hash = fingerprint(token);
        let refuse = |cause: &str| {
            self.refused_operators.note("/admin", address, &cause);
            NoOperator::WrongBearer
        };
        let found = self.operators.find(&hash, self.bearers.has_static(&hash));
        let (known, operator) = found.ok_or_else(|| refuse("it is no operator's token"))?;
        if known.text.is_none() {
            self.bearers.presented.add(token);
        }
        match known.has_ended() {
            true => Err(refuse("it is past its end date in the operators' file")),
            false => Ok(operator),
        }
    }

    /// Whether anyone at all can get a token that opens `/mcp`. At Google, whoever asks for a token
    /// picks its audience.
    pub fn admits_strangers(&self) -> bool {
        (self.bearers.provider.iter()).any(|provider| provider.expected.is_google())
    }

    /// Whether some operator may do this.
    pub fn anyone_may(&self, permission: Permission) -> bool {
        (self.all_operators()).any(|operator| operator.may(permission).is_ok())
    }

    /// Whether an operator of this name may decide calls now.
    pub fn has_an_approver(&self, name: &str) -> bool {
        self.operator_tokens().any(|(token, operator)| {
            &*operator.name == name
                && !token.has_ended()
                && operator.may(Permission::Decide).is_ok()
        })
    }

    /// Whether some operator's token opens `/mcp` too.
    pub fn shares_a_token(&self) -> bool {
        self.all_operators().any(|operator| operator.is_caller)
    }

    fn all_operators(&self) -> impl Iterator<Item = Operator> {
        self.operator_tokens().map(|(_, operator)| operator)
    }

    fn operator_tokens(&self) -> impl Iterator<Item = (KnownToken, Operator)> {
        let find = |token| self.operators.find(&token, self.bearers.has_static(&token));
        self.operators.fingerprints().filter_map(find)
    }

    fn warn_of_shared_tokens(&self) {
        if self.shares_a_token() {
            tracing::warn!(
                "an MCP token opens the admin routes too; give them an --admin-token of their own"
            );
        }
    }

    /// Reads both token files again. Afterwards only their valid lines apply, even if there is an error.
    pub fn reload(&self) -> Result<(), AuthConfigError> {
        let callers = static_bearers::reload(&self.bearers.own);
        let operators = self
            .operators
            .reload(|token| self.bearers.has_static(token));
        self.warn_of_shared_tokens();
        match (callers, operators) {
            (Err(a), Err(b)) => Err(AuthConfigError::BothTokenFiles(a.into(), b.into())),
            (callers, operators) => Ok(callers.and(operators)?),
        }
    }

    /// Whether every caller is the same principal, as with a single static token.
    pub fn has_one_principal(&self) -> bool {
        self.bearers.provider.is_none() && self.bearers.own.len() <= 1
    }

    /// The static tokens and the operators' as they are now, and the introspection secret.
    pub fn secrets(&self) -> Vec<Secret> {
        let of_provider = self
            .bearers
            .provider
            .iter()
            .filter_map(|it| it.client_secret().cloned());
        [
            self.bearers.own.secrets(),
            self.operators.tokens(),
            of_provider.collect(),
        ]
        .concat()
    }

    /// The tokens that the files hold only as hashes, as far as requests have shown them.
    pub fn presented_tokens(&self) -> Arc<PresentedTokens> {
        self.bearers.presented.clone()
    }

    /// Whether `text` is a caller's or an operator's token, which a file may hold only as a hash.
    pub fn is_token(&self, text: &str) -> bool {
        let token = fingerprint(text);
        self.bearers.has_static(&token) || self.operators.find(&token, false).is_some()
    }

    /// Those of `--auth-token` and the tokens file.
    pub fn static_principals(&self) -> Vec<Principal> {
        let rows = self.bearers.own.rows().into_iter();
        rows.map(|(_, it)| it.method.principal().clone()).collect()
    }

    /// The static callers whose token is past its end date.
    pub fn expired_principals(&self) -> HashSet<Principal> {
        let callers = self.bearers.own.ended().into_iter();
        callers.map(|it| it.method.principal().clone()).collect()
    }

    /// Whether tokens of this issuer can open `/mcp`.
    pub fn trusts_issuer(&self, issuer: &str) -> bool {
        let mut trusted = self.bearers.provider.iter().map(|it| &it.expected.issuer);
        trusted.any(|it| it.trim_end_matches('/') == issuer.trim_end_matches('/'))
    }

    /// The groups of each static caller. `None` while the tokens file is broken or looks half-written.
    pub fn static_groups(&self) -> Option<HashMap<Principal, BTreeSet<String>>> {
        let rows = self.bearers.own.rows().into_iter();
        let groups = rows.map(|(_, it)| (it.method.principal().clone(), it.groups.clone()));
        self.bearers.own.is_whole().then(|| groups.collect())
    }

    /// The identity provider, the static callers and the operators.
    pub fn configuration(&self) -> Configuration {
        let callers = self.bearers.own.rows().into_iter().map(|(token, caller)| {
            let key = (Subject::Caller, caller.method.principal().to_string());
            (key, token.settings().list("groups", &caller.groups))
        });
        let operators = self.operators.settings();
        let operators = operators.map(|(name, settings)| ((Subject::Operator, name), settings));
        let key = (Subject::IdentityProvider, "oauth".to_owned());
        let provider = self
            .bearers
            .provider
            .as_ref()
            .map(|it| (key, it.settings()));
        callers.chain(operators).chain(provider).collect()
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
