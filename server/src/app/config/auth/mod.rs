//! The authentication flags, and which of them go together.

mod unsupported;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use url::Url;

use super::error::ConfigError;
use super::secret_flag::SecretFlag;
use chio_auth::{
    Admins, Advertisement, Authenticator, Bearers, Endpoint, FixedKey, Introspector, Issuer,
    NamedClaims, Network, OAuthSettings, OperatorSettings, Origin, ProviderProfile, ProxyRange,
    TokenSource, Verification, is_quotable,
};
use chio_types::api::health;
use chio_types::secret::Secret;
use unsupported::UnsupportedArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Authentication")]
pub(crate) struct AuthArgs {
    /// The bearer token that opens /mcp
    #[arg(long, value_name = "TOKEN", bearer_env = "CHIO_AUTH_TOKEN")]
    auth_token: Option<Secret>,

    /// A file of `NAME TOKEN [GROUP,…] [until=DATE]` lines, one principal each; SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    auth_tokens_file: Option<PathBuf>,

    /// Accept JWTs signed by this Ed25519 key
    #[arg(long, value_name = "HEX")]
    auth_jwt_public_key: Option<String>,

    /// Accept JWTs signed by the keys that this OIDC document points to
    #[arg(long, value_name = "URL")]
    auth_jwt_discovery_url: Option<String>,

    /// The kind of identity provider; without a discovery URL, discovery starts from the issuer
    #[arg(long, value_name = "PROFILE", value_parser = ["generic", "auth0", "okta", "azure-ad"])]
    auth_jwt_provider_profile: Option<String>,

    /// The `iss` that tokens must carry [default: the discovered issuer]
    #[arg(long, value_name = "ISSUER", value_parser = NonEmptyStringValueParser::new())]
    auth_jwt_issuer: Option<String>,

    /// The audience that tokens must name [default: the public URL of /mcp]
    #[arg(long, value_name = "AUDIENCE", value_parser = NonEmptyStringValueParser::new())]
    auth_jwt_audience: Option<String>,

    /// Accept JWTs signed by these keys, if no OIDC document points to any
    #[arg(long, value_name = "URL")]
    auth_jwks_uri: Option<String>,

    /// Ask this RFC 7662 endpoint about the token of every request
    #[arg(long, value_name = "URL")]
    auth_introspection_url: Option<String>,

    /// The edge's client id at the introspection endpoint
    #[arg(long, value_name = "ID")]
    auth_introspection_client_id: Option<String>,

    /// The edge's client secret at the introspection endpoint
    #[arg(
        long,
        value_name = "SECRET",
        bearer_env = "CHIO_AUTH_INTROSPECTION_CLIENT_SECRET"
    )]
    auth_introspection_client_secret: Option<Secret>,

    /// The claim with a caller's groups; dots also lead into objects (repeatable) [default: groups]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    auth_groups_claim: Vec<String>,

    /// The claim with a caller's roles; dots also lead into objects (repeatable) [default: roles]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    auth_roles_claim: Vec<String>,

    /// A scope that every OAuth token must hold (repeatable)
    #[arg(long, value_name = "SCOPE")]
    auth_scope: Vec<String>,

    /// A scope for clients to ask for (repeatable) [default: each --auth-scope]
    #[arg(long, value_name = "SCOPE")]
    auth_advertised_scope: Vec<String>,

    /// The resource for clients to ask for [default: the public URL of /mcp]
    #[arg(long, value_name = "URL")]
    auth_resource: Option<String>,

    /// An authorization server to advertise to clients (repeatable) [default: the issuer]
    #[arg(long, value_name = "URL")]
    auth_server: Vec<String>,

    /// The URL under which clients reach this edge [default: the bound address]
    #[arg(long, value_name = "URL")]
    public_base_url: Option<String>,

    /// Derive each OAuth principal's subject key from this seed, which is created if missing
    #[arg(long, value_name = "FILE")]
    pub(super) identity_federation_seed_file: Option<PathBuf>,

    /// A browser origin that may use /mcp, beside the loopback ones (repeatable)
    #[arg(long, value_name = "URL")]
    allow_origin: Vec<Origin>,
    /// An origin that may use the admin routes, for a console that is not on loopback (repeatable)
    #[arg(long, value_name = "URL")]
    pub admin_origin: Vec<Origin>,
    /// A proxy whose X-Forwarded-For names the caller (repeatable)
    #[arg(long, value_name = "CIDR")]
    trusted_proxy: Vec<ProxyRange>,
    /// The bearer of the admin routes; prefer the variable [default: the --auth-token]
    #[arg(long, value_name = "TOKEN", bearer_env = "CHIO_ADMIN_TOKEN")]
    #[arg(help_heading = "Admin routes")]
    admin_token: Option<Secret>,

    /// A bearer that opens only their GETs; prefer the variable
    #[arg(long, value_name = "TOKEN", bearer_env = "CHIO_ADMIN_READ_TOKEN")]
    #[arg(help_heading = "Admin routes")]
    admin_read_token: Option<Secret>,

    /// A file of `NAME TOKEN ROLE [until=DATE]` lines, one operator each; SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Admin routes")]
    admin_tokens_file: Option<PathBuf>,
    #[command(flatten)]
    unsupported: UnsupportedArgs,
}

