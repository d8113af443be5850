//! Each limit refuses at once, names its flag, and lets go again.

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{
    Edge, MCP_TOKEN, PATIENCE, Setup, assert_contains, http_client, outcome, refusal, request,
    text, until,
};

#[track_caller]
fn assert_refused((status, body): (u16, String), expected: u16, cause: &str) {
    assert_eq!(status, expected, "{body}");
    assert_contains(&body, cause);
}

async fn connect(edge: &Edge) -> TcpStream {
    TcpStream::connect(edge.url.trim_start_matches("http://"))
        .await
        .unwrap()
}

/// Sends `bytes` and nothing more, and returns what comes before the edge hangs up.
async fn stall_after(edge: &Edge, bytes: &str) -> String {
    let (mut stream, mut answer) = (connect(edge).await, String::new());
    stream.write_all(bytes.as_bytes()).await.unwrap();
    let hung_up = tokio::time::timeout(PATIENCE, stream.read_to_string(&mut answer));
    hung_up.await.unwrap().unwrap();
    answer
}

#[tokio::test]
async fn sessions() {
    let edge = Setup::new().flag("--max-sessions", 1).start().await;
    let session = edge.open().await;
    let another = edge.client().post(request("initialize", json!({})));
    assert_refused(outcome(another).await, 503, "--max-sessions");
    assert_eq!(edge.children().pids().len(), 1);
    outcome(session.http(Method::DELETE)).await;
    edge.open().await;
}

#[tokio::test]
async fn tombstones() {
    let edge = Setup::new().flag("--max-tombstones", 1).start().await;
    let (older, newer) = (edge.open().await, edge.open().await);
    for session in [&older, &newer] {
        edge.post(&session.admin_path("shutdown")).await;
    }
    assert_eq!(outcome(older.http(Method::DELETE)).await.0, 404);
    assert_eq!(outcome(newer.http(Method::DELETE)).await.0, 410);
}

#[tokio::test]
async fn calls_in_flight() {
    let edge = Setup::new().flag("--max-calls-in-flight", 1).start().await;
    let session = edge.open().await;
    let mut call = session.act(json!([{"gate": "never"}])).await;
    let ping = || outcome(session.post(request("ping", json!({}))));
    assert_refused(ping().await, 503, "--max-calls-in-flight");
    assert_eq!(edge.get("/admin/health").await["ok"], true);
    session
        .notify("notifications/cancelled", json!({"requestId": 1}))
        .await;
    call.result().await;
    assert_eq!(ping().await.0, 200);
}

#[tokio::test]
async fn connections_and_the_admin_routes_still_answer() {
    let edge = Setup::new().flag("--max-connections", 2).start().await;
    let mut silent = Vec::new();
    for _ in 0..200 {
        silent.push(connect(&edge).await);
    }
    let fresh = || outcome(http_client().post(format!("{}/mcp", edge.url)));
    assert_refused(fresh().await, 503, "--max-connections");
    assert_eq!(edge.get("/admin/health").await["ok"], true);
    drop(silent);
    until("there is room", async || fresh().await.0 == 401).await;
}

#[tokio::test]
async fn slow_requests() {
    let edge = Setup::new().flag("--request-timeout", 1).start().await;
    let unfinished = |path| {
        format!(
            "POST {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {MCP_TOKEN}\r\n\
             content-type: application/json\r\ncontent-length: 9\r\n\r\n{{"
        )
    };
    let (mcp, admin) = (unfinished("/mcp"), unfinished("/admin/revocations"));
    let (head, mcp, admin) = tokio::join!(
        stall_after(&edge, "POST /mcp HTTP/1.1\r\n"),
        stall_after(&edge, &mcp),
        stall_after(&edge, &admin)
    );
    assert_eq!(head, "");
    for answer in [mcp, admin] {
        assert_contains(&answer, "408 Request Timeout");
        assert_contains(&answer, "--request-timeout");
    }
}

