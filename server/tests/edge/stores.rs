//! Which stores go together, which files are refused, and what is kept in them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::join_all;
use reqwest::Method;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::load::{Load, policy_with_limit};
use crate::support::stored::{chain, verdicts};
use crate::support::{POLICY, Setup, assert_contains, outcome, refusal};

const FILES: [(&str, &str); 3] = [
    ("--authority-db", "authority.db"),
    ("--receipt-db", "receipts.db"),
    ("--session-db", "sessions.db"),
];

fn storeless() -> Setup {
    Setup::new().without("--state-dir")
}

fn with_kernel(key: &str) -> String {
    POLICY.replace("kernel: {", &format!("kernel: {{{key}, "))
}

/// The files of an edge that has stopped.
async fn used() -> Setup {
    let edge = Setup::new().start().await;
    edge.signal(Signal::TERM);
    edge.exited().await.1
}

fn assert_refused_untouched(setup: &Setup, file: &Path, cause: &str) {
    let contents =
        || [file.to_owned(), file.with_extension("db-wal")].map(|file| fs::read(file).ok());
    let before = contents();
    let refusal = setup.refusal();
    assert_contains(&refusal, cause);
    assert_contains(&refusal, file.file_name().unwrap().to_str().unwrap());
    assert!(contents() == before, "{file:?} was changed");
}

#[test]
fn stores_that_cannot_go_together_are_refused_by_name() {
    let owns = "the durable admission authority owns revocation and budget state";
    let cases = [
        (Setup::new().flag("--revocation-db", "r.db"), owns),
        (
            storeless()
                .flag("--session-db", "s.db")
                .flag("--budget-db", "b.db"),
            owns,
        ),
        (
            Setup::new().flag("--receipt-db", "state/../state/sessions.db"),
            "remote session database must not alias receipt database",
        ),
        (
            Setup::new().flag("--authority-db", "state/receipts.db-wal"),
            "receipt database must not alias capability authority database",
        ),
        (
            Setup::new().flag("--receipt-db", ":memory:"),
            "refusing to attach an in-memory receipt database",
        ),
        (
            Setup::new().flag("--receipt-db", "children"),
            "Is a directory",
        ),
        (
            Setup::new().flag("--state-dir", "policy.yaml"),
            "policy.yaml",
        ),
        (
            Setup::new().flag("--authority-seed-file", "policy.yaml"),
            "must hold 64 hex digits",
        ),
        (
            storeless().policy(&with_kernel("allow_ephemeral_receipt_log: false")),
            "--receipt-db",
        ),
        (
            storeless().policy(&with_kernel("allow_ephemeral_revocation_store: false")),
            "--session-db",
        ),
    ];
    for (setup, cause) in cases {
        assert_contains(&setup.refusal(), cause);
    }
}

#[tokio::test]
async fn without_stores_an_edge_says_what_it_will_not_keep_and_still_holds_a_limit() {
    let edge = storeless().policy(&policy_with_limit(1)).start().await;
    for lost in [
        "no receipts will be kept",
        "nothing can be revoked",
        "usage will not be kept",
        "the issuing key will not be kept",
        "sessions and tombstones",
    ] {
        assert_contains(&edge.log(), lost);
    }
    let session = edge.open().await;
    assert_eq!(Load::default().call(&session).await, Some(true));
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "budget exhausted",
    );
    assert_eq!(
        outcome(edge.admin(Method::GET, "/admin/budgets")).await.0,
        409
    );
}

#[tokio::test]
async fn every_file_is_private_and_a_full_set_draws_no_warning() {
    let edge = Setup::new().start().await;
    edge.open().await.call("echo", json!({})).await;
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    let folder = edge.setup.path("state");
    assert_eq!(mode(&folder), 0o700);
    let modes = Vec::from_iter(
        folder
            .read_dir()
            .unwrap()
            .map(|entry| mode(&entry.unwrap().path())),
    );
    assert_eq!(modes, [0o600; 14]);
    assert!(!edge.log().contains("WARN"));
}

#[tokio::test]
async fn a_second_edge_may_share_the_authority_file_and_no_other() {
    let edge = Setup::new().start().await;
    let second =
        |(flag, name)| Setup::new().flag(flag, edge.setup.path("state").join(name).display());
    for file in &FILES[1..] {
        assert_contains(&second(*file).refusal(), "another edge is already serving");
    }
    let other = second(FILES[0]).start().await;
    let rotated = edge.post("/admin/authority").await;
    assert_eq!(
        other.get("/admin/authority").await["publicKey"],
        rotated["publicKey"]
    );
}

