//! `drain --all` and `undrain`.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Edge, Ran, Session, Setup, assert_contains, is_running, outcome, request, until,
};

const GRACE: &str = "CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS";

fn refused() -> (u16, String) {
    (
        503,
        "the edge is draining, and opens no new session".to_owned(),
    )
}

fn wait_in_the_background(edge: &Edge) -> tokio::process::Child {
    let mut command = tokio::process::Command::from(edge.shell().command("drain --all --wait"));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

async fn until_it_is(edge: &Edge, session: &Session, state: &str) {
    until(state, async || edge.state_of(session).await == state).await;
}

#[tokio::test]
async fn it_drains_every_session_and_refuses_new_ones_until_undrain() {
    let edge = Setup::new().variable(GRACE, 600_000).start().await;
    let (shell, sessions) = (edge.shell(), [edge.open().await, edge.open().await]);
    let drained = shell.run("drain --all").await;
    let drained = drained.ended(0, &["503 until `chio admin undrain`, also after a restart"]);
    assert_contains(&drained.stdout, "draining, with 2 active sessions");
    assert_eq!(edge.client().knock().await, refused());
    assert_eq!(edge.children().pids().len(), 2);
    assert_contains(&shell.ok("health").await, "draining");

    let before = edge.get("/admin/sessions").await;
    shell.ok("drain --all").await;
    assert_eq!(
        edge.get("/admin/sessions").await,
        before,
        "a deadline moved"
    );

    assert_eq!(shell.json("undrain").await["draining"], false);
    assert_eq!(edge.client().knock().await.0, 200);
    for session in sessions {
        assert_eq!(edge.state_of(&session).await, "draining");
        assert_eq!(
            outcome(session.post(request("ping", json!({})))).await.0,
            409
        );
    }
}

#[tokio::test]
async fn a_session_that_is_opening_is_refused_and_its_child_stopped() {
    let edge = Setup::new().quirk("slow-start").start().await;
    let (client, children) = (edge.client(), edge.children());
    let opening = tokio::spawn(async move { client.knock().await });
    children.wait_for("initialize", 1).await;
    assert_contains(&edge.shell().ok("drain --all --wait").await, "drained");
    children.open_gate("start");
    assert_eq!(opening.await.unwrap(), refused());
    assert_eq!(edge.get("/admin/sessions").await["activeCount"], 0);
    until("the child ends", async || !is_running(children.pids()[0])).await;
}

#[tokio::test]
async fn wait_outlasts_the_sessions_and_their_calls() {
    let edge = Setup::new().variable(GRACE, 50).start().await;
    let session = edge.open().await;
    let mut call = session.act(json!([{"gate": "go"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    let mut waiting = wait_in_the_background(&edge);
    until_it_is(&edge, &session, "deleted").await;
    let impatient = edge.shell().run("drain --all --wait --max-wait 1").await;
    impatient.ended(
        1,
        &[
            "still has 0 active sessions and 1 call in flight",
            "--max-wait",
        ],
    );
    assert_eq!(waiting.try_wait().unwrap(), None);

    edge.children().open_gate("go");
    assert_eq!(call.result().await["tag"], session.id);
    let done = Ran::awaited(waiting).await.succeeded().stdout;
    assert_eq!(
        done,
        "drained, with 0 active sessions and 0 calls in flight\n"
    );
}

#[tokio::test]
async fn wait_fails_if_someone_undrains() {
    let edge = Setup::new().variable(GRACE, 600_000).start().await;
    let session = edge.open().await;
    let waiting = wait_in_the_background(&edge);
    until_it_is(&edge, &session, "draining").await;
    edge.post("/admin/ext/undrain").await;
    Ran::awaited(waiting).await.ended(1, &["undrained"]);
}

#[tokio::test]
async fn a_restart_keeps_the_edge_draining_and_brings_no_session_back() {
    let edge = Setup::new().variable(GRACE, 600_000).start().await;
    let session = edge.open().await;
    edge.shell().ok("drain --all").await;
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(edge.state_of(&session).await, "deleted");
    assert_eq!(edge.client().knock().await, refused());
    edge.shell().ok("undrain").await;
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(edge.client().knock().await.0, 200);
}

#[tokio::test]
async fn it_never_guesses_between_one_and_all() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let id = &session.id;
    for line in [
        "drain",
        "drain --wait",
        &format!("drain {id} --all"),
        &format!("drain {id} --wait"),
    ] {
        edge.shell().run(line).await.ended(2, &["Usage"]);
    }
    assert_eq!(edge.state_of(&session).await, "ready");
}
