//! An operator's shell: `chio admin` and its like, run to their end.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::{ADMIN_TOKEN, Edge, PATIENCE, assert_contains, chio};

pub(crate) struct Shell {
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Edge {
    pub(crate) fn shell(&self) -> Shell {
        Shell::new(&self.admin_url, ADMIN_TOKEN)
    }
}

impl Shell {
    pub(crate) fn new(url: &str, token: &str) -> Self {
        Self {
            url: url.to_owned(),
            token: token.to_owned(),
        }
    }

    /// `chio admin` with the words of `line`.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = chio();
        command.arg("admin").args(shlex::split(line).unwrap());
        command.env("CHIO_ADMIN_URL", &self.url);
        command.env("CHIO_ADMIN_TOKEN", &self.token);
        // Not the terminal of whoever runs the tests, at which it would ask.
        command.stdin(Stdio::null());
        command
    }

    /// `line` as `sh` reads it, at a terminal that `script` lends. What the terminal shows comes on stdout.
    pub(crate) fn at_a_terminal(&self, line: &str) -> Command {
        let mut command = Command::new("script");
        command.args(["-qec", &format!(r#""$CHIO" admin {line}"#), "/dev/null"]);
        command.env_clear().stdin(Stdio::null());
        let plain = self.command("");
        let variables = plain.get_envs();
        command.envs(variables.filter_map(|(name, value)| Some((name, value?))));
        command.env("CHIO", env!("CARGO_BIN_EXE_chio"));
        command.env("TERM", "xterm");
        command
    }

    /// Whatever it does, it must not print the token.
    pub(crate) async fn run(&self, line: &str) -> Ran {
        let ran = Ran::of(self.command(line)).await;
        assert!(!format!("{ran:?}").contains(&self.token), "{ran:?}");
        ran
    }

    /// The output of a command that must succeed.
    pub(crate) async fn ok(&self, line: &str) -> String {
        self.run(line).await.succeeded().stdout
    }

    pub(crate) async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json")).await).unwrap()
    }
}

impl Ran {
    pub(crate) async fn of(mut command: Command) -> Self {
        command.stdout(Stdio::piped());
        Self::redirected(command).await
    }

    /// For a command whose stdout is set already.
    pub(crate) async fn redirected(command: Command) -> Self {
        let mut command = tokio::process::Command::from(command);
        let child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn();
        Self::awaited(child.unwrap()).await
    }

    pub(crate) async fn awaited(child: tokio::process::Child) -> Self {
        let output = tokio::time::timeout(PATIENCE, child.wait_with_output());
        let output = output.await.unwrap().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// It must have exited with `code`, and said each of `parts` on stderr.
    #[track_caller]
    pub(crate) fn ended(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        for part in parts {
            assert_contains(&self.stderr, part);
        }
        self
    }
}

/// The cells of each line of a table.
pub(crate) fn rows(table: &str) -> Vec<Vec<&str>> {
    let lines = table.lines().map(|line| line.split("  ").map(str::trim));
    let lines = lines.map(|cells| cells.filter(|cell| !cell.is_empty()).collect());
    lines.collect()
}

/// A stdout whose reader has gone.
pub(crate) fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}
