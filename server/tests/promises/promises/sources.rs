//! Part of Receipt: each receipt says where its call came from.

use anyhow::{Result, ensure};

use crate::world::World;

impl World {
    pub(super) fn receipts_name_their_source(&self) -> Result<()> {
        for receipt in self.receipts.values() {
            let metadata = &receipt["metadata"];
            let has_trace = metadata["trace_id"]
                .as_str()
                .is_some_and(|it| it.len() == 32);
            ensure!(
                metadata["address"] == "127.0.0.1"
                    && metadata["client"] == "promises"
                    && has_trace == self.rig.is_traced(),
                "a receipt has the wrong address, client or trace: {receipt}"
            );
        }
        Ok(())
    }
}
