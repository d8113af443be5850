//! What the conformance suite leaves to each implementation on the admin routes.

use reqwest::Method;
use serde_json::json;

use crate::support::{ADMIN_TOKEN, MCP_TOKEN, Setup, assert_contains, outcome};

#[tokio::test]
async fn health_reports_this_version_and_sessions_the_negotiated_one() {
    let edge = Setup::new().start().await;
    let health = edge.get("/admin/health").await;
    assert_eq!(health["server"]["serverVersion"], env!("CARGO_PKG_VERSION"));
    let (session, _) = edge
        .client()
        .initialize(json!({"protocolVersion": "2025-06-18"}))
        .await;
    session.call("echo", json!({})).await;
    let trust = edge.get(&session.admin_path("trust")).await;
    assert_eq!(trust["lifecycle"]["protocolVersion"], "2025-06-18");
}

#[tokio::test]
async fn metrics_move() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    session.call("hidden", json!({})).await;
    session.act(json!([{"exit": 1}])).await.result().await;
    let (_, metrics) = outcome(edge.admin(Method::GET, "/admin/metrics")).await;
    for sample in [
        r#"chio_guard_verdict_total{guard_id="policy",verdict="allow"} 2"#,
        r#"chio_guard_verdict_total{guard_id="kernel",verdict="deny"} 1"#,
        r#"chio_guard_deny_total{guard_id="kernel",reason_class="policy"} 1"#,
        r#"chio_guard_eval_duration_seconds_count{guard_id="policy",verdict="allow"} 2"#,
        r#"chio_dispatch_failure_total{surface="child",outcome="error"} 1"#,
        r#"chio_ambiguous_dispatch_retained_hold_total{reconciliation="none"} 1"#,
    ] {
        assert_contains(&metrics, &format!("\n{sample}\n"));
    }
}

#[tokio::test]
async fn each_write_is_logged_with_no_token_and_no_forged_line() {
    let edge = Setup::new().variable("CHIO_LOG", "debug").start().await;
    let session = edge.open().await;
    edge.post("/admin/authority").await;
    let revoke = edge.admin(Method::POST, "/admin/revocations");
    outcome(revoke.json(&json!({"capability_id": "x\nforged\u{1b}[2J"}))).await;
    for action in ["trust", "drain", "shutdown"] {
        edge.post(&session.admin_path(action)).await;
    }
    edge.wait_for_log("admin shut a session down").await;
    let log = edge.log();
    let by_operator = r#" INFO operator{name="(admin token)"}: admin "#;
    assert_eq!(log.matches(by_operator).count(), 5, "{log}");
    for absent in [ADMIN_TOKEN, MCP_TOKEN, "\nforged", "\u{1b}"] {
        assert!(!log.contains(absent), "{absent:?} is in {log}");
    }
}

#[tokio::test]
async fn routing_and_input_errors_need_no_token() {
    let edge = Setup::new().start().await;
    let bare = |method, path: &str| edge.http.request(method, format!("{}{path}", edge.url));
    let revoke = || bare(Method::POST, "/admin/revocations");
    for (request, status, body) in [
        (bare(Method::GET, "/admin/health/"), 404, ""),
        (bare(Method::OPTIONS, "/admin/health"), 405, ""),
        (
            bare(Method::GET, "/admin/sessions/%ff/trust"),
            400,
            "Invalid URL: Invalid UTF-8 in `session_id`",
        ),
        (
            bare(Method::GET, "/admin/budgets?limit=-1"),
            400,
            "Failed to deserialize query string: limit: invalid digit found in string",
        ),
        (
            revoke().body("{}"),
            415,
            "Expected request with `Content-Type: application/json`",
        ),
    ] {
        assert_eq!(outcome(request).await, (status, body.to_owned()));
    }
    assert_eq!(
        outcome(revoke().json(&json!({"capability_id": null})))
            .await
            .0,
        422
    );
}

#[tokio::test]
async fn every_body_is_compact_with_its_keys_sorted() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    let reads = [
        "health",
        "authority",
        "receipts/tools",
        "receipts/children",
        "budgets",
        "revocations",
        "sessions",
    ];
    let reads = reads.map(|route| format!("/admin/{route}")).into_iter();
    let reads = reads.chain([session.admin_path("trust")]);
    let writes = ["trust", "drain", "shutdown"].map(|action| session.admin_path(action));
    let writes = writes.into_iter().chain(["/admin/authority".to_owned()]);
    let writes = writes.map(|path| (Method::POST, path));
    let mut unsorted = Vec::new();
    for (method, path) in writes.chain(reads.map(|path| (Method::GET, path))) {
        let (_, body) = outcome(edge.admin(method, &path)).await;
        let mut sorted: serde_json::Value = serde_json::from_str(&body).unwrap();
        sorted.sort_all_objects();
        if serde_json::to_string(&sorted).unwrap() != body {
            unsorted.push(body);
        }
    }
    assert!(unsorted.is_empty(), "{unsorted:#?}");
}
