//! Revoked capabilities, blocked principals, and which principal holds which capability.

use serde::{Deserialize, Serialize};

use super::database::{Row, sql, term};
use super::{Database, Durability, StoreError};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal};

/// A holding outlives its capability by this much, for edges whose clocks are behind.
const HOLDING_GRACE_SECONDS: u64 = 3600;

pub struct RevocationStore(pub Database);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    pub capability_id: CapabilityId,
    pub revoked_at: UnixSeconds,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub blocked_at: UnixSeconds,
    pub principal: Principal,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub capability_id: CapabilityId,
    pub expires_at: UnixSeconds,
}

impl RevocationStore {
    /// Whether this is its first revocation.
    pub async fn revoke(
        &self,
        capability: &CapabilityId,
        now: UnixSeconds,
    ) -> Result<bool, StoreError> {
        let insert =
            "INSERT INTO revocations VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING revoked_at";
        let insert = sql(insert, [capability.as_str().into(), now.0.into()]);
        Ok(!self.0.write(insert, Durability::Synced).await?.is_empty())
    }

    pub async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, StoreError> {
        let query = "SELECT revoked_at FROM revocations WHERE capability_id = ?1";
        self.0.finds(sql(query, [capability.as_str().into()])).await
    }

    /// Newest first.
    pub async fn list(
        &self,
        capability: Option<&CapabilityId>,
        limit: u64,
    ) -> Result<Vec<Revocation>, StoreError> {
        let query = match capability {
            Some(capability) => sql(
                "SELECT * FROM revocations WHERE capability_id = ?1",
                [capability.as_str().into()],
            ),
            None => sql(
                "SELECT * FROM revocations ORDER BY revoked_at DESC, capability_id LIMIT ?1",
                [limit.into()],
            ),
        };
        let revocation = |row: &mut Row| {
            Some(Revocation {
                capability_id: row.text()?.into(),
                revoked_at: UnixSeconds(row.number()?),
            })
        };
        self.0.read(query, revocation).await
    }

    /// Notes what a principal was given, then says whether it is blocked. `block` takes the same
    /// two steps in the other order, so whichever of them comes second sees the first.
    pub async fn enrol(
        &self,
        principal: &Principal,
        holdings: &[Holding],
        now: UnixSeconds,
    ) -> Result<bool, StoreError> {
        let cutoff = now.0.saturating_sub(HOLDING_GRACE_SECONDS);
        let prune = sql(
            "DELETE FROM holdings WHERE expires_at < ?1",
            [cutoff.into()],
        );
        let mut writes = vec![self.0.write(prune, Durability::Lazy)];
        for Holding {
            capability_id,
            expires_at,
        } in holdings
        {
            let parameters = [
                term(principal.as_str()),
                capability_id.as_str().into(),
                expires_at.0.into(),
            ];
            let insert = sql(
                "INSERT INTO holdings VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                parameters,
            );
            writes.push(self.0.write(insert, Durability::Synced));
        }
        futures_util::future::try_join_all(writes).await?;
        let query = "SELECT blocked_at FROM blocks WHERE principal = ?1";
        self.0.finds(sql(query, [principal.as_str().into()])).await
    }

    /// Blocks a principal and revokes all that it holds. Returns whether the block is new, and
    /// how many revocations are.
    pub async fn block(
        &self,
        principal: &Principal,
        now: UnixSeconds,
    ) -> Result<(bool, usize), StoreError> {
        let block =
            "INSERT INTO blocks VALUES (?1, ?2) ON CONFLICT DO NOTHING RETURNING blocked_at";
        let block = sql(block, [principal.as_str().into(), now.0.into()]);
        let blocked = self.0.write(block, Durability::Synced).await?;
        let revoke =
            "INSERT INTO revocations SELECT capability_id, ?2 FROM holdings WHERE holder = ?1
            ORDER BY capability_id ON CONFLICT DO NOTHING RETURNING revoked_at";
        let revoke = sql(revoke, [term(principal.as_str()), now.0.into()]);
        let revoked = self.0.write(revoke, Durability::Synced).await?;
        Ok((!blocked.is_empty(), revoked.len()))
    }

    /// Whether it was blocked. What was revoked stays revoked.
    pub async fn unblock(&self, principal: &Principal) -> Result<bool, StoreError> {
        let delete = sql(
            "DELETE FROM blocks WHERE principal = ?1 RETURNING blocked_at",
            [principal.as_str().into()],
        );
        Ok(!self.0.write(delete, Durability::Synced).await?.is_empty())
    }

    /// Newest first.
    pub async fn blocks(&self, limit: u64) -> Result<Vec<Block>, StoreError> {
        let query =
            "SELECT blocked_at, principal FROM blocks ORDER BY blocked_at DESC, principal LIMIT ?1";
        let block = |row: &mut Row| {
            Some(Block {
                blocked_at: UnixSeconds(row.number()?),
                principal: row.text()?.into(),
            })
        };
        self.0.read(sql(query, [limit.into()]), block).await
    }
}