#[tokio::test]
async fn request_size_declared_or_chunked() {
    let edge = Setup::new().flag("--max-request-bytes", 1000).start().await;
    let session = edge.open().await;
    let padded = |size: usize| format!("{:size$}", request("ping", json!({})).to_string());
    assert_eq!(outcome(session.post(padded(1000))).await.0, 200);
    assert_refused(
        outcome(session.post(padded(1001))).await,
        413,
        "1000-byte limit",
    );
    let chunks = futures_util::stream::iter([Ok::<_, String>(padded(1001))]);
    let chunked = session.post("").body(reqwest::Body::wrap_stream(chunks));
    assert_refused(outcome(chunked).await, 413, "1000-byte limit");
}

#[tokio::test]
async fn json_depth() {
    let edge = Setup::new().flag("--max-json-depth", 120).start().await;
    let session = edge.open().await;
    let nested = |depth: usize| {
        let call = request(
            "tools/call",
            json!({"name": "echo", "arguments": {"a": "HERE"}}),
        );
        let arrays = "[".repeat(depth - 3) + &"]".repeat(depth - 3);
        session.post(call.to_string().replace(r#""HERE""#, &arrays))
    };
    assert_contains(&outcome(nested(120)).await.1, "[[]]");
    assert_refused(outcome(nested(121)).await, 400, "--max-json-depth");
    assert_refused(outcome(nested(100_000)).await, 400, "--max-json-depth");
    assert_eq!(edge.tool_receipts().await.len(), 1);
}

#[tokio::test]
async fn a_childs_line_length() {
    let edge = Setup::new()
        .flag("--max-child-line-bytes", 10_000)
        .start()
        .await;
    let session = edge.open().await;
    let result = session
        .act(json!([{"reply_of_size": 100_000}, "stop"]))
        .await
        .result()
        .await;
    assert_contains(refusal(&result), "--max-child-line-bytes");
    assert_eq!(text(&session.call("echo", json!({})).await), "{}");
}

#[tokio::test]
async fn a_stream_that_nobody_reads() {
    let edge = Setup::new()
        .flag("--max-backlog-bytes", 100_000)
        .start()
        .await;
    let session = edge.open().await;
    let _unread = session.act(json!([{"flood": 400}])).await;
    edge.wait_for_log("--max-backlog-bytes").await;
    until("the call's receipt", async || {
        edge.tool_receipts().await.len() == 1
    })
    .await;
    assert_eq!(text(&session.call("echo", json!({})).await), "{}");
}

#[tokio::test]
async fn a_child_that_does_not_read() {
    let edge = Setup::new()
        .quirk("deaf")
        .flag("--max-backlog-bytes", 1000)
        .start()
        .await;
    let session = edge.open().await;
    // One fills the pipe, one the queue, and the others are refused.
    let call = || Box::pin(session.call("echo", json!({"ballast": " ".repeat(200_000)})));
    let (first, _, rest) = futures_util::future::select_all([call(), call(), call()]).await;
    assert_contains(refusal(&first), "--max-backlog-bytes");
    edge.children().open_gate("listen");
    let rest = futures_util::future::join_all(rest).await;
    assert!(rest.iter().any(|result| text(result).len() > 200_000));
}

#[tokio::test]
async fn a_call_that_takes_too_long() {
    let edge = Setup::new().flag("--call-timeout", 1).start().await;
    let result = edge
        .open()
        .await
        .act(json!([{"gate": "never"}]))
        .await
        .result()
        .await;
    assert_contains(refusal(&result), "--call-timeout");
    edge.children().wait_for("notifications/cancelled", 1).await;
    assert_eq!(
        edge.tool_receipts().await[0]["decision"]["verdict"],
        "incomplete"
    );
}

#[tokio::test]
async fn the_rate_limit_and_its_table() {
    let setup = Setup::new()
        .flag("--mcp-rate-limit", 2)
        .flag("--max-rate-limit-peers", 1);
    let edge = setup.start().await;
    let from = async |last: u8| {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = client
            .local_address(Some([127, 0, 0, last].into()))
            .build()
            .unwrap();
        client
            .post(format!("{}/mcp", edge.url))
            .send()
            .await
            .unwrap()
    };
    assert_eq!(from(1).await.status(), 401);
    assert_eq!(from(2).await.status(), 429);
    assert_eq!(from(1).await.status(), 401);
    let refused = from(1).await;
    assert_eq!(refused.status(), 429);
    let wait: u64 = refused.headers()["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((1..=60).contains(&wait));
}
