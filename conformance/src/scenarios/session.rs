//! SESSION: the list of sessions, and which ids the routes for one of them know.

use futures_util::future::try_join_all;

use super::prelude::*;
use crate::harness::UNKNOWN_SESSION;

scenarios! {
    "session",
    /// Read the sessions of a fresh edge, with stores and without. Both lists must be empty, beside the three default timings.
    a_fresh_edge_lists_none in EVERY_MODE: [SESSION_1, SESSION_2, FORMAT_1],
    /// Send the four session routes an id that was never issued. Each must be 404 `unknown MCP session`.
    /// Repeat with near misses of a live and an ended session's id, and the live one's in a header. Nothing may change.
    an_unknown_id_is_404 in EVERY_MODE: [SESSION_7],
    /// Let four sessions end: deleted, shut down, drained and idled out.
    /// Read, revoke, drain and shut down each. Each must be a 200, and leave its state and times alone.
    /// Past the grace of that drain, and after a `DELETE`, the state must be the same, and a call a 410.
    an_ended_session_stays_as_it_is in EVERY_MODE (Once): [SESSION_8, FORMAT_1],
    /// Let four sessions end: deleted, shut down, drained and idled out. Restart, and then once more.
    /// Each time, a call must be a 410, both views must show each as before, and the four session routes must leave it so.
    an_ended_session_is_known_after_a_restart in EVERY_MODE: [SESSION_8, SESSION_9],
    /// Delete, shut down and drain sessions that have a call in flight or a stream open.
    /// Each must keep its state through the four session routes, once its call or stream has ended, and after a restart.
    a_session_that_ended_during_a_call_stays_ended in EVERY_MODE (EachChild): [SESSION_8, SESSION_9],
    /// Have a ready, a used, a draining, a deleted and a closed session. Each must be in its list once, with all its keys, and be counted.
    /// Check again with a stream and a call open, after shutting all down, and after a restart and a new session.
    each_session_is_listed_once in EVERY_MODE: [SESSION_10, HEALTH_9, FORMAT_1],
    /// Open one session and make a call. Then open eight at once. Each must be listed once.
    /// Delete and shut down each at the same time. Each must be among the terminal ones, once.
    sessions_opened_at_once_are_each_listed in EVERY_MODE (EachChild): [SESSION_10],
    /// Open 201 sessions. The list must hold all of them, and health count them.
    /// Shut all down, and check again. Restart, and check again.
    the_list_has_no_page_size in SHARED (Once): [SESSION_9, SESSION_10, HEALTH_9],
}

async fn a_fresh_edge_lists_none(cx: &Context) -> Result<()> {
    let check = async |launch: Launch| {
        let list = launch.start().await?.send(Sessions).await?;
        cx.check(SESSION_1, &list)
            .field("/configured", true)
            .field("/activeCount", 0)
            .field("/terminalCount", 0)
            .field("/activeSessions", json!([]))
            .field("/terminalSessions", json!([]));
        cx.check(SESSION_2, &list)
            .field("/idleExpiryMillis", 900_000)
            .field("/drainGraceMillis", 5000)
            .field("/reaperIntervalMillis", 250);
        anyhow::Ok(list)
    };
    cx.snapshot("list", &check(cx.edge()).await?);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("no store");
    check(cx.edge_without_stores()).await.map(drop)
}

async fn an_unknown_id_is_404(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for endpoint in Endpoint::PER_SESSION {
        let reply = edge.send(endpoint).await?;
        cx.check(SESSION_7, &reply)
            .status(404)
            .text(UNKNOWN_MCP_SESSION)
            .snapshot(endpoint.name());
    }

    cx.step("beside a live and an ended session");
    let [live, closed] = open_sessions(&edge).await?;
    closed.set_up(Shutdown).await?;
    let [capability, _] = live.capability_ids().await?;
    let mut unknown = vec![UNKNOWN_SESSION.to_owned(), "nope".to_owned(), capability];
    unknown.extend([live.id(), closed.id()].into_iter().flat_map(near_misses));
    unknown.retain(|id| !id.contains(['%', '/']));
    let mut state = AdminState::of(&edge).await?;
    for id in &unknown {
        let mut last = Reply::default();
        for endpoint in Endpoint::PER_SESSION {
            // Only the path names the session.
            let request = edge
                .admin_for(endpoint, id)
                .header("mcp-session-id", Some(live.id()));
            last = request.send().await?;
            cx.check(SESSION_7, &last)
                .status(404)
                .text(UNKNOWN_MCP_SESSION);
        }
        cx.check(SESSION_7, &last)
            .no_changes(&state.changes().await?);
    }
    Ok(())
}

