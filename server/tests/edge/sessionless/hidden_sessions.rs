//! The session that the edge keeps for a caller, and its successors.

use super::*;

#[tokio::test]
async fn racing_requests_share_one_hidden_session_and_see_only_what_is_granted() {
    for (edge, _) in over_both(POLICY).await {
        let client = edge.client();
        let lists = join_all((0..8).map(|_| response(&client, "tools/list", json!({})))).await;
        for list in lists.iter().map(|list| &list["result"]) {
            assert_eq!(list["tools"].as_array().unwrap().len(), 1);
            assert_eq!(
                (&list["resultType"], &list["cacheScope"], &list["ttlMs"]),
                (&json!("complete"), &json!("private"), &json!(0))
            );
        }
        let discovered = response(&client, "server/discover", json!({})).await["result"].take();
        assert_eq!(discovered["supportedVersions"], json!(["2026-07-28"]));
        assert!(!discovered.to_string().contains("tasks"), "{discovered}");
        let denied = call(&client, json!({"name": "hidden"})).await;
        assert_contains(refusal(&denied), "not authorized");
        assert_eq!(denied["resultType"], "complete");
        let missing = response(&client, "resources/read", json!({"uri": "note://shut/b"})).await;
        assert_eq!(
            (&missing["error"]["code"], &missing["error"]["data"]["uri"]),
            (&json!(-32602), &json!("note://shut/b"))
        );

        let mut impostor = edge.client();
        impostor.id = hidden_session(&edge).await;
        assert_eq!(
            outcome(impostor.post(request("ping", json!({})))).await.0,
            404
        );
    }
}

#[tokio::test]
async fn the_edge_opens_a_successor_but_not_for_a_blocked_caller_or_a_spent_budget() {
    let policy = POLICY.replace("tool: echo,", "tool: echo, max_invocations: 1,");
    let edge = Setup::new()
        .team()
        .switch("--sessionless")
        .policy(&policy)
        .start()
        .await;
    let alice = edge.client_of("alice");
    call(&alice, echo(json!({}))).await;
    assert_contains(
        refusal(&call(&alice, echo(json!({}))).await),
        "budget exhausted",
    );
    let first = hidden_session(&edge).await;
    edge.post(&format!("/admin/sessions/{first}/drain")).await;
    assert_eq!(outcome(post(&alice, "tools/list", json!({}))).await.0, 409);
    edge.post(&format!("/admin/sessions/{first}/shutdown"))
        .await;
    assert_eq!(text(&call(&alice, echo(json!({}))).await), "{}");

    edge.set_block("blocks", "static-bearer:alice").await;
    assert_eq!(outcome(post(&alice, "tools/list", json!({}))).await.0, 403);
    edge.set_block("unblock", "static-bearer:alice").await;
    assert_eq!(text(&call(&alice, echo(json!({}))).await), "{}");
}

#[tokio::test]
async fn a_call_that_needs_an_expired_capability_gets_a_successor_and_the_running_one_finishes() {
    let edge = Setup::new()
        .switch("--sessionless")
        .quirk("sessionless")
        .policy(&POLICY.replace("ttl: 600", "ttl: 4"))
        .start()
        .await;
    let client = edge.client();
    let (slow, ()) = tokio::join!(
        async {
            Events::of(
                post(
                    &client,
                    "tools/call",
                    echo(json!({"steps": [{"gate": "go"}]})),
                )
                .send()
                .await
                .unwrap(),
            )
            .result()
            .await
        },
        async {
            edge.children().wait_for("tools/call", 1).await;
            tokio::time::sleep(std::time::Duration::from_secs(4)).await;
            assert_eq!(text(&call(&client, echo(json!({}))).await), "{}");
            edge.children().open_gate("go");
        }
    );
    assert!(slow["isError"].is_null(), "{slow}");
    let receipts = edge.tool_receipts().await;
    assert_ne!(receipts[0]["capability_id"], receipts[1]["capability_id"]);
}
