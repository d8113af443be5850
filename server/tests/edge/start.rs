//! The command line, and every mistake that is refused at start.

use assert_cmd::Command;
use predicates::prelude::*;
use predicates::str::contains;

use crate::support::{Setup, assert_contains, chio};

#[test]
fn the_version_is_printed() {
    let version = concat!("chio ", env!("CARGO_PKG_VERSION"), "\n");
    Command::from_std(chio())
        .arg("--version")
        .assert()
        .success()
        .stdout(version);
}

#[test]
fn help_shows_no_secret() {
    let mut help = Command::from_std(chio());
    let names = [
        "ADMIN_TOKEN",
        "AUTH_TOKEN",
        "CONTROL_TOKEN",
        "AUTH_INTROSPECTION_CLIENT_SECRET",
    ];
    help.envs(names.map(|name| (format!("CHIO_{name}"), "s3cret")));
    let mut shown = help
        .args(["mcp", "serve-http", "--help"])
        .assert()
        .success();
    for name in names {
        shown = shown.stdout(contains(format!("CHIO_{name}")));
    }
    shown.stdout(contains("s3cret").not());
}

#[test]
fn bad_usage_exits_with_2_and_names_the_flag() {
    for (setup, named) in [
        (Setup::new().without("--policy"), "--policy"),
        (Setup::new().child(&[]), "<COMMAND>"),
        (Setup::new().flag("--listen", "localhost:80"), "--listen"),
        (Setup::new().flag("--max-sessions", 0), "--max-sessions"),
        (
            Setup::new().flag("--ended-session-status", 400),
            "--ended-session-status",
        ),
    ] {
        Command::from_std(setup.command())
            .assert()
            .code(2)
            .stderr(contains(named));
    }
}

#[test]
fn a_mistake_is_named_before_any_store_is_made() {
    let grace = "CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS";
    for (setup, cause) in [
        (Setup::new().variable(grace, "0"), grace),
        (Setup::new().variable(grace, "5s"), grace),
        (Setup::new().child(&["no-such-server"]), "no-such-server"),
        (Setup::new().flag("--server-id", ""), "--server-id"),
        (Setup::new().flag("--policy", "absent.yaml"), "absent.yaml"),
        (
            Setup::new().flag("--admin-token", "clé"),
            "--admin-token must be ASCII",
        ),
    ] {
        assert_contains(&setup.refusal(), cause);
        assert!(!setup.path("state").exists());
    }
}

#[test]
fn a_taken_port_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let refusal = Setup::new().flag("--listen", address).refusal();
    assert_contains(&refusal, &format!("cannot listen on {address}"));
}
