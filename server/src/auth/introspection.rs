//! RFC 7662: the provider is asked about the token of every request, and nothing is cached.

use reqwest::Method;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::AuthError;
use super::claims::Claims;
use super::error::ProviderError;
use super::provider::{self, Endpoint, FetchError};
use crate::types::secret::Secret;

/// Unauthenticated callers cause these requests, so a slow provider must not pile them up.
const MAX_IN_FLIGHT: usize = 512;

const BEARER_TYPES: [&str; 3] = [
    "bearer",
    "access_token",
    "urn:ietf:params:oauth:token-type:access_token",
];

pub struct Introspector {
    endpoint: Endpoint,
    client: Option<(String, Secret)>,
    in_flight: Semaphore,
}

#[derive(Deserialize)]
struct Verdict {
    active: bool,
    token_type: Option<String>,
}

impl Introspector {
    pub fn new(endpoint: Endpoint, client: Option<(String, Secret)>) -> Self {
        Self {
            endpoint,
            client,
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        }
    }

    pub async fn claims(&self, token: &str) -> Result<Claims, AuthError> {
        let Ok(_permit) = self.in_flight.try_acquire() else {
            let cause = format!("{MAX_IN_FLIGHT} requests are already waiting for it");
            return Err(ProviderError::IntrospectionUnavailable(cause).into());
        };
        let mut request = self.endpoint.request(Method::POST);
        if let Some((id, secret)) = &self.client {
            request = request.basic_auth(id, Some(secret.expose()));
        }
        let answer = provider::send(request.form(&[("token", token)]))
            .await
            .map_err(blame_provider)?;

        let invalid = |error| blame_provider(FetchError::Json(error));
        let verdict: Verdict = serde_json::from_slice(&answer).map_err(invalid)?;
        if !verdict.active {
            return Err(AuthError::Inactive);
        }
        let is_bearer = |kind: String| BEARER_TYPES.contains(&kind.to_ascii_lowercase().as_str());
        if !verdict.token_type.is_none_or(is_bearer) {
            return Err(AuthError::UnsupportedTokenType);
        }
        Ok(serde_json::from_slice(&answer).map_err(invalid)?)
    }
}

fn blame_provider(error: FetchError) -> ProviderError {
    match &error {
        // The parser quotes what it met, and the answer may repeat the token.
        FetchError::Json(_) => tracing::warn!("token introspection failed: invalid JSON"),
        error => tracing::warn!("token introspection failed: {error}"),
    }
    match error {
        FetchError::Transport(cause) => ProviderError::IntrospectionUnavailable(cause),
        FetchError::Status(_) => ProviderError::IntrospectionFailed,
        FetchError::Json(error) => ProviderError::IntrospectionInvalid(error),
    }
}
