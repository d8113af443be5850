//! HEALTH: the edge's report of its own configuration.

use anyhow::Result;
use serde_json::Value;

use super::steps::{Ended, NEVER, ended_sessions, open_sessions, with_seed};
use crate::harness::{Context, Edge, Pair, SERVER_ID, Shape, Store, Timing, wait_until};

scenarios! {
    "health",
    a_fresh_edge_reports_its_defaults: ["HEALTH-1", "HEALTH-2", "HEALTH-7", "HEALTH-8", "HEALTH-10", "FORMAT-1"],
    a_lone_auth_token_counts_as_an_admin_token: ["HEALTH-7", "HEALTH-8"],
    the_server_block_follows_its_flags: ["HEALTH-2"],
    a_shared_owner_reports_its_stats: ["HEALTH-2", "FORMAT-1"],
    each_store_flag_shows: ["HEALTH-3", "HEALTH-4"],
    a_broken_receipt_file_does_not_show: ["HEALTH-5"],
    a_broken_authority_fails_the_whole_route: ["HEALTH-6"],
    sessions_are_counted: ["HEALTH-9"],
    every_way_to_end_is_counted: ["HEALTH-9"],
    each_timing_variable_is_reported: ["HEALTH-11"],
    the_timing_variables_take_effect: ["HEALTH-11"],
    a_slowed_reaper_leaves_a_deadline_alone: ["HEALTH-11"],
    the_authority_block_is_the_authority_route: ["HEALTH-12"],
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
    for (name, launch) in [("every_store", cx.full()), ("no_store", cx.bare())] {
        let health = launch
            .start()
            .await?
            .admin(Pair::Health)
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
        cx.check("HEALTH-1", &health)
            .field("/ok", true)
            .keys("", &blocks.map(|key| (key, Shape::Object)));
        let health = health.ok()?;
        cx.check("HEALTH-2", &health)
            .field("/server/serverId", SERVER_ID)
            .field("/server/serverName", SERVER_ID)
            .shape("/server/serverVersion", Shape::Text)
            .field("/server/sharedHostedOwner", false)
            .field("/server/sharedHostedOwnerStats", Value::Null);
        cx.check("HEALTH-7", &health)
            .field("/auth/adminTokenConfigured", true);
        cx.check("HEALTH-8", &health)
            .field("/auth/mode", "static_bearer");
        for (_, pointer, default) in TIMINGS {
            cx.check("HEALTH-10", &health).field(pointer, default);
        }
        cx.snapshot(name, &health);
    }
    Ok(())
}

async fn a_lone_auth_token_counts_as_an_admin_token(cx: &Context) -> Result<()> {
    let edge = cx.bare().without("--admin-token").start().await?;
    let health = edge
        .admin(Pair::Health)
        .bearer(cx.mcp_token())
        .remark("--auth-token alone")
        .read()
        .await?;
    cx.check("HEALTH-7", &health)
        .field("/auth/adminTokenConfigured", true);
    cx.check("HEALTH-8", &health)
        .field("/auth/mode", "static_bearer");
    Ok(())
}

async fn the_server_block_follows_its_flags(cx: &Context) -> Result<()> {
    let renamed = cx.bare().flag("--server-id", "another-id");
    let health = renamed
        .start()
        .await?
        .admin(Pair::Health)
        .remark("--server-id another-id")
        .read()
        .await?;
    cx.check("HEALTH-2", &health)
        .field("/server/serverId", "another-id")
        .field("/server/serverName", "another-id");

    let named = cx
        .bare()
        .flag("--server-name", "A Name")
        .flag("--server-version", "9.8.7");
    let health = named
        .start()
        .await?
        .admin(Pair::Health)
        .remark("with a name and a version")
        .read()
        .await?;
    cx.check("HEALTH-2", &health)
        .field("/server/serverId", SERVER_ID)
        .field("/server/serverName", "A Name")
        .field("/server/serverVersion", "9.8.7");
    Ok(())
}

