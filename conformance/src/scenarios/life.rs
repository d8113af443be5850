//! LIFE: the ways in which a session ends, and what time does to it.
//!
//! The edge acts between a request's sending and its answer, so those two moments bound every
//! deadline. A reply that came too late to show anything is never held against the edge.

use anyhow::{Result, bail};
use futures_util::future::try_join3;
use serde_json::Value;

use super::steps::{NEVER, child_saw, let_pass, open_sessions, stretched};
use crate::harness::{Context, Edge, Pair, Reply, Session, Timing, now_millis, wait_until};

scenarios! {
    "life",
    drain_delete_and_shutdown_end_in_distinct_states:
        ["LIFE-1", "LIFE-2", "LIFE-3", "LIFE-5", "LIFE-6", "LIFE-7", "FORMAT-1", "FORMAT-2"],
    a_draining_session_waits_for_its_deadline: ["LIFE-1", "LIFE-2"],
    a_draining_session_is_not_resumed: ["LIFE-4"],
    delete_and_shutdown_end_one_session_at_once: ["LIFE-5", "LIFE-6"],
    the_reaper_works_unasked: ["LIFE-8"],
    each_read_does_the_work_of_the_reaper: ["LIFE-9"],
    a_tombstone_lasts_for_its_retention: ["LIFE-10"],
}

const QUICK_REAPER: u64 = 20;
/// Two clocks may round a moment differently.
const ROUNDING: u64 = 2;
/// After a deadline, time for a quick reaper to come round.
const MARGIN: u64 = 250;

fn check_drain(cx: &Context, reply: &Reply, grace: u64) {
    let window = reply.sent_at + grace - ROUNDING..=reply.received_at + grace + ROUNDING;
    let in_window = |deadline: Option<&Value>| {
        deadline
            .and_then(Value::as_u64)
            .is_some_and(|at| window.contains(&at))
    };
    let expected = format!(
        "one drain grace from now: {} to {}",
        window.start(),
        window.end()
    );
    cx.check("LIFE-1", reply)
        .field("/lifecycle/state", "draining")
        .field_that("/lifecycle/drainDeadlineAt", &expected, in_window);
}

fn check_still_active(cx: &Context, list: &Reply, session: &Session) {
    let is_in = |rows| {
        list.column(rows, "sessionId")
            .contains(&session.id().into())
    };
    cx.check("LIFE-2", list)
        .status(200)
        .equal(
            "whether activeSessions holds it",
            is_in("/activeSessions"),
            true,
        )
        .equal(
            "whether terminalSessions holds it",
            is_in("/terminalSessions"),
            false,
        );
}

/// What a session showed between its drain and its deadline.
struct Draining {
    edge: Edge,
    grace: u64,
    sessions: [Session; 3],
    drain: Reply,
    call: Reply,
    list: Reply,
}

/// A short grace keeps the run short. If the machine is too busy for it, a longer one is tried.
async fn drain_one_of_three(cx: &Context) -> Result<Draining> {
    for grace in [700, 3000, 12_000] {
        let launch = cx
            .full()
            .timing(Timing::DrainGrace, grace)
            .timing(Timing::ReaperInterval, QUICK_REAPER);
        let edge = launch.start().await?;
        let sessions = open_sessions::<3>(&edge).await?;
        let session = &sessions[0];
        session.trust_at_rest().await?;
        let drain = session.ask(Pair::Drain).await?;
        let call = session.echo("hi").await?;
        wait_until(drain.sent_at + grace * 2 / 3).await;
        let list = edge
            .admin(Pair::Sessions)
            .remark("well into the grace")
            .send()
            .await?;
        if list.received_at + ROUNDING < drain.sent_at + grace {
            return Ok(Draining {
                edge,
                grace,
                sessions,
                drain,
                call,
                list,
            });
        }
    }
    bail!("three requests did not fit into a drain grace of 12 s")
}

