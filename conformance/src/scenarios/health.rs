//! HEALTH: the edge's report of its own configuration.

use anyhow::Result;
use serde_json::Value;

use super::steps::{Ended, NEVER, ended_sessions, open_sessions, with_seed};
use crate::harness::{Context, Edge, Endpoint, SERVER_ID, Shape, Store, Timing, wait_until};
use crate::requirements::ids::*;

scenarios! {
    "health",
    a_fresh_edge_reports_its_defaults: [HEALTH_1, HEALTH_2, HEALTH_7, HEALTH_8, HEALTH_10, FORMAT_1],
    a_lone_auth_token_counts_as_an_admin_token: [HEALTH_7, HEALTH_8],
    the_server_block_follows_its_flags: [HEALTH_2],
    a_shared_owner_reports_its_stats: [HEALTH_2, FORMAT_1],
    each_store_flag_shows: [HEALTH_3, HEALTH_4],
    a_broken_receipt_file_does_not_show: [HEALTH_5],
    a_broken_authority_fails_the_whole_route: [HEALTH_6],
    sessions_are_counted: [HEALTH_9],
    every_way_to_end_is_counted: [HEALTH_9],
    each_timing_variable_is_reported: [HEALTH_11],
    the_timing_variables_take_effect: [HEALTH_11],
    a_slowed_reaper_leaves_a_deadline_alone: [HEALTH_11],
    the_authority_block_is_the_authority_route: [HEALTH_12],
}

/// Each timing with its key and its default.
const TIMINGS: [(Timing, &str, u64); 4] = [
    (Timing::IdleExpiry, "/sessions/idleExpiryMillis", 900_000),
    (Timing::DrainGrace, "/sessions/drainGraceMillis", 5000),
    (
        Timing::ReaperInterval,
        "/sessions/reaperIntervalMillis",
        250,
    ),
    (
        Timing::TombstoneRetention,
        "/sessions/tombstoneRetentionMillis",
        1_800_000,
    ),
];

async fn a_fresh_edge_reports_its_defaults(cx: &Context) -> Result<()> {
    for (name, launch) in [
        ("every_store", cx.edge()),
        ("no_store", cx.edge_without_stores()),
    ] {
        let health = launch
            .start()
            .await?
            .admin(Endpoint::Health)
            .remark(name.replace('_', " "))
            .send()
            .await?;
        let blocks = [
            "server",
            "auth",
            "controlPlane",
            "stores",
            "sessions",
            "authority",
            "federation",
            "oauth",
        ];
        cx.check(HEALTH_1, &health)
            .field("/ok", true)
            .keys("", &blocks.map(|key| (key, Shape::Object)));
        let health = health.require(200)?;
        cx.check(HEALTH_2, &health)
            .field("/server/serverId", SERVER_ID)
            .field("/server/serverName", SERVER_ID)
            .shape("/server/serverVersion", Shape::Text)
            .field("/server/sharedHostedOwner", false)
            .field("/server/sharedHostedOwnerStats", Value::Null);
        cx.check(HEALTH_7, &health)
            .field("/auth/adminTokenConfigured", true);
        cx.check(HEALTH_8, &health)
            .field("/auth/mode", "static_bearer");
        for (_, pointer, default) in TIMINGS {
            cx.check(HEALTH_10, &health).field(pointer, default);
        }
        cx.snapshot(name, &health);
    }
    Ok(())
}

async fn a_lone_auth_token_counts_as_an_admin_token(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_stores()
        .without("--admin-token")
        .start()
        .await?;
    let health = edge
        .admin(Endpoint::Health)
        .bearer(cx.mcp_token())
        .remark("--auth-token alone")
        .set_up()
        .await?;
    cx.check(HEALTH_7, &health)
        .field("/auth/adminTokenConfigured", true);
    cx.check(HEALTH_8, &health)
        .field("/auth/mode", "static_bearer");
    Ok(())
}

