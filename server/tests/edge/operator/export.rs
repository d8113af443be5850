//! `receipts export`, and the filters that it shares with `receipts`.

use std::process::Stdio;
use std::sync::Arc;

use axum::Router;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{ALICE, BOB, open_as, sample, stand_in, with_alice_and_bob};
use crate::support::{
    ADMIN_TOKEN, PATIENCE, Ran, Setup, Shell, assert_contains, outcome, rows, until,
};

fn each(export: &str, pointer: &str) -> Vec<Value> {
    let receipts = export
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    receipts
        .map(|receipt| receipt.pointer(pointer).unwrap().clone())
        .collect()
}

fn numbers(export: &str) -> Vec<Value> {
    each(export, "/metadata/chain/number")
}

#[tokio::test]
async fn it_streams_past_the_newest_200_oldest_first_and_resumes() {
    let edge = Setup::new().start().await;
    let (shell, session) = (edge.shell(), edge.open().await);
    let none = shell.run("receipts export").await;
    assert_eq!(none.ended(0, &["exported 0 receipts"]).stdout, "");
    for _ in 0..9 {
        join_all((0..50).map(|_| session.call("hidden", json!({})))).await;
    }
    let whole = shell.run("receipts export").await;
    let whole = whole.ended(0, &["exported 450 receipts", "--after 450"]);
    assert_eq!(numbers(&whole.stdout), Vec::from_iter(1..=450));
    assert_eq!(whole.stderr.lines().count(), 2, "progress is for terminals");

    let begun: String = whole.stdout.split_inclusive('\n').take(130).collect();
    assert_eq!(
        begun + &shell.ok("receipts export --after 130").await,
        whole.stdout
    );
    assert_eq!(shell.ok("receipts export --after 450").await, "");
    let beyond = shell.run("receipts export --after 451").await;
    beyond.ended(1, &["past the last receipt, number 450"]);
    let filtered = shell.ok("receipts export --decision deny --since 1h").await;
    assert_eq!(filtered, whole.stdout);
}

#[tokio::test]
async fn each_line_is_the_stored_receipt_to_the_byte() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let arguments = json!({"😀": 1e21, "\u{ff5e}": u64::MAX, "text": "é\n\u{7f}\u{2028}\u{202e}"});
    session.call("echo", arguments).await;
    sample(&session).await;
    for (line, route, count) in [
        ("receipts export", "tools", 2),
        ("receipts export --children", "children", 1),
    ] {
        let export = edge.shell().ok(line).await;
        let newest_first = Vec::from_iter(export.lines().rev());
        assert_eq!(newest_first.len(), count);
        let (_, body) = outcome(edge.admin(Method::GET, &format!("/admin/receipts/{route}"))).await;
        assert_contains(&body, &format!("[{}]", newest_first.join(",")));
    }
}

