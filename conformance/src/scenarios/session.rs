//! SESSION: the list of sessions, and the routes for one of them.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::steps::{
    Ended, NEVER, UNKNOWN_MCP_SESSION, admin_state, ended_sessions, open_sessions, sorted,
};
use crate::harness::{Context, Endpoint, Reply, Session, Shape, Timing, UNKNOWN_SESSION};
use crate::requirements::ids::*;

scenarios! {
    "session",
    a_fresh_edge_lists_none: [SESSION_1, SESSION_2, FORMAT_1],
    both_views_show_the_same_capabilities: [SESSION_3, SESSION_4],
    the_auth_context_says_who_opened_it: [SESSION_5, FORMAT_1],
    ownership_follows_the_streams: [SESSION_6, FORMAT_1],
    an_unknown_id_is_404: [SESSION_7],
    an_ended_session_stays_as_it_is: [SESSION_8, FORMAT_1],
    an_ended_session_is_known_after_a_restart: [SESSION_9],
    each_session_is_listed_once: [SESSION_10, FORMAT_1],
    sessions_opened_at_once_are_each_listed: [SESSION_10],
    the_list_has_no_page_size: [SESSION_10],
}

async fn a_fresh_edge_lists_none(cx: &Context) -> Result<()> {
    let durable = cx
        .edge_without_authority()
        .start()
        .await?
        .send(Endpoint::Sessions)
        .await?;
    cx.snapshot("list", &durable);
    let timed = cx
        .edge_without_stores()
        .timing(Timing::IdleExpiry, 70_001)
        .timing(Timing::DrainGrace, 7002)
        .timing(Timing::ReaperInterval, 703);
    let bare = timed
        .start()
        .await?
        .admin(Endpoint::Sessions)
        .remark("no store, other timings")
        .send()
        .await?;

    for (list, timings) in [(durable, [900_000, 5000, 250]), (bare, [70_001, 7002, 703])] {
        cx.check(SESSION_1, &list)
            .field("/configured", true)
            .field("/activeCount", 0)
            .field("/terminalCount", 0)
            .field("/activeSessions", json!([]))
            .field("/terminalSessions", json!([]));
        for (key, millis) in [
            "/idleExpiryMillis",
            "/drainGraceMillis",
            "/reaperIntervalMillis",
        ]
        .into_iter()
        .zip(timings)
        {
            cx.check(SESSION_2, &list).field(key, millis);
        }
    }
    Ok(())
}

/// The list and the trust read, each with the pointer to this session in it.
async fn both_views(session: &Session, remark: &str) -> Result<[(Reply, String); 2]> {
    let list = session
        .admin(Endpoint::Sessions)
        .remark(remark)
        .set_up()
        .await?;
    let entry = session.entry_in(&list)?;
    Ok([
        (list, entry),
        (
            session
                .admin(Endpoint::Trust)
                .remark(remark)
                .set_up()
                .await?,
            String::new(),
        ),
    ])
}

