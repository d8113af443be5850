//! Each way in which a server goes wrong has a message of its own, and the reports are written.

use crate::workbench::Workbench;

/// These tests wait for a deadline to pass.
const HURRIED: &str = "--patience 0.3 --requirement START-1 --requirement HEALTH-8";

#[test]
fn a_wrong_value_is_shown_with_all_that_is_needed_to_mend_it() {
    let bench = Workbench::new();
    let run = bench.finish(
        bench.run_skeleton("other-mode", "--requirement HEALTH-8"),
        1,
    );
    run.says("FAILED HEALTH-8 (MUST)")
        .says("With `--auth-token`, `auth.mode` is `static_bearer`.")
        .says("value at /auth/mode\n    expected: \"static_bearer\"\n    actual:   \"other\"")
        .says("> authorization: Bearer Admin-[masked]-Token")
        .says("skeleton starting");

    let rerun = run
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: "))
        .unwrap();
    let again = std::process::Command::new("sh")
        .args(["-c", rerun])
        .env("MISHAP", "other-mode")
        .output()
        .unwrap();
    assert_eq!(again.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&again.stdout).contains("1 scenario in"));
}

#[test]
fn a_crash_fails_even_a_check_that_asks_for_little() {
    let bench = Workbench::new();
    let run = bench.finish(bench.run_skeleton("crash", "--requirement GATE-9"), 1);
    run.has("blocked", "GATE-9")
        .says("the edge crashed (exit status: 70)")
        .says("skeleton falling over");
    bench
        .finish(bench.run_skeleton("crash", "--requirement HEALTH-1"), 1)
        .has("failed", "HEALTH-1");
}

#[test]
fn a_hang_is_named() {
    let bench = Workbench::new();
    let run = bench.finish(
        bench.run_skeleton("hang", "--patience 0.3 --requirement HEALTH-1"),
        1,
    );
    run.has("failed", "HEALTH-1").says("the edge hung");
}

fn check_bad_ready_line(mishap: &str, message: &str) {
    let bench = Workbench::new();
    bench
        .finish(bench.run_skeleton(mishap, HURRIED), 1)
        .has("failed", "START-1")
        .has("blocked", "HEALTH-8")
        .says(message);
}

#[test]
fn a_wrong_ready_line_is_quoted() {
    check_bad_ready_line(
        "wrong-line",
        "the ready line is wrong: \"listening at 127.0.0.1:",
    );
}

#[test]
fn a_ready_line_with_a_closed_port_is_named() {
    check_bad_ready_line("closed-port", "nothing listens on 127.0.0.1:");
}

#[test]
fn an_unflushed_ready_line_is_named() {
    check_bad_ready_line("unflushed", "the ready line was never flushed");
}

#[cfg(target_os = "linux")]
#[test]
fn a_server_that_listens_without_a_word_is_named() {
    check_bad_ready_line("no-line", "the server listens, but");
}

#[test]
fn a_server_that_cannot_be_started_gets_no_verdict() {
    let bench = Workbench::new();
    for (run, message) in [
        (
            bench.run_skeleton("never-start", "--patience 0.1"),
            "the server never started",
        ),
        (
            bench.run_skeleton("exit", ""),
            "the skeleton will not start",
        ),
        (
            bench.suite("run --server ./missing"),
            "the server cannot be executed",
        ),
    ] {
        let run = bench.finish(run, 2);
        run.has("blocked", "START-1 GATE-1")
            .says(message)
            .says("No verdict");
        assert_eq!(run.report["verdict"], "none");
    }
}
