//! A call that needs confirmation waits for an operator, and runs once or not at all.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::stored::verdicts;
use crate::support::{
    Edge, Events, MCP_TOKEN, Plane, Session, Setup, assert_contains, eventually, outcome, refusal,
    request, text, until,
};

const POLICY: &str = "hushspec: \"0.1.0\"\nrules:\n  tool_access: {require_confirmation: [echo]}\n";

fn setup() -> Setup {
    Setup::new().policy(POLICY).flag("--approval-timeout", 600)
}

/// A held call, and its entry in the operator's list.
async fn hold(edge: &Edge, session: &Session) -> (Events, Value) {
    let mut call = session.act(json!([])).await;
    assert_contains(
        call.next().await.unwrap()["params"]["message"]
            .as_str()
            .unwrap(),
        "approval",
    );
    let listed = edge.get("/admin/ext/approvals").await["approvals"]
        .as_array_mut()
        .unwrap()
        .pop();
    (call, listed.unwrap())
}

async fn result_after_progress(call: &mut Events) -> Value {
    eventually("the result", async || {
        call.next().await.unwrap().get("result").cloned()
    })
    .await
}

fn route(held: &Value, action: &str) -> String {
    format!(
        "/admin/ext/approvals/{}/{action}",
        held["id"].as_str().unwrap()
    )
}

#[tokio::test]
async fn a_spreadsheet_tells_who_approved_from_who_denied() {
    let edge = setup().start().await;
    let session = edge.open().await;
    for action in ["approve", "deny"] {
        let (mut call, held) = hold(&edge, &session).await;
        edge.post(&route(&held, action)).await;
        result_after_progress(&mut call).await;
    }
    let text = edge.shell().ok("receipts export --csv").await;
    let mut sheet = csv::Reader::from_reader(text.as_bytes());
    let rows = sheet.deserialize().map(Result::unwrap);
    let named = |row: std::collections::HashMap<String, String>| {
        ["approved_by", "denied_by"].map(|it| !row[it].is_empty())
    };
    assert_eq!(
        Vec::from_iter(rows.map(named)),
        [[true, false], [false, true]]
    );
}

#[tokio::test]
async fn an_approved_call_runs_once_with_the_arguments_shown_and_its_receipt_names_the_operator() {
    let plane = Plane::new().await;
    for setup in [
        setup(),
        setup().switch("--shared-hosted-owner"),
        setup().forwarding_to(&plane.url),
    ] {
        let edge = setup.flag("--max-calls-in-flight", 1).start().await;
        let session = edge.open().await;
        assert_eq!(
            session.request("tools/list", json!({})).await["result"]["tools"][0]["name"],
            "echo"
        );
        let (mut call, held) = hold(&edge, &session).await;
        assert_eq!(
            (&held["server"], &held["tool"]),
            (&json!("demo"), &json!("echo"))
        );
        assert_eq!(
            text(&edge.open().await.call("other", json!({})).await),
            "{}",
            "it has no slot and no turn"
        );
        let by_caller = edge
            .http
            .post(format!("{}{}", edge.url, route(&held, "approve")))
            .bearer_auth(MCP_TOKEN);
        assert_eq!(outcome(by_caller).await.0, 401);

        let approvals =
            join_all((0..4).map(|_| outcome(edge.admin(Method::POST, &route(&held, "approve")))))
                .await;
        assert_eq!(
            approvals
                .iter()
                .filter(|(status, _)| *status == 200)
                .count(),
            1,
            "{approvals:?}"
        );
        assert_eq!(result_after_progress(&mut call).await["tag"], session.id);
        let seen = edge.children().received("tools/call");
        let ran: Vec<_> = seen
            .iter()
            .filter(|call| call["params"]["name"] == "echo")
            .collect();
        assert_eq!(
            (ran.len(), &ran[0]["params"]["arguments"]),
            (1, &held["arguments"])
        );
        let receipts = edge.tool_receipts().await;
        assert_eq!(verdicts(&receipts), ["allow", "allow"]);
        assert_eq!(receipts[0]["metadata"]["approval"]["by"], "(admin token)");
    }
}

#[tokio::test]
async fn each_other_end_leaves_it_unrun_with_one_receipt() {
    for (end, verdict, cause) in [
        ("deny", "deny", "not today"),
        ("cancel", "cancelled", "cancelled by client"),
        ("revoke", "deny", "revoked"),
        ("reload", "deny", "tool_access.block"),
        ("shutdown", "cancelled", "session has ended"),
        ("timeout", "deny", "within 2 s"),
    ] {
        let edge = if end == "timeout" {
            setup().flag("--approval-timeout", 2)
        } else {
            setup()
        }
        .start()
        .await;
        let session = edge.open().await;
        let mut call = session.act(json!([])).await;
        call.next().await.unwrap();
        match end {
            "deny" => {
                let id = edge.shell().json("approvals").await["approvals"][0]["id"].take();
                edge.shell()
                    .ok(&format!("deny {id} --reason 'not today'"))
                    .await;
            }
            "cancel" => {
                session
                    .notify("notifications/cancelled", json!({"requestId": 1}))
                    .await
            }
            "revoke" => drop(edge.post(&session.admin_path("trust")).await),
            "shutdown" => drop(edge.post(&session.admin_path("shutdown")).await),
            "reload" => {
                edge.setup.write(
                    "policy.yaml",
                    POLICY.replace("require_confirmation", "block"),
                );
                edge.reload("policy reloaded").await;
            }
            _ => {}
        }
        assert_contains(refusal(&result_after_progress(&mut call).await), cause);
        assert_eq!(verdicts(&edge.tool_receipts().await), [verdict], "{end}");
        let listed = edge.get("/admin/ext/approvals").await["approvals"].take();
        let kept_for_a_retry = usize::from(end == "cancel");
        assert_eq!(listed.as_array().unwrap().len(), kept_for_a_retry, "{end}");
        assert!(edge.children().received("tools/call").is_empty());
        assert_eq!(edge.get("/admin/budgets").await["count"], 0);
    }
}

#[tokio::test]
async fn held_calls_are_bounded() {
    let edge = setup().flag("--max-held-calls", 1).start().await;
    let session = edge.open().await;
    let _first = hold(&edge, &session).await;
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "already has 1 calls that wait",
    );
}

#[tokio::test]
async fn watch_shows_each_call_whole_and_as_text() {
    let edge = setup().start().await;
    let shown = edge.setup.path("shown");
    let mut watch = tokio::process::Command::from(edge.shell().command("approvals --watch"));
    let _watch = watch
        .stdout(std::fs::File::create(&shown).unwrap())
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let call = request(
        "tools/call",
        json!({"name": "echo", "arguments": {"path": "/w/\u{1b}[2J\u{202e}a"}}),
    );
    let _call = edge
        .open()
        .await
        .post(call)
        .header("accept", "text/event-stream")
        .send()
        .await;
    let text = || std::fs::read_to_string(&shown).unwrap();
    until("it is shown", async || text().contains("path")).await;
    assert_contains(&text(), "calls echo on demo");
    assert_contains(&text(), r#""/w/\u001b[2J\u202ea""#);
}

#[test]
fn approvals_need_a_token_that_opens_no_mcp() {
    assert_contains(
        &setup().without("--admin-token").refusal(),
        "--approval-timeout needs an operator's token",
    );
}
