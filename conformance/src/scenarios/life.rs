//! LIFE: the ways in which a session is ended.

use super::prelude::*;

scenarios! {
    "life",
    /// Drain a session. It must be `draining`, with a deadline one grace ahead, stay among the active ones, and get 409 for a call.
    /// Past the deadline it must be `deleted`, and get 410. So must a second session after a `DELETE`, which is a 204.
    /// Shut down a third. It must be `closed`, and get 410. All three must count as terminal, and still after a restart.
    drain_delete_and_shutdown_end_in_distinct_states in EVERY_MODE:
        [LIFE_1, LIFE_2, LIFE_3, LIFE_5, LIFE_6, LIFE_7, FORMAT_1, FORMAT_2],
    /// Under a long grace, drain an idle, a streaming and a busy session, and later again. Each deadline must count from its drain.
    /// They must stay active, and get 409 for a call or a GET. The call in flight must get its answer, and another session be served.
    a_draining_session_waits_for_its_deadline in EVERY_MODE: [LIFE_1, LIFE_2, LIFE_13, LIFE_14, FORMAT_1],
    /// Drain two sessions, one with a call in flight. Well into the grace, that call must get its answer, and the session still be draining.
    /// Drain the other again. Past the first deadline it must still be draining, and the busy one `deleted`.
    the_grace_is_kept_to_its_end in EVERY_MODE (EachChild): [LIFE_2, LIFE_3, LIFE_13],
    /// Under a short grace, drain a session with an open stream, and one with a call in flight.
    /// Past the deadline each must be `deleted`, and get 410 for a call or a GET.
    nothing_holds_off_the_deadline in EVERY_MODE (EachChild): [LIFE_3, LIFE_14],
    /// Under a short idle expiry and a long grace, drain a session. Past its idle expiry it must still be draining.
    a_draining_session_does_not_idle_out in EVERY_MODE (Once): [LIFE_2],
    /// Drain two sessions, one during a call, and restart. A call of either must be a 404 or a 410.
    /// Drain another, kill the edge, and start it again. The same must hold.
    a_draining_session_is_not_resumed in EVERY_MODE: [LIFE_4],
    /// With the reaper stopped, delete and shut down sessions that are idle, streaming, busy, draining, or revoked before their handshake is over.
    /// Each must at once be `deleted` or `closed`, count as terminal, and get 410 for a call or a GET.
    delete_and_shutdown_end_a_session_at_once in EVERY_MODE (EachChild): [LIFE_5, LIFE_6, LIFE_7, LIFE_14],
    /// Let four sessions end: deleted, shut down, drained and idled out. A GET of each must be a 410, and still after a restart.
    an_ended_session_gives_no_stream in EVERY_MODE (Once): [LIFE_14],
}

/// Drains a session, and claims the reply and that both views agree with it.
pub(super) async fn check_drain(session: &Session, grace: u64) -> Result<Reply> {
    let drain = session.send(Drain).await?;
    for reply in session.views().await?.iter().chain([&drain]) {
        let deadline = millis_after(&drain, grace);
        (session
            .cx()
            .check(LIFE_1, reply)
            .field("/lifecycle/state", Draining))
        .time(
            "/lifecycle/drainDeadlineAt",
            "one drain grace from the drain",
            deadline,
        );
    }
    Ok(drain)
}

/// What a session shows while it is draining.
struct WhileDraining {
    call: Reply,
    list: Reply,
}

impl WhileDraining {
    async fn read(session: &Session) -> Result<Self> {
        let call = session.echo(REFUSED).await?;
        let list = session.send(Sessions).await?;
        Ok(Self { call, list })
    }

    fn check(&self, session: &Session) {
        let cx = session.cx();
        cx.check(LIFE_2, &self.call).status(409);
        check_child_saw_no_refused_call(LIFE_2, session.edge());
        let holds = |rows| {
            self.list
                .column(rows, "sessionId")
                .contains(&session.id().into())
        };
        cx.check(LIFE_2, &self.list)
            .status(200)
            .equal(
                "whether activeSessions holds it",
                holds("/activeSessions"),
                true,
            )
            .equal(
                "whether terminalSessions holds it",
                holds("/terminalSessions"),
                false,
            );
        cx.check(LIFE_2, &session.entry_in(&self.list))
            .field("/lifecycle/state", Draining);
    }
}

pub(super) async fn check_is_draining(session: &Session) -> Result<()> {
    WhileDraining::read(session).await?.check(session);
    check_no_stream(session, 409).await
}

async fn check_no_stream(session: &Session, status: u16) -> Result<()> {
    let resumed = format!("{}-1", session.id());
    for last_event in [None, Some(&*resumed)] {
        let request = session
            .request(Method::GET)
            .header("last-event-id", last_event);
        session
            .cx()
            .check(LIFE_14, &request.send().await?)
            .status(status);
    }
    Ok(())
}

