//! A run in parts: `--shard` with `merge`, and `--rerun-failed`.

use serde_json::Value;

use crate::printed::expect;
use crate::workbench::Workbench;

const SELECTION: &str = "--scenario health/a_* --mode plain";

fn report(bench: &Workbench, name: &str) -> Value {
    serde_json::from_str(&bench.read(name)).expect("the report is JSON")
}

fn plays(report: &Value) -> Vec<&Value> {
    let plays = report["scenarios"].as_array().expect("a list").iter();
    plays.map(|play| &play["name"]).collect()
}

#[test]
fn merged_shards_are_the_whole_run() {
    let bench = Workbench::new();
    let run = |flags: &str| {
        let mut run = bench.run_skeleton("other-mode", &format!("{SELECTION} {flags}"));
        run.output().unwrap()
    };
    let whole = run("--json whole.json --write-baseline baseline.yaml");
    let count = plays(&report(&bench, "whole.json")).len();
    let progress = String::from_utf8_lossy(&whole.stderr);
    assert!(progress.starts_with(&format!("[1/{count}] ")), "{progress}");
    assert!(
        progress.contains(&format!("\n[{count}/{count}] ")),
        "{progress}"
    );
    for shard in 1..=3 {
        run(&format!("--shard {shard}/3 --json {shard}.json"));
    }
    run("--shard 1/2 --json half.json");
    assert!(plays(&report(&bench, "1.json")).len() <= count.div_ceil(3));

    let mut merge = bench.suite("merge 3.json 1.json 2.json --json all.json --html all.html");
    expect(&mut merge, 1, &["FAILED HEALTH-8"]);
    let [whole, merged] = ["whole.json", "all.json"].map(|name| report(&bench, name));
    assert_eq!(plays(&merged), plays(&whole));
    assert_eq!(merged["requirements"], whole["requirements"]);
    assert!(bench.read("all.html").contains("Falls short"));
    for (command, code, words) in [
        (
            "diff whole.json all.json",
            0,
            "No outcome and no reply changed",
        ),
        (
            "merge 1.json 2.json 3.json --baseline baseline.yaml",
            0,
            "expected to fail",
        ),
        ("merge 1.json 3.json", 2, "no report is given for shard 2/3"),
        ("merge 1.json 1.json 2.json 3.json", 2, "are both shard 1/3"),
        ("merge half.json 2.json 3.json", 2, "not shards of one run"),
        ("merge whole.json", 2, "not the report of a `run --shard`"),
        ("run --shard 0/3", 2, "I from 1 to N"),
        ("run --shard 4/3", 2, "I from 1 to N"),
    ] {
        expect(&mut bench.suite(command), code, &[words]);
    }
}

#[test]
fn a_rerun_plays_only_what_fell_short() {
    let bench = Workbench::new();
    let selection = "--requirement HEALTH-8 --requirement GATE-1 --scenario health/a_static* \
                     --scenario gate/no_token* --mode plain";
    let first = bench.finish(bench.run_skeleton("other-mode", selection), 1);
    assert_eq!(plays(&first.report).len(), 2);
    // The report names the server, and is replaced by the next one.
    let rerun = |mishap: &str| {
        let mut run = bench.suite("run --rerun-failed report.json --pass-env MISHAP");
        run.env("MISHAP", mishap);
        run
    };
    let again = bench.finish(rerun("other-mode"), 1);
    assert_eq!(plays(&again.report), ["health/a_static_token_is_reported"]);
    let mended = bench.finish(rerun(""), 0);
    mended
        .has("passed", "HEALTH-8")
        .says("claims no conformance");
    expect(
        &mut rerun(""),
        2,
        &["no requirement fell short in report.json"],
    );
}
