//! Reviewing a change and gating a release: `diff`, `upgrade`, `gate` and `ci/release-gate`.

use std::process::Command;

use assert_cmd::prelude::*;
use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::printed::expect;
use crate::support;
use crate::workbench::{Workbench, skeleton};

const HEALTH: &str = "--scenario health/a_fresh_edge_reports_its_defaults --scenario health/a_static_token_is_reported --mode plain";

/// Writes `old.json`, and `new.json` from a skeleton with this mishap.
fn two_reports(mishap: &str) -> Workbench {
    let bench = Workbench::new();
    for (name, mishap) in [("old.json", ""), ("new.json", mishap)] {
        bench
            .run_skeleton(mishap, &format!("{HEALTH} --json {name}"))
            .assert()
            .code(1);
    }
    bench
}

#[test]
fn two_runs_of_one_build_do_not_differ() {
    let bench = two_reports("");
    bench
        .suite("diff old.json new.json")
        .assert()
        .success()
        .stdout("No outcome and no reply changed.\n");
}

#[test]
fn a_new_key_is_additive_and_its_removal_a_break() {
    let bench = two_reports("empty-stores");
    let added = contains("body/stores/receiptsConfigured: absent -> null").count(1);
    bench
        .suite("diff old.json new.json")
        .assert()
        .success()
        .stdout(added.and(contains("1 additive, 0 breaking")));
    bench
        .suite("diff new.json old.json")
        .assert()
        .code(1)
        .stdout(contains("null -> absent"));
}

#[test]
fn a_new_key_that_holds_a_token_is_a_leak_that_nothing_approves() {
    let bench = Workbench::new();
    for (name, mishap) in [("old.json", ""), ("new.json", "leak")] {
        let flags = format!("{HEALTH} --profile core --json {name}");
        bench.run_skeleton(mishap, &flags).assert().success();
    }
    let printed = expect(
        &mut bench.suite("diff old.json new.json"),
        1,
        &["LEAK [", "0 additive"],
    );
    let id = &printed["LEAK [".len()..][..12];
    bench.write(
        "accept.yaml",
        format!("version: 1\naccepted: [{{change: '{id}', reason: x}}]"),
    );
    expect(
        &mut bench.suite("diff old.json new.json --accept accept.yaml"),
        1,
        &["nothing can approve"],
    );

    let run = bench.finish(
        bench.run_skeleton("leak", &format!("{HEALTH} --requirement ENFORCE-7")),
        1,
    );
    run.has("failed", "ENFORCE-7")
        .says(r#""debug":"Admin-[masked]-Token""#);
}

#[test]
fn a_break_needs_an_approval_with_a_reason() {
    let bench = two_reports("other-mode");
    let changes = contains("no longer met: HEALTH-8")
        .and(contains(r#"body/auth/mode: "static_bearer" -> "other""#));
    let refused = bench
        .suite("diff old.json new.json")
        .assert()
        .code(1)
        .stdout(changes);
    let stdout = String::from_utf8_lossy(&refused.get_output().stdout);
    let form = &stdout[stdout.find("version: 1").unwrap()..];

    let mut diff = bench.suite("diff old.json new.json --accept accept.yaml");
    bench.write("accept.yaml", form);
    diff.assert().code(2).stderr(contains("gives no reason"));
    let filled = form.replace("reason: \"\"", "reason: planned");
    bench.write("accept.yaml", filled.replace("change: \"", "change: \"0"));
    diff.assert()
        .code(1)
        .stdout(contains("1 breaking, 1 not approved").and(contains("matches no change")));
    bench.write("accept.yaml", &filled);
    diff.assert()
        .success()
        .stdout(contains("breaking, approved (planned)"));
}

#[test]
fn reports_that_cannot_be_compared_are_exit_2() {
    let bench = two_reports("");
    for (pointer, value, cause) in [
        ("/suite/version", json!("9.9.9"), "different suite versions"),
        ("/selection/scenarios", json!([]), "different selections"),
        ("/observed", Value::Null, "holds no replies"),
        ("/version", json!(2), "it has version 2"),
        (
            "/errors",
            json!(["the run was interrupted"]),
            "has no verdict",
        ),
    ] {
        let mut report: Value = serde_json::from_str(&bench.read("old.json")).unwrap();
        *report.pointer_mut(pointer).unwrap() = value;
        bench.write("new.json", report.to_string());
        bench
            .suite("diff old.json new.json")
            .assert()
            .code(2)
            .stderr(contains(cause));
    }
}

fn release_gate(bench: &Workbench, new_server: &str) -> Command {
    let mut gate = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/release-gate"));
    let new_server = format!(
        "{}/fixtures/servers/{new_server}",
        env!("CARGO_MANIFEST_DIR")
    );
    gate.arg(support::server())
        .arg(new_server)
        .args(HEALTH.split(' '))
        .args(["--patience", "3"]);
    let programs = support::suite().parent().into_iter().map(Into::into);
    let path = std::env::join_paths(programs.chain(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    )));
    gate.env("PATH", path.expect("a valid PATH"))
        .env("CHIO_CONFORMANCE", support::suite())
        .env("REPORTS", bench.path("out"));
    gate
}

#[test]
fn the_gate_passes_a_release_that_changes_nothing() {
    let bench = Workbench::new();
    release_gate(&bench, "unchanged")
        .assert()
        .success()
        .stdout(contains("release gate: passed"));
    assert!(bench.read("out/new.html").contains("Release gate: passed"));
}

#[test]
fn the_gate_stops_a_release_that_conforms_but_loses_receipts() {
    let lost = contains("GET /admin/receipts/tools: value at /receipts")
        .and(contains("release gate: FAILED (changes upgrade)"));
    let bench = Workbench::new();
    release_gate(&bench, "forgetful")
        .assert()
        .code(1)
        .stdout(lost);
}

#[test]
fn the_gate_needs_only_the_binary_and_names_each_step_that_failed() {
    let bench = Workbench::new();
    let gate = |old: &std::path::Path| {
        let mut gate = bench.suite(&format!(
            "gate {HEALTH} --patience 3 --out out --junit new.xml"
        ));
        gate.arg("--old").arg(old).arg("--new");
        gate.arg(bench.wrapper("", "CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS=77777 exec"));
        gate.env("PATH", "");
        gate
    };
    let words = [
        "FAILED FORMAT-1",
        "5000 -> 77777",
        "everything is still there",
        "FAILED (conformance changes)",
    ];
    expect(&mut gate(support::server()), 1, &words);
    assert!(
        bench.read("out/old.log").contains("FORMAT     passed")
            && bench.read("new.xml").contains("77777")
    );
    expect(
        &mut bench.suite("diff out/old.json out/new.json"),
        1,
        &["5000 -> 77777"],
    );

    expect(
        &mut gate("./missing".as_ref()),
        2,
        &["no verdict: the old server could not be judged"],
    );
    assert!(
        bench
            .read("out/new.html")
            .contains("Release gate: no verdict")
    );
    assert!(bench.read("new.xml").contains("<error"));
}

#[test]
fn an_upgrade_from_a_server_that_cannot_write_the_state_has_no_verdict() {
    let bench = Workbench::new();
    let mut upgrade = bench.suite("upgrade");
    upgrade
        .arg("--from")
        .arg(skeleton())
        .assert()
        .code(2)
        .stderr(contains("on the old server"));
}
