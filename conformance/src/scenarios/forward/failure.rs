//! An edge that has no token for its control plane, or no plane that works.

use anyhow::Result;
use reqwest::StatusCode;

use super::tombstone_of_a_local_run;
use crate::harness::{Conduct, Context, Pair, Reply, Store, Timing};
use crate::scenarios::route::check_bare_text;
use crate::scenarios::steps::{NEVER, provoked};

scenarios! {
    "forward",
    without_a_token_the_eight_are_a_conflict: ["FORWARD-9", "ROUTE-3", "FORMAT-2"],
    without_a_token_only_the_other_four_work: ["FORWARD-9", "FORWARD-10", "ROUTE-3", "FORMAT-2"],
    the_other_four_never_call_the_plane: ["FORWARD-10"],
    a_plane_that_refuses_or_goes_down_fails_the_ten: ["FORWARD-12", "FORWARD-13"],
    local_stores_do_not_stand_in_for_a_plane_that_is_down: ["FORWARD-12", "FORWARD-13"],
}

const NO_TOKEN: &str =
    "remote trust admin requires --control-token when --control-url is configured";
const ERROR_CODE: &str = "urn:chio:error:";

/// Of the ten that consult the plane, those that name no session, and those that do.
const THE_EIGHT: [Pair; 8] = [
    Pair::Health,
    Pair::Authority,
    Pair::Rotate,
    Pair::ToolReceipts,
    Pair::ChildReceipts,
    Pair::Budgets,
    Pair::Revocations,
    Pair::Revoke,
];
const THE_TRUST_PAIRS: [Pair; 2] = [Pair::Trust, Pair::RevokeTrust];
const THE_OTHER_FOUR: [Pair; 4] = [Pair::Sessions, Pair::Metrics, Pair::Drain, Pair::Shutdown];
const LOCAL_STORES: [Store; 4] = [
    Store::Receipts,
    Store::Authority,
    Store::Revocations,
    Store::Budgets,
];

fn check_half_configured(cx: &Context, reply: &Reply) {
    cx.check("FORWARD-9", reply).status(409).text(NO_TOKEN);
    check_bare_text(cx, reply, 409, NO_TOKEN);
}

async fn without_a_token_the_eight_are_a_conflict(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().without("--control-token").start().await?;
    for pair in THE_EIGHT {
        let reply = edge.ask(pair).await?;
        check_half_configured(cx, &reply);
        cx.check("FORMAT-2", &reply).snapshot(pair.name());
    }

    let launch = LOCAL_STORES
        .into_iter()
        .fold(plane.edge(), |launch, store| launch.store(store));
    let edge = launch.without("--control-token").start().await?;
    for pair in THE_EIGHT {
        check_half_configured(
            cx,
            &edge
                .admin(pair)
                .remark("beside local stores")
                .send()
                .await?,
        );
    }
    Ok(())
}

async fn without_a_token_only_the_other_four_work(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let local = cx.bare().store(Store::Sessions);
    let session = tombstone_of_a_local_run(&local.start().await?).await?;
    let edge = local
        .forwarding_to(&plane)
        .without("--control-token")
        .start()
        .await?;
    let session = session.on(&edge);

    for pair in THE_OTHER_FOUR {
        let reply = session
            .admin(pair)
            .remark("without --control-token")
            .send()
            .await?;
        cx.check("FORWARD-10", &reply).status(200);
    }
    for pair in THE_TRUST_PAIRS {
        let reply = session.ask(pair).await?;
        check_half_configured(cx, &reply);
        cx.check("FORMAT-2", &reply).snapshot(pair.name());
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
        for pair in THE_OTHER_FOUR {
            let reply = session
                .admin(pair)
                .remark(format!("with {state}"))
                .send()
                .await?;
            // A further round trip gives a call that the edge did not wait for time to arrive.
            edge.admin(pair).authorization(None).send().await?;
            let calls = plane.take_calls().into_iter();
            let calls: Vec<_> = calls
                .map(|call| format!("{} {}", call.method, call.path))
                .collect();
            cx.check("FORWARD-10", &reply)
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
    cx.check("FORWARD-12", reply)
        .status(500)
        .that("body", is_plain, "plain text", &actual);
    if provoked(cx, "FORWARD-13", reply, 500) {
        let expected = format!("a text without `{ERROR_CODE}`");
        cx.check("FORWARD-13", reply).that(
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
    for pair in the_ten() {
        session.read(pair).await?;
    }

    for status in [401, 403, 404, 409, 500, 503] {
        plane.conduct(Conduct::Refuse(StatusCode::from_u16(status)?));
        for pair in the_ten() {
            let request = session
                .admin(pair)
                .remark(format!("the plane answers {status}"));
            check_failure(cx, &request.send().await?);
        }
    }

    plane.go_down().await;
    for pair in the_ten() {
        let reply = session
            .admin(pair)
            .remark("the plane is down")
            .send()
            .await?;
        check_failure(cx, &reply);
        cx.check("FORWARD-12", &reply).snapshot_status(pair.name());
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
    for pair in THE_EIGHT {
        let request = edge
            .admin(pair)
            .remark("the plane is down, beside local stores");
        check_failure(cx, &request.send().await?);
    }
    Ok(())
}
