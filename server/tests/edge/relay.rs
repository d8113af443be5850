//! What passes between client and child unchanged, and what never passes.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Setup, assert_contains, outcome, refusal, request, text};

#[tokio::test]
async fn the_handshake_is_the_childs_own_less_tasks_and_with_lists_that_can_change() {
    let edge = Setup::new().start().await;
    let capabilities = json!({"sampling": {}, "tasks": {}, "roots": {}});
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities});
    let (_, result) = edge.client().initialize(params).await;
    assert_eq!(
        result,
        json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {
                "tools": {"listChanged": true},
                "resources": {"subscribe": true, "listChanged": true},
            },
            "serverInfo": {"name": "awkward", "version": "1"},
            "instructions": "Expect anything.",
        })
    );
    let raw = edge.children().raw();
    let first: Value = serde_json::from_str(raw.lines().next().unwrap()).unwrap();
    assert_eq!(first["params"]["capabilities"], json!({"sampling": {}}));
}

#[tokio::test]
async fn a_client_that_tries_a_newer_revision_falls_back() {
    let edge = Setup::new().start().await;
    let probe = edge.client().post(request("server/discover", json!({})));
    let (status, body) = outcome(probe.header("mcp-protocol-version", "2026-07-28")).await;
    assert_eq!(status, 400);
    assert_contains(&body, "-32600");
    assert!(edge.children().pids().is_empty());

    let (_, result) = edge
        .client()
        .initialize(json!({"protocolVersion": "2026-07-28"}))
        .await;
    assert_eq!(result["protocolVersion"], "2025-11-25");
}

#[tokio::test]
async fn ids_come_back_as_they_were_sent() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    for id in ["0", r#""1""#, "1", "18446744073709551617", "1.10"] {
        let ping = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#);
        assert_contains(
            &outcome(session.post(ping)).await.1,
            &format!(r#""id":{id},"#),
        );
    }
}

#[tokio::test]
async fn concurrent_calls_that_share_an_id_each_get_their_own_answer() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let calls =
        (0..8).map(|tag| session.call("echo", json!({"tag": tag, "steps": [{"gate": "go"}]})));
    let release = async {
        edge.children().wait_for("tools/call", 8).await;
        edge.children().open_gate("go");
    };
    let (results, ()) = tokio::join!(join_all(calls), release);
    let tags: Vec<_> = results.iter().map(|result| result["tag"].clone()).collect();
    assert_eq!(json!(tags), json!([0, 1, 2, 3, 4, 5, 6, 7]));
}

#[tokio::test]
async fn numbers_and_unknown_fields_keep_their_bytes_both_ways() {
    const ODD: &str = r#"{"big":18446744073709551617,"price":1.10,"content":[],"_meta":{"a":1}}"#;
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let reply = json!(format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{ODD}}}"#));
    let arguments = format!(r#"{{"odd":{ODD},"steps":[{{"line":{reply}}},"stop"]}}"#);
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"echo","arguments":{arguments}}}}}"#
    );
    assert_contains(&outcome(session.post(call)).await.1, ODD);
    assert_contains(&edge.children().raw(), &arguments);
}

#[tokio::test]
async fn a_pretty_printed_request_reaches_the_child_as_one_line() {
    let edge = Setup::new().start().await;
    let call = request(
        "tools/call",
        json!({"name": "echo", "arguments": {"a": ["x\ny"]}}),
    );
    let pretty = format!("\u{feff}{call:#}\n").replace('\n', "\r\n");
    let result = edge.open().await.send(pretty).await.result().await;
    assert_eq!(text(&result), r#"{"a":["x\ny"]}"#);
}

#[tokio::test]
async fn lists_are_filtered_by_grant_page_by_page() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let (_, first_page) = outcome(session.post(request("tools/list", json!({})))).await;
    assert_contains(
        &first_page,
        r#"{"tools":[{"name":"echo","inputSchema":{"type":"object","maximum":18446744073709551617},"x-rank":1.10}],"nextCursor":"next"}"#,
    );
    let list = async |method, params| session.request(method, params).await["result"].take();
    assert_eq!(
        list("tools/list", json!({"cursor": "next"})).await["tools"][0]["name"],
        "read_file"
    );
    assert_eq!(
        list("prompts/list", json!({})).await,
        json!({"prompts": [{"name": "greet"}]})
    );
    assert_eq!(
        list("resources/list", json!({})).await,
        json!({"resources": [{"uri": "note://open/a"}]})
    );
    assert_eq!(
        list("resources/templates/list", json!({})).await,
        json!({"resourceTemplates": [{"uriTemplate": "note://open/{name}"}]})
    );
}

#[tokio::test]
async fn resources_prompts_and_completions_need_an_unrevoked_grant() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let needing_a_grant = |uri: &str, name: &str| {
        [
            ("resources/read", json!({"uri": uri})),
            ("resources/subscribe", json!({"uri": uri})),
            (
                "completion/complete",
                json!({"ref": {"type": "ref/resource", "uri": uri}}),
            ),
            ("prompts/get", json!({"name": name})),
            (
                "completion/complete",
                json!({"ref": {"type": "ref/prompt", "name": name}}),
            ),
        ]
    };
    for (method, params) in needing_a_grant("note://open/a", "greet") {
        assert_eq!(
            session.request(method, params).await["result"]["answered"],
            method
        );
    }
    let mut seen = edge.children().raw();
    for uri in [
        "note://shut/b",
        "note://open/../shut/b",
        "note://open/%2e%2e/shut/b",
    ] {
        for (method, params) in needing_a_grant(uri, "hidden") {
            let response = session.request(method, params).await;
            assert!(response["error"].is_object(), "{method} {uri}: {response}");
        }
    }
    assert_eq!(edge.children().raw(), seen);
    edge.post(&session.admin_path("trust")).await;
    // The edge itself takes back the subscription.
    edge.children().wait_for("resources/unsubscribe", 1).await;
    seen = edge.children().raw();
    for (method, params) in needing_a_grant("note://open/a", "greet") {
        assert_contains(
            &session.request(method, params).await["error"].to_string(),
            "revoked",
        );
    }
    assert_eq!(edge.children().raw(), seen);
}