async fn both_views_show_the_same_capabilities(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [ready, closed] = open_sessions(&edge).await?;
    closed.set_up(Endpoint::Shutdown).await?;
    let keys = |id| {
        [
            (id, Shape::Text),
            ("issuerPublicKey", Shape::Text),
            ("subjectPublicKey", Shape::Text),
        ]
    };
    let triples = |reply: &Reply, pointer: &str, id: &'static str| {
        sorted(
            reply
                .rows(pointer)
                .iter()
                .map(|row| keys(id).iter().map(|(key, _)| row[key].clone()).collect()),
        )
    };

    for (session, state, revoked) in [(ready, "ready", 0), (closed, "closed", 1)] {
        let [(list, entry), (trust, _)] = both_views(&session, state).await?;
        let listed = format!("{entry}/capabilities");
        cx.check(SESSION_3, &list).rows(&listed, 2);
        let posted = async {
            let capability = trust.string(&format!("/capabilities/{revoked}/capabilityId"))?;
            edge.revoke(&capability).set_up().await?;
            let reread = session
                .admin(Endpoint::Trust)
                .remark(format!("{state}, one revoked"))
                .set_up()
                .await?;
            anyhow::Ok([reread, session.set_up(Endpoint::RevokeTrust).await?])
        };
        let mut views = vec![trust.clone()];
        let later = posted.await.map(|replies| views.extend(replies));

        for index in 0..2 {
            let pointer = format!("{listed}/{index}");
            cx.check(SESSION_3, &list)
                .keys(&pointer, &keys("id"))
                .absent(&format!("{pointer}/capabilityId"))
                .absent(&format!("{pointer}/revoked"));
            let pointer = format!("/capabilities/{index}");
            for (view, flag) in views
                .iter()
                .zip([Some(false), Some(index == revoked), None])
            {
                let check = cx
                    .check(SESSION_4, view)
                    .keys(&pointer, &keys("capabilityId"))
                    .absent(&format!("{pointer}/id"));
                match flag {
                    Some(flag) => check.field(&format!("{pointer}/revoked"), flag),
                    None => check.shape(&format!("{pointer}/revoked"), Shape::Flag),
                };
            }
        }
        later?;
        let expected = triples(&list, &listed, "id");
        ensure!(
            !json!(expected).to_string().contains("null"),
            "{} lacks a key of a capability",
            list.label
        );
        for view in &views {
            cx.check(SESSION_4, view).equal(
                "ids and keys, against the list's",
                triples(view, "/capabilities", "capabilityId"),
                &expected,
            );
        }
    }
    Ok(())
}

async fn the_auth_context_says_who_opened_it(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for (name, origin) in [
        ("with_an_origin", Some("http://localhost:3000")),
        ("without_an_origin", None),
    ] {
        let session = origin
            .into_iter()
            .fold(edge.mcp_client(), Session::with_origin)
            .open()
            .await?;
        cx.snapshot(name, &session.trust_at_rest().await?);

        let mut views = Vec::from(both_views(&session, "ready").await?);
        views.push((session.set_up(Endpoint::RevokeTrust).await?, String::new()));
        session.set_up(Endpoint::Shutdown).await?;
        views.extend(both_views(&session, "closed").await?);
        for (reply, entry) in views {
            let at = |key: &str| format!("{entry}/authContext/{key}");
            let check = cx
                .check(SESSION_5, &reply)
                .shape(&at("transport"), Shape::Text)
                .field(&at("method/kind"), "static_bearer")
                .shape(&at("method/token_fingerprint"), Shape::Text)
                .absent(&at("method/tokenFingerprint"));
            match origin {
                Some(origin) => check.field(&at("origin"), origin),
                None => check.absent(&at("origin")),
            };
        }
    }
    Ok(())
}

const OWNERSHIP: [(&str, Shape); 8] = [
    ("hostedIsolation", Shape::Text),
    ("hostedIdentityProfile", Shape::Text),
    ("requestStreamOwner", Shape::Text),
    ("notificationStreamOwner", Shape::Text),
    ("notificationDelivery", Shape::Text),
    ("requestStreamActive", Shape::Flag),
    ("notificationStreamAttached", Shape::Flag),
    ("requestOwnership", Shape::Object),
];

/// Waits for the two flags to be as given, claims them in both views, and returns the trust read.
async fn check_streams(
    session: &Session,
    when: &str,
    request: bool,
    notification: bool,
) -> Result<Reply> {
    let settled = |trust: &Reply| {
        trust.at("/ownership/requestStreamActive") == request
            && trust.at("/ownership/notificationStreamAttached") == notification
    };
    session.admin(Endpoint::Trust).poll(settled).await?;
    let views = both_views(session, when).await?;
    for (reply, entry) in &views {
        session
            .edge()
            .cx()
            .check(SESSION_6, reply)
            .field(&format!("{entry}/ownership/requestStreamActive"), request)
            .field(
                &format!("{entry}/ownership/notificationStreamAttached"),
                notification,
            );
    }
    let [_, (trust, _)] = views;
    Ok(trust)
}

