//! What people do to the files of a state folder, and how nothing is lost without a word.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::load::Load;
use crate::support::stored::query;
use crate::support::{Edge, Setup, assert_contains, outcome, refusal};

async fn revoke(edge: &Edge, id: &str) -> (u16, String) {
    let request = edge.admin(Method::POST, "/admin/revocations");
    outcome(request.json(&json!({"capability_id": id}))).await
}

async fn stopped(edge: Edge, signal: Signal) -> Setup {
    edge.signal(signal);
    edge.exited().await.1
}

fn remove(setup: &Setup, name: &str, suffixes: &[&str]) {
    for suffix in suffixes {
        fs::remove_file(setup.path(&format!("state/{name}{suffix}"))).unwrap();
    }
}

#[tokio::test]
async fn a_removed_log_confirms_nothing_more_and_what_it_held_is_saved() {
    for suffix in ["-wal", "-shm"] {
        let edge = Setup::new().start().await;
        let session = edge.open().await;
        assert_eq!(Load::default().call(&session).await, Some(true));
        assert_eq!(revoke(&edge, "before").await.0, 200);
        remove(&edge.setup, "receipts.db", &[suffix]);
        remove(&edge.setup, "sessions.db", &[suffix]);

        assert_contains(
            refusal(&session.call("echo", json!({})).await),
            "-wal or -shm file was removed",
        );
        assert_eq!(revoke(&edge, "after").await.0, 500);
        let edge = edge.restart(Signal::KILL).await;
        assert_eq!(edge.get("/admin/revocations").await["count"], 1);
        assert_eq!(edge.tool_receipts().await.len(), 1);
    }
}

#[tokio::test]
async fn a_removed_lock_file_lets_no_second_edge_in() {
    let edge = Setup::new().start().await;
    for name in ["receipts.db", "sessions.db"] {
        remove(&edge.setup, name, &["-lock"]);
    }
    assert_contains(&edge.setup.refusal(), "another edge is already serving");
}

#[tokio::test]
async fn a_backup_beside_the_log_of_a_crash_is_refused_untouched() {
    let edge = Setup::new().start().await;
    revoke(&edge, "in the backup").await;
    let setup = stopped(edge, Signal::TERM).await;
    let file = setup.path("state/sessions.db");
    let plain_copy = fs::read(&file).unwrap();
    let edge = setup.start().await;
    edge.shell()
        .ok(&format!("backup {}", edge.setup.path("backup").display()))
        .await;
    revoke(&edge, "after the backup").await;
    let setup = stopped(edge, Signal::KILL).await;

    for backup in [
        fs::read(setup.path("backup/sessions.db")).unwrap(),
        plain_copy,
    ] {
        fs::write(&file, &backup).unwrap();
        assert_contains(&setup.refusal(), "remove the -wal and -shm files");
        assert!(fs::read(&file).unwrap() == backup);
    }
    remove(&setup, "sessions.db", &["-wal", "-shm"]);
    let edge = setup.start().await;
    assert_eq!(edge.get("/admin/revocations").await["count"], 1);
    assert_eq!(query(&file, "PRAGMA integrity_check"), ["ok"]);
}

#[tokio::test]
async fn a_lost_store_stops_the_start_until_it_is_named() {
    for (name, is_cut) in [
        ("sessions.db", true),
        ("sessions.db", false),
        ("authority.db", false),
        ("receipts.db", true),
    ] {
        let setup = stopped(Setup::new().start().await, Signal::TERM).await;
        // Under another name, as the notes must survive a move of the folder.
        remove(&setup, name, &["", "-lock"]);
        fs::rename(setup.path("state"), setup.path("moved")).unwrap();
        let (setup, file) = (setup.flag("--state-dir", "moved"), format!("moved/{name}"));
        if is_cut {
            setup.write(&file, "");
        }
        for _ in 0..2 {
            let refusal = setup.refusal();
            assert!(
                refusal.contains(name) && refusal.contains("--recreate-store"),
                "{refusal}"
            );
        }
        let edge = setup.flag("--recreate-store", file).start().await;
        stopped(edge, Signal::KILL)
            .await
            .without("--recreate-store")
            .start()
            .await;
    }
}

#[tokio::test]
async fn an_edges_only_store_is_missed_too() {
    let setup = Setup::new()
        .without("--state-dir")
        .flag("--session-db", "only.db");
    let setup = stopped(setup.start().await, Signal::TERM).await;
    setup.write("only.db", "");
    assert_contains(&setup.refusal(), "missing or empty");
}

#[tokio::test]
async fn what_is_new_or_was_moved_away_on_purpose_still_starts() {
    let edge = Setup::new()
        .flag("--authority-db", "shared/authority.db")
        .start()
        .await;
    assert_contains(&edge.log(), "making a new state folder");
    let setup = stopped(edge, Signal::TERM).await;
    fs::rename(setup.path("state/receipts.db"), setup.path("old.db")).unwrap();
    let setup = stopped(setup.start().await, Signal::TERM).await;

    // A new edge at the same path, on the shared authority, whose first start was interrupted.
    fs::remove_dir_all(setup.path("state")).unwrap();
    fs::create_dir(setup.path("state")).unwrap();
    setup.write("state/sessions.db", "");
    setup.write("state/sessions.db-lock", "");
    let setup = stopped(setup.start().await, Signal::TERM).await;
    setup.without("--authority-db").start().await;
}
