//! A store that fails denies calls and names the cause, and the edge recovers when the store does.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use reqwest::Method;
use rusqlite::Connection;
use rustix::process::{Resource, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::support::load::{Load, capability_of};
use crate::support::stored::{chain, query, verdicts};
use crate::support::{Edge, Setup, assert_contains, outcome, refusal, until};

/// `spoil` breaks a file, and returns what mends it. Each of the two files of a call has a turn.
async fn survives<Mend: FnOnce()>(cause: &str, spoil: impl Fn(&Edge, &Path) -> Mend) {
    let turn = async |name: &str| {
        let edge = Setup::new().start().await;
        let (session, load) = (edge.open().await, Load::default());
        assert_eq!(load.call(&session).await, Some(true));

        let mend = spoil(&edge, &edge.setup.path(name));
        if cause.contains("locked") {
            // A call writes only to the log, so a lock shows with the next write to the tables.
            let revoke = edge.admin(Method::POST, "/admin/revocations");
            let (status, _) = outcome(revoke.json(&json!({"capability_id": "x"}))).await;
            assert!(status == 500 || name.contains("receipts"));
            edge.wait_for_log("a store cannot be written").await;
        }
        assert_contains(refusal(&session.call("echo", json!({})).await), cause);
        assert_eq!(edge.children().received("tools/call").len(), 1);
        assert_eq!(edge.get("/admin/sessions").await["activeCount"], 1);

        mend();
        until("the refusal's receipt", async || {
            edge.tool_receipts().await.len() == 2
        })
        .await;
        assert_eq!(load.call(&session).await, Some(true));
        let edge = edge.restart(Signal::KILL).await;
        let receipts = chain(&edge.setup.path("state/receipts.db"), "tool");
        assert_eq!(verdicts(&receipts), ["allow", "deny", "allow"]);
        assert_eq!(
            query(&edge.setup.path(name), "PRAGMA integrity_check"),
            ["ok"]
        );
    };
    tokio::join!(turn("state/receipts.db"), turn("state/sessions.db"));
}

fn make_read_only(file: &Path) -> impl FnOnce() + use<> {
    let file = file.to_owned();
    fs::set_permissions(&file, Permissions::from_mode(0o400)).unwrap();
    move || fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap()
}

/// A limit on file size refuses writes as a full disk does, and needs no privilege.
#[tokio::test]
async fn full() {
    survives("disk I/O error", |edge, _| {
        let (pid, mut limit) = (Some(edge.pid()), getrlimit(Resource::Fsize));
        limit.current = Some(1);
        let before = prlimit(pid, Resource::Fsize, limit).unwrap();
        move || assert!(prlimit(pid, Resource::Fsize, before).is_ok())
    })
    .await;
}

#[tokio::test]
async fn read_only() {
    survives("read-only", |_, file| make_read_only(file)).await;
}

#[tokio::test]
async fn locked() {
    survives("database is locked", |_, file| {
        let holder = Connection::open(file).unwrap();
        holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
        move || drop(holder)
    })
    .await;
}

#[tokio::test]
async fn corrupt() {
    survives("file is not a database", |_, file| {
        let (file, sound) = (file.to_owned(), fs::read(file).unwrap());
        fs::write(&file, "junk".repeat(4096)).unwrap();
        move || fs::write(file, sound).unwrap()
    })
    .await;
}

#[tokio::test]
async fn removed() {
    survives("removed or replaced", |_, file| {
        let (file, aside) = (file.to_owned(), file.with_extension("aside"));
        fs::rename(&file, &aside).unwrap();
        move || fs::rename(aside, file).unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_result_whose_receipt_cannot_be_stored_is_withheld_and_recorded_later() {
    let edge = Setup::new().start().await;
    let mut call = edge.open().await.act(json!([{"gate": "go"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    let file = edge.setup.path("state/receipts.db");
    let mend = make_read_only(&file);
    edge.children().open_gate("go");
    assert_contains(refusal(&call.result().await), "withheld");

    mend();
    until("the receipt", async || {
        !edge.tool_receipts().await.is_empty()
    })
    .await;
    let _edge = edge.restart(Signal::KILL).await;
    assert_eq!(verdicts(&chain(&file, "tool")), ["incomplete"]);
}

#[tokio::test]
async fn an_admin_write_that_is_not_stored_is_not_reported_as_done() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let capability = json!({"capability_id": capability_of(&edge, &session).await});
    let mends = ["state/sessions.db", "state/authority.db"]
        .map(|name| make_read_only(&edge.setup.path(name)));
    let post = |path: &str| outcome(edge.admin(Method::POST, path).json(&capability));
    for path in [
        "/admin/revocations",
        "/admin/authority",
        &session.admin_path("shutdown"),
    ] {
        assert_eq!(post(path).await.0, 500, "{path}");
    }
    let trust = edge.post(&session.admin_path("trust")).await;
    assert_eq!(trust["newlyRevokedCount"], 0);
    assert_eq!(trust["capabilities"][0]["revoked"], false);

    mends.into_iter().for_each(|mend| mend());
    assert_eq!(
        edge.post(&session.admin_path("trust")).await["newlyRevokedCount"],
        1
    );
    assert_eq!(edge.post("/admin/authority").await["generation"], 2);
}
