//! What an edge asks of the control plane, and what it makes of the answers.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::{carries, plane_path};
use crate::harness::{Behaviour, Context, ControlPlane, Edge, Endpoint, Store, Timing};
use crate::requirements::ids::*;
use crate::scenarios::steps::{let_pass, with_seed};

scenarios! {
    "forward",
    reads_answer_with_what_the_plane_holds_now: [FORWARD_1, FORMAT_1],
    writes_are_made_at_the_plane: [FORWARD_1, FORMAT_1],
    a_slow_plane_is_waited_for: [FORWARD_1],
    filters_and_the_clamped_limit_reach_the_plane: [FORWARD_2],
    budget_rows_keep_their_costs: [FORWARD_3],
    the_unfiltered_revocation_list_has_no_revoked_key: [FORWARD_4, FORMAT_1],
    health_takes_only_its_authority_from_the_plane: [FORWARD_5, FORMAT_1],
    a_plane_counts_as_a_revocation_and_a_budget_store: [HEALTH_4],
    the_plane_comes_before_a_local_authority: [AUTHORITY_3],
}

const COST_KEYS: [&str; 3] = ["totalExposureCharged", "totalRealizedSpend", "seq"];
/// Changes meaning unless it is encoded once, and decoded once.
const AWKWARD: &str = "A b&c=d+e%20/é#?";
/// Far below any edge's time limit for a call.
const SLOW_ANSWER_MILLIS: u64 = 150;

/// Each filter of a list: its admin name, its name at the plane, and a value for it.
fn filters(list: Endpoint) -> &'static [(&'static str, &'static str, &'static str)] {
    match list {
        Endpoint::ToolReceipts => &[
            ("capability_id", "capabilityId", "some-capability"),
            ("tool_server", "toolServer", "some-server"),
            ("tool_name", "toolName", AWKWARD),
            ("decision", "decision", "deny"),
        ],
        Endpoint::ChildReceipts => &[
            ("session_id", "sessionId", "some-session"),
            ("parent_request_id", "parentRequestId", "some-parent"),
            ("request_id", "requestId", AWKWARD),
            ("operation_kind", "operationKind", "create_message"),
            ("terminal_state", "terminalState", "completed"),
        ],
        _ => &[("capability_id", "capabilityId", AWKWARD)],
    }
}

/// What the plane holds for a read, less the keys that FORWARD-3 judges.
fn plane_data(plane: &ControlPlane, endpoint: Endpoint, query: &[(&str, &str)]) -> Result<Value> {
    let query = query
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect();
    let mut data = plane
        .data()
        .read(plane_path(endpoint), &query)
        .context("not a read of the plane")?;
    let usages = data.get_mut("usages").and_then(Value::as_array_mut);
    for row in usages
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        row.retain(|key, _| !COST_KEYS.contains(&key.as_str()));
    }
    Ok(data)
}

fn check_the_token(cx: &Context, plane: &ControlPlane) {
    for call in plane.take_calls() {
        let subject = format!("{} {} at the control plane", call.method, call.path);
        cx.claim(
            FORWARD_1,
            &subject,
            call.has_token,
            "the control token as bearer",
            "another, or none",
        );
    }
}

async fn reads_answer_with_what_the_plane_holds_now(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    let reads = || [Endpoint::Authority].into_iter().chain(Endpoint::LISTS);

    plane.data().add_history("first");
    for endpoint in reads() {
        let reply = edge.send(endpoint).await?;
        carries(
            cx,
            FORWARD_1,
            &reply,
            "",
            &plane_data(&plane, endpoint, &[])?,
        );
        cx.snapshot(endpoint.name(), &reply);
    }

    plane.data().rotate();
    plane.data().add_history("second");
    for endpoint in reads() {
        let reply = edge
            .admin(endpoint)
            .remark("after a change at the plane")
            .send()
            .await?;
        carries(
            cx,
            FORWARD_1,
            &reply,
            "",
            &plane_data(&plane, endpoint, &[])?,
        );
    }

    for capability in ["first", "unheard-of"] {
        for list in [
            Endpoint::ToolReceipts,
            Endpoint::Budgets,
            Endpoint::Revocations,
        ] {
            let reply = edge
                .admin(list)
                .query("capability_id", capability)
                .send()
                .await?;
            carries(
                cx,
                FORWARD_1,
                &reply,
                "",
                &plane_data(&plane, list, &[("capabilityId", capability)])?,
            );
        }
    }
    cx.snapshot(
        "revocations_of_one",
        &edge.revocation_of("first").send().await?,
    );

    // More than a default page.
    (0..50).for_each(|number| plane.data().add_history(&format!("later-{number}")));
    for list in Endpoint::LISTS {
        let reply = edge.admin(list).query("limit", 200).send().await?;
        carries(
            cx,
            FORWARD_1,
            &reply,
            "",
            &plane_data(&plane, list, &[("limit", "200")])?,
        );
    }
    check_the_token(cx, &plane);
    Ok(())
}

