//! START: the ready line, where tokens come from, refusals to start, and SIGTERM.

use std::time::Duration;

use super::prelude::*;

scenarios! {
    "start",
    /// Start an edge on port 0, and read its ready line.
    /// The port in it must be open at once, and neither health nor `initialize` may get a 503.
    the_ready_line_names_the_bound_port in EVERY_MODE: [START_1],
    /// Send the admin token and the MCP token to each admin route and to `/mcp`. Each must get 401 on the other's side alone.
    /// Repeat inside an open session, and on the routes that name it.
    each_token_opens_only_its_own_side in EVERY_MODE: [START_2],
    /// Start an edge with `--auth-token` and no admin token.
    /// That token must open each admin route and `/mcp`, and another token none of them.
    a_lone_auth_token_is_the_admin_token_too in STATIC: [START_3],
    /// See that a launch starts, and then take both tokens from it.
    /// It must exit with a code other than 0, and print no ready line.
    no_token_stops_the_start in STATIC: [START_4],
    /// See that a launch starts. Give it a token that is empty, has white space at an end, or holds a control character.
    /// Do so through each of the two flags and their variables. Each launch must fail with no ready line, and name the flag.
    a_malformed_token_stops_the_start in EVERY_MODE: [START_5],
    /// Start an edge with `CHIO_ADMIN_TOKEN` in place of `--admin-token`.
    /// That token must open the admin routes alone, and the MCP token `/mcp` alone.
    a_variable_stands_in_for_the_admin_token in EVERY_MODE: [START_6],
    /// Run `mcp serve-http --help` with `CHIO_ADMIN_TOKEN` set.
    /// It must exit with 0, and its text must not hold the token, even across a line break.
    help_keeps_the_admin_token_secret in PLAIN: [START_7],
    /// Launch with a new `--session-db` beside `--revocation-db`, then beside `--budget-db`, then with a used one beside both.
    /// Each launch must fail with no ready line, and say that the admission authority owns that state.
    the_session_store_excludes_other_revocation_and_budget_stores in SESSION_DB: [START_8],
    /// Hold a call at the child (two, if each session has its own child), and send SIGTERM.
    /// The edge must still run 1.5 seconds later. Let the child answer: each call must succeed, and the edge must then exit.
    sigterm_lets_a_call_finish in EVERY_MODE: [START_9],
    /// Hold a call at the child, drain its session, and send SIGTERM.
    /// Let the child answer. The call must succeed.
    sigterm_lets_the_call_of_a_draining_session_finish in EVERY_MODE (Once): [START_9],
    /// Start an edge with `CHIO_AUTH_TOKEN` in place of `--auth-token`. Each token must open its own side alone.
    /// Start one with no admin token. That token must open both sides.
    /// Start one with both tokens in variables. Each must open its own side alone.
    a_variable_stands_in_for_the_auth_token in STATIC: [START_10],
    /// Give each token as a flag, and another value in its variable. The flags' values must work, and the variables' open nothing.
    /// With a static bearer, repeat with no admin token.
    a_flag_wins_over_its_variable in EVERY_MODE: [START_11],
    /// Send SIGTERM to an edge with a ready, a draining and an ended session. It must exit with 0.
    /// So must the same edge after a restart, and a fresh one.
    sigterm_ends_an_idle_edge_with_0 in EVERY_MODE: [START_12],
}

const EXIT_DEADLINE: Duration = Duration::from_secs(10);

