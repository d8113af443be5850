//! `smoke` holds every reply to the contract.

use anyhow::Result;

use super::rig::{Front, Server, edited};
use super::{expect, smoke};

fn altering(edge: &Server, request: &'static str, from: &str, to: &str) -> Result<Front> {
    let (from, to) = (from.to_owned(), to.to_owned());
    Front::new(edge, move |head, answer| match head.starts_with(request) {
        true => edited(&answer, &from, &to),
        false => answer,
    })
}

#[test]
fn each_departure_fails_it_once() -> Result<()> {
    let edge = Server::edge_in_use()?;
    #[rustfmt::skip]
    let faults = [
        ("GET /admin/health", "\"serverId\"", "\"id\"", "at /server/serverId: the contract has this key"),
        ("GET /admin/health", "\"drainGraceMillis\":5000", "\"drainGraceMillis\":\"5s\"", "at /sessions/drainGraceMillis"),
        ("GET /admin/budgets", "application/json", "text/html", "GET /admin/budgets, content type"),
        ("GET /admin/revocations", "text/plain", "text/html", "the 403 of GET /admin/revocations, content type"),
        ("GET /admin/sessions ", "issuerPublicKey", "issuer", "/capabilities/0/issuerPublicKey"),
        ("GET /admin/sessions/", "hostedIsolation", "isolation", "at /ownership/hostedIsolation"),
        ("POST /admin/sessions/", "createdAt", "madeAt", "/shutdown, body at /lifecycle/createdAt"),
    ];
    for (request, from, to, words) in faults {
        let mut command = smoke(&altering(&edge, request, from, to)?.url);
        if request.starts_with("POST") {
            command.arg("--exercise").env("CHIO_AUTH_TOKEN", "mcp");
        }
        let printed = expect(&mut command, 1, &[words]);
        assert_eq!(printed.matches(words).count(), 1, "{printed}");
    }
    Ok(())
}

#[test]
fn a_further_key_and_another_spelling_of_a_media_type_pass() -> Result<()> {
    let edge = Server::edge_in_use()?;
    for (from, to) in [
        ("\"ok\":true", "\"ok\":true,\"uptimeMillis\":7"),
        ("text/plain; version", "Text/Plain;charset=utf-8;version"),
    ] {
        let front = altering(&edge, "GET", from, to)?;
        let words = ["ok      every reply keeps the contract"];
        expect(&mut smoke(&front.url), 0, &words);
    }
    Ok(())
}

/// `expect` fails if `s3cret` is printed.
#[test]
fn nothing_of_a_receipt_that_departs_is_printed_or_reported() -> Result<()> {
    let (edge, folder) = (Server::edge_in_use()?, tempfile::tempdir()?);
    for (rows, words) in [
        (r#"[{"action":"s3cret arguments"}]"#, "body at /receipts/0"),
        (r#"[["s3cret arguments"]]"#, "got an array"),
        (r#"[{"action":"s3cret arguments, cut"#, "got another text"),
    ] {
        let front = altering(&edge, "GET /admin/receipts/tools", "[]", rows)?;
        let mut command = smoke(&front.url);
        command.current_dir(&folder);
        expect(command.args(["--json", "a", "--junit", "b"]), 1, &[words]);
        for name in ["a", "b"] {
            let report = std::fs::read_to_string(folder.path().join(name))?;
            assert!(report.contains(words) && !report.contains("s3cret"));
        }
    }
    Ok(())
}
