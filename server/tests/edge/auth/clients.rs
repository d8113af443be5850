//! What clients are told, what they may send, and the trace that a refusal leaves.

use reqwest::Method;
use serde_json::json;

use super::provider::Key;
use super::{claims, oauth, open_as, with_token};
use crate::support::{ADMIN_TOKEN, MCP_TOKEN, Session, Setup, assert_contains, outcome, request};

const METADATA: &str = "/.well-known/oauth-protected-resource";

fn behind_a_prefix() -> Setup {
    oauth()
        .flag("--auth-jwt-public-key", Key(1).hex())
        .flag("--public-base-url", "https://edge.example/base/")
        .flag("--auth-resource", "https://edge.example/base/mcp")
        .flag("--auth-advertised-scope", "api://edge/mcp:invoke")
}

#[tokio::test]
async fn each_refusal_has_its_status_and_error_code() {
    let edge = behind_a_prefix().start().await;
    let session = open_as(&edge, &Key(1).sign(&claims(json!({})))).await;
    let challenge = format!(
        r#"Bearer resource_metadata="https://edge.example{METADATA}/base/mcp", scope="api://edge/mcp:invoke""#
    );
    for (changes, status, code) in [
        (json!({"scope": "mcp:read"}), 403, "insufficient_scope"),
        (json!({"scope": "mcp:read", "exp": 1}), 401, "invalid_token"),
        (
            json!({"aud": "https://edge.example/base/mcp"}),
            401,
            "invalid_token",
        ),
    ] {
        let request = with_token(&session, &Key(1).sign(&claims(changes))).http(Method::DELETE);
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status);
        let expected = format!(r#"{challenge}, error="{code}""#);
        assert_eq!(response.headers()["www-authenticate"], expected);
    }
}

#[tokio::test]
async fn the_metadata_is_where_rfc_9728_puts_it_for_the_edge_and_for_each_server() {
    let edge = behind_a_prefix().start().await;
    for (path, resource) in [
        ("/base/mcp", "/base/mcp"),
        ("/mcp", "/base/mcp"),
        ("/base/mcp/files", "/base/mcp/files"),
    ] {
        let metadata = edge.get(&format!("{METADATA}{path}")).await;
        assert_eq!(
            metadata["resource"],
            format!("https://edge.example{resource}")
        );
        assert_eq!(
            metadata["scopes_supported"],
            json!(["api://edge/mcp:invoke"])
        );
    }
    for path in ["/other", "/mcpx", "/mcp/a/b"] {
        let request = edge.http.get(format!("{}{METADATA}{path}", edge.url));
        assert_eq!(outcome(request).await.0, 404, "{path}");
    }
}

#[tokio::test]
async fn a_lower_case_scheme_and_an_allowed_origin_open_only_mcp() {
    let app = "https://app.example";
    let edge = Setup::new().flag("--allow-origin", app).start().await;
    let initialize = request("initialize", json!({}));
    for (scheme, origin, at_admin) in [("bearer", "http://localhost", 401), ("Bearer", app, 403)] {
        let send = async |request: reqwest::RequestBuilder, token| {
            let request = request.header("authorization", format!("{scheme} {token}"));
            outcome(request.header("origin", origin)).await.0
        };
        let mcp = edge.http.post(format!("{}/mcp", edge.url));
        assert_eq!(send(mcp.json(&initialize), MCP_TOKEN).await, 200);
        let admin = edge.http.get(format!("{}/admin/health", edge.url));
        assert_eq!(send(admin, ADMIN_TOKEN).await, at_admin);
    }
}

#[tokio::test]
async fn callers_have_an_allowance_each_only_behind_a_trusted_proxy() {
    for (proxy, second_caller) in [("127.0.0.1", 401), ("10.0.0.0/8", 429)] {
        let setup = Setup::new().flag("--mcp-rate-limit", 1);
        let edge = setup.flag("--trusted-proxy", proxy).start().await;
        let from = async |address| {
            let request = Session::unopened(&edge, "wrong").http(Method::GET);
            outcome(request.header("x-forwarded-for", address)).await.0
        };
        assert_eq!(from("192.0.2.1").await, 401);
        assert_eq!(from("192.0.2.7, 192.0.2.1").await, 429);
        assert_eq!(from("192.0.2.2").await, second_caller);
    }
}

#[tokio::test]
async fn refused_tokens_are_all_counted_and_logged_within_a_bound() {
    let edge = Setup::new().start().await;
    for _ in 0..100 {
        assert_eq!(
            Session::unopened(&edge, "a-wrong-token").knock().await.0,
            401
        );
    }
    let health = edge.http.get(format!("{}/admin/health", edge.url));
    assert_eq!(outcome(health.bearer_auth("a-wrong-token")).await.0, 401);

    edge.wait_for_log("it is no operator's token").await;
    let log = edge.log();
    assert_contains(&log, "address=127.0.0.1");
    assert!(
        (21..=41).contains(&log.matches("refused a token").count()),
        "{log}"
    );
    assert!(!log.contains("a-wrong-token"));
    assert_eq!(edge.get("/admin/ext/status").await["refusedTokens"], 101);
}
