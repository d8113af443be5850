//! Two edges and two planes on one database, all real processes.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::support::load::{Load, capability_of, policy_with_limit};
use crate::support::plane::{POSTGRES, postgres_database, postgres_setting};
use crate::support::{
    Edge, POLICY, Plane, Setup, assert_contains, outcome, refusal, request, until,
};

/// Each edge prefers a plane of its own.
async fn edges_on([one, other]: &[Plane; 2], policy: &str) -> [Edge; 2] {
    let edge = |first: &Plane, second: &Plane| {
        Setup::new()
            .policy(policy)
            .forwarding_to(&format!("{},{}", first.url, second.url))
            .start()
    };
    tokio::join!(edge(one, other), edge(other, one)).into()
}

async fn planes_on_postgres() -> [Plane; 2] {
    let url = postgres_database("disable").await;
    tokio::join!(Plane::on_postgres(&url), Plane::on_postgres(&url)).into()
}

async fn acts_as_one(planes: [Plane; 2]) {
    let [one, other] = edges_on(&planes, &policy_with_limit(5)).await;
    let load = Load::default();

    let session = other.open().await;
    assert_eq!(load.call(&session).await, Some(true));
    let revoke = json!({"capability_id": capability_of(&other, &session).await});
    assert_eq!(
        outcome(one.admin(Method::POST, "/admin/revocations").json(&revoke))
            .await
            .0,
        200
    );
    assert_contains(refusal(&session.call("echo", json!({})).await), "revoked");

    let rotated = one.post("/admin/authority").await;
    let session = other.open().await;
    let trust = other.get(&session.admin_path("trust")).await;
    assert_eq!(
        trust["capabilities"][0]["issuerPublicKey"],
        rotated["publicKey"]
    );

    // The edge races itself at one plane, and charges at the other plane race it too.
    let charge = json!({"capabilityId": capability_of(&other, &session).await, "grantIndex": 0, "maxInvocations": 5});
    let (calls, charges) = tokio::join!(
        join_all((0..12).map(|_| load.call(&session))),
        join_all((0..3).map(|_| planes[0].post("/v1/budgets/increment", &charge))),
    );
    let calls = calls.into_iter().filter(|allowed| allowed.unwrap()).count();
    assert_eq!(
        calls
            + charges
                .iter()
                .filter(|charge| charge["allowed"] == true)
                .count(),
        5
    );
    assert_eq!(other.children().received("tools/call").len(), 1 + calls);

    let who = json!({"principal": trust["authContext"]["method"]["principal"]});
    let elsewhere = one.open().await;
    assert_eq!(
        planes[1].post("/v1/ext/blocks", &who).await["newlyRevokedCount"],
        2
    );
    assert_contains(refusal(&elsewhere.call("echo", json!({})).await), "revoked");
    assert_eq!(
        outcome(one.client().post(request("initialize", json!({}))))
            .await
            .0,
        403
    );
    assert_eq!(
        planes[0].get("/v1/ext/blocks").await["blocks"][0]["principal"],
        who["principal"]
    );
    assert_eq!(
        planes[0].post("/v1/ext/unblock", &who).await["wasBlocked"],
        true
    );
    assert_eq!(load.call(&other.open().await).await, Some(true));
}

#[tokio::test]
async fn on_sqlite_what_is_done_through_one_edge_binds_the_other() {
    let state = tempfile::tempdir().unwrap();
    acts_as_one(
        tokio::join!(
            Plane::in_folder(state.path()),
            Plane::in_folder(state.path())
        )
        .into(),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn on_postgres_what_is_done_through_one_edge_binds_the_other() {
    let _server = POSTGRES.read().await;
    acts_as_one(planes_on_postgres().await).await;
}

pub(crate) async fn control_postgres(order: &str) {
    let mut control = tokio::process::Command::new(postgres_setting("CHIO_TEST_POSTGRES_CONTROL"));
    assert!(control.arg(order).status().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn killing_a_plane_and_then_postgres_under_load_loses_no_receipt() {
    let _server = POSTGRES.write().await;
    let planes = planes_on_postgres().await;
    let edges = edges_on(&planes, POLICY).await;
    let [doomed, plane] = planes;
    let sessions = join_all((0..6).map(|turn| edges[turn % 2].open())).await;

    let (load, done, sent) = (Load::default(), Cell::new(false), Cell::new(0));
    let callers = join_all(sessions.iter().map(async |session| {
        while !done.get() {
            sent.set(sent.get() + 1);
            if !load.call(session).await.unwrap() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }));
    let mishaps = async {
        load.wait_for_more(40).await;
        let port = doomed.kill();
        load.wait_for_more(40).await;
        control_postgres("stop").await;
        let (status, cause) = outcome(edges[0].admin(Method::GET, "/admin/health")).await;
        control_postgres("start").await;
        assert!(
            status == 500 && cause.contains("postgres error"),
            "{status} {cause}"
        );
        load.wait_for_more(40).await;
        done.set(true);
        port
    };
    let (_, _port) = tokio::join!(callers, mishaps);

    for session in &sessions {
        assert_eq!(load.call(session).await, Some(true));
    }
    let calls = sent.get() + sessions.len();
    until("every call has its receipt", async || {
        plane.get("/v1/ext/chains").await["tools"]["number"] == calls
    })
    .await;
    let seen = edges
        .each_ref()
        .map(|edge| edge.children().received("tools/call"));
    load.audit(&seen.concat(), &plane.tool_receipts().await);
}
