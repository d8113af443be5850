//! What an edge makes of the control plane's answers.

use super::{AWKWARD, carries, plane_path, start_forwarding};
use crate::harness::{Behaviour, ControlPlane};
use crate::scenarios::prelude::*;
use crate::scenarios::revoke::check_flags;

scenarios! {
    "forward",
    /// Read the authority and the four lists, whole and filtered. Each must hold what the control plane does.
    /// Repeat after a change at the plane, after a call, with more than a page there, and after a restart.
    /// Every call to the plane must bear the control token.
    reads_answer_with_what_the_plane_holds_now in FORWARDED (EachChild): [FORWARD_1, FORMAT_1],
    /// Rotate. The plane must have rotated once, and the reply must hold its new authority.
    /// Revoke an id that needs escaping, twice, and one that the plane has already. Only the first may be new, and the plane must hold both.
    writes_are_made_at_the_plane in FORWARDED: [FORWARD_1, FORMAT_1],
    /// Fill every local store, and restart on the same files with a control plane.
    /// Reads, a revocation, a rotation, health and the trust read must all go by the plane, and not by the local rows.
    local_stores_are_passed_over in FORWARDED (Once): [FORWARD_1, FORWARD_5, FORWARD_6],
    /// Have the plane hold a read of the authority for 600 ms, and rotate meanwhile. The reply must have the new key.
    a_slow_plane_is_waited_for in FORWARDED: [FORWARD_1],
    /// Put budget rows at the plane with and without costs and `seq`, some 0 and one too large for a double.
    /// The list must keep each value, whole and filtered.
    budget_rows_keep_their_costs in FORWARDED: [FORWARD_3],
    /// Read the forwarded revocations with no filter: empty, with a row, and with a limit. There must be no key `revoked`.
    the_unfiltered_revocation_list_has_no_revoked_key in FORWARDED: [FORWARD_4, FORMAT_1],
    /// Read health. Open three sessions and end one, rotate at the plane, and read it again.
    /// Its `authority` must be the plane's each time, and its sessions and stores the edge's own.
    health_takes_only_its_authority_from_the_plane in FORWARDED: [FORWARD_5, FORMAT_1],
    /// With a control plane and no store, health must say that revocations and budgets are configured.
    /// With local stores beside the plane, it must show just those that were given.
    a_plane_counts_as_a_revocation_and_a_budget_store in FORWARDED (Once): [HEALTH_3, HEALTH_4],
    /// Have the plane add a key of its own to each body and each row. Every forwarded reply must hold it, in the same places.
    keys_that_the_edge_does_not_know_are_passed_on in FORWARDED: [FORWARD_16],
    /// Start an edge with a control plane beside a database, and one beside a seed file. The authority must be the plane's.
    the_plane_comes_before_a_local_authority in FORWARDED (Once): [AUTHORITY_3],
}

const COST_KEYS: [&str; 3] = ["totalExposureCharged", "totalRealizedSpend", "seq"];
/// Far below any edge's time limit for a call.
const SLOW_ANSWER_MILLIS: u64 = 600;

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
            &format!("Authorization: {}", json!(call.authorization)),
        );
    }
}

/// Claims that a read, with this filter and limit, answers with what the plane holds now.
async fn check_read(
    edge: &Edge,
    plane: &ControlPlane,
    read: Endpoint,
    capability: Option<&str>,
    limit: Option<&str>,
) -> Result<Reply> {
    let (mut request, mut query) = (edge.admin(read), Vec::new());
    for (key, at_the_plane, value) in [
        ("capability_id", "capabilityId", capability),
        ("limit", "limit", limit),
    ] {
        if let Some(value) = value {
            request = request.query(key, value);
            query.push((at_the_plane, value));
        }
    }
    let reply = request.send().await?;
    carries(
        edge.cx(),
        FORWARD_1,
        &reply,
        "",
        &plane_data(plane, read, &query)?,
    );
    Ok(reply)
}

