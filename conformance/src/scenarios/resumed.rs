//! A ready session outlives a restart, and every rule goes on holding for it. That it outlives the
//! restart is FORMAT-6, so these scenarios need the `format` profile.

use super::activity::check_was_seen;
use super::budget::check_usages;
use super::enforce_access::{
    check_children_lack, check_needs_the_bearer, check_refuses_foreign_origins,
    with_tokens_in_variables,
};
use super::enforce_policy::{
    check_no_sampling, check_only_granted_tools, end_of_the_short_ttl, with_a_short_ttl,
    with_some_grants,
};
use super::format::{check_hashes, check_receipts_verify};
use super::life::{check_drain, check_ends_at_once, check_is_draining};
use super::life_effects::{check_children_exit, mark_child};
use super::oauth::{check_method, every_claim, open_as};
use super::oauth_tokens::check_is_closed_to_others;
use super::prelude::*;
use super::reaper::{QUICK_REAPER, check_reaped};
use super::receipt::{check_allowed_call, check_child_receipt, check_denial, check_parent};
use super::revoked_calls::{
    check_call_is_allowed, check_call_is_revoked, check_session_revocation,
};
use super::rotation::check_rotation_spares;
use super::session::{check_listed_and_counted, check_shows_as_before};
use super::session_views::{NOTHING, check_auth_context, check_capability_views, check_doing};

scenarios! {
    "resumed",
    /// Open sessions that are unused, used, once had a stream and a held call, or have an origin. Restart twice.
    /// Each time, their calls must succeed, and both views show them as before. One is left alone until the second restart.
    a_ready_session_outlives_a_restart in EVERY_MODE: [FORMAT_6],
    /// Open three sessions with a rotation after each, and restart twice. Do it with a seed file too.
    /// Each time, their calls must succeed, and both views show the same capabilities and keys as before.
    a_ready_session_outlives_a_rotation_and_a_restart in EVERY_MODE: [FORMAT_7],
    /// Send SIGTERM during a call, let the call end, and start again under another admin token. The session must be served.
    /// After a second restart it must show as before. Kill the edge during a further call. Both calls must have a receipt.
    a_session_that_was_busy_at_the_stop_outlives_it in EVERY_MODE (Once): [FORMAT_6, CRASH_3],
    /// Revoke one session whole, and one capability of another. Restart under a policy with a further grant, and then with other values of `ttl`.
    /// Each time, the revoked calls must fail, unseen by the child.
    a_new_policy_does_not_undo_a_revocation in EVERY_MODE: [FORMAT_8],
    /// Open three sessions, end one, and restart. Each must be listed and counted once, with its origin and no flag set.
    /// A call must move `lastSeenAt`, one in flight must show, and both views must have the same capabilities through revocations.
    it_is_shown_like_any_other in EVERY_MODE (EachChild): [SESSION_3, SESSION_4, SESSION_5, SESSION_6, SESSION_10, HEALTH_9, LIFE_11],
    /// Open a session, and restart. Its calls and samples must each leave one receipt, with the right parent and hashes, that verifies.
    /// Rotate. It must keep its key and be served, and a new session get the new key.
    its_calls_are_recorded in EVERY_MODE (EachState): [RECEIPT_1, RECEIPT_2, RECEIPT_11, FORMAT_5, FORMAT_9, AUTHORITY_6, AUTHORITY_7, AUTHORITY_8],
    /// Make two calls, and then twice restart and call again in the same session. Each grant's count must go on from where it was.
    its_budgets_go_on_counting in SESSION_DB (Once): [BUDGET_1],
    /// Open three sessions, revoke one capability, and restart. Its call must be refused with a `deny` receipt, and its sibling's allowed.
    /// Revoke a capability of the second session, and the third whole. Their calls must be refused, and the counts be right.
    it_can_be_revoked in EVERY_MODE (EachState): [REVOKE_6, REVOKE_7, REVOKE_8, RECEIPT_10],
    /// Open three sessions, and restart. Drain, delete and shut down one each. Each must act as any session does, and a stream must end.
    /// Restart again. The drained one must be a 404 or a 410, and the other two keep their states.
    it_can_be_ended in EVERY_MODE (EachChild): [LIFE_1, LIFE_2, LIFE_4, LIFE_5, LIFE_6, LIFE_14, LIFE_15, SESSION_9],
    /// Under a short idle expiry, open a session, restart, ping, and wait. The reaper must expire it unasked.
    /// With the reaper stopped, the first read must find it expired.
    it_idles_out in EVERY_MODE (Once): [LIFE_8, LIFE_9],
    /// Open two sessions, restart, and call in each. Delete one, and shut down the other. The child of each must exit.
    its_child_ends_with_it in DEDICATED (Once): [LIFE_16],
    /// Open a session under a policy with some grants and no sampling, with the tokens in variables. Restart.
    /// It must refuse wrong bearers, foreign origins, tools with no grant and sampling. No child may have a token in its environment.
    it_is_guarded in EVERY_MODE (EachChild): [ENFORCE_1, ENFORCE_2, ENFORCE_3, ENFORCE_5, ENFORCE_6],
    /// Open a session whose capability of `echo` lasts two seconds, and restart. Past that time, its call must fail.
    /// Restart again. It must still fail, or fail once a capability that was issued anew has run out.
    its_capabilities_end_with_their_ttl in EVERY_MODE (Once): [ENFORCE_4],
    /// Open a session with an OAuth token, and restart.
    /// Other subjects must get 403 or 404 on it, its owner must be served, and both views must show the owner's identity.
    it_keeps_its_principal in OAUTH: [OAUTH_5, OAUTH_9],
}

