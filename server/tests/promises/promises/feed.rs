//! Record: the file that `export --all --cursor` appends to stays whole, and verifies.

use std::collections::HashSet;
use std::fs;

use anyhow::{Result, ensure};

use crate::world::{Outage, World};

const EXPORT: &str = "admin receipts export --all --cursor feed.cursor";

impl World {
    /// `export` has the tool receipts that were stored a moment ago.
    pub(super) async fn feed_is_whole(&self, export: &str) -> Result<()> {
        let path = |name: &str| self.rig.folder.path().join(name);
        let mut feed = fs::read_to_string(path("feed")).unwrap_or_default();
        let (lines, advice) = match self.rig.run(EXPORT).await {
            Err(error) if self.has_lost_receipts && error.to_string().contains("another store") => {
                fs::remove_file(path("feed.cursor"))?;
                feed.clear();
                self.rig.run(EXPORT).await?
            }
            outcome => outcome?,
        };
        feed += &lines;
        fs::write(path("feed"), &feed)?;
        let kept = HashSet::<&str>::from_iter(feed.lines());
        ensure!(
            kept.len() == feed.lines().count(),
            "a feed repeats what it had noted"
        );
        for line in export.lines().filter(|it| !it.contains("\"checkpoint\"")) {
            ensure!(kept.contains(line), "a feed has skipped {line:.300}");
        }
        let Some((_, command)) = advice.split_once("`chio receipts verify FILE") else {
            return Ok(ensure!(
                feed.is_empty(),
                "a feed gives no way to check it: {advice}"
            ));
        };
        let flags = command.split('`').next().unwrap_or_default();
        self.rig
            .run(&format!("receipts verify feed {flags}"))
            .await?;
        let may_lack = self.has_lost_receipts || matches!(self.outage, Some(Outage::Receipt(_)));
        ensure!(
            !flags.contains("--allow-gaps") || may_lack && advice.contains("lacks"),
            "a feed is not whole: {advice}"
        );
        Ok(())
    }
}