#[tokio::test]
async fn both_commands_filter_also_after_the_tombstone_is_gone() {
    let setup = Setup::new().variable("CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS", 1);
    let edge = with_alice_and_bob(setup).start().await;
    let shell = edge.shell();
    let (alice, bob) = (open_as(&edge, ALICE).await, open_as(&edge, BOB).await);
    alice.call("echo", json!({})).await;
    bob.call("echo", json!({})).await;
    let early = edge.tool_receipts().await[0]["timestamp"].as_i64().unwrap();
    until("the next second", async || {
        jiff::Timestamp::now().as_second() > early
    })
    .await;
    alice.call("hidden", json!({})).await;
    open_as(&edge, ALICE).await.call("echo", json!({})).await;
    edge.post(&alice.admin_path("shutdown")).await;
    let trust = || outcome(edge.admin(Method::GET, &alice.admin_path("trust")));
    until("it is forgotten", async || trust().await.0 == 404).await;

    let late = jiff::Timestamp::from_second(early + 1).unwrap();
    for (filter, expected) in [
        (format!("--principal {ALICE}"), vec![1, 3, 4]),
        (format!("--session {}", alice.id), vec![1, 3]),
        (format!("--session {}", &bob.id[..10]), vec![2]),
        (format!("--until {early}"), vec![1, 2]),
        (format!("--since {late}"), vec![3, 4]),
        (
            format!("--principal {ALICE} --since {late} --tool echo"),
            vec![4],
        ),
        (format!("--principal {ALICE} --decision deny"), vec![3]),
        (format!("--principal {BOB} --server other"), vec![]),
        (format!("--principal {BOB} --capability other"), vec![]),
        ("--since 2h --until 2999-01-01".to_owned(), vec![1, 2, 3, 4]),
        ("--until 2h".to_owned(), vec![]),
    ] {
        let export = shell.ok(&format!("receipts export {filter}")).await;
        assert_eq!(numbers(&export), expected, "{filter}");
        let page = shell.json(&format!("receipts {filter}")).await;
        let listed = page["receipts"].as_array().unwrap().iter().rev();
        assert_eq!(
            Vec::from_iter(listed.map(|row| row["number"].clone())),
            expected,
            "{filter}"
        );
    }
    let table = shell
        .ok(&format!("receipts --wide --session {}", alice.id))
        .await;
    assert_eq!(
        rows(&table)[1][1..6],
        [&alice.id, ALICE, "demo", "hidden", "deny"]
    );

    let forgotten = shell
        .run(&format!("receipts --session {}", &alice.id[..10]))
        .await;
    forgotten.ended(1, &["need 12 characters of its id"]);
    shell
        .run("receipts --since 1h --until 2h")
        .await
        .ended(1, &["later than --until"]);
    shell
        .run("receipts --since 01/02/2026")
        .await
        .ended(2, &["expected 2026-03-01"]);
    shell
        .run("receipts --since 1h export")
        .await
        .ended(2, &["export"]);
}

#[tokio::test]
async fn child_receipts_filter_too() {
    let edge = Setup::new().start().await;
    let (shell, sessions) = (edge.shell(), [edge.open().await, edge.open().await]);
    for session in &sessions {
        sample(session).await;
    }
    let second = format!("--children --session {}", sessions[1].id);
    for (filter, expected) in [
        ("--operation create_message --state completed", vec![2]),
        ("--operation list_roots", vec![]),
        ("--state cancelled", vec![]),
        ("--parent other", vec![]),
        ("--request other", vec![]),
    ] {
        let export = shell
            .ok(&format!("receipts export {second} {filter}"))
            .await;
        assert_eq!(numbers(&export), expected, "{filter}");
    }
    let table = shell.ok(&format!("receipts {second}")).await;
    assert_eq!(rows(&table)[1][3..5], ["create_message", "completed"]);
    let other_kinds_key = edge.get("/admin/ext/receipts/children?tool=echo").await;
    assert_eq!(other_kinds_key["receipts"].as_array().unwrap().len(), 2);
}

