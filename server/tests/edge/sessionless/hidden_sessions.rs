//! The session that the edge keeps for a caller, and its successors.

use super::*;
use crate::stored_sample::{lasting, restore, sample};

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
async fn a_successor_has_the_same_budget_and_only_an_unblock_starts_another() {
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
    assert_contains(
        refusal(&call(&alice, echo(json!({}))).await),
        "budget exhausted",
    );
    assert_ne!(hidden_session(&edge).await, first);

    edge.set_block("blocks", "static-bearer:alice").await;
    assert_eq!(outcome(post(&alice, "tools/list", json!({}))).await.0, 403);
    let revoked = async || edge.get("/admin/ext/restrictions").await["revoked"].take();
    assert_ne!(revoked().await, json!({}));
    edge.set_block("unblock", "static-bearer:alice").await;
    assert_eq!(revoked().await, json!({}));
    assert_eq!(text(&call(&alice, echo(json!({}))).await), "{}");
}

#[tokio::test]
async fn a_caller_outlasts_a_policy_that_limits_its_tool_under_another_grant() {
    let policy =
        |grant| format!("capabilities: {{default: {{tools: [{{server: demo, {grant}}}]}}}}\n");
    let setup = Setup::new().switch("--sessionless");
    let edge = setup.policy(&policy("tool: '*'")).start().await;
    assert_eq!(text(&call(&edge.client(), echo(json!({}))).await), "{}");
    edge.setup
        .write("policy.yaml", policy("tool: echo, max_invocations: 1"));
    edge.reload("policy reloaded").await;
    assert_eq!(text(&call(&edge.client(), echo(json!({}))).await), "{}");
    assert_contains(
        refusal(&call(&edge.client(), echo(json!({}))).await),
        "budget exhausted",
    );
}

/// In the sample, Alice has used one of two calls. Bob is revoked, and his session is forgotten.
#[tokio::test]
async fn the_callers_of_format_2_keep_their_budgets_and_revocations() {
    let policy = POLICY.replace("tool: echo,", "tool: echo, max_invocations: 2,");
    let setup = lasting().team().switch("--sessionless").policy(&policy);
    restore(&sample("v2").join("sessionless"), &setup.path("state"));
    let edge = setup.start().await;
    let [alice, bob] = ["alice", "bob"].map(|name| edge.client_of(name));
    assert_eq!(text(&call(&alice, echo(json!({}))).await), "{}");
    let session = hidden_session(&edge).await;
    edge.post(&format!("/admin/sessions/{session}/shutdown"))
        .await;
    assert_contains(
        refusal(&call(&alice, echo(json!({}))).await),
        "budget exhausted",
    );
    assert_eq!(outcome(post(&bob, "tools/list", json!({}))).await.0, 403);
    edge.set_block("unblock", "static-bearer:bob").await;
    assert_eq!(text(&call(&bob, echo(json!({}))).await), "{}");
}
