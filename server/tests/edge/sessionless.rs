//! MCP 2026-07-28: each pairing of eras, governed as strictly as a session.

use futures_util::future::join_all;
use reqwest::RequestBuilder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::streams::notifying;
use crate::support::stored::verdicts;
use crate::support::{
    Edge, Events, POLICY, Session, Setup, assert_contains, eventually, outcome, refusal, request,
    text, until,
};

const NS: &str = "io.modelcontextprotocol/";

fn post(client: &Session, method: &str, mut params: Value) -> RequestBuilder {
    params["_meta"][format!("{NS}protocolVersion")] = json!("2026-07-28");
    params["_meta"][format!("{NS}clientCapabilities")] = json!({"elicitation": {}, "sampling": {}});
    let name = params["name"]
        .as_str()
        .or(params["uri"].as_str())
        .unwrap_or_default()
        .to_owned();
    let post = client
        .post(request(method, params))
        .header("mcp-protocol-version", "2026-07-28");
    post.header("mcp-method", method).header("mcp-name", name)
}

async fn response(client: &Session, method: &str, params: Value) -> Value {
    outcome(post(client, method, params))
        .await
        .1
        .parse()
        .unwrap()
}

async fn call(client: &Session, params: Value) -> Value {
    response(client, "tools/call", params).await["result"].take()
}

fn echo(arguments: Value) -> Value {
    json!({"name": "echo", "arguments": arguments})
}

fn form() -> Value {
    json!({"method": "elicitation/create", "params": {"message": "Sure?"}})
}

/// An edge over a child of each era, and the call that makes that child ask.
async fn over_both(policy: &str) -> [(Edge, Value); 2] {
    let setup = || Setup::new().switch("--sessionless").policy(policy);
    [
        (
            setup().quirk("sessionless").start().await,
            echo(json!({"steps": [{"input": {"sure": form()}}]})),
        ),
        (
            setup().start().await,
            echo(json!({"steps": [{"ask": ["elicitation/create", {"message": "Sure?"}]}]})),
        ),
    ]
}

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

async fn hidden_session(edge: &Edge) -> String {
    let sessions = edge.get("/admin/sessions").await;
    assert_eq!(sessions["activeCount"], 1);
    assert_eq!(
        sessions["activeSessions"][0]["lifecycle"]["protocolVersion"],
        "2026-07-28"
    );
    sessions["activeSessions"][0]["sessionId"]
        .as_str()
        .unwrap()
        .to_owned()
}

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
async fn headers_must_say_what_the_body_does() {
    let edge = Setup::new()
        .switch("--sessionless")
        .quirk("sessionless")
        .start()
        .await;
    let client = edge.client();
    let read = || {
        post(
            &client,
            "tools/call",
            json!({"name": "read_file", "arguments": {"path": "é"}}),
        )
    };
    for (request, status, code) in [
        (client.post(request("tools/list", json!({}))), 400, -32602),
        (
            post(&client, "tools/list", json!({})).header("mcp-method", "tools/call"),
            400,
            -32020,
        ),
        (post(&client, "tasks/get", json!({})), 404, -32601),
        (post(&client, "initialize", json!({})), 404, -32601),
        (read(), 400, -32020),
        (read().header("mcp-param-path", "other"), 400, -32020),
    ] {
        let (got, body) = outcome(request).await;
        let body: Value = body.parse().unwrap();
        assert_eq!(
            (got, &body["error"]["code"], &body["id"]),
            (status, &json!(code), &json!(1)),
            "{body}"
        );
    }
    assert!(edge.children().received("tools/call").is_empty());
    assert_eq!(
        outcome(read().header("mcp-param-path", "=?base64?w6k=?="))
            .await
            .0,
        200
    );
    assert_eq!(outcome(client.http(reqwest::Method::GET)).await.0, 405);
}

