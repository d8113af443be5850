//! ENFORCE: who gets through to `/mcp`, and what nobody gets to see.

use super::gate::wrong_tokens;
use super::origin::FOREIGN_ORIGINS;
use super::prelude::*;
use crate::harness::{Behaviour, UNKNOWN_SESSION};

scenarios! {
    "enforce",
    /// Send `/mcp` each kind of request with no bearer, an empty one, the admin token and near misses.
    /// Do so outside a session, and in one that is idle, streaming, busy, draining or ended. Each must get a 401 and change nothing.
    mcp_needs_the_right_bearer in EVERY_MODE: [ENFORCE_1],
    /// Send `/mcp` each kind of request with foreign origins, outside a session and in one in each situation.
    /// Each must get a 403 and change nothing.
    mcp_refuses_a_foreign_origin in EVERY_MODE: [ENFORCE_2],
    /// Open sessions from `http://localhost:3000`, and leave them idle, streaming, busy or draining.
    /// Send each kind of request from another local port, scheme or host. Each must get a 403 and change nothing.
    /// A session must still serve its own origin.
    a_session_keeps_to_its_own_origin in EVERY_MODE: [ENFORCE_10],
    /// Give the tokens in the two variables, and make calls in two sessions. No child may have either value in any variable.
    /// Restart with flags that win over other values in the variables. No child may have those.
    the_child_gets_no_token in EVERY_MODE: [ENFORCE_6],
    /// Send valid and invalid requests to every route, also while the authority cannot be read.
    /// No reply may hold a token or the seed.
    no_reply_holds_a_secret in EVERY_MODE: [ENFORCE_7],
    /// Open five sessions on one edge, three of them at once, and two on another. Any two ids must differ in 12 places.
    session_ids_are_unlike_each_other in EVERY_MODE: [ENFORCE_8],
}

/// A request of each kind that a client makes inside a session. The `DELETE` comes last.
pub(super) fn requests_of(session: &Session) -> [Request; 7] {
    let cancel = session.cancel_last_request();
    let call = json!({"name": "echo", "arguments": {"message": REFUSED}});
    let answer = json!({"jsonrpc": "2.0", "id": "unasked", "result": {}});
    [
        session.message("tools/call", call),
        session.message("tools/list", json!({})),
        session.message("ping", json!({})),
        cancel,
        session
            .request(Method::POST)
            .body(answer)
            .remark("a response"),
        session.request(Method::GET),
        session.request(Method::DELETE),
    ]
}

/// Claims that each request gets one of these statuses, and that together they change nothing.
pub(super) async fn check_refused_on(
    id: Id,
    edge: &Edge,
    requests: Vec<Request>,
    statuses: &[u16],
) -> Result<()> {
    let cx = edge.cx();
    let expected: Vec<_> = statuses.iter().map(u16::to_string).collect();
    let mut state = AdminState::with_activity(edge).await?;
    for request in requests {
        let is_refusal = |status| statuses.contains(&status);
        cx.check(id, &request.send().await?)
            .status_that(&expected.join(" or "), is_refusal);
    }
    let changes = state.changes().await?;
    cx.claim(
        id,
        "refused requests",
        changes.is_empty(),
        "nothing changes",
        &changes.join("; "),
    );
    Ok(())
}

/// The request with no bearer, and with each of the first so many wrong ones.
fn without_the_bearer(cx: &Context, request: &Request, wrong: usize) -> Vec<Request> {
    let mut forms = vec![
        request.clone().anonymous(),
        request
            .clone()
            .authorization(Some("Bearer "))
            .remark("an empty token"),
        request
            .clone()
            .bearer(cx.admin_token())
            .remark("the admin token"),
    ];
    let with = |(difference, token): (&str, String)| {
        request
            .clone()
            .bearer(&token)
            .remark(format!("token: {difference}"))
    };
    forms.extend(
        wrong_tokens(cx, cx.mcp_token())
            .into_iter()
            .take(wrong)
            .map(with),
    );
    forms
}

pub(super) async fn check_needs_the_bearer(session: &Session) -> Result<()> {
    let forms = |request: &Request| without_the_bearer(session.cx(), request, 4);
    let requests = requests_of(session).iter().flat_map(forms).collect();
    check_refused_on(ENFORCE_1, session.edge(), requests, &[401]).await
}