async fn reads_answer_with_what_the_plane_holds_now(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it.store(Store::Sessions)).await?;
    let reads = || [Authority].into_iter().chain(Endpoint::LISTS);
    let check_every_read = async |edge: &Edge| {
        for read in reads() {
            check_read(edge, &plane, read, None, None).await?;
        }
        for list in [ToolReceipts, Budgets, Revocations] {
            for capability in ["first", "second", "unheard-of"] {
                check_read(edge, &plane, list, Some(capability), None).await?;
            }
        }
        anyhow::Ok(())
    };

    plane.data().add_history("first");
    for read in reads() {
        cx.snapshot(
            read.name(),
            &check_read(&edge, &plane, read, None, None).await?,
        );
    }
    cx.snapshot(
        "revocations_of_one",
        &edge.revocation_of("first").send().await?,
    );
    check_every_read(&edge).await?;

    cx.step("after a change at the plane");
    plane.data().rotate();
    plane.data().add_history("second");
    check_every_read(&edge).await?;

    cx.step("after a call on this edge");
    edge.open_session().await?.use_tool("sample").await?;
    edge.admin(ToolReceipts)
        .poll(|list| list.rows("/receipts").len() > 2)
        .await?;
    check_every_read(&edge).await?;

    cx.step("with more than a default page at the plane");
    plane.data().rotate();
    (0..50).for_each(|number| plane.data().add_history(&format!("later-{number}")));
    check_every_read(&edge).await?;
    for list in Endpoint::LISTS {
        check_read(&edge, &plane, list, None, Some("200")).await?;
    }
    if !cx.is_brief() {
        cx.step("after a restart, and a rotation at the plane");
        let edge = edge.restart().await?;
        plane.data().rotate();
        check_every_read(&edge).await?;
    }
    check_the_token(cx, &plane);
    Ok(())
}

async fn writes_are_made_at_the_plane(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;

    let before = plane.data().authority();
    let rotation = edge.send(Rotate).await?;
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

async fn local_stores_are_passed_over(cx: &Context) -> Result<()> {
    let stores = [
        Store::Sessions,
        Store::Receipts,
        Store::Authority,
        Store::Revocations,
        Store::Budgets,
    ];
    let local = with_stores(cx.edge_without_stores(), &stores);
    let edge = local.start().await?;
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    let [revoked_locally, _] = session.capability_ids().await?;
    session.set_up(RevokeTrust).await?;
    session.set_up(Shutdown).await?;
    edge.stop().await?;

    let plane = cx.control_plane()?;
    let edge = local.forwarding_to(&plane).start().await?;
    cx.step("beside local stores with rows of their own");
    check_read(&edge, &plane, Revocations, Some(&revoked_locally), None).await?;
    check_flags(FORWARD_6, cx, &session.on(&edge).send(Trust).await?, &[]);
    cx.check(FORWARD_1, &edge.revoke(&revoked_locally).send().await?)
        .field("/newlyRevoked", true)
        .equal(
            "revoked at the plane",
            plane.data().is_revoked(&revoked_locally),
            true,
        );
    let rotation = edge.send(Rotate).await?;
    let authority = plane.data().authority();
    carries(cx, FORWARD_1, &rotation, "", &authority);
    carries(
        cx,
        FORWARD_5,
        &edge.send(Health).await?,
        "/authority",
        &authority,
    );
    // An edge may send its old receipts on, so the plane's lists are narrowed to rows that stay put.
    plane.data().add_history("first");
    for list in [ToolReceipts, Budgets, Revocations] {
        check_read(&edge, &plane, list, Some("first"), None).await?;
    }
    check_read(&edge, &plane, Revocations, None, None).await?;
    let children = edge
        .admin(ChildReceipts)
        .query("session_id", "another-session");
    cx.check(FORWARD_1, &children.send().await?)
        .rows("/receipts", 1);
    Ok(())
}

async fn a_slow_plane_is_waited_for(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    edge.set_up(Authority).await?;

    plane.behave(Behaviour::Stall);
    let catch_up = async {
        let_pass(SLOW_ANSWER_MILLIS).await;
        plane.data().rotate();
        plane.behave(Behaviour::Serve);
    };
    let read = edge.admin(Authority).remark("while the plane is slow");
    let (reply, ()) = tokio::join!(read.send(), catch_up);
    carries(cx, FORWARD_1, &reply?, "", &plane.data().authority());
    Ok(())
}

async fn budget_rows_keep_their_costs(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    // Zero is a value too, and the last does not fit a double.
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
        edge.admin(Budgets),
        edge.admin(Budgets).query("capability_id", "priced"),
    ] {
        let reply = request.send().await?;
        cx.check(FORWARD_3, &reply).rows("/usages", costs.len());
        for row in reply.each_row("/usages") {
            let cost = costs.get(row.number("/grantIndex")? as usize);
            carries(
                cx,
                FORWARD_3,
                &row,
                "",
                cost.context("a budget row has a grantIndex of its own")?,
            );
        }
    }
    Ok(())
}

