//! SESSION: what the list and the trust route show of one session.

use super::prelude::*;
use super::revoke::check_flags;

scenarios! {
    "session",
    /// Take an idle, a streaming, a busy, a draining and a closed session. Revoke one capability of each, and then the session.
    /// At each step, the list and the trust route must show the same ids and keys, each under its own names, and the trust route the right flags.
    /// Repeat for sessions that ended in each of four ways, and for a closed one after a restart.
    both_views_show_the_same_capabilities in EVERY_MODE: [SESSION_3, SESSION_4],
    /// Open two sessions with an `Origin` and one without.
    /// Every view must show that origin or none, and the bearer's method in snake_case: after a call, draining, closed, and after a restart.
    the_auth_context_says_who_opened_it in EVERY_MODE: [SESSION_5, FORMAT_1],
    /// Open and close GET streams, and hold and release calls: alone, together, two calls at once, and during a drain.
    /// At each step, both views must flag just the stream and the request that are open, and none on another session.
    ownership_follows_the_streams in EVERY_MODE: [SESSION_6, FORMAT_1],
    /// Hang up on a call, cancel one, get a tool's error, ask for an unknown method, decline a sample, and drop a stream.
    /// After each, no flag may be left set. After a second GET beside a stream, the flag must say whether the first is still open.
    ownership_outlasts_a_mishap in EVERY_MODE: [SESSION_6],
    /// Read, revoke, drain and shut down a session, and restart.
    /// Each reply and each view must have the eight keys of `ownership`, with the same isolation and identity profile.
    ownership_has_its_keys_in_every_state in EVERY_MODE: [SESSION_6],
}

fn check_capability_keys(id: Id, cx: &Context, view: &Reply, id_key: &str, other_key: &str) {
    let keys = [id_key, "issuerPublicKey", "subjectPublicKey"].map(|key| (key, Shape::Text));
    cx.check(id, view).rows("/capabilities", 2);
    for row in view.each_row("/capabilities") {
        cx.check(id, &row)
            .keys("", &keys)
            .absent(&format!("/{other_key}"));
    }
}

/// Revokes one capability and then the session, and claims the capability objects at each step.
pub(super) async fn check_capability_views(session: &Session) -> Result<()> {
    let cx = session.cx();
    let check_list = async || {
        let entry = session.entry_in(&session.set_up(Sessions).await?);
        check_capability_keys(SESSION_3, cx, &entry, "id", "capabilityId");
        for row in entry.each_row("/capabilities") {
            cx.check(SESSION_3, &row).absent("/revoked");
        }
        anyhow::Ok(entry)
    };
    let entry = check_list().await?;
    let check_trust = |trust: &Reply, revoked: &[&str]| {
        check_capability_keys(SESSION_4, cx, trust, "capabilityId", "id");
        check_flags(SESSION_4, cx, trust, revoked);
        let claim = "the ids and keys, which are those of the list";
        cx.check(SESSION_4, trust)
            .equal(claim, trust.capabilities(), entry.capabilities());
    };
    check_trust(&session.send(Trust).await?, &[]);

    let ids = [
        entry.string("/capabilities/0/id")?,
        entry.string("/capabilities/1/id")?,
    ];
    // Now the first and now the second, without regard to the order in which they are listed.
    let list = session.set_up(Sessions).await?;
    let opened = list.rows("/activeSessions").len() + list.rows("/terminalSessions").len();
    let one = &ids[opened % 2];
    session.edge().revoke(one).set_up().await?;
    check_trust(&session.send(Trust).await?, &[one]);
    let later = check_list().await?;
    let claim = "the ids and keys, which are those before the revocation";
    cx.check(SESSION_3, &later)
        .equal(claim, later.capabilities(), entry.capabilities());

    check_trust(&session.send(RevokeTrust).await?, &[&ids[0], &ids[1]]);
    check_trust(&session.send(Trust).await?, &[&ids[0], &ids[1]]);
    Ok(())
}

