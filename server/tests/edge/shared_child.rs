//! `--shared-hosted-owner`: one child, and nothing crosses between its sessions.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::questions::asking;
use crate::streams::{notifying, progress};
use crate::support::{Edge, Setup, assert_contains, refusal, text, until};

async fn shared_edge() -> Edge {
    Setup::new().switch("--shared-hosted-owner").start().await
}

#[tokio::test]
async fn sessions_take_turns_and_each_hears_only_its_own() {
    let edge = shared_edge().await;
    let (first, second) = (edge.open().await, edge.open().await);
    let steps = |done| json!([{"gate": "go"}, progress(done), asking("sampling/createMessage")]);
    let first_call = first.act(steps(1)).await;
    edge.children().wait_for("tools/call", 1).await;
    let second_call = second.act(steps(2)).await;
    assert_eq!(edge.children().received("tools/call").len(), 1);
    edge.children().open_gate("go");

    for (session, mut call, done) in [(&first, first_call, 1), (&second, second_call, 2)] {
        assert_eq!(call.next().await.unwrap()["params"]["progress"], done);
        session
            .answer(&call.next().await.unwrap(), json!({"by": done}))
            .await;
        let result = call.result().await;
        assert_eq!(result["tag"], session.id);
        assert_eq!(result["answers"][0]["result"]["by"], done);
    }
    assert_eq!(edge.children().pids().len(), 1);
}

