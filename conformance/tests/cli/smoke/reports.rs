//! `smoke --json` and `--junit`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::rig::{Front, Server, closed_port, edited};
use super::{expect, smoke};

fn reports(mut command: Command, folder: &Path, exit_code: i32) -> Result<(Value, String)> {
    command.current_dir(folder);
    command.args(["--json", "smoke.json", "--junit", "smoke.xml"]);
    expect(&mut command, exit_code, &[]);
    let json = fs::read_to_string(folder.join("smoke.json"))?;
    let junit = fs::read_to_string(folder.join("smoke.xml"))?;
    assert!(!json.contains("s3cret") && !junit.contains("s3cret"));
    Ok((serde_json::from_str(&json)?, junit))
}

#[test]
fn both_have_each_check_and_the_verdict() -> Result<()> {
    let (edge, folder) = (Server::edge(&[])?, tempfile::tempdir()?);
    let (json, junit) = reports(smoke(&edge.url()), folder.path(), 0)?;
    assert_eq!(json["verdict"], "passed");
    assert_eq!(json["url"], edge.url());
    let checks = json["checks"].as_array().expect("a list");
    for check in [
        json!({"subject": "GET /admin/health", "outcome": "passed"}),
        json!({"subject": "GET /admin/budgets", "outcome": "skipped", "reason": "the edge has no such store"}),
    ] {
        assert!(checks.contains(&check), "{json}");
    }
    assert_eq!(junit.matches("<testcase ").count(), checks.len());
    assert!(!junit.contains("<failure") && !junit.contains("<error"));

    let front = Front::new(&edge, |_, answer| edited(&answer, "serverId", "id"))?;
    let (json, junit) = reports(smoke(&front.url), folder.path(), 1)?;
    assert_eq!(json["verdict"], "falls_short");
    assert_eq!(junit.matches("<failure ").count(), 1, "{junit}");
    Ok(())
}

#[test]
fn a_check_that_cannot_begin_replaces_an_earlier_pass() -> Result<()> {
    let (edge, folder) = (Server::edge(&[])?, tempfile::tempdir()?);
    let (_held, down) = closed_port()?;
    let mut without_a_token = smoke(&edge.url());
    without_a_token.env_clear();
    let with_a_password = smoke(&edge.url().replace("//", "//me:s3cret@"));
    for command in [smoke(&down), without_a_token, with_a_password] {
        reports(smoke(&edge.url()), folder.path(), 0)?;
        let (json, junit) = reports(command, folder.path(), 2)?;
        assert_eq!(json["verdict"], "none");
        assert!(json["errors"][0].is_string() && junit.contains("<error "));
    }

    reports(smoke(&edge.url()), folder.path(), 0)?;
    let mut command = smoke(&edge.url());
    command.current_dir(&folder);
    command.args(["--json", "absent/smoke.json", "--junit", "smoke.xml"]);
    expect(&mut command, 2, &["absent/smoke.json"]);
    let junit = fs::read_to_string(folder.path().join("smoke.xml")).unwrap_or_default();
    assert!(!junit.contains("<testcase"), "{junit}");
    Ok(())
}
