//! The edge as an OAuth resource server: whom it trusts, and what it tells clients.

use std::sync::Arc;

use serde::Deserialize;

use super::claims::{Expected, NamedClaims, ProviderProfile};
use super::error::ClaimError;
use super::headers::is_localhost;
use super::introspection::Introspector;
use super::jwks::PublishedKeys;
use super::jwt::{FixedKey, UnverifiedJwt};
use super::metadata::Advertisement;
use super::method::{FederationMethod, Verified};
use super::provider::{Endpoint, secure_url};
use super::token_kind::is_another_kind;
use super::{AuthConfigError, AuthError, claim_rules, identity};
use chio_types::clock::UnixMillis;
use chio_types::configuration::Settings;
use chio_types::secret::Secret;

pub struct OAuthSettings {
    pub issuer: Issuer,
    pub verification: Verification,
    pub audience: String,
    /// Every token must hold all of these.
    pub scopes: Vec<String>,
    pub profile: ProviderProfile,
    pub named_claims: NamedClaims,
    pub advertisement: Advertisement,
}

/// Where the `iss` that tokens must carry comes from.
pub enum Issuer {
    Named(String),
    /// From an OIDC discovery document, which must agree with the `named` issuer if there is one.
    Discovered {
        document: Endpoint,
        named: Option<String>,
    },
}

/// How a token is checked.
pub enum Verification {
    FixedKey(FixedKey),
    /// By the keys that discovery points to, or else by those at this URL.
    PublishedKeys(Option<String>),
    Introspection(Introspector),
}

pub(crate) struct ResourceServer {
    verifier: Verifier,
    pub expected: Expected,
    pub advertisement: Advertisement,
}

enum Verifier {
    FixedKey(FixedKey),
    PublishedKeys(Arc<PublishedKeys>),
    Introspection(Introspector),
}

/// The members of an OIDC discovery document that are used here.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: Option<String>,
    #[serde(skip)]
    from_localhost: bool,
}

/// Entra ID's document for all tenants has this in its issuer.
const ANY_TENANT: &str = "{tenantid}";

impl Issuer {
    /// Discovery at the well-known path under `issuer`.
    pub fn discovered_from(issuer: String) -> Result<Self, AuthConfigError> {
        secure_url("--auth-jwt-issuer", &issuer)?;
        let base = issuer.trim_end_matches('/');
        let url = format!("{base}/.well-known/openid-configuration");
        Ok(Self::Discovered {
            document: Endpoint::new("the discovery document of --auth-jwt-issuer", &url)?,
            named: Some(issuer),
        })
    }
}

impl ResourceServer {
    pub(crate) async fn start(settings: OAuthSettings) -> Result<Self, AuthConfigError> {
        let (issuer, discovery) = match settings.issuer {
            Issuer::Named(issuer) => (issuer, None),
            Issuer::Discovered { document, named } => {
                let found = discover(&document, named.as_deref()).await?;
                let published = found.issuer.trim_end_matches('/').to_owned();
                (named.unwrap_or(published), Some(found))
            }
        };
        let verifier = match settings.verification {
            Verification::FixedKey(key) => Verifier::FixedKey(key),
            Verification::Introspection(introspector) => Verifier::Introspection(introspector),
            Verification::PublishedKeys(url) => {
                let endpoint = jwks_endpoint(discovery.as_ref(), url)?;
                Verifier::PublishedKeys(PublishedKeys::fetch(endpoint).await?)
            }
        };
        let published_issuer = discovery.map(|discovery| discovery.issuer);
        let advertised_issuer = published_issuer.as_ref().unwrap_or(&issuer);
        tracing::info!(?issuer, audience = ?settings.audience, "accepting OAuth tokens");
        Ok(Self {
            advertisement: settings.advertisement.or_issuer(advertised_issuer),
            expected: Expected {
                issuer,
                published_issuer,
                audience: settings.audience,
                scopes: settings.scopes,
                profile: settings.profile,
                named_claims: settings.named_claims,
                method: match verifier {
                    Verifier::FixedKey(_) | Verifier::PublishedKeys(_) => FederationMethod::Jwt,
                    Verifier::Introspection(_) => FederationMethod::Introspection,
                },
            },
            verifier,
        })
    }

