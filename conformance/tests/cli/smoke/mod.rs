//! `smoke`, against the reference server.

mod contract;
mod exercise;
mod reports;
mod rig;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;

use crate::support::suite;
use rig::{CERTIFICATE, Front, Server, TOKEN, closed_port, edited, reply};

fn smoke(url: &str) -> Command {
    let mut command = Command::new(suite());
    command.args(["smoke", "--url", url]);
    command.env_clear().env("CHIO_ADMIN_TOKEN", TOKEN);
    command
}

/// In no test may the token be printed.
#[track_caller]
fn expect(command: &mut Command, exit_code: i32, phrases: &[&str]) -> String {
    let printed = crate::printed::expect(command, exit_code, phrases);
    assert!(!printed.contains("s3cret"), "{printed}");
    printed
}

#[test]
fn a_sound_edge_passes_on_reads_alone() -> Result<()> {
    let edge = Server::edge_in_use()?;
    let front = Front::new(&edge, |_, answer| answer)?;
    let printed = expect(&mut smoke(&front.url), 0, &["the edge passed"]);
    assert!(!printed.contains("skipped"), "{printed}");

    let heads = front.heads();
    let mut routes = BTreeSet::new();
    for head in &heads {
        let target = head.strip_prefix("GET /admin/").expect("an admin read");
        routes.extend(
            target
                .split(' ')
                .next()
                .and_then(|it| it.rsplit('/').next()),
        );
    }
    assert_eq!(routes.len(), 9, "{routes:?}");
    Ok(())
}

#[test]
fn the_url_may_end_in_mcp_or_a_slash_and_the_token_in_a_line_break() -> Result<()> {
    let edge = Server::edge(&[])?;
    for ending in ["/", "/mcp", "/mcp/"] {
        let mut command = smoke(&(edge.url() + ending));
        command.env("CHIO_ADMIN_TOKEN", format!("\u{feff}{TOKEN}\r\n"));
        expect(&mut command, 0, &[]);
    }
    Ok(())
}

#[test]
fn a_missing_store_is_skipped_only_if_health_says_so() -> Result<()> {
    let edge = Server::edge(&[])?;
    edge.open_session()?;
    let skipped = [
        "skipped GET /admin/receipts/tools: the edge has no such store",
        "trust: the edge has no revocation store",
    ];
    expect(&mut smoke(&edge.url()), 0, &skipped);

    let front = Front::new(&edge, |_, answer| {
        let (from, to) = ("budgetsConfigured\":false", "budgetsConfigured\":true");
        edited(&answer, from, to)
    })?;
    let failed = "FAILED  GET /admin/budgets: expected 200 (ROUTE-1); got 409";
    expect(&mut smoke(&front.url), 1, &[failed]);
    Ok(())
}

#[test]
fn a_forwarding_edge_passes_unless_its_plane_is_down_or_refuses_it() -> Result<()> {
    let plane = Server::plane("control")?;
    let edge = Server::edge(&["--control-url", &plane.url(), "--control-token", "control"])?;
    edge.open_session()?;
    let printed = expect(&mut smoke(&edge.url()), 0, &[]);
    assert!(!printed.contains("skipped"), "{printed}");

    let (_held, down) = closed_port()?;
    for (url, token) in [(down, "control"), (plane.url(), "outdated")] {
        let edge = Server::edge(&["--control-url", &url, "--control-token", token])?;
        let words = [
            "its control plane is down or refuses its control token",
            "ok      GET /admin/sessions",
        ];
        expect(&mut smoke(&edge.url()), 1, &words);
    }
    Ok(())
}

#[test]
fn a_half_configured_control_plane_is_named() -> Result<()> {
    let (_held, plane) = closed_port()?;
    let edge = Server::edge(&["--control-url", &plane])?;
    let words = ["half configured: the edge has --control-url and no --control-token"];
    expect(&mut smoke(&edge.url()), 1, &words);

    let edge = Server::edge(&["--control-token", "control"])?;
    let words = ["warned  the control plane: the edge has a control token and no --control-url"];
    expect(&mut smoke(&edge.url()), 0, &words);
    Ok(())
}

