//! The order of syncs and replies, as the kernel saw it.

use std::process::Command;

use reqwest::Method;
use serde_json::json;

use crate::support::load::policy_with_limit;
use crate::support::{Edge, Setup, eventually, outcome, request, until};

/// An edge under strace. Each sync is slowed, so that a reply that did not wait would overtake it.
async fn traced(setup: Setup) -> Edge {
    let edge = setup.command();
    let mut strace = Command::new("strace");
    strace.args([
        "--daemonize",
        "--follow-forks",
        "--decode-fds=path",
        "--successful-only",
        "--output=trace",
    ]);
    strace.args([
        "--string-limit=1000",
        "--trace=fsync,fdatasync,write,writev,sendto,sendmsg",
    ]);
    strace.arg("--inject=fsync,fdatasync:delay_enter=30ms");
    strace
        .arg(edge.get_program())
        .args(edge.get_args())
        .current_dir(setup.path("."));
    Edge::start(strace, setup).await
}

/// The syncs, tool calls and replies since the last look. The last of them is a reply with `marker`.
async fn steps(edge: &Edge, seen: &mut usize, marker: &str) -> Vec<&'static str> {
    let lines = eventually("the reply in the trace", async || {
        let trace = std::fs::read_to_string(edge.setup.path("trace")).unwrap();
        let lines = Vec::from_iter(trace.lines().skip(*seen).map(str::to_owned));
        let reply = lines
            .iter()
            .position(|line| line.contains("HTTP/1.1 ") && line.contains(marker))?;
        Some(lines[..=reply].to_vec())
    });
    let lines = lines.await;
    *seen += lines.len();
    lines.iter().filter_map(|line| step(line)).collect()
}

/// The log is flushed to the tables in the background. An entry that is queued at that moment is
/// synced by the flush, in the log's place.
#[track_caller]
fn assert_order(steps: Vec<&str>, expected: &[&str]) {
    fn fits(steps: &[&str], expected: &[&str]) -> bool {
        match (steps, expected) {
            (["flush", rest @ ..], _) if fits(rest, expected) => true,
            (["flush", rest @ ..], ["sync log", later @ ..]) => fits(rest, later),
            ([step, rest @ ..], [next, later @ ..]) => step == next && fits(rest, later),
            _ => steps == expected,
        }
    }
    assert!(fits(&steps, expected), "{steps:?} are not {expected:?}");
}

fn step(line: &str) -> Option<&'static str> {
    let steps = [
        ("sync(", "receipts.db-log", "sync log"),
        ("sync(", "receipts.db", "flush"),
        ("sync(", "sessions.db", "sync sessions"),
        ("sync(", "authority.db", "sync authority"),
        ("sync(", "", "sync something else"),
        ("<pipe:", "tools/call", "call"),
        ("<socket:", "HTTP/1.1 ", "reply"),
    ];
    let found = steps
        .into_iter()
        .find(|(one, other, _)| line.contains(one) && line.contains(other));
    found.map(|(_, _, step)| step)
}

#[tokio::test]
#[ignore = "needs strace; ci/test installs it"]
async fn each_promised_write_is_synced_before_its_reply_and_a_call_syncs_once_on_each_side_of_the_child()
 {
    let edge = traced(Setup::new().policy(&policy_with_limit(9))).await;
    let (session, seen) = (edge.open().await, &mut 0);
    let mut opening = steps(&edge, seen, "mcp-session-id").await;
    opening.retain(|step| *step != "flush");
    assert!(
        opening.ends_with(&["sync sessions", "reply"]),
        "{opening:?}"
    );
    steps(&edge, seen, "202 Accepted").await;

    // A reply that may be a stream sends its head early when it is slow.
    let call = |tool| {
        let post = session.post(request("tools/call", json!({"name": tool})));
        outcome(post.header("accept", "application/json"))
    };
    // The first call also syncs the folder, in which it has made the log.
    let mut first = Vec::new();
    for _ in 0..3 {
        call("hidden").await;
        first = steps(&edge, seen, "result").await;
        if first.contains(&"sync log") {
            break;
        }
    }
    assert_order(first, &["sync something else", "sync log", "reply"]);
    // With a limit and without. Usage is carried over to the session file in the background.
    for tool in ["read_file", "echo"] {
        call(tool).await;
        let mut steps = steps(&edge, seen, "result").await;
        steps.retain(|step| *step != "sync sessions");
        assert_order(steps, &["sync log", "call", "sync log", "reply"]);
    }
    let totals = rusqlite::Connection::open(edge.setup.path("state/sessions.db")).unwrap();
    let carried = || totals.query_row("SELECT COUNT(*) FROM usages", [], |row| row.get(0));
    until("the usage is carried over", async || {
        carried().ok() == Some(2)
    })
    .await;
    edge.get("/admin/budgets").await;
    steps(&edge, seen, "usages").await;
    call("hidden").await;
    assert_order(steps(&edge, seen, "result").await, &["sync log", "reply"]);

    // Each admin write is signed into the operators' chain too.
    outcome(
        edge.admin(Method::POST, "/admin/revocations")
            .json(&json!({"capability_id": "x"})),
    )
    .await;
    assert_order(
        steps(&edge, seen, "newlyRevoked").await,
        &["sync sessions", "sync log", "reply"],
    );
    edge.post("/admin/authority").await;
    assert_order(
        steps(&edge, seen, "rotated").await,
        &["sync authority", "sync log", "reply"],
    );
    // The second changes nothing, and must sync all the same: it may be the retry of a failed one.
    for _ in 0..2 {
        edge.post(&session.admin_path("shutdown")).await;
        assert_order(
            steps(&edge, seen, "200 OK").await,
            &["sync sessions", "sync log", "reply"],
        );
    }
}
