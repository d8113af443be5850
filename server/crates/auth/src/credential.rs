//! A caller's accepted token: whom it names, and whether it is still good.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::metadata::INSUFFICIENT_SCOPE;
use super::method::{Verified, fingerprint};
use super::{AuthError, AuthMethod, Bearers};
use chio_types::clock::UnixMillis;
use chio_types::ids::Principal;
use chio_types::secret::Secret;

/// How often the OAuth token of an open stream is verified anew.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How many rechecks in a row a stream survives while the provider is unavailable.
const MAX_MISSED_RECHECKS: u32 = 3;

static NONE: BTreeSet<String> = BTreeSet::new();

/// The credential of an admitted request. Cheap to clone.
#[derive(Clone)]
pub struct Credential {
    token: Arc<Secret>,
    verified: Arc<Verified>,
    bearers: Arc<Bearers>,
    /// The `NAME` of `/mcp/NAME`, which an audience may name.
    server: Option<Arc<str>>,
}

impl Credential {
    pub(crate) async fn verify(
        bearers: &Arc<Bearers>,
        token: &str,
        server: Option<Arc<str>>,
    ) -> Result<Self, AuthError> {
        Ok(Self {
            verified: bearers.verify(token, server.as_deref()).await?,
            token: Arc::new(Secret::new(token)),
            bearers: bearers.clone(),
            server,
        })
    }

    /// What a session stores and the admin routes show.
    pub fn method(&self) -> &AuthMethod {
        &self.verified.method
    }

    pub fn principal(&self) -> &Principal {
        self.method().principal()
    }

    /// Its subject and its verified email, if a provider has given them.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let subject = match self.method() {
            AuthMethod::Static(_) => None,
            AuthMethod::OAuth(bearer) => bearer.subject.as_deref(),
        };
        subject.into_iter().chain(self.email())
    }

    pub fn email(&self) -> Option<&str> {
        self.verified.email.as_deref()
    }

    pub fn groups(&self) -> &BTreeSet<String> {
        &self.verified.groups
    }

    pub fn roles(&self) -> &BTreeSet<String> {
        match self.method() {
            AuthMethod::Static(_) => &NONE,
            AuthMethod::OAuth(bearer) => &bearer.federated_claims.roles,
        }
    }

    pub fn scopes(&self) -> &BTreeSet<String> {
        match self.method() {
            AuthMethod::Static(_) => &NONE,
            AuthMethod::OAuth(bearer) => &bearer.scopes,
        }
    }

    pub fn tenant(&self) -> Option<&str> {
        self.method().tenant_id()
    }

    /// The bearer itself, so that receipts can leave it out.
    pub fn token(&self) -> &Secret {
        &self.token
    }

    /// The `WWW-Authenticate` that makes a client ask for the scopes `wanted`. It repeats those of `rule_scopes`
    /// that the token has, as some clients ask for nothing else. A static token can get no scope.
    pub fn scope_challenge(
        &self,
        wanted: &[String],
        rule_scopes: &BTreeSet<String>,
    ) -> Option<String> {
        let (AuthMethod::OAuth(bearer), Some(provider)) = (self.method(), &self.bearers.provider)
        else {
            return None;
        };
        let scopes = bearer.scopes.intersection(rule_scopes).chain(wanted);
        let (server, error) = (self.server.as_deref(), Some(INSUFFICIENT_SCOPE));
        Some(provider.advertisement.challenge(server, error, scopes))
    }

    /// Whether to verify the token again, `after` this much time. A static one always is: that is nearly free.
    pub fn may_be_stale(&self, after: Duration) -> bool {
        matches!(self.method(), AuthMethod::Static(_)) || after > FRESH_FOR || self.has_expired()
    }

    pub fn has_expired(&self) -> bool {
        self.time_left().is_zero()
    }

    /// The same caller with its present groups, if the token is still good and still theirs.
    /// Under introspection this asks the provider.
    pub async fn recheck(&self) -> Result<Self, AuthError> {
        let token = self.token().expose();
        let current = Self::verify(&self.bearers, token, self.server.clone()).await?;
        match current.method().continues(self.method()) {
            true => Ok(current),
            false => Err(AuthError::UnknownToken),
        }
    }

    /// Completes when the token is no longer good: it has expired, a reload has withdrawn it, its
    /// key is gone, or the provider calls it inactive. Or when the caller's new groups lose it access.
    pub async fn ended_or(&self, loses_access: impl Fn(&Self) -> bool) -> AuthError {
        let (mut latest, mut missed) = (self.clone(), 0);
        loop {
            latest.may_have_changed().await;
            match latest.recheck().await {
                Ok(current) if loses_access(&current) => return AuthError::UnknownToken,
                Ok(current) => (latest, missed) = (current, 0),
                Err(AuthError::Provider(_))
                    if missed < MAX_MISSED_RECHECKS && !latest.time_left().is_zero() =>
                {
                    missed += 1;
                }
                Err(error) => return error,
            }
        }
    }

    async fn may_have_changed(&self) {
        let recheck = || tokio::time::sleep(RECHECK_INTERVAL.min(self.time_left()));
        if let AuthMethod::OAuth(_) = self.method() {
            return recheck().await;
        }
        let token = fingerprint(self.token.expose());
        tokio::select! {
            () = self.bearers.own.replaced(&token, &self.verified) => {}
            () = recheck(), if self.verified.expires.is_some() => {}
        }
    }

    fn time_left(&self) -> Duration {
        self.verified.expires.map_or(Duration::MAX, |expires| {
            Duration::from_millis(expires.0.saturating_sub(UnixMillis::now().0))
        })
    }
}