async fn mcp_needs_the_right_bearer(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let newcomer = edge.mcp_client();
    let initialize = newcomer.initialize_request();
    let mut requests = without_the_bearer(cx, &initialize, usize::MAX);
    requests.push(initialize.clone().anonymous().origin(LOCAL_ORIGIN));
    requests.push(
        initialize
            .clone()
            .anonymous()
            .query("access_token", cx.mcp_token()),
    );
    let basic = format!("Basic {}", cx.mcp_token());
    requests.push(
        initialize
            .clone()
            .authorization(Some(&basic))
            .remark("another scheme"),
    );
    for request in requests_of(&newcomer) {
        requests.push(request.clone().anonymous());
        requests.push(
            request
                .wrong_token()
                .header("mcp-session-id", Some(UNKNOWN_SESSION)),
        );
    }
    cx.step("outside any session");
    check_refused_on(ENFORCE_1, &edge, requests.clone(), &[401]).await?;

    for situation in Situation::ALL {
        let session = edge.open_session().await?;
        session.use_tool("echo").await?;
        let held = situation.hold(session).await?;
        check_needs_the_bearer(&held.session).await?;
        held.release_unharmed(ENFORCE_1).await?;
    }
    cx.step("an ended session");
    let session = edge.open_session().await?;
    session.set_up(Shutdown).await?;
    check_needs_the_bearer(&session).await?;

    cx.step("outside any session, after sound requests");
    check_refused_on(ENFORCE_1, &edge, requests, &[401]).await
}

pub(super) async fn check_refuses_foreign_origins(session: &Session) -> Result<()> {
    let origins = [
        FOREIGN_ORIGIN,
        "http://localhost.example.test:3000",
        "http://127.0.0.2",
    ];
    let forms = |request: &Request| origins.map(|origin| request.clone().origin(origin));
    let requests = requests_of(session).iter().flat_map(forms).collect();
    check_refused_on(ENFORCE_2, session.edge(), requests, &[403]).await
}

async fn mcp_refuses_a_foreign_origin(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let newcomer = edge.mcp_client();
    let initialize = |origin| newcomer.initialize_request().origin(origin);
    let mut requests = Vec::from(FOREIGN_ORIGINS.map(initialize));
    requests.extend(requests_of(&newcomer).map(|request| request.origin(FOREIGN_ORIGIN)));
    cx.step("outside any session");
    check_refused_on(ENFORCE_2, &edge, requests, &[403]).await?;

    for (situation, origin) in Situation::ALL
        .into_iter()
        .zip([Some(LOCAL_ORIGIN), None].iter().cycle())
    {
        let client = origin
            .iter()
            .copied()
            .fold(edge.mcp_client(), Session::with_origin);
        let held = situation.hold(client.open().await?).await?;
        check_refuses_foreign_origins(&held.session).await?;
        held.release_unharmed(ENFORCE_2).await?;
    }
    cx.step("an ended session");
    let session = edge.open_session().await?;
    session.set_up(Shutdown).await?;
    check_refuses_foreign_origins(&session).await
}

async fn a_session_keeps_to_its_own_origin(cx: &Context) -> Result<()> {
    let others = [
        "http://localhost:3001",
        "http://localhost",
        "http://localhost:30000",
        "https://localhost:3000",
        "http://127.0.0.1:3000",
        "http://[::1]:3000",
    ];
    let edge = start_with_endless_grace(cx).await?;
    for situation in Situation::ALL {
        let session = edge.mcp_client().with_origin(LOCAL_ORIGIN).open().await?;
        let held = situation.hold(session.clone()).await?;
        let forms = |request: &Request| others.map(|origin| request.clone().origin(origin));
        let requests = requests_of(&session).iter().flat_map(forms).collect();
        check_refused_on(ENFORCE_10, &edge, requests, &[403]).await?;
        held.release_unharmed(ENFORCE_10).await?;
        if situation.state() == Ready {
            cx.check(ENFORCE_10, &session.echo("hi").await?)
                .tool_success();
        }
    }
    Ok(())
}

/// A launch that has its tokens from the two variables.
pub(super) fn with_tokens_in_variables(cx: &Context) -> Launch {
    let launch = cx
        .edge()
        .without("--admin-token")
        .env("CHIO_ADMIN_TOKEN", cx.admin_token());
    match cx.mode().bearer {
        Bearer::Static => launch
            .without("--auth-token")
            .env("CHIO_AUTH_TOKEN", cx.mcp_token()),
        _ => launch,
    }
}

/// Claims that no child so far has had one of these values in a variable of any name.
pub(super) fn check_children_lack(edge: &Edge, values: &[&str]) -> Result<()> {
    let children = edge.children();
    ensure!(
        !children.is_empty(),
        "no mock child has recorded its environment"
    );
    for child in children {
        let holds_one =
            |(_, value): &(&String, &String)| values.iter().any(|it| value.contains(it));
        let names: Vec<_> = child
            .environment
            .iter()
            .filter(holds_one)
            .map(|(name, _)| name.as_str())
            .collect();
        let actual = format!("one in {}", names.join(", "));
        edge.cx().claim(
            ENFORCE_6,
            "the child's environment",
            names.is_empty(),
            "no token",
            &actual,
        );
    }
    Ok(())
}