/// Claims that calls get a 410, and that both views show this state. Returns the refusal.
async fn check_has_ended(id: Id, session: &Session, state: SessionState) -> Result<Reply> {
    let (cx, call) = (session.cx(), session.echo(REFUSED).await?);
    cx.check(id, &call).status(410);
    check_child_saw_no_refused_call(id, session.edge());
    for view in session.views().await? {
        cx.check(id, &view)
            .field("/lifecycle/state", state)
            .field("/lifecycle/reconnect/resumable", false);
    }
    Ok(call)
}

async fn drain_delete_and_shutdown_end_in_distinct_states(cx: &Context) -> Result<()> {
    let (grace, sessions, drain, shown) = with_growing_span(700, async |grace| {
        let edge = cx.edge().timing(DrainGrace, grace).start().await?;
        let sessions = open_sessions::<3>(&edge).await?;
        sessions[0].trust_at_rest().await?;
        let drain = sessions[0].send(Drain).await?;
        let shown = WhileDraining::read(&sessions[0]).await?;
        Ok(came_within(&shown.list, &drain, grace).then_some((grace, sessions, drain, shown)))
    })
    .await?;
    // Earlier attempts must not shift the numbers in the snapshots.
    cx.renumber_sessions(&sessions);
    let [drained, deleted, closed] = &sessions;

    cx.step("a drain");
    cx.check(LIFE_1, &drain)
        .field("/lifecycle/state", Draining)
        .time(
            "/lifecycle/drainDeadlineAt",
            "one drain grace from now",
            millis_after(&drain, grace),
        );
    cx.snapshot("1_drain_gives_draining", &drain);
    shown.check(drained);
    cx.check(FORMAT_2, &shown.call)
        .snapshot("2_a_call_while_draining_is_409");

    cx.step("past the deadline");
    wait_out(&drain, grace).await;
    cx.snapshot(
        "3_past_the_deadline_it_is_deleted",
        &drained.send(Trust).await?,
    );
    let call = check_has_ended(LIFE_3, drained, Deleted).await?;
    cx.check(FORMAT_2, &call).snapshot("4_a_call_is_then_410");

    cx.step("a DELETE");
    cx.check(LIFE_5, &deleted.delete().await?)
        .status(204)
        .snapshot("5_delete_is_204");
    check_has_ended(LIFE_5, deleted, Deleted).await?;
    cx.snapshot("6_and_gives_deleted", &deleted.send(Trust).await?);

    cx.step("a shutdown");
    let shutdown = closed.send(Shutdown).await?;
    cx.check(LIFE_6, &shutdown)
        .field("/lifecycle/state", Closed);
    cx.snapshot("7_shutdown_gives_closed", &shutdown);
    let call = check_has_ended(LIFE_6, closed, Closed).await?;
    cx.check(FORMAT_2, &call).snapshot("8_a_call_is_then_410");

    cx.step("all three have ended");
    check_counts(LIFE_7, closed.edge(), 0, 3).await?;
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("all three have ended, after a restart");
    check_counts(LIFE_7, &closed.edge().restart().await?, 0, 3).await
}

async fn a_draining_session_waits_for_its_deadline(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let [idle, streaming, busy, bystander] = open_sessions(&edge).await?;
    let _stream = streaming.open_stream().await?;
    let call = busy.start_waiting_call().await?;
    for time in ["the first drain", "a second drain"] {
        // The deadline counts from now: not from the opening, the last call or an earlier drain.
        let_pass(NOTICEABLE).await;
        for (label, session) in [("idle", &idle), ("streaming", &streaming), ("busy", &busy)] {
            cx.step(format!("{time} of a session that is {label}"));
            check_drain(session, NEVER).await?;
            check_is_draining(session).await?;
        }
        check_counts(LIFE_2, &edge, 4, 0).await?;
    }

    cx.step("once the call in flight has ended");
    cx.check(LIFE_13, &call.finish().await?).tool_success();
    cx.check(LIFE_2, &bystander.echo("hi").await?)
        .tool_success();
    check_is_draining(&busy).await?;
    cx.snapshot("trust", &idle.trust_at_rest().await?);
    Ok(())
}

async fn the_grace_is_kept_to_its_end(cx: &Context) -> Result<()> {
    with_growing_span(1800, async |grace| {
        let edge = cx.edge().timing(DrainGrace, grace).start().await?;
        let [busy, drained_twice] = open_sessions(&edge).await?;
        let call = busy.start_waiting_call().await?;
        drained_twice.set_up(Drain).await?;
        let drain = busy.set_up(Drain).await?;

        wait_until(drain.sent_at + grace * 3 / 5).await;
        let second_drain = drained_twice.set_up(Drain).await?;
        let answer = call.finish().await?;
        let late = WhileDraining::read(&busy).await?;
        if !came_within(&late.list, &drain, grace) {
            return Ok(None);
        }
        wait_out(&drain, grace).await;
        let renewed = WhileDraining::read(&drained_twice).await?;
        if !came_within(&renewed.list, &second_drain, grace) {
            return Ok(None);
        }

        cx.step("well into the grace");
        cx.check(LIFE_13, &answer).tool_success();
        late.check(&busy);
        cx.step("past the first deadline of a session that was drained again");
        renewed.check(&drained_twice);
        cx.step("past the deadline, though a call was refused before it");
        check_has_ended(LIFE_3, &busy, Deleted).await.map(Some)
    })
    .await
    .map(drop)
}

