//! What the conformance suite leaves open about a session's end, a stop and a restart.

use std::time::Duration;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Edge, POLICY, Session, Setup, is_running, outcome, request, text, until};

#[tokio::test]
async fn an_ended_session_keeps_its_child_until_its_last_call_is_answered() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut standalone = session.listen(None).await;
    let mut call = session.act(json!([{"gate": "go"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    edge.post(&session.admin_path("shutdown")).await;
    assert_eq!(standalone.next().await, None);

    edge.children().open_gate("go");
    assert_eq!(call.result().await["tag"], session.id);
    until("the child ends", async || {
        !is_running(edge.children().pids()[0])
    })
    .await;
}

#[tokio::test]
async fn a_call_in_flight_keeps_a_session_from_idling_out() {
    let edge = Setup::new()
        .variable("CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS", 3000)
        .start()
        .await;
    let busy = edge.open().await;
    let _call = busy.act(json!([{"gate": "never"}])).await;
    let idle = edge.open().await;
    until("the later one expires", async || {
        edge.state_of(&idle).await == "expired"
    })
    .await;
    assert_eq!(edge.state_of(&busy).await, "ready");
}

#[tokio::test]
async fn a_session_expires_with_its_last_capability() {
    let policy = POLICY
        .replacen("ttl: 600", "ttl: 1", 1)
        .replace("ttl: 600", "ttl: 4");
    let edge = Setup::new().policy(&policy).start().await;
    let opened_after = jiff::Timestamp::now().as_millisecond() as u64;
    let session = edge.open().await;
    until("it expires", async || {
        edge.state_of(&session).await == "expired"
    })
    .await;
    let lifecycle = edge.get(&session.admin_path("trust")).await["lifecycle"].take();
    let [created, ended] = ["createdAt", "lastSeenAt"].map(|key| lifecycle[key].as_u64().unwrap());
    assert!(
        ended >= (opened_after / 1000 + 4) * 1000,
        "{created} to {ended}"
    );
}

#[tokio::test]
async fn ended_sessions_can_be_a_404_as_mcp_asks() {
    let edge = Setup::new()
        .flag("--ended-session-status", 404)
        .start()
        .await;
    let session = edge.open().await;
    assert_eq!(outcome(session.http(Method::DELETE)).await.0, 204);
    let ping = session.post(request("ping", json!({})));
    for request in [
        ping,
        session.http(Method::GET),
        session.http(Method::DELETE),
    ] {
        assert_eq!(outcome(request).await.0, 404);
    }
}

#[tokio::test]
async fn a_stop_closes_idle_streams_and_waits_only_for_calls() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut standalone = session.listen(None).await;
    let mut call = session.act(json!([{"gate": "go"}])).await;
    edge.signal(Signal::TERM);
    assert_eq!(standalone.next().await, None);
    edge.children().open_gate("go");
    assert_eq!(call.result().await["tag"], session.id);
    assert!(edge.exited().await.0.success());
}

#[tokio::test]
async fn a_resumed_session_starts_its_child_at_its_next_request_as_it_first_did() {
    let edge = Setup::new().start().await;
    let (ready, draining) = (edge.open().await, edge.open().await);
    let before = edge.get(&ready.admin_path("trust")).await["capabilities"].take();
    edge.post(&draining.admin_path("drain")).await;

    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(edge.state_of(&draining).await, "deleted");
    assert_eq!(
        edge.get(&ready.admin_path("trust")).await["capabilities"],
        before
    );
    assert_eq!(edge.children().pids().len(), 2);
    assert_eq!(text(&ready.at(&edge).call("echo", json!({})).await), "{}");
    let handshakes = edge.children().received("initialize");
    assert_eq!(handshakes.len(), 3);
    assert!(
        handshakes
            .iter()
            .all(|again| again["params"] == handshakes[0]["params"])
    );
}

async fn last_seen_at(edge: &Edge, session: &Session) -> u64 {
    let trust = edge.get(&session.admin_path("trust")).await;
    trust["lifecycle"]["lastSeenAt"].as_u64().unwrap()
}

#[tokio::test]
async fn a_stop_keeps_the_last_activity_and_a_crash_loses_under_a_second_of_it() {
    for (signal, pause, most_lost) in [(Signal::TERM, 20, 0), (Signal::KILL, 1100, 999)] {
        let edge = Setup::new().start().await;
        let session = edge.open().await;
        tokio::time::sleep(Duration::from_millis(pause)).await;
        session.request("ping", json!({})).await;
        // A new session is synced, and with it the writes that were queued before.
        edge.open().await;
        let before = last_seen_at(&edge, &session).await;

        let edge = edge.restart(signal).await;
        let lost = before - last_seen_at(&edge, &session).await;
        assert!(lost <= most_lost, "{signal:?} lost {lost} ms");
    }
}

#[tokio::test]
async fn event_ids_rise_across_restarts() {
    let mut edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut last = 0;
    for _ in 0..3 {
        for _ in 0..50 {
            let mut call = session.at(&edge).act(json!([])).await;
            call.result().await;
            let cursor = call.cursor.unwrap();
            let number: u64 = cursor.rsplit('-').next().unwrap().parse().unwrap();
            assert!(number > last, "{number} follows {last}");
            last = number;
        }
        edge = edge.restart(Signal::KILL).await;
    }
}