async fn writes_are_made_at_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;

    let before = plane.data().authority();
    let rotation = edge.send(Endpoint::Rotate).await?;
    let after = plane.data().authority();
    let generations = after["generation"]
        .as_u64()
        .zip(before["generation"].as_u64());
    let rotations = generations.map(|(after, before)| after - before);
    cx.check(FORWARD_1, &rotation)
        .status(200)
        .equal("rotations at the plane", rotations, 1);
    carries(cx, FORWARD_1, &rotation, "", &after);
    cx.snapshot("rotate", &rotation);

    plane.data().revoke("revoked-elsewhere");
    for (name, capability, is_new) in [
        ("revoke", AWKWARD, true),
        ("revoke_again", AWKWARD, false),
        ("revoke_after_another_edge", "revoked-elsewhere", false),
    ] {
        let reply = edge.revoke(capability).send().await?;
        cx.check(FORWARD_1, &reply)
            .field("/capabilityId", capability)
            .field("/revoked", true)
            .field("/newlyRevoked", is_new)
            .equal(
                "revoked at the plane",
                plane.data().is_revoked(capability),
                true,
            );
        cx.snapshot(name, &reply);
    }
    check_the_token(cx, &plane);
    Ok(())
}

async fn a_slow_plane_is_waited_for(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    edge.set_up(Endpoint::Authority).await?;

    plane.behaviour(Behaviour::Stall);
    let catch_up = async {
        let_pass(SLOW_ANSWER_MILLIS).await;
        plane.data().rotate();
        plane.behaviour(Behaviour::Serve);
    };
    let read = edge
        .admin(Endpoint::Authority)
        .remark("while the plane is slow");
    let (reply, ()) = tokio::join!(read.send(), catch_up);
    carries(cx, FORWARD_1, &reply?, "", &plane.data().authority());
    Ok(())
}

async fn filters_and_the_clamped_limit_reach_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    for list in Endpoint::LISTS {
        let all = filters(list);
        let (name, plane_name, _) = all[0];
        let ask =
            |filters, limit, clamped| check_query(&edge, &plane, list, filters, limit, clamped);
        for filter in all.chunks(1) {
            ask(filter, None, 50).await?;
        }
        let empty = [(name, plane_name, "")];
        check_query(&edge, &plane, list, &empty, None, 50).await?;
        ask(all, Some(7), 7).await?;
        ask(all, Some(100_000), 200).await?;
        ask(&[], None, 50).await?;
        for (limit, clamped) in [(0, 1), (1, 1), (200, 200), (201, 200)] {
            ask(&[], Some(limit), clamped).await?;
        }
    }
    Ok(())
}

/// The plane gets these filters and this limit, and no other filter.
async fn check_query(
    edge: &Edge,
    plane: &ControlPlane,
    list: Endpoint,
    given: &[(&str, &str, &str)],
    limit: Option<u32>,
    clamped: u32,
) -> Result<()> {
    let mut request = edge.admin(list);
    let mut expected = BTreeMap::from([("limit".to_owned(), clamped.to_string())]);
    for (name, plane_name, value) in given {
        request = request.query(name, value);
        expected.insert(plane_name.to_string(), value.to_string());
    }
    if let Some(limit) = limit {
        request = request.query("limit", limit);
    }
    plane.take_calls();
    let reply = request.send().await?;

    let is_known =
        |key: &str| key == "limit" || filters(list).iter().any(|(_, name, _)| *name == key);
    let calls = plane
        .take_calls()
        .into_iter()
        .filter(|call| call.is(&Method::GET, plane_path(list)));
    let mut queries: Vec<_> = calls.map(|call| call.query).collect();
    queries
        .iter_mut()
        .for_each(|query| query.retain(|key, _| is_known(key)));
    edge.cx().check(FORWARD_2, &reply).status(200).that(
        &format!("the query of GET {}", plane_path(list)),
        queries.contains(&expected),
        &json!([expected]).to_string(),
        &json!(queries).to_string(),
    );
    Ok(())
}

