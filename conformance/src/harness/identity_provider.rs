//! A fake identity provider on loopback: OIDC discovery, one Ed25519 key, and introspection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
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
use crate::mode::Bearer;

pub(crate) const SCOPE: &str = "mcp:invoke";
/// Only ever compared, never fetched. Being fixed, it keeps principals the same from run to run.
const FIXED_ISSUER: &str = "https://issuer.example";
const AUDIENCE: &str = "chio-mcp";
const KEY_ID: &str = "conformance";
const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
const TOKEN_LIFETIME_SECONDS: u64 = 24 * 60 * 60;

/// What introspection answers for each opaque token.
type Issued = Arc<Mutex<HashMap<String, Value>>>;

/// It serves until it is dropped. Its tokens are of the kind that the context's mode takes.
pub(crate) struct IdentityProvider {
    cx: Context,
    url: String,
    key: SigningKey,
    /// A key that no edge is told of.
    stranger: SigningKey,
    issued: Issued,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl IdentityProvider {
    pub(super) async fn start(cx: &Context) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let key = SigningKey::from_bytes(&rand::random());
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/jwks")});
        let issued = Issued::default();
        let router = Router::new()
            .route(DISCOVERY_PATH, get(Json(discovery)))
            .route("/jwks", get(Json(json!({"keys": [jwk(&key)]}))))
            .route("/introspect", post(introspect))
            .with_state(issued.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self {
            cx: cx.clone(),
            url,
            key,
            stranger: SigningKey::from_bytes(&rand::random()),
            issued,
            _server: AbortOnDropHandle::new(server),
        })
    }

    /// Has `launch` take this provider's tokens.
    pub(super) fn trusted_by(&self, launch: Launch) -> Launch {
        let url = &self.url;
        let (flag, value) = match self.cx.mode().bearer {
            Bearer::JwtDiscovery => ("--auth-jwt-discovery-url", format!("{url}{DISCOVERY_PATH}")),
            Bearer::Introspection => ("--auth-introspection-url", format!("{url}/introspect")),
            _ => (
                "--auth-jwt-public-key",
                hex::encode(self.key.verifying_key()),
            ),
        };
        launch
            .flag(flag, value)
            .flag("--auth-jwt-issuer", self.issuer())
            .flag("--auth-jwt-audience", AUDIENCE)
            .flag("--auth-scope", SCOPE)
    }

    /// Sound claims for `subject`, but for `changes`, in which a null takes a claim out.
    pub(crate) fn claims(&self, subject: &str, changes: Value) -> Value {
        let sound = json!({
            "iss": self.issuer(), "sub": subject, "aud": AUDIENCE, "scope": SCOPE,
            "exp": now_millis() / 1000 + TOKEN_LIFETIME_SECONDS,
        });
        changed(sound, changes)
    }

    /// A token with those claims.
    pub(crate) fn token(&self, subject: &str, changes: Value) -> String {
        let claims = self.claims(subject, changes);
        let token = match self.cx.mode().bearer {
            Bearer::Introspection => self.remember(claims),
            _ => self.sign(&claims),
        };
        let fingerprint = hex::encode(Sha256::digest(&token));
        let placeholder = format!("[sha256 of {subject}'s token]");
        self.cx
            .with_normaliser(|normaliser| normaliser.alias(&fingerprint, &placeholder));
        token
    }

    pub(crate) fn expired_token(&self, subject: &str) -> String {
        let token = self.token(subject, json!({"exp": now_millis() / 1000 - 600}));
        self.deactivate(&token);
        token
    }

    /// From here on, introspection says `active: false` beside the token's claims.
    pub(crate) fn deactivate(&self, token: &str) {
        if let Some(answer) = lock(&self.issued).get_mut(token) {
            answer["active"] = false.into();
        }
    }

    pub(crate) fn sign(&self, claims: &Value) -> String {
        self.sign_with(&self.key, json!({}), claims)
    }

    /// A JWT that a stranger has signed, with these changes to the usual header.
    pub(crate) fn forged(&self, claims: &Value, header: Value) -> String {
        self.sign_with(&self.stranger, header, claims)
    }

    pub(crate) fn forged_with_its_key(&self, claims: &Value) -> String {
        self.forged(claims, json!({"jwk": jwk(&self.stranger)}))
    }

    /// The two parts of a JWT that its signature covers.
    pub(crate) fn unsigned(&self, header: Value, claims: &Value) -> String {
        [&header, claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".")
    }

    fn sign_with(&self, key: &SigningKey, header: Value, claims: &Value) -> String {
        let header = changed(json!({"alg": "EdDSA", "typ": "JWT", "kid": KEY_ID}), header);
        let signed = self.unsigned(header, claims);
        let signature = URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()).to_bytes());
        // The claims stay readable in a report.
        self.cx.keep_secret(&signature);
        format!("{signed}.{signature}")
    }

    fn issuer(&self) -> &str {
        match self.cx.mode().bearer {
            Bearer::JwtDiscovery => &self.url,
            _ => FIXED_ISSUER,
        }
    }

    fn remember(&self, mut claims: Value) -> String {
        let secret = hex::encode(rand::random::<[u8; 12]>());
        self.cx.keep_secret(&secret);
        let token = format!("Opaque-{secret}-Token");
        claims["active"] = true.into();
        lock(&self.issued).insert(token.clone(), claims);
        token
    }
}

fn jwk(key: &SigningKey) -> Value {
    let x = URL_SAFE_NO_PAD.encode(key.verifying_key());
    json!({"kty": "OKP", "crv": "Ed25519", "kid": KEY_ID, "x": x})
}

fn changed(mut object: Value, changes: Value) -> Value {
    if let (Value::Object(object), Value::Object(changes)) = (&mut object, changes) {
        object.extend(changes);
        object.retain(|_, value| !value.is_null());
    }
    object
}

#[derive(Deserialize)]
struct Question {
    token: String,
}

async fn introspect(State(issued): State<Issued>, Form(question): Form<Question>) -> Response {
    let claims = lock(&issued).get(&question.token).cloned();
    match claims.unwrap_or_else(|| json!({"active": false})) {
        claims if claims["introspection_fails"] == true => {
            StatusCode::INTERNAL_SERVER_ERROR.into_response()
        }
        claims => Json(claims).into_response(),
    }
}
