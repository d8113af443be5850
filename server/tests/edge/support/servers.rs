//! An edge under `--servers`, whose servers are awkward children or bridges to them.

use serde_json::{Value, json};

use super::bridge::Bridge;
use super::children::Children;
use super::{POLICY, Setup};

/// For the `TEAM`, and clients of both eras. Its `policy.yaml` is `POLICY`, for any server.
pub(crate) fn setup() -> Setup {
    let setup = Setup::new()
        .team()
        .policy(&POLICY.replace("server: demo", "server: '*'"));
    let setup = setup.without("--policy").child(&[]).switch("--sessionless");
    setup.flag("--servers", "servers.json")
}

impl Setup {
    /// An awkward child, whose files are in the folder `name`.
    fn command_in(&self, name: &str, quirks: &[&str]) -> Vec<String> {
        std::fs::create_dir_all(self.path(name)).unwrap();
        let program = Setup::new().child_command().next().unwrap().to_owned();
        let words = [program, self.path(name).display().to_string()].into_iter();
        words
            .chain(quirks.iter().map(|it| (*it).to_owned()))
            .collect()
    }

    pub(crate) fn child_entry(&self, name: &str, quirks: &[&str]) -> Value {
        let words = self.command_in(name, quirks);
        json!({"command": words[0], "args": words[1..]})
    }

    pub(crate) async fn bridge(&self, name: &str, quirks: &[&str]) -> Bridge {
        Bridge::start(self.command_in(name, quirks)).await.unwrap()
    }

    pub(crate) fn children_of(&self, name: &str) -> Children {
        Children::in_folder(self.path(name))
    }

    /// An entry with no `access` is open to all.
    pub(crate) fn write_entries(&self, mut entries: Value) {
        for entry in entries.as_object_mut().unwrap().values_mut() {
            if entry.get("access").is_none() {
                entry["access"] = json!([{"policy": "policy.yaml"}]);
            }
        }
        self.write("servers.json", json!({"servers": entries}).to_string());
    }
}

/// Has the children in the folder `name` list these pages of tools from now on, and say nothing of it.
pub(crate) fn list_tools(setup: &Setup, name: &str, pages: &[Value]) {
    let line = |(index, tools): (usize, &Value)| match index + 1 {
        next if next < pages.len() => json!({"tools": tools, "nextCursor": next.to_string()}),
        _ => json!({"tools": tools}),
    };
    let lines = pages
        .iter()
        .enumerate()
        .map(|page| format!("{}\n", line(page)));
    setup.write(&format!("{name}/tools"), String::from_iter(lines));
}

pub(crate) fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description})
}
