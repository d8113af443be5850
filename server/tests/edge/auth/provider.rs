//! A fake identity provider on loopback, whose answers a test can change while it runs.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::AbortOnDropHandle;

pub(crate) const DISCOVERY: &str = "/.well-known/openid-configuration";
pub(crate) const JWKS: &str = "/jwks";
pub(crate) const INTROSPECT: &str = "/introspect";

/// An Ed25519 key whose `kid` is its number.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub u8);

impl Key {
    fn secret(self) -> SigningKey {
        SigningKey::from_bytes(&[self.0; 32])
    }

    pub(crate) fn hex(self) -> String {
        hex::encode(self.secret().verifying_key())
    }

    pub(crate) fn sign(self, claims: &Value) -> String {
        self.sign_under(&json!({"alg": "EdDSA", "kid": self.0.to_string()}), claims)
    }

    pub(crate) fn sign_under(self, header: &Value, claims: &Value) -> String {
        let parts = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
        let signed = parts.join(".");
        let signature = self.secret().sign(signed.as_bytes()).to_bytes();
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }

    pub(crate) fn jwk(self) -> Value {
        let x = URL_SAFE_NO_PAD.encode(self.secret().verifying_key());
        json!({"kty": "OKP", "crv": "Ed25519", "kid": self.0.to_string(), "x": x})
    }
}

#[derive(Clone)]
pub(crate) enum Answer {
    Json(Value),
    Text(String),
    Status(StatusCode),
    Redirect(&'static str),
    Silence,
}

#[derive(Clone)]
pub(crate) struct Received {
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Default)]
struct Script {
    answers: HashMap<&'static str, Answer>,
    received: HashMap<String, Vec<Received>>,
}

pub(crate) struct Provider {
    pub url: String,
    script: Arc<Mutex<Script>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Provider {
    /// Its issuer is its URL, and it publishes `Key(1)`.
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Arc::<Mutex<Script>>::default();
        let router = Router::new().fallback(respond).with_state(script.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        let provider = Self {
            url,
            script,
            _server: AbortOnDropHandle::new(server),
        };
        provider.claim_to_be(&provider.url);
        provider.publish(&[Key(1)]);
        provider
    }

    pub(crate) fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub(crate) fn answer(&self, path: &'static str, answer: Answer) {
        self.script.lock().answers.insert(path, answer);
    }

    pub(crate) fn claim_to_be(&self, issuer: &str) {
        let document = json!({"issuer": issuer, "jwks_uri": self.at(JWKS)});
        self.answer(DISCOVERY, Answer::Json(document));
    }

    pub(crate) fn publish(&self, keys: &[Key]) {
        let keys: Vec<_> = keys.iter().map(|key| key.jwk()).collect();
        self.answer(JWKS, Answer::Json(json!({"keys": keys})));
    }

    pub(crate) fn received(&self, path: &str) -> Vec<Received> {
        let script = self.script.lock();
        script.received.get(path).cloned().unwrap_or_default()
    }
}

async fn respond(
    State(script): State<Arc<Mutex<Script>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let answer = {
        let mut script = script.lock();
        let received = script.received.entry(uri.path().to_owned()).or_default();
        received.push(Received { headers, body });
        script.answers.get(uri.path()).cloned()
    };
    match answer.unwrap_or(Answer::Status(StatusCode::NOT_FOUND)) {
        Answer::Json(value) => axum::Json(value).into_response(),
        Answer::Text(text) => text.into_response(),
        Answer::Status(status) => status.into_response(),
        Answer::Redirect(path) => Redirect::temporary(path).into_response(),
        Answer::Silence => std::future::pending().await,
    }
}

/// A URL that refuses connections for as long as the socket holds its port.
pub(crate) fn dead_url() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}