#[test]
fn a_wrong_token_is_named_and_tried_once() -> Result<()> {
    let edge = Server::edge(&[])?;
    let front = Front::new(&edge, |_, answer| answer)?;
    let words = ["the edge does not take the token in CHIO_ADMIN_TOKEN"];
    let mut command = smoke(&front.url);
    expect(command.env("CHIO_ADMIN_TOKEN", "old-s3cret"), 1, &words);
    assert_eq!(front.heads().len(), 1);
    Ok(())
}

#[test]
fn each_check_can_fail() -> Result<()> {
    let edge = Server::edge_in_use()?;
    let (unknown, no_token) = (
        "GET /admin/sessions/0000",
        "missing or invalid bearer token",
    );
    let leak: &str = format!("# {TOKEN}").leak();
    #[rustfmt::skip]
    let faults = [
        ("GET /admin/health", "\"ok\":true", "\"ok\":false", "at /ok (HEALTH-1); got false"),
        ("GET /admin/health", "\"oauth\"", "\"other\"", "at /oauth (HEALTH-1); got no such key"),
        ("GET /admin/health", "adminTokenConfigured", "other", "(HEALTH-7)"),
        ("GET /admin/health", "\"proxied\":false", "\"proxied\":true", "half configured"),
        ("GET /admin/health", "200 OK", "404 Not Found", "no admin API is at this URL"),
        ("GET /admin/health", "200 OK", "502 Bad Gateway", "a proxy cannot reach it"),
        ("GET /admin/authority", "\"generation\":1", "\"generation\":2", "(HEALTH-12)"),
        ("GET /admin/authority", "configured", "other", "at /configured (ROUTE-1)"),
        ("GET /admin/receipts/tools", "[]", "[1,2]", "(LIMIT-4); got an array of 2"),
        ("GET /admin/receipts/children", "\"count\":0", "\"count\":1", "at /count (LIMIT-4)"),
        ("GET /admin/revocations", "{", "<", "expected JSON"),
        ("GET /admin/sessions ", "\"activeCount\":1", "\"activeCount\":0", "(SESSION-10); got 0"),
        ("GET /admin/sessions ", "sessionId", "id", "or without its id (SESSION-10)"),
        ("GET /admin/sessions/", "\"revoked\":false", "\"revoked\":null", "(SESSION-4)"),
        ("GET /admin/sessions/", "200 OK", "404 Not Found", "trust: expected 200"),
        (unknown, "unknown MCP", "no such", "(SESSION-7)"),
        ("GET /admin/metrics", "# HELP", leak, "one did (ENFORCE-7)"),
        ("GET /admin/metrics", "version=0.0.4", "version=1", "content type"),
        ("GET /admin/metrics", " counter", " tally", "(METRICS-1)"),
        ("GET /admin/metrics", "401 Unauthorized", "200 OK", "metrics with no token: expected 401"),
        ("GET /admin/budgets", "invalid admin", "invalid", "(GATE-2)"),
        ("GET /admin/budgets", no_token, "no", "(GATE-1)"),
        ("GET /admin/budgets", ": Bearer", ": Basic", "(GATE-4)"),
        ("GET /admin/sessions ", "403 Forbidden", "200 OK", "(GATE-7)"),
    ];
    for (request, from, to, words) in faults {
        let front = Front::new(&edge, move |head, answer| match head.starts_with(request) {
            true => edited(&answer, from, to),
            false => answer,
        })?;
        expect(&mut smoke(&front.url), 1, &[words]);
    }
    Ok(())
}

