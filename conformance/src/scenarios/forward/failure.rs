//! An edge that has no token for its control plane, or no plane that works.

use reqwest::StatusCode;

use super::{start_forwarding, tombstone_of_a_local_run};
use crate::harness::Behaviour;
use crate::scenarios::gate_situations::check_gate;
use crate::scenarios::prelude::*;
use crate::scenarios::route::check_bare_text;

scenarios! {
    "forward",
    /// Start an edge with `--control-url` and no `--control-token`, without local stores and with them.
    /// Each route that consults the plane and names no session must be a 409, with the bare text that asks for the token.
    without_a_token_the_eight_are_a_conflict in FORWARDED: [FORWARD_9, ROUTE_3, FORMAT_2],
    /// Leave two tombstones in a session file, one with no capability. Restart with `--control-url` and no `--control-token`.
    /// The session list, the metrics, drain and shutdown must be a 200, and the trust routes a 409. The gate must still come first.
    without_a_token_only_the_other_four_work in FORWARDED (Once): [FORWARD_9, FORWARD_10, ROUTE_3, FORMAT_2, GATE_1, GATE_2, GATE_7],
    /// With an idle, a streaming, a busy and a draining session, ask for the session list and the metrics, drain, and shut down, twice.
    /// Each must be a 200, with no call to the plane.
    the_other_four_never_call_the_plane in FORWARDED: [FORWARD_10],
    /// Use each route that consults the plane once. Then have the plane answer with eight statuses from 400 to 503.
    /// Each route must be a 500 in plain text with no error code, and a 200 once the plane recovers.
    /// Take the plane down. Each must be a 500 again, the gate must still come first, and the other four must work.
    a_plane_that_refuses_or_goes_down_fails_the_ten in FORWARDED: [FORWARD_1, FORWARD_10, FORWARD_12, FORWARD_13, GATE_1, GATE_2, GATE_7],
    /// Start an edge with local stores beside a plane, and take the plane down.
    /// Each route that consults it and names no session must be a 500 in plain text with no error code.
    local_stores_do_not_stand_in_for_a_plane_that_is_down in FORWARDED (Once): [FORWARD_12, FORWARD_13],
}

const NO_TOKEN: &str =
    "remote trust admin requires --control-token when --control-url is configured";
const ERROR_CODE: &str = "urn:chio:error:";

/// Of the ten that consult the plane, those that name no session, and those that do.
const THE_EIGHT: [Endpoint; 8] = [
    Health,
    Authority,
    Rotate,
    ToolReceipts,
    ChildReceipts,
    Budgets,
    Revocations,
    Revoke,
];
const THE_TRUST_PAIRS: [Endpoint; 2] = [Trust, RevokeTrust];
const THE_OTHER_FOUR: [Endpoint; 4] = [Sessions, Metrics, Drain, Shutdown];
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
    let plane = cx.control_plane()?;
    let edge = plane.edge().without("--control-token").start().await?;
    for endpoint in THE_EIGHT {
        let reply = edge.send(endpoint).await?;
        check_half_configured(cx, &reply);
        cx.check(FORMAT_2, &reply).snapshot(endpoint.name());
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("beside local stores");
    let launch = with_stores(plane.edge(), &LOCAL_STORES);
    let edge = launch.without("--control-token").start().await?;
    for request in THE_EIGHT
        .map(|it| edge.admin(it))
        .into_iter()
        .chain(filtered_lists(&edge))
    {
        check_half_configured(cx, &request.send().await?);
    }
    Ok(())
}

fn filtered_lists(edge: &Edge) -> [Request; 4] {
    let filtered = |list| {
        edge.admin(list)
            .query("capability_id", "x")
            .query("session_id", "x")
    };
    Endpoint::LISTS.map(|list| filtered(list).query("limit", 1))
}

async fn without_a_token_only_the_other_four_work(cx: &Context) -> Result<()> {
    let plane = cx.control_plane()?;
    let local = cx.edge_without_stores().store(Store::Sessions);
    let ungranted = local.clone().policy(Policy::with_sampling());
    let holds_nothing = tombstone_of_a_local_run(&ungranted.start().await?).await?;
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
        let request = holds_nothing.on(&edge).admin(endpoint);
        check_half_configured(
            cx,
            &request
                .remark("a session with no capability")
                .send()
                .await?,
        );
    }

    cx.step("without --control-token");
    for endpoint in Endpoint::ALL {
        check_gate(cx, &session.admin(endpoint)).await?;
    }
    Ok(())
}

