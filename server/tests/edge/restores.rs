//! Stores that go back in time or change places, in ways that the model test does not draw.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::operator::verify::{advised_flags, verify};
use crate::stored_sample::restore;
use crate::support::gateway::{Gateway, Mishap};
use crate::support::plane::{CONTROL_TOKEN, POSTGRES, postgres_database, postgres_run};
use crate::support::{Edge, Plane, Ran, Setup, Shell, assert_contains, refusal, until};

async fn plane_at(url: &str, state: &Path) -> Plane {
    let mut command = crate::support::chio();
    command
        .args([
            "trust",
            "serve",
            "--listen",
            url.trim_start_matches("http://"),
            "--state-dir",
        ])
        .arg(state);
    command.env("CHIO_SERVICE_TOKEN", CONTROL_TOKEN);
    Plane::start(command).await
}

async fn verified(shell: &Shell, line: &str) -> Ran {
    let export = shell.run(line).await.succeeded();
    verify(&export.stdout, advised_flags(&export))
        .await
        .succeeded();
    export
}

async fn assert_notices_the_restore(edge: &Edge, revoked: &crate::support::Session) {
    refusal(&revoked.call("echo", json!({})).await);
    assert_eq!(edge.state_of(revoked).await, "closed");
    edge.wait_for_log("restored from an earlier copy").await;
    assert!(edge.open().await.call("echo", json!({})).await["isError"].is_null());
    assert_eq!(edge.children().received("tools/call").len(), 1);
}

#[tokio::test]
async fn a_plain_copy_of_a_planes_files_is_known_for_an_earlier_one_by_every_edge() {
    let [state, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let plane = Plane::in_folder(state.path()).await;
    let edge = async || Setup::new().forwarding_to(&plane.url).start().await;
    let (edge, idle) = (edge().await, edge().await);
    let (session, other) = (edge.open().await, idle.open().await);
    restore(state.path(), copy.path());
    edge.post(&session.admin_path("trust")).await;

    let url = plane.url.clone();
    drop(plane);
    let _plane = plane_at(&url, copy.path()).await;
    assert_notices_the_restore(&edge, &session).await;
    assert_notices_the_restore(&idle, &other).await;
}

#[tokio::test]
async fn a_copy_from_before_a_block_at_the_plane_is_known_too_and_uses_no_number_again() {
    let [state, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let plane = Plane::in_folder(state.path()).await;
    let edge = Setup::new().team().forwarding_to(&plane.url).start().await;
    let (session, shell) = (
        edge.client_of("alice").open().await,
        Shell::new(&plane.url, CONTROL_TOKEN),
    );
    restore(state.path(), copy.path());
    shell.ok("block static-bearer:alice").await;
    refusal(&session.call("echo", json!({})).await);
    edge.catch_up().await;
    assert_contains(
        &verified(&shell, "receipts export").await.stderr,
        "--after 1",
    );

    let url = plane.url.clone();
    drop(plane);
    let _plane = plane_at(&url, copy.path()).await;
    refusal(&session.call("echo", json!({"when": "later"})).await);
    assert_eq!(edge.state_of(&session).await, "closed");
    edge.catch_up().await;
    assert_contains(
        &verified(&shell, "receipts export --after 1").await.stdout,
        "later",
    );
}

#[tokio::test]
#[ignore = "needs ci/postgres"]
async fn so_is_a_database_that_goes_back_under_a_running_plane() {
    let (_server, url) = (POSTGRES.read().await, postgres_database("disable").await);
    let plane = Plane::on_postgres(&url).await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    let session = edge.open().await;
    postgres_run(&url, "CREATE TABLE earlier AS TABLE witnesses").await;
    edge.post(&session.admin_path("trust")).await;
    postgres_run(
        &url,
        "TRUNCATE revocations, witnesses; INSERT INTO witnesses TABLE earlier",
    )
    .await;
    assert_notices_the_restore(&edge, &session).await;
}

#[tokio::test]
async fn an_edge_that_joins_a_fleet_can_export_its_earlier_receipts() {
    let (plane, edge) = (Plane::new().await, Setup::new().start().await);
    edge.open()
        .await
        .call("echo", json!({"when": "before"}))
        .await;
    edge.signal(Signal::TERM);
    let edge = edge
        .exited()
        .await
        .1
        .forwarding_to(&plane.url)
        .start()
        .await;
    edge.open()
        .await
        .call("echo", json!({"when": "after"}))
        .await;
    let export = verified(&edge.shell(), "receipts export").await;
    assert_contains(&export.stderr, "before the edge joined");
    assert!(export.stdout.contains("before") && !export.stdout.contains("after"));
    edge.shell()
        .run("receipts export --after 1")
        .await
        .ended(1, &[&plane.url]);
}

#[tokio::test]
async fn an_edge_that_leaves_a_fleet_signs_no_number_again() {
    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    edge.open().await.call("echo", json!({})).await;
    edge.signal(Signal::TERM);
    let setup = edge
        .exited()
        .await
        .1
        .without("--control-url")
        .without("--control-token");
    let edge = setup.start().await;
    edge.open().await.call("echo", json!({})).await;
    assert_ne!(
        edge.tool_receipts().await[0]["kernel_key"],
        plane.tool_receipts().await[0]["kernel_key"]
    );
}

#[tokio::test]
async fn a_receipt_that_the_plane_takes_late_verifies_in_every_export() {
    let plane = Plane::new().await;
    let (gateway, shell) = (
        Gateway::before(&plane).await,
        Shell::new(&plane.url, CONTROL_TOKEN),
    );
    let edge = Setup::new().forwarding_to(&gateway.url).start().await;
    let session = edge.open().await;
    for is_refused in [false, true, false, false] {
        gateway.mend();
        if is_refused {
            gateway.on("POST /v1/receipts/tools", Mishap::Answer(413, ""));
        }
        session.call("echo", json!({})).await;
        edge.catch_up().await;
    }
    let lacking = verified(&shell, "receipts export").await;
    assert_contains(&lacking.stderr, "lacks receipt 2 of");
    let _edge = edge.restart(Signal::TERM).await;
    until("it arrives", async || {
        plane.tool_receipts().await.len() == 4
    })
    .await;

    let whole = verified(&shell, "receipts export").await;
    assert!(!advised_flags(&whole).contains("--allow"), "{whole:?}");
    let number = |line: &str| line.parse::<Value>().unwrap()["metadata"]["chain"]["number"].clone();
    assert_eq!(
        Vec::from_iter(whole.stdout.lines().map(number)),
        [1, 2, 3, 4]
    );
    let rest = verified(&shell, "receipts export --after 2").await;
    verify(
        format!("{}{}", rest.stdout, rest.stdout),
        advised_flags(&rest),
    )
    .await
    .ended(1, &["repeated"]);
}

/// A prune can take all the rows of a page, between the reading of the page and of the checkpoint.
#[tokio::test]
async fn an_export_goes_on_past_a_page_that_a_prune_has_emptied() {
    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    edge.catch_up().await;
    plane
        .post("/v1/ext/prune", &json!({"before": 9_999_999_999_u64}))
        .await;
    session.call("echo", json!({"still": "stored"})).await;
    edge.catch_up().await;
    let gateway = Gateway::before(&plane).await;
    gateway.on(
        "GET /v1/ext/receipts/tools?after=0",
        Mishap::AlterAnswer(|page| page["receipts"] = json!([])),
    );
    for line in [
        "receipts export",
        "receipts export --csv",
        "receipts export --tool echo",
    ] {
        assert_contains(
            &Shell::new(&gateway.url, CONTROL_TOKEN).ok(line).await,
            "stored",
        );
    }
}