async fn the_server_block_follows_its_flags(cx: &Context) -> Result<()> {
    let renamed = cx.edge_without_stores().flag("--server-id", "another-id");
    let health = renamed
        .start()
        .await?
        .admin(Endpoint::Health)
        .remark("--server-id another-id")
        .set_up()
        .await?;
    cx.check(HEALTH_2, &health)
        .field("/server/serverId", "another-id")
        .field("/server/serverName", "another-id");

    let named = cx
        .edge_without_stores()
        .flag("--server-name", "A Name")
        .flag("--server-version", "9.8.7");
    let health = named
        .start()
        .await?
        .admin(Endpoint::Health)
        .remark("with a name and a version")
        .set_up()
        .await?;
    cx.check(HEALTH_2, &health)
        .field("/server/serverId", SERVER_ID)
        .field("/server/serverName", "A Name")
        .field("/server/serverVersion", "9.8.7");
    Ok(())
}

async fn a_shared_owner_reports_its_stats(cx: &Context) -> Result<()> {
    let edge = cx.edge().switch("--shared-hosted-owner").start().await?;
    let request = edge.admin(Endpoint::Health).remark("--shared-hosted-owner");
    cx.check(HEALTH_2, &request.set_up().await?)
        .field("/server/sharedHostedOwner", true);

    let session = edge.open_session().await?;
    let health = request.remark("one session").set_up().await?;
    cx.check(HEALTH_2, &health)
        .shape("/server/sharedHostedOwnerStats", Shape::Object);
    cx.snapshot("health", &health);
    cx.snapshot("trust", &session.trust_at_rest().await?);
    Ok(())
}

async fn each_store_flag_shows(cx: &Context) -> Result<()> {
    let keys = [
        (Store::Receipts, HEALTH_3, "receiptsConfigured"),
        (Store::Authority, HEALTH_3, "authorityDbConfigured"),
        (Store::Seed, HEALTH_3, "authoritySeedConfigured"),
        (Store::Sessions, HEALTH_3, "sessionTombstonesConfigured"),
        (Store::Revocations, HEALTH_4, "revocationsConfigured"),
        (Store::Budgets, HEALTH_4, "budgetsConfigured"),
    ];
    let mut sets = vec![
        vec![],
        vec![Store::Authority, Store::Seed],
        vec![Store::Revocations, Store::Budgets],
    ];
    sets.extend(keys.map(|(store, ..)| vec![store]));
    for given in sets {
        let launch = given
            .iter()
            .fold(cx.edge_without_stores(), |launch, store| {
                launch.store(*store)
            });
        let flags: Vec<_> = given.iter().map(|store| store.flag()).collect();
        let remark = format!("admission off, store flags: [{}]", flags.join(" "));
        let health = launch
            .start()
            .await?
            .admin(Endpoint::Health)
            .remark(remark)
            .set_up()
            .await?;
        for (store, id, key) in keys {
            // What `--session-db` holds with admission off is left open.
            if id == HEALTH_3 || !given.contains(&Store::Sessions) {
                cx.check(id, &health)
                    .field(&format!("/stores/{key}"), given.contains(&store));
            }
        }
    }

    let health = cx
        .edge_without_authority()
        .start()
        .await?
        .admin(Endpoint::Health)
        .remark("--session-db --receipt-db")
        .set_up()
        .await?;
    for (store, id, key) in keys {
        cx.check(id, &health).field(
            &format!("/stores/{key}"),
            !matches!(store, Store::Authority | Store::Seed),
        );
    }
    Ok(())
}

fn overwrite_with_junk(edge: &Edge, store: Store) -> Result<()> {
    let launch = edge.launch();
    launch.write(launch.path(store), &"junk ".repeat(1000))?;
    Ok(())
}

