//! The files that an edge reads, and their reload.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::mock;
use crate::plan::{Credentials, Endpoint, Pinning, Server};
use crate::rig::{REVIEWER, Rig, eventually};

impl Rig {
    /// What the server is given, for the calls of that caller.
    pub(crate) fn key(&self, name: &str) -> String {
        let owner = match self.setup.credentials {
            Credentials::Common => "all",
            Credentials::EachCallers => name,
        };
        format!("secret-of-the-server-{}-for-{owner}", self.key_generation)
    }

    fn servers(&self, edge: usize) -> Result<Value> {
        let key = match self.setup.credentials {
            Credentials::Common => self.key("alice"),
            Credentials::EachCallers => "${caller.secrets.KEY}".to_owned(),
        };
        let words = self.mock_command(&self.edges[edge].mock())?;
        let mut notes = match self.remotes.get(edge) {
            Some(remote) => {
                json!({"url": remote.url, "headers": {mock::KEY_VARIABLE.replace('_', "-"): key}})
            }
            None => {
                json!({"command": words[0], "args": words[1..], "env": {mock::KEY_VARIABLE: key}})
            }
        };
        notes["shared"] = (self.setup.server == Server::SharedChild).into();
        notes["pin"] = (self.setup.pinning == Pinning::Pinned).into();
        notes["access"] = match self.has_layers() {
            true => {
                json!([{"policy": self.policy_files(), "trial": self.trial_files(), "approvers": ["(admin token)"]}])
            }
            false => json!([{"policy": "policy.yaml"}]),
        };
        let mut servers = json!({"notes": notes});
        if self.setup.endpoint == Endpoint::Combined {
            // It has the same tools, and is granted them all. No call is meant for it.
            let folder = self.edges[edge].folder.join("bystander");
            servers["bystander"] = json!({"command": words[0], "args": [mock::ARGUMENT, folder], "access": [{"policy": "open.yaml"}]});
        }
        Ok(json!({"servers": servers}))
    }

    pub(crate) fn write_files(&self) -> Result<()> {
        let token = |name| format!("{name} {}\n", self.token(name));
        let secrets = ["alice", "bob", REVIEWER]
            .map(|name| (self.principal_named(name), json!({"KEY": self.key(name)})));
        let secrets = Value::from_iter(secrets);
        for (number, edge) in self.edges.iter().enumerate() {
            let files = [
                ("servers.json", self.servers(number)?),
                ("secrets.json", secrets.clone()),
            ];
            for (name, content) in files.into_iter().chain(self.policies()) {
                fs::write(edge.folder.join(name), format!("{content}\n"))?;
            }
            fs::write(
                edge.folder.join("tokens"),
                ["alice", "bob", "carol", REVIEWER].map(token).concat(),
            )?;
        }
        Ok(())
    }

    /// Has every edge read its files again.
    pub(crate) async fn reload(&self) -> Result<()> {
        self.write_files()?;
        for edge in &self.edges {
            let reloads =
                || ["policy reloaded", "servers reloaded"].map(|it| edge.log().matches(it).count());
            let before = reloads();
            kill_process(edge.pid()?, Signal::HUP)?;
            eventually(async || {
                (reloads() != before)
                    .then_some(())
                    .context("the edge did not reload")
            })
            .await?;
        }
        Ok(())
    }
}
