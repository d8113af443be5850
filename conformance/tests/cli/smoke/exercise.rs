//! `smoke --exercise`.

use std::process::Command;

use anyhow::Result;

use super::rig::{Front, Server, edited};
use super::{expect, smoke};

fn exercise(url: &str) -> Command {
    let mut command = smoke(url);
    command.arg("--exercise").env("CHIO_AUTH_TOKEN", "mcp");
    command
}

#[test]
fn it_revokes_and_ends_its_own_session_and_touches_nothing_else() -> Result<()> {
    let edge = Server::edge_in_use()?;
    let body = |path: &str| {
        let answer = edge.read(path)?;
        let (_, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        anyhow::Ok(serde_json::from_str::<serde_json::Value>(body)?)
    };
    let untouched = || {
        let lists = [body("/admin/receipts/tools")?, body("/admin/budgets")?];
        anyhow::Ok((
            body("/admin/sessions")?["activeSessions"].take(),
            body("/admin/authority")?,
            lists,
        ))
    };
    let before = untouched()?;
    let words = [
        "ok      its capabilities are revoked",
        "ok      it is shut down",
        "the edge passed",
    ];
    expect(&mut exercise(&edge.url()), 0, &words);
    assert_eq!(untouched()?, before);

    let own = body("/admin/sessions")?["terminalSessions"][0].take();
    assert_eq!(own["lifecycle"]["state"], "closed");
    let held = own["capabilities"].as_array().map(Vec::len);
    assert_eq!(body("/admin/revocations")?["count"], held.unwrap_or(0));
    Ok(())
}

#[test]
fn each_step_can_fail_and_no_session_is_left() -> Result<()> {
    #[rustfmt::skip]
    let faults = [
        ("GET /admin/sessions ", "\"ready\"", "\"draining\"", "its state is not `ready`"),
        ("GET /admin/sessions/", "\"revoked\":true", "\"revoked\":false", "(REVOKE-7)"),
        ("POST /admin/sessions/", "newlyRevokedCount", "count", "at /newlyRevokedCount"),
        ("GET /admin/revocations", "\"revoked\":true", "\"revoked\":false", "(REVOKE-3)"),
        ("POST /admin/sessions/", "\"state\":\"closed\"", "\"state\":\"ready\"", "expected `closed`"),
        ("POST /mcp", "410 Gone", "400 Bad Request", "expected 410 (LIFE-6)"),
    ];
    let edge = Server::edge_in_use()?;
    for (request, from, to, words) in faults {
        let front = Front::new(&edge, move |head, answer| match head.starts_with(request) {
            true => edited(&answer, from, to),
            false => answer,
        })?;
        expect(&mut exercise(&front.url), 1, &[words]);
        assert!(edge.read("/admin/sessions")?.contains("\"activeCount\":1,"));
    }
    Ok(())
}

#[test]
fn it_names_a_wrong_token_or_url_and_skips_a_missing_store() -> Result<()> {
    let edge = Server::edge(&[])?;
    let url = edge.url();
    expect(
        &mut exercise(&url),
        0,
        &["skipped its capabilities are revoked"],
    );
    expect(smoke(&url).arg("--exercise"), 2, &["set CHIO_AUTH_TOKEN"]);
    let words = ["does not take the token in CHIO_AUTH_TOKEN"];
    expect(
        exercise(&url).env("CHIO_AUTH_TOKEN", "old-s3cret"),
        1,
        &words,
    );
    expect(
        exercise(&url).args(["--mcp-url", &format!("{url}/other")]),
        1,
        &["no MCP endpoint"],
    );
    Ok(())
}
