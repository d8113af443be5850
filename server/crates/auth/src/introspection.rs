//! RFC 7662: the provider is asked about the token of every request, and nothing is cached.

use reqwest::Method;
use serde::Deserialize;
use tokio::sync::Semaphore;
use url::form_urlencoded::byte_serialize;

use super::claims::Claims;
use super::error::{AuthConfigError, AuthError, FetchError, ProviderError};
use super::provider::{self, Endpoint};
use chio_types::secret::Secret;

/// Unauthenticated callers cause these requests, so a slow provider must not pile them up.
const MAX_IN_FLIGHT: usize = 512;

pub struct Introspector {
    pub(crate) endpoint: Endpoint,
    /// The id and the secret of the edge at the endpoint.
    pub(crate) client: Option<(String, Secret)>,
    in_flight: Semaphore,
}

#[derive(Deserialize)]
struct Verdict {
    active: bool,
}

impl Introspector {
    pub fn new(url: &str, client: Option<(String, Secret)>) -> Result<Self, AuthConfigError> {
        Ok(Self {
            endpoint: Endpoint::new("--auth-introspection-url", url)?,
            client,
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        })
    }

    pub(crate) async fn claims(&self, token: &str) -> Result<Claims, AuthError> {
        let Ok(_permit) = self.in_flight.try_acquire() else {
            let cause = format!("{MAX_IN_FLIGHT} requests are already waiting for it");
            return Err(ProviderError::IntrospectionUnavailable(cause).into());
        };
        let mut request = self.endpoint.request(Method::POST);
        if let Some((id, secret)) = &self.client {
            // RFC 6749, section 2.3.1.
            let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encode(id), Some(encode(secret.expose())));
        }
        let form = [("token", token), ("token_type_hint", "access_token")];
        let body = provider::send(request.form(&form))
            .await
            .map_err(ProviderError::from)?;

        let invalid = ProviderError::IntrospectionInvalid;
        let verdict: Verdict = serde_json::from_slice(&body).map_err(invalid)?;
        if !verdict.active {
            return Err(AuthError::Inactive);
        }
        Ok(Claims::parse(body.into()).map_err(invalid)?)
    }
}

impl From<FetchError> for ProviderError {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Transport(cause) => Self::IntrospectionUnavailable(cause),
            FetchError::Status(status) => Self::IntrospectionFailed(status),
            FetchError::Json(error) => Self::IntrospectionInvalid(error),
        }
    }
}