async fn the_ready_line_names_the_bound_port(cx: &Context) -> Result<()> {
    let edge = match cx.edge().start().await {
        Err(error) if error.is_about_the_ready_line() => {
            let expected = "remote MCP edge listening on http://127.0.0.1:PORT/mcp";
            cx.claim(
                START_1,
                "the ready line",
                false,
                expected,
                &error.to_string(),
            );
            return Ok(());
        }
        other => other?,
    };
    let (port, is_open) = ("the port in the ready line", edge.listened_at_once());
    cx.claim(START_1, port, is_open, "open at once", "open only later");

    cx.step("right after the ready line");
    let (health, client) = (edge.admin(Health), edge.mcp_client());
    for reply in <[Reply; 2]>::from(tokio::try_join!(health.send(), client.send_initialize())?) {
        let expected = "an answer from an edge that is ready";
        cx.check(START_1, &reply)
            .status_that(expected, |status| status != 503);
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opens {
    Admin,
    Mcp,
    Both,
    Nothing,
}

/// Claims which of the two sides a token opens: every pair, and `/mcp`.
async fn check_opens(id: Id, edge: &Edge, whose: &str, token: &str, opens: Opens) -> Result<()> {
    let cx = edge.cx();
    for endpoint in Endpoint::ALL {
        let reply = edge
            .admin(endpoint)
            .bearer(token)
            .remark(whose)
            .send()
            .await?;
        match opens {
            Opens::Admin | Opens::Both => cx
                .check(id, &reply)
                .status_that("neither 401 nor 403", passes_the_gate),
            Opens::Mcp | Opens::Nothing => cx.check(id, &reply).status(401),
        };
    }
    let mut reply = edge
        .mcp_client()
        .with_token(token)
        .send_initialize()
        .await?;
    reply.label += &format!(" with {whose}");
    let opens_mcp = matches!(opens, Opens::Mcp | Opens::Both);
    cx.check(id, &reply)
        .status(if opens_mcp { 200 } else { 401 });
    Ok(())
}

async fn check_each_opens_its_own(id: Id, edge: &Edge) -> Result<()> {
    let cx = edge.cx();
    check_opens(id, edge, "the admin token", cx.admin_token(), Opens::Admin).await?;
    check_opens(id, edge, "the MCP token", cx.mcp_token(), Opens::Mcp).await
}

async fn check_the_mcp_token_opens_both(id: Id, edge: &Edge) -> Result<()> {
    check_opens(
        id,
        edge,
        "the MCP token",
        edge.cx().mcp_token(),
        Opens::Both,
    )
    .await?;
    check_opens(id, edge, "another token", "wrong", Opens::Nothing).await
}

async fn each_token_opens_only_its_own_side(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    check_each_opens_its_own(START_2, &edge).await?;
    let newcomer = edge.mcp_client().with_token(cx.admin_token());
    cx.check(START_2, &newcomer.send_initialize().await?)
        .status(401)
        .snapshot_status("admin_token_on_mcp");

    cx.step("on an open session");
    let session = edge.open_session().await?;
    for request in super::enforce_access::requests_of(&session) {
        let reply = request.bearer(cx.admin_token()).send().await?;
        cx.check(START_2, &reply).status(401);
    }
    for endpoint in Endpoint::PER_SESSION {
        let reply = session
            .admin(endpoint)
            .bearer(cx.mcp_token())
            .send()
            .await?;
        cx.check(START_2, &reply).status(401);
    }
    Ok(())
}

async fn a_lone_auth_token_is_the_admin_token_too(cx: &Context) -> Result<()> {
    cx.step("--auth-token alone");
    if let Some(edge) = check_starts(START_3, &cx.edge().without("--admin-token")).await? {
        check_the_mcp_token_opens_both(START_3, &edge).await?;
    }
    Ok(())
}

/// Claims that a launch ends by itself, unready and in failure, with `message` in its output.
pub(super) async fn check_refusal(
    id: Id,
    subject: &str,
    launch: &Launch,
    message: &str,
) -> Result<()> {
    let (cx, ending) = (launch.cx(), launch.refusal().await?);
    let actual = match ending.status {
        _ if ending.printed_ready_line => "the ready line".to_owned(),
        Some(status) => status.to_string(),
        None => "no exit and no ready line".to_owned(),
    };
    // Death by a signal is a crash, not a refusal.
    let code = ending.status.and_then(|status| status.code());
    let refused = !ending.printed_ready_line && code.is_some_and(|code| code != 0);
    cx.claim(
        id,
        subject,
        refused,
        "a non-zero exit and no ready line",
        &actual,
    );
    if refused && !message.is_empty() {
        let expected = format!("a message that holds {message:?}");
        cx.claim(
            id,
            subject,
            ending.output.contains(message),
            &expected,
            &ending.output,
        );
    }
    Ok(())
}

/// A launch that has been seen to start, so that a refusal is due to what is changed in it. A brief
/// play leaves that to the other scenarios of its mode.
pub(super) async fn working_launch(cx: &Context) -> Result<Launch> {
    let launch = cx.edge();
    if !cx.is_brief() {
        launch.start().await?.stop().await?;
    }
    Ok(launch)
}

async fn no_token_stops_the_start(cx: &Context) -> Result<()> {
    let launch = working_launch(cx).await?.without("--admin-token");
    check_refusal(
        START_4,
        "neither token",
        &launch.without("--auth-token"),
        "-token",
    )
    .await
}

async fn a_malformed_token_stops_the_start(cx: &Context) -> Result<()> {
    let working = working_launch(cx).await?;
    let check = async |launch: Launch, flag: &'static str, token: &str| {
        let subject = format!("{flag} {token:?}");
        check_refusal(START_5, &subject, &launch.flag(flag, token), flag).await
    };
    let check_variable = async |flag: &str, variable: &'static str, token: &str| {
        let launch = working.clone().without(flag).env(variable, token);
        check_refusal(START_5, &format!("{variable}={token:?}"), &launch, flag).await
    };
    // Each token costs a start. So each bearer has one of its own, and the two flags share the rest.
    let own = match cx.mode().bearer {
        Bearer::Static => "token\r",
        Bearer::JwtKey => "to\nken",
        Bearer::JwtDiscovery => "\ttoken",
        Bearer::Introspection => " ",
    };
    check(working.clone(), "--admin-token", own).await?;

    if cx.is_brief() {
        return Ok(());
    }
    for token in ["", " token", "token ", "to\tken", "to\u{7f}ken"] {
        check(working.clone(), "--admin-token", token).await?;
    }
    for token in ["", "token\n"] {
        check_variable("--admin-token", "CHIO_ADMIN_TOKEN", token).await?;
    }
    if cx.mode().bearer != Bearer::Static {
        return Ok(());
    }
    for token in ["", " token", "token\n", "to\u{1}ken", "to\u{7f}ken"] {
        check(working.clone(), "--auth-token", token).await?;
    }
    check_variable("--auth-token", "CHIO_AUTH_TOKEN", "token ").await?;
    cx.step("with no admin token");
    check(
        working.clone().without("--admin-token"),
        "--auth-token",
        "token ",
    )
    .await
}