#[test]
fn what_changes_between_two_reads_is_no_failure() -> Result<()> {
    let edge = Server::edge_in_use()?;
    // The first answer shows a key that is then rotated, or a session that is then purged.
    for (request, from, to) in [
        ("GET /admin/authority", "generation\":1", "generation\":2"),
        ("GET /admin/sessions ", "sessionId\":\"", "sessionId\":\"0"),
        ("GET /admin/sessions ", "activeCount\":1", "activeCount\":2"),
    ] {
        let mut is_first = true;
        let front = Front::new(&edge, move |head, answer| {
            match head.starts_with(request) && std::mem::take(&mut is_first) {
                true => edited(&answer, from, to),
                false => answer,
            }
        })?;
        expect(&mut smoke(&front.url), 0, &[]);
    }
    Ok(())
}

#[test]
fn the_token_follows_no_redirect_and_takes_no_proxy_to_loopback() -> Result<()> {
    let edge = Server::edge(&[])?;
    let elsewhere = Front::new(&edge, |_, answer| answer)?;
    let location = format!("location: {}/admin/health\r\n", elsewhere.url);
    let front = Front::new(&edge, move |_, _| reply(307, &location, ""))?;
    expect(&mut smoke(&front.url), 1, &["a redirect (307) to"]);

    let proxies = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &elsewhere.url));
    expect(smoke(&edge.url()).envs(proxies), 0, &[]);
    assert_eq!(elsewhere.heads(), [""; 0]);
    Ok(())
}

#[test]
fn an_edge_that_echoes_the_token_or_steers_the_terminal_is_only_quoted() -> Result<()> {
    let edge = Server::edge(&[])?;
    let front = Front::new(&edge, |head, _| {
        reply(400, "", &format!("\x1b[2J{head}{head:?}"))
    })?;
    let printed = expect(&mut smoke(&front.url), 1, &["Bearer [masked]"]);
    assert!(!printed.contains('\x1b'), "{printed}");
    Ok(())
}

#[test]
fn https_works_with_a_trusted_certificate_only() -> Result<()> {
    let edge = Server::edge_in_use()?;
    let front = Front::with_tls(&edge)?;
    let by_another_name = front.url.replace("127.0.0.1", "localhost");
    let mut command = smoke(&by_another_name);
    command.env("SSL_CERT_FILE", CERTIFICATE);
    expect(&mut command, 2, &["invalid peer certificate"]);
    expect(&mut smoke(&front.url), 2, &["certificate"]);
    assert_eq!(front.heads(), [""; 0]);

    expect(smoke(&front.url).env("SSL_CERT_FILE", CERTIFICATE), 0, &[]);
    Ok(())
}

#[test]
fn an_edge_that_never_answers_gets_no_verdict_and_one_that_stops_fails() -> Result<()> {
    let (_held, down) = closed_port()?;
    expect(&mut smoke(&down), 2, &["no answer from", "refused"]);

    let silent = TcpListener::bind("127.0.0.1:0")?;
    let mut command = smoke(&format!("http://{}", silent.local_addr()?));
    command.args(["--patience", "0.1"]);
    expect(&mut command, 2, &["the deadline of 2s passed"]);

    let edge = Server::edge(&[])?;
    let front = Front::new(&edge, |head, answer| match head.contains("/budgets") {
        true => String::new(),
        false => answer,
    })?;
    let words = ["FAILED  the edge stopped answering: GET /admin/budgets"];
    expect(&mut smoke(&front.url), 1, &words);
    Ok(())
}

#[test]
fn bad_usage_is_refused_before_any_request() -> Result<()> {
    let edge = Server::edge(&[])?;
    let front = Front::new(&edge, |_, answer| answer)?;
    for (url, words) in [
        (front.url.replace("http://", ""), "starts with http://"),
        (front.url.replace("//", "//me:s3cret@"), "no user name"),
        (format!("{}?token=s3cret", front.url), "no query"),
    ] {
        expect(&mut smoke(&url), 2, &[words]);
    }
    for (token, words) in [(" ", "is empty"), ("s3cret\nmore", "control character")] {
        let mut command = smoke(&front.url);
        expect(command.env("CHIO_ADMIN_TOKEN", token), 2, &[words]);
    }
    expect(smoke(&front.url).env_clear(), 2, &["set CHIO_ADMIN_TOKEN"]);
    assert_eq!(front.heads(), [""; 0]);
    Ok(())
}