async fn both_views_show_the_same_capabilities(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        edge.set_up(Rotate).await?;
        check_capability_views(&held.session).await?;
        held.release().await?;
    }
    cx.step("a closed session");
    let closed = edge.open_session().await?;
    closed.set_up(Shutdown).await?;
    check_capability_views(&closed).await?;

    if cx.is_brief() {
        return Ok(());
    }
    let ended = ended_sessions(cx).await?;
    for (ending, session) in &ended {
        cx.step(format!("a session that is {}", ending.name()));
        check_capability_views(session).await?;
    }

    cx.step("a closed session, after a restart");
    let closed = edge.open_session().await?;
    closed.set_up(Shutdown).await?;
    check_capability_views(&closed.on(&edge.restart().await?)).await
}

pub(super) fn check_auth_context(cx: &Context, view: &Reply, origin: Option<&str>) {
    let is_snake_case =
        |text: &str| !text.is_empty() && !text.contains(|it: char| it.is_uppercase() || it == '-');
    let kind = |kind: Option<&Value>| kind.and_then(Value::as_str).is_some_and(is_snake_case);
    let mut check = cx
        .check(SESSION_5, view)
        .shape("/authContext/transport", Shape::Text)
        .field_that("/authContext/method/kind", "a word in snake_case", kind)
        .absent("/authContext/method/tokenFingerprint");
    let mode = cx.mode();
    if mode.bearer == Bearer::Static {
        check = check.field("/authContext/method/kind", "static_bearer");
    }
    // On a shared child, an OAuth session need not be bound to one token.
    if mode.bearer == Bearer::Static || mode.child == Child::Dedicated {
        check = check.shape("/authContext/method/token_fingerprint", Shape::Text);
    }
    match origin {
        Some(origin) => check.field("/authContext/origin", origin),
        None => check.absent("/authContext/origin"),
    };
}

async fn the_auth_context_says_who_opened_it(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let origins = [Some(LOCAL_ORIGIN), None, Some("https://127.0.0.1:8443")];
    let mut sessions = Vec::new();
    for origin in origins {
        let client = origin
            .into_iter()
            .fold(edge.mcp_client(), Session::with_origin);
        sessions.push(client.open().await?);
    }
    cx.snapshot("with_an_origin", &sessions[0].trust_at_rest().await?);
    cx.snapshot("without_an_origin", &sessions[1].trust_at_rest().await?);
    let check_all = async |edge: &Edge| {
        for (session, origin) in sessions.iter().zip(origins) {
            let session = session.on(edge);
            // The origin of an admin request is none of the session's.
            let posted = session
                .admin(RevokeTrust)
                .origin("http://[::1]:9")
                .send()
                .await?;
            for view in session.views().await?.iter().chain([&posted]) {
                check_auth_context(cx, view, origin);
            }
        }
        anyhow::Ok(())
    };

    cx.step("after a call");
    for session in &sessions {
        session.use_tool("echo").await?;
    }
    check_all(&edge).await?;
    for (label, write) in [("draining", Drain), ("closed", Shutdown)] {
        cx.step(label);
        for session in &sessions {
            session.set_up(write).await?;
        }
        check_all(&edge).await?;
    }
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("closed, after a restart");
    check_all(&edge.restart().await?).await
}

/// What a session is doing, as `ownership` shows it.
#[derive(Clone, Copy)]
pub(super) struct Doing {
    request: bool,
    stream: bool,
}

pub(super) const NOTHING: Doing = Doing {
    request: false,
    stream: false,
};
const STREAM: Doing = Doing {
    request: false,
    stream: true,
};
const REQUEST: Doing = Doing {
    request: true,
    stream: false,
};
const BOTH: Doing = Doing {
    request: true,
    stream: true,
};

/// Waits for the two flags to be as given, claims them in both views, and returns the trust read.
pub(super) async fn check_doing(session: &Session, doing: Doing) -> Result<Reply> {
    let flags = [
        ("/ownership/requestStreamActive", doing.request),
        ("/ownership/notificationStreamAttached", doing.stream),
    ];
    let has_settled = |trust: &Reply| flags.iter().all(|(flag, value)| trust.at(flag) == value);
    // After one miss, waiting for each of the others would only make the run long.
    if !session.cx().has_missed(SESSION_6) {
        session.admin(Trust).poll(has_settled).await?;
    }
    let [entry, trust] = session.views().await?;
    for (flag, value) in flags {
        session.cx().check(SESSION_6, &entry).field(flag, value);
        session.cx().check(SESSION_6, &trust).field(flag, value);
    }
    Ok(trust)
}

