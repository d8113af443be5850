//! A fake identity provider on loopback: OIDC discovery, one Ed25519 key, and introspection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Launch, lock, now_millis};

/// Only ever compared, never fetched. Being fixed, it keeps principals the same from run to run.
const FIXED_ISSUER: &str = "https://issuer.example";
const AUDIENCE: &str = "chio-mcp";
const SCOPE: &str = "mcp:invoke";
const KEY_ID: &str = "conformance";
const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const TOKEN_LIFETIME_SECONDS: u64 = 24 * 60 * 60;

/// How an edge learns whether a token is good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BearerMode {
    FixedKey,
    Discovery,
    Introspection,
}

impl BearerMode {
    pub const ALL: [Self; 3] = [Self::FixedKey, Self::Discovery, Self::Introspection];

    /// For reports, and its part in the name of a snapshot.
    pub fn name(self) -> &'static str {
        match self {
            Self::FixedKey => "fixed_key",
            Self::Discovery => "discovery",
            Self::Introspection => "introspection",
        }
    }
}

/// The claims behind each opaque token.
type Issued = Arc<Mutex<HashMap<String, Value>>>;

/// It serves until it is dropped.
pub struct IdentityProvider {
    cx: Context,
    mode: BearerMode,
    url: String,
    key: SigningKey,
    issued: Issued,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl IdentityProvider {
    pub async fn start(cx: &Context, mode: BearerMode) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let key = SigningKey::from_bytes(&rand::random());
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/jwks")});
        let x = URL_SAFE_NO_PAD.encode(key.verifying_key());
        let keys = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": KEY_ID, "x": x}]});
        let issued = Issued::default();
        let router = Router::new()
            .route(DISCOVERY_PATH, get(Json(discovery)))
            .route("/jwks", get(Json(keys)))
            .route("/introspect", post(introspect))
            .with_state(issued.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            cx: cx.clone(),
            mode,
            url,
            key,
            issued,
            _server: AbortOnDropHandle::new(server),
        })
    }

    /// Has `launch` take this provider's tokens in place of the static one.
    pub fn trusted_by(&self, launch: Launch) -> Launch {
        let launch = launch
            .without("--auth-token")
            .flag("--auth-jwt-issuer", self.issuer())
            .flag("--auth-jwt-audience", AUDIENCE)
            .flag("--auth-scope", SCOPE);
        let url = &self.url;
        match self.mode {
            BearerMode::FixedKey => launch.flag(
                "--auth-jwt-public-key",
                hex::encode(self.key.verifying_key()),
            ),
            BearerMode::Discovery => {
                launch.flag("--auth-jwt-discovery-url", format!("{url}{DISCOVERY_PATH}"))
            }
            BearerMode::Introspection => {
                launch.flag("--auth-introspection-url", format!("{url}/introspect"))
            }
        }
    }

    /// A token that opens `/mcp` as `subject`, with these further claims.
    pub fn token(&self, subject: &str, mut claims: Value) -> String {
        claims["iss"] = self.issuer().into();
        claims["sub"] = subject.into();
        claims["aud"] = AUDIENCE.into();
        claims["scope"] = SCOPE.into();
        claims["exp"] = (now_millis() / 1000 + TOKEN_LIFETIME_SECONDS).into();
        let token = match self.mode {
            BearerMode::FixedKey | BearerMode::Discovery => self.sign(&claims),
            BearerMode::Introspection => self.remember(claims),
        };
        let fingerprint = hex::encode(Sha256::digest(&token));
        let placeholder = format!("[sha256 of {subject}'s token]");
        self.cx
            .with_normaliser(|normaliser| normaliser.alias(&fingerprint, &placeholder));
        token
    }

    fn issuer(&self) -> &str {
        match self.mode {
            BearerMode::Discovery => &self.url,
            BearerMode::FixedKey | BearerMode::Introspection => FIXED_ISSUER,
        }
    }

    fn sign(&self, claims: &Value) -> String {
        let header = json!({"alg": "EdDSA", "typ": "JWT", "kid": KEY_ID});
        let parts = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = URL_SAFE_NO_PAD.encode(self.key.sign(signed.as_bytes()).to_bytes());
        // The claims stay readable in a report.
        self.cx.keep_secret(&signature);
        format!("{signed}.{signature}")
    }

    fn remember(&self, mut claims: Value) -> String {
        let secret = hex::encode(rand::random::<[u8; 12]>());
        self.cx.keep_secret(&secret);
        let token = format!("opaque-{secret}");
        claims["active"] = true.into();
        lock(&self.issued).insert(token.clone(), claims);
        token
    }
}

#[derive(Deserialize)]
struct Question {
    token: String,
}

async fn introspect(State(issued): State<Issued>, Form(question): Form<Question>) -> Json<Value> {
    let claims = lock(&issued).get(&question.token).cloned();
    Json(claims.unwrap_or_else(|| json!({"active": false})))
}