async fn drain_delete_and_shutdown_end_in_distinct_states(cx: &Context) -> Result<()> {
    let Draining {
        edge,
        grace,
        sessions,
        drain,
        call,
        list,
    } = drain_one_of_three(cx).await?;
    let [drained, deleted, closed] = &sessions;
    // Earlier attempts must not shift the numbers in the snapshots.
    cx.renumber_sessions(&sessions);

    check_drain(cx, &drain, grace);
    cx.snapshot("1_drain_gives_draining", &drain);
    cx.check("LIFE-2", &call).status(409);
    cx.check("FORMAT-2", &call)
        .snapshot("2_a_call_while_draining_is_409");
    check_still_active(cx, &list, drained);

    wait_until(drain.received_at + grace + stretched(cx, MARGIN)).await;
    let trust = drained
        .admin(Pair::Trust)
        .remark("past the deadline")
        .send()
        .await?;
    cx.check("LIFE-3", &trust)
        .field("/lifecycle/state", "deleted")
        .field("/lifecycle/reconnect/resumable", false);
    cx.snapshot("3_past_the_deadline_it_is_deleted", &trust);
    let call = drained.echo("hi").await?;
    cx.check("LIFE-3", &call).status(410);
    cx.check("FORMAT-2", &call).snapshot("4_a_call_is_then_410");

    cx.check("LIFE-5", &deleted.delete().await?)
        .status(204)
        .snapshot("5_delete_is_204");
    let trust = deleted
        .admin(Pair::Trust)
        .remark("after DELETE")
        .send()
        .await?;
    cx.check("LIFE-5", &trust)
        .field("/lifecycle/state", "deleted");
    cx.snapshot("6_and_gives_deleted", &trust);

    let shutdown = closed.ask(Pair::Shutdown).await?;
    cx.check("LIFE-6", &shutdown)
        .field("/lifecycle/state", "closed");
    cx.snapshot("7_shutdown_gives_closed", &shutdown);
    let call = closed.echo("hi").await?;
    cx.check("LIFE-6", &call).status(410);
    cx.check("FORMAT-2", &call).snapshot("8_a_call_is_then_410");

    let list = edge
        .admin(Pair::Sessions)
        .remark("all three have ended")
        .send()
        .await?;
    cx.check("LIFE-7", &list)
        .field("/terminalCount", 3)
        .field("/activeCount", 0);
    let health = edge
        .admin(Pair::Health)
        .remark("all three have ended")
        .send()
        .await?;
    cx.check("LIFE-7", &health)
        .field("/sessions/terminalCount", 3)
        .field("/sessions/activeCount", 0);
    let states: Vec<_> = sessions
        .iter()
        .map(|session| {
            session
                .entry_in(&list)
                .ok()
                .map(|entry| list.at(&format!("{entry}/lifecycle/state")))
        })
        .collect();
    let summary = serde_json::json!({"activeCount": list.at("/activeCount"), "terminalCount": list.at("/terminalCount"), "states": states});
    cx.check("FORMAT-1", &list)
        .snapshot_of("9_all_three_are_terminal", summary);
    Ok(())
}

async fn a_draining_session_waits_for_its_deadline(cx: &Context) -> Result<()> {
    let edge = cx
        .durable()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let [session, bystander] = open_sessions(&edge).await?;
    for remark in ["the first time", "again"] {
        // The deadline counts from now: not from the opening, the last call or an earlier drain.
        let_pass(50).await;
        check_drain(
            cx,
            &session.admin(Pair::Drain).remark(remark).send().await?,
            NEVER,
        );
        let call = session.echo("refused").await?;
        cx.check("LIFE-2", &bystander.echo("hi").await?)
            .tool_success();
        cx.check("LIFE-2", &call).status(409).equal(
            "whether the child saw the call",
            child_saw(&edge, "refused"),
            false,
        );
        let list = edge
            .admin(Pair::Sessions)
            .remark("one of two is draining")
            .send()
            .await?;
        check_still_active(cx, &list, &session);
        cx.check("LIFE-2", &list).field("/activeCount", 2);
    }
    Ok(())
}