/// Claims that the four routes accept an ended session, and leave its tombstone as it was.
async fn check_stays_ended(ending: Ending, session: &Session) -> Result<Vec<(Endpoint, Reply)>> {
    let (cx, mut replies) = (session.cx(), Vec::new());
    let before = session.entry_in(&session.set_up(Sessions).await?);
    for endpoint in Endpoint::PER_SESSION {
        let reply = session.send(endpoint).await?;
        cx.check(SESSION_8, &reply)
            .field("/lifecycle/state", ending.state());
        for view in session.views().await? {
            cx.check(SESSION_8, &view)
                .field("/lifecycle/state", ending.state());
            for key in ["lastSeenAt", "drainDeadlineAt", "reconnect/resumable"] {
                let pointer = format!("/lifecycle/{key}");
                cx.check(SESSION_8, &view)
                    .field(&pointer, before.at(&pointer));
            }
        }
        replies.push((endpoint, reply));
    }
    Ok(replies)
}

async fn an_ended_session_stays_as_it_is(cx: &Context) -> Result<()> {
    let ended = ended_sessions(cx).await?;
    let_pass(SLACK).await;
    for (ending, session) in &ended {
        cx.step(format!("a session that is {}", ending.name()));
        for (endpoint, reply) in check_stays_ended(*ending, session).await? {
            if endpoint == Trust || *ending == Ending::Delete {
                cx.snapshot(&format!("{}_{}", ending.name(), endpoint.name()), &reply);
            }
        }
    }

    cx.step("once the grace of that drain is over, and after a DELETE");
    let_pass(SHORT_GRACE + SLACK).await;
    for (ending, session) in &ended {
        session.delete().await?;
        check_state(SESSION_8, session, ending.state()).await?;
        cx.check(SESSION_8, &session.echo(REFUSED).await?)
            .status(410);
    }
    Ok(())
}

/// Claims that both views show the session as `before`, its trust read of an earlier run, did.
pub(super) async fn check_shows_as_before(id: Id, session: &Session, before: &Reply) -> Result<()> {
    for view in session.views().await? {
        let mut check = session.cx().check(id, &view);
        for pointer in [
            "/lifecycle/state",
            "/lifecycle/createdAt",
            "/lifecycle/reconnect/resumable",
        ] {
            check = check.field(pointer, before.at(pointer));
        }
        check
            .includes("/authContext", &before.auth_context())
            .equal(
                "the ids and keys of its capabilities",
                view.capabilities(),
                before.capabilities(),
            );
    }
    Ok(())
}

