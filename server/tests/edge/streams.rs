//! Event streams: progress, logs, cancellation, hanging up and resuming.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Setup, assert_contains, eventually, outcome, refusal, request};

/// A step of the awkward child that sends a notification.
pub(crate) fn notifying(method: &str, params: &str) -> Value {
    json!({"line": format!(r#"{{"jsonrpc":"2.0","method":"notifications/{method}","params":{params}}}"#)})
}

pub(crate) fn progress(done: u32) -> Value {
    notifying(
        "progress",
        &format!(r#"{{"progressToken":$TOKEN,"progress":{done}}}"#),
    )
}

#[tokio::test]
async fn progress_goes_to_the_request_that_owns_the_token() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut first = session.act(json!([{"gate": "go"}, progress(1)])).await;
    let mut second = session.act(json!([{"gate": "go"}, progress(2)])).await;
    edge.children().open_gate("go");
    for (call, done) in [(&mut first, 1), (&mut second, 2)] {
        let params = call.next().await.unwrap()["params"].take();
        assert_eq!(params, json!({"progressToken": "token", "progress": done}));
        call.result().await;
        assert_eq!(call.next().await, None);
    }
}

#[tokio::test]
async fn logs_go_with_the_call_and_news_to_the_get_stream_never_both() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut standalone = session.listen(None).await;
    let steps = json!([
        notifying("message", "{}"),
        notifying("tools/list_changed", "{}")
    ]);
    let mut call = session.act(steps).await;
    assert_eq!(
        call.next().await.unwrap()["method"],
        "notifications/message"
    );
    call.result().await;
    assert_eq!(
        standalone.next().await.unwrap()["method"],
        "notifications/tools/list_changed"
    );
}

#[tokio::test]
async fn a_cancellation_is_translated_and_the_late_reply_dropped() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut call = session.act(json!([{"gate": "late"}])).await;
    let sent = edge.children().wait_for("tools/call", 1).await;
    session
        .notify(
            "notifications/cancelled",
            json!({"requestId": 1, "reason": "stop"}),
        )
        .await;

    assert_eq!(refusal(&call.result().await), "cancelled by client: stop");
    let told = edge.children().wait_for("notifications/cancelled", 1).await;
    assert_eq!(told["params"]["requestId"], sent["id"]);
    assert_eq!(
        edge.tool_receipts().await[0]["decision"]["verdict"],
        "cancelled"
    );

    let next = session.call("echo", json!({"tag": "next", "steps": [{"gate": "late"}]}));
    let (next, ()) = tokio::join!(next, async {
        edge.children().wait_for("tools/call", 2).await;
        edge.children().open_gate("late");
    });
    assert_eq!(next["tag"], "next");
}

#[tokio::test]
async fn a_call_outlives_its_connection_and_can_be_resumed() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut call = session
        .act(json!([progress(1), {"gate": "go"}, progress(2)]))
        .await;
    call.next().await.unwrap();
    let cursor = call.cursor.take();
    drop(call);
    edge.children().open_gate("go");

    let receipt = eventually("its receipt", async || edge.tool_receipts().await.pop()).await;
    assert_eq!(receipt["decision"]["verdict"], "allow");
    assert!(
        edge.children()
            .received("notifications/cancelled")
            .is_empty()
    );
    let mut resumed = session.listen(cursor.as_deref()).await;
    assert_eq!(resumed.next().await.unwrap()["params"]["progress"], 2);
    assert_eq!(resumed.result().await["tag"], session.id);
    assert_eq!(resumed.next().await, None);
}

#[tokio::test]
async fn a_second_get_replaces_the_first_and_replays_what_was_missed() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut first = session.listen(None).await;
    let news = ["tools", "prompts"].map(|list| notifying(&format!("{list}/list_changed"), "{}"));
    session.act(json!(news)).await.result().await;
    first.next().await.unwrap();

    let mut second = session.listen(first.cursor.as_deref()).await;
    let missed = second.next().await.unwrap();
    assert_eq!(missed["method"], "notifications/prompts/list_changed");
    assert_eq!(
        (first.next().await, first.next().await),
        (Some(missed), None)
    );

    let foreign = session.http(Method::GET).header("last-event-id", "other-1");
    assert_eq!(outcome(foreign).await.0, 409);
}

#[tokio::test]
async fn a_quiet_stream_sends_first_bytes_and_asks_proxies_not_to_buffer() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let slow = json!({"name": "echo", "arguments": {"steps": [{"gate": "never"}]}});
    for quiet in [
        session.http(Method::GET),
        session.post(request("tools/call", slow)),
    ] {
        let mut response = quiet.send().await.unwrap();
        assert_eq!(response.headers()["cache-control"], "no-cache");
        assert_eq!(response.headers()["x-accel-buffering"], "no");
        assert!(response.chunk().await.unwrap().is_some());
    }
}

#[tokio::test]
async fn line_separators_in_event_data_are_escaped() {
    let edge = Setup::new().start().await;
    let steps = json!([notifying("message", "{\"data\":\"a\u{2028}b\u{2029}\"}")]);
    let mut call = edge.open().await.act(steps).await;
    assert_eq!(call.data().await.unwrap(), "");
    assert_contains(&call.data().await.unwrap(), r"a\u2028b\u2029");
}

#[tokio::test]
async fn an_older_client_gets_no_empty_event() {
    let edge = Setup::new().start().await;
    let (session, _) = edge
        .client()
        .initialize(json!({"protocolVersion": "2025-06-18"}))
        .await;
    assert_contains(
        &session.act(json!([])).await.data().await.unwrap(),
        "result",
    );
}
