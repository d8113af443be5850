//! The tokens that open `/mcp`: the edge's own, those of an identity provider, or both.

use std::sync::Arc;

use super::method::{Fingerprint, Verified, fingerprint};
use super::oauth::ResourceServer;
use super::static_bearers::{self, StaticBearers};
use super::{AuthConfigError, AuthError, OAuthSettings, TokenSource};
use chio_types::own_secrets::PresentedTokens;

pub struct Bearers {
    /// Empty if there is only a provider.
    pub(crate) own: StaticBearers,
    pub(crate) provider: Option<ResourceServer>,
    pub(crate) presented: Arc<PresentedTokens>,
}

impl Bearers {
    /// Reads the tokens file, and fetches the provider's discovery document and keys if the settings call for them.
    pub async fn start(
        own: Option<TokenSource>,
        provider: Option<OAuthSettings>,
    ) -> Result<Self, AuthConfigError> {
        Ok(Self {
            own: static_bearers::load(own, provider.is_some())?,
            provider: match provider {
                Some(settings) => Some(ResourceServer::start(settings).await?),
                None => None,
            },
            presented: Arc::default(),
        })
    }

    pub(crate) fn has_static(&self, token: &Fingerprint) -> bool {
        self.own.find(token).is_some()
    }

    pub(crate) async fn verify(
        &self,
        token: &str,
        server: Option<&str>,
    ) -> Result<Arc<Verified>, AuthError> {
        let fingerprint = fingerprint(token);
        if let Some((known, caller)) = self.own.find(&fingerprint) {
            if known.text.is_none() {
                self.presented.add(token);
            }
            return match known.has_ended() {
                true => Err(AuthError::PastEndDate),
                false => Ok(caller),
            };
        }
        match &self.provider {
            Some(provider) if !self.own.has_listed(&fingerprint) => {
                Ok(Arc::new(provider.verify(token, server).await?))
            }
            _ => Err(AuthError::UnknownToken),
        }
    }
}
