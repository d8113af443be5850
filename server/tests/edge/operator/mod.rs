//! What an operator has beyond the fourteen standard operations.

mod access;
mod backup;
mod blocks;
mod commands;
mod deployment;
mod drain;
mod export;
mod failures;
mod feed;
mod fleet;
mod retention;
mod search;
pub(crate) mod verify;

use axum::Router;
use serde_json::json;

use crate::support::{Edge, Session, Setup};

const ALICE: &str = "static-bearer:alice";
const BOB: &str = "static-bearer:bob";

fn with_alice_and_bob(setup: Setup) -> Setup {
    let tokens = "alice alice-token-of-the-tests\nbob bob-token-of-the-tests";
    setup.write("tokens", tokens);
    setup.flag("--auth-tokens-file", "tokens")
}

fn client_of(edge: &Edge, principal: &str) -> Session {
    let name = principal.trim_start_matches("static-bearer:");
    Session::unopened(edge, &format!("{name}-token-of-the-tests"))
}

async fn open_as(edge: &Edge, principal: &str) -> Session {
    let params = json!({"capabilities": {"sampling": {}}});
    client_of(edge, principal).initialize(params).await.0
}

/// Serves `router` until the test ends, and returns its URL.
async fn stand_in(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// Leaves one child receipt, and one tool receipt.
async fn sample(session: &Session) {
    let step = crate::questions::asking("sampling/createMessage");
    let mut call = session.act(json!([step])).await;
    let question = call.next().await.unwrap();
    session.answer(&question, json!({})).await;
    call.result().await;
}
