//! HEALTH: the four timings are reported, and take effect.

use super::prelude::*;

scenarios! {
    "health",
    /// Start an edge with no timing variable. Health must show the four defaults.
    /// Open a session and drain it. Its two deadlines must lie 15 minutes and 5 seconds ahead.
    the_default_timings_are_reported_and_used in EVERY_MODE: [HEALTH_10],
    /// Read health with no timing variable. Then start an edge for each variable, with only that one set.
    /// Health must show its value, and the other three as they were.
    each_timing_variable_is_reported in PLAIN: [HEALTH_11],
    /// Start an edge with all four timings set. Health and the session list must show them, and a session's deadlines follow them.
    /// Restart with four other values, all past 32 bits, and check the same. A resumed session must have the old idle expiry or the new.
    all_timings_together_are_reported_and_used in EVERY_MODE: [HEALTH_11, SESSION_2],
    /// Start an edge with each of the idle expiry, the drain grace and the retention set to 100 ms, and give it a session to act on.
    /// Well after that time, health must no longer count the session.
    short_timings_take_effect in EVERY_MODE (Once): [HEALTH_11],
    /// With the reaper's interval set to an hour, drain a session, and wait past its deadline.
    /// Its tombstone must not say that it ended between the deadline and the next request, when only a reaper could have acted.
    a_slowed_reaper_leaves_a_deadline_alone in EVERY_MODE (Once): [HEALTH_11],
}

/// Each timing with its key and its default.
const TIMINGS: [(Timing, &str, u64); 4] = [
    (IdleExpiry, "idleExpiryMillis", 900_000),
    (DrainGrace, "drainGraceMillis", 5000),
    (ReaperInterval, "reaperIntervalMillis", 250),
    (TombstoneRetention, "tombstoneRetentionMillis", 1_800_000),
];

/// Claims that a new session's two deadlines lie this far ahead.
async fn check_deadlines(id: Id, edge: &Edge, idle_expiry: u64, grace: u64) -> Result<()> {
    let (cx, opening) = (edge.cx(), now_millis());
    let session = edge.open_session().await?;
    for view in session.views().await? {
        let expiry = opening + idle_expiry - SLACK..=view.received_at + idle_expiry + SLACK;
        cx.check(id, &view)
            .time("/lifecycle/idleExpiresAt", "one idle expiry ahead", expiry);
    }
    let drain = session.set_up(Drain).await?;
    let deadline = millis_after(&drain, grace);
    cx.check(id, &drain).time(
        "/lifecycle/drainDeadlineAt",
        "one drain grace ahead",
        deadline,
    );
    Ok(())
}

/// A session that outlived a restart may keep its idle expiry, or take the new one. Whether it
/// outlives one is another requirement's affair.
async fn check_a_resumed_deadline(session: &Session, idle_expiries: [u64; 2]) -> Result<()> {
    let entry = session.entry_in(&session.send(Sessions).await?);
    if entry.at("/lifecycle/state") == "ready" {
        let span = (entry.number("/lifecycle/idleExpiresAt")?)
            .saturating_sub(entry.number("/lifecycle/lastSeenAt")?);
        // The last request may have been stored a little late.
        let holds = idle_expiries.iter().any(|it| it.abs_diff(span) < 60_000);
        let (claim, expected) = (
            "from lastSeenAt to idleExpiresAt",
            format!("one of {idle_expiries:?}"),
        );
        (session.cx().check(HEALTH_11, &entry)).that(claim, holds, &expected, &span.to_string());
    }
    Ok(())
}

async fn the_default_timings_are_reported_and_used(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let health = edge.send(Health).await?;
    for (_, key, default) in TIMINGS {
        cx.check(HEALTH_10, &health)
            .field(&format!("/sessions/{key}"), default);
    }
    check_deadlines(HEALTH_10, &edge, 900_000, 5000).await
}