async fn ownership_follows_the_streams(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let [session, bystander] = open_sessions(&edge).await?;
    check_doing(&session, NOTHING).await?;

    cx.step("a GET stream is open");
    let stream = session.request_stream();
    cx.snapshot("1_a_stream_is_open", &check_doing(&session, STREAM).await?);
    check_doing(&bystander, NOTHING).await?;
    cx.step("a call has come and gone beside the stream");
    session.use_tool("sample").await?;
    check_doing(&session, STREAM).await?;
    cx.step("the stream was closed");
    drop(stream);
    check_doing(&session, NOTHING).await?;

    cx.step("a call is in flight");
    let first = session.start_waiting_call().await?;
    cx.snapshot(
        "2_a_call_is_in_flight",
        &check_doing(&session, REQUEST).await?,
    );
    check_doing(&bystander, NOTHING).await?;
    cx.step("of two calls, the first was answered");
    let second = session.send_waiting_call();
    let_pass(SLACK).await;
    first.finish().await?;
    second.arrival().await?;
    check_doing(&session, REQUEST).await?;

    cx.step("a call is in flight, and a second stream is open");
    let stream = session.request_stream();
    check_doing(&session, BOTH).await?;
    let posted = session.send(RevokeTrust).await?;
    cx.check(SESSION_6, &posted)
        .field("/ownership/requestStreamActive", true)
        .field("/ownership/notificationStreamAttached", true);
    cx.step("the call was answered");
    second.finish().await?;
    check_doing(&session, STREAM).await?;
    cx.step("after a refused call");
    drop(stream);
    session.echo(REFUSED).await?;
    check_doing(&session, NOTHING).await?;

    cx.step("a drain during a call");
    let call = bystander.start_waiting_call().await?;
    cx.check(SESSION_6, &bystander.send(Drain).await?)
        .field("/ownership/requestStreamActive", true);
    check_doing(&bystander, REQUEST).await?;
    call.finish().await?;
    check_doing(&bystander, NOTHING).await.map(drop)
}

async fn ownership_outlasts_a_mishap(cx: &Context) -> Result<()> {
    let session = cx.edge().start().await?.open_session().await?;
    for mishap in Mishap::ALL {
        mishap.befall(&session).await?;
        check_doing(&session, NOTHING).await?;
    }

    cx.step("a second GET has come and gone beside a stream");
    let first = session.open_stream().await?;
    session.request(Method::GET).send().await?;
    let_pass(SLACK).await;
    // An edge may refuse the second, serve both, or end the first.
    let flag = "/ownership/notificationStreamAttached";
    let is_true = |trust: &Reply| trust.at(flag) == !first.has_ended();
    cx.check(SESSION_6, &session.admin(Trust).poll(is_true).await?)
        .field(flag, !first.has_ended());
    Ok(())
}

async fn ownership_has_its_keys_in_every_state(cx: &Context) -> Result<()> {
    let keys = [
        ("hostedIsolation", Shape::Text),
        ("hostedIdentityProfile", Shape::Text),
        ("requestStreamOwner", Shape::Text),
        ("notificationStreamOwner", Shape::Text),
        ("notificationDelivery", Shape::Text),
        ("requestStreamActive", Shape::Flag),
        ("notificationStreamAttached", Shape::Flag),
        ("requestOwnership", Shape::Object),
    ];
    let edge = start_with_endless_grace(cx).await?;
    let session = edge.open_session().await?;
    let first = session.set_up(Trust).await?;
    let check = |view: &Reply| {
        cx.check(SESSION_6, view).keys("/ownership", &keys);
        for pointer in [
            "/ownership/hostedIsolation",
            "/ownership/hostedIdentityProfile",
        ] {
            cx.check(SESSION_6, view).field(pointer, first.at(pointer));
        }
    };
    for endpoint in [Trust, RevokeTrust, Drain, Shutdown] {
        check(&session.send(endpoint).await?);
        session.views().await?.iter().for_each(check);
    }
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    session
        .on(&edge.restart().await?)
        .views()
        .await?
        .iter()
        .for_each(check);
    Ok(())
}
