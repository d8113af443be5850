//! The three bearer modes of `/mcp`.

mod clients;
mod discovery;
mod introspection;
mod jwt;
mod operators;
pub(crate) mod provider;
mod providers;
mod scopes;
mod static_tokens;
mod streams;
mod token_files;

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::{Edge, Session, Setup, outcome, request};

const ISSUER: &str = "https://issuer.example";
const OTHER_CALLER: &str = "authenticated authorization context does not match session";

fn now() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.unwrap().as_secs()
}

/// Claims that an edge on [`oauth`] accepts, with `changes` laid over them. Null removes a claim.
fn claims(changes: Value) -> Value {
    let mut claims = json!({
        "iss": ISSUER, "sub": "alice", "aud": "chio-mcp", "scope": "mcp:invoke", "exp": now() + 3600,
    });
    let object = claims.as_object_mut().unwrap();
    object.extend(changes.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    claims
}

/// All but the flag that picks an OAuth mode.
fn oauth() -> Setup {
    Setup::new()
        .without("--auth-token")
        .flag("--auth-jwt-issuer", ISSUER)
        .flag("--auth-jwt-audience", "chio-mcp")
        .flag("--auth-scope", "mcp:invoke")
}

async fn open_as(edge: &Edge, token: &str) -> Session {
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    Session::unopened(edge, token).initialize(params).await.0
}

/// The same session, under another token.
fn with_token(session: &Session, token: &str) -> Session {
    let mut session = session.clone();
    session.token = token.to_owned();
    session
}

/// Pings the session, and returns the status and the body if that is refused.
async fn refusal_of(session: &Session) -> Option<(u16, String)> {
    let answer = outcome(session.post(request("ping", json!({})))).await;
    (answer.0 != 200).then_some(answer)
}

fn refused(status: u16, text: &str) -> Option<(u16, String)> {
    Some((status, text.to_owned()))
}

async fn method_of(edge: &Edge, session: &Session) -> Value {
    edge.get(&session.admin_path("trust")).await["authContext"]["method"].take()
}