#[tokio::test]
async fn a_call_that_waits_for_its_turn_meets_a_revocation_made_meanwhile() {
    let edge = shared_edge().await;
    let (first, second) = (edge.open().await, edge.open().await);
    let _holding = first.act(json!([{"gate": "go"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    let mut waiting = second.act(json!([])).await;
    edge.post(&second.admin_path("trust")).await;
    edge.children().open_gate("go");
    assert!(refusal(&waiting.result().await).contains("revoked"));
    assert_eq!(edge.children().received("tools/call").len(), 1);
}

#[tokio::test]
async fn news_reaches_those_who_want_it_and_health_counts_it() {
    let edge = shared_edge().await;
    let stats = async || edge.get("/admin/health").await["server"]["sharedHostedOwnerStats"].take();
    assert!(stats().await.is_null());
    let (subscriber, other) = (edge.open().await, edge.open().await);
    subscriber
        .request("resources/subscribe", json!({"uri": "note://open/a"}))
        .await;
    let (mut subscribed, mut plain) = (subscriber.listen(None).await, other.listen(None).await);
    let updated = notifying("resources/updated", r#"{"uri":"note://open/a"}"#);
    other
        .act(json!([updated, notifying("tools/list_changed", "{}")]))
        .await
        .result()
        .await;

    assert_eq!(
        subscribed.next().await.unwrap()["method"],
        "notifications/resources/updated"
    );
    for stream in [&mut subscribed, &mut plain] {
        assert_eq!(
            stream.next().await.unwrap()["method"],
            "notifications/tools/list_changed"
        );
    }
    let stats = stats().await;
    assert_eq!(
        (&stats["fanoutNotifications"], &stats["fanoutTargets"]),
        (&json!(2), &json!(3))
    );
}

#[tokio::test]
async fn one_sessions_log_level_does_not_bind_another() {
    let edge = shared_edge().await;
    let (quiet, other) = (edge.open().await, edge.open().await);
    quiet
        .request("logging/setLevel", json!({"level": "error"}))
        .await;
    let steps = json!([notifying("message", r#"{"level":"info"}"#)]);
    quiet.act(steps.clone()).await.result().await;
    assert_eq!(
        other.act(steps).await.next().await.unwrap()["method"],
        "notifications/message"
    );
}

#[tokio::test]
async fn its_death_closes_every_session_and_the_next_gets_a_new_child() {
    let edge = shared_edge().await;
    let (first, second) = (edge.open().await, edge.open().await);
    refusal(&first.act(json!([{"exit": 1}])).await.result().await);
    until("closed", async || edge.state_of(&second).await == "closed").await;
    assert_eq!(text(&edge.open().await.call("echo", json!({})).await), "{}");
}

#[tokio::test]
async fn a_call_gives_up_its_turn_for_a_question_and_takes_it_back_before_the_answer() {
    let edge = shared_edge().await;
    let (asked, other, children) = (edge.open().await, edge.open().await, edge.children());
    let mut call = asked.act(json!([asking("sampling/createMessage")])).await;
    let question = call.next().await.unwrap();
    let mut slow = other.act(json!([{"gate": "go"}])).await;
    children.wait_for("tools/call", 2).await;

    asked.answer(&question, json!({"said": "the answer"})).await;
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(!children.raw().contains("the answer"));
    children.open_gate("go");
    assert_eq!(slow.result().await["tag"], other.id);
    assert_eq!(
        call.result().await["answers"][0]["result"]["said"],
        "the answer"
    );
}

#[tokio::test]
async fn a_read_only_tool_overlaps_and_a_question_beside_it_waits_until_its_call_is_known() {
    let edge = shared_edge().await;
    let (reader, writer, children) = (edge.open().await, edge.open().await, edge.children());
    let read = reader.call("read_file", json!({"steps": [{"gate": "go"}]}));
    let write = async {
        children.wait_for("tools/call", 1).await;
        let mut call = writer.act(json!([asking("sampling/createMessage")])).await;
        children.wait_for("tools/call", 2).await;
        let early = tokio::time::timeout(Duration::from_millis(200), call.next()).await;
        assert!(early.is_err(), "{early:?}");
        children.open_gate("go");
        writer
            .answer(&call.next().await.unwrap(), json!({"by": "writer"}))
            .await;
        call.result().await
    };
    let (read, written) = tokio::join!(read, write);
    assert!(read["isError"].is_null(), "{read}");
    assert_eq!(written["answers"][0]["result"]["by"], "writer");
}

#[tokio::test]
async fn principals_alternate_and_a_call_that_gets_no_turn_is_refused_unrun() {
    let edge = Setup::new()
        .team()
        .switch("--shared-hosted-owner")
        .start()
        .await;
    let (alice, bob) = (
        edge.client_of("alice").open().await,
        edge.client_of("bob").open().await,
    );
    let (children, mut queued) = (edge.children(), Vec::new());
    for session in [&alice, &alice, &alice, &alice, &bob] {
        queued.push(session.act(json!([{"gate": "go"}])).await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    children.open_gate("go");
    for call in &mut queued {
        call.result().await;
    }
    let calls = children.received("tools/call");
    assert!(
        calls[..4]
            .iter()
            .any(|it| it["params"]["arguments"]["tag"] == bob.id)
    );

    let _endless = alice.act(json!([{"gate": "never"}])).await;
    children.wait_for("tools/call", 6).await;
    assert_contains(
        refusal(&bob.call("echo", json!({})).await),
        "did not get its turn",
    );
    assert_eq!(children.received("tools/call").len(), 6);
    assert_eq!(edge.tool_receipts().await[0]["decision"]["verdict"], "deny");
    edge.shell()
        .run("health")
        .await
        .ended(1, &["keeps its turn", &alice.id]);
}

#[tokio::test]
async fn a_call_that_ends_during_its_question_is_not_woken_in_anothers_turn() {
    let edge = shared_edge().await;
    let (asked, other, children) = (edge.open().await, edge.open().await, edge.children());
    let steps = json!({"name": "echo", "arguments": {"steps": [asking("sampling/createMessage")]}});
    let mut call = asked
        .send(json!({"jsonrpc": "2.0", "id": "asks", "method": "tools/call", "params": steps}))
        .await;
    call.next().await.unwrap();
    let mut slow = other.act(json!([{"gate": "go"}])).await;
    children.wait_for("tools/call", 2).await;

    asked
        .notify("notifications/cancelled", json!({"requestId": "asks"}))
        .await;
    until("it has its receipt", async || {
        edge.tool_receipts().await.len() == 1
    })
    .await;
    let before = children.raw();
    assert!(
        !before.contains("cancelled") && !before.contains("\"error\""),
        "{before}"
    );
    children.open_gate("go");
    slow.result().await;
    until("its question is ended", async || {
        children.raw().contains("its call has ended")
    })
    .await;
    assert_eq!(children.received("notifications/cancelled").len(), 1);
}

#[tokio::test]
async fn a_call_that_takes_its_question_back_and_asks_again_asks_its_own_client() {
    let edge = shared_edge().await;
    let (asked, other, children) = (edge.open().await, edge.open().await, edge.children());
    let question = |id| json!({"line": json!({"jsonrpc": "2.0", "id": id, "method": "sampling/createMessage", "params": {"n": id}}).to_string()});
    let withdrawal = notifying("cancelled", r#"{"requestId": 1}"#);
    let mut call = asked
        .act(json!([question(1), {"gate": "again"}, withdrawal, question(2), {"gate": "never"}]))
        .await;
    call.next().await.unwrap();
    let mut slow = other.act(json!([{"gate": "go"}])).await;
    children.wait_for("tools/call", 2).await;

    children.open_gate("again");
    assert_eq!(
        call.next().await.unwrap()["method"],
        "notifications/cancelled"
    );
    tokio::time::sleep(Duration::from_millis(200)).await;
    children.open_gate("go");
    assert!(slow.next().await.unwrap().get("result").is_some());
    assert_eq!(call.next().await.unwrap()["params"]["n"], 2);
}

#[tokio::test]
async fn a_block_ends_the_wait_for_an_answer_that_could_only_be_refused() {
    let edge = Setup::new().team().start().await;
    let session = edge.client_of("alice").open().await;
    let mut call = session.act(json!([asking("sampling/createMessage")])).await;
    call.next().await.unwrap();
    edge.set_block("blocks", "static-bearer:alice").await;
    assert!(call.result().await["answers"][0]["error"].is_object());
}

#[tokio::test]
async fn a_child_that_a_signal_has_stopped_is_replaced() {
    let setup = Setup::new()
        .switch("--shared-hosted-owner")
        .switch("--keep-sessions");
    let edge = setup.start().await;
    let (session, pid) = (edge.open().await, edge.children().pids()[0]);
    kill_process(Pid::from_raw(pid).unwrap(), Signal::STOP).unwrap();
    refusal(&session.call("echo", json!({})).await);
    assert_eq!(text(&session.call("echo", json!({})).await), "{}");
}

#[tokio::test]
async fn what_a_cancelled_call_logs_or_asks_later_reaches_no_other_session() {
    let edge = shared_edge().await;
    let (first, second) = (edge.open().await, edge.open().await);
    let children = edge.children();
    let log = notifying("message", r#"{"level":"info"}"#);
    let steps = json!([{"gate": "late"}, log, asking("sampling/createMessage")]);
    let _cancelled = first.act(steps).await;
    children.wait_for("tools/call", 1).await;
    let cancellation = json!({"requestId": 1});
    first.notify("notifications/cancelled", cancellation).await;
    let mut call = second.act(json!([{"gate": "go"}, progress(1)])).await;
    children.wait_for("tools/call", 2).await;

    children.open_gate("late");
    let refused = async {
        let told = async || children.raw().contains("another session's cancelled call");
        until("the child is refused", told).await;
        children.open_gate("go");
    };
    let own = async { assert_eq!(call.next().await.unwrap()["params"]["progress"], 1) };
    tokio::join!(refused, own);
    assert_eq!(call.result().await["tag"], second.id);

    until("logs pass again, as the call has ended", async || {
        let heard = second.act(json!([log])).await.next().await;
        heard.unwrap()["method"] == "notifications/message"
    })
    .await;
}

#[tokio::test]
async fn a_subscription_to_an_overlong_uri_is_refused() {
    let edge = shared_edge().await;
    let session = edge.open().await;
    for (bytes, refused) in [(8192, false), (8193, true)] {
        let params = json!({"uri": format!("{:x<bytes$}", "note://open/")});
        let response = session.request("resources/subscribe", params).await;
        assert_eq!(response["error"].is_object(), refused, "{response}");
    }
}