impl AuthArgs {
    pub(crate) fn profile(&self) -> ProviderProfile {
        match self.auth_jwt_provider_profile.as_deref() {
            Some("azure-ad") => ProviderProfile::AzureAd,
            _ => ProviderProfile::Generic,
        }
    }

    /// Checks the flags, reads their files, and fetches the provider's keys if it publishes them.
    pub(crate) async fn start(
        &self,
        scheme: &str,
        bound: SocketAddr,
    ) -> Result<Authenticator, ConfigError> {
        self.check()?;
        let base_url = self.base_url(scheme, bound)?;
        let provider = self.is_oauth().then(|| self.oauth(&base_url)).transpose()?;
        if provider.is_some() && self.public_base_url.is_none() && bound.ip().is_unspecified() {
            tracing::warn!(
                "clients are told to sign in for {base_url}; give --public-base-url the URL that they use"
            );
        }
        let bearers = Bearers::start(self.static_tokens(), provider).await?;
        let network = Network {
            origins: self.allow_origin.clone(),
            admin_origins: self.admin_origin.clone(),
            trusted_proxies: self.trusted_proxy.clone(),
        };
        let seed_file = self.identity_federation_seed_file.clone();
        Ok(Authenticator::new(
            bearers,
            self.operators()?,
            network,
            seed_file,
        )?)
    }

    /// The files that no tool call may name.
    pub(super) fn secret_files(&self) -> Vec<PathBuf> {
        let files = [
            &self.auth_tokens_file,
            &self.admin_tokens_file,
            &self.identity_federation_seed_file,
        ];
        files.into_iter().flatten().cloned().collect()
    }

    /// Health reports which flags were given, even those that check nothing.
    pub(super) fn health(&self) -> health::Auth {
        let mode = match (self.is_oauth(), &self.auth_introspection_url) {
            (false, _) => "static_bearer",
            (true, None) => "jwt_bearer",
            (true, Some(_)) => "introspection_bearer",
        };
        health::Auth {
            admin_token_configured: true,
            audience_configured: self.auth_jwt_audience.is_some(),
            issuer_configured: self.auth_jwt_issuer.is_some(),
            mode: mode.to_owned(),
            scopes: self.auth_scope.clone(),
        }
    }

    fn static_token(&self) -> Option<Secret> {
        or_variable(&self.auth_token, "CHIO_MCP_AUTH_TOKEN")
    }

    fn static_tokens(&self) -> Option<TokenSource> {
        TokenSource::new(self.static_token(), self.auth_tokens_file.clone())
    }

    fn discovers(&self) -> bool {
        self.auth_jwt_discovery_url.is_some() || self.auth_jwt_provider_profile.is_some()
    }

    fn is_oauth(&self) -> bool {
        let verifiers = [
            &self.auth_introspection_url,
            &self.auth_jwt_public_key,
            &self.auth_jwks_uri,
        ];
        self.discovers() || verifiers.iter().any(|it| it.is_some())
    }

    /// Refuses flags that do not go together.
    fn check(&self) -> Result<(), ConfigError> {
        self.unsupported.refuse()?;
        let introspects = self.auth_introspection_url.is_some();
        let has_key = self.auth_jwt_public_key.is_some();
        let (discovers, is_oauth) = (self.discovers(), self.is_oauth());
        match self.static_tokens() {
            None if !is_oauth => return Err(ConfigError::NoAuthMode),
            _ if is_oauth && self.static_token().is_some() => {
                return Err(ConfigError::StaticAndOAuth);
            }
            _ if introspects && has_key => return Err(ConfigError::JwtAndIntrospection),
            _ => {}
        }

        let has_client_id = self.auth_introspection_client_id.is_some();
        if has_client_id != self.auth_introspection_client_secret.is_some() {
            return Err(ConfigError::HalfClientCredentials);
        }
        if has_client_id && !introspects {
            return Err(ConfigError::CredentialsWithoutIntrospection);
        }
        for (flag, scopes) in [
            ("--auth-scope", &self.auth_scope),
            ("--auth-advertised-scope", &self.auth_advertised_scope),
        ] {
            if let Some(scope) = scopes.iter().find(|scope| !is_quotable(scope)) {
                return Err(ConfigError::BadScope(flag, scope.clone()));
            }
        }
        let is_resource =
            |text: &String| Url::parse(text).is_ok_and(|url| url.fragment().is_none());
        if !self.auth_resource.iter().all(is_resource) {
            return Err(ConfigError::BadResource);
        }

        let names_issuer = self.auth_jwt_issuer.is_some();
        if !is_oauth {
            if names_issuer || self.auth_jwt_audience.is_some() || !self.auth_scope.is_empty() {
                tracing::warn!("issuer, audience and scope flags check nothing with static tokens");
            }
            if !self.auth_groups_claim.is_empty() || !self.auth_roles_claim.is_empty() {
                tracing::warn!("static tokens have no claims, so the claim flags do nothing");
            }
        } else if !names_issuer && !discovers && self.auth_server.is_empty() {
            return Err(ConfigError::NoIssuer);
        }
        Ok(())
    }