async fn ownership_follows_the_streams(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(Timing::DrainGrace, NEVER).start().await?;
    let [session, bystander] = open_sessions(&edge).await?;
    check_streams(&session, "at rest", false, false).await?;

    let stream = session.open_stream();
    cx.snapshot(
        "1_a_stream_is_open",
        &check_streams(&session, "a GET stream is open", false, true).await?,
    );
    check_streams(&bystander, "another session has a stream", false, false).await?;
    drop(stream);
    check_streams(&session, "the stream was closed", false, false).await?;

    let call = session.start_waiting_call().await?;
    cx.snapshot(
        "2_a_call_is_in_flight",
        &check_streams(&session, "a call is in flight", true, false).await?,
    );
    check_streams(&bystander, "another session has a call", false, false).await?;
    edge.release_waiting_calls()?;
    check_streams(&session, "the call was answered", false, false).await?;
    drop(call);

    let mut views = Vec::from(both_views(&session, "ready").await?);
    for endpoint in [Endpoint::RevokeTrust, Endpoint::Drain, Endpoint::Shutdown] {
        views.push((session.set_up(endpoint).await?, String::new()));
    }
    views.extend(both_views(&session, "closed").await?);
    for (reply, entry) in views {
        cx.check(SESSION_6, &reply)
            .keys(&format!("{entry}/ownership"), &OWNERSHIP);
    }
    Ok(())
}

async fn an_unknown_id_is_404(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for endpoint in Endpoint::PER_SESSION {
        cx.check(SESSION_7, &edge.send(endpoint).await?)
            .status(404)
            .text(UNKNOWN_MCP_SESSION)
            .snapshot(endpoint.name());
    }
    let session = edge.open_session().await?;
    let before = admin_state(&edge).await?;
    let id = session.id();
    for unknown in [
        UNKNOWN_SESSION,
        "nope",
        id.get(..id.len().saturating_sub(1)).unwrap_or("x"),
        &format!("{id}0"),
    ] {
        for endpoint in Endpoint::PER_SESSION {
            let reply = edge
                .admin_for(endpoint, unknown)
                .remark("beside a live session")
                .send()
                .await?;
            let after = admin_state(&edge).await?;
            cx.check(SESSION_7, &reply)
                .status(404)
                .text(UNKNOWN_MCP_SESSION)
                .equal("the state afterwards", after, &before);
        }
    }
    Ok(())
}

async fn an_ended_session_stays_as_it_is(cx: &Context) -> Result<()> {
    for ended in ended_sessions(cx).await? {
        let session = &ended.session;
        for endpoint in Endpoint::PER_SESSION {
            let reply = session.admin(endpoint).remark(ended.how).send().await?;
            let list = session.set_up(Endpoint::Sessions).await?;
            let tombstone = list
                .rows("/terminalSessions")
                .iter()
                .find(|row| row["sessionId"] == session.id());
            let state = tombstone.map(|row| &row["lifecycle"]["state"]);
            cx.check(SESSION_8, &reply)
                .field("/lifecycle/state", ended.state)
                .equal("its tombstone's state afterwards", state, ended.state);
            if endpoint == Endpoint::Trust || ended.how == "deleted" {
                cx.snapshot(&format!("{}_{}", ended.how, endpoint.name()), &reply);
            }
        }
        let again = session
            .admin(Endpoint::Trust)
            .remark("after all four routes");
        cx.check(SESSION_8, &again.send().await?)
            .field("/lifecycle/state", ended.state);
    }
    Ok(())
}