async fn nothing_holds_off_the_deadline(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    for situation in [Situation::Streaming, Situation::Busy] {
        let held = situation.open(&edge).await?;
        wait_out(&held.session.set_up(Drain).await?, SHORT_GRACE).await;
        check_state(LIFE_3, &held.session, Deleted).await?;
        check_has_ended(LIFE_3, &held.session, Deleted).await?;
        check_no_stream(&held.session, 410).await?;
        held.release().await?;
    }
    Ok(())
}

async fn a_draining_session_does_not_idle_out(cx: &Context) -> Result<()> {
    let session = with_growing_span(300, async |idle_expiry| {
        let launch = cx.edge().timing(DrainGrace, NEVER);
        let edge = launch.timing(IdleExpiry, idle_expiry).start().await?;
        let session = edge.mcp_client().initialize().await?;
        let drain = session.set_up(Drain).await?;
        if drain.at("/lifecycle/state") != "draining" {
            return Ok(None);
        }
        wait_out(&drain, idle_expiry).await;
        Ok(Some(session))
    })
    .await?;
    cx.step("past its idle expiry, within the grace");
    WhileDraining::read(&session).await?.check(&session);
    Ok(())
}

async fn a_draining_session_is_not_resumed(cx: &Context) -> Result<()> {
    let check = async |session: &Session| {
        let call = session.echo(REFUSED).await?;
        cx.check(LIFE_4, &call)
            .status_that("404 or 410", |status| matches!(status, 404 | 410));
        anyhow::Ok(call)
    };
    let edge = start_with_endless_grace(cx).await?;
    let [used, was_busy] = open_sessions(&edge).await?;
    used.use_tool("echo").await?;
    used.set_up(Drain).await?;
    let call = was_busy.start_waiting_call().await?;
    was_busy.set_up(Drain).await?;
    call.finish().await?;

    cx.step("after a restart");
    let edge = edge.restart().await?;
    cx.check(LIFE_4, &check(&used.on(&edge)).await?)
        .snapshot_client_error("refusal");
    check(&was_busy.on(&edge)).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after SIGKILL and a start");
    let last = edge.open_session().await?;
    last.set_up(Drain).await?;
    let edge = edge.crash_and_restart().await?;
    for session in [last, used] {
        check(&session.on(&edge)).await?;
    }
    Ok(())
}

/// Ends a session by `DELETE` or a shutdown, and claims that it has ended at once.
pub(super) async fn check_ends_at_once(ending: Ending, session: &Session) -> Result<()> {
    let cx = session.cx();
    if ending == Ending::Delete {
        cx.check(LIFE_5, &session.delete().await?).status(204);
        check_has_ended(LIFE_5, session, Deleted).await?;
    } else {
        cx.check(LIFE_6, &session.send(Shutdown).await?)
            .field("/lifecycle/state", Closed);
        check_has_ended(LIFE_6, session, Closed).await?;
    }
    check_no_stream(session, 410).await
}

/// With the reaper stopped and an endless grace, "at once" cannot be mistaken for "soon".
async fn delete_and_shutdown_end_a_session_at_once(cx: &Context) -> Result<()> {
    let launch = cx.edge().timing(DrainGrace, NEVER);
    let edge = launch.timing(ReaperInterval, NEVER).start().await?;
    let mut ended = 0;
    for ending in Ending::AT_ONCE {
        for situation in Situation::ALL {
            let held = situation.open(&edge).await?;
            check_ends_at_once(ending, &held.session).await?;
            ended += 1;
            check_counts(LIFE_7, &edge, 0, ended).await?;
            held.release().await?;
        }
        cx.step("a revoked session that has sent only initialize");
        let session = edge.mcp_client().initialize().await?;
        session.set_up(RevokeTrust).await?;
        check_ends_at_once(ending, &session).await?;
        ended += 1;
    }
    Ok(())
}

async fn an_ended_session_gives_no_stream(cx: &Context) -> Result<()> {
    let ended = ended_sessions(cx).await?;
    for (ending, session) in &ended {
        cx.step(format!("a session that is {}", ending.name()));
        check_no_stream(session, 410).await?;
    }
    if cx.is_brief() {
        return Ok(());
    }
    for (ending, session) in after_a_restart(&ended).await? {
        cx.step(format!(
            "a session that is {}, after a restart",
            ending.name()
        ));
        check_no_stream(&session, 410).await?;
    }
    Ok(())
}