async fn a_shared_owner_reports_its_stats(cx: &Context) -> Result<()> {
    let edge = cx.full().switch("--shared-hosted-owner").start().await?;
    let request = edge.admin(Pair::Health).remark("--shared-hosted-owner");
    cx.check("HEALTH-2", &request.read().await?)
        .field("/server/sharedHostedOwner", true);

    let session = edge.open_session().await?;
    let health = request.remark("one session").read().await?;
    cx.check("HEALTH-2", &health)
        .shape("/server/sharedHostedOwnerStats", Shape::Object);
    cx.snapshot("health", &health);
    cx.snapshot("trust", &session.trust_at_rest().await?);
    Ok(())
}

async fn each_store_flag_shows(cx: &Context) -> Result<()> {
    let keys = [
        (Store::Receipts, "HEALTH-3", "receiptsConfigured"),
        (Store::Authority, "HEALTH-3", "authorityDbConfigured"),
        (Store::Seed, "HEALTH-3", "authoritySeedConfigured"),
        (Store::Sessions, "HEALTH-3", "sessionTombstonesConfigured"),
        (Store::Revocations, "HEALTH-4", "revocationsConfigured"),
        (Store::Budgets, "HEALTH-4", "budgetsConfigured"),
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
            .fold(cx.bare(), |launch, store| launch.store(*store));
        let flags: Vec<_> = given.iter().map(|store| store.flag()).collect();
        let remark = format!("admission off, store flags: [{}]", flags.join(" "));
        let health = launch
            .start()
            .await?
            .admin(Pair::Health)
            .remark(remark)
            .read()
            .await?;
        for (store, id, key) in keys {
            // What `--session-db` holds with admission off is left open.
            if id == "HEALTH-3" || !given.contains(&Store::Sessions) {
                cx.check(id, &health)
                    .field(&format!("/stores/{key}"), given.contains(&store));
            }
        }
    }

    let health = cx
        .durable()
        .start()
        .await?
        .admin(Pair::Health)
        .remark("--session-db --receipt-db")
        .read()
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
    let edge = cx.full().start().await?;
    let before = edge.read(Pair::Health).await?;
    overwrite_with_junk(&edge, Store::Receipts)?;
    let after = edge
        .admin(Pair::Health)
        .remark("junk in the receipt file")
        .send()
        .await?;
    cx.check("HEALTH-5", &after)
        .shape("/stores", Shape::Object)
        .field("/stores", before.at("/stores"));
    Ok(())
}

async fn a_broken_authority_fails_the_whole_route(cx: &Context) -> Result<()> {
    let edge = with_seed(cx.bare())?.start().await?;
    edge.read(Pair::Health).await?;
    overwrite_with_junk(&edge, Store::Seed)?;
    let health = edge
        .admin(Pair::Health)
        .remark("junk in the seed file")
        .send()
        .await?;
    cx.check("HEALTH-6", &health)
        .status(500)
        .snapshot_status("refusal");
    Ok(())
}

async fn sessions_are_counted(cx: &Context) -> Result<()> {
    let edge = cx
        .durable()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let check_counts = async |when: &str, active: u64, terminal: u64| {
        let health = edge.admin(Pair::Health).remark(when).read().await?;
        cx.check("HEALTH-9", &health)
            .field("/sessions/activeCount", active)
            .field("/sessions/terminalCount", terminal);
        anyhow::Ok(())
    };
    check_counts("no session yet", 0, 0).await?;
    let [deleted, drained, closed] = open_sessions(&edge).await?;
    check_counts("three opened", 3, 0).await?;
    deleted.delete().await?.require(204)?;
    check_counts("then one deleted", 2, 1).await?;
    drained.read(Pair::Drain).await?;
    check_counts("then one draining", 2, 1).await?;
    closed.read(Pair::Shutdown).await?;
    check_counts("then one shut down", 1, 2).await
}