async fn an_ended_session_is_known_after_a_restart(cx: &Context) -> Result<()> {
    let ended = ended_sessions(cx).await?;
    for on_one_edge in ended.chunk_by(Ended::shares_an_edge_with) {
        let edge = on_one_edge[0].session.edge();
        edge.stop().await?;
        // Or a session whose expiry was never stored would expire again, and look the same.
        let patient = edge.launch().timing(Timing::IdleExpiry, NEVER);
        let edge = patient.start().await?;
        for ended in on_one_edge {
            let remark = format!("{}, then a restart", ended.how);
            let trust = ended
                .session
                .on(&edge)
                .admin(Endpoint::Trust)
                .remark(&remark)
                .send()
                .await?;
            cx.check(SESSION_9, &trust)
                .field("/lifecycle/state", ended.state)
                .rows("/capabilities", 2);
            let list = edge
                .admin(Endpoint::Sessions)
                .remark(remark)
                .set_up()
                .await?;
            let is_listed = list
                .column("/terminalSessions", "sessionId")
                .contains(&ended.session.id().into());
            cx.check(SESSION_9, &list)
                .equal("whether terminalSessions holds it", is_listed, true);
        }
    }
    Ok(())
}

async fn each_session_is_listed_once(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(Timing::DrainGrace, NEVER).start().await?;
    let [ready, used, draining, deleted, closed] = open_sessions(&edge).await?;
    used.use_tool("echo").await?;
    draining.set_up(Endpoint::Drain).await?;
    deleted.delete().await?.require(204)?;
    closed.set_up(Endpoint::Shutdown).await?;
    for session in [&ready, &used, &draining] {
        session.trust_at_rest().await?;
    }

    let list = edge.send(Endpoint::Sessions).await?;
    let keys = [
        ("sessionId", Shape::Text),
        ("authContext", Shape::Object),
        ("lifecycle", Shape::Object),
        ("ownership", Shape::Object),
        ("capabilities", Shape::List),
    ];
    let mut listed = Vec::new();
    for (rows, count) in [
        ("/activeSessions", "/activeCount"),
        ("/terminalSessions", "/terminalCount"),
    ] {
        cx.check(SESSION_10, &list)
            .shape(rows, Shape::List)
            .field(count, list.rows(rows).len());
        for index in 0..list.rows(rows).len() {
            cx.check(SESSION_10, &list)
                .keys(&format!("{rows}/{index}"), &keys);
        }
        listed.extend(list.column(rows, "sessionId"));
    }
    let opened = [ready, used, draining, deleted, closed].map(|session| Value::from(session.id()));
    let times_listed = opened
        .each_ref()
        .map(|id| listed.iter().filter(|each| *each == id).count());
    cx.check(SESSION_10, &list)
        .equal(
            "how often the ready, used, draining, deleted and closed session are listed",
            times_listed,
            [1; 5],
        )
        .equal("sessions listed", listed.len(), opened.len());
    cx.snapshot("list", &list);
    Ok(())
}

async fn sessions_opened_at_once_are_each_listed(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    let sessions = try_join_all((0..8).map(|_| edge.open_session())).await?;
    let opened = sorted(sessions.iter().map(|session| json!(session.id())));
    let list = edge.send(Endpoint::Sessions).await?;
    cx.check(SESSION_10, &list)
        .field("/activeCount", opened.len())
        .that(
            "activeSessions",
            sorted(list.column("/activeSessions", "sessionId")) == opened,
            "each of the sessions that were opened, once",
            &format!("{} sessions", list.rows("/activeSessions").len()),
        );
    Ok(())
}

/// More sessions than the other lists put on a page.
async fn the_list_has_no_page_size(cx: &Context) -> Result<()> {
    const SESSIONS: usize = 51;
    let edge = cx.edge_without_stores().start().await?;
    let mut sessions = Vec::new();
    for _ in 0..SESSIONS {
        sessions.push(edge.mcp_client().initialize().await?);
    }
    let list = edge
        .admin(Endpoint::Sessions)
        .remark("51 are open")
        .send()
        .await?;
    cx.check(SESSION_10, &list)
        .rows("/activeSessions", SESSIONS)
        .field("/activeCount", SESSIONS);
    for session in &sessions {
        session.set_up(Endpoint::Shutdown).await?;
    }
    let list = edge
        .admin(Endpoint::Sessions)
        .remark("51 are shut down")
        .send()
        .await?;
    cx.check(SESSION_10, &list)
        .rows("/terminalSessions", SESSIONS)
        .field("/terminalCount", SESSIONS);
    Ok(())
}
