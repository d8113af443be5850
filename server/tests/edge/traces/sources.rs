//! A receipt's `address` and `client`.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sessionless;
use crate::support::{Edge, MCP_TOKEN, Setup, outcome, request};

async fn sources(edge: &Edge) -> Value {
    let source = |it: &Value| json!([it["metadata"]["address"], it["metadata"]["client"]]);
    edge.tool_receipts()
        .await
        .iter()
        .rev()
        .map(source)
        .collect()
}

#[tokio::test]
async fn a_sessions_client_is_named_in_a_refusal_and_after_a_kill() {
    for setup in [Setup::new(), Setup::new().switch("--shared-hosted-owner")] {
        let edge = setup.flag("--trusted-proxy", "127.0.0.1").start().await;
        let params = json!({"protocolVersion": "2025-11-25", "clientInfo": {"name": "editor"}});
        let (session, _) = edge.client().initialize(params).await;
        let refused = session.post(request("tools/call", json!({"name": "hidden"})));
        outcome(refused.header("x-forwarded-for", "192.0.2.7")).await;
        let _cut_off = session.act(json!([{"gate": "never"}])).await;
        edge.children().wait_for("tools/call", 1).await;
        let edge = edge.restart(Signal::KILL).await;
        session.at(&edge).call("echo", json!({})).await;
        assert_eq!(
            sources(&edge).await,
            json!([
                ["192.0.2.7", "editor"],
                ["127.0.0.1", "editor"],
                ["127.0.0.1", "editor"]
            ])
        );
    }
}

#[tokio::test]
async fn a_sessionless_clients_name_is_that_of_each_request_cut_and_without_secrets() {
    let edge = Setup::new().switch("--sessionless").start().await;
    for name in [
        json!("agent"),
        json!("é".repeat(9000)),
        json!(MCP_TOKEN),
        json!(7),
    ] {
        let meta = json!({"io.modelcontextprotocol/clientInfo": {"name": name}});
        let post = sessionless::post(
            &edge.client(),
            "tools/call",
            json!({"name": "echo", "_meta": meta}),
        );
        outcome(post.header("x-forwarded-for", "192.0.2.7")).await;
    }
    let expected = [
        json!("agent"),
        json!("é".repeat(128)),
        json!("[secret]"),
        json!(null),
    ];
    assert_eq!(
        sources(&edge).await,
        json!(expected.map(|it| json!(["127.0.0.1", it])))
    );
}