async fn the_other_four_never_call_the_plane(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it.timing(DrainGrace, NEVER)).await?;
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        plane.take_calls();
        // The second round is on an ended session. A call's end may reach the plane at any time.
        for endpoint in [THE_OTHER_FOUR, THE_OTHER_FOUR].concat() {
            let reply = held.session.send(endpoint).await?;
            // A further round trip gives a call that the edge did not wait for time to arrive.
            edge.admin(endpoint).anonymous().send().await?;
            let mut calls = plane.take_calls();
            calls.retain(|call| !call.is(&Method::POST, "/v1/receipts/tools"));
            let calls: Vec<_> = calls
                .iter()
                .map(|call| format!("{} {}", call.method, call.path))
                .collect();
            cx.check(FORWARD_10, &reply)
                .status(200)
                .equal("calls to the plane", calls, [""; 0]);
        }
        held.release().await?;
    }
    Ok(())
}

fn check_failure(cx: &Context, reply: &Reply) {
    let content_type = reply.header("content-type").unwrap_or_default();
    let is_plain = reply.media_type() == "text/plain" && !reply.json.is_object();
    let actual = format!("{content_type}: {}", reply.text);
    cx.check(FORWARD_12, reply)
        .status(500)
        .that("body", is_plain, "plain text", &actual);
    if has_status_or_blocks(cx, FORWARD_13, reply, 500) {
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
    let (plane, switch) = cx.control_plane_with_switch()?;
    let launch = plane.edge().store(Store::Sessions);
    let edge = launch.timing(DrainGrace, NEVER).start().await?;
    let [session, unread, ended] = open_sessions(&edge).await?;
    ended.set_up(Shutdown).await?;
    let the_ten = || THE_EIGHT.into_iter().chain(THE_TRUST_PAIRS);
    let mut requests: Vec<_> = the_ten().map(|endpoint| session.admin(endpoint)).collect();
    requests.extend(filtered_lists(&edge));
    requests.extend([
        edge.revocation_of("never-issued"),
        edge.revoke("first-asked-now"),
    ]);
    requests.extend(THE_TRUST_PAIRS.map(|it| ended.admin(it).remark("an ended session")));
    requests.push(
        unread
            .admin(Trust)
            .remark("a session that was not read before"),
    );
    // Each works at first, which also gives the edge an old answer to fall back on.
    for endpoint in the_ten() {
        session.set_up(endpoint).await?;
    }

    for status in [400, 401, 403, 404, 409, 429, 500, 503] {
        cx.step(format!("the plane answers {status}"));
        plane.behave(Behaviour::Refuse(StatusCode::from_u16(status)?));
        for request in &requests {
            check_failure(cx, &request.send().await?);
        }
    }

    cx.step("the plane has recovered");
    plane.behave(Behaviour::Serve);
    for endpoint in the_ten() {
        // An edge may leave a failing plane alone for a moment.
        let reply = session.admin(endpoint).poll(|reply| reply.is(200)).await?;
        cx.check(FORWARD_1, &reply).status(200);
    }

    cx.step("the plane is down");
    switch.turn_off().await;
    for endpoint in the_ten() {
        cx.check(FORWARD_12, &session.send(endpoint).await?)
            .snapshot_status(endpoint.name());
    }
    for request in &requests {
        check_failure(cx, &request.send().await?);
        check_gate(cx, request).await?;
    }
    for endpoint in THE_OTHER_FOUR {
        cx.check(FORWARD_10, &session.send(endpoint).await?)
            .status(200);
    }
    cx.check(FORWARD_10, &edge.send(Sessions).await?)
        .field("/activeCount", 1)
        .field("/terminalCount", 2);
    Ok(())
}

async fn local_stores_do_not_stand_in_for_a_plane_that_is_down(cx: &Context) -> Result<()> {
    let (plane, switch) = cx.control_plane_with_switch()?;
    let launch = with_stores(plane.edge(), &LOCAL_STORES);
    let edge = launch.start().await?;

    switch.turn_off().await;
    for endpoint in THE_EIGHT {
        let request = edge
            .admin(endpoint)
            .remark("the plane is down, beside local stores");
        check_failure(cx, &request.send().await?);
    }
    Ok(())
}
