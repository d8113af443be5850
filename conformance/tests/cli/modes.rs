//! Playing scenarios in modes, against a server that is wrong in just some of them.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::printed::expect;
use crate::workbench::{Finished, Workbench};

const SCENARIO: &str = "overlap/of_racing_revocations_one_is_new";

/// Runs one scenario against a server whose every revocation is new, when it has this flag.
fn run(bench: &Workbench, wrong_with: &str, flags: &str, code: i32) -> Finished {
    let mut run = bench.suite(&format!(
        "run --scenario {SCENARIO} --patience 4 {flags} --server"
    ));
    let saboteur = crate::support::server().with_file_name("examples/saboteur");
    let first = format!(
        r#"case " $* " in *" {wrong_with} "*) SABOTEUR_FAULT=REVOKE-2/racing_revocations_are_all_new exec {} "$@";; esac"#,
        saboteur.display()
    );
    run.arg(bench.wrapper(&first, "exec"));
    bench.finish(run, code)
}

fn modes(plays: &Value) -> Vec<&str> {
    let plays = plays.as_array().into_iter().flatten();
    plays
        .filter_map(|it| it.as_str().or(it["mode"].as_str()))
        .collect()
}

#[test]
fn a_run_plays_the_modes_that_list_gives_or_more_or_those_named() {
    let bench = Workbench::new();
    let listed: Value =
        serde_json::from_str(&expect(&mut bench.suite("list --json"), 0, &[])).unwrap();
    assert_eq!(modes(&listed["modes"]).len(), 24);
    assert_eq!(listed["requirements"][0]["id"], "ROUTE-1");
    let mut scenarios = listed["scenarios"].as_array().unwrap().iter();
    let planned = modes(&scenarios.find(|it| it["name"] == SCENARIO).unwrap()["default_modes"]);
    assert_eq!((planned[0], planned.len()), ("plain", 4));

    let played = |flags| run(&bench, "--never", flags, 0).report["scenarios"].take();
    assert_eq!(modes(&played("")), planned);
    assert!(BTreeSet::from_iter(modes(&played("--all-modes"))).len() >= 12);
    assert_eq!(
        modes(&played("--mode Shared+jwt-key --mode files")),
        ["files", "jwt-key+shared"]
    );
    assert_eq!(modes(&played("--profile core")), ["plain", "shared+files"]);
}

#[test]
fn a_play_is_brief_outside_its_first_mode_and_every_start_is_counted() {
    let bench = Workbench::new();
    let plays = |flags: &str| {
        bench.write("starts", "");
        let mut run = bench.suite(&format!(
            "run --scenario the_route_needs_a_budget_store --patience 4 {flags} --server"
        ));
        let count = format!("echo >> {}", bench.path("starts").display());
        run.arg(bench.wrapper(&count, "exec"));
        let finished = bench.finish(run, 0);
        let play = |it: &Value| (it["brief"] == true, it["starts"].as_u64().unwrap());
        let plays = Vec::from_iter(
            finished.report["scenarios"]
                .as_array()
                .unwrap()
                .iter()
                .map(play),
        );
        let starts: u64 = plays.iter().map(|(_, starts)| starts).sum();
        finished.says(&format!(", with {starts} start"));
        // Of the two launches that try whether it starts at all, one may be ended before it counts.
        let uncounted = bench.read("starts").lines().count() as u64 - starts;
        // A further one tries the manners.
        assert!(matches!(uncounted, 2 | 3), "{uncounted}");
        plays
    };
    assert_eq!(plays(""), [(false, 4), (true, 1), (true, 1), (true, 1)]);
    assert_eq!(plays("--mode shared"), [(false, 4)]);
    assert_eq!(plays("--quick"), [(true, 1)]);
}

#[test]
fn a_tour_names_the_scenario_that_failed_and_goes_on_with_a_fresh_edge() {
    let bench = Workbench::new();
    let mut run = bench.suite(
        "run --scenario tour/bearers --mode shared --patience 4 --pass-env SABOTEUR_FAULT --server",
    );
    run.arg(crate::support::server().with_file_name("examples/saboteur"));
    run.env("SABOTEUR_FAULT", "REVOKE-1/the_sibling_is_revoked_too");
    let finished = bench.finish(run, 1);
    finished
        .has("failed", "REVOKE-3")
        .has("passed", "ENFORCE-1");
    finished.says("revoke/a_revocation_names_one_id_exactly: ");
    assert_eq!(finished.report["scenarios"][0]["starts"], 2);
}

#[test]
fn a_stumble_blocks_only_the_claims_of_its_own_part() {
    let bench = Workbench::new();
    let mut run = bench.suite(
        "run --scenario an_old_revocation_holds_behind_a_full_page --mode plain --patience 4 --server",
    );
    let starts_once =
        r#"case " $* " in *" --authority-db "*) mkdir "$HOME/started" || exit 1;; esac"#;
    run.arg(bench.wrapper(starts_once, "exec"));
    let finished = bench.finish(run, 1);
    finished
        .has("blocked", "REVOKE-8")
        .has("passed", "REVOKE-6")
        .has("passed", "LIMIT-3");
}

#[test]
fn a_failure_names_its_mode_in_every_report_and_in_its_rerun_line() {
    let bench = Workbench::new();
    let flags = "--mode plain --mode shared+files --junit r.xml --html r.html --markdown r.md";
    let finished = run(&bench, "--shared-hosted-owner", flags, 1);
    for text in [
        &finished.stdout,
        &bench.read("r.xml"),
        &bench.read("r.html"),
        &bench.read("r.md"),
    ] {
        assert!(
            text.contains("unmet in shared+files; met in plain"),
            "{text}"
        );
        assert!(
            text.contains(&format!("--scenario {SCENARIO} --mode shared+files")),
            "{text}"
        );
    }
    let rerun = finished
        .stdout
        .lines()
        .find_map(|it| it.trim().strip_prefix("rerun: "));
    let words = ["mode shared+files", "1 scenario in"];
    expect(Command::new("sh").args(["-c", rerun.unwrap()]), 1, &words);
}

#[test]
fn a_baseline_entry_excuses_only_its_own_mode() {
    let bench = Workbench::new();
    run(
        &bench,
        "--shared-hosted-owner",
        "--mode shared --write-baseline known.yaml",
        1,
    );
    let written = bench.read("known.yaml");
    assert!(written.contains("modes:\n    - shared\n"), "{written}");

    let both = "--mode plain --mode shared --baseline known.yaml";
    run(&bench, "--shared-hosted-owner", both, 0).has("expected_failure", "REVOKE-2");
    run(&bench, "--listen", both, 1).says(&format!("not listed, in {SCENARIO}, mode plain"));
    run(&bench, "--never", both, 1).says("REVOKE-2 now passes");

    run(
        &bench,
        "--never",
        "--mode plain --baseline known.yaml --write-baseline known.yaml",
        0,
    );
    assert_eq!(bench.read("known.yaml"), written);
}
