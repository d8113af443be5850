//! What `gate` finds between two builds that both conform, and what its reports say of it.

use std::process::Command;

use serde_json::Value;

use crate::printed::expect;
use crate::support::{server, suite};
use crate::workbench::Workbench;

const SELECTION: &str = "--scenario health/a_static_token_is_reported --mode plain --patience 3";

/// Each build is the saboteur with a fault of `release/`, or with none.
fn gate(bench: &Workbench, [old, new]: [&str; 2], flags: &str) -> Command {
    let saboteur = server().with_file_name("examples/saboteur");
    let mut gate = bench.suite(&format!("gate {SELECTION} --out out {flags}"));
    for (side, fault) in [("old", old), ("new", new)] {
        let prefix = match fault {
            "" => "exec".to_owned(),
            _ => format!("SABOTEUR_FAULT=release/{fault} exec"),
        };
        let script = bench.script(side, &format!("{prefix} {} \"$@\"", saboteur.display()));
        gate.arg(format!("--{side}")).arg(script);
    }
    gate
}

#[test]
fn each_break_is_told_once_and_every_report_carries_the_verdict() {
    let bench = Workbench::new();
    let titles = [
        "status: 400 -> 422",
        "metadata/session_id: the key session_id -> the key session",
        "decision/reason: a string -> absent",
        "/labels: \"guard_id,",
        r#"text: "unknown MCP session" -> "no such session""#,
        "header/allow: an object -> absent",
    ];
    let flags = "--junit gate.xml --markdown gate.md";
    let printed = expect(&mut gate(&bench, ["", "six_breaks"], flags), 1, &titles);
    assert!(
        printed.contains("0 additive, 6 breaking, 6 not approved"),
        "{printed}"
    );

    for name in ["gate.md", "out/new.html", "out/old.log"] {
        assert!(
            bench.read(name).contains("Release gate: FAILED (changes)"),
            "{name}"
        );
    }
    assert!(!bench.read("gate.md").contains("Passed") && bench.read("gate.md").contains(titles[0]));
    assert_eq!(
        bench.read("gate.xml").matches("<failure").count(),
        1 + titles.len()
    );
    let html = bench.read("out/new.html");
    assert!(html.contains(r#"status&#34;: 400</td><td class="expected">  &#34;status&#34;: 422"#));
    for name in ["out/old.json", "out/new.json"] {
        let report: Value = serde_json::from_str(&bench.read(name)).unwrap();
        assert_eq!(report["gate"]["verdict"], "failed");
        assert_eq!(report["verdict"], "falls_short");
    }

    // The ids hold in another run, which only a whole form shows.
    let form = &printed[printed.find("version: 1").unwrap()..printed.find("\n== upgrade").unwrap()];
    bench.write(
        "accept.yaml",
        form.replace("reason: \"\"", "reason: planned"),
    );
    let mut again = gate(
        &bench,
        ["", "six_breaks"],
        &format!("{flags} --accept accept.yaml"),
    );
    expect(
        &mut again,
        0,
        &["6 breaking, 0 not approved", "release gate: passed"],
    );
    assert!(!bench.read("gate.xml").contains("<failure"));
}

#[test]
fn additions_and_a_new_version_number_pass() {
    let bench = Workbench::new();
    let said = [
        "4 additive, 0 breaking",
        "lifecycle/zone: absent -> a string",
    ];
    expect(&mut gate(&bench, ["", "harmless"], ""), 0, &said);
}

#[test]
fn a_value_that_varies_is_held_to_its_type_unless_its_path_is_ignored() {
    let bench = Workbench::new();
    let said = [
        "body/uptimeMillis of GET /admin/health varies",
        "No outcome and no reply changed",
    ];
    expect(&mut gate(&bench, ["uptime", "uptime"], ""), 0, &said);
    let said = ["body/uptimeMillis: a number -> a string", "1 breaking"];
    expect(
        &mut gate(&bench, ["uptime", "uptime_as_text"], ""),
        1,
        &said,
    );

    let mut diff = bench.suite("diff out/old.json out/new.json --accept accept.yaml");
    for (entry, code, words) in [
        ("path: body/uptimeMillis", 0, "is ignored: unused"),
        (
            "path: body/uptimeMillis, route: GET /admin/health",
            0,
            "is ignored",
        ),
        (
            "path: body/uptimeMillis, route: GET /admin/sessions",
            1,
            "1 not approved",
        ),
        ("path: body/uptime", 1, "1 not approved"),
        (
            "path: body, route: /admin/health",
            2,
            "a method and one path",
        ),
        ("path: /uptimeMillis", 2, "a path begins with one of"),
    ] {
        bench.write(
            "accept.yaml",
            format!("version: 1\nignored: [{{{entry}, reason: unused}}]"),
        );
        expect(&mut diff, code, &[words]);
    }
}

#[test]
fn also_compares_a_route_of_the_implementations_own() {
    let bench = Workbench::new();
    let builds = ["", "own_route"];
    let said = ["the key tools -> the key calls", "on GET /admin/ext/chains"];
    expect(
        &mut gate(&bench, builds, "--also /admin/ext/chains"),
        1,
        &said,
    );
    let said = ["neither build answers it"];
    expect(
        &mut gate(&bench, builds, "--also /admin/ext/chain"),
        2,
        &said,
    );
    assert!(
        bench
            .read("out/new.html")
            .contains("Release gate: no verdict")
    );
}

#[test]
fn a_run_that_cannot_begin_leaves_no_earlier_report() {
    let bench = Workbench::new();
    std::fs::create_dir(bench.path("gate-reports")).unwrap();
    let gate = "gate --old a --new b";
    for (command, mistake, report) in [
        ("run", "--baseline missing.yaml", "green.xml"),
        ("run", "--profile misspelt", "green.xml"),
        ("run", "--requirement NONE-1", "green.xml"),
        ("merge", "missing.json", "green.xml"),
        (gate, "--accept missing.yaml", "green.xml"),
        (gate, "--shard 1/2", "green.xml"),
        (gate, "--misspelt", "gate-reports/new.html"),
    ] {
        bench.write(report, "passed");
        expect(
            &mut bench.suite(&format!("{command} {mistake} --junit=green.xml")),
            2,
            &[],
        );
        assert!(!bench.path(report).exists(), "{command} {mistake}");
    }

    bench.write("green.xml", "passed");
    bench.write("gate-reports/new.html", "passed");
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/release-gate"));
    script
        .args(["no-such-ref", "HEAD", "--junit", "green.xml"])
        .current_dir(bench.path(""));
    expect(
        script.env("REPORTS", "gate-reports"),
        2,
        &["neither an executable nor a git ref"],
    );
    assert!(!bench.path("green.xml").exists() && !bench.path("gate-reports/new.html").exists());
}

#[test]
fn a_file_that_is_named_twice_is_left_alone() {
    let bench = Workbench::new();
    bench.write("kept", "kept");
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/release-gate"));
    script
        .args([server(), server()])
        .args(["--accept", "kept", "--json=kept"]);
    script
        .current_dir(bench.path(""))
        .env("REPORTS", "out")
        .env("CHIO_CONFORMANCE", suite());
    for mut command in [
        bench.suite("run --server ./kept --html kept"),
        bench.suite("run --json kept --junit kept"),
        bench.suite("merge kept --json kept"),
        script,
    ] {
        expect(&mut command, 2, &["names that file for something else too"]);
        assert_eq!(bench.read("kept"), "kept");
    }
}

#[test]
fn a_part_of_the_survey_is_listed_and_explained() {
    let (bench, name) = (Workbench::new(), "survey/unusual_admin_requests");
    expect(&mut bench.suite("list"), 0, &[name]);
    expect(
        &mut bench.suite(&format!("explain {name}")),
        0,
        &["1. Sends the admin routes"],
    );
}