async fn a_broken_receipt_file_does_not_show(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let before = edge.set_up(Endpoint::Health).await?;
    overwrite_with_junk(&edge, Store::Receipts)?;
    let after = edge
        .admin(Endpoint::Health)
        .remark("junk in the receipt file")
        .send()
        .await?;
    cx.check(HEALTH_5, &after)
        .shape("/stores", Shape::Object)
        .field("/stores", before.at("/stores"));
    Ok(())
}

async fn a_broken_authority_fails_the_whole_route(cx: &Context) -> Result<()> {
    let edge = with_seed(cx.edge_without_stores())?.start().await?;
    edge.set_up(Endpoint::Health).await?;
    overwrite_with_junk(&edge, Store::Seed)?;
    let health = edge
        .admin(Endpoint::Health)
        .remark("junk in the seed file")
        .send()
        .await?;
    cx.check(HEALTH_6, &health)
        .status(500)
        .snapshot_status("refusal");
    Ok(())
}

async fn sessions_are_counted(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let check_counts = async |when: &str, active: u64, terminal: u64| {
        let health = edge.admin(Endpoint::Health).remark(when).set_up().await?;
        cx.check(HEALTH_9, &health)
            .field("/sessions/activeCount", active)
            .field("/sessions/terminalCount", terminal);
        anyhow::Ok(())
    };
    check_counts("no session yet", 0, 0).await?;
    let [deleted, drained, closed] = open_sessions(&edge).await?;
    check_counts("three opened", 3, 0).await?;
    deleted.delete().await?.require(204)?;
    check_counts("then one deleted", 2, 1).await?;
    drained.set_up(Endpoint::Drain).await?;
    check_counts("then one draining", 2, 1).await?;
    closed.set_up(Endpoint::Shutdown).await?;
    check_counts("then one shut down", 1, 2).await
}

async fn every_way_to_end_is_counted(cx: &Context) -> Result<()> {
    let ended = ended_sessions(cx).await?;
    for on_one_edge in ended.chunk_by(Ended::shares_an_edge_with) {
        let ways: Vec<_> = on_one_edge.iter().map(|ended| ended.how).collect();
        let request = on_one_edge[0].session.admin(Endpoint::Health);
        cx.check(HEALTH_9, &request.remark(ways.join(", ")).send().await?)
            .field("/sessions/activeCount", 0)
            .field("/sessions/terminalCount", ways.len());
    }
    Ok(())
}

async fn each_timing_variable_is_reported(cx: &Context) -> Result<()> {
    let unset = cx
        .edge_without_stores()
        .start()
        .await?
        .set_up(Endpoint::Health)
        .await?;
    for (set, ..) in TIMINGS {
        let edge = cx
            .edge_without_stores()
            .timing(set, 123_457)
            .start()
            .await?;
        let health = edge
            .admin(Endpoint::Health)
            .remark(format!("{}=123457", set.variable()))
            .set_up()
            .await?;
        for (timing, pointer, _) in TIMINGS {
            let expected = if timing == set {
                &Value::from(123_457)
            } else {
                unset.at(pointer)
            };
            cx.check(HEALTH_11, &health).field(pointer, expected);
        }
    }
    Ok(())
}

