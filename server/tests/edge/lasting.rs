//! Sessions that last: through quiet hours, restarts, expired capabilities and dead children.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::streams::notifying;
use crate::support::load::capability_of;
use crate::support::{Edge, POLICY, Plane, Session, Setup, assert_contains, refusal, text, until};

const UPDATED: &str = r#"{"uri":"note://open/a"}"#;

/// Longer than any capability of `short_lived` lasts, renewed or not.
async fn outlive_capabilities() {
    tokio::time::sleep(Duration::from_secs(5)).await;
}

fn short_lived(policy: &str) -> Setup {
    Setup::new()
        .switch("--keep-sessions")
        .policy(&policy.replace("ttl: 600", "ttl: 1"))
}

async fn assert_works(session: &Session, tool: &str) {
    assert_eq!(text(&session.call(tool, json!({})).await), "{}");
}

#[tokio::test]
async fn an_open_stream_keeps_its_session_until_the_client_goes() {
    let edge = Setup::new()
        .variable("CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS", 3000)
        .start()
        .await;
    let listening = edge.open().await;
    let stream = listening.listen(None).await;
    let idle = edge.open().await;
    until("the later one expires", async || {
        edge.state_of(&idle).await == "expired"
    })
    .await;
    assert_eq!(edge.state_of(&listening).await, "ready");
    drop(stream);
    until("it expires too", async || {
        edge.state_of(&listening).await == "expired"
    })
    .await;
}

#[tokio::test]
async fn after_a_restart_an_old_cursor_gets_a_stream_and_subscriptions_hold() {
    for shared in [false, true] {
        let setup = Setup::new();
        let edge = if shared {
            setup.switch("--shared-hosted-owner")
        } else {
            setup
        }
        .start()
        .await;
        let session = edge.open().await;
        for (method, uri) in [("subscribe", "a"), ("subscribe", "b"), ("unsubscribe", "b")] {
            session
                .request(
                    &format!("resources/{method}"),
                    json!({"uri": format!("note://open/{uri}")}),
                )
                .await;
        }
        let update = json!([notifying("resources/updated", UPDATED)]);
        let mut stream = session.listen(None).await;
        session.act(update.clone()).await.result().await;
        stream.next().await.unwrap();
        let cursor = stream.cursor.take();
        drop(stream);

        let edge = edge.restart(Signal::KILL).await;
        let session = session.at(&edge);
        let mut stream = session.listen(cursor.as_deref()).await;
        // No request has come yet, and the new child knows.
        let replayed = edge.children().wait_for("resources/subscribe", 3).await;
        assert_eq!(replayed["params"]["uri"], "note://open/a");
        session.act(update).await.result().await;
        assert_eq!(stream.next().await.unwrap()["params"].to_string(), UPDATED);
        assert_eq!(edge.children().received("resources/subscribe").len(), 3);
    }
}

async fn renewal_undoes_nothing(edge: Edge) {
    let (working, revoked) = (edge.open().await, edge.open().await);
    let capability = capability_of(&edge, &working).await;
    assert_works(&working, "echo").await;
    edge.post(&revoked.admin_path("trust")).await;
    outlive_capabilities().await;
    let edge = edge.restart(Signal::KILL).await;
    let (working, revoked) = (working.at(&edge), revoked.at(&edge));

    assert_works(&working, "echo").await;
    assert_contains(
        refusal(&working.call("echo", json!({})).await),
        "budget exhausted",
    );
    assert_contains(
        refusal(&revoked.call("read_file", json!({})).await),
        "revoked",
    );
    assert_eq!(capability_of(&edge, &working).await, capability);

    edge.setup.write(
        "policy.yaml",
        POLICY.replace("tool: read_file", "tool: newer"),
    );
    edge.reload("policy reloaded").await;
    assert_works(&working, "newer").await;
    assert_contains(
        refusal(&working.call("read_file", json!({})).await),
        "not authorized",
    );
    refusal(&revoked.call("newer", json!({})).await);
    edge.post(&working.admin_path("trust")).await;
    assert_contains(refusal(&working.call("newer", json!({})).await), "revoked");
}

#[tokio::test]
async fn renewal_follows_the_policy_and_undoes_no_revocation_and_refills_no_budget() {
    let (policy, plane) = (
        POLICY.replace("tool: echo,", "tool: echo, max_invocations: 2,"),
        Plane::new().await,
    );
    tokio::join!(
        renewal_undoes_nothing(short_lived(&policy).start().await),
        renewal_undoes_nothing(short_lived(&policy).forwarding_to(&plane.url).start().await),
    );
}

#[tokio::test]
async fn a_block_finds_a_renewed_capability() {
    let edge = short_lived(POLICY).team().start().await;
    let session = edge.client_of("alice").open().await;
    outlive_capabilities().await;
    edge.set_block("blocks", "static-bearer:alice").await;
    edge.set_block("unblock", "static-bearer:alice").await;
    assert_contains(refusal(&session.call("echo", json!({})).await), "revoked");
}

#[tokio::test]
async fn a_dead_child_is_replaced_with_its_handshake_and_settings_and_no_call_is_repeated() {
    for shared in [false, true] {
        let setup = Setup::new().switch("--keep-sessions").quirk("fragile");
        let edge = if shared {
            setup.switch("--shared-hosted-owner")
        } else {
            setup
        }
        .start()
        .await;
        let (session, children) = (edge.open().await, edge.children());
        session
            .request("resources/subscribe", json!({"uri": "note://open/a"}))
            .await;
        session
            .request("logging/setLevel", json!({"level": "error"}))
            .await;
        edge.setup.write("children/broken", "");
        assert_contains(
            refusal(&session.act(json!([{"exit": 1}])).await.result().await),
            "closed stdout",
        );
        until("it is tried again and again", async || {
            children.pids().len() >= 3
        })
        .await;
        std::fs::remove_file(edge.setup.path("children/broken")).unwrap();

        children.wait_for("resources/subscribe", 2).await;
        assert_works(&session, "echo").await;
        assert!(children.pids().len() < 12, "no back-off");
        assert_eq!(children.received("tools/call").len(), 2);
        assert_eq!(
            children.received("logging/setLevel").len(),
            if shared { 0 } else { 2 }
        );
        let handshakes = children.received("initialize");
        assert_eq!(handshakes[0]["params"], handshakes[1]["params"]);
    }
}