async fn a_draining_session_is_not_resumed(cx: &Context) -> Result<()> {
    let edge = cx.full().timing(Timing::DrainGrace, NEVER).start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    session.read(Pair::Drain).await?;
    let call = session.on(&edge.restart().await?).echo("hi").await?;
    cx.check("LIFE-4", &call)
        .status_that("404 or 410", |status| matches!(status, 404 | 410))
        .snapshot_client_error("refusal");
    Ok(())
}

/// With the reaper stopped and an endless grace, "at once" cannot be mistaken for "soon".
async fn delete_and_shutdown_end_one_session_at_once(cx: &Context) -> Result<()> {
    let edge = cx
        .durable()
        .timing(Timing::DrainGrace, NEVER)
        .timing(Timing::ReaperInterval, NEVER)
        .start()
        .await?;
    let bystander = edge.open_session().await?;
    for was in ["ready", "draining"] {
        let [deleted, closed] = open_sessions(&edge).await?;
        if was == "draining" {
            deleted.read(Pair::Drain).await?;
            closed.read(Pair::Drain).await?;
        }
        let check_ended = async |id: &str, session: &Session, state: &str| {
            let call = session.echo("refused").await?;
            let trust = session
                .admin(Pair::Trust)
                .remark(format!("it was {was}"))
                .send()
                .await?;
            cx.check(id, &trust).field("/lifecycle/state", state);
            cx.check(id, &bystander.echo("hi").await?).tool_success();
            cx.check(id, &call).status(410).equal(
                "whether the child saw the call",
                child_saw(&edge, "refused"),
                false,
            );
            anyhow::Ok(())
        };
        cx.check("LIFE-5", &deleted.delete().await?).status(204);
        check_ended("LIFE-5", &deleted, "deleted").await?;
        cx.check("LIFE-6", &closed.ask(Pair::Shutdown).await?)
            .field("/lifecycle/state", "closed");
        check_ended("LIFE-6", &closed, "closed").await?;
    }
    Ok(())
}

/// What comes due for a session once one timing has run out.
#[derive(Clone, Copy)]
enum Due {
    Expiry,
    Deletion,
    Purge,
}

impl Due {
    fn timing(self) -> Timing {
        match self {
            Self::Expiry => Timing::IdleExpiry,
            Self::Deletion => Timing::DrainGrace,
            Self::Purge => Timing::TombstoneRetention,
        }
    }

    /// `None` once nothing is left of the session.
    fn state(self) -> Option<&'static str> {
        match self {
            Self::Expiry => Some("expired"),
            Self::Deletion => Some("deleted"),
            Self::Purge => None,
        }
    }

    fn remark(self) -> &'static str {
        match self {
            Self::Expiry => "the first request after the idle expiry",
            Self::Deletion => "the first request after the drain deadline",
            Self::Purge => "the first request after the retention",
        }
    }

    /// Opens a session and starts its timer. Returns it with a moment before that start.
    async fn set_off(self, edge: &Edge) -> Result<(Session, u64)> {
        let before_opening = now_millis();
        let session = edge.mcp_client().initialize().await?;
        let not_before = match self {
            Self::Expiry => before_opening,
            Self::Deletion => session.read(Pair::Drain).await?.sent_at,
            Self::Purge => session.read(Pair::Shutdown).await?.sent_at,
        };
        Ok((session, not_before))
    }
}

async fn the_reaper_works_unasked(cx: &Context) -> Result<()> {
    const TIMING: u64 = 200;
    let mut waiting = Vec::new();
    for due in [Due::Expiry, Due::Deletion] {
        let edge = cx
            .durable()
            .timing(due.timing(), TIMING)
            .timing(Timing::ReaperInterval, QUICK_REAPER)
            .start()
            .await?;
        waiting.push((due, due.set_off(&edge).await?));
    }
    let_pass(TIMING + stretched(cx, 1000)).await;

    for (due, (session, not_before)) in waiting {
        let trust = session
            .admin(Pair::Trust)
            .remark(due.remark())
            .send()
            .await?;
        let window = not_before + TIMING - ROUNDING..trust.sent_at - ROUNDING;
        let in_window = |at: Option<&Value>| {
            at.and_then(Value::as_u64)
                .is_some_and(|at| window.contains(&at))
        };
        let expected = format!(
            "after the deadline and before this request: {} to {}",
            window.start, window.end
        );
        cx.check("LIFE-8", &trust)
            .field("/lifecycle/state", due.state())
            .field_that("/lifecycle/lastSeenAt", &expected, in_window);
    }
    Ok(())
}

