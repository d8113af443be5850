//! LIFE: what the end of a session takes with it, and what it leaves alone.

use super::prelude::*;
use super::revoke::check_flags;

scenarios! {
    "life",
    /// Among sessions in every state, drain and shut down the first, and delete the last. Each act may change only its own session.
    /// The stream and the call of others must go on, every live session must still sample, and nothing may be revoked.
    ending_one_session_leaves_the_others_alone in EVERY_MODE: [LIFE_12],
    /// Delete, shut down and drain sessions that are idle or have a call in flight. None may be revoked, and another session must still be served.
    /// Restart. The list of revocations must be empty.
    ending_a_busy_session_leaves_the_others_alone in EVERY_MODE (EachChild): [LIFE_12],
    /// Open a stream in four sessions. Delete one, shut down one, drain one, and shut down one during a call. Each stream must end.
    a_stream_ends_with_its_session in EVERY_MODE: [LIFE_15],
    /// Delete, shut down and drain sessions, and shut one down after a stream and a call. The child of each must exit.
    /// So must the child of a session that idles out.
    a_child_ends_with_its_session in DEDICATED: [LIFE_16],
}

/// Claims that `act` changes the session that it names and nothing else, and revokes nothing.
async fn check_changes_only(
    session: &Session,
    act: impl AsyncFnOnce() -> Result<Reply>,
) -> Result<()> {
    let cx = session.cx();
    let mut state = AdminState::with_activity(session.edge()).await?;
    let reply = act().await?;
    let changes = state
        .changes_beside(&format!("sessions/{}", session.id()))
        .await?;
    cx.check(LIFE_12, &reply).no_changes(&changes);
    check_flags(LIFE_12, cx, &session.send(Trust).await?, &[]);
    Ok(())
}

async fn ending_one_session_leaves_the_others_alone(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    // The first session to open may be the one that a shared child belongs to.
    let [first, idle, streaming, busy, draining, closed, last] = open_sessions(&edge).await?;
    for session in [&first, &idle, &last] {
        session.use_tool("sample").await?;
    }
    closed.set_up(Shutdown).await?;
    draining.set_up(Drain).await?;
    let stream = streaming.open_stream().await?;
    let call = busy.start_waiting_call().await?;

    cx.step("a drain");
    check_changes_only(&first, async || first.set_up(Drain).await).await?;
    cx.step("a shutdown");
    check_changes_only(&first, async || first.set_up(Shutdown).await).await?;
    cx.step("a DELETE");
    check_changes_only(&last, async || Ending::Delete.end(&last).await).await?;

    cx.step("afterwards");
    let_pass(SLACK).await;
    cx.claim(
        LIFE_12,
        "another session's stream",
        !stream.has_ended(),
        "open",
        "it has ended",
    );
    cx.check(LIFE_12, &call.finish().await?).tool_success();
    for session in [&idle, &streaming, &busy, &edge.open_session().await?] {
        cx.check(LIFE_12, &session.call("sample", json!({})).await?)
            .tool_success();
    }
    cx.check(LIFE_12, &edge.send(Revocations).await?)
        .rows("/revocations", 0);
    Ok(())
}

async fn ending_a_busy_session_leaves_the_others_alone(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let bystander = edge.open_session().await?;
    for ending in Ending::ON_REQUEST {
        for situation in [Situation::Idle, Situation::Busy] {
            let held = situation.open(&edge).await?;
            let session = held.session.clone();
            ending.end(&session).await?;
            held.release().await?;
            check_flags(LIFE_12, cx, &session.send(Trust).await?, &[]);
            cx.check(LIFE_12, &bystander.echo("hi").await?)
                .tool_success();
        }
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let list = edge.restart().await?.send(Revocations).await?;
    cx.check(LIFE_12, &list).rows("/revocations", 0);
    Ok(())
}

async fn a_stream_ends_with_its_session(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let [deleted, closed, drained, busy] = open_sessions(&edge).await?;
    let mut streams = Vec::new();
    for (label, session) in [
        ("deleted", &deleted),
        ("closed", &closed),
        ("drained", &drained),
        ("closed during a call", &busy),
    ] {
        streams.push((label, session.open_stream().await?));
    }
    let call = busy.start_waiting_call().await?;
    Ending::Delete.end(&deleted).await?;
    Ending::Shutdown.end(&closed).await?;
    Ending::Shutdown.end(&busy).await?;
    Ending::DrainDeadline.end(&drained).await?;
    call.finish().await?;

    cx.eventually(|| streams.iter().all(|(_, stream)| stream.has_ended()))
        .await;
    for (label, stream) in streams {
        let subject = format!("the stream of a session that is {label}");
        cx.claim(
            LIFE_15,
            &subject,
            stream.has_ended(),
            "it ends",
            "it stays open",
        );
    }
    Ok(())
}

/// Makes a call that tells the session's child from any other, and returns its message.
pub(super) async fn mark_child(session: &Session, message: &'static str) -> Result<&'static str> {
    let is_allowed = session.echo(message).await?.is_tool_success();
    let runs = session
        .edge()
        .child_that_saw(message)
        .is_some_and(|child| child.is_running());
    ensure!(
        is_allowed && runs,
        "no running child has seen a call of `echo`"
    );
    Ok(message)
}

/// Claims that the children which saw these messages exit.
pub(super) async fn check_children_exit(children: &[(&Edge, &str)]) {
    let runs =
        |(edge, mark): &(&Edge, &str)| edge.child_that_saw(mark).is_some_and(|it| it.is_running());
    let cx = children[0].0.cx();
    cx.eventually(|| !children.iter().any(runs)).await;
    for child in children {
        let subject = format!("the child of a session that is {}", child.1);
        cx.claim(
            LIFE_16,
            &subject,
            !runs(child),
            "it exits",
            "it goes on running",
        );
    }
}

async fn a_child_ends_with_its_session(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let mut children = Vec::new();
    for ending in Ending::ON_REQUEST {
        let session = edge.open_session().await?;
        children.push((&edge, mark_child(&session, ending.name()).await?));
        ending.end(&session).await?;
    }

    let session = edge.open_session().await?;
    children.push((
        &edge,
        mark_child(&session, "closed after a stream and a call").await?,
    ));
    drop(session.open_stream().await?);
    session.start_waiting_call().await?.finish().await?;
    session.trust_once_detached().await?;
    session.trust_at_rest().await?;
    session.set_up(RevokeTrust).await?;
    session.set_up(Shutdown).await?;

    check_children_exit(&children).await;

    if cx.is_brief() {
        return Ok(());
    }
    let idle = with_growing_span(700, async |idle_expiry| {
        let edge = cx.edge().timing(IdleExpiry, idle_expiry).start().await?;
        let session = edge.open_session().await?;
        mark_child(&session, "expired").await?;
        Ok(Some(session))
    })
    .await?;
    let expiry = idle
        .set_up(Trust)
        .await?
        .number("/lifecycle/idleExpiresAt")?;
    wait_until(expiry.min(now_millis() + 10_000)).await;
    Ending::IdleExpiry.end(&idle).await?;
    check_children_exit(&[(idle.edge(), "expired")]).await;
    Ok(())
}
