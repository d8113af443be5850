//! Clients and children as they are, not as the specification has them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::streams::notifying;
use crate::support::{
    Events, MCP_TOKEN, POLICY, Session, Setup, assert_contains, outcome, refusal, request, text,
};

#[tokio::test]
async fn a_page_on_an_allowed_origin_passes_the_preflight_and_reads_the_session_header() {
    let edge = Setup::new()
        .flag("--allow-origin", "https://app.example.test")
        .start()
        .await;
    let preflight = async |path: &str, origin: &str| {
        let request = edge
            .http
            .request(Method::OPTIONS, format!("{}{path}", edge.url))
            .header("origin", origin);
        let request = request.header("access-control-request-method", "POST");
        request
            .header(
                "access-control-request-headers",
                "authorization,mcp-session-id",
            )
            .send()
            .await
            .unwrap()
    };
    for origin in ["http://localhost:5173", "https://app.example.test"] {
        let passed = preflight("/mcp", origin).await;
        assert_eq!(passed.status(), 204);
        assert_eq!(passed.headers()["access-control-allow-origin"], origin);
        assert_eq!(
            passed.headers()["access-control-allow-headers"],
            "authorization,mcp-session-id"
        );
        let opened = edge
            .client()
            .post(request("initialize", json!({})))
            .header("origin", origin);
        let opened = opened.send().await.unwrap();
        assert_contains(
            opened.headers()["access-control-expose-headers"]
                .to_str()
                .unwrap(),
            "Mcp-Session-Id",
        );
    }
    for (path, origin) in [
        ("/mcp", "https://other.example.test"),
        ("/admin/health", "http://localhost"),
    ] {
        let refused = preflight(path, origin).await;
        assert!(
            refused.status().is_client_error()
                && !refused
                    .headers()
                    .contains_key("access-control-allow-origin")
        );
    }
    let admin = edge
        .admin(Method::GET, "/admin/health")
        .header("origin", "https://app.example.test");
    assert_eq!(outcome(admin).await.0, 403);
}

#[tokio::test]
async fn a_slash_a_lower_case_bearer_no_initialized_and_a_newer_version_header_all_work() {
    let edge = Setup::new().start().await;
    let post = |body: Value| {
        let request = edge.http.post(format!("{}/mcp/", edge.url)).json(&body);
        request.header("authorization", format!("bearer {MCP_TOKEN}"))
    };
    let opened = post(request(
        "initialize",
        json!({"protocolVersion": "2025-06-18"}),
    ))
    .send()
    .await
    .unwrap();
    let id = opened.headers()["mcp-session-id"].clone();
    for version in ["2025-06-18", "2025-11-25", "2026-07-28", "2031-01-01"] {
        let call =
            post(request("tools/call", json!({"name": "echo"}))).header("mcp-session-id", &id);
        let answer = call
            .header("mcp-protocol-version", version)
            .send()
            .await
            .unwrap();
        assert_eq!(text(&Events::of(answer).result().await), "null");
    }
    let second = edge.children().raw().lines().nth(1).unwrap().to_owned();
    assert_contains(&second, "notifications/initialized");
    assert_eq!(
        edge.children().received("notifications/initialized").len(),
        1
    );
}

#[tokio::test]
async fn initialize_with_a_stale_id_opens_a_new_session_and_with_a_live_one_is_refused() {
    let edge = Setup::new().start().await;
    let mut session = edge.open().await;
    assert_eq!(session.knock().await.0, 400);
    edge.post(&session.admin_path("shutdown")).await;
    assert_ne!(session.clone().open().await.id, session.id);
    session.id = "unknown".to_owned();
    session.open().await;
}

#[tokio::test]
async fn what_the_child_says_before_the_stream_opens_waits_for_it() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let arguments = json!({"steps": [notifying("tools/list_changed", "{}")]});
    let call = session.post(request(
        "tools/call",
        json!({"name": "echo", "arguments": arguments}),
    ));
    outcome(call.header("accept", "application/json")).await;
    assert_eq!(
        session.listen(None).await.next().await.unwrap()["method"],
        "notifications/tools/list_changed"
    );

    let mut second = session.listen(None).await;
    session
        .act(json!([notifying("prompts/list_changed", "{}")]))
        .await
        .result()
        .await;
    assert_eq!(
        second.next().await.unwrap()["method"],
        "notifications/prompts/list_changed",
        "said twice"
    );
}

#[tokio::test]
async fn a_reload_announces_the_lists_that_it_changes() {
    let edge = Setup::new().start().await;
    let mut stream = edge.open().await.listen(None).await;
    for (from, to, list) in [
        ("prompt: greet", "prompt: other", "prompts"),
        ("tool: echo", "tool: other", "tools"),
    ] {
        let policy = std::fs::read_to_string(edge.setup.path("policy.yaml")).unwrap();
        edge.setup.write("policy.yaml", policy.replace(from, to));
        edge.reload("policy reloaded").await;
        assert_eq!(
            stream.next().await.unwrap()["method"],
            format!("notifications/{list}/list_changed")
        );
    }
}

#[tokio::test]
async fn a_slow_answer_is_still_json() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let call = request(
        "tools/call",
        json!({"name": "echo", "arguments": {"steps": [{"gate": "go"}]}}),
    );
    let (answer, ()) = tokio::join!(session.post(call).send(), async {
        tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
        edge.children().open_gate("go");
    });
    assert_eq!(
        answer.unwrap().headers()["content-type"],
        "application/json"
    );
}

