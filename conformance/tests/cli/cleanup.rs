//! However a run ends, it leaves no process and no file behind.
#![cfg(target_os = "linux")]

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::workbench::Workbench;

/// Marks the suite and all that it starts with the bench's own path.
fn marked(bench: &Workbench, mut run: Command) -> Command {
    run.args(["--pass-env", "BENCH"])
        .env("BENCH", bench.path(""));
    run
}

fn marked_commands(bench: &Workbench) -> Vec<String> {
    let mark = format!("BENCH={}\0", bench.path("").display());
    let text = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    let processes = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    processes
        .filter(|path| text(path.join("environ")).contains(&mark))
        .map(|path| text(path.join("cmdline")))
        .collect()
}

fn leftovers(bench: &Workbench) -> Vec<String> {
    let files = fs::read_dir(bench.path("tmp"))
        .into_iter()
        .flatten()
        .flatten();
    files
        .map(|file| file.path().display().to_string())
        .chain(marked_commands(bench))
        .collect()
}

fn wait_for(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn after_a_pass_a_failure_and_a_timeout() {
    let bench = Workbench::new();
    for (run, code) in [
        (bench.run_reference("--requirement RECEIPT-2"), 0),
        (
            bench.run_skeleton("daemon,other-mode", "--requirement HEALTH-8"),
            1,
        ),
        (
            bench.run_skeleton("daemon,hang", "--requirement HEALTH-1 --patience 0.3"),
            1,
        ),
    ] {
        bench.finish(marked(&bench, run), code);
        assert_eq!(leftovers(&bench), [""; 0]);
    }
}

/// Signals the suite while an edge and its child are running, and returns its exit code.
fn interrupt(bench: &Workbench, signal: Signal) -> Option<i32> {
    let mut run = marked(bench, bench.suite("run --profile slow --json report.json"));
    // The wrapper takes away the suite's own mark, and the edge out of its process group.
    let prefix = r#"setsid --wait env -i BENCH="$BENCH""#;
    run.arg("--server").arg(bench.wrapper("", prefix));
    let mut suite = run
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("the suite starts");
    let is_child = |command: &String| command.split('\0').nth(1) == Some("mock-child");
    wait_for("a mock child runs", || {
        marked_commands(bench).iter().any(is_child)
    });
    kill_process(Pid::from_child(&suite), signal).expect("the suite is still running");
    suite.wait().expect("the suite ends").code()
}

#[test]
fn after_ctrl_c_sigterm_or_sighup() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let bench = Workbench::new();
        assert_eq!(interrupt(&bench, signal), Some(2));
        assert_eq!(leftovers(&bench), [""; 0]);
        let report = bench.read("report.json");
        assert!(report.contains("the run was interrupted"));
        assert!(!report.contains(r#""outcome": "blocked""#), "{report}");
    }
}

#[test]
fn even_after_sigkill() {
    let bench = Workbench::new();
    assert_eq!(interrupt(&bench, Signal::KILL), None);
    wait_for("everything is gone", || leftovers(&bench).is_empty());
}