async fn an_ended_session_is_known_after_a_restart(cx: &Context) -> Result<()> {
    let mut ended = ended_sessions(cx).await?;
    // The list, since a trust read of its own might be what stores a tombstone.
    let mut before = Vec::new();
    for (_, session) in &ended {
        before.push(session.entry_in(&session.set_up(Sessions).await?));
    }
    for restart in ["a restart", "a second restart"] {
        ended = after_a_restart(&ended).await?;
        for ((ending, session), before) in ended.iter().zip(&before) {
            cx.step(format!(
                "a session that is {}, after {restart}",
                ending.name()
            ));
            cx.check(SESSION_9, &session.echo(REFUSED).await?)
                .status(410);
            check_shows_as_before(SESSION_9, session, before).await?;
            for (_, reply) in check_stays_ended(*ending, session).await? {
                cx.check(SESSION_9, &reply).status(200);
            }
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn a_session_that_ended_during_a_call_stays_ended(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let mut ended = Vec::new();
    for ending in Ending::ON_REQUEST {
        for situation in [Situation::Busy, Situation::Streaming] {
            let held = situation.open(&edge).await?;
            let session = held.session.clone();
            ending.end(&session).await?;
            check_stays_ended(ending, &session).await?;
            held.release().await?;
            ended.push((ending, session));
        }
    }
    cx.step("once the call or the stream has ended too");
    let_pass(SLACK).await;
    for (ending, session) in &ended {
        check_state(SESSION_8, session, ending.state()).await?;
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    for (ending, session) in after_a_restart(&ended).await? {
        check_state(SESSION_9, &session, ending.state()).await?;
    }
    Ok(())
}

/// Claims that the list holds these sessions, each once and whole, and that both routes count them.
pub(super) async fn check_listed(
    edge: &Edge,
    active: &[&Session],
    terminal: &[&Session],
) -> Result<Reply> {
    let (cx, list) = (edge.cx(), edge.send(Sessions).await?);
    let keys = [
        ("sessionId", Shape::Text),
        ("authContext", Shape::Object),
        ("lifecycle", Shape::Object),
        ("ownership", Shape::Object),
        ("capabilities", Shape::List),
    ];
    for (kind, sessions) in [("active", active), ("terminal", terminal)] {
        let rows = format!("/{kind}Sessions");
        let listed = sorted(list.column(&rows, "sessionId"));
        let expected = sorted(sessions.iter().map(|session| json!(session.id())));
        cx.check(SESSION_10, &list)
            .shape(&rows, Shape::List)
            .field(&format!("/{kind}Count"), listed.len())
            .same_rows(&format!("the ids in {}", &rows[1..]), &listed, &expected);
        for row in list.each_row(&rows) {
            cx.check(SESSION_10, &row).keys("", &keys);
        }
    }
    Ok(list)
}

pub(super) async fn check_listed_and_counted(
    edge: &Edge,
    active: &[&Session],
    terminal: &[&Session],
) -> Result<Reply> {
    edge.cx()
        .check(HEALTH_9, &edge.send(Health).await?)
        .field("/sessions/activeCount", active.len())
        .field("/sessions/terminalCount", terminal.len());
    check_listed(edge, active, terminal).await
}

async fn each_session_is_listed_once(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let [ready, used, draining, deleted, closed] = open_sessions(&edge).await?;
    used.use_tool("echo").await?;
    draining.set_up(Drain).await?;
    Ending::Delete.end(&deleted).await?;
    Ending::Shutdown.end(&closed).await?;
    let (active, terminal) = ([&ready, &used, &draining], [&deleted, &closed]);
    for session in active {
        session.trust_at_rest().await?;
    }
    cx.snapshot(
        "list",
        &check_listed_and_counted(&edge, &active, &terminal).await?,
    );

    let streaming = Situation::Streaming.hold(ready.clone()).await?;
    let busy = Situation::Busy.hold(used.clone()).await?;
    ready.set_up(RevokeTrust).await?;
    check_listed_and_counted(&edge, &active, &terminal).await?;

    cx.step("the others are shut down too, some of them twice");
    let all = [&ready, &used, &draining, &deleted, &closed];
    for session in all {
        session.set_up(Shutdown).await?;
    }
    check_listed_and_counted(&edge, &[], &all).await?;
    streaming.release().await?;
    busy.release().await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart, and a new session");
    let edge = edge.restart().await?;
    check_listed_and_counted(&edge, &[&edge.open_session().await?], &all)
        .await
        .map(drop)
}

async fn sessions_opened_at_once_are_each_listed(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    // Whether the very first sessions can open at once is a rule of its own.
    let mut opened = vec![edge.open_session().await?];
    opened[0].use_tool("sample").await?;
    opened.extend(try_join_all((0..8).map(|_| edge.open_session())).await?);
    let sessions: Vec<_> = opened.iter().collect();
    check_listed(&edge, &sessions, &[]).await?;

    cx.step("each is deleted and shut down at once");
    let end = async |session: &Session| tokio::try_join!(session.delete(), session.send(Shutdown));
    try_join_all(opened.iter().map(end)).await?;
    check_listed(&edge, &[], &sessions).await.map(drop)
}

/// More sessions than the other lists put on their largest page. They share a child, to be quick.
async fn the_list_has_no_page_size(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(IdleExpiry, NEVER).start().await?;
    let mut opened = Vec::new();
    for _ in 0..201 {
        opened.push(edge.mcp_client().initialize().await?);
    }
    let sessions: Vec<_> = opened.iter().collect();
    cx.step("201 are open");
    check_listed_and_counted(&edge, &sessions, &[]).await?;

    cx.step("201 are shut down");
    for session in &sessions {
        session.set_up(Shutdown).await?;
    }
    check_listed_and_counted(&edge, &[], &sessions).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("201 are shut down, and the edge is restarted");
    let restarted = async {
        let edge = edge.restart().await?;
        for session in [sessions[0], sessions[200]] {
            cx.check(SESSION_9, &session.on(&edge).send(Trust).await?)
                .field("/lifecycle/state", Closed);
        }
        check_listed_and_counted(&edge, &[], &sessions).await
    };
    cx.part(&[SESSION_9], restarted).await;
    Ok(())
}