async fn the_unfiltered_revocation_list_has_no_revoked_key(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;

    let empty = edge.send(Revocations).await?;
    cx.check(FORWARD_4, &empty).absent("/revoked");
    cx.snapshot("empty", &empty);

    plane.data().revoke("some-capability");
    for request in [
        edge.admin(Revocations),
        edge.admin(Revocations).query("limit", 1),
    ] {
        cx.check(FORWARD_4, &request.send().await?)
            .absent("/revoked");
    }
    Ok(())
}

async fn health_takes_only_its_authority_from_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane()?;
    let edge = plane
        .edge()
        .store(Store::Sessions)
        .timing(DrainGrace, 4321)
        .start()
        .await?;

    let fresh = edge.send(Health).await?;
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
    edge.open_session().await?.set_up(Shutdown).await?;
    plane.data().rotate();
    let health = edge
        .admin(Health)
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
    let plane = cx.control_plane()?;
    let health = plane.edge().start().await?.send(Health).await?;
    cx.check(HEALTH_4, &health)
        .field("/stores/revocationsConfigured", true)
        .field("/stores/budgetsConfigured", true);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("beside local stores");
    let edge = with_stores(plane.edge(), &[Store::Receipts, Store::Authority])
        .start()
        .await?;
    cx.check(HEALTH_3, &edge.send(Health).await?)
        .field("/stores/receiptsConfigured", true)
        .field("/stores/authorityDbConfigured", true)
        .field("/stores/sessionTombstonesConfigured", false);
    Ok(())
}

async fn keys_that_the_edge_does_not_know_are_passed_on(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    let novelty = json!({"list": [1, "two", null], "snake_case": true});
    plane.data().add_history("first");
    plane.data().novelty = Some(("newAtThePlane", novelty.clone()));

    let mut bodies = vec![edge.send(Health).await?.part("/authority")];
    for endpoint in [Authority, Rotate, Revoke]
        .into_iter()
        .chain(Endpoint::LISTS)
    {
        bodies.push(edge.send(endpoint).await?);
    }
    for list in [ToolReceipts, Budgets, Revocations] {
        bodies.push(
            edge.admin(list)
                .query("capability_id", "first")
                .send()
                .await?,
        );
    }
    for body in bodies {
        let rows = ["/usages", "/revocations", "/receipts"]
            .map(|it| body.each_row(it))
            .concat();
        for part in rows.iter().chain([&body]) {
            cx.check(FORWARD_16, part)
                .includes("/newAtThePlane", &novelty);
        }
    }
    Ok(())
}

async fn the_plane_comes_before_a_local_authority(cx: &Context) -> Result<()> {
    let plane = cx.control_plane()?;
    for (store, launch) in [
        (Store::Authority, plane.edge().store(Store::Authority)),
        (Store::Seed, with_seed(plane.edge())?),
    ] {
        let edge = launch.start().await?;
        let reply = edge
            .admin(Authority)
            .remark(format!("beside {}", store.flag()))
            .send()
            .await?;
        carries(cx, AUTHORITY_3, &reply, "", &plane.data().authority());
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}