async fn every_way_to_end_is_counted(cx: &Context) -> Result<()> {
    let ended = ended_sessions(cx).await?;
    for on_one_edge in ended.chunk_by(Ended::shares_an_edge_with) {
        let ways: Vec<_> = on_one_edge.iter().map(|ended| ended.how).collect();
        let request = on_one_edge[0].session.admin(Pair::Health);
        cx.check("HEALTH-9", &request.remark(ways.join(", ")).send().await?)
            .field("/sessions/activeCount", 0)
            .field("/sessions/terminalCount", ways.len());
    }
    Ok(())
}

async fn each_timing_variable_is_reported(cx: &Context) -> Result<()> {
    let unset = cx.bare().start().await?.read(Pair::Health).await?;
    for (set, ..) in TIMINGS {
        let edge = cx.bare().timing(set, 123_457).start().await?;
        let health = edge
            .admin(Pair::Health)
            .remark(format!("{}=123457", set.variable()))
            .read()
            .await?;
        for (timing, pointer, _) in TIMINGS {
            let expected = if timing == set {
                &Value::from(123_457)
            } else {
                unset.at(pointer)
            };
            cx.check("HEALTH-11", &health).field(pointer, expected);
        }
    }
    Ok(())
}

async fn the_timing_variables_take_effect(cx: &Context) -> Result<()> {
    let short = |timing| cx.durable().timing(timing, 100);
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
    drained.read(Pair::Drain).await?;
    let closed = short(Timing::TombstoneRetention)
        .start()
        .await?
        .open_session()
        .await?;
    closed.read(Pair::Shutdown).await?;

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
            .admin(Pair::Health)
            .remark(format!("{}=100, well after that time", timing.variable()));
        cx.check(
            "HEALTH-11",
            &request.poll(|health| health.at(count) == 0).await?,
        )
        .field(count, 0);
    }

    // Waiting shows that a timing is short, not that it is right.
    let launch = cx
        .durable()
        .timing(Timing::DrainGrace, NEVER)
        .timing(Timing::IdleExpiry, NEVER / 2);
    let session = launch.start().await?.open_session().await?;
    for (pair, deadline, millis) in [
        (Pair::Trust, "/lifecycle/idleExpiresAt", NEVER / 2),
        (Pair::Drain, "/lifecycle/drainDeadlineAt", NEVER),
    ] {
        let reply = session.read(pair).await?;
        let set = reply.number("/lifecycle/lastSeenAt")? + millis;
        let is_near = |at: Option<&Value>| {
            at.and_then(Value::as_u64)
                .is_some_and(|at| at.abs_diff(set) < 60_000)
        };
        cx.check("HEALTH-11", &reply).field_that(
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
        .durable()
        .timing(Timing::DrainGrace, 200)
        .timing(Timing::ReaperInterval, NEVER);
    let edge = launch.start().await?;
    // On a busy machine, a reaper can slip past one round unseen.
    for _round in 0..2 {
        let session = edge.open_session().await?;
        let drain = session.read(Pair::Drain).await?;
        let deadline = drain
            .number("/lifecycle/drainDeadlineAt")?
            .max(drain.received_at);
        wait_until(deadline.min(drain.received_at + 200) + 400).await;
        let list = edge
            .admin(Pair::Sessions)
            .remark(format!("{}={NEVER}", Timing::ReaperInterval.variable()))
            .read()
            .await?;
        let pointer = format!("{}/lifecycle/lastSeenAt", session.entry_in(&list)?);
        let ended = list.number(&pointer)?;
        let by_the_reaper = deadline < ended && ended + 2 < list.sent_at;
        cx.check("HEALTH-11", &list).field_that(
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
        ("--authority-db", cx.bare().store(Store::Authority), 1),
        ("--authority-seed-file", with_seed(cx.bare())?, 1),
        ("no backend", cx.bare(), 0),
    ] {
        let edge = launch.start().await?;
        for rotated in 0..=rotations {
            if rotated > 0 {
                edge.read(Pair::Rotate).await?;
            }
            let health = edge
                .admin(Pair::Health)
                .remark(format!("{backend}, {rotated} rotations"))
                .read()
                .await?;
            let authority = edge.read(Pair::Authority).await?;
            cx.check("HEALTH-12", &health)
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