#[tokio::test]
async fn an_ungranted_call_is_refused_with_a_receipt() {
    let edge = Setup::new().start().await;
    let result = edge.open().await.call("hidden", json!({})).await;
    assert_eq!(
        refusal(&result),
        "tool is not authorized by the active capability set: \"hidden\" on the server \"demo\": \
         capabilities.default.tools has no grant to invoke it (policy policy.yaml, line 5)"
    );
    let receipt = &edge.tool_receipts().await[0];
    assert_eq!(receipt["capability_id"], "");
    assert_eq!(receipt["decision"]["reason"], refusal(&result));
    assert!(edge.children().received("tools/call").is_empty());
}

#[tokio::test]
async fn a_childs_error_is_relayed_and_its_receipt_is_incomplete() {
    let edge = Setup::new().start().await;
    let error = r#"{"jsonrpc":"2.0","id":$ID,"error":{"code":-32000,"message":"boom"}}"#;
    let mut call = edge
        .open()
        .await
        .act(json!([{"line": error}, "stop"]))
        .await;
    assert_eq!(
        call.response().await["error"],
        json!({"code": -32000, "message": "boom"})
    );
    assert_eq!(
        edge.tool_receipts().await[0]["decision"]["verdict"],
        "incomplete"
    );
}

#[tokio::test]
async fn nothing_reaches_the_child_around_the_policy() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    edge.children()
        .wait_for("notifications/initialized", 1)
        .await;
    let seen = edge.children().raw();
    let call = |rest: &str| format!(r#"{{"jsonrpc":"2.0","method":"tools/call",{rest}}}"#);
    let good = call(r#""id":1,"params":{"name":"echo"}"#);
    for (body, status, code) in [
        (format!("[{good}]"), 400, "-32600"),
        (call(r#""params":{"name":"echo"}"#), 400, "-32600"),
        (call(r#""id":null,"params":{"name":"echo"}"#), 400, "-32600"),
        (
            call(r#""id":1,"Method":"ping","params":{"name":"echo"}"#),
            400,
            "-32600",
        ),
        (good[..good.len() - 1].to_owned(), 400, "-32700"),
        (
            call(r#""id":1,"params":{"name":"echo","name":"hidden"}"#),
            200,
            "-32602",
        ),
        (
            call(r#""id":1,"params":{"name":"echo","Name":"hidden"}"#),
            200,
            "-32602",
        ),
        (
            call(r#""id":1,"params":{"name":"echo","arguments":{"a":1,"a":2}}"#),
            200,
            "-32602",
        ),
        (
            call(r#""id":1,"params":{"name":"echo","arguments":[]}"#),
            200,
            "-32602",
        ),
        (
            call(r#""id":1,"params":{"task":{},"$serde_json::private::RawValue":1,"name":"echo"}"#),
            200,
            "-32602",
        ),
        (request("tasks/list", json!({})).to_string(), 200, "-32601"),
        (request("vendor/run", json!({})).to_string(), 200, "-32601"),
    ] {
        let answer = outcome(session.post(&body)).await;
        assert_eq!(answer.0, status, "{body}");
        assert_contains(&answer.1, code);
    }
    let as_text = session
        .http(Method::POST)
        .header("content-type", "text/plain");
    assert_eq!(outcome(as_text.body(good.clone())).await.0, 415);

    session.send(good).await.result().await;
    assert_eq!(
        edge.children().raw().lines().count(),
        seen.lines().count() + 1
    );
}

#[tokio::test]
async fn the_reply_has_a_type_that_accept_allows() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    for (accept, status, content_type) in [
        ("application/json", 200, "application/json"),
        ("text/event-stream", 200, "text/event-stream"),
        ("*/*, application/json;q=0", 200, "text/event-stream"),
        ("APPLICATION/*", 200, "application/json"),
        ("text/html", 406, "text/plain; charset=utf-8"),
    ] {
        let ping = session
            .post(request("ping", json!({})))
            .header("accept", accept);
        let response = ping.send().await.unwrap();
        assert_eq!(response.status(), status, "{accept}");
        assert_eq!(response.headers()["content-type"], content_type, "{accept}");
    }
}

#[tokio::test]
async fn a_session_answers_only_its_own_id_origin_and_version() {
    let edge = Setup::new().start().await;
    let mut session = edge.open().await;
    let ping = request("ping", json!({}));
    for (name, value, status) in [
        ("mcp-protocol-version", "2025-11-25", 200),
        ("mcp-protocol-version", "1999-01-01", 400),
        ("origin", "http://localhost", 403),
    ] {
        assert_eq!(
            outcome(session.post(&ping).header(name, value)).await.0,
            status,
            "{value}"
        );
    }
    session.id = "not even hex".to_owned();
    assert_eq!(
        outcome(session.post(&ping)).await,
        (404, "unknown MCP session".to_owned())
    );
}
