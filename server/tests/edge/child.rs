//! The child as a process: its start, its output, its environment and its end.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    ADMIN_TOKEN, Setup, assert_contains, is_running, outcome, refusal, request, text, until,
};

#[tokio::test]
async fn a_stubborn_child_gets_eof_then_sigterm_then_sigkill_with_its_group() {
    let edge = Setup::new().quirk("stubborn").start().await;
    let session = edge.open().await;
    let children = edge.children();
    let pid = children.pids()[0];
    let grandchild = children.file(pid, "grandchild").unwrap().parse().unwrap();
    assert!(is_running(pid) && is_running(grandchild));

    assert_eq!(outcome(session.http(Method::DELETE)).await.0, 204);
    until("both end", async || {
        !is_running(pid) && !is_running(grandchild)
    })
    .await;
    assert!(children.file(pid, "eof").is_some());
    assert!(children.file(pid, "sigterm").is_some());
}

#[tokio::test]
async fn a_stopped_edge_leaves_no_child() {
    let edge = Setup::new().quirk("stubborn").start().await;
    edge.open().await;
    let pid = edge.children().pids()[0];
    edge.signal(Signal::TERM);
    assert!(edge.exited().await.0.success());
    assert!(!is_running(pid));
}

#[tokio::test]
async fn a_childs_exit_fails_its_calls_ends_its_session_and_is_logged() {
    let edge = Setup::new().start().await;
    let (session, other) = (edge.open().await, edge.open().await);
    let mut waiting = session.act(json!([{"gate": "never"}])).await;
    let mut fatal = session.act(json!([{"stderr": 3}, {"exit": 7}])).await;
    for call in [&mut waiting, &mut fatal] {
        assert_contains(refusal(&call.result().await), "closed stdout");
    }
    until("closed", async || edge.state_of(&session).await == "closed").await;
    edge.wait_for_log(r#"exit status: 7 stderr=["noise 1", "noise 2", "noise 3"]"#)
        .await;
    let receipts = edge.tool_receipts().await;
    assert_eq!(receipts.len(), 2);
    assert!(
        receipts
            .iter()
            .all(|receipt| receipt["decision"]["verdict"] == "incomplete")
    );
    assert_eq!(text(&other.call("echo", json!({})).await), "{}");
}

#[tokio::test]
async fn slow_starts_hold_up_neither_each_other_nor_the_admin_routes() {
    let edge = Setup::new().quirk("slow-start").start().await;
    let meanwhile = async {
        edge.children().wait_for("initialize", 3).await;
        assert_eq!(edge.get("/admin/sessions").await["activeCount"], 0);
        edge.children().open_gate("start");
    };
    tokio::join!(edge.open(), edge.open(), edge.open(), meanwhile);
    assert_eq!(edge.children().pids().len(), 3);
}

#[tokio::test]
async fn a_child_that_never_starts_is_given_up_and_stopped() {
    let edge = Setup::new()
        .quirk("slow-start")
        .flag("--child-start-timeout", 1)
        .start()
        .await;
    let (status, body) = outcome(edge.client().post(request("initialize", json!({})))).await;
    assert_eq!(status, 500);
    assert_contains(&body, "--child-start-timeout");
    edge.children().wait_for("initialize", 1).await;
    until("it ends", async || !is_running(edge.children().pids()[0])).await;
}

#[tokio::test]
async fn a_refused_initialize_is_relayed_and_leaves_nothing() {
    let edge = Setup::new().quirk("refuse-initialize").start().await;
    let initialize = edge.client().post(request("initialize", json!({})));
    let response = initialize.send().await.unwrap();
    assert_eq!(response.headers().get("mcp-session-id"), None);
    assert_eq!(
        response.json::<Value>().await.unwrap()["error"]["code"],
        -32022
    );
    assert_eq!(edge.get("/admin/sessions").await["activeCount"], 0);
    until("it ends", async || !is_running(edge.children().pids()[0])).await;
    edge.wait_for_log("unsupported protocol version").await;
}

#[tokio::test]
async fn banners_blank_lines_crlf_and_split_characters_do_no_harm() {
    let edge = Setup::new().quirk("untidy").start().await;
    let steps = json!([{"line": ""}, {"line": "{not json"}, "split_reply", "stop"]);
    assert_eq!(
        text(&edge.open().await.act(steps).await.result().await),
        "é"
    );
    edge.wait_for_log("Welcome to the awkward child!").await;
}

#[tokio::test]
async fn a_flood_on_stderr_is_drained_and_mostly_not_logged() {
    let edge = Setup::new().start().await;
    edge.open()
        .await
        .act(json!([{"stderr": 50_000}]))
        .await
        .result()
        .await;
    edge.wait_for_log("\"noise 1\"").await;
    assert!(edge.log().lines().count() < 10_000);
}

#[tokio::test]
async fn messages_of_fifteen_mebibytes_pass_both_ways() {
    const SIZE: usize = 15 << 20;
    let edge = Setup::new().start().await;
    let steps = json!([{"reply_of_size": SIZE}, "stop"]);
    let arguments = json!({"steps": steps, "ballast": " ".repeat(SIZE)});
    let call = request(
        "tools/call",
        json!({"name": "echo", "arguments": arguments}),
    );
    let post = edge
        .open()
        .await
        .post(call)
        .header("accept", "application/json");
    let (status, body) = outcome(post).await;
    assert_eq!((status, body.len() / SIZE), (200, 1));
    assert!(edge.children().raw().len() > SIZE);
}

#[tokio::test]
async fn the_child_gets_its_settings_and_none_of_the_edges_secrets() {
    let setup = Setup::new()
        .variable("CHIO_ANYTHING", "x")
        .variable("COPY_OF_A_TOKEN", ADMIN_TOKEN)
        .variable("HTTPS_PROXY", "http://127.0.0.1:9")
        .variable("HOME", "/home/edge");
    let edge = setup.start().await;
    edge.open().await;
    let children = edge.children();
    let environment = children.file(children.pids()[0], "env").unwrap();
    let environment: serde_json::Map<_, _> = serde_json::from_str(&environment).unwrap();
    assert_eq!(
        environment.keys().collect::<Vec<_>>(),
        ["HOME", "HTTPS_PROXY", "PATH"]
    );
}

#[tokio::test]
async fn a_flood_of_junk_on_stdout_is_skipped_and_mostly_not_logged() {
    let edge = Setup::new().start().await;
    let steps = json!([{"line": "junk\n".repeat(50_000)}]);
    edge.open().await.act(steps).await.result().await;
    edge.wait_for_log("\"junk\"").await;
    assert!(edge.log().lines().count() < 10_000);
}

#[tokio::test]
async fn a_secret_that_the_child_quotes_in_an_error_stays_out_of_the_receipt() {
    let edge = Setup::new().start().await;
    let secret = ["AKIA", "QWERTYUIOPASDFGH"].concat();
    let error = json!({"code": -32602, "message": format!("no such key: {secret}")});
    let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,"error":{error}}}"#);
    let mut call = edge.open().await.act(json!([{"line": line}, "stop"])).await;
    assert_eq!(call.response().await["error"], error);
    let receipt = edge.tool_receipts().await.remove(0);
    assert_eq!(receipt["decision"]["verdict"], "incomplete");
    assert!(!receipt.to_string().contains(&secret), "{receipt}");
}
