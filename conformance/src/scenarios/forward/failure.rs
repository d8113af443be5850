//! An edge that has no token for its control plane, or no plane that works.

use anyhow::Result;
use reqwest::StatusCode;

use super::tombstone_of_a_local_run;
use crate::harness::{Behaviour, Context, Endpoint, Reply, Store, Timing};
use crate::requirements::ids::*;
use crate::scenarios::route::check_bare_text;
use crate::scenarios::steps::{NEVER, provoked};

scenarios! {
    "forward",
    without_a_token_the_eight_are_a_conflict: [FORWARD_9, ROUTE_3, FORMAT_2],
    without_a_token_only_the_other_four_work: [FORWARD_9, FORWARD_10, ROUTE_3, FORMAT_2],
    the_other_four_never_call_the_plane: [FORWARD_10],
    a_plane_that_refuses_or_goes_down_fails_the_ten: [FORWARD_12, FORWARD_13],
    local_stores_do_not_stand_in_for_a_plane_that_is_down: [FORWARD_12, FORWARD_13],
}

const NO_TOKEN: &str =
    "remote trust admin requires --control-token when --control-url is configured";
const ERROR_CODE: &str = "urn:chio:error:";

/// Of the ten that consult the plane, those that name no session, and those that do.
const THE_EIGHT: [Endpoint; 8] = [
    Endpoint::Health,
    Endpoint::Authority,
    Endpoint::Rotate,
    Endpoint::ToolReceipts,
    Endpoint::ChildReceipts,
    Endpoint::Budgets,
    Endpoint::Revocations,
    Endpoint::Revoke,
];
const THE_TRUST_PAIRS: [Endpoint; 2] = [Endpoint::Trust, Endpoint::RevokeTrust];
const THE_OTHER_FOUR: [Endpoint; 4] = [
    Endpoint::Sessions,
    Endpoint::Metrics,
    Endpoint::Drain,
    Endpoint::Shutdown,
];
const LOCAL_STORES: [Store; 4] = [
    Store::Receipts,
    Store::Authority,
    Store::Revocations,
    Store::Budgets,
];

fn check_half_configured(cx: &Context, reply: &Reply) {
    cx.check(FORWARD_9, reply).status(409).text(NO_TOKEN);
    check_bare_text(cx, reply, 409, NO_TOKEN);
}

async fn without_a_token_the_eight_are_a_conflict(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().without("--control-token").start().await?;
    for endpoint in THE_EIGHT {
        let reply = edge.send(endpoint).await?;
        check_half_configured(cx, &reply);
        cx.check(FORMAT_2, &reply).snapshot(endpoint.name());
    }

    let launch = LOCAL_STORES
        .into_iter()
        .fold(plane.edge(), |launch, store| launch.store(store));
    let edge = launch.without("--control-token").start().await?;
    for endpoint in THE_EIGHT {
        check_half_configured(
            cx,
            &edge
                .admin(endpoint)
                .remark("beside local stores")
                .send()
                .await?,
        );
    }
    Ok(())
}

async fn without_a_token_only_the_other_four_work(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let local = cx.edge_without_stores().store(Store::Sessions);
    let session = tombstone_of_a_local_run(&local.start().await?).await?;
    let edge = local
        .forwarding_to(&plane)
        .without("--control-token")
        .start()
        .await?;
    let session = session.on(&edge);

    for endpoint in THE_OTHER_FOUR {
        let reply = session
            .admin(endpoint)
            .remark("without --control-token")
            .send()
            .await?;
        cx.check(FORWARD_10, &reply).status(200);
    }
    for endpoint in THE_TRUST_PAIRS {
        let reply = session.send(endpoint).await?;
        check_half_configured(cx, &reply);
        cx.check(FORMAT_2, &reply).snapshot(endpoint.name());
    }
    Ok(())
}

async fn the_other_four_never_call_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane
        .edge()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let session = edge.open_session().await?;

    plane.take_calls();
    for state in ["an open session", "an ended session"] {
        for endpoint in THE_OTHER_FOUR {
            let reply = session
                .admin(endpoint)
                .remark(format!("with {state}"))
                .send()
                .await?;
            // A further round trip gives a call that the edge did not wait for time to arrive.
            edge.admin(endpoint).authorization(None).send().await?;
            let calls = plane.take_calls().into_iter();
            let calls: Vec<_> = calls
                .map(|call| format!("{} {}", call.method, call.path))
                .collect();
            cx.check(FORWARD_10, &reply)
                .status(200)
                .equal("calls to the plane", calls, [""; 0]);
        }
    }
    Ok(())
}

fn check_failure(cx: &Context, reply: &Reply) {
    let content_type = reply.header("content-type").unwrap_or_default();
    let is_plain = content_type.starts_with("text/plain") && !reply.json.is_object();
    let actual = format!("{content_type}: {}", reply.text);
    cx.check(FORWARD_12, reply)
        .status(500)
        .that("body", is_plain, "plain text", &actual);
    if provoked(cx, FORWARD_13, reply, 500) {
        let expected = format!("a text without `{ERROR_CODE}`");
        cx.check(FORWARD_13, reply).that(
            "body",
            !reply.text.contains(ERROR_CODE),
            &expected,
            &reply.text,
        );
    }
}

async fn a_plane_that_refuses_or_goes_down_fails_the_ten(cx: &Context) -> Result<()> {
    let mut plane = cx.control_plane().await?;
    let edge = plane.edge().store(Store::Sessions).start().await?;
    let session = edge.open_session().await?;
    let the_ten = || THE_EIGHT.into_iter().chain(THE_TRUST_PAIRS);
    // Each request works at first, which also gives the edge an old answer to fall back on.
    for endpoint in the_ten() {
        session.set_up(endpoint).await?;
    }

    for status in [401, 403, 404, 409, 500, 503] {
        plane.behaviour(Behaviour::Refuse(StatusCode::from_u16(status)?));
        for endpoint in the_ten() {
            let request = session
                .admin(endpoint)
                .remark(format!("the plane answers {status}"));
            check_failure(cx, &request.send().await?);
        }
    }

    plane.go_down().await;
    for endpoint in the_ten() {
        let reply = session
            .admin(endpoint)
            .remark("the plane is down")
            .send()
            .await?;
        check_failure(cx, &reply);
        cx.check(FORWARD_12, &reply)
            .snapshot_status(endpoint.name());
    }
    Ok(())
}

async fn local_stores_do_not_stand_in_for_a_plane_that_is_down(cx: &Context) -> Result<()> {
    let mut plane = cx.control_plane().await?;
    let launch = LOCAL_STORES
        .into_iter()
        .fold(plane.edge(), |launch, store| launch.store(store));
    let edge = launch.start().await?;

    plane.go_down().await;
    for endpoint in THE_EIGHT {
        let request = edge
            .admin(endpoint)
            .remark("the plane is down, beside local stores");
        check_failure(cx, &request.send().await?);
    }
    Ok(())
}