async fn the_timing_variables_take_effect(cx: &Context) -> Result<()> {
    let short = |timing| cx.edge_without_authority().timing(timing, 100);
    let idle = short(Timing::IdleExpiry)
        .start()
        .await?
        .mcp_client()
        .initialize()
        .await?;
    let drained = short(Timing::DrainGrace)
        .start()
        .await?
        .open_session()
        .await?;
    drained.set_up(Endpoint::Drain).await?;
    let closed = short(Timing::TombstoneRetention)
        .start()
        .await?
        .open_session()
        .await?;
    closed.set_up(Endpoint::Shutdown).await?;

    for (session, timing, count) in [
        (idle, Timing::IdleExpiry, "/sessions/activeCount"),
        (drained, Timing::DrainGrace, "/sessions/activeCount"),
        (
            closed,
            Timing::TombstoneRetention,
            "/sessions/terminalCount",
        ),
    ] {
        let request = session
            .admin(Endpoint::Health)
            .remark(format!("{}=100, well after that time", timing.variable()));
        cx.check(
            HEALTH_11,
            &request.poll(|health| health.at(count) == 0).await?,
        )
        .field(count, 0);
    }

    // Waiting shows that a timing is short, not that it is right.
    let launch = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, NEVER)
        .timing(Timing::IdleExpiry, NEVER / 2);
    let session = launch.start().await?.open_session().await?;
    for (endpoint, deadline, millis) in [
        (Endpoint::Trust, "/lifecycle/idleExpiresAt", NEVER / 2),
        (Endpoint::Drain, "/lifecycle/drainDeadlineAt", NEVER),
    ] {
        let reply = session.set_up(endpoint).await?;
        let set = reply.number("/lifecycle/lastSeenAt")? + millis;
        let is_near = |at: Option<&Value>| {
            at.and_then(Value::as_u64)
                .is_some_and(|at| at.abs_diff(set) < 60_000)
        };
        cx.check(HEALTH_11, &reply).field_that(
            deadline,
            &format!("about {millis} after lastSeenAt, as set"),
            is_near,
        );
    }
    Ok(())
}

/// A tombstone's `lastSeenAt` tells when its session ended: at the deadline itself, or when a read
/// noticed. Any moment between the two was the reaper's.
async fn a_slowed_reaper_leaves_a_deadline_alone(cx: &Context) -> Result<()> {
    let launch = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, 200)
        .timing(Timing::ReaperInterval, NEVER);
    let edge = launch.start().await?;
    // On a busy machine, a reaper can slip past one round unseen.
    for _round in 0..2 {
        let session = edge.open_session().await?;
        let drain = session.set_up(Endpoint::Drain).await?;
        let deadline = drain
            .number("/lifecycle/drainDeadlineAt")?
            .max(drain.received_at);
        wait_until(deadline.min(drain.received_at + 200) + 400).await;
        let list = edge
            .admin(Endpoint::Sessions)
            .remark(format!("{}={NEVER}", Timing::ReaperInterval.variable()))
            .set_up()
            .await?;
        let pointer = format!("{}/lifecycle/lastSeenAt", session.entry_in(&list)?);
        let ended = list.number(&pointer)?;
        let by_the_reaper = deadline < ended && ended + 2 < list.sent_at;
        cx.check(HEALTH_11, &list).field_that(
            &pointer,
            "not a moment at which only a reaper ran",
            |_| !by_the_reaper,
        );
    }
    Ok(())
}

/// The keys that only some authority bodies have.
const AUTHORITY_KEYS: [&str; 5] = [
    "generation",
    "rotatedAt",
    "trustedPublicKeys",
    "materialized",
    "rotated",
];

async fn the_authority_block_is_the_authority_route(cx: &Context) -> Result<()> {
    for (backend, launch, rotations) in [
        (
            "--authority-db",
            cx.edge_without_stores().store(Store::Authority),
            1,
        ),
        (
            "--authority-seed-file",
            with_seed(cx.edge_without_stores())?,
            1,
        ),
        ("no backend", cx.edge_without_stores(), 0),
    ] {
        let edge = launch.start().await?;
        for rotated in 0..=rotations {
            if rotated > 0 {
                edge.set_up(Endpoint::Rotate).await?;
            }
            let health = edge
                .admin(Endpoint::Health)
                .remark(format!("{backend}, {rotated} rotations"))
                .set_up()
                .await?;
            let authority = edge.set_up(Endpoint::Authority).await?;
            cx.check(HEALTH_12, &health)
                .includes("/authority", &authority.json)
                .field_that("/authority", "no key that the route lacks", |block| {
                    AUTHORITY_KEYS.iter().all(|key| {
                        block.and_then(|block| block.get(key)).is_none()
                            || authority.json.get(key).is_some()
                    })
                });
        }
    }
    Ok(())
}
