//! The child's requests to the client: sampling, elicitation and roots.

use serde_json::{Value, json};

use crate::support::{Events, POLICY, Setup, assert_contains, request};

/// A step of the awkward child that sends a request.
pub(crate) fn asking(method: &str) -> Value {
    json!({"ask": [method, {}]})
}

#[tokio::test]
async fn each_kind_is_relayed_and_leaves_a_child_receipt() {
    let edge = Setup::new().switch("--allow-client-roots").start().await;
    let session = edge.open().await;
    for (method, kind) in [
        ("sampling/createMessage", "create_message"),
        ("elicitation/create", "create_elicitation"),
        ("roots/list", "list_roots"),
    ] {
        let mut call = session.act(json!([asking(method)])).await;
        let question = call.next().await.unwrap();
        assert_eq!(question["method"], method);
        session.answer(&question, json!({"for": kind})).await;
        assert_eq!(
            call.result().await["answers"][0]["result"],
            json!({"for": kind})
        );

        let (receipt, parent) = (
            &edge.child_receipts().await[0],
            &edge.tool_receipts().await[0],
        );
        assert_eq!(receipt["operation_kind"], kind);
        assert_eq!(receipt["session_id"], session.id);
        assert_eq!(
            receipt["parent_request_id"],
            parent["metadata"]["receipt_context"]["request_id"]
        );
    }
}

#[tokio::test]
async fn what_policy_flag_or_client_does_not_allow_is_refused_with_a_receipt() {
    let policy = POLICY.replace("allow_sampling: true", "allow_sampling: false");
    let edge = Setup::new().policy(&policy).start().await;
    let capabilities = json!({"sampling": {}, "roots": {}});
    let (session, _) = edge
        .client()
        .initialize(json!({"capabilities": capabilities}))
        .await;
    for (method, reason) in [
        ("sampling/createMessage", "sampling is disabled by policy"),
        (
            "elicitation/create",
            "elicitation was not negotiated with the client",
        ),
        (
            "roots/list",
            "roots/list was not negotiated with the client",
        ),
    ] {
        let result = session.act(json!([asking(method)])).await.result().await;
        assert_eq!(
            result["answers"][0]["error"],
            json!({"code": -32002, "message": reason})
        );
        assert_eq!(
            edge.child_receipts().await[0]["metadata"]["message"],
            reason
        );
    }
}

#[tokio::test]
async fn a_question_takes_the_get_stream_or_fails_when_the_post_cannot_carry_it() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let json_only_call = async || {
        let arguments = json!({"steps": [asking("sampling/createMessage")]});
        let call = request(
            "tools/call",
            json!({"name": "echo", "arguments": arguments}),
        );
        let response = session
            .post(call)
            .header("accept", "application/json")
            .send()
            .await;
        Events::of(response.unwrap()).result().await["answers"][0].take()
    };
    assert_contains(
        &json_only_call().await["error"].to_string(),
        "no open stream",
    );

    let mut standalone = session.listen(None).await;
    let (answer, ()) = tokio::join!(json_only_call(), async {
        session
            .answer(&standalone.next().await.unwrap(), json!({"heard": true}))
            .await;
    });
    assert_eq!(answer["result"], json!({"heard": true}));
}

#[tokio::test]
async fn another_session_cannot_answer() {
    let edge = Setup::new().start().await;
    let (session, other) = (edge.open().await, edge.open().await);
    let mut call = session.act(json!([asking("sampling/createMessage")])).await;
    let question = call.next().await.unwrap();
    other.answer(&question, json!({"by": "other"})).await;
    session.answer(&question, json!({"by": "owner"})).await;
    assert_eq!(call.result().await["answers"][0]["result"]["by"], "owner");
}

#[tokio::test]
async fn a_draining_session_may_finish_its_sampling() {
    let edge = Setup::new()
        .variable("CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS", 600_000)
        .start()
        .await;
    let session = edge.open().await;
    let mut call = session.act(json!([asking("sampling/createMessage")])).await;
    let question = call.next().await.unwrap();
    edge.post(&session.admin_path("drain")).await;
    session.answer(&question, json!({"late": true})).await;
    assert_eq!(call.result().await["answers"][0]["result"]["late"], true);
}

#[tokio::test]
async fn a_question_fails_when_its_session_ends() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let mut call = session.act(json!([asking("elicitation/create")])).await;
    call.next().await.unwrap();
    edge.post(&session.admin_path("shutdown")).await;
    assert!(call.result().await["answers"][0]["error"].is_object());
    assert_eq!(
        edge.child_receipts().await[0]["terminal_state"]["state"],
        "incomplete"
    );
}

#[tokio::test]
async fn the_edge_answers_a_childs_ping_and_refuses_its_unknown_requests() {
    let edge = Setup::new().start().await;
    let steps = json!([asking("ping"), asking("tasks/list")]);
    let result = edge.open().await.act(steps).await.result().await;
    assert_eq!(result["answers"][0]["result"], json!({}));
    assert_eq!(result["answers"][1]["error"]["code"], -32601);
}