/// Its chain ends at number 3. It gives 1 and 2 on the first page, and leaves the rest to `second_page`.
async fn paging<F>(second_page: impl Fn() -> F + Clone + Send + Sync + 'static) -> Shell
where
    F: Future<Output = (StatusCode, String)> + Send,
{
    let chains = json!({"tools": {"id": "c", "number": 3}}).to_string();
    let pages = move |RawQuery(query): RawQuery| async move {
        match query.unwrap().contains("after=0") {
            true => page(&[1, 2]),
            false => second_page().await,
        }
    };
    let router = Router::new()
        .route("/admin/ext/chains", get(chains))
        .route("/admin/ext/receipts/tools", get(pages));
    Shell::new(&stand_in(router).await, ADMIN_TOKEN)
}

fn page(numbers: &[u64]) -> (StatusCode, String) {
    let rows = numbers
        .iter()
        .map(|number| json!({"number": number, "receipt": number}));
    (
        StatusCode::OK,
        json!({"receipts": Vec::from_iter(rows)}).to_string(),
    )
}

#[tokio::test]
async fn it_ends_at_the_receipt_that_was_last_at_its_start() {
    let busy = paging(async || page(&[3, 4])).await;
    assert_eq!(busy.ok("receipts export").await, "1\n2\n3\n");
}

#[tokio::test]
async fn progress_goes_to_a_terminal_and_not_into_the_export() {
    let shell = paging(async || page(&[3])).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = shell.at_a_terminal(r#"receipts export > "$FILE""#);
    command.env("FILE", file.path());
    assert_contains(&Ran::of(command).await.succeeded().stdout, "receipt 2 of 3");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "1\n2\n3\n");
}

#[tokio::test]
async fn an_export_that_is_cut_short_says_where_to_resume() {
    let failing = paging(async || (StatusCode::INTERNAL_SERVER_ERROR, "disk".to_owned())).await;
    let repeating = paging(async || page(&[1, 2])).await;
    for shell in [&failing, &repeating] {
        let cut = shell.run("receipts export").await;
        assert_eq!(cut.ended(1, &["incomplete", "--after 2"]).stdout, "1\n2\n");
    }
    let mut no_room = failing.command("receipts export");
    no_room.stdout(
        std::fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap(),
    );
    Ran::redirected(no_room)
        .await
        .ended(1, &["No space left", "--after 0"]);
}

#[tokio::test]
async fn each_page_is_written_before_the_next_is_read_and_ctrl_c_says_where_to_resume() {
    let asked = Arc::new(Notify::new());
    let stalling = asked.clone();
    let shell = paging(move || {
        stalling.notify_one();
        std::future::pending()
    });
    let mut command = tokio::process::Command::from(shell.await.command("receipts export"));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let export = command.kill_on_drop(true).spawn().unwrap();
    tokio::time::timeout(PATIENCE, asked.notified())
        .await
        .unwrap();
    let pid = Pid::from_raw(export.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    let cut = Ran::awaited(export).await;
    assert_eq!(cut.ended(1, &["interrupted", "--after 2"]).stdout, "1\n2\n");
}

#[tokio::test]
async fn a_search_goes_past_one_requests_reach() {
    let edge = Setup::new().start().await;
    let (shell, session) = (edge.shell(), edge.open().await);
    session
        .call(
            "echo",
            json!({"path": r#"C:\é "x"/100%"#, "content": "x".repeat(70_000)}),
        )
        .await;
    // More than one request searches.
    for round in 0..21 {
        let filler = json!({"text": "y".repeat(60_000), "note": format!("round-{round}-")});
        join_all((0..20).map(|_| session.call("hidden", filler.clone()))).await;
    }
    session.call("hidden", json!({"note": "100%"})).await;
    for (text, expected) in [
        (r#"'\é "x"'"#, vec![1]),
        ("100%", vec![1, 422]),
        ("policy_hash", vec![]),
    ] {
        assert_eq!(
            numbers(&shell.ok(&format!("receipts export --search {text}")).await),
            expected
        );
        let page = shell.json(&format!("receipts --search {text}")).await;
        assert_eq!(
            page["receipts"].as_array().unwrap().len(),
            expected.len(),
            "{text}"
        );
    }
    // These lie in both halves of what the first request leaves.
    for (limit, oldest) in [(50, 2), (15, 7), (3, 19)] {
        let line = format!("receipts --search round-0- --limit {limit}");
        let page = shell.json(&line).await;
        let rows = page["receipts"].as_array().unwrap().iter();
        let found = Vec::from_iter(rows.map(|it| it["number"].as_u64().unwrap()));
        assert_eq!(found, Vec::from_iter((oldest..=21).rev()));
    }
}

#[tokio::test]
async fn in_csv_a_users_text_stays_text() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    for name in ["=1+1", " @x", "a,\"b\"\r\n-c"] {
        session.call(name, json!({"é": 1})).await;
    }
    for line in ["receipts export --csv", "receipts --csv"] {
        let text = edge.shell().ok(line).await;
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        assert_eq!(
            (&reader.headers().unwrap()[5], text.lines().count()),
            ("tool", 4)
        );
        let mut rows = Vec::from_iter(reader.records().map(Result::unwrap));
        rows.sort_by_key(|row| row[0].to_owned());
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| &row[5])),
            ["'=1+1", "' @x", r#"a,"b"\u000d\u000a-c"#]
        );
        assert_eq!((&rows[0][6], &rows[0][11]), ("deny", r#"{"é":1}"#));
    }
}
