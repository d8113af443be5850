//! The part of Receipt that a replay checks: the same rules give the same verdicts.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::plan::Endpoint;
use crate::promises::Promise;
use crate::world::World;

impl World {
    /// For a case whose policy never changed.
    pub(crate) async fn check_replay(&mut self) -> Result<()> {
        if self.waived.contains(&Promise::Receipt) {
            return Ok(());
        }
        let (export, _) = self.read_the_record().await?;
        let mut calls = export
            .lines()
            .map(str::parse)
            .collect::<Result<Vec<Value>, _>>()?;
        calls.retain(|it| it.get("checkpoint").is_none());
        let in_force = match self.rig.setup.endpoint {
            Endpoint::PlainEdge => self.rig.policy_files(),
            Endpoint::Named | Endpoint::Combined => &["servers.json"],
        };
        self.replays_unchanged(in_force, &calls).await?;

        // Where it cannot judge, a replay trusts a receipt of the same policy. Under a copy it must judge,
        // and it can, once no secret guard reads the argument that receipts replace.
        let [(_, mut copy), ..] = self.rig.policies();
        copy["guards"]["secret_patterns"]["enabled"] = false.into();
        std::fs::write(
            self.rig.edges[0].folder.join("copy.yaml"),
            format!("{copy}\n"),
        )?;
        // These verdicts depend on no budget, approval or rounded number.
        calls.retain(|it| it["tool_name"] == "look" || it["tool_name"] == "hidden");
        let files = [&["copy.yaml"], &self.rig.policy_files()[1..]].concat();
        self.replays_unchanged(&files, &calls).await
    }

    /// No call changes, and at least as many are judged as were allowed.
    async fn replays_unchanged(&self, files: &[&str], calls: &[Value]) -> Result<()> {
        if calls.is_empty() {
            return Ok(());
        }
        let export = String::from_iter(calls.iter().map(|it| format!("{it}\n")));
        std::fs::write(self.rig.folder.path().join("replayed"), export)?;
        let files = String::from_iter(files.iter().map(|it| format!("edge-0/{it} ")));
        let (report, _) = self
            .rig
            .run(&format!("policy replay {files} replayed --json"))
            .await?;
        let report: Value = report.parse()?;
        let allowed = calls
            .iter()
            .filter(|it| it["decision"]["verdict"] == "allow")
            .count() as u64;
        ensure!(
            report["calls"] == calls.len()
                && report["changed"] == 0
                && report["unchanged"].as_u64() >= Some(allowed),
            "of {} calls {allowed} were allowed, and a replay under {files}gives {report}",
            calls.len()
        );
        Ok(())
    }
}
