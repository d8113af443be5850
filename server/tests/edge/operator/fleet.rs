//! The same commands on edges that forward, and at their control plane.

use rustix::process::Signal;
use serde_json::json;

use super::blocks::{assert_alice_is_kept_out, assert_revoked, assert_served};
use super::verify::{advised_flags, verify};
use super::{ALICE, BOB, open_as, sample, with_alice_and_bob};
use crate::support::plane::CONTROL_TOKEN;
use crate::support::{Edge, Plane, Setup, Shell, assert_contains, rows};

async fn edge_on(plane: &Plane) -> Edge {
    with_alice_and_bob(Setup::new().forwarding_to(&plane.url))
        .start()
        .await
}

#[tokio::test]
async fn a_block_at_one_edge_binds_the_fleet() {
    let plane = Plane::new().await;
    let (one, other) = (edge_on(&plane).await, edge_on(&plane).await);
    let session = open_as(&other, ALICE).await;
    one.shell().ok(&format!("block {ALICE}")).await;
    assert_revoked(&session).await;
    let other = other.restart(Signal::KILL).await;
    assert_alice_is_kept_out(&other).await;
    assert_served(&open_as(&other, BOB).await).await;
    assert_eq!(rows(&other.shell().ok("blocks").await)[1][1], ALICE);

    Shell::new(&plane.url, CONTROL_TOKEN)
        .ok(&format!("unblock {ALICE}"))
        .await;
    assert_served(&open_as(&other, ALICE).await).await;
}

#[tokio::test]
async fn a_forwarding_edge_sends_an_export_to_the_plane_which_serves_the_same() {
    let plane = Plane::new().await;
    let (one, other) = (edge_on(&plane).await, edge_on(&plane).await);
    let (alice, bob) = (open_as(&one, ALICE).await, open_as(&other, BOB).await);
    sample(&alice).await;
    one.catch_up().await;
    bob.call("echo", json!({})).await;
    other.catch_up().await;
    alice.call("echo", json!({})).await;
    let refused = one.shell().run("receipts export").await;
    assert_eq!(
        refused
            .ended(1, &["export at the control plane", &plane.url])
            .stdout,
        ""
    );
    let bobs = one.shell().ok(&format!("receipts --principal {BOB}")).await;
    assert_eq!((rows(&bobs).len(), rows(&bobs)[1][2]), (2, BOB));

    let at_plane = Shell::new(&plane.url, CONTROL_TOKEN);
    assert_eq!(
        at_plane.ok("receipts").await,
        one.shell().ok("receipts").await
    );
    for (flags, count) in [
        ("--children", 1),
        ("--after 1", 2),
        (&format!("--principal {BOB} --since 1h"), 1),
        (&format!("--session {}", alice.id), 2),
    ] {
        let export = at_plane.ok(&format!("receipts export {flags}")).await;
        assert_eq!(export.lines().count(), count, "{flags}");
    }

    let export = at_plane.run("receipts export").await;
    let (flags, lines) = (
        advised_flags(&export),
        Vec::from_iter(export.stdout.split_inclusive('\n')),
    );
    let report = verify(&export.stdout, flags).await.succeeded().stdout;
    assert_contains(&report, "verified 3 tool receipts, in 2 chains");
    assert!(!report.contains("not checked"), "{report}");
    for edge in [&one, &other] {
        let own = edge.shell().json("chains").await;
        assert_contains(flags, &format!("--key {}", own["signer"].as_str().unwrap()));
        assert_contains(
            flags,
            &format!("--head {}", own["tools"]["id"].as_str().unwrap()),
        );
    }
    for deleted in 0..3 {
        let mut rest = lines.clone();
        rest.remove(deleted);
        verify(rest.concat(), flags).await.ended(1, &["is missing"]);
    }
    let later = at_plane.run("receipts export --after 2").await;
    verify(&later.stdout, advised_flags(&later))
        .await
        .succeeded();
    let altered = verify(export.stdout.replace(BOB, ALICE), flags).await;
    altered.ended(1, &["line 2", "was altered"]);
}