#[tokio::test]
async fn a_file_that_is_not_ours_is_refused_untouched() {
    let ours = used().await;
    for (index, (flag, _)) in FILES.into_iter().enumerate() {
        let setup = Setup::new().flag(flag, "other.db");
        let file = setup.path("other.db");
        let foreign = Connection::open(&file).unwrap();
        // Its log is left unfolded, as by a program that crashed.
        foreign
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .unwrap();
        foreign
            .execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
            .unwrap();
        drop(foreign);
        assert_refused_untouched(&setup, &file, "another program's database");

        fs::write(&file, "some notes\n".repeat(index * 50 + 1)).unwrap();
        assert_refused_untouched(&setup, &file, "file is not a database");
        fs::copy(ours.path("state").join(FILES[(index + 1) % 3].1), &file).unwrap();
        assert_refused_untouched(&setup, &file, "another kind of store");
        assert!(!setup.path("other.db-lock").exists());
    }
}

#[tokio::test]
async fn a_newer_file_is_refused_untouched_also_when_only_its_log_is_newer() {
    for (index, (_, name)) in FILES.into_iter().enumerate() {
        let setup = used().await;
        let file = setup.path("state").join(name);
        let newer = Connection::open(&file).unwrap();
        newer
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, index == 1)
            .unwrap();
        newer.execute_batch("PRAGMA user_version = 5").unwrap();
        drop(newer);
        assert_refused_untouched(&setup, &file, "its format is version 5");
    }
}

#[tokio::test]
async fn an_empty_file_is_taken_over_and_made_private() {
    let setup = Setup::new().flag("--receipt-db", "touched.db");
    setup.write("touched.db", "");
    let edge = setup.start().await;
    assert_eq!(
        edge.setup
            .path("touched.db")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[tokio::test]
async fn a_seed_file_is_read_at_each_use_however_it_was_saved() {
    let edge = Setup::new()
        .flag("--authority-seed-file", "keys/seed")
        .start()
        .await;
    assert_eq!(edge.get("/admin/authority").await["materialized"], false);
    edge.open().await;
    let file = edge.setup.path("keys/seed");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let seed = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60";
    let key = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    for text in [
        seed.to_owned(),
        format!("\u{feff}{seed}\r\n\r\n"),
        format!(" 0x{}\n", seed.to_uppercase()),
    ] {
        fs::write(&file, text).unwrap();
        assert_eq!(edge.get("/admin/authority").await["publicKey"], key);
    }

    fs::write(&file, &seed[1..]).unwrap();
    let (status, cause) = outcome(edge.admin(Method::GET, "/admin/authority")).await;
    assert!(
        status == 500 && !cause.contains(&seed[1..9]),
        "{status} {cause}"
    );
    let rotated = edge.post("/admin/authority").await;
    assert_eq!(
        edge.get("/admin/authority").await["publicKey"],
        rotated["publicKey"]
    );
}

#[tokio::test]
async fn the_authority_database_wins_over_a_seed_file_with_a_warning() {
    let edge = Setup::new()
        .flag("--authority-db", "a.db")
        .flag("--authority-seed-file", "seed")
        .start()
        .await;
    assert_contains(&edge.log(), "--authority-seed-file is not");
    assert_eq!(edge.get("/admin/authority").await["backend"], "sqlite");
}

#[tokio::test]
async fn a_limit_holds_under_a_race_and_across_a_kill() {
    let edge = Setup::new().policy(&policy_with_limit(5)).start().await;
    let (session, load) = (edge.open().await, Load::default());
    join_all((0..20).map(|_| load.call(&session))).await;
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(load.call(&session.at(&edge)).await, Some(false));

    assert_eq!(
        (
            load.answered(),
            edge.children().received("tools/call").len()
        ),
        (5, 5)
    );
    assert_eq!(
        edge.get("/admin/budgets").await["usages"][0]["invocationCount"],
        5
    );
    let receipts = edge.tool_receipts().await;
    assert_eq!(
        verdicts(&receipts)
            .iter()
            .filter(|verdict| **verdict == "deny")
            .count(),
        16
    );
}

#[tokio::test]
async fn both_chains_go_on_under_one_key_after_a_rotation_and_a_restart() {
    let mut edge = Setup::new().start().await;
    let session = edge.open().await;
    for _ in 0..2 {
        session
            .at(&edge)
            .act(json!([{"ask": ["roots/list", {}]}]))
            .await
            .result()
            .await;
        session.at(&edge).call("hidden", json!({})).await;
        edge.post("/admin/authority").await;
        edge = edge.restart(Signal::TERM).await;
    }
    let file = edge.setup.path("state/receipts.db");
    let (tools, children) = (chain(&file, "tool"), chain(&file, "child"));
    assert_eq!(verdicts(&tools), ["allow", "deny", "allow", "deny"]);
    assert_eq!(tools[1]["capability_id"], "");
    let parents = Vec::from_iter(children.iter().map(|child| &child["parent_request_id"]));
    assert_eq!(
        parents,
        [&tools[0], &tools[2]].map(|tool| &tool["metadata"]["receipt_context"]["request_id"])
    );
    let names_session = |receipt: &Value| receipt["metadata"]["session_id"] == session.id;
    assert!(tools.iter().chain(&children).all(names_session));
}