async fn the_child_gets_no_token(cx: &Context) -> Result<()> {
    cx.step("tokens from the variables");
    let edge = with_tokens_in_variables(cx).start().await?;
    for session in open_sessions::<2>(&edge).await? {
        session.use_tool("echo").await?;
    }
    check_children_lack(&edge, &[cx.admin_token(), cx.mcp_token()])?;
    if cx.is_brief() {
        return Ok(());
    }
    edge.stop().await?;

    cx.step("variables that the flags win over");
    let launch = edge.launch().flag("--admin-token", cx.admin_token());
    let mut launch = launch.env("CHIO_ADMIN_TOKEN", "overridden-admin-token");
    if cx.mode().bearer == Bearer::Static {
        launch = launch.flag("--auth-token", cx.mcp_token());
        launch = launch.env("CHIO_AUTH_TOKEN", "overridden-auth-token");
    }
    let edge = launch.start().await?;
    edge.open_session().await?.use_tool("echo").await?;
    check_children_lack(&edge, &["overridden-admin-token", "overridden-auth-token"])
}

/// The harness holds every exchange of a run to ENFORCE-7. These are the ones most likely to leak.
async fn no_reply_holds_a_secret(cx: &Context) -> Result<()> {
    let mut launch = with_tokens_in_variables(cx);
    if cx.mode().state != State::Forwarded {
        launch = with_seed(launch.without(Store::Authority.flag()))?;
    }
    let edge = launch.start().await?;
    let session = edge.open_session().await?;
    let check = |reply: Reply| {
        let headers = (reply.headers.iter()).map(|(name, value)| format!("{name}: {value:?}"));
        let mut parts = headers.chain([reply.text.clone()]);
        let leak = parts.find(|part| cx.holds_a_secret(part));
        let (holds, actual) = (leak.is_none(), leak.unwrap_or_default());
        cx.check(ENFORCE_7, &reply)
            .that("the reply", holds, "no token and no seed", &actual);
    };
    let send_all = async |writes: bool| {
        let reads = Endpoint::ALL
            .into_iter()
            .filter(|it| writes || it.method() == Method::GET);
        for request in reads.map(|endpoint| session.admin(endpoint)) {
            check(request.clone().bearer(cx.mcp_token()).send().await?);
            check(request.clone().origin(FOREIGN_ORIGIN).send().await?);
            check(request.clone().query("limit", "x").send().await?);
            check(request.clone().method(Method::PUT).send().await?);
            check(request.send().await?);
        }
        check(edge.mcp_client().send_initialize().await?);
        for tool in ["sample", "fail", "unheard-of"] {
            check(session.call(tool, json!({})).await?);
        }
        for request in requests_of(&session) {
            check(request.bearer(cx.admin_token()).send().await?);
        }
        anyhow::Ok(())
    };
    send_all(false).await?;
    for path in [
        "/",
        "/admin",
        "/healthz",
        "/.well-known/oauth-protected-resource",
        "/.well-known/oauth-protected-resource/mcp",
    ] {
        check(
            edge.request(Method::GET, path)
                .bearer(cx.admin_token())
                .send()
                .await?,
        );
    }

    // A failure's text may quote what it failed on.
    cx.step("the authority cannot be read");
    match launch.plane() {
        Some(plane) => plane.behave(Behaviour::Refuse(reqwest::StatusCode::UNAUTHORIZED)),
        None => drop(launch.write(launch.path(Store::Seed), &format!("{SEED} junk\n"))?),
    }
    send_all(false).await?;

    cx.step("writes");
    match launch.plane() {
        Some(plane) => plane.behave(Behaviour::Serve),
        None => drop(with_seed(launch.clone())?),
    }
    send_all(true).await
}

async fn session_ids_are_unlike_each_other(cx: &Context) -> Result<()> {
    let open =
        async |edge: &Edge| anyhow::Ok(edge.mcp_client().initialize().await?.id().to_owned());
    let edge = cx.edge().start().await?;
    let mut ids = vec![open(&edge).await?, open(&edge).await?];
    // Whether sessions can open at once on fresh stores is a matter of SESSION-11.
    let at_once = tokio::join!(open(&edge), open(&edge), open(&edge));
    ids.extend(<[_; 3]>::from(at_once).into_iter().flatten());
    // An edge may draw the same ids in each run.
    if !cx.is_brief() {
        let edge = cx.edge().start().await?;
        ids.extend([open(&edge).await?, open(&edge).await?]);
    }

    let distance = |a: &str, b: &str| {
        let same = a.bytes().zip(b.bytes()).filter(|(a, b)| a == b).count();
        a.len().max(b.len()) - same
    };
    for (index, id) in ids.iter().enumerate() {
        let close = ids[..index].iter().find(|it| distance(it, id) < 12);
        // Spaces keep the two from being replaced by their placeholders.
        let spelled = |id: &str| {
            Vec::from_iter(id.as_bytes().chunks(4).map(String::from_utf8_lossy)).join(" ")
        };
        let expected = close.map(|it| {
            format!(
                "12 places or more between {} and {}",
                spelled(it),
                spelled(id)
            )
        });
        // The values stand in the expectation: a baseline names the rest, which must not vary.
        cx.claim(
            ENFORCE_8,
            "two session ids",
            close.is_none(),
            &expected.unwrap_or_default(),
            "fewer",
        );
    }
    Ok(())
}
