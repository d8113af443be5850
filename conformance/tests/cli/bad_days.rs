//! The runner under a bad implementation, or on a bad day.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::printed::expect;
use crate::support::{server, suite};
use crate::workbench::Workbench;

#[test]
fn a_crash_a_hang_or_a_dropped_connection_fails_even_a_should() {
    let bench = Workbench::new();
    for (mishap, words) in [
        ("crash-on-a-query", "the edge crashed (exit status: 70)"),
        ("silent", "the edge hung"),
        ("drop-a-query", "the exchange broke off"),
    ] {
        let run = |flags: &str| {
            bench.run_skeleton(
                mishap,
                &format!("--requirement GATE-13 --mode plain --patience 0.4 {flags}"),
            )
        };
        bench
            .finish(run("--write-baseline written.yaml"), 1)
            .says(words)
            .says("Falls short");
        assert!(!bench.read("written.yaml").contains("GATE"));
        bench.write(
            "known.yaml",
            "version: 1\nnot_built: [{section: GATE, reason: later}]",
        );
        bench.finish(run("--baseline known.yaml"), 1).says(words);
    }
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let bench = Workbench::new();
    let run = bench.finish(bench.run_skeleton("silent", "--patience 0.3 --jobs 8"), 1);
    run.says("the edge hung")
        .says("not run, as the edge had hung in 8 other scenarios");
    let plays = run.report["scenarios"].as_array().unwrap();
    let hung = plays.iter().filter(|play| {
        play["breakdown"]
            .as_str()
            .is_some_and(|it| it.starts_with("the edge hung"))
    });
    assert!(hung.count() <= 16);
}

#[test]
fn a_reply_that_never_ends_is_cut_off() {
    let bench = Workbench::new();
    for id in ["RECEIPT-1", "HEALTH-1"] {
        let run = bench.run_skeleton(
            "endless",
            &format!("--requirement {id} --mode plain --patience 5"),
        );
        bench.finish(run, 1).says("the reply is over 8 MiB");
    }
}

#[test]
fn a_noisy_server_gets_reports_that_can_be_read() {
    let bench = Workbench::new();
    let flags = "--strict --mode plain --scenario health/* --scenario gate/*token* --patience 5 --junit report.xml --html report.html";
    let run = bench.finish(bench.run_skeleton("noisy", flags), 1);
    run.says("more; see --html or --json");
    for name in ["report.json", "report.xml", "report.html"] {
        let size = bench.read(name).len();
        assert!(size < 2 << 20, "{name} has {size} bytes");
    }
    for text in [
        &run.stdout,
        &bench.read("report.xml"),
        &bench.read("report.html"),
    ] {
        assert!(
            text.contains(r"noise \u{ffff}\u{202e}") && !text.contains(['\u{ffff}', '\u{202e}'])
        );
    }
}

#[test]
fn with_nobody_reading_its_output_it_still_writes_the_report() {
    let bench = Workbench::new();
    for (arguments, code) in [
        ("run --requirement HEALTH-8 --json report.json", 0),
        ("explore --cases 1", 0),
        ("run --requirement NOPE-1", 2),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = bench.suite(arguments);
        command.args(["--patience", "4", "--server"]).arg(server());
        let status = command
            .stdout(closed.try_clone().unwrap())
            .stderr(closed)
            .status();
        assert_eq!(status.unwrap().code(), Some(code), "{arguments}");
    }
    assert!(bench.read("report.json").contains(r#""verdict": "passed""#));
}

#[test]
fn the_suite_s_own_trouble_is_no_verdict() {
    let bench = Workbench::new();
    // From its third launch on, which is the scenario's, this takes the temporary folder away.
    let count = bench.path("count");
    let script = format!(
        "echo >>{0}; if [ $(wc -l <{0}) -ge 3 ]; then rm -r {1}/*; exit 1; fi",
        count.display(),
        bench.path("tmp").display()
    );
    let mut run = bench
        .suite("run --scenario health/a_fresh_edge_reports_its_defaults --mode plain --server");
    run.arg(bench.wrapper(&script, "exec"));
    let run = bench.finish(run, 2);
    run.says("takes no file").has("not_run", "HEALTH-1");

    let mut short = Command::new("sh");
    short
        .args(["-c", r#"ulimit -n 48; exec "$@""#, "sh"])
        .arg(suite());
    short
        .args(["run", "--scenario", "gate/*", "--jobs", "64", "--server"])
        .arg(server());
    let printed = expect(&mut short, 2, &["Too many open files"]);
    assert!(!printed.contains("FAILED"), "{printed}");
}

#[test]
fn a_wrapper_saved_with_crlf_is_named() {
    let bench = Workbench::new();
    let wrapper = bench.wrapper("", "exec");
    bench.write("wrapper", bench.read("wrapper").replace('\n', "\r\n"));
    expect(
        bench
            .suite("run --requirement START-1 --server")
            .arg(wrapper),
        2,
        &["Windows line endings"],
    );
}

#[test]
fn a_failure_shows_its_launch_and_keeps_passed_values_out() {
    let bench = Workbench::new();
    let run = bench.finish(
        bench.run_skeleton("other-mode,unspoken", "--requirement HEALTH-8"),
        1,
    );
    run.says("launched as: env -i HOME=[folder]/edge-")
        .says(r#"MISHAP="$MISHAP""#)
        .says("--admin-token Admin-[masked]-Token");
    assert!(!bench.read("report.json").contains("unspoken"));
}

#[test]
fn a_kept_edge_answers_by_hand_until_ctrl_c() {
    let bench = Workbench::new();
    let flags = "--keep-edge --scenario health/a_static_token_is_reported --requirement HEALTH-8";
    let mut run = bench.run_skeleton("other-mode", flags);
    let mut run = run
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let told: Vec<_> = lines
        .by_ref()
        .take_while(|line| !line.contains("Ctrl-C"))
        .collect();
    let curl = told
        .iter()
        .find_map(|line| line.strip_prefix("the request"));
    let mut by_hand = Command::new("sh");
    by_hand
        .env("no_proxy", "*")
        .args(["-c", curl.unwrap_or_else(|| panic!("{told:#?}"))]);
    expect(&mut by_hand, 0, &[r#""mode":"other""#]);

    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let report = Vec::from_iter(lines).join("\n");
    assert_eq!(run.wait().unwrap().code(), Some(1), "{report}");
    assert!(
        report.contains("FAILED HEALTH-8") && !report.contains("interrupted"),
        "{report}"
    );
    assert_eq!(std::fs::read_dir(bench.path("tmp")).unwrap().count(), 0);
}