#[tokio::test]
async fn a_round_trip_is_charged_once_has_a_receipt_a_round_and_cannot_be_replayed() {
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
        assert_eq!(verdicts(&receipts), ["deny", "allow", "deny", "allow"]);
        let id = |receipt: &Value| receipt["metadata"]["receipt_context"]["request_id"].clone();
        assert_eq!(id(&receipts[1]), id(&receipts[3]));
        assert_eq!(
            [
                &receipts[3]["metadata"]["round"],
                &receipts[1]["metadata"]["round"]
            ],
            [1, 2]
        );
        assert_eq!(
            edge.child_receipts().await[0]["parent_request_id"],
            id(&receipts[1])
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

#[tokio::test]
async fn a_hang_up_cancels() {
    for (edge, _) in over_both(POLICY).await {
        let (slow, children) = (
            post(
                &edge.client(),
                "tools/call",
                echo(json!({"steps": [{"gate": "never"}]})),
            ),
            edge.children(),
        );
        tokio::select! {
            _ = outcome(slow) => panic!("answered"),
            _ = children.wait_for("tools/call", 1) => {}
        }
        children.wait_for("notifications/cancelled", 1).await;
        let receipt = eventually("its receipt", async || edge.tool_receipts().await.pop()).await;
        assert_eq!(receipt["decision"]["verdict"], "cancelled");
    }
}

#[tokio::test]
async fn a_listen_gets_what_is_granted_and_ends_with_its_grant() {
    for (edge, _) in over_both(POLICY).await {
        let wanted = json!({"toolsListChanged": true, "resourceSubscriptions": ["note://open/a", "note://shut/b"]});
        let listen = post(
            &edge.client(),
            "subscriptions/listen",
            json!({"notifications": wanted}),
        );
        let mut stream = Events::of(listen.send().await.unwrap());
        let granted = stream.next().await.unwrap()["params"]["notifications"].take();
        assert_eq!(
            granted,
            json!({"toolsListChanged": true, "resourceSubscriptions": ["note://open/a"]})
        );
        let updates = ["shut/b", "open/a"]
            .map(|uri| notifying("resources/updated", &format!(r#"{{"uri":"note://{uri}"}}"#)));
        call(&edge.client(), echo(json!({"steps": updates}))).await;
        assert_eq!(
            stream.next().await.unwrap()["params"],
            json!({"uri": "note://open/a", "_meta": {format!("{NS}subscriptionId"): 1}})
        );
        assert_contains(&edge.children().raw(), "note://open/a");

        edge.post(&format!(
            "/admin/sessions/{}/trust",
            hidden_session(&edge).await
        ))
        .await;
        assert_eq!(stream.result().await["resultType"], "complete");
    }
}

#[tokio::test]
async fn an_old_client_works_over_a_child_that_speaks_only_the_new_revision() {
    for shared in [false, true] {
        let setup = Setup::new().quirk("sessionless");
        let edge = if shared {
            setup.switch("--shared-hosted-owner")
        } else {
            setup
        }
        .start()
        .await;
        let (session, greeting) = edge
            .client()
            .initialize(json!({"capabilities": {"elicitation": {}}}))
            .await;
        assert_eq!(greeting["serverInfo"]["version"], "2");
        assert_eq!(
            session.request("ping", json!({})).await["result"],
            json!({})
        );
        session
            .request("resources/subscribe", json!({"uri": "note://open/a"}))
            .await;
        let listen = edge.children().wait_for("subscriptions/listen", 2).await;
        assert_eq!(
            listen["params"]["notifications"]["resourceSubscriptions"],
            json!(["note://open/a"])
        );

        let mut call = session.act(json!([{"input": {"sure": form()}}])).await;
        session
            .answer(&call.next().await.unwrap(), json!({"action": "accept"}))
            .await;
        assert_eq!(
            call.result().await["answers"],
            json!([{"sure": {"action": "accept"}}])
        );
        assert_eq!(verdicts(&edge.tool_receipts().await), ["allow", "allow"]);
        edge.open().await;
        assert_eq!(
            edge.children().received("initialize").len(),
            1,
            "what it speaks is remembered"
        );
    }
}