#[tokio::test]
async fn behind_a_trusted_proxy_each_caller_has_its_own_allowance() {
    for (proxy, second_caller) in [("127.0.0.1/32", 401), ("127.0.0.9/32", 429)] {
        let edge = Setup::new()
            .flag("--mcp-rate-limit", 1)
            .flag("--trusted-proxy", proxy)
            .start()
            .await;
        let from = async |address| {
            outcome(
                edge.http
                    .post(format!("{}/mcp", edge.url))
                    .header("x-forwarded-for", address),
            )
            .await
            .0
        };
        assert_eq!(
            [
                from("192.0.2.1").await,
                from("192.0.2.1").await,
                from("192.0.2.2").await
            ],
            [401, 429, second_caller]
        );
    }
}

async fn answered_with(session: &Session, step: Value) -> Value {
    session.act(json!([step, "stop"])).await.result().await
}

#[tokio::test]
async fn an_answer_in_a_faulty_envelope_reaches_its_caller() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let result = r#""result":{"content":[{"type":"text","text":"café"}]}"#;
    let latin = answered_with(
        &session,
        json!({"latin1": format!(r#"{{"jsonrpc":"2.0","id":$ID,{result}}}"#)}),
    )
    .await;
    assert_eq!(text(&latin), "caf\u{fffd}");
    for line in [
        format!(r#"{{"jsonrpc":"2.0","id":"$ID",{result}}}"#),
        format!(r#"{{"jsonrpc":"2.0","id":$ID.0,{result}}}"#),
        format!(r#"{{"id":$ID,{result}}}"#),
        format!(r#"Loading...{{"jsonrpc":"2.0","id":$ID,{result}}}"#),
        format!(r#"[{{"jsonrpc":"2.0","id":$ID,{result}}}]"#),
    ] {
        assert_eq!(
            text(&answered_with(&session, json!({"line": line})).await),
            "café",
            "{line}"
        );
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_read_fails_its_call_and_no_other() {
    let setup = Setup::new()
        .switch("--shared-hosted-owner")
        .switch("--concurrent-child")
        .flag("--max-child-line-bytes", 50_000);
    let edge = setup.policy(&POLICY.replace("true", "false")).start().await;
    let session = edge.open().await;
    let no_id = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"parse error"}}"#;
    assert_contains(
        refusal(&answered_with(&session, json!({"line": no_id})).await),
        "names no request",
    );

    let mut bystander = edge.open().await.act(json!([{"gate": "go"}])).await;
    let long = "x".repeat(60_000);
    let lines = [
        r#"{"jsonrpc":"2.0","id":$ID}"#.to_owned(),
        r#"{"jsonrpc": "2.0", "id": $ID, "result": {"value": NaN}}"#.to_owned(),
        "{\n  \"jsonrpc\": \"2.0\",\n  \"id\": $ID,\n  \"result\": {}\n}".to_owned(),
        format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{{"text":"{long}"}}}}"#),
    ];
    for line in lines {
        assert_contains(
            refusal(&answered_with(&session, json!({"line": line})).await),
            "the MCP server",
        );
    }
    edge.children().open_gate("go");
    assert!(bystander.result().await["isError"].is_null());
}

#[tokio::test]
async fn a_debug_print_of_the_request_is_no_answer() {
    let edge = Setup::new().start().await;
    let printed = r#"got {"jsonrpc":"2.0","id":$ID,"method":"tools/call","params":{"arguments":{"result":1}}}"#;
    let steps = json!([{"line": printed}, {"line": r#"{"level":"warn","error":"slow disk"}"#}]);
    assert!(edge.open().await.act(steps).await.result().await["isError"].is_null());
}

#[tokio::test]
async fn a_shared_childs_update_of_a_part_reaches_the_subscriber_of_the_whole() {
    let edge = Setup::new().switch("--shared-hosted-owner").start().await;
    let session = edge.open().await;
    session
        .request("resources/subscribe", json!({"uri": "note://open/a"}))
        .await;
    let mut stream = session.listen(None).await;
    let updates = ["ab", "a/part"].map(|uri| {
        notifying(
            "resources/updated",
            &format!(r#"{{"uri":"note://open/{uri}"}}"#),
        )
    });
    session.act(json!(updates)).await.result().await;
    assert_eq!(
        stream.next().await.unwrap()["params"]["uri"],
        "note://open/a/part"
    );
}

#[tokio::test]
async fn calls_overlap_on_a_concurrent_child_and_no_log_crosses() {
    let edge = Setup::new()
        .switch("--shared-hosted-owner")
        .switch("--concurrent-child")
        .policy(&POLICY.replace("true", "false"))
        .start()
        .await;
    let (first, second) = (edge.open().await, edge.open().await);
    let log = |data: &str| {
        notifying(
            "message",
            &json!({"level": "info", "data": data}).to_string(),
        )
    };
    let mut slow = first.act(json!([log("alone"), {"gate": "go"}])).await;
    assert_eq!(slow.next().await.unwrap()["params"]["data"], "alone");
    let mut quick = second
        .act(json!([log("whose?"), crate::streams::progress(1)]))
        .await;
    assert_eq!(
        quick.next().await.unwrap()["method"],
        "notifications/progress"
    );
    assert_eq!(quick.result().await["tag"], second.id);
    edge.children().open_gate("go");
    assert_eq!(slow.result().await["tag"], first.id);
}
