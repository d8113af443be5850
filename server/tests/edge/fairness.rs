//! No caller takes the edge from the others, and what has ended lets go.

use serde_json::json;

use crate::support::{
    Events, Session, Setup, assert_contains, is_running, outcome, refusal, request, text, until,
};

/// Starts calls that never answer until one is refused, and returns them and the refusal.
async fn hog(session: &Session, ballast: usize) -> (Vec<Events>, String) {
    let arguments = json!({"steps": [{"gate": "never"}], "ballast": " ".repeat(ballast)});
    let call = request(
        "tools/call",
        json!({"name": "echo", "arguments": arguments}),
    );
    let mut calls = Vec::new();
    for _ in 0..100 {
        let response = session
            .post(&call)
            .header("accept", "text/event-stream")
            .send()
            .await
            .unwrap();
        if response.status() == 503 {
            return (calls, response.text().await.unwrap());
        }
        calls.push(Events::of(response));
    }
    panic!("nothing was refused");
}

#[tokio::test]
async fn a_greedy_principal_leaves_calls_for_the_others_and_a_lone_one_gets_all() {
    let edge = Setup::new()
        .team()
        .flag("--max-calls-in-flight", 8)
        .start()
        .await;
    let (calls, refused) = hog(&edge.client_of("alice").open().await, 0).await;
    assert_eq!(calls.len(), 6);
    assert_contains(&refused, "its share of the edge's 8 requests");
    assert_eq!(
        text(
            &edge
                .client_of("bob")
                .open()
                .await
                .call("echo", json!({}))
                .await
        ),
        "{}"
    );

    let edge = Setup::new().flag("--max-calls-in-flight", 8).start().await;
    assert_eq!(hog(&edge.open().await, 0).await.0.len(), 8);
}

#[tokio::test]
async fn a_greedy_principal_leaves_sessions_for_the_others() {
    let edge = Setup::new().team().flag("--max-sessions", 4).start().await;
    let mut statuses = Vec::new();
    for name in ["alice", "alice", "alice", "alice", "bob"] {
        statuses.push(edge.client_of(name).knock().await.0);
    }
    assert_eq!(statuses, [200, 200, 200, 503, 200]);
}

#[tokio::test]
async fn a_greedy_principal_leaves_memory_for_the_others_and_can_still_cancel() {
    let setup = Setup::new().team().flag("--max-request-bytes", 200_000);
    let edge = setup.flag("--max-bytes-in-flight", 1_000_000).start().await;
    let (alice, bob) = (
        edge.client_of("alice").open().await,
        edge.client_of("bob").open().await,
    );
    let (mut calls, refused) = hog(&alice, 100_000).await;
    assert_contains(&refused, "--max-bytes-in-flight");
    let large = json!({"ballast": " ".repeat(150_000)});
    assert_eq!(
        text(&bob.call("echo", large.clone()).await),
        large.to_string()
    );
    for _ in &calls {
        alice
            .notify("notifications/cancelled", json!({"requestId": 1}))
            .await;
    }
    for call in &mut calls {
        refusal(&call.result().await);
    }
    until("it is all free", async || {
        edge.metric("chio_edge_bytes_in_flight").await < 50_000.0
    })
    .await;
}

#[tokio::test]
async fn replies_larger_than_the_whole_budget_all_arrive_and_are_not_kept() {
    let setup = Setup::new().flag("--max-request-bytes", 100_000);
    let edge = setup.flag("--max-bytes-in-flight", 300_000).start().await;
    let large = async || {
        let mut call = edge
            .open()
            .await
            .act(json!([{"reply_of_size": 1_000_000}, "stop"]))
            .await;
        assert_eq!(text(&call.result().await).len(), 1_000_000);
        assert_eq!(call.next().await, None);
    };
    tokio::join!(large(), large(), large());
    until("none is kept", async || {
        edge.metric("chio_edge_bytes_in_flight").await < 50_000.0
    })
    .await;
}

#[tokio::test]
async fn the_calls_of_an_ended_session_are_cancelled_after_a_grace_and_free_their_child_or_turn() {
    let own_child = async {
        let edge = Setup::new().flag("--max-calls-in-flight", 2).start().await;
        let session = edge.open().await;
        drop(hog(&session, 0).await);
        edge.children().wait_for("tools/call", 2).await;
        edge.post(&session.admin_path("shutdown")).await;
        until("the child ends", async || {
            !is_running(edge.children().pids()[0])
        })
        .await;
        let receipts = edge.tool_receipts().await;
        assert_eq!(
            crate::support::stored::verdicts(&receipts),
            ["cancelled", "cancelled"]
        );
        assert_eq!(
            outcome(edge.open().await.post(request("ping", json!({}))))
                .await
                .0,
            200
        );
    };
    let shared_child = async {
        let edge = Setup::new().switch("--shared-hosted-owner").start().await;
        let (first, second) = (edge.open().await, edge.open().await);
        let _never = first.act(json!([{"gate": "never"}])).await;
        edge.children().wait_for("tools/call", 1).await;
        edge.post(&first.admin_path("shutdown")).await;
        assert_eq!(text(&second.call("echo", json!({})).await), "{}");
    };
    tokio::join!(own_child, shared_child);
}

#[tokio::test]
async fn a_request_of_tiny_objects_takes_memory_in_proportion_to_its_size() {
    let policy = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../policies/coding-agent.yaml"
    ));
    let edge = Setup::new().policy(&policy.unwrap()).start().await;
    let session = edge.open().await;
    let peak_megabytes = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", edge.pid().as_raw_nonzero()))
                .unwrap();
        let kilobytes = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        kilobytes.unwrap().parse::<usize>().unwrap() / 1000
    };
    let before = peak_megabytes();
    let items = vec![r#"{"a":1}"#; 500_000].join(",");
    let call = request(
        "tools/call",
        json!({"name": "read_file", "arguments": {"items": "HERE"}}),
    );
    session
        .send(call.to_string().replace(r#""HERE""#, &format!("[{items}]")))
        .await
        .result()
        .await;
    assert!(
        peak_megabytes() - before < 100,
        "{} MB",
        peak_megabytes() - before
    );
}
