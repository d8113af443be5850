//! LIFE: what keeps a session from idling out, and what does not.

use super::prelude::*;

scenarios! {
    "life",
    /// After a pause, send a call, a ping, `tools/list`, a notification and a refused call, each in a session of its own. Do it twice, and open a stream.
    /// Each must move `lastSeenAt` to its own time, and `idleExpiresAt` one idle expiry further. `createdAt` must stay.
    every_request_on_mcp_is_activity in EVERY_MODE: [LIFE_11],
    /// Use a session, pause, and send every admin read with its id. Then use another session, and open a new one.
    /// Its `lastSeenAt` and `idleExpiresAt` must not move.
    an_admin_read_is_no_activity in EVERY_MODE: [LIFE_11],
    /// Under a short idle expiry, keep calling in one session, and keep reading another on the admin routes.
    /// Every call of the first must succeed. The second must be `expired`, and get 410.
    only_a_session_in_use_outlives_its_idle_expiry in EVERY_MODE (Once): [LIFE_11],
    /// Under a short idle expiry, leave alone a revoked session, one whose requests ended badly, and one with an open stream.
    /// The first two must expire. If the third does, its stream must end.
    nothing_in_its_past_keeps_a_session_from_idling_out in EVERY_MODE (Once): [LIFE_9, LIFE_15],
}

const DEFAULT_IDLE_EXPIRY: u64 = 900_000;

/// Claims that both views show activity from `since` on.
pub(super) async fn check_was_seen(session: &Session, since: u64) -> Result<()> {
    for view in session.views().await? {
        let (from, to) = (since - SLACK, view.received_at + SLACK);
        let expiry = from + DEFAULT_IDLE_EXPIRY..=to + DEFAULT_IDLE_EXPIRY;
        (session.cx().check(LIFE_11, &view))
            .time(
                "/lifecycle/lastSeenAt",
                "the time of the request",
                from..=to,
            )
            .time(
                "/lifecycle/idleExpiresAt",
                "one idle expiry after the request",
                expiry,
            );
    }
    Ok(())
}

async fn every_request_on_mcp_is_activity(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [calls, pings, lists, notifies, revoked, streams] = open_sessions(&edge).await?;
    revoked.set_up(RevokeTrust).await?;
    let created = calls.set_up(Trust).await?.number("/lifecycle/createdAt")?;

    // An edge might note only a session's first request.
    for round in ["a", "another"] {
        let_pass(NOTICEABLE).await;
        let check = async |what: &str, session: &Session, reply: Reply| {
            cx.step(format!("after {round} {what}"));
            check_was_seen(session, reply.sent_at).await
        };
        check("call", &calls, calls.echo("hi").await?).await?;
        check("ping", &pings, pings.ping().await?).await?;
        check(
            "tools/list",
            &lists,
            lists.rpc("tools/list", json!({})).await?,
        )
        .await?;
        check(
            "notification",
            &notifies,
            notifies.cancel_last_request().send().await?,
        )
        .await?;
        check("refused call", &revoked, revoked.echo(REFUSED).await?).await?;
    }
    cx.check(LIFE_11, &calls.send(Trust).await?)
        .field("/lifecycle/createdAt", created);

    cx.step("after a GET");
    let sent = now_millis();
    let _stream = streams.open_stream().await?;
    check_was_seen(&streams, sent).await
}

async fn an_admin_read_is_no_activity(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [session, other] = open_sessions(&edge).await?;
    session.use_tool("sample").await?;
    session.trust_at_rest().await?;
    let_pass(SLACK).await;
    let before = session.set_up(Trust).await?;
    let check_unmoved = async || {
        // Twice, since a read may move the times once it has answered.
        for view in [session.views().await?, session.views().await?].concat() {
            for pointer in ["/lifecycle/lastSeenAt", "/lifecycle/idleExpiresAt"] {
                cx.check(LIFE_11, &view).field(pointer, before.at(pointer));
            }
        }
        anyhow::Ok(())
    };

    let_pass(NOTICEABLE).await;
    cx.step("after every admin read");
    for endpoint in Endpoint::ALL {
        if endpoint.method() == Method::GET {
            session
                .admin(endpoint)
                .header("mcp-session-id", Some(session.id()))
                .set_up()
                .await?;
        }
    }
    check_unmoved().await?;

    cx.step("after a call of another session, and a new session");
    other.use_tool("echo").await?;
    edge.open_session().await?;
    check_unmoved().await
}

async fn only_a_session_in_use_outlives_its_idle_expiry(cx: &Context) -> Result<()> {
    with_growing_span(1200, async |idle_expiry| {
        let edge = cx.edge().timing(IdleExpiry, idle_expiry).start().await?;
        let watched = edge.mcp_client().initialize().await?;
        let opened = watched.set_up(Trust).await?;
        let used = edge.open_session().await?;
        let mut calls = vec![used.echo("hi").await?];
        while now_millis() < calls[0].received_at + idle_expiry + SLACK {
            let_pass(idle_expiry / 8).await;
            watched.views().await?;
            calls.push(used.echo("hi").await?);
        }
        let each_came_in_time = |two: &[Reply]| came_within(&two[1], &two[0], idle_expiry);
        if !calls[0].is(200) || !calls.windows(2).all(each_came_in_time) {
            return Ok(None);
        }

        cx.step("a session that makes a call several times in each idle expiry");
        for call in &calls {
            cx.check(LIFE_11, call).tool_success();
        }
        cx.step("a session that was only read on the admin routes");
        wait_out(&opened, idle_expiry).await;
        check_state(LIFE_11, &watched, Expired).await?;
        cx.check(LIFE_11, &watched.echo(REFUSED).await?).status(410);
        Ok(Some(()))
    })
    .await
}

async fn nothing_in_its_past_keeps_a_session_from_idling_out(cx: &Context) -> Result<()> {
    let (sessions, streaming, stream) = with_growing_span(700, async |idle_expiry| {
        let edge = cx.edge().timing(IdleExpiry, idle_expiry).start().await?;
        let streaming = edge.open_session().await?;
        let stream = streaming.open_stream().await?;
        let [revoked, unlucky] = open_sessions(&edge).await?;
        revoked.set_up(RevokeTrust).await?;
        revoked.echo(REFUSED).await?.require(200)?;
        for mishap in Mishap::ALL {
            mishap.befall(&unlucky).await?;
        }
        unlucky.trust_at_rest().await?;
        wait_out(&unlucky.trust_once_detached().await?, idle_expiry).await;
        Ok(Some(([revoked, unlucky], streaming, stream)))
    })
    .await?;
    let labels = ["a revoked session", "a session whose requests ended badly"];
    for (label, session) in labels.into_iter().zip(&sessions) {
        cx.step(format!("{label}, past its idle expiry"));
        check_state(LIFE_9, session, Expired).await?;
    }

    // Whether an open stream keeps a session is free, but it must not outlast one.
    cx.step("a session with an open stream, past its idle expiry");
    let is_kept = streaming.set_up(Trust).await?.at("/lifecycle/state") == "ready";
    let holds = is_kept || cx.eventually(|| stream.has_ended()).await;
    cx.claim(
        LIFE_15,
        "the stream",
        holds,
        "it ends if its session does",
        "it stays open",
    );
    Ok(())
}
