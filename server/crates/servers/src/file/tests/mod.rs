mod access;
mod launches;
mod mistakes;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::callers::Names;
use crate::launch::{Filling, Launch, Process, Transport};
use chio_policy::Verdict;

struct Folder(TempDir);

fn environment(name: &str) -> Option<String> {
    let variables = [
        ("HOME", "/h"),
        ("PATH", "/bin"),
        ("KEY", "s3cret"),
        ("CHIO_ADMIN_TOKEN", "a"),
        ("EMPTY", ""),
        ("TEAM_ID", "from-a-variable"),
    ];
    variables
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| (*value).to_owned())
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write(
            "a.yaml",
            "hushspec: '0.1.0'\nrules: {forbidden_paths: {patterns: [~/notes/**]}}\n",
        );
        folder.write("b.yaml", "hushspec: '0.1.0'\nrules: {}\n");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn load(&self, text: &str) -> Result<ServersFile, ServersError> {
        ServersFile::load(
            &self.write("servers.yaml", text),
            &PolicyOptions::default(),
            &[self.path("state/a.db")],
            &environment,
        )
    }

    fn launch(&self, text: &str) -> Launch {
        self.load(text).unwrap().servers["files"].launch.clone()
    }

    fn check(&self, name: &str, text: &str) -> Result<ServersFile, ServersError> {
        ServersFile::check(
            &self.write(name, text),
            &PolicyOptions::default(),
            &environment,
        )
    }
}

/// The child that the caller `ann` gets.
fn process(launch: &Launch) -> Process {
    let Transport::Child(child) = &launch.transport else {
        panic!("the server is remote");
    };
    child.fill(&Filling::named("ann"))
}

fn may_write(server: &ServerEntry, caller: &str, path: impl AsRef<Path>) -> bool {
    let caller = format!("static-bearer:{caller}").into();
    let policy = server.policy_of(&server.access[0], &caller, &Names::default());
    let arguments = chio_types::jsonrpc::json(&json!({"path": path.as_ref()}));
    policy.unwrap().judge("write_file", &arguments) == Verdict::Allow
}

fn masks(server: &ServerEntry, text: &str) -> bool {
    server.secrets.iter().any(|it| text.contains(it.expose()))
}