async fn each_timing_variable_is_reported(cx: &Context) -> Result<()> {
    let unset = cx.edge().start().await?.set_up(Health).await?;
    for ((set, ..), millis) in TIMINGS.into_iter().zip([7, 123_457, 7, 123_457]) {
        cx.step(format!("{}={millis}", set.variable()));
        let edge = cx.edge_without_stores().timing(set, millis).start().await?;
        let health = edge.set_up(Health).await?;
        for (timing, key, _) in TIMINGS {
            let pointer = format!("/sessions/{key}");
            let expected = if timing == set {
                &json!(millis)
            } else {
                unset.at(&pointer)
            };
            cx.check(HEALTH_11, &health).field(&pointer, expected);
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn all_timings_together_are_reported_and_used(cx: &Context) -> Result<()> {
    let (mut launch, mut earlier) = (cx.edge(), None::<(Session, u64)>);
    for (label, values) in [
        ("all four are set", [700_001, 70_002, 703, 7_000_004]),
        (
            "restarted with others",
            [8_000_000_001, 6_000_000_002, 7_000_000_003, 5_000_000_004],
        ),
    ] {
        cx.step(label);
        let given = || TIMINGS.into_iter().zip(values);
        launch = given().fold(launch, |it, ((timing, ..), millis)| {
            it.timing(timing, millis)
        });
        let edge = launch.start().await?;
        if let Some((session, before)) = &earlier {
            check_a_resumed_deadline(&session.on(&edge), [*before, values[0]]).await?;
        }
        check_deadlines(HEALTH_11, &edge, values[0], values[1]).await?;
        let (health, list) = (edge.send(Health).await?, edge.send(Sessions).await?);
        for ((timing, key, _), millis) in given() {
            cx.check(HEALTH_11, &health)
                .field(&format!("/sessions/{key}"), millis);
            if timing != TombstoneRetention {
                cx.check(SESSION_2, &list).field(&format!("/{key}"), millis);
            }
        }
        if cx.is_brief() {
            break;
        }
        earlier = Some((edge.open_session().await?, values[0]));
        edge.stop().await?;
    }
    Ok(())
}

async fn short_timings_take_effect(cx: &Context) -> Result<()> {
    let mut waiting = Vec::new();
    for (timing, start, count) in [
        (IdleExpiry, Trust, "/sessions/activeCount"),
        (DrainGrace, Drain, "/sessions/activeCount"),
        (TombstoneRetention, Shutdown, "/sessions/terminalCount"),
    ] {
        let edge = cx.edge().timing(timing, 100).start().await?;
        let started = edge.mcp_client().initialize().await?.set_up(start).await?;
        waiting.push((timing, edge, started, count));
        if cx.is_brief() {
            break;
        }
    }
    for (timing, edge, started, count) in waiting {
        cx.step(format!("{}=100, well after that time", timing.variable()));
        wait_out(&started, 100).await;
        let health = edge
            .admin(Health)
            .poll(|health| health.at(count) == 0)
            .await?;
        cx.check(HEALTH_11, &health).field(count, 0);
    }
    Ok(())
}

/// A tombstone's `lastSeenAt` tells when its session ended: at the deadline itself, or when a read
/// noticed. Any moment between the two was the reaper's.
async fn a_slowed_reaper_leaves_a_deadline_alone(cx: &Context) -> Result<()> {
    const GRACE: u64 = 100;
    cx.step(format!("{}={NEVER}", ReaperInterval.variable()));
    let launch = cx.edge().timing(DrainGrace, GRACE);
    let edge = launch.timing(ReaperInterval, NEVER).start().await?;
    let session = edge.open_session().await?;
    let drain = session.set_up(Drain).await?;
    let deadline = drain.number("/lifecycle/drainDeadlineAt")?;

    wait_out(&drain, GRACE + NOTICEABLE).await;
    let entry = session.entry_in(&edge.set_up(Sessions).await?);
    let ended = entry.number("/lifecycle/lastSeenAt")?;
    let unasked = deadline.max(drain.received_at) + 1..entry.sent_at - SLACK;
    let expected = "not a moment at which only a reaper ran";
    cx.check(HEALTH_11, &entry)
        .field_that("/lifecycle/lastSeenAt", expected, |_| {
            !unasked.contains(&ended)
        });
    Ok(())
}