    fn oauth(&self, base_url: &Url) -> Result<OAuthSettings, ConfigError> {
        let base = base_url.as_str().trim_end_matches('/');
        let audience = (self.auth_jwt_audience.clone()).unwrap_or(format!("{base}/mcp"));
        let resource = self.resource(base, &audience);
        let (required, advertised) = (&self.auth_scope, &self.auth_advertised_scope);
        Ok(OAuthSettings {
            issuer: self.issuer(base)?,
            verification: self.verification()?,
            advertisement: Advertisement::new(
                base_url,
                &resource,
                &self.auth_server,
                required,
                advertised,
            ),
            named_claims: NamedClaims {
                groups: self.auth_groups_claim.clone(),
                roles: self.auth_roles_claim.clone(),
            },
            audience,
            scopes: self.auth_scope.clone(),
            profile: self.profile(),
        })
    }

    /// What clients ask a token for. They refuse all but the URL that they use, or one above it.
    fn resource(&self, base_url: &str, audience: &str) -> String {
        let (public, stem) = (format!("{base_url}/mcp"), audience.trim_end_matches('/'));
        let is_above = format!("{public}/").starts_with(&format!("{stem}/"));
        // With no public URL given, such an audience is the best sign of where a proxy serves the edge.
        let is_proxys = self.public_base_url.is_none()
            && stem.starts_with("https://")
            && stem.ends_with("/mcp");
        match &self.auth_resource {
            Some(resource) => resource.clone(),
            None if is_above || is_proxys => audience.to_owned(),
            None => public,
        }
    }

    fn issuer(&self, base_url: &str) -> Result<Issuer, ConfigError> {
        let named = self.auth_jwt_issuer.clone();
        if let Some(url) = &self.auth_jwt_discovery_url {
            let document = Endpoint::new("--auth-jwt-discovery-url", url)?;
            return Ok(Issuer::Discovered { document, named });
        }
        match (&self.auth_jwt_provider_profile, named) {
            (Some(_), Some(issuer)) => Ok(Issuer::discovered_from(issuer)?),
            (Some(_), None) => Err(ConfigError::ProfileWithoutIssuer),
            (None, named) => Ok(Issuer::Named(named.unwrap_or(format!("{base_url}/oauth")))),
        }
    }

    fn verification(&self) -> Result<Verification, ConfigError> {
        let id = self.auth_introspection_client_id.clone();
        let client = id.zip(self.auth_introspection_client_secret.clone());
        Ok(
            match (&self.auth_jwt_public_key, &self.auth_introspection_url) {
                (Some(key), _) => Verification::FixedKey(FixedKey::parse(key)?),
                (None, Some(url)) => Verification::Introspection(Introspector::new(url, client)?),
                (None, None) => Verification::PublishedKeys(self.auth_jwks_uri.clone()),
            },
        )
    }

    fn operators(&self) -> Result<OperatorSettings, ConfigError> {
        let token = or_variable(&self.admin_token, "CHIO_MCP_ADMIN_TOKEN");
        let admins = match TokenSource::new(token, self.admin_tokens_file.clone()) {
            Some(own) => Admins::Own(own),
            None => Admins::McpToken(self.static_token().ok_or(ConfigError::NoAdminToken)?),
        };
        let read_token = self.admin_read_token.clone();
        Ok(OperatorSettings { admins, read_token })
    }

    /// Where clients reach the edge.
    fn base_url(&self, scheme: &str, bound: SocketAddr) -> Result<Url, ConfigError> {
        // Without a scope id, which no URL can hold.
        let bound = format!("{scheme}://{}", SocketAddr::new(bound.ip(), bound.port()));
        let url = Url::parse(self.public_base_url.as_ref().unwrap_or(&bound))
            .map_err(|error| ConfigError::BadBaseUrl(error.to_string()))?;
        let plain = format!("{}{}", url.origin().ascii_serialization(), url.path());
        if !matches!(url.scheme(), "http" | "https")
            || plain != url.as_str()
            || !is_quotable(&plain)
        {
            let expected = "expected http or https, a host and at most a path";
            return Err(ConfigError::BadBaseUrl(expected.to_owned()));
        }
        Ok(url)
    }
}

/// A token's flag, else its second environment variable if that is not empty.
fn or_variable(flag: &Option<Secret>, variable: &str) -> Option<Secret> {
    let value = std::env::var_os(variable).filter(|token| !token.is_empty());
    (flag.clone()).or(value.map(|token| Secret::new(&token.to_string_lossy())))
}
