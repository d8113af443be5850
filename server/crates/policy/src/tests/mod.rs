//! Policies are loaded from real files, and judged through `Policy` alone.

mod argument_rules;
mod built_in;
mod disk;
mod extends;
mod formats;
mod guards;
mod layers;
mod limits;
mod mask;
mod network;
mod paths;
mod patterns;
mod readings;
mod reload;
mod secrets;
mod velocity;

use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Policy, PolicyError, PolicyOptions, Surroundings, Verdict};

/// A folder for a policy and the files around it. `$DIR` in a policy or a call stands for it.
struct Folder(TempDir);

/// A tool, its arguments, and words of the expected denial, or `None` if the call should pass.
type Case<'a> = (&'a str, Value, Option<&'a str>);

/// In two halves, so that no scanner takes this file for a leak.
const KEY: &str = concat!("AKIA", "ABCDEFGHIJKLMNOP");

const FORBIDDEN: Option<&str> = Some("forbidden pattern");
const NOT_READABLE: Option<&str> = Some("outside path_allowlist.read");
const NOT_WRITABLE: Option<&str> = Some("outside path_allowlist.write");
const OWN: Option<&str> = Some("the edge's own files");

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn fill_in(&self, text: &str) -> String {
        text.replace("$DIR", self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, self.fill_in(text)).unwrap();
        path
    }

    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(self.fill_in(target), self.path(name)).unwrap();
    }

    fn load(&self, text: &str) -> Result<Policy, PolicyError> {
        load(
            &self.write("policy.yaml", text),
            &[self.path("state/receipts.db")],
        )
    }

    #[track_caller]
    fn expect(&self, text: &str, cases: &[Case<'_>]) {
        let policy = self.load(text).unwrap();
        let mut wrong = Vec::new();
        for (tool, arguments, expected) in cases {
            let filled_in: Box<RawValue> =
                serde_json::from_str(&self.fill_in(&arguments.to_string())).unwrap();
            match (policy.judge(tool, &filled_in).without_approvals(), expected) {
                (Ok(()), None) => {}
                (Err(denial), Some(words)) if denial.reason.contains(words) => {}
                (verdict, _) => wrong.push(format!(
                    "{tool} {:.200}: expected {expected:?}, got {verdict:?}",
                    arguments.to_string()
                )),
            }
        }
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }
}

fn load(file: &Path, protected: &[PathBuf]) -> Result<Policy, PolicyError> {
    Policy::load(
        &[file.to_owned()],
        &PolicyOptions {
            capability_ttl: 777,
            policy_library: file.parent().map(|folder| folder.join("library")),
            ..PolicyOptions::default()
        },
        &Surroundings::inherited(&[], protected.to_vec()),
    )
}

fn on_path<'a>(tool: &'a str, path: &str, expected: Option<&'a str>) -> Case<'a> {
    (tool, json!({"path": path}), expected)
}

fn read<'a>(path: &str, expected: Option<&'a str>) -> Case<'a> {
    on_path("read_file", path, expected)
}

fn write<'a>(path: &str, content: &str, expected: Option<&'a str>) -> Case<'a> {
    let arguments = json!({"path": path, "content": content});
    ("write_file", arguments, expected)
}

fn edit<'a>(old: &str, new: &str, expected: Option<&'a str>) -> Case<'a> {
    let arguments = json!({"path": "/w/a", "edits": [{"oldText": old, "newText": new}]});
    ("edit_file", arguments, expected)
}

fn moved<'a>(from: &str, to: &str, expected: Option<&'a str>) -> Case<'a> {
    let arguments = json!({"source": from, "destination": to});
    ("move_file", arguments, expected)
}

fn apply_patch<'a>(patch: &str, expected: Option<&'a str>) -> Case<'a> {
    ("apply_patch", json!({"patch": patch}), expected)
}

fn patch_file<'a>(path: &str, diff: &str, expected: Option<&'a str>) -> Case<'a> {
    ("apply_patch", json!({"path": path, "diff": diff}), expected)
}

fn bash<'a>(command: &str, expected: Option<&'a str>) -> Case<'a> {
    ("bash", json!({"command": command}), expected)
}

fn fetch<'a>(url: &str, expected: Option<&'a str>) -> Case<'a> {
    ("fetch", json!({"url": url}), expected)
}

/// The message with which a policy fails to load, or nothing.
fn load_error(text: &str) -> String {
    let error = Folder::new().load(text).err();
    error.map(|error| error.to_string()).unwrap_or_default()
}

fn raw(value: Value) -> Box<RawValue> {
    chio_types::jsonrpc::json(&value)
}

fn hushspec(rules: &str) -> String {
    format!("hushspec: \"0.1.0\"\nrules:\n  {rules}\n")
}
