//! LIFE: the ways in which a session ends, and what time does to it.
//!
//! The edge acts between a request's sending and its answer, so those two moments bound every
//! deadline. A reply that came too late to show anything is never held against the edge.

use anyhow::{Result, bail};
use serde_json::Value;

use super::steps::{NEVER, child_saw, let_pass, open_sessions, stretched};
use crate::harness::{Context, Edge, Endpoint, Reply, Session, Timing, wait_until};
use crate::requirements::ids::*;

scenarios! {
    "life",
    drain_delete_and_shutdown_end_in_distinct_states:
        [LIFE_1, LIFE_2, LIFE_3, LIFE_5, LIFE_6, LIFE_7, FORMAT_1, FORMAT_2],
    a_draining_session_waits_for_its_deadline: [LIFE_1, LIFE_2, FORMAT_1],
    a_draining_session_is_not_resumed: [LIFE_4],
    delete_and_shutdown_end_one_session_at_once: [LIFE_5, LIFE_6],
}

pub(super) const QUICK_REAPER: u64 = 20;
/// Two clocks may round a moment differently.
pub(super) const ROUNDING: u64 = 2;
/// After a deadline, time for a quick reaper to come round.
pub(super) const MARGIN: u64 = 250;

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
    cx.check(LIFE_1, reply)
        .field("/lifecycle/state", "draining")
        .field_that("/lifecycle/drainDeadlineAt", &expected, in_window);
}

fn check_still_active(cx: &Context, list: &Reply, session: &Session) {
    let is_in = |rows| {
        list.column(rows, "sessionId")
            .contains(&session.id().into())
    };
    cx.check(LIFE_2, list)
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
            .edge()
            .timing(Timing::DrainGrace, grace)
            .timing(Timing::ReaperInterval, QUICK_REAPER);
        let edge = launch.start().await?;
        let sessions = open_sessions::<3>(&edge).await?;
        let session = &sessions[0];
        session.trust_at_rest().await?;
        let drain = session.send(Endpoint::Drain).await?;
        let call = session.echo("hi").await?;
        wait_until(drain.sent_at + grace * 2 / 3).await;
        let list = edge
            .admin(Endpoint::Sessions)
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
    cx.check(LIFE_2, &call).status(409);
    cx.check(FORMAT_2, &call)
        .snapshot("2_a_call_while_draining_is_409");
    check_still_active(cx, &list, drained);

    wait_until(drain.received_at + grace + stretched(cx, MARGIN)).await;
    let trust = drained
        .admin(Endpoint::Trust)
        .remark("past the deadline")
        .send()
        .await?;
    cx.check(LIFE_3, &trust)
        .field("/lifecycle/state", "deleted")
        .field("/lifecycle/reconnect/resumable", false);
    cx.snapshot("3_past_the_deadline_it_is_deleted", &trust);
    let list = edge.set_up(Endpoint::Sessions).await?;
    if let Ok(entry) = drained.entry_in(&list) {
        cx.check(LIFE_3, &list)
            .field(&format!("{entry}/lifecycle/state"), "deleted")
            .field(&format!("{entry}/lifecycle/reconnect/resumable"), false);
    }
    let call = drained.echo("hi").await?;
    cx.check(LIFE_3, &call).status(410);
    cx.check(FORMAT_2, &call).snapshot("4_a_call_is_then_410");

    cx.check(LIFE_5, &deleted.delete().await?)
        .status(204)
        .snapshot("5_delete_is_204");
    let trust = deleted
        .admin(Endpoint::Trust)
        .remark("after DELETE")
        .send()
        .await?;
    cx.check(LIFE_5, &trust)
        .field("/lifecycle/state", "deleted");
    cx.snapshot("6_and_gives_deleted", &trust);

    let shutdown = closed.send(Endpoint::Shutdown).await?;
    cx.check(LIFE_6, &shutdown)
        .field("/lifecycle/state", "closed");
    cx.snapshot("7_shutdown_gives_closed", &shutdown);
    let call = closed.echo("hi").await?;
    cx.check(LIFE_6, &call).status(410);
    cx.check(FORMAT_2, &call).snapshot("8_a_call_is_then_410");

    let list = edge
        .admin(Endpoint::Sessions)
        .remark("all three have ended")
        .send()
        .await?;
    cx.check(LIFE_7, &list)
        .field("/terminalCount", 3)
        .field("/activeCount", 0);
    let health = edge
        .admin(Endpoint::Health)
        .remark("all three have ended")
        .send()
        .await?;
    cx.check(LIFE_7, &health)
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
    cx.check(FORMAT_1, &list)
        .snapshot_of("9_all_three_are_terminal", summary);
    Ok(())
}

async fn a_draining_session_waits_for_its_deadline(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let [session, bystander] = open_sessions(&edge).await?;
    for remark in ["the first time", "again"] {
        // The deadline counts from now: not from the opening, the last call or an earlier drain.
        let_pass(50).await;
        check_drain(
            cx,
            &session.admin(Endpoint::Drain).remark(remark).send().await?,
            NEVER,
        );
        let call = session.echo("refused").await?;
        cx.check(LIFE_2, &bystander.echo("hi").await?)
            .tool_success();
        cx.check(LIFE_2, &call).status(409).equal(
            "whether the child saw the call",
            child_saw(&edge, "refused"),
            false,
        );
        let list = edge
            .admin(Endpoint::Sessions)
            .remark("one of two is draining")
            .send()
            .await?;
        check_still_active(cx, &list, &session);
        cx.check(LIFE_2, &list).field("/activeCount", 2);
    }
    cx.snapshot("trust", &session.trust_at_rest().await?);
    Ok(())
}

async fn a_draining_session_is_not_resumed(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(Timing::DrainGrace, NEVER).start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    session.set_up(Endpoint::Drain).await?;
    let call = session.on(&edge.restart().await?).echo("hi").await?;
    cx.check(LIFE_4, &call)
        .status_that("404 or 410", |status| matches!(status, 404 | 410))
        .snapshot_client_error("refusal");
    Ok(())
}

/// With the reaper stopped and an endless grace, "at once" cannot be mistaken for "soon".
async fn delete_and_shutdown_end_one_session_at_once(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, NEVER)
        .timing(Timing::ReaperInterval, NEVER)
        .start()
        .await?;
    let bystander = edge.open_session().await?;
    for was in ["ready", "draining"] {
        let [deleted, closed] = open_sessions(&edge).await?;
        if was == "draining" {
            deleted.set_up(Endpoint::Drain).await?;
            closed.set_up(Endpoint::Drain).await?;
        }
        let check_ended = async |id: Id, session: &Session, state: &str| {
            let call = session.echo("refused").await?;
            let trust = session
                .admin(Endpoint::Trust)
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
        cx.check(LIFE_5, &deleted.delete().await?).status(204);
        check_ended(LIFE_5, &deleted, "deleted").await?;
        cx.check(LIFE_6, &closed.send(Endpoint::Shutdown).await?)
            .field("/lifecycle/state", "closed");
        check_ended(LIFE_6, &closed, "closed").await?;
    }
    Ok(())
}
