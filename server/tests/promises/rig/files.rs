//! The files that an edge reads, and their reload.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::mock;
use crate::plan::{Credentials, Endpoint, Server, Waiting, Who};
use crate::rig::{BRIEF_LIFE, METERED_CALLS, Rig, eventually};

impl Rig {
    /// What the server is given, for the calls of `who`.
    pub(crate) fn key(&self, who: Who) -> String {
        let owner = match self.setup.credentials {
            Credentials::Common => "all",
            Credentials::EachCallers => who.name(),
        };
        format!("secret-of-the-server-{}-for-{owner}", self.key_generation)
    }

    fn servers(&self, edge: usize) -> Result<Value> {
        let key = match self.setup.credentials {
            Credentials::Common => self.key(Who::Alice),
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
        notes["access"] = json!([{"policy": "policy.yaml"}]);
        let mut servers = json!({"notes": notes});
        if self.setup.endpoint == Endpoint::Combined {
            // It has the same tools, and is granted them all. No call is meant for it.
            let folder = self.edges[edge].folder.join("bystander");
            servers["bystander"] = json!({"command": words[0], "args": [mock::ARGUMENT, folder], "access": [{"policy": "open.yaml"}]});
        }
        Ok(json!({"servers": servers}))
    }

    pub(crate) fn write_files(&self) -> Result<()> {
        let ttl = if self.has_brief_lives {
            BRIEF_LIFE.as_secs()
        } else {
            3600
        };
        let grant = |tool| json!({"server": "notes", "tool": tool, "ttl": ttl});
        let mut grants = Vec::from(["upsert_note", "look", "describe", "confirmed"].map(grant));
        if self.meters {
            grants.push(grant("metered"));
            grants[4]["max_invocations"] = METERED_CALLS.into();
        }
        let policy = json!({
            "kernel": {"allow_elicitation": self.setup.waiting == Waiting::Asking},
            "capabilities": {"default": {"tools": grants}},
            "guards": {"secret_patterns": {"enabled": true}, "tool_access": {"require_confirmation": ["confirmed"], "default_action": "allow"}},
        });
        let token = |name| format!("{name} {}\n", self.token(name));
        let open = json!({"capabilities": {"default": {"tools": [{"server": "*", "tool": "*", "ttl": ttl}]}}});
        let secrets = Who::ALL
            .iter()
            .map(|&who| (self.principal(who), json!({"KEY": self.key(who)})));
        let secrets = Value::from_iter(secrets);
        for (number, edge) in self.edges.iter().enumerate() {
            let files = [
                ("policy.yaml", &policy),
                ("open.yaml", &open),
                ("servers.json", &self.servers(number)?),
                ("secrets.json", &secrets),
            ];
            for (name, content) in files {
                fs::write(edge.folder.join(name), format!("{content}\n"))?;
            }
            fs::write(
                edge.folder.join("tokens"),
                ["alice", "bob", "carol"].map(token).concat(),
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
