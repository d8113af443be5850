//! What shows of an outage: the probes, `chio admin health` and the `chio_edge_` metrics.

use serde_json::json;

use crate::support::{Edge, Plane, Setup, outcome, refusal, until};

async fn probe(edge: &Edge, path: &str) -> u16 {
    outcome(edge.http.get(format!("{}{path}", edge.url)))
        .await
        .0
}

#[tokio::test]
async fn calls_refusals_sessions_and_children_move_their_families() {
    let edge = Setup::new().start().await;
    let (session, _other) = (edge.open().await, edge.open().await);
    session.call("echo", json!({})).await;
    refusal(&session.call("hidden", json!({})).await);
    refusal(&session.act(json!([{"exit": 1}])).await.result().await);
    edge.client_of("nobody").knock().await;
    for (series, value) in [
        (r#"calls_total{server="demo",verdict="allow"}"#, 1),
        (r#"calls_total{server="demo",verdict="deny"}"#, 1),
        (r#"calls_total{server="demo",verdict="incomplete"}"#, 1),
        (r#"call_edge_seconds_count{server="demo"}"#, 3),
        (r#"call_child_seconds_count{server="demo"}"#, 2),
        (r#"refusals_total{cause="not_granted"}"#, 1),
        (r#"refusals_total{cause="token"}"#, 1),
        (r#"child_starts_total{server="demo",outcome="ok"}"#, 2),
        (r#"child_deaths_total{server="demo"}"#, 1),
        ("sessions", 1),
    ] {
        assert_eq!(
            edge.metric(&format!("chio_edge_{series}")).await,
            f64::from(value),
            "{series}"
        );
    }
    let status = edge.get("/admin/ext/status").await;
    assert_eq!(
        status["calls"],
        json!({"allowed": 1, "denied": 1, "failed": 1})
    );
    let edge = edge.restart(rustix::process::Signal::KILL).await;
    assert_eq!(
        edge.get("/admin/ext/activity").await["servers"]["demo"],
        json!({"allowed": 1, "cancelled": 0, "denied": 1, "errors": 0, "incomplete": 1})
    );
}

#[tokio::test]
async fn a_servers_name_stays_text_in_a_label() {
    let edge = Setup::new().flag("--server-id", "a\"b\\c\nd").start().await;
    assert_eq!(
        edge.metric(r#"chio_edge_child_deaths_total{server="a\"b\\c\nd"}"#)
            .await,
        0.0
    );
}

#[tokio::test]
async fn a_refused_reload_shows_until_one_succeeds() {
    let edge = Setup::new().start().await;
    edge.setup.write("policy.yaml", "kernal: {}\n");
    edge.reload("policy not reloaded").await;
    edge.shell()
        .run("health")
        .await
        .ended(1, &["the latest reload failed", "kernal"]);
    assert_eq!(edge.metric("chio_edge_reload_failing").await, 1.0);
    assert_eq!(edge.get("/admin/health").await["ok"], true);
    edge.setup.write("policy.yaml", crate::support::POLICY);
    edge.reload("policy reloaded").await;
    edge.shell().ok("health").await;
    assert_eq!(edge.metric("chio_edge_reload_failures_total").await, 1.0);
}

#[tokio::test]
async fn an_edge_is_not_ready_while_it_drains_or_its_store_or_plane_fails() {
    let edge = Setup::new().start().await;
    assert_eq!(
        [
            probe(&edge, "/healthz").await,
            probe(&edge, "/readyz").await
        ],
        [200, 200]
    );
    edge.post("/admin/ext/drain").await;
    assert_eq!(
        [
            probe(&edge, "/healthz").await,
            probe(&edge, "/readyz").await
        ],
        [200, 503]
    );
    edge.post("/admin/ext/undrain").await;
    std::fs::remove_file(edge.setup.path("state/receipts.db-wal")).unwrap();
    until("it shows", async || probe(&edge, "/readyz").await == 503).await;
    edge.shell()
        .run("health")
        .await
        .ended(1, &["a store is failing"]);
    assert_eq!(edge.metric("chio_edge_store_failing").await, 1.0);

    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    assert_eq!(probe(&edge, "/readyz").await, 200);
    let _port = plane.kill();
    until("it shows", async || probe(&edge, "/readyz").await == 503).await;
    assert_eq!(edge.metric("chio_edge_plane_failing").await, 1.0);
    assert_eq!(edge.shell().run("health").await.code, Some(1));
}

#[tokio::test]
async fn an_idle_edge_notices_that_its_plane_has_died() {
    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    edge.client().knock().await;
    let _port = plane.kill();
    until("it shows", async || {
        edge.metric("chio_edge_plane_failing").await == 1.0
    })
    .await;
}
