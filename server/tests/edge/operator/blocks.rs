//! `block`, `unblock` and `blocks`.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{ALICE, BOB, client_of, open_as, with_alice_and_bob};
use crate::support::{Edge, Session, Setup, assert_contains, outcome, refusal, request, rows};

pub(crate) async fn assert_revoked(session: &Session) {
    assert_contains(refusal(&session.call("echo", json!({})).await), "revoked");
}

pub(crate) async fn assert_served(session: &Session) {
    let result = session.call("echo", json!({})).await;
    assert_ne!(result["isError"], true, "{result}");
}

pub(crate) async fn assert_alice_is_kept_out(edge: &Edge) {
    let children = edge.children().pids();
    let refusal = "this principal is blocked".to_owned();
    assert_eq!(client_of(edge, ALICE).knock().await, (403, refusal));
    assert_eq!(edge.children().pids(), children);
}

#[tokio::test]
async fn a_block_revokes_and_keeps_out_across_a_crash_until_unblock() {
    let edge = with_alice_and_bob(Setup::new()).start().await;
    let alices = [open_as(&edge, ALICE).await, open_as(&edge, ALICE).await];
    let bob = open_as(&edge, BOB).await;
    let blocked = edge.shell().ok(&format!("block {ALICE}")).await;
    assert_contains(&blocked, "static-bearer:alice is now blocked");
    let listed = edge.shell().ok("sessions").await;
    assert_eq!(listed.matches(" blocked ").count(), 2, "{listed}");
    assert_revoked(&alices[0]).await;
    assert_alice_is_kept_out(&edge).await;
    assert_served(&bob).await;

    let edge = edge.restart(Signal::KILL).await;
    let shell = edge.shell();
    assert_revoked(&alices[1].at(&edge)).await;
    assert_alice_is_kept_out(&edge).await;
    assert_served(&open_as(&edge, BOB).await).await;
    assert_eq!(rows(&shell.ok("blocks").await)[1][1], ALICE);
    assert_contains(
        &shell.ok(&format!("block {ALICE}")).await,
        "was already blocked",
    );

    let short = shell.run("unblock alice").await;
    short.ended(1, &["static-bearer:alice is still blocked"]);
    shell
        .run(&format!("unblock {ALICE}"))
        .await
        .ended(0, &["stay revoked"]);
    assert_served(&open_as(&edge, ALICE).await).await;
    assert_revoked(&alices[0].at(&edge)).await;
    assert_eq!(shell.json("blocks").await["blocks"], json!([]));
    assert_eq!(shell.ok("sessions").await.matches(" revoked ").count(), 2);
    let done = shell.ok("receipts --operators --state done").await;
    assert_eq!(rows(&done)[1][2..4], ["unblock", "done"]);
    assert_contains(
        &shell.ok(&format!("unblock {ALICE}")).await,
        "was not blocked",
    );
}

#[tokio::test]
async fn a_block_binds_a_session_that_is_opening() {
    let edge = with_alice_and_bob(Setup::new().quirk("slow-start"))
        .start()
        .await;
    let mut session = client_of(&edge, ALICE);
    let opening = tokio::spawn(session.post(request("initialize", json!({}))).send());
    edge.children().wait_for("initialize", 1).await;
    edge.shell().ok(&format!("block {ALICE}")).await;
    edge.children().open_gate("start");
    let opened = opening.await.unwrap().unwrap();
    session.id = opened.headers()["mcp-session-id"].to_str().unwrap().into();
    assert_revoked(&session).await;
    assert!(edge.children().received("tools/call").is_empty());
}

#[tokio::test]
async fn a_block_that_cannot_be_kept_says_so() {
    let edge = with_alice_and_bob(Setup::new().without("--state-dir"))
        .start()
        .await;
    let refused = edge.shell().run(&format!("block {ALICE}")).await;
    refused.ended(
        1,
        &[
            "durable revocation state",
            "nothing was changed",
            "--state-dir",
        ],
    );
    assert_served(&open_as(&edge, ALICE).await).await;
}

#[tokio::test]
async fn a_name_that_matches_nobody_does_not_pass_in_silence() {
    let edge = Setup::new().start().await;
    edge.shell()
        .run("block alice")
        .await
        .ended(2, &["static-bearer:NAME"]);
    let bare = edge.admin(Method::POST, "/admin/ext/blocks");
    assert_eq!(
        outcome(bare.json(&json!({"principal": "alice"}))).await.0,
        400
    );
    assert_eq!(edge.get("/admin/ext/blocks").await["blocks"], json!([]));
    let typo = edge.shell().run("block static-bearer:alcie").await;
    typo.ended(0, &["check the name"]);
}

#[tokio::test]
async fn at_a_terminal_only_an_unknown_name_is_asked_about() {
    let edge = with_alice_and_bob(Setup::new()).start().await;
    open_as(&edge, ALICE).await;
    for (name, typed, code, shown, blocks) in [
        ("alcie", "\n", 1, "Block it anyway?", 0),
        ("alcie", "y\n", 0, "it has 0 active sessions", 1),
        ("alice", "\n", 0, "it has 1 active session on", 2),
        ("bob", "\n", 0, "is now blocked", 3),
    ] {
        edge.setup.write("typed", typed);
        let mut command = edge
            .shell()
            .at_a_terminal(&format!("block static-bearer:{name}"));
        command.stdin(std::fs::File::open(edge.setup.path("typed")).unwrap());
        let ran = crate::support::Ran::of(command).await.ended(code, &[]);
        assert_contains(&ran.stdout, shown);
        let listed = edge.get("/admin/ext/blocks").await;
        assert_eq!(listed["blocks"].as_array().unwrap().len(), blocks);
    }
}

#[tokio::test]
async fn every_block_is_listed_however_many_there_are() {
    let edge = Setup::new().start().await;
    let file = rusqlite::Connection::open(edge.setup.path("state/sessions.db")).unwrap();
    let many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10050)
        INSERT INTO blocks SELECT 'oidc:' || i, i / 100 FROM n";
    file.execute_batch(many).unwrap();
    let listed = edge.shell().ok("blocks").await;
    assert_eq!(
        std::collections::HashSet::<&str>::from_iter(listed.lines()).len(),
        1 + 10_050
    );
}
