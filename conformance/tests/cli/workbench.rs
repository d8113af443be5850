//! An empty folder in which to run the suite.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use assert_cmd::prelude::*;
use serde_json::Value;
use tempfile::TempDir;

use crate::support;

pub(crate) struct Workbench(TempDir);

/// A finished `run`.
pub(crate) struct Finished {
    pub stdout: String,
    pub report: Value,
}

pub(crate) fn skeleton() -> PathBuf {
    support::server()
        .with_file_name("examples")
        .join("skeleton_edge")
}

impl Workbench {
    pub(crate) fn new() -> Self {
        let bench = Self(TempDir::new().expect("a temporary folder"));
        fs::create_dir(bench.path("tmp")).expect("a folder for the suite's own files");
        bench
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("the file was written")
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).expect("the file can be written");
    }

    /// A script that does `first`, and then runs the reference server after the words of `prefix`.
    pub(crate) fn wrapper(&self, first: &str, prefix: &str) -> PathBuf {
        let server = support::server().display();
        self.script("wrapper", &format!("{first}\n{prefix} {server} \"$@\""))
    }

    pub(crate) fn script(&self, name: &str, text: &str) -> PathBuf {
        // Were this process to write it, another test's fork could hold it open, and so busy.
        let mut write = Command::new("sh");
        write.args(["-c", r#"printf %s "$1" >"$0" && chmod +x "$0""#, name]);
        write.arg(format!("#!/bin/sh\n{text}\n"));
        write.current_dir(self.0.path()).assert().success();
        self.path(name)
    }

    /// `arguments` are split at spaces.
    pub(crate) fn suite(&self, arguments: &str) -> Command {
        let mut command = Command::new(support::suite());
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env("TMPDIR", self.path("tmp"));
        command.env_remove("CLICOLOR_FORCE");
        command
    }

    pub(crate) fn run_reference(&self, arguments: &str) -> Command {
        let mut command = self.suite(&format!("run {arguments}"));
        command.arg("--server").arg(support::server());
        command
    }

    pub(crate) fn run_skeleton(&self, mishap: &str, arguments: &str) -> Command {
        let mut command = self.suite(&format!("run --pass-env MISHAP {arguments}"));
        command
            .arg("--server")
            .arg(skeleton())
            .env("MISHAP", mishap);
        command
    }

    /// Runs it with `--json report.json`, and asserts the exit code.
    #[track_caller]
    pub(crate) fn finish(&self, mut run: Command, code: i32) -> Finished {
        let assert = run.args(["--json", "report.json"]).assert().code(code);
        Finished {
            stdout: String::from_utf8_lossy(&assert.get_output().stdout).into_owned(),
            report: serde_json::from_str(&self.read("report.json")).expect("the report is JSON"),
        }
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn has(&self, outcome: &str, ids: &str) -> &Self {
        let requirements = self.report["requirements"]
            .as_array()
            .expect("a list of requirements");
        for id in ids.split_whitespace() {
            let entry = requirements
                .iter()
                .find(|entry| entry["id"] == id)
                .expect("every id is listed");
            assert_eq!(entry["outcome"], outcome, "{id} in\n{}", self.stdout);
        }
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "{text:?} is not in\n{}",
            self.stdout
        );
        self
    }
}
