//! Calls whose child needs input from the client.

use super::*;

/// The retry that accepts each question, and answers one that was not asked.
fn retry(first: &Value, asked: &Value) -> Value {
    let mut retry = first.clone();
    retry["requestState"] = asked["requestState"].clone();
    for key in asked["inputRequests"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .chain(["forged"])
    {
        retry["inputResponses"][key] = json!({"action": "accept"});
    }
    retry
}

#[tokio::test]
async fn a_round_trip_is_charged_once_has_one_receipt_and_cannot_be_replayed() {
    for (edge, asking) in over_both(POLICY).await {
        let client = edge.client();
        let asked = call(&client, asking.clone()).await;
        assert_eq!(asked["resultType"], "input_required");
        assert!(!asked.to_string().contains("the child's own"));
        let retry = retry(&asking, &asked);
        let mut other_arguments = retry.clone();
        other_arguments["arguments"]["more"] = json!(1);
        assert_eq!(
            response(&client, "tools/call", other_arguments).await["error"]["code"],
            -32602
        );

        let answers = call(&client, retry.clone()).await["answers"].to_string();
        assert!(
            answers.contains("accept") && !answers.contains("forged"),
            "{answers}"
        );
        assert_eq!(
            response(&client, "tools/call", retry).await["error"]["code"],
            -32602
        );

        let receipts = edge.tool_receipts().await;
        assert_eq!(verdicts(&receipts), ["allow"]);
        let id = |receipt: &Value| receipt["metadata"]["receipt_context"]["request_id"].clone();
        assert_eq!(receipts[0]["metadata"]["round"], 2);
        assert_eq!(
            edge.child_receipts().await[0]["parent_request_id"],
            id(&receipts[0])
        );
        assert_eq!(
            edge.get("/admin/budgets").await["usages"][0]["invocationCount"],
            1
        );
    }
}

#[tokio::test]
async fn a_revocation_binds_the_next_round_and_outlasts_the_session_and_a_restart() {
    for (edge, asking) in over_both(POLICY).await {
        let asked = call(&edge.client(), asking.clone()).await;
        let session = hidden_session(&edge).await;
        edge.post(&format!("/admin/sessions/{session}/trust")).await;
        assert_contains(
            refusal(&call(&edge.client(), retry(&asking, &asked)).await),
            "revoked",
        );
        assert!(!edge.children().raw().contains("accept"));
        until("the question has its receipt", async || {
            edge.child_receipts().await.len() == 1
        })
        .await;

        edge.post(&format!("/admin/sessions/{session}/shutdown"))
            .await;
        let edge = edge
            .setup_again("CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS", 1)
            .await;
        let (status, body) = outcome(post(&edge.client(), "tools/call", echo(json!({})))).await;
        assert_eq!(status, 403);
        assert_contains(
            body.parse::<Value>().unwrap()["error"]["message"]
                .as_str()
                .unwrap(),
            "revoked",
        );
    }
}

impl Edge {
    async fn setup_again(self, variable: &str, value: u32) -> Self {
        self.signal(Signal::KILL);
        self.exited()
            .await
            .1
            .variable(variable, value)
            .start()
            .await
    }
}

#[tokio::test]
async fn questions_in_results_meet_the_policy_and_an_unknown_kind_of_result_is_refused() {
    let policy = POLICY.replace("allow_elicitation: true", "allow_elicitation: false");
    let [(edge, asking), _] = over_both(&policy).await;
    assert_eq!(
        refusal(&call(&edge.client(), asking).await),
        "elicitation is disabled by policy"
    );
    let sent = edge.children().wait_for("tools/call", 1).await;
    assert_eq!(
        sent["params"]["_meta"][format!("{NS}clientCapabilities")],
        json!({"sampling": {}})
    );
    assert_eq!(edge.child_receipts().await.len(), 1);
    for result in [
        r#"{"resultType":"task"}"#,
        r#"{"resultType":"complete","ResultType":"input_required"}"#,
    ] {
        let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#);
        assert_contains(
            refusal(
                &call(
                    &edge.client(),
                    echo(json!({"steps": [{"line": line}, "stop"]})),
                )
                .await,
            ),
            "cannot be read",
        );
    }
}
