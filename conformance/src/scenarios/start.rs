//! START: the ready line, where tokens come from, refusals to start, and SIGTERM.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::steps::{must_start, passes_the_gate};
use crate::harness::{Context, Edge, Ending, Endpoint, Launch, Store};
use crate::requirements::ids::*;

scenarios! {
    "start",
    the_ready_line_names_the_bound_port: [START_1],
    each_token_opens_only_its_own_side: [START_2],
    a_lone_auth_token_is_the_admin_token_too: [START_3],
    no_token_stops_the_start: [START_4],
    a_malformed_token_stops_the_start: [START_5],
    a_variable_stands_in_for_the_admin_token: [START_6],
    help_keeps_the_admin_token_secret: [START_7],
    the_session_store_excludes_other_revocation_and_budget_stores: [START_8],
    sigterm_lets_a_call_finish: [START_9],
    a_variable_stands_in_for_the_auth_token: [START_10],
}

async fn the_ready_line_names_the_bound_port(cx: &Context) -> Result<()> {
    let edge = match cx.edge_without_stores().start().await {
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
    cx.claim(
        START_1,
        "the port in the ready line",
        edge.listened_at_once(),
        "open at once",
        "open only later",
    );
    let reply = edge
        .admin(Endpoint::Health)
        .remark("at once, to the port in the ready line")
        .send()
        .await?;
    cx.check(START_1, &reply)
        .status_that("an answer from an edge that is ready", |status| {
            status != 503
        });
    Ok(())
}

/// Claims that `token` opens every pair, or none.
async fn check_admin_side(
    id: Id,
    edge: &Edge,
    whose: &str,
    token: &str,
    opens: bool,
) -> Result<()> {
    for endpoint in Endpoint::ALL {
        let reply = edge
            .admin(endpoint)
            .bearer(token)
            .remark(whose)
            .send()
            .await?;
        let check = edge.cx().check(id, &reply);
        if opens {
            check.status_that("neither 401 nor 403", passes_the_gate);
        } else {
            check.status(401);
        }
    }
    Ok(())
}

async fn check_mcp_side(id: Id, edge: &Edge, token: &str, status: u16) -> Result<()> {
    let reply = edge
        .mcp_client()
        .with_token(token)
        .send_initialize()
        .await?;
    edge.cx().check(id, &reply).status(status);
    Ok(())
}

async fn each_token_opens_only_its_own_side(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    check_admin_side(START_2, &edge, "the admin token", cx.admin_token(), true).await?;
    check_admin_side(START_2, &edge, "the MCP token", cx.mcp_token(), false).await?;
    check_mcp_side(START_2, &edge, cx.mcp_token(), 200).await?;
    let refused = edge
        .mcp_client()
        .with_token(cx.admin_token())
        .send_initialize()
        .await?;
    cx.check(START_2, &refused)
        .status(401)
        .snapshot_status("admin_token_on_mcp");

    let intruder = edge.open_session().await?.with_token(cx.admin_token());
    cx.check(START_2, &intruder.echo("hi").await?).status(401);
    cx.check(START_2, &intruder.delete().await?).status(401);
    Ok(())
}

async fn a_lone_auth_token_is_the_admin_token_too(cx: &Context) -> Result<()> {
    let launch = cx.edge_without_stores().without("--admin-token");
    if let Some(edge) = must_start(cx, START_3, "--auth-token alone", &launch).await? {
        check_admin_side(START_3, &edge, "the MCP token", cx.mcp_token(), true).await?;
        check_admin_side(START_3, &edge, "another token", "wrong", false).await?;
        check_mcp_side(START_3, &edge, cx.mcp_token(), 200).await?;
    }
    Ok(())
}

/// Claims that a launch ends by itself, unready and in failure, with `message` in its output.
pub(super) async fn check_refusal(
    cx: &Context,
    id: Id,
    subject: &str,
    launch: &Launch,
    message: &str,
) -> Result<()> {
    let Ending {
        status,
        printed_ready_line,
        output,
    } = launch.refusal().await?;
    let actual = match status {
        _ if printed_ready_line => "the ready line".to_owned(),
        Some(status) => status.to_string(),
        None => "no exit and no ready line".to_owned(),
    };
    // Death by a signal is a crash, not a refusal.
    let refused = !printed_ready_line
        && status
            .and_then(|status| status.code())
            .is_some_and(|code| code != 0);
    cx.claim(
        id,
        subject,
        refused,
        "a non-zero exit and no ready line",
        &actual,
    );
    if refused && !message.is_empty() {
        cx.claim(
            id,
            subject,
            output.contains(message),
            &format!("a message that holds {message:?}"),
            &output,
        );
    }
    Ok(())
}

async fn no_token_stops_the_start(cx: &Context) -> Result<()> {
    let working = cx.edge_without_stores();
    working.start().await?.stop().await?;
    let launch = working.without("--admin-token").without("--auth-token");
    check_refusal(cx, START_4, "neither token", &launch, "").await
}

async fn a_malformed_token_stops_the_start(cx: &Context) -> Result<()> {
    let working = cx.edge_without_stores();
    working.start().await?.stop().await?;
    let tokens = [
        "",
        " ",
        " token",
        "token ",
        "\ttoken",
        "token\n",
        "to\tken",
        "to\nken",
        "to\u{1}ken",
        "to\u{7f}ken",
    ];
    for (flag, variable) in [
        ("--admin-token", "CHIO_ADMIN_TOKEN"),
        ("--auth-token", "CHIO_AUTH_TOKEN"),
    ] {
        for token in tokens {
            let launch = working.clone().flag(flag, token);
            check_refusal(cx, START_5, &format!("{flag} {token:?}"), &launch, flag).await?;
        }
        let launch = working.clone().without(flag).env(variable, "token ");
        check_refusal(
            cx,
            START_5,
            &format!("{variable}=\"token \""),
            &launch,
            flag,
        )
        .await?;
    }
    let empty = working
        .clone()
        .without("--admin-token")
        .env("CHIO_ADMIN_TOKEN", "");
    check_refusal(
        cx,
        START_5,
        "CHIO_ADMIN_TOKEN=\"\"",
        &empty,
        "--admin-token",
    )
    .await?;
    let alone = working
        .without("--admin-token")
        .flag("--auth-token", "token ");
    check_refusal(
        cx,
        START_5,
        "--auth-token \"token \" alone",
        &alone,
        "--auth-token",
    )
    .await
}

async fn a_variable_stands_in_for_the_admin_token(cx: &Context) -> Result<()> {
    let launch = cx
        .edge_without_stores()
        .without("--admin-token")
        .env("CHIO_ADMIN_TOKEN", cx.admin_token());
    if let Some(edge) = must_start(cx, START_6, "CHIO_ADMIN_TOKEN", &launch).await? {
        check_admin_side(
            START_6,
            &edge,
            "the token in CHIO_ADMIN_TOKEN",
            cx.admin_token(),
            true,
        )
        .await?;
        check_admin_side(START_6, &edge, "the MCP token", cx.mcp_token(), false).await?;
    }
    Ok(())
}

async fn a_variable_stands_in_for_the_auth_token(cx: &Context) -> Result<()> {
    let launch = cx
        .edge_without_stores()
        .without("--auth-token")
        .env("CHIO_AUTH_TOKEN", cx.mcp_token());
    if let Some(edge) = must_start(cx, START_10, "CHIO_AUTH_TOKEN", &launch).await? {
        check_mcp_side(START_10, &edge, cx.mcp_token(), 200).await?;
        check_mcp_side(START_10, &edge, "wrong", 401).await?;
    }
    let alone = launch.without("--admin-token");
    if let Some(edge) = must_start(cx, START_10, "CHIO_AUTH_TOKEN alone", &alone).await? {
        check_admin_side(
            START_10,
            &edge,
            "the token in CHIO_AUTH_TOKEN",
            cx.mcp_token(),
            true,
        )
        .await?;
    }
    Ok(())
}

async fn help_keeps_the_admin_token_secret(cx: &Context) -> Result<()> {
    let help = cx
        .edge_without_stores()
        .env("CHIO_ADMIN_TOKEN", cx.admin_token())
        .help()
        .await?;
    let leak = help
        .output
        .lines()
        .find(|line| line.contains(cx.admin_token()));
    cx.claim(
        START_7,
        "--help",
        leak.is_none(),
        "no token in the text",
        leak.unwrap_or_default().trim(),
    );
    let helped =
        help.status.is_some_and(|status| status.success()) && !help.output.trim().is_empty();
    ensure!(
        helped,
        "`mcp serve-http --help` did not print a text and exit with 0"
    );
    Ok(())
}

async fn the_session_store_excludes_other_revocation_and_budget_stores(cx: &Context) -> Result<()> {
    const MESSAGE: &str = "the durable admission authority owns revocation and budget state";
    cx.edge_without_authority().start().await?.stop().await?;
    for (subject, launch) in [
        (
            "--session-db with --revocation-db",
            cx.edge_without_authority().store(Store::Revocations),
        ),
        (
            "--session-db with --budget-db",
            cx.edge_without_authority().store(Store::Budgets),
        ),
        (
            "--session-db with both",
            cx.edge_without_authority()
                .store(Store::Revocations)
                .store(Store::Budgets),
        ),
    ] {
        check_refusal(cx, START_8, subject, &launch, MESSAGE).await?;
    }
    Ok(())
}

async fn sigterm_lets_a_call_finish(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let call = edge.open_session().await?.start_waiting_call().await?;

    edge.terminate();
    let early = edge.exit_within(Duration::from_millis(1200)).await;
    let actual = early.map_or(String::new(), |status| {
        format!("it left at once ({status})")
    });
    cx.claim(
        START_9,
        "SIGTERM during a call",
        early.is_none(),
        "the edge waits for the call",
        &actual,
    );

    edge.release_waiting_calls()?;
    let deadline = cx.scaled(Duration::from_secs(10));
    match tokio::time::timeout(deadline, call).await {
        Ok(reply) => {
            cx.check(START_9, &reply??).tool_success();
        }
        Err(_) => cx.claim(
            START_9,
            "the call in flight",
            false,
            "an answer",
            "none in time",
        ),
    }
    let exited = edge.exit_within(deadline).await.is_some();
    cx.claim(
        START_9,
        "SIGTERM, once the call has ended",
        exited,
        "the edge exits",
        "it keeps running",
    );
    Ok(())
}
