//! Receipt and Record: each call has a true receipt, and exports are whole.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::client::Ending;
use crate::mock::Entry;
use crate::rig::PATIENCE;
use crate::world::{Call, Outage, World};

impl World {
    /// Exports the tool receipts, and notes them. It gives the export, and what was said of it.
    pub(crate) async fn read_the_record(&mut self) -> Result<(String, String)> {
        let (export, advice) = self.rig.run("admin receipts export").await?;
        for line in export.lines() {
            let receipt: Value = line.parse()?;
            if receipt.get("checkpoint").is_none() {
                self.receipts.insert(receipt["id"].to_string(), receipt);
            }
        }
        Ok((export, advice))
    }

    pub(super) async fn receipt(&mut self) -> Result<()> {
        if matches!(
            self.outage,
            Some(Outage::Plane | Outage::Disk(_) | Outage::Receipt(_))
        ) {
            return Ok(());
        }
        let start = Instant::now();
        loop {
            self.read_the_record().await?;
            self.receipts_name_their_source()?;
            let (mut verdicts, account) = (HashMap::<_, Vec<_>>::new(), self.account());
            for receipt in self.receipts.values() {
                let tag = receipt["action"]["parameters"]["tag"]
                    .as_str()
                    .unwrap_or_default();
                verdicts
                    .entry(tag)
                    .or_default()
                    .push(receipt["decision"]["verdict"].as_str().unwrap_or_default());
            }
            let mut lacking = None;
            for call in &self.calls {
                let verdicts = verdicts.remove(&*call.tag).unwrap_or_default();
                lacking =
                    lacking.or((!has_its_receipt(call, &verdicts, &account)?).then_some(call));
            }
            match lacking {
                None => return self.receipts_match_the_policies(),
                Some(call) => ensure!(start.elapsed() < PATIENCE, "{call} has no receipt"),
            }
            tokio::time::sleep(start.elapsed() / 4).await;
        }
    }

    pub(crate) fn archiving(&self) -> String {
        format!("admin receipts export --after {}", self.archived_until)
    }

    pub(crate) fn archive(&mut self, (export, advice): (String, String)) -> Result<()> {
        let (_, rest) = advice
            .split_once("go on with --after ")
            .context("an export names no place to go on")?;
        self.archived_until = rest.lines().take(1).collect::<String>().parse()?;
        self.archive.extend(export.lines().map(str::to_owned));
        Ok(())
    }

    pub(super) async fn record(&mut self) -> Result<()> {
        let mut places = HashMap::new();
        for (id, receipt) in &self.receipts {
            let place = (
                &receipt["kernel_key"],
                &receipt["metadata"]["chain"]["number"],
            );
            ensure!(
                places.insert(place, id).is_none(),
                "one key has signed two receipts as number {}",
                place.1
            );
        }
        if self.outage == Some(Outage::Plane) {
            return Ok(());
        }
        self.policies_are_on_record().await?;
        let (export, advice) = self.read_the_record().await?;
        self.archive(self.rig.run(&self.archiving()).await?)?;
        self.feed_is_whole(&export).await?;
        for line in export
            .lines()
            .filter(|line| !line.contains("\"checkpoint\""))
        {
            ensure!(
                self.archive.contains(line),
                "an archiver has skipped {line:.300}"
            );
        }
        let Some((_, command)) = advice.split_once("`chio receipts verify FILE") else {
            return Ok(ensure!(
                export.is_empty(),
                "an export gives no way to check it: {advice}"
            ));
        };
        std::fs::write(self.rig.folder.path().join("export"), export)?;
        let flags = command.split('`').next().unwrap_or_default();
        self.rig
            .run(&format!("receipts verify export {flags}"))
            .await?;
        if flags.contains("--allow-gaps") {
            let may_lack =
                self.has_lost_receipts || matches!(self.outage, Some(Outage::Receipt(_)));
            ensure!(
                may_lack && advice.contains("lacks"),
                "an export is not whole: {advice}"
            );
        }
        Ok(())
    }
}

/// An error if its receipts are untrue, and false if one is due and has not come.
fn has_its_receipt(call: &Call, verdicts: &[&str], account: &[Entry]) -> Result<bool> {
    let was_seen = account
        .iter()
        .any(|it| matches!(it, Entry::Saw { tag, .. } if *tag == call.tag));
    let ran_to_its_end = account
        .iter()
        .any(|it| matches!(it, Entry::Ended { tag } if *tag == call.tag));
    ensure!(
        verdicts.len() <= call.tries || call.is_forgotten,
        "{call} has the receipts {verdicts:?}"
    );
    ensure!(
        ran_to_its_end || !verdicts.contains(&"allow"),
        "{call} did not end, and has `allow`"
    );
    ensure!(
        !was_seen || !verdicts.contains(&"deny"),
        "a server saw {call}, which has `deny`"
    );
    let is_due = match call.ending() {
        _ if call.is_abandoned || call.is_forgotten => false,
        None => false,
        Some(Ending::Answered(_) | Ending::Refused(403, _)) => true,
        Some(_) => was_seen || call.was_held,
    };
    ensure!(
        !call.has_succeeded() || verdicts.is_empty() || verdicts.contains(&"allow"),
        "{call} has {verdicts:?}"
    );
    Ok(!is_due || !verdicts.is_empty())
}