async fn a_variable_stands_in_for_the_admin_token(cx: &Context) -> Result<()> {
    cx.step("CHIO_ADMIN_TOKEN");
    let launch = cx.edge().without("--admin-token");
    let launch = launch.env("CHIO_ADMIN_TOKEN", cx.admin_token());
    if let Some(edge) = check_starts(START_6, &launch).await? {
        check_each_opens_its_own(START_6, &edge).await?;
    }
    Ok(())
}

async fn a_variable_stands_in_for_the_auth_token(cx: &Context) -> Result<()> {
    let launch = || {
        cx.edge()
            .without("--auth-token")
            .env("CHIO_AUTH_TOKEN", cx.mcp_token())
    };
    cx.step("CHIO_AUTH_TOKEN");
    if let Some(edge) = check_starts(START_10, &launch()).await? {
        check_each_opens_its_own(START_10, &edge).await?;
        check_opens(START_10, &edge, "another token", "wrong", Opens::Nothing).await?;
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("CHIO_AUTH_TOKEN alone");
    let alone = launch().without("--admin-token");
    if let Some(edge) = check_starts(START_10, &alone).await? {
        check_the_mcp_token_opens_both(START_10, &edge).await?;
    }

    cx.step("CHIO_AUTH_TOKEN and CHIO_ADMIN_TOKEN");
    let both = launch().without("--admin-token");
    if let Some(edge) =
        check_starts(START_10, &both.env("CHIO_ADMIN_TOKEN", cx.admin_token())).await?
    {
        check_each_opens_its_own(START_10, &edge).await?;
    }
    Ok(())
}

async fn a_flag_wins_over_its_variable(cx: &Context) -> Result<()> {
    let check_opens_nothing = async |edge: &Edge, variable: &str| {
        check_opens(
            START_11,
            edge,
            variable,
            &value_in(variable),
            Opens::Nothing,
        )
        .await
    };
    let variables = [
        ("--admin-token", "CHIO_ADMIN_TOKEN"),
        ("--auth-token", "CHIO_AUTH_TOKEN"),
        ("--control-token", "CHIO_CONTROL_TOKEN"),
    ];
    let mut launch = cx.edge();
    for (flag, variable) in variables {
        if launch.value_of(flag).is_some() {
            launch = launch.env(variable, value_in(variable));
        }
    }
    cx.step("each token as a flag and as a variable");
    if let Some(edge) = check_starts(START_11, &launch).await? {
        check_each_opens_its_own(START_11, &edge).await?;
        for (_, variable) in variables {
            check_opens_nothing(&edge, variable).await?;
        }
    }

    if cx.mode().bearer == Bearer::Static && !cx.is_brief() {
        cx.step("--auth-token and CHIO_AUTH_TOKEN, with no admin token");
        let launch = cx.edge().without("--admin-token");
        let launch = launch.env("CHIO_AUTH_TOKEN", value_in("CHIO_AUTH_TOKEN"));
        if let Some(edge) = check_starts(START_11, &launch).await? {
            check_the_mcp_token_opens_both(START_11, &edge).await?;
            check_opens_nothing(&edge, "CHIO_AUTH_TOKEN").await?;
        }
    }
    Ok(())
}

fn value_in(variable: &str) -> String {
    format!("value-of-{variable}")
}

async fn help_keeps_the_admin_token_secret(cx: &Context) -> Result<()> {
    let launch = cx.edge().env("CHIO_ADMIN_TOKEN", cx.admin_token());
    let help = launch.help().await?;
    // Help is wrapped to a width, which may break a token in two.
    let text: String = help.output.split_whitespace().collect();
    let holds = !text.contains(cx.admin_token());
    let mut lines = help.output.lines();
    let line = lines.find(|line| cx.holds_a_secret(line));
    let actual = format!("the admin token, in {:?}", line.unwrap_or(&text));
    cx.claim(START_7, "--help", holds, "no token in the text", &actual);
    let helped = help.status.is_some_and(|status| status.success()) && !text.is_empty();
    ensure!(
        helped,
        "`mcp serve-http --help` did not print a text and exit with 0"
    );
    Ok(())
}

async fn the_session_store_excludes_other_revocation_and_budget_stores(cx: &Context) -> Result<()> {
    const MESSAGE: &str = "the durable admission authority owns revocation and budget state";
    let check = async |age: &str, launch: Launch, stores: &[Store]| {
        let flags: Vec<_> = stores.iter().map(|store| store.flag()).collect();
        let subject = format!("{age} --session-db with {}", flags.join(" and "));
        check_refusal(START_8, &subject, &with_stores(launch, stores), MESSAGE).await
    };
    let used = working_launch(cx).await?;
    check("a new", cx.edge(), &[Store::Revocations]).await?;

    if cx.is_brief() {
        return Ok(());
    }
    check("a new", cx.edge(), &[Store::Budgets]).await?;
    check("a used", used, &[Store::Revocations, Store::Budgets]).await
}

async fn sigterm_lets_a_call_finish(cx: &Context) -> Result<()> {
    // The stop has a deadline of its own, which is none of a session's.
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let [_idle, first, second] = open_sessions(&edge).await?;
    let mut calls = vec![first.start_waiting_call().await?];
    if cx.mode().child == Child::Dedicated {
        calls.push(second.start_waiting_call().await?);
    }

    cx.step("SIGTERM during a call");
    edge.terminate();
    let wait = Duration::from_millis(1500) / calls.len() as u32;
    for call in calls {
        let early = edge.exit_within(wait).await;
        let actual = early.map_or(String::new(), |status| format!("it left ({status})"));
        cx.claim(
            START_9,
            "the edge",
            early.is_none(),
            "it waits for the call",
            &actual,
        );
        cx.check(START_9, &call.finish().await?).tool_success();
    }
    let exited = edge.exit_within(cx.scaled(EXIT_DEADLINE)).await.is_some();
    cx.claim(
        START_9,
        "the edge",
        exited,
        "an exit after the call",
        "it keeps running",
    );
    Ok(())
}

async fn sigterm_lets_the_call_of_a_draining_session_finish(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let session = edge.open_session().await?;
    let call = session.start_waiting_call().await?;
    session.set_up(Drain).await?;
    edge.terminate();
    let_pass(SLACK).await;
    cx.check(START_9, &call.finish().await?).tool_success();
    Ok(())
}

async fn sigterm_ends_an_idle_edge_with_0(cx: &Context) -> Result<()> {
    let check_exit = async |edge: Edge| {
        edge.terminate();
        let status = edge.exit_within(cx.scaled(EXIT_DEADLINE)).await;
        let actual = status.map_or("it keeps running".to_owned(), |it| it.to_string());
        let holds = status.is_some_and(|status| status.success());
        cx.claim(START_12, "SIGTERM", holds, "exit code 0", &actual);
        edge.kill().await
    };
    let launch = cx.edge().timing(DrainGrace, NEVER);
    cx.step("a ready, a draining and an ended session");
    let edge = launch.start().await?;
    let [ready, draining, closed] = open_sessions(&edge).await?;
    ready.use_tool("sample").await?;
    draining.set_up(Drain).await?;
    closed.set_up(Shutdown).await?;
    check_exit(edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    for (label, launch) in [("after a restart", launch), ("a fresh edge", cx.edge())] {
        cx.step(label);
        let edge = launch.start().await?;
        edge.set_up(Health).await?;
        check_exit(edge).await?;
    }
    Ok(())
}
