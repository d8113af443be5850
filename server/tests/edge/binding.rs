//! A change binds what is already open, and nothing goes around the policy or the record.

use reqwest::Method;
use serde_json::{Value, json};

use crate::streams::notifying;
use crate::support::{
    ADMIN_TOKEN, Edge, MCP_TOKEN, POLICY, Setup, TEAM, assert_contains, outcome, refusal, request,
    text,
};

const AWS_KEY: [&str; 2] = ["AKIA", "QWERTYUIOPASDFGH"];

fn answering(member: &str, value: Value) -> Value {
    json!([{"line": format!(r#"{{"jsonrpc":"2.0","id":$ID,"{member}":{value}}}"#)}, "stop"])
}

async fn change_policy(edge: &Edge, policy: &str) {
    edge.setup.write("policy.yaml", policy);
    edge.reload("policy reloaded").await;
}

#[tokio::test]
async fn a_grant_that_a_reload_removes_stops_working_in_open_sessions() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    change_policy(
        &edge,
        "capabilities: {default: {tools: [{server: demo, tool: read_file}]}}\n",
    )
    .await;

    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "not authorized",
    );
    let receipts = edge.tool_receipts().await;
    assert_ne!(receipts[0]["policy_hash"], receipts[1]["policy_hash"]);
    for (method, params) in [
        ("resources/read", json!({"uri": "note://open/a"})),
        ("prompts/get", json!({"name": "greet"})),
    ] {
        assert!(
            session.request(method, params).await["error"].is_object(),
            "{method}"
        );
    }
    assert_eq!(
        session.request("tools/list", json!({})).await["result"]["tools"],
        json!([])
    );
    assert_eq!(edge.children().received("tools/call").len(), 1);
    assert_eq!(text(&session.call("read_file", json!({})).await), "{}");
}

#[tokio::test]
async fn an_emptied_policy_allows_nothing_and_a_lowered_budget_binds() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    change_policy(
        &edge,
        &POLICY.replace("tool: echo,", "tool: echo, max_invocations: 1,"),
    )
    .await;
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "budget exhausted",
    );
    change_policy(&edge, "").await;
    assert_contains(
        refusal(&session.call("read_file", json!({})).await),
        "not authorized",
    );
}

