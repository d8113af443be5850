//! The script behind the GitHub action, run as a runner would run it.

use std::process::Command;

use crate::printed::expect;
use crate::support::{server, suite};
use crate::workbench::{Workbench, skeleton};

fn judge(bench: &Workbench) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/action/judge"));
    command
        .current_dir(bench.path("."))
        .env("RUNNER_TEMP", bench.path("tmp"))
        .env("GITHUB_OUTPUT", bench.path("outputs"))
        .env("GITHUB_STEP_SUMMARY", bench.path("summary"))
        .env("INPUT_SUITE", suite())
        .env("INPUT_SERVER", server())
        .env("INPUT_OLD", "")
        .env("INPUT_ACCEPT", "")
        .env("INPUT_ALSO", "")
        .env("INPUT_BASELINE", "")
        .env("INPUT_PROFILES", "oauth")
        .env("INPUT_STRICT", "false")
        .env("INPUT_PATIENCE", "4")
        .env("INPUT_PASS_ENV", "");
    command
}

#[test]
fn a_pass_leaves_a_summary_and_four_reports() {
    let bench = Workbench::new();
    expect(judge(&bench).env("INPUT_STRICT", "true"), 0, &[]);
    let outputs = bench.read("outputs");
    let folder = outputs.strip_prefix("exit-code=0\nreports=").unwrap();
    let report = |kind: &str| bench.read(&format!("{}/report.{kind}", folder.trim_end()));
    for kind in ["json", "xml", "html"] {
        assert!(report(kind).contains("OAUTH-1"), "{kind}");
    }
    assert_eq!(bench.read("summary"), report("md"));
}

#[test]
fn a_failure_fails_the_step_unless_the_baseline_expects_it() {
    let bench = Workbench::new();
    let mut command = judge(&bench);
    expect(command.env("INPUT_SERVER", skeleton()), 1, &[]);
    assert!(bench.read("outputs").starts_with("exit-code=1\nreports="));
    assert!(bench.read("summary").contains("OAUTH-1"));

    let mut write = bench.suite("run --profile oauth --write-baseline");
    write.arg("known failures").arg("--server").arg(skeleton());
    write.output().unwrap();
    expect(command.env("INPUT_BASELINE", "known failures"), 0, &[]);
}

#[test]
fn with_an_old_server_it_gates() {
    let bench = Workbench::new();
    let mut command = judge(&bench);
    let new = bench.wrapper(
        "",
        "CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS=7777777 exec",
    );
    command.env("INPUT_OLD", server()).env("INPUT_SERVER", new);
    expect(
        command.env("INPUT_PROFILES", "crash"),
        1,
        &["1800000 -> 7777777"],
    );
    assert!(
        bench
            .read("summary")
            .starts_with("## Release gate: FAILED (changes)")
    );
}

#[test]
fn an_input_is_never_read_as_shell_or_as_a_flag() {
    let bench = Workbench::new();
    let mut command = judge(&bench);
    command
        .env("INPUT_SUITE", "echo")
        .env("INPUT_SERVER", "a b; $(touch ran)")
        .env("INPUT_PROFILES", " core\r\n* \n")
        .env("INPUT_PASS_ENV", "--help `touch`");
    let words = "run --server=a b; $(touch ran) --patience=4 --profile=core --profile=* \
                 --pass-env=--help --pass-env=`touch` --json=";
    expect(&mut command, 0, &[words]);
    assert!(!bench.path("ran").exists());
}

#[test]
fn a_bad_input_is_no_verdict() {
    for (name, value, words) in [
        ("INPUT_SERVER", "", "'server' is required"),
        ("INPUT_STRICT", "yes", "'strict' must be true or false"),
        ("INPUT_ACCEPT", "a.yaml", "need the input 'old'"),
        ("INPUT_PROFILES", "all", "invalid value 'all'"),
        ("INPUT_SUITE", "/nonexistent/suite", "No such file"),
    ] {
        let bench = Workbench::new();
        expect(judge(&bench).env(name, value), 2, &[words]);
        assert_eq!(bench.read("outputs"), "exit-code=2\n");
    }
}

#[test]
fn a_ready_suite_of_the_same_version_is_taken_before_one_is_built() {
    let bench = Workbench::new();
    let find = |first_on_path: &str, reference: &str| {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ci/action/suite"));
        command.arg("find").env("RUNNER_TEMP", bench.path("tmp"));
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", bench.path(first_on_path).display()),
        );
        command.env(
            "GITHUB_SERVER_URL",
            format!("file://{}", bench.path("").display()),
        );
        command
            .env("ACTION_REPOSITORY", "owner/name")
            .env("ACTION_REF", reference);
        command
    };
    let publish = r#"
        mkdir -p other packed/bin owner/name/releases/download/v1 && top=$PWD
        printf '#!/bin/sh\necho chio-conformance %s\n' 0.0.0 >other/chio-conformance
        printf '#!/bin/sh\necho chio-conformance %s\n' "$0" >packed/bin/chio-conformance
        chmod +x other/* packed/bin/* && cd owner/name/releases/download/v1
        name=chio-$0-$(uname -m)-unknown-linux-gnu.tar.gz
        tar -czf "$name" -C "$top" packed && sha256sum "$name" >"$name.sha256""#;
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script, env!("CARGO_PKG_VERSION")]);
        expect(shell.current_dir(bench.path("")), 0, &[]);
    };
    shell(publish);

    expect(&mut find("other", "main"), 0, &["key=chio-conformance-"]);
    for (path, reference, found) in [
        ("packed/bin", "main", "packed"),
        ("other", "v1", "tmp/chio-conformance-suite"),
    ] {
        let outputs = expect(&mut find(path, reference), 0, &[]);
        assert_eq!(
            outputs,
            format!(
                "path={}/bin/chio-conformance\n",
                bench.path(found).display()
            )
        );
    }
    shell("echo >>$(ls owner/name/releases/download/v1/*.gz)");
    expect(
        &mut find("other", "v1"),
        2,
        &["does not have its published SHA-256"],
    );
}
