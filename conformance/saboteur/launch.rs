//! How the real server is started and stopped.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, process};

pub(crate) const READY_PREFIX: &str = "remote MCP edge listening on ";
/// A file in the state folder, which only SIGKILL leaves behind.
pub(crate) const RUNNING: &str = "saboteur-is-running";

#[derive(Clone)]
pub(crate) struct Launch {
    pub arguments: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether an earlier launch left its stores.
    pub is_restart: bool,
    /// Whether the launch before it was killed.
    pub follows_a_crash: bool,
    /// `{address}` stands for the saboteur's own.
    pub ready_line: String,
    pub ready_on_stdout: bool,
    /// Applied to every other line that the server prints.
    pub reword: fn(String) -> String,
    /// Applied to the server's exit code.
    pub exit_code: fn(u8) -> u8,
    /// How long after SIGTERM the server is killed.
    pub kill_after: Option<Duration>,
    /// How long the last replies and lines may take to pass, once the server is gone.
    pub last_words: Duration,
    /// How long the saboteur outlives the server.
    pub linger: Duration,
}

impl Launch {
    pub(crate) fn of_this_process() -> Self {
        let mut launch = Self {
            arguments: env::args().skip(1).collect(),
            env: env::vars().collect(),
            is_restart: false,
            follows_a_crash: Path::new(RUNNING).exists(),
            ready_line: format!("{READY_PREFIX}http://{{address}}/mcp"),
            ready_on_stdout: false,
            reword: |line| line,
            exit_code: |code| code,
            kill_after: None,
            last_words: Duration::from_secs(2),
            linger: Duration::ZERO,
        };
        launch.is_restart = ["--session-db", "--revocation-db", "--authority-db"]
            .into_iter()
            .filter_map(|flag| launch.flag(flag))
            .any(|path| Path::new(path).exists());
        launch
    }

    /// Those before the child's command.
    fn own_arguments(&self) -> impl Iterator<Item = &String> {
        self.arguments.iter().take_while(|word| *word != "--")
    }

    fn position(&self, flag: &str) -> Option<usize> {
        self.own_arguments().position(|word| word == flag)
    }

    pub(crate) fn has(&self, flag: &str) -> bool {
        self.position(flag).is_some()
    }

    pub(crate) fn flag(&self, flag: &str) -> Option<&str> {
        Some(self.arguments.get(self.position(flag)? + 1)?)
    }

    /// Removes a flag and its value.
    pub(crate) fn unset(&mut self, flag: &str) {
        if let Some(at) = self.position(flag) {
            self.arguments.drain(at..at + 2);
        }
    }

    pub(crate) fn set(&mut self, flag: &str, value: &str) {
        self.unset(flag);
        let at = self.own_arguments().count();
        self.arguments.splice(at..at, [flag.into(), value.into()]);
    }

    /// Changes a flag's value, if the flag is given.
    pub(crate) fn edit(&mut self, flag: &str, change: impl Fn(&str) -> String) {
        if let Some(value) = self.flag(flag).map(change) {
            self.set(flag, &value);
        }
    }

    /// Has the server start on an empty store in place of the one that this flag names.
    pub(crate) fn forget(&mut self, flag: &str) {
        self.edit(flag, |path| format!("{path}-{}", process::id()));
    }

    /// Has the server start under a changed copy of its policy.
    pub(crate) fn edit_policy(&mut self, change: impl Fn(&str) -> String) {
        self.edit("--policy", |path| {
            let (copy, yaml) = (format!("{path}-changed"), fs::read_to_string(path));
            fs::write(&copy, change(&yaml.unwrap_or_default())).expect("the folder takes a file");
            copy
        });
    }

    /// Puts these words before the child's command.
    pub(crate) fn wrap_child(&mut self, words: &[&str]) {
        let at = (self.own_arguments().count() + 1).min(self.arguments.len());
        self.arguments
            .splice(at..at, words.iter().map(|word| word.to_string()));
    }

    /// A `CHIO_MCP_SESSION_*_MILLIS` variable, by the middle of its name.
    pub(crate) fn timing(&self, name: &str) -> Option<i64> {
        self.env.get(&timing_variable(name))?.parse().ok()
    }

    /// Changes a timing, if it is given.
    pub(crate) fn edit_timing(&mut self, name: &str, change: impl Fn(i64) -> i64) {
        if let Some(millis) = self.timing(name).map(change) {
            self.env.insert(timing_variable(name), millis.to_string());
        }
    }

    pub(crate) fn mcp_token(&self) -> Option<&str> {
        self.token("--auth-token", "CHIO_AUTH_TOKEN")
    }

    pub(crate) fn admin_token(&self) -> &str {
        let own = self.token("--admin-token", "CHIO_ADMIN_TOKEN");
        own.or(self.mcp_token()).unwrap_or_default()
    }

    fn token(&self, flag: &str, variable: &str) -> Option<&str> {
        self.flag(flag)
            .or(self.env.get(variable).map(String::as_str))
    }
}

pub(crate) fn timing_variable(name: &str) -> String {
    format!("CHIO_MCP_SESSION_{name}_MILLIS")
}