async fn each_read_does_the_work_of_the_reaper(cx: &Context) -> Result<()> {
    let check = |due| check_each_route_is_up_to_date(cx, due);
    try_join3(check(Due::Expiry), check(Due::Deletion), check(Due::Purge))
        .await
        .map(drop)
}

/// Each route gets a session of its own, and is the first to be asked once its time has come.
async fn check_each_route_is_up_to_date(cx: &Context, due: Due) -> Result<()> {
    const TIMING: u64 = 100;
    let edge = cx
        .durable()
        .timing(due.timing(), TIMING)
        .timing(Timing::ReaperInterval, NEVER)
        .start()
        .await?;
    for pair in [Pair::Health, Pair::Sessions]
        .into_iter()
        .chain(Pair::PER_SESSION)
    {
        let (session, _) = due.set_off(&edge).await?;
        let_pass(TIMING + stretched(cx, 60)).await;
        let reply = session.admin(pair).remark(due.remark()).send().await?;
        let check = cx.check("LIFE-9", &reply);
        match (pair, due.state()) {
            (Pair::Health, Some(_)) => check.field("/sessions/activeCount", 0),
            (Pair::Health, None) => check.field("/sessions/terminalCount", 0),
            (Pair::Sessions, Some(_)) => check.field("/activeCount", 0).rows("/activeSessions", 0),
            (Pair::Sessions, None) => check
                .field("/terminalCount", 0)
                .rows("/terminalSessions", 0),
            (_, Some(state)) => check.field("/lifecycle/state", state),
            (_, None) => check.status(404),
        };
    }
    Ok(())
}

async fn a_tombstone_lasts_for_its_retention(cx: &Context) -> Result<()> {
    const RETENTION: u64 = 700;
    let launch = cx
        .durable()
        .timing(Timing::TombstoneRetention, RETENTION)
        .timing(Timing::ReaperInterval, QUICK_REAPER);
    let edge = launch.start().await?;
    let [closed, deleted, bystander] = open_sessions(&edge).await?;
    // The retention counts from a session's end, not from its opening.
    let_pass(RETENTION / 2).await;
    let first_end = closed.read(Pair::Shutdown).await?.sent_at;
    let last_end = deleted.delete().await?.require(204)?.received_at;

    wait_until(first_end + RETENTION * 2 / 3).await;
    for session in [&closed, &deleted] {
        let trust = session
            .admin(Pair::Trust)
            .remark("within the retention")
            .send()
            .await?;
        if trust.received_at + ROUNDING < first_end + RETENTION {
            cx.check("LIFE-10", &trust).status(200);
        }
    }

    wait_until(last_end + RETENTION + stretched(cx, MARGIN)).await;
    for session in [&closed, &deleted] {
        for pair in Pair::PER_SESSION {
            cx.check(
                "LIFE-10",
                &session
                    .admin(pair)
                    .remark("after the retention")
                    .send()
                    .await?,
            )
            .status(404);
        }
        cx.check("LIFE-10", &session.echo("hi").await?).status(404);
    }
    let list = edge
        .admin(Pair::Sessions)
        .remark("after the retention")
        .send()
        .await?;
    cx.check("LIFE-10", &list).rows("/terminalSessions", 0);
    cx.check(
        "LIFE-10",
        &bystander
            .admin(Pair::Trust)
            .remark("a session that has not ended")
            .send()
            .await?,
    )
    .status(200);

    let trust = closed
        .on(&edge.restart().await?)
        .admin(Pair::Trust)
        .remark("after a restart")
        .send()
        .await?;
    cx.check("LIFE-10", &trust).status(404);
    Ok(())
}
