//! The four report files.

use regex::Regex;
use serde_json::json;

use crate::workbench::Workbench;

const FILES: &str = "--junit out/report.xml --html out/report.html --markdown out/report.md";
const NAMES: [&str; 4] = [
    "report.json",
    "out/report.xml",
    "out/report.html",
    "out/report.md",
];

#[test]
fn each_names_the_suite_the_snapshots_the_selection_and_the_failure() {
    let bench = Workbench::new();
    let selection = "--scenario health/a_fresh_edge_reports_its_defaults --scenario health/a_static_token_is_reported --mode plain";
    let run = bench.finish(
        bench.run_skeleton("other-mode", &format!("{selection} {FILES}")),
        1,
    );
    let digest = run.report["suite"]["snapshots_digest"].as_str().unwrap();
    for name in NAMES {
        let text = bench.read(name);
        for expected in [
            env!("CARGO_PKG_VERSION"),
            &digest[..12],
            "a_fresh_edge_reports",
            "HEALTH-8",
            "/auth/mode",
        ] {
            assert!(text.contains(expected), "{expected} is not in {name}");
        }
    }
    assert_eq!(
        run.report["requirements"][0],
        json!({"id": "ROUTE-1", "level": "MUST", "profile": "core", "outcome": "not_run"})
    );
    assert!(
        Regex::new(r#"<testsuites [^>]*failures="2" errors="0""#)
            .unwrap()
            .is_match(&bench.read("out/report.xml"))
    );
    assert!(
        bench
            .read("out/report.md")
            .contains("| HEALTH | **failed** | 1 failed, 3 passed, 8 not run |")
    );
    assert!(
        Regex::new(r#"class="actual">\+ +&#34;mode&#34;: &#34;other"#)
            .unwrap()
            .is_match(&bench.read("out/report.html"))
    );
}

#[test]
fn what_a_server_says_stays_text_and_tokens_stay_masked() {
    let bench = Workbench::new();
    let run = bench.finish(
        bench.run_skeleton("hostile", &format!("--requirement HEALTH-1 {FILES}")),
        1,
    );
    run.says("the token is Admin-[masked]-Token");
    let token = Regex::new("Admin-[0-9a-f]").unwrap();
    for text in NAMES
        .map(|name| bench.read(name))
        .iter()
        .chain([&run.stdout])
    {
        assert!(text.contains("alert(1)"));
        assert!(!token.is_match(text), "{text}");
    }
    for text in [
        &run.stdout,
        &bench.read("out/report.md"),
        &bench.read("out/report.xml"),
    ] {
        assert!(!text.contains('\u{1b}'));
    }
    for name in ["out/report.html", "out/report.xml"] {
        assert!(!bench.read(name).contains("<script"));
    }
}

#[test]
fn junit_shows_a_run_without_a_verdict_as_an_error() {
    let bench = Workbench::new();
    bench.finish(
        bench.run_skeleton("exit", &format!("--requirement START-1 {FILES}")),
        2,
    );
    assert!(
        Regex::new(r#"<testcase name="verdict"[^>]*>\s*<error"#)
            .unwrap()
            .is_match(&bench.read("out/report.xml"))
    );
}
