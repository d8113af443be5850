//! What an edge is started with. It outlives the edge, so that one can start again on its files.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

use super::children::Children;
use super::{Edge, PATIENCE};

pub(crate) const MCP_TOKEN: &str = "mcp-token-of-the-tests";
pub(crate) const ADMIN_TOKEN: &str = "admin-token-of-the-tests";

/// A tokens file. `Edge::client_of` knows these tokens.
pub(crate) const TEAM: &str =
    "alice token-of-alice-0123456789 seniors\nbob token-of-bob-0123456789 interns\n";

/// Grants all that the awkward child lists, but for what it calls `hidden` or `shut`.
pub(crate) const POLICY: &str = r#"
kernel: {allow_sampling: true, allow_elicitation: true}
capabilities:
  default:
    tools:
      - {server: demo, tool: echo, operations: [invoke], ttl: 600}
      - {server: demo, tool: read_file, operations: [invoke], ttl: 600}
    resources:
      - {uri: "note://open/*", operations: [read, subscribe], ttl: 600}
    prompts:
      - {prompt: greet, operations: [get], ttl: 600}
"#;

/// `cargo test --test edge` builds no example, and would find a stale one or none.
static AWKWARD_CHILD: LazyLock<PathBuf> = LazyLock::new(|| {
    let binary = Path::new(env!("CARGO_BIN_EXE_chio"));
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--example", "awkward_child"]);
    build.args((!cfg!(debug_assertions)).then_some("--release"));
    build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // Build scripts watch some of what cargo sets for a test, and would run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            build.env_remove(name);
        }
    }
    assert!(build.status().unwrap().success());
    binary.with_file_name("examples/awkward_child")
});

/// The binary under test, with an environment of `PATH` alone.
pub(crate) fn chio() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_chio"));
    command.env_clear().stdin(Stdio::null());
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

pub(crate) struct Setup {
    folder: TempDir,
    flags: Vec<(String, Option<String>)>,
    variables: Vec<(String, String)>,
    child: Vec<String>,
}

impl Setup {
    /// `POLICY`, both tokens, every store under `state/`, and no rate limit.
    /// The edge runs in a folder of its own, so flags may name relative paths.
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let children = folder.path().join("children");
        std::fs::create_dir(&children).unwrap();
        let child = [&*AWKWARD_CHILD, &children].map(|path| path.display().to_string());
        let setup = Self {
            folder,
            flags: Vec::new(),
            variables: Vec::new(),
            child: child.into(),
        };
        setup
            .policy(POLICY)
            .flag("--policy", "policy.yaml")
            .flag("--server-id", "demo")
            .flag("--listen", "127.0.0.1:0")
            .flag("--auth-token", MCP_TOKEN)
            .flag("--admin-token", ADMIN_TOKEN)
            .flag("--state-dir", "state")
            .flag("--mcp-rate-limit", 0)
    }

    /// With the principals of `TEAM` in place of the one MCP token.
    pub(crate) fn team(self) -> Self {
        self.write("tokens", TEAM);
        self.without("--auth-token")
            .flag("--auth-tokens-file", "tokens")
    }

    pub(crate) fn policy(self, text: &str) -> Self {
        self.write("policy.yaml", text);
        self
    }

    /// Sets a flag, in place of any earlier value.
    pub(crate) fn flag(self, name: &str, value: impl ToString) -> Self {
        let mut setup = self.without(name);
        setup.flags.push((name.to_owned(), Some(value.to_string())));
        setup
    }

    pub(crate) fn switch(mut self, name: &str) -> Self {
        self.flags.push((name.to_owned(), None));
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| flag != name);
        self
    }

    pub(crate) fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn quirk(mut self, quirk: &str) -> Self {
        self.child.push(quirk.to_owned());
        self
    }

    pub(crate) fn child(mut self, command: &[&str]) -> Self {
        self.child = command.iter().map(|word| (*word).to_owned()).collect();
        self
    }

    pub(crate) fn child_command(&self) -> impl Iterator<Item = &str> {
        self.child.iter().map(String::as_str)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn children(&self) -> Children {
        Children::in_folder(self.path("children"))
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = chio();
        command
            .current_dir(&self.folder)
            .args(["mcp", "serve-http"]);
        for (name, value) in &self.flags {
            command.arg(name).args(value);
        }
        command.envs(self.variables.iter().cloned());
        command.arg("--").args(&self.child);
        command
    }

    /// The command, run by the shell after `prelude`.
    pub(crate) fn command_after(&self, prelude: &str) -> Command {
        let (edge, mut shell) = (self.command(), Command::new("sh"));
        shell.args(["-c", &format!("{prelude} exec \"$0\" \"$@\"")]);
        shell
            .arg(edge.get_program())
            .args(edge.get_args())
            .current_dir(&self.folder);
        shell
    }

    pub(crate) async fn start(self) -> Edge {
        Edge::start(self.command(), self).await
    }

    /// What a start that must be refused prints.
    pub(crate) fn refusal(&self) -> String {
        let mut command = assert_cmd::Command::from_std(self.command());
        let refused = command.timeout(PATIENCE).assert().code(1);
        String::from_utf8_lossy(&refused.get_output().stderr).into_owned()
    }
}
