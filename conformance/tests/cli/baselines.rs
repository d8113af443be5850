//! Adopting the suite step by step.

use assert_cmd::prelude::*;
use predicates::str::contains;

use crate::workbench::Workbench;

#[test]
fn an_edge_with_only_health_and_the_gate_sees_what_is_right_and_goes_green() {
    let bench = Workbench::new();
    let first = bench.finish(
        bench.run_skeleton("", "--profile core --write-baseline baseline.yaml"),
        1,
    );
    let right = "GATE-3 GATE-4 GATE-5 GATE-6 GATE-8 GATE-9 GATE-15 GATE-16 GATE-17 START-1 START-4 HEALTH-8";
    first
        .has("passed", right)
        .has("failed", "ROUTE-1 HEALTH-3")
        .has("blocked", "RECEIPT-1 LIMIT-1 LIFE-3");
    first.says("by: POST /mcp (initialize) gave 404");
    assert!(bench.read("baseline.yaml").contains("section: LIFE"));

    let second = bench.finish(
        bench.run_skeleton("", "--profile core --baseline baseline.yaml"),
        0,
    );
    second
        .has("passed", right)
        .has("expected_failure", "ROUTE-1 HEALTH-3 RECEIPT-1 LIFE-3");
    second.says("claims no conformance");
}

const TWO: &str = "--requirement HEALTH-3 --requirement HEALTH-8";

#[test]
fn a_listed_requirement_that_passes_or_fails_differently_fails_the_run() {
    let bench = Workbench::new();
    bench.finish(
        bench.run_skeleton(
            "other-mode",
            &format!("{TWO} --write-baseline baseline.yaml"),
        ),
        1,
    );
    let with_baseline = format!("{TWO} --baseline baseline.yaml");
    bench.finish(bench.run_skeleton("other-mode", &with_baseline), 0);

    bench
        .finish(bench.run_skeleton("", &with_baseline), 1)
        .has("passed", "HEALTH-8")
        .says("HEALTH-8 now passes; remove it");
    let different = bench.finish(
        bench.run_skeleton("other-mode,empty-stores", &with_baseline),
        1,
    );
    different
        .has("failed", "HEALTH-3")
        .has("expected_failure", "HEALTH-8")
        .says("HEALTH-3 fails in a way that is not listed");
}

#[test]
fn writing_a_baseline_again_keeps_its_reasons() {
    let bench = Workbench::new();
    bench.finish(
        bench.run_skeleton(
            "other-mode",
            &format!("{TWO} --write-baseline baseline.yaml"),
        ),
        1,
    );
    bench.write(
        "baseline.yaml",
        bench
            .read("baseline.yaml")
            .replace("not explained yet", "stores come later"),
    );
    bench.finish(
        bench.run_skeleton(
            "",
            &format!("{TWO} --baseline baseline.yaml --write-baseline baseline.yaml"),
        ),
        1,
    );
    let baseline = bench.read("baseline.yaml");
    assert!(
        baseline.contains("stores come later") && !baseline.contains("HEALTH-8"),
        "{baseline}"
    );
}

#[test]
fn a_narrow_run_leaves_the_other_entries_and_their_reasons() {
    let bench = Workbench::new();
    let write = |mishap: &str, flags: &str, code| {
        let run = bench.run_skeleton(mishap, &format!("{flags} --write-baseline baseline.yaml"));
        bench.finish(run, code);
        bench.read("baseline.yaml")
    };
    bench.write(
        "baseline.yaml",
        "version: 1\nnot_built: [{section: LIFE, reason: next year}]",
    );
    let whole = write("other-mode", TWO, 1).replace("not explained yet", "as agreed");
    assert!(
        whole.contains("next year") && whole.contains("HEALTH-3"),
        "{whole}"
    );
    bench.write("baseline.yaml", &whole);

    assert_eq!(write("other-mode", "--requirement HEALTH-8", 1), whole);
    assert_eq!(write("", "--requirement START-1 --mode plain", 0), whole);
    let one_scenario = "--scenario health/each_store_flag_shows";
    assert_eq!(
        write("other-mode", &format!("{TWO} {one_scenario}"), 1),
        whole
    );
    let mended = write("", "--requirement HEALTH-8", 0);
    assert!(
        !mended.contains("HEALTH-8") && mended.contains("as agreed"),
        "{mended}"
    );

    bench.write("notes.txt", "not a baseline");
    let mut mistaken = bench.run_skeleton("", "--write-baseline notes.txt");
    mistaken
        .assert()
        .code(2)
        .stderr(contains("cannot read the baseline"));
    assert_eq!(bench.read("notes.txt"), "not a baseline");
}

#[test]
fn an_entry_that_names_no_scenario_and_no_mode_holds_in_all() {
    let bench = Workbench::new();
    let flags = "--requirement HEALTH-8 --write-baseline written.yaml";
    let run = bench.finish(bench.run_skeleton("other-mode", flags), 1);
    let plays = run.report["scenarios"].as_array().unwrap().iter();
    let failures = plays.flat_map(|play| play["failures"].as_array().unwrap());
    let line = |it: &serde_json::Value| {
        format!(
            r#"{}: value at /auth/mode: got "other""#,
            it["subject"].as_str().unwrap()
        )
    };
    let fails = serde_json::json!(Vec::from_iter(failures.map(line)));
    let entry = format!("{{requirement: HEALTH-8, reason: x, fails: {fails}}}");
    bench.write(
        "plain.yaml",
        format!("version: 1\nknown_failures: [{entry}]"),
    );
    bench.finish(
        bench.run_skeleton("other-mode", "--requirement HEALTH-8 --baseline plain.yaml"),
        0,
    );
}

#[test]
fn an_untrue_entry_fails_the_run() {
    let bench = Workbench::new();
    for (entries, problem) in [
        (
            "known_failures: [{requirement: GATE-99, reason: x, fails: []}]",
            "no requirement has the id GATE-99",
        ),
        (
            "not_built: [{section: GATES, reason: x}]",
            "no section is named GATES",
        ),
        (
            "not_built: [{section: metrics, reason: x}]",
            "all of METRICS now passes",
        ),
    ] {
        bench.write(
            "baseline.yaml",
            format!("\u{feff}version: 1\r\n\r\n{entries}\r\n"),
        );
        let run = bench.run_reference(
            "--requirement METRICS-1 --requirement METRICS-2 --baseline baseline.yaml",
        );
        bench.finish(run, 1).says(problem);
    }
}

#[test]
fn a_baseline_that_cannot_be_trusted_is_refused() {
    let bench = Workbench::new();
    for (text, cause) in [
        (
            "version: 2\nnew_key: 1",
            "it has version 2, and this suite reads version 1",
        ),
        (
            "version: 1\nknown_failure: []",
            "unknown field `known_failure`",
        ),
        (
            "version: 1\nnot_built: [{section: LIFE, reason: ''}]",
            "gives no reason for LIFE",
        ),
        (
            "version: 1\nnot_built: [{section: LIFE, reason: x}, {section: life, reason: y}]",
            "lists LIFE twice",
        ),
    ] {
        bench.write("baseline.yaml", text);
        bench
            .suite("run --baseline baseline.yaml")
            .assert()
            .code(2)
            .stderr(contains(cause));
    }
}
