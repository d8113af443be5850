//! The ledger's records. Without `--session-db`, nothing is kept.

use super::{Durability, TrustError};
use crate::store::{SessionRecords, StoreError};
use crate::types::ids::SessionId;

pub struct SessionStore(pub Option<SessionRecords>);

impl SessionStore {
    pub async fn load(&self) -> Result<Vec<String>, TrustError> {
        match &self.0 {
            Some(records) => Ok(records.load().await?),
            None => Ok(Vec::new()),
        }
    }

    /// Queued at the call, in call order. The future only waits, and may be dropped.
    pub fn save(
        &self,
        id: &SessionId,
        record: String,
        durability: Durability,
    ) -> impl Future<Output = Result<(), TrustError>> + Send + use<> {
        wait(
            self.0
                .as_ref()
                .map(|records| records.save(id, record, durability)),
        )
    }

    pub fn remove(
        &self,
        id: &SessionId,
    ) -> impl Future<Output = Result<(), TrustError>> + Send + use<> {
        wait(self.0.as_ref().map(|records| records.remove(id)))
    }
}

async fn wait(
    queued: Option<impl Future<Output = Result<(), StoreError>>>,
) -> Result<(), TrustError> {
    if let Some(queued) = queued {
        queued.await?;
    }
    Ok(())
}