async fn budget_rows_keep_their_costs(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    // Listed in this order. Zero is a value too, and the last does not fit a double.
    let costs = [
        json!({"totalExposureCharged": 70, "totalRealizedSpend": 30, "seq": 4}),
        json!({"totalExposureCharged": 0, "totalRealizedSpend": 0, "seq": 0}),
        json!({"totalExposureCharged": 5}),
        json!({"totalExposureCharged": 6, "seq": 9}),
        json!({"totalExposureCharged": (1_u64 << 53) + 1, "totalRealizedSpend": 2}),
    ];
    for (index, cost) in costs.iter().enumerate().rev() {
        let mut row = cost.clone();
        row["capabilityId"] = "priced".into();
        row["grantIndex"] = index.into();
        row["invocationCount"] = 1.into();
        row["updatedAt"] = 1_800_000_000.into();
        plane.data().usages.push(row);
    }

    for request in [
        edge.admin(Endpoint::Budgets),
        edge.admin(Endpoint::Budgets)
            .query("capability_id", "priced"),
    ] {
        carries(
            cx,
            FORWARD_3,
            &request.send().await?,
            "/usages",
            &json!(costs),
        );
    }
    Ok(())
}

async fn the_unfiltered_revocation_list_has_no_revoked_key(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;

    let empty = edge.send(Endpoint::Revocations).await?;
    cx.check(FORWARD_4, &empty).absent("/revoked");
    cx.snapshot("empty", &empty);

    plane.data().revoke("some-capability");
    for request in [
        edge.admin(Endpoint::Revocations),
        edge.admin(Endpoint::Revocations).query("limit", 1),
    ] {
        cx.check(FORWARD_4, &request.send().await?)
            .absent("/revoked");
    }
    Ok(())
}

async fn health_takes_only_its_authority_from_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane
        .edge()
        .store(Store::Sessions)
        .timing(Timing::DrainGrace, 4321)
        .start()
        .await?;

    let fresh = edge.send(Endpoint::Health).await?;
    carries(
        cx,
        FORWARD_5,
        &fresh,
        "/authority",
        &plane.data().authority(),
    );
    cx.snapshot("fresh", &fresh);

    for _ in 0..2 {
        edge.open_session().await?;
    }
    edge.open_session()
        .await?
        .set_up(Endpoint::Shutdown)
        .await?;
    plane.data().rotate();
    let health = edge
        .admin(Endpoint::Health)
        .remark("after a rotation at the plane")
        .send()
        .await?;
    let local = json!({
        "sessions": {"activeCount": 2, "terminalCount": 1, "drainGraceMillis": 4321},
        "stores": {
            "sessionTombstonesConfigured": true, "receiptsConfigured": false,
            "authorityDbConfigured": false, "authoritySeedConfigured": false,
        },
    });
    carries(
        cx,
        FORWARD_5,
        &health,
        "/authority",
        &plane.data().authority(),
    );
    carries(cx, FORWARD_5, &health, "", &local);
    Ok(())
}

async fn a_plane_counts_as_a_revocation_and_a_budget_store(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let health = plane.edge().start().await?.send(Endpoint::Health).await?;
    cx.check(HEALTH_4, &health)
        .field("/stores/revocationsConfigured", true)
        .field("/stores/budgetsConfigured", true);
    Ok(())
}

async fn the_plane_comes_before_a_local_authority(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    for (store, launch) in [
        (Store::Authority, plane.edge().store(Store::Authority)),
        (Store::Seed, with_seed(plane.edge())?),
    ] {
        let edge = launch.start().await?;
        let reply = edge
            .admin(Endpoint::Authority)
            .remark(format!("beside {}", store.flag()))
            .send()
            .await?;
        carries(cx, AUTHORITY_3, &reply, "", &plane.data().authority());
    }
    Ok(())
}