    /// All that decides whose tokens are accepted, and as whom.
    pub(crate) fn settings(&self) -> Settings {
        let expected = &self.expected;
        let settings = Settings::default()
            .text("issuer", &expected.issuer)
            .text("audience", &expected.audience)
            .list("scopes", &expected.scopes)
            .list("groups_claims", &expected.named_claims.groups)
            .list("roles_claims", &expected.named_claims.roles)
            .switch("azure_ad", expected.profile == ProviderProfile::AzureAd);
        // A query may hold a key.
        let with_url = |settings: Settings, name, Endpoint { url, .. }: &Endpoint| {
            (settings.text(name, &url[..url::Position::AfterPath]))
                .hide("query", url.query().map(str::to_owned))
        };
        match &self.verifier {
            Verifier::FixedKey(key) => settings.text("public_key", &key.hex),
            Verifier::PublishedKeys(keys) => with_url(settings, "jwks_uri", &keys.endpoint),
            Verifier::Introspection(introspector) => {
                let client = introspector.client.as_ref();
                with_url(settings, "introspection_url", &introspector.endpoint)
                    .text("client_id", client.map_or("", |it| &it.0))
                    .hide("client_secret", client.map(|it| it.1.expose().to_owned()))
            }
        }
    }

    pub(crate) fn client_secret(&self) -> Option<&Secret> {
        match &self.verifier {
            Verifier::Introspection(introspector) => Some(&introspector.client.as_ref()?.1),
            _ => None,
        }
    }

    pub(crate) async fn verify(
        &self,
        token: &str,
        server: Option<&str>,
    ) -> Result<Verified, AuthError> {
        let jwt = || UnverifiedJwt::parse(token);
        let claims = match &self.verifier {
            Verifier::FixedKey(key) => key.verify(jwt()?)?,
            Verifier::PublishedKeys(keys) => keys.verify(jwt()?).await?,
            Verifier::Introspection(introspector) => {
                // The introspection response may leave out the claims that mark a JWT as no access token.
                let says_otherwise =
                    |jwt: UnverifiedJwt| is_another_kind(&jwt.into_claims(), &self.expected);
                if jwt().is_ok_and(says_otherwise) {
                    return Err(AuthError::IntrospectedClaims(ClaimError::NotAccessToken));
                }
                introspector.claims(token).await?
            }
        };
        claim_rules::check(&claims, &self.expected, server, UnixMillis::now())?;
        let method = identity::identify(&claims, &self.expected, token)?;
        let federated = method.federated_claims();
        Ok(Verified {
            groups: federated.map(|it| it.groups.clone()).unwrap_or_default(),
            email: claims.verified_email(),
            expires: claims.expires(),
            method,
        })
    }
}

async fn discover(endpoint: &Endpoint, named: Option<&str>) -> Result<Discovery, AuthConfigError> {
    let mut discovery: Discovery = endpoint.get().await?;
    discovery.from_localhost = is_localhost(&endpoint.url);
    if let Some((before, after)) = discovery.issuer.split_once(ANY_TENANT) {
        let issuer = named.ok_or(AuthConfigError::AnyTenant)?;
        let rest = issuer.strip_prefix(before).unwrap_or_default();
        let tenant = rest.split('/').next().unwrap_or_default();
        // Not `common` or `organizations`, which no token has as its issuer.
        uuid::Uuid::try_parse(tenant).map_err(|_| AuthConfigError::AnyTenant)?;
        discovery.issuer = format!("{before}{tenant}{after}");
    }
    match named {
        Some(issuer) if issuer.trim_end_matches('/') != discovery.issuer.trim_end_matches('/') => {
            Err(AuthConfigError::IssuerMismatch {
                discovered: discovery.issuer,
                configured: issuer.to_owned(),
            })
        }
        _ => Ok(discovery),
    }
}

/// Keys may be on any host, as Google's are. But a remote document cannot name this machine.
fn jwks_endpoint(
    discovery: Option<&Discovery>,
    fallback: Option<String>,
) -> Result<Endpoint, AuthConfigError> {
    const DISCOVERED: &str = "discovered OIDC jwks_uri";
    let published = discovery.and_then(|it| Some((it.jwks_uri.as_ref()?, it.from_localhost)));
    match (published, &fallback) {
        (Some((url, from_localhost)), _) => {
            let endpoint = Endpoint::new(DISCOVERED, url)?;
            match is_localhost(&endpoint.url) && !from_localhost {
                true => Err(AuthConfigError::KeysOnLocalhost),
                false => Ok(endpoint),
            }
        }
        (None, Some(url)) => Endpoint::new("--auth-jwks-uri", url),
        (None, None) => Err(AuthConfigError::NoJwksUri),
    }
}
