//! The part of Record that is about policies: each one that judged a call has its text on the record.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use crate::world::World;

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

impl World {
    /// Every edge of a fleet must know the policies of the others.
    pub(super) async fn policies_are_on_record(&self) -> Result<()> {
        let receipts = self.receipts.values();
        let hashes = BTreeSet::from_iter(receipts.filter_map(|it| it["policy_hash"].as_str()));
        for hash in hashes.into_iter().filter(|it| !it.is_empty()) {
            for edge in 0..self.rig.edges.len() {
                let policy = self.rig.get(edge, &format!("ext/policies/{hash}")).await?;
                let files = policy["files"].as_array().into_iter().flatten();
                let texts = files.filter_map(|it| it["text"].as_str());
                let of_text = match &Vec::from_iter(texts.map(sha256))[..] {
                    [only] => only.clone(),
                    several => sha256(&(several.join("\n") + "\n")),
                };
                ensure!(
                    of_text == hash,
                    "edge {edge} gives another text for the policy {hash}"
                );
            }
        }
        Ok(())
    }
}