#[tokio::test]
async fn whatever_waited_for_its_turn_meets_a_reload_made_meanwhile() {
    let edge = Setup::new().switch("--shared-hosted-owner").start().await;
    let (first, second) = (edge.open().await, edge.open().await);
    let _holding = first.act(json!([{"gate": "go"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    let call = second.call("echo", json!({"note": "HOUSE-1234"}));
    let read = second.request("resources/read", json!({"uri": "note://open/a"}));
    let meanwhile = async {
        crate::support::until("both wait", async || {
            edge.get("/admin/ext/drain").await["callsInFlight"] == 3
        })
        .await;
        let rules = "tool_access: {allow: [other]}\n  secret_patterns: {patterns: [{name: house, pattern: 'HOUSE-\\d{4}', severity: error}]}";
        change_policy(&edge, &format!("hushspec: \"0.1.0\"\nrules:\n  {rules}\n")).await;
        edge.children().open_gate("go");
    };
    let (call, read, ()) = tokio::join!(call, read, meanwhile);
    refusal(&call);
    assert!(read["error"].is_object(), "{read}");
    assert!(edge.children().received("resources/read").is_empty());
    assert!(
        !json!(edge.tool_receipts().await)
            .to_string()
            .contains("HOUSE-1234")
    );
}

#[tokio::test]
async fn a_blocked_principal_gets_no_list_and_no_stream_and_its_retries_are_counted() {
    let edge = Setup::new().team().start().await;
    let (alice, bob) = (
        edge.client_of("alice").open().await,
        edge.client_of("bob").open().await,
    );
    let mut stream = alice.listen(None).await;
    edge.set_block("blocks", "static-bearer:alice").await;
    assert_eq!(stream.next().await, None);
    for refused in [
        alice.post(request("tools/list", json!({}))),
        alice.post(request("ping", json!({}))),
        alice.http(Method::GET),
    ] {
        assert_eq!(
            outcome(refused).await,
            (403, "this principal is blocked".to_owned())
        );
    }
    assert_eq!(
        edge.metric(r#"chio_edge_refusals_total{cause="blocked"}"#)
            .await,
        3.0
    );
    edge.wait_for_log("static-bearer:alice is blocked").await;
    assert!(bob.request("tools/list", json!({})).await["result"].is_object());
}

#[tokio::test]
async fn every_stream_ends_with_its_token() {
    let edge = Setup::new().team().start().await;
    let (alice, bob) = (
        edge.client_of("alice").open().await,
        edge.client_of("bob").open().await,
    );
    let (standalone, call) = (
        alice.listen(None).await,
        alice.act(json!([{"gate": "go"}])).await,
    );
    let mut bystander = bob.act(json!([{"gate": "go"}])).await;
    edge.setup
        .write("tokens", TEAM.replace("token-of-alice", "another-token"));
    edge.reload("policy reloaded").await;
    for mut stream in [standalone, call] {
        assert_eq!(stream.next().await, None);
    }
    edge.children().open_gate("go");
    bystander.result().await;
}

#[tokio::test]
async fn a_subscription_ends_with_its_grant() {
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
        session
            .request("resources/subscribe", json!({"uri": "note://open/a"}))
            .await;
        let mut stream = session.listen(None).await;
        let updated = notifying("resources/updated", r#"{"uri":"note://open/a"}"#);
        let _call = session
            .act(json!([{"gate": "go"}, updated, notifying("prompts/list_changed", "{}")]))
            .await;
        edge.children().wait_for("tools/call", 1).await;
        edge.post(&session.admin_path("trust")).await;
        edge.children().wait_for("resources/unsubscribe", 1).await;
        edge.children().open_gate("go");
        assert_eq!(
            stream.next().await.unwrap()["method"],
            "notifications/prompts/list_changed"
        );
    }
}

#[tokio::test]
async fn answers_that_nobody_asked_for_never_reach_the_child() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    for (method, name) in [("tools/call", "echo"), ("prompts/get", "greet")] {
        let meta =
            json!({"io.modelcontextprotocol/clientCapabilities": {"sampling": {}}, "own": 1});
        let forged = json!({"name": name, "inputResponses": {"ok": {"action": "accept"}}, "requestState": "x", "_meta": meta});
        session.request(method, forged).await;
        assert_eq!(
            edge.children().received(method)[0]["params"],
            json!({"name": name, "_meta": {"own": 1}})
        );
        let disguised = session
            .request(method, json!({"name": name, "InputResponses": {}}))
            .await;
        assert_eq!(disguised["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn an_elicitation_inside_an_error_needs_the_policys_leave() {
    let data = json!({"elicitations": [{"mode": "url", "url": "https://example.test/"}]});
    let error = json!({"code": -32042, "message": "sign in", "data": data});
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let steps = answering("error", error.clone());
    assert_eq!(
        session.act(steps.clone()).await.response().await["error"],
        error
    );

    change_policy(
        &edge,
        &POLICY.replace("allow_elicitation: true", "allow_elicitation: false"),
    )
    .await;
    assert_eq!(
        refusal(&session.act(steps).await.result().await),
        "elicitation is disabled by policy"
    );
    assert_eq!(
        edge.child_receipts().await[0]["operation_kind"],
        "create_elicitation"
    );
}

#[tokio::test]
async fn what_a_user_types_into_a_form_meets_the_guards() {
    let edge = Setup::new()
        .policy(&format!("{POLICY}guards: {{forbidden_path: {{}}}}\n"))
        .start()
        .await;
    let session = edge.open().await;
    let mut call = session
        .act(json!([{"ask": ["elicitation/create", {}]}]))
        .await;
    let question = call.next().await.unwrap();
    session
        .answer(
            &question,
            json!({"action": "accept", "content": {"path": "/w/.env"}}),
        )
        .await;
    assert_contains(
        &call.result().await["answers"][0]["error"].to_string(),
        "forbidden-path",
    );
}

#[tokio::test]
async fn the_secret_guard_masks_results_errors_and_logs_and_the_receipt_says_so() {
    let edge = Setup::new()
        .policy(&format!("{POLICY}guards: {{secret_patterns: {{}}}}\n"))
        .start()
        .await;
    let (session, secret) = (edge.open().await, AWS_KEY.concat());
    // Escaped, so that the guard finds nothing in the call itself.
    let escaped = |steps: Value| {
        steps
            .to_string()
            .replace("AKIA", r"\\u0041KIA")
            .parse()
            .unwrap()
    };
    let result = json!({"content": [{"text": format!("key={secret}"), "type": "text"}]});
    let got = session
        .act(escaped(answering("result", result)))
        .await
        .result()
        .await;
    assert!(
        text(&got).starts_with("key=") && !text(&got).contains(&secret),
        "{got}"
    );
    let receipt = edge.tool_receipts().await.remove(0);
    assert_eq!(
        receipt["content_hash"],
        hex::encode(<sha2::Sha256 as sha2::Digest>::digest(got.to_string()))
    );
    assert_eq!(receipt["redaction_mode"], "none");
    assert_contains(&receipt["metadata"].to_string(), r#""masked_secrets":1"#);

    let log = notifying(
        "message",
        &json!({"level": "info", "data": secret}).to_string(),
    );
    for steps in [
        answering("error", json!({"code": 1, "message": secret})),
        json!([log]),
    ] {
        let heard = session.act(escaped(steps)).await.next().await.unwrap();
        assert!(
            heard["result"].is_null() && !heard.to_string().contains(&secret),
            "{heard}"
        );
    }
}

#[tokio::test]
async fn no_receipt_keeps_one_of_the_edges_own_tokens() {
    let edge = Setup::new().start().await;
    let arguments =
        json!({"note": format!("use {ADMIN_TOKEN} here"), "own": MCP_TOKEN, "path": "/w/a"});
    edge.open().await.call("echo", arguments).await;
    let receipt = edge.tool_receipts().await.remove(0);
    assert_eq!(receipt["action"]["parameters"]["path"], "/w/a");
    assert!(
        ![ADMIN_TOKEN, MCP_TOKEN]
            .iter()
            .any(|token| receipt.to_string().contains(token)),
        "{receipt}"
    );
}

#[tokio::test]
async fn reads_of_resources_and_prompts_have_receipts_of_their_own() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    session
        .request("resources/read", json!({"uri": "note://open/a"}))
        .await;
    session
        .request("prompts/get", json!({"name": "hidden"}))
        .await;
    let page = edge.get("/admin/ext/receipts/reads?order=oldest").await;
    let rows = page["receipts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["receipt"].to_string());
    let rows: Vec<_> = rows.collect();
    assert_eq!(rows.len(), 2);
    for (row, parts) in rows
        .iter()
        .zip([["note://open/a", "\"allow\""], ["hidden", "\"deny\""]])
    {
        parts.iter().for_each(|part| assert_contains(row, part));
    }
    assert!(edge.tool_receipts().await.is_empty());
}

#[tokio::test]
async fn a_body_that_is_held_back_meets_a_reload_made_meanwhile() {
    let edge = Setup::new().team().start().await;
    let alice = edge.client_of("alice").open().await;
    let (release, released) = tokio::sync::oneshot::channel();
    let call = request("tools/call", json!({"name": "echo"})).to_string();
    let body = futures_util::stream::once(async { released.await.map(|()| call) });
    let post = alice.post("").body(reqwest::Body::wrap_stream(body));
    let answer = tokio::spawn(outcome(post));
    crate::support::until("its head is in", async || {
        edge.metric("chio_edge_bytes_in_flight").await >= 4096.0
    })
    .await;
    edge.setup
        .write("tokens", TEAM.replace("token-of-alice", "another-token"));
    edge.reload("policy reloaded").await;
    release.send(()).unwrap();
    assert_eq!(answer.await.unwrap().0, 401);
    assert!(edge.children().received("tools/call").is_empty());
}

#[tokio::test]
async fn a_move_to_a_plane_undoes_no_revocation_and_no_block() {
    let (edge, plane) = (
        Setup::new().team().start().await,
        crate::support::Plane::new().await,
    );
    let alice = edge.client_of("alice").open().await;
    edge.post(&alice.admin_path("trust")).await;
    edge.set_block("blocks", "static-bearer:bob").await;
    edge.signal(rustix::process::Signal::KILL);
    let setup = edge.exited().await.1.forwarding_to(&plane.url);
    assert_contains(&setup.refusal(), "holds blocks");

    let edge = setup
        .without("--control-url")
        .without("--control-token")
        .start()
        .await;
    edge.set_block("unblock", "static-bearer:bob").await;
    edge.signal(rustix::process::Signal::KILL);
    let edge = edge
        .exited()
        .await
        .1
        .forwarding_to(&plane.url)
        .start()
        .await;
    assert_eq!(edge.state_of(&alice).await, "closed");
}

#[tokio::test]
async fn a_reload_binds_a_call_that_waits_for_its_store() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let lock = rusqlite::Connection::open(edge.setup.path("state/receipts.db")).unwrap();
    session.call("echo", json!({})).await;
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    // Without its log, a call goes to the locked tables.
    std::fs::remove_file(edge.setup.path("state/receipts.db-log")).unwrap();
    let mut call = session.act(json!([])).await;
    change_policy(&edge, "{}\n").await;
    drop(lock);
    refusal(&call.result().await);
    assert_eq!(edge.children().received("tools/call").len(), 1);
}

#[tokio::test]
async fn a_limit_that_a_sessions_grant_cannot_count_ends_the_session() {
    let policy =
        |grant| format!("capabilities: {{default: {{tools: [{{server: demo, {grant}}}]}}}}\n");
    let edge = Setup::new().policy(&policy("tool: echo")).start().await;
    let session = edge.open().await;
    change_policy(&edge, &policy("tool: '*', max_invocations: 1")).await;
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "open a new session",
    );
    crate::support::until("it ends", async || {
        edge.state_of(&session).await == "expired"
    })
    .await;
}
