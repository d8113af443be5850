//! Each failure of `chio admin` says what to do next, and the token goes nowhere else.

use std::net::TcpListener;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Redirect;
use serde_json::json;

use super::stand_in;
use crate::support::{ADMIN_TOKEN, MCP_TOKEN, Ran, Setup, Shell};

/// It takes connections, and never answers.
fn silent_listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

#[tokio::test]
async fn an_edges_refusals() {
    let edge = Setup::new()
        .without("--state-dir")
        .flag("--admin-listen", "127.0.0.1:0")
        .flag("--admin-read-token", "read-token-of-the-tests")
        .start()
        .await;
    let wrong = Shell::new(&edge.admin_url, MCP_TOKEN).run("health").await;
    wrong.ended(1, &["401", "hint: set CHIO_ADMIN_TOKEN"]);

    let reader = Shell::new(&edge.admin_url, "read-token-of-the-tests");
    reader.ok("health").await;
    let write = reader.run("drain --all").await;
    write.ended(1, &["403", "hint: CHIO_ADMIN_TOKEN holds the read token"]);

    for line in ["sessions", "blocks", "receipts", "receipts export"] {
        let moved = Shell::new(&edge.url, ADMIN_TOKEN).run(line).await;
        moved.ended(1, &["404", "hint: if the edge runs with --admin-listen"]);
    }
    for line in [
        "rotate",
        "budgets",
        "receipts",
        "receipts export",
        "revoke cap-1",
    ] {
        let no_store = edge.shell().run(line).await;
        assert_eq!(no_store.ended(1, &["409", "--state-dir"]).stdout, "");
    }
}

#[tokio::test]
async fn an_edge_that_is_down_or_silent() {
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", unheard.local_addr().unwrap());
    let down = Shell::new(&url, ADMIN_TOKEN).run("health").await;
    down.ended(
        1,
        &[
            &format!("cannot reach {url}"),
            "hint: check that the edge is running",
        ],
    );

    let (_listener, url) = silent_listener();
    let silent = Shell::new(&url, ADMIN_TOKEN)
        .run("rotate --timeout 1")
        .await;
    silent.ended(
        1,
        &["timed out", "raise --timeout", "may have been applied"],
    );
}

#[tokio::test]
async fn a_bad_url_or_token_is_refused_before_any_request_and_never_quoted() {
    let (listener, url) = silent_listener();
    let mut tokenless = Shell::new(&url, ADMIN_TOKEN).command("health");
    tokenless.env_remove("CHIO_ADMIN_TOKEN");
    Ran::of(tokenless)
        .await
        .ended(1, &["hint: set CHIO_ADMIN_TOKEN"]);
    let padded = Shell::new(&url, "padded-token ").run("health").await;
    padded.ended(1, &["CHIO_ADMIN_TOKEN must be non-empty, unpadded"]);
    for bad in [
        url.replace("//", &format!("//admin:{ADMIN_TOKEN}@")),
        format!("{url}?token={ADMIN_TOKEN}"),
        url.replace("http", "ftp"),
        String::new(),
    ] {
        let refused = Shell::new(&bad, ADMIN_TOKEN).run("health").await;
        refused.ended(1, &["the admin URL", "hint: set CHIO_ADMIN_URL"]);
    }
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn the_token_goes_through_no_proxy_and_follows_no_redirect() {
    let (elsewhere, elsewhere_url) = silent_listener();
    let edge = Setup::new().start().await;
    let mut command = edge.shell().command("health");
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &elsewhere_url)));
    Ran::of(command).await.succeeded();

    let redirecting = stand_in(Router::new().fallback(Redirect::temporary(&elsewhere_url))).await;
    let refused = Shell::new(&redirecting, ADMIN_TOKEN).run("health").await;
    refused.ended(1, &["307", "follows no redirect"]);
    assert!(elsewhere.accept().is_err());
}

#[tokio::test]
async fn what_is_no_edge_can_neither_pass_for_one_nor_drive_the_terminal() {
    let quoting = async |headers: HeaderMap| {
        let page = format!("\u{1b}[2J{:?}", headers["authorization"]);
        (StatusCode::BAD_GATEWAY, page)
    };
    let proxy = stand_in(Router::new().fallback(quoting)).await;
    let refused = Shell::new(&proxy, ADMIN_TOKEN).run("sessions").await;
    refused.ended(1, &["502", r#"\u001b[2J"Bearer [token]""#]);

    let site = stand_in(Router::new().fallback("<html>")).await;
    let refused = Shell::new(&site, ADMIN_TOKEN).run("sessions --json").await;
    refused.ended(1, &["not the admin API's", "hint:"]);
}

#[tokio::test]
async fn a_revocation_that_failed_behind_a_200_is_a_failure() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut body = edge.post(&session.admin_path("trust")).await;
    body["capabilities"][0]["revoked"] = json!(false);
    let left = body["capabilities"][0]["capabilityId"].as_str().unwrap();
    let failing = stand_in(Router::new().fallback(body.to_string())).await;
    let ran = Shell::new(&failing, ADMIN_TOKEN)
        .run(&format!("revoke {}", session.id))
        .await;
    ran.ended(1, &[&format!("{left} was not revoked"), "run this again"]);
}
