//! Selecting, listing, explaining, and mistakes on the command line.

use assert_cmd::prelude::*;
use predicates::prelude::*;
use predicates::str::contains;

use crate::support;
use crate::workbench::{Workbench, skeleton};

#[test]
fn a_mistake_is_exit_2_and_names_its_cause() {
    let bench = Workbench::new();
    for (arguments, cause) in [
        (
            "run --requirement GATE-99",
            "no requirement has the id \"GATE-99\"",
        ),
        ("run --requirement GATE-18", "cannot be seen from outside"),
        (
            "run --scenario unheard-of*",
            "no scenario matches \"unheard-of*\"",
        ),
        ("run --scenario [", "not a valid glob"),
        (
            "run --profile core --requirement SLOW-1",
            "nothing is selected",
        ),
        ("run --profile nope", "possible values"),
        ("run --mode jwt", "names no mode"),
        ("run --mode plain --all-modes", "cannot be used with"),
        (
            "run --profile core --mode forwarded",
            "needs --profile forward",
        ),
        ("run --keep-edge", "--scenario"),
        ("run --jobs 0", "--jobs"),
        ("run --patience NaN", "from 0.1 to 100"),
        (
            "run --baseline missing.yaml",
            "cannot read the baseline missing.yaml",
        ),
        ("run --html tmp", "cannot write tmp: it is a folder"),
        ("explain NOPE-1", "no requirement has the id"),
    ] {
        bench
            .suite(arguments)
            .assert()
            .code(2)
            .stdout("")
            .stderr(contains(cause));
    }
}

#[test]
fn a_filtered_run_judges_only_what_it_names_and_claims_nothing() {
    let bench = Workbench::new();
    let run = bench.finish(bench.run_reference("--requirement health-8"), 0);
    run.has("passed", "HEALTH-8")
        .has("not_run", "HEALTH-7 FORMAT-1 SLOW-1")
        .has("inner", "GATE-18");
    run.says("a filtered run claims no conformance");
    assert_eq!(run.report["verdict"], "passed");
}

#[test]
fn a_whole_profile_conforms_with_the_server_beside_the_suite() {
    support::server();
    let bench = Workbench::new();
    let run = bench.finish(bench.suite("run --profile oauth --strict --patience 3"), 0);
    run.has("passed", "OAUTH-1")
        .has("not_run", "GATE-1")
        .says("Conforms to the profile oauth");
    assert_eq!(run.report["verdict"], "conforms");
}

#[test]
fn a_missed_should_fails_only_under_strict() {
    let bench = Workbench::new();
    bench
        .finish(bench.run_skeleton("", "--requirement GATE-13"), 0)
        .has("warned", "GATE-13")
        .says("WARNED GATE-13");
    bench
        .finish(bench.run_skeleton("", "--requirement GATE-13 --strict"), 1)
        .has("failed", "GATE-13");
}

#[test]
fn the_server_gets_only_the_variables_that_are_passed() {
    let bench = Workbench::new();
    let mut run = bench.suite("run --requirement START-1");
    run.arg("--server").arg(skeleton()).env("MISHAP", "exit");
    bench.finish(run, 0);
}

#[test]
fn list_and_explain_need_no_server() {
    let bench = Workbench::new();
    let listed = contains("SLOW-1").and(contains(
        "authority/rotation_affects_only_future_sessions: AUTHORITY-6",
    ));
    bench.suite("list").assert().success().stdout(listed);
    let explained = contains("GATE-7 (MUST")
        .and(contains("gate/a_foreign_origin_is_403"))
        .and(contains("  1. On an edge with no store"))
        .and(contains("\"status\": 403"));
    bench
        .suite("explain gate-7")
        .assert()
        .success()
        .stdout(explained);
    let told = contains("  2. revoke/a_revocation_names_one_id_exactly")
        .and(contains("It checks REVOKE-1"));
    bench
        .suite("explain tour/bearers")
        .assert()
        .success()
        .stdout(told);
}

#[test]
fn the_contract_is_the_document_in_the_docs() {
    let document = include_str!("../../../docs/openapi.json");
    Workbench::new()
        .suite("contract")
        .assert()
        .success()
        .stdout(document);
}

#[test]
fn the_table_of_requirements_in_the_docs_is_current() {
    let bench = Workbench::new();
    let output = bench.suite("list --markdown").output().unwrap();
    let page = std::fs::read(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/docs/suite/requirements.md"
    ))
    .unwrap();
    assert!(
        output.stdout == page,
        "run: chio-conformance list --markdown > docs/suite/requirements.md"
    );
}

#[test]
fn the_mock_child_answers_logs_and_ends_with_its_input() {
    let bench = Workbench::new();
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"message":"hi"}}}"#;
    assert_cmd::Command::from_std(bench.suite("mock-child --log child.log"))
        .write_stdin(format!("{call}\nnot json\n"))
        .assert()
        .success()
        .stdout(contains(r#""text":"hi""#).and(contains("-32700")));
    assert!(bench.read("child.log").starts_with(call));
}

#[test]
fn each_commands_help_begins_with_its_line_in_the_list() {
    let help = |arguments: &[&str]| {
        let mut suite = std::process::Command::new(env!("CARGO_BIN_EXE_chio-conformance"));
        String::from_utf8(suite.args(arguments).arg("-h").output().unwrap().stdout).unwrap()
    };
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let list = words(&help(&[]));
    for command in [
        "run",
        "explore",
        "smoke",
        "gate",
        "diff",
        "upgrade",
        "list",
        "mock-child",
    ] {
        let own = words(help(&[command]).split("Usage:").next().unwrap());
        assert!(
            !own.is_empty() && list.contains(&format!("{command} {own}")),
            "{command}: {own}"
        );
    }
}
