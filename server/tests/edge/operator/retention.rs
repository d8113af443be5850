//! `receipts prune` and `--keep-receipts`.

use std::path::Path;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::json;

use super::verify::{advised_flags, verify};
use crate::support::plane::{CONTROL_TOKEN, POSTGRES, postgres_database};
use crate::support::{Edge, Plane, Session, Setup, Shell, assert_contains, until};

/// Returns a time that is after every receipt so far, and not after any later one.
async fn next_second() -> i64 {
    let now = jiff::Timestamp::now().as_second();
    until("the next second", async || {
        jiff::Timestamp::now().as_second() > now
    })
    .await;
    now + 1
}

/// Calls of many sizes, so that SQLite moves them between pages.
async fn calls(session: &Session, marker: &str, count: usize) {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..count / 10 {
        let texts = [(); 10].map(|()| marker.repeat(1 << random.random_range(0..10)));
        join_all(texts.map(|text| session.call("echo", json!({"text": text})))).await;
    }
}

fn holds(folder: &Path, marker: &str) -> bool {
    let mut files =
        folder
            .read_dir()
            .unwrap()
            .map(|file| match std::fs::read(file.unwrap().path()) {
                // An edge removes its call log while it runs.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
                bytes => bytes.unwrap(),
            });
    files.any(|bytes| String::from_utf8_lossy(&bytes).contains(marker))
}

/// Prunes the first of two rounds of calls, and then everything.
async fn prunes_and_still_verifies(
    shell: &Shell,
    sessions: &[(&Edge, &Session)],
    folders: &[&Path],
) {
    let round = |marker, count| {
        join_all(sessions.iter().map(move |(edge, session)| async move {
            calls(session, marker, count).await;
            edge.catch_up().await;
        }))
    };
    let each = 300 / sessions.len();
    round("old-marker", each).await;
    let cut = next_second().await;
    // An edge's start is on its record too. A plane has no operators' chain.
    let starts = shell
        .ok("receipts export --operators")
        .await
        .lines()
        .count();
    let earlier = shell.ok("receipts export").await;
    round("new-marker", 10).await;
    let overlapping = shell.ok("receipts export").await;
    assert!(folders.iter().all(|folder| holds(folder, "old-marker")));

    assert_contains(
        &shell.ok(&format!("receipts prune --before {cut}")).await,
        &format!("pruned {} receipts", 300 + starts),
    );
    assert!(!folders.iter().any(|folder| holds(folder, "old-marker")));
    let export = shell.run("receipts export").await;
    let (flags, lines) = (
        advised_flags(&export),
        Vec::from_iter(export.stdout.split_inclusive('\n')),
    );
    assert_eq!(lines.len(), 1 + 10 * sessions.len());
    assert_contains(
        &verify(&export.stdout, flags).await.succeeded().stdout,
        "300 receipts, pruned",
    );
    for deleted in [0, 1, 5, lines.len() - 1] {
        let mut rest = lines.clone();
        rest.remove(deleted);
        verify(rest.concat(), flags).await.ended(1, &["missing"]);
    }
    let forged = export
        .stdout
        .replacen(&format!(r#""number":{each}"#), r#""number":301"#, 1);
    verify(forged, flags).await.ended(1, &["line 1", "altered"]);
    for older in [&earlier, &overlapping] {
        let report = verify(older.clone() + &export.stdout, flags)
            .await
            .succeeded()
            .stdout;
        assert_contains(
            &report,
            &format!("verified {} tool receipts", 299 + lines.len()),
        );
        assert!(!report.contains("not checked"), "{report}");
    }
    let short: String = earlier.split_inclusive('\n').take(299).collect();
    verify(short + &export.stdout, flags)
        .await
        .ended(1, &["missing before the checkpoint"]);
    assert_eq!(
        shell.ok("receipts export --tool echo").await,
        lines[1..].concat()
    );

    shell.ok("receipts prune --before 2999-01-01").await;
    let empty = shell.run("receipts export").await;
    assert_contains(
        &verify(&empty.stdout, advised_flags(&empty))
            .await
            .succeeded()
            .stdout,
        "verified 0",
    );
}

async fn goes_on(shell: &Shell, edge: &Edge, session: &Session, number: u64) {
    session.at(edge).call("echo", json!({})).await;
    edge.catch_up().await;
    let export = shell.run("receipts export").await;
    let report = verify(&export.stdout, advised_flags(&export))
        .await
        .succeeded()
        .stdout;
    assert_contains(&report, &format!("numbers {number} to {number}"));
}

#[tokio::test]
async fn on_an_edge_the_rest_verifies_and_the_chain_goes_on() {
    let edge = Setup::new().start().await;
    let sessions = [edge.open().await];
    prunes_and_still_verifies(
        &edge.shell(),
        &[(&edge, &sessions[0])],
        &[&edge.setup.path("state")],
    )
    .await;
    let edge = edge.restart(Signal::KILL).await;
    goes_on(&edge.shell(), &edge, &sessions[0], 311).await;
}

async fn in_a_fleet(plane: Plane, folders: &[&Path]) {
    let start = || Setup::new().forwarding_to(&plane.url).start();
    let (one, other) = tokio::join!(start(), start());
    let (sessions, shell) = (
        [one.open().await, other.open().await],
        Shell::new(&plane.url, CONTROL_TOKEN),
    );
    prunes_and_still_verifies(
        &shell,
        &[(&one, &sessions[0]), (&other, &sessions[1])],
        folders,
    )
    .await;
    let has_a_copy = || holds(&other.setup.path("state"), "-marker");
    until("an edge keeps nothing that it has sent", async || {
        !has_a_copy()
    })
    .await;
    let one = one.restart(Signal::KILL).await;
    goes_on(&shell, &one, &sessions[0], 161).await;

    calls(&sessions[0].at(&one), "last-marker", 10).await;
    assert_contains(
        &one.shell().ok("receipts prune --before 2999-01-01").await,
        "pruned 1",
    );
    assert!(!holds(&one.setup.path("state"), "-marker"));
}

#[tokio::test]
async fn at_a_plane_on_sqlite_each_edges_chain_goes_on() {
    let state = tempfile::tempdir().unwrap();
    in_a_fleet(Plane::in_folder(state.path()).await, &[state.path()]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn at_a_plane_on_postgres_each_edges_chain_goes_on() {
    let _server = POSTGRES.read().await;
    in_a_fleet(
        Plane::on_postgres(&postgres_database("disable").await).await,
        &[],
    )
    .await;
}

#[tokio::test]
async fn keep_receipts_prunes_by_itself_and_leaves_live_revocations() {
    for age in ["30", "0s", "-1d", "soon"] {
        let setup = Setup::new().switch(&format!("--keep-receipts={age}"));
        let mut refused = assert_cmd::Command::from_std(setup.command());
        refused.assert().code(2);
    }
    let edge = Setup::new().flag("--keep-receipts", "1s").start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    edge.post(&session.admin_path("trust")).await;
    until("the receipt is pruned", async || {
        edge.tool_receipts().await.is_empty()
    })
    .await;
    assert_eq!(edge.get("/admin/revocations").await["count"], 1);
    assert_eq!(edge.get("/admin/budgets").await["count"], 1);
}