/// Restarts the edge that these sessions are on, and labels the steps that follow.
async fn resume<const N: usize>(sessions: [Session; N]) -> Result<(Edge, [Session; N])> {
    let edge = sessions[0].edge().restart().await?;
    edge.cx().step("after a restart");
    let sessions = sessions.map(|session| session.on(&edge));
    // The list, since a request for one session might be what brings it back.
    let list = edge.set_up(Sessions).await?;
    for session in &sessions {
        let is_ready = session.entry_in(&list).at("/lifecycle/state") == "ready";
        ensure!(
            is_ready,
            "a ready session did not outlive the restart (FORMAT-6)"
        );
    }
    Ok((edge, sessions))
}

/// Restarts twice, or once in a brief play, and claims each time that the sessions go on as they were.
async fn check_resumes(id: Id, sessions: &[Session]) -> Result<()> {
    let (cx, mut edge) = (sessions[0].cx(), sessions[0].edge().clone());
    let mut before = Vec::new();
    for session in sessions {
        before.push(session.set_up(Trust).await?);
    }
    for (label, used) in [
        ("after a restart", 1..sessions.len()),
        ("after a second restart", 0..sessions.len()),
    ] {
        cx.step(label);
        edge = edge.restart().await?;
        for session in &sessions[used] {
            for tool in ["echo", "sample"] {
                cx.check(id, &session.on(&edge).call(tool, json!({})).await?)
                    .tool_success();
            }
        }
        for (session, before) in sessions.iter().zip(&before) {
            check_shows_as_before(id, &session.on(&edge), before).await?;
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn a_ready_session_outlives_a_restart(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [left_alone, unused, used, was_held, closed] = open_sessions(&edge).await?;
    let with_origin = edge.mcp_client().with_origin(LOCAL_ORIGIN).open().await?;
    used.use_tool("sample").await?;
    drop(was_held.open_stream().await?);
    was_held.start_waiting_call().await?.finish().await?;
    closed.set_up(Shutdown).await?;
    check_resumes(FORMAT_6, &[left_alone, unused, used, was_held, with_origin]).await
}

async fn a_ready_session_outlives_a_rotation_and_a_restart(cx: &Context) -> Result<()> {
    let mut launches = vec![cx.edge()];
    if cx.mode().state != State::Forwarded && !cx.is_brief() {
        launches.push(with_seed(cx.edge_without_authority())?);
    }
    for launch in launches {
        let (edge, mut sessions) = (launch.start().await?, Vec::new());
        for _ in 0..3 {
            sessions.push(edge.open_session().await?);
            edge.set_up(Rotate).await?;
        }
        check_resumes(FORMAT_7, &sessions).await?;
    }
    Ok(())
}

async fn a_session_that_was_busy_at_the_stop_outlives_it(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let before = session.set_up(Trust).await?;
    let call = session.start_waiting_call().await?;
    edge.terminate();
    let_pass(SLACK).await;
    call.finish().await?;
    edge.stop().await?;

    cx.step("after a restart under another admin token");
    let launch = edge.launch().flag("--admin-token", "the-next-token");
    let edge = launch.start().await?;
    cx.check(FORMAT_6, &session.on(&edge).echo("hi").await?)
        .tool_success();

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a second restart");
    edge.stop().await?;
    let edge = launch
        .flag("--admin-token", cx.admin_token())
        .start()
        .await?;
    check_shows_as_before(FORMAT_6, &session.on(&edge), &before).await?;

    cx.step("killed during a further call");
    let _call = session.on(&edge).start_waiting_call().await?;
    let receipts = edge
        .crash_and_restart()
        .await?
        .admin(ToolReceipts)
        .query("tool_name", "wait");
    let list = receipts
        .poll(|list| list.rows("/receipts").len() >= 2)
        .await?;
    cx.check(CRASH_3, &list).rows("/receipts", 2);
    Ok(())
}

async fn a_new_policy_does_not_undo_a_revocation(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [whole, half] = open_sessions(&edge).await?;
    whole.use_tool("echo").await?;
    whole.set_up(RevokeTrust).await?;
    edge.revoke(&half.capabilities().await?.echo)
        .set_up()
        .await?;

    let mut edge = edge;
    let other_ttl = Policy::with_sampling().grant("echo", 1000).grant("*", 2000);
    for (label, policy) in [
        ("a further grant", three_grants()),
        ("other values of ttl", other_ttl),
    ] {
        cx.step(format!("after a restart under a policy with {label}"));
        edge.stop().await?;
        edge = edge.launch().policy(policy).start().await?;
        for (session, tool) in [
            (&whole, "echo"),
            (&whole, "greet"),
            (&whole, "sample"),
            (&half, "echo"),
        ] {
            check_call_fails(FORMAT_8, &session.on(&edge), tool).await?;
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn it_is_shown_like_any_other(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let with_origin = edge.mcp_client().with_origin(LOCAL_ORIGIN).open().await?;
    let [session, closed] = open_sessions(&edge).await?;
    closed.set_up(Shutdown).await?;
    let (edge, [with_origin, session]) = resume([with_origin, session]).await?;

    check_listed_and_counted(&edge, &[&with_origin, &session], &[&closed]).await?;
    for (session, origin) in [(&with_origin, Some(LOCAL_ORIGIN)), (&session, None)] {
        check_auth_context(cx, &check_doing(session, NOTHING).await?, origin);
    }
    let_pass(NOTICEABLE).await;
    check_was_seen(&session, session.echo("hi").await?.sent_at).await?;
    check_listed_and_counted(&edge, &[&with_origin, &session], &[&closed]).await?;

    let while_busy = async {
        let held = Situation::Busy.hold(session.clone()).await?;
        for view in session.views().await? {
            cx.check(SESSION_6, &view)
                .field("/ownership/requestStreamActive", true);
        }
        held.release().await
    };
    cx.part(&[SESSION_6], while_busy).await;
    cx.step("after a restart");
    cx.part(
        &[SESSION_3, SESSION_4],
        check_capability_views(&with_origin),
    )
    .await;
    Ok(())
}

async fn its_calls_are_recorded(cx: &Context) -> Result<()> {
    let session = cx.edge().start().await?.open_session().await?;
    session.use_tool("sample").await?;
    let (edge, [session]) = resume([session]).await?;
    cx.part(&[RECEIPT_2], check_child_receipt(&session, "hi"))
        .await;
    cx.part(&[RECEIPT_1], check_allowed_call(&session, "echo"))
        .await;
    cx.part(&[RECEIPT_11], check_parent(&session)).await;
    let again = json!({"message": "again"});
    cx.part(&[FORMAT_9], check_hashes(&session, "sample", again))
        .await;
    cx.part(&[FORMAT_5], check_receipts_verify(&edge)).await;
    let rotation = [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8];
    cx.part(&rotation, check_rotation_spares(&session)).await;
    Ok(())
}

async fn its_budgets_go_on_counting(cx: &Context) -> Result<()> {
    let mut session = cx
        .edge()
        .policy(three_grants())
        .start()
        .await?
        .open_session()
        .await?;
    let own = session.capabilities().await?;
    session.use_tool("echo").await?;
    for restarts in 1..=if cx.is_brief() { 1 } else { 2 } {
        let edge;
        (edge, [session]) = resume([session]).await?;
        session.use_tool("echo").await?;
        session.use_tool("sample").await?;
        check_usages(
            BUDGET_1,
            &edge,
            &[(&own.echo, 0, 2 + restarts), (&own.echo, 1, restarts)],
        )
        .await?;
    }
    Ok(())
}

async fn it_can_be_revoked(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let sessions = open_sessions::<3>(&edge).await?;
    let (earlier, later) = (
        sessions[0].capabilities().await?,
        sessions[1].capabilities().await?,
    );
    edge.revoke(&earlier.echo).set_up().await?;
    let (edge, [revoked_before, revoked_now, untouched]) = resume(sessions).await?;

    check_call_is_revoked(REVOKE_8, &revoked_before, "echo").await?;
    check_call_is_allowed(REVOKE_8, &revoked_before, "greet").await?;
    check_denial(&revoked_before, "echo").await?;
    check_session_revocation(REVOKE_7, &revoked_before, 1).await?;

    check_call_is_allowed(REVOKE_6, &revoked_now, "echo").await?;
    edge.revoke(&later.echo).set_up().await?;
    check_call_is_revoked(REVOKE_6, &revoked_now, "echo").await?;

    check_session_revocation(REVOKE_7, &untouched, 2).await?;
    check_call_is_revoked(REVOKE_6, &untouched, "greet")
        .await
        .map(drop)
}

async fn it_can_be_ended(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let (edge, [drained, deleted, closed]) = resume(open_sessions(&edge).await?).await?;
    check_drain(&drained, NEVER).await?;
    check_is_draining(&drained).await?;
    check_ends_at_once(Ending::Delete, &deleted).await?;
    let stream = closed.open_stream().await?;
    check_ends_at_once(Ending::Shutdown, &closed).await?;
    let has_ended = cx.eventually(|| stream.has_ended()).await;
    cx.claim(
        LIFE_15,
        "the stream of a closed session",
        has_ended,
        "it ends",
        "it stays open",
    );
    drop(stream);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a second restart");
    let edge = edge.restart().await?;
    let call = drained.on(&edge).echo(REFUSED).await?;
    cx.check(LIFE_4, &call)
        .status_that("404 or 410", |status| matches!(status, 404 | 410));
    check_state(SESSION_9, &deleted.on(&edge), Deleted).await?;
    check_state(SESSION_9, &closed.on(&edge), Closed).await
}

async fn it_idles_out(cx: &Context) -> Result<()> {
    // It is used once after the restart, so that the time at which it expires is known.
    let outwait = async |reaper: u64, pause: u64| {
        with_growing_span(1000, async |idle_expiry| {
            let launch = cx.edge().timing(IdleExpiry, idle_expiry);
            let edge = launch.timing(ReaperInterval, reaper).start().await?;
            let session = edge.open_session().await?;
            let session = session.on(&edge.restart().await?);
            let ping = session.ping().await?.require(200)?;
            wait_out(&ping, idle_expiry + pause).await;
            Ok(Some((
                session.send(Trust).await?,
                ping.sent_at,
                idle_expiry,
            )))
        })
        .await
    };
    let reaped = outwait(QUICK_REAPER, 2 * NOTICEABLE).await?;
    cx.step("after a restart, past the idle expiry");
    check_reaped(cx, &reaped.0, Expired, reaped.1, reaped.2);

    if cx.is_brief() {
        return Ok(());
    }
    let (read, ..) = outwait(NEVER, 0).await?;
    cx.check(LIFE_9, &read).field("/lifecycle/state", Expired);
    Ok(())
}

async fn its_child_ends_with_it(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let (edge, sessions) = resume(open_sessions::<2>(&edge).await?).await?;
    let mut children = Vec::new();
    for (ending, session) in Ending::AT_ONCE.into_iter().zip(&sessions) {
        children.push((&edge, mark_child(session, ending.name()).await?));
        ending.end(session).await?;
    }
    check_children_exit(&children).await;
    Ok(())
}

async fn it_is_guarded(cx: &Context) -> Result<()> {
    let edge = with_some_grants(with_tokens_in_variables(cx))
        .start()
        .await?;
    let (edge, [session]) = resume(open_sessions(&edge).await?).await?;
    cx.part(&[ENFORCE_1], check_needs_the_bearer(&session))
        .await;
    cx.part(&[ENFORCE_2], check_refuses_foreign_origins(&session))
        .await;
    cx.part(&[ENFORCE_3], check_only_granted_tools(&session))
        .await;
    cx.part(&[ENFORCE_5], check_no_sampling(&session, "tool_1"))
        .await;
    check_children_lack(&edge, &[cx.admin_token(), cx.mcp_token()])
}

/// An edge may give a session new capabilities when it resumes one whose own have expired.
async fn its_capabilities_end_with_their_ttl(cx: &Context) -> Result<()> {
    let session = with_a_short_ttl(cx.edge())
        .start()
        .await?
        .open_session()
        .await?;
    let (issued, mut end) = (session.capability_ids().await?, end_of_the_short_ttl());
    let (_, [session]) = resume([session]).await?;
    if session.capability_ids().await? != issued {
        end = end_of_the_short_ttl();
    }
    wait_until(end).await;
    check_call_fails(ENFORCE_4, &session, "echo").await?;

    if cx.is_brief() {
        return Ok(());
    }
    let issued = session.capability_ids().await?;
    let (_, [session]) = resume([session]).await?;
    cx.step("after a restart past the ttl");
    if session.capability_ids().await? != issued {
        wait_until(end_of_the_short_ttl()).await;
    }
    check_call_fails(ENFORCE_4, &session, "echo").await
}

async fn it_keeps_its_principal(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let (_, [session]) = resume([open_as(&edge, "alice", every_claim()).await?]).await?;
    check_is_closed_to_others(&session, &every_claim()).await?;
    cx.check(OAUTH_9, &session.echo("hi").await?).tool_success();
    for view in session.views().await? {
        check_method(cx, &view);
    }
    Ok(())
}
