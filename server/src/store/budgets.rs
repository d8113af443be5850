//! How often each grant was used.

use serde::{Deserialize, Serialize};

use super::database::{Cell, Row, sql};
use super::{Database, Durability, StoreError};
use crate::types::clock::UnixSeconds;
use crate::types::ids::CapabilityId;

const COUNT: &str =
    "INSERT INTO usages VALUES (?1, ?2, 1, ?3) ON CONFLICT (capability_id, grant_index)
    DO UPDATE SET invocations = usages.invocations + 1, updated_at = ?3";
const CHARGE: &str = "INSERT INTO usages SELECT ?1, ?2, 1, ?3 WHERE ?4 > 0 ON CONFLICT (capability_id, grant_index)
    DO UPDATE SET invocations = usages.invocations + 1, updated_at = ?3 WHERE usages.invocations < ?4
    RETURNING invocations";

pub struct BudgetStore(pub Database);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub capability_id: CapabilityId,
    pub grant_index: u64,
    pub invocation_count: u64,
    pub updated_at: UnixSeconds,
}

impl BudgetStore {
    /// Counts a call on a grant that has no limit. This is on the way of most calls.
    pub async fn count(
        &self,
        capability: &CapabilityId,
        grant: u32,
        now: UnixSeconds,
    ) -> Result<(), StoreError> {
        let count = sql(
            COUNT,
            [
                capability.as_str().into(),
                u64::from(grant).into(),
                now.0.into(),
            ],
        );
        self.0.write(count, Durability::Lazy).await.map(drop)
    }

    /// Counts a call and returns the new count, unless the grant is used up.
    pub async fn charge(
        &self,
        capability: &CapabilityId,
        grant: u32,
        limit: Option<u32>,
        now: UnixSeconds,
    ) -> Result<Option<u64>, StoreError> {
        let (limit, durability) = match limit {
            Some(limit) => (u64::from(limit), Durability::Synced),
            None => (u64::MAX, Durability::Lazy),
        };
        let parameters = [
            capability.as_str().into(),
            u64::from(grant).into(),
            now.0.into(),
            limit.into(),
        ];
        let rows = self.0.write(sql(CHARGE, parameters), durability).await?;
        Ok(self.0.decode(rows, Row::number)?.pop())
    }

    /// Newest first.
    pub async fn list(
        &self,
        capability: Option<&CapabilityId>,
        limit: u64,
    ) -> Result<Vec<Usage>, StoreError> {
        let limit = Cell::from(limit);
        let query = match capability {
            None => sql(
                "SELECT * FROM usages ORDER BY updated_at DESC, capability_id, grant_index LIMIT ?1",
                [limit],
            ),
            Some(capability) => sql(
                "SELECT * FROM usages WHERE capability_id = ?1 ORDER BY +updated_at DESC, grant_index LIMIT ?2",
                [capability.as_str().into(), limit],
            ),
        };
        let usage = |row: &mut Row| {
            Some(Usage {
                capability_id: row.text()?.into(),
                grant_index: row.number()?,
                invocation_count: row.number()?,
                updated_at: UnixSeconds(row.number()?),
            })
        };
        self.0.read(query, usage).await
    }
}
