//! An edge's session file. Sessions and tombstones are opaque records here: only the ledger reads them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::Database;
use crate::error::{Fault, StoreError};
use crate::revocations::RevocationStore;
use crate::role::Role;
use crate::sqlite::{FileSet, Sqlite};
use crate::statement::{Durability, Row, Sql, sql};
use chio_types::keys::PublicKey;

const KEEPER: &str = "revocations are kept by";
const KNOWN_PLANE: &str = "control plane";

#[derive(Clone)]
pub struct SessionRecords(pub(crate) Sqlite);

impl SessionRecords {
    pub fn among(files: &FileSet) -> Option<Self> {
        files.get(Role::Sessions).cloned().map(Self)
    }

    /// Stands in for the file on an edge that has none.
    pub fn in_memory() -> Result<Self, StoreError> {
        Sqlite::in_memory(Role::Sessions).map(Self)
    }

    /// The revocations, blocks and callers that this file holds.
    pub fn revocations(&self) -> RevocationStore {
        RevocationStore(self.database())
    }

    /// Where the revocations of these sessions were kept in the last run.
    pub async fn keeper(&self) -> Result<Option<String>, StoreError> {
        self.0.setting(KEEPER).await
    }

    pub async fn note_keeper(&self, keeper: &str) -> Result<(), StoreError> {
        let noted = self.0.set_setting(KEEPER, Some(keeper), Durability::Lazy);
        noted.await
    }

    /// What the edge remembers of its control plane.
    pub async fn known_plane<T: DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        let text = self.0.setting(KNOWN_PLANE).await?;
        let known = text.map(|text| serde_json::from_str(&text)).transpose();
        known.map_err(|_| Fault::Unreadable.of(Role::Sessions))
    }

    pub async fn set_known_plane(
        &self,
        known: Option<&impl Serialize>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        let text = known.map(|known| serde_json::to_string(known).expect("it is plain data"));
        let saved = self.0.set_setting(KNOWN_PLANE, text.as_deref(), durability);
        saved.await
    }

    pub async fn holds_blocks(&self) -> Result<bool, StoreError> {
        let query = sql!("SELECT 1 FROM blocks LIMIT 1");
        self.database().finds(query).await
    }

    /// Whether this key has signed receipts for a plane.
    pub async fn has_forwarded_under(&self, key: PublicKey) -> Result<bool, StoreError> {
        let query = sql!("SELECT 1 FROM chain_heads WHERE signer = ?1", key);
        Ok(!self.0.read(query).await?.is_empty())
    }

    /// How many receipts and pending calls are waiting for a plane.
    pub async fn count_unconfirmed(&self) -> Result<u64, StoreError> {
        let count = "SELECT (SELECT COUNT(*) FROM outbox) + (SELECT COUNT(*) FROM pending_calls)";
        self.database().read_one(sql!(count), Row::number).await
    }

    /// The ids and records that follow the id `after`. Only a few, as each holds all its session's grants.
    pub async fn page_after(&self, after: &str) -> Result<Vec<(String, String)>, StoreError> {
        let query = "SELECT id, record FROM sessions WHERE id > ?1 ORDER BY id LIMIT 16";
        let session = |row: &mut Row| row.text().zip(row.text());
        self.database().read(sql!(query, after), session).await
    }

    /// The write is queued at once, so writes keep their order. The future only waits, and may be dropped.
    pub fn save(
        &self,
        id: &str,
        record: String,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        // `saves` always changes, because SQLite neither writes nor syncs an unchanged row.
        let upsert = "INSERT INTO sessions VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE SET saves = saves + 1, record = ?2";
        self.write(sql!(upsert, id, record), durability)
    }

    pub fn remove(
        &self,
        id: &str,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        self.write(sql!("DELETE FROM sessions WHERE id = ?1", id), durability)
    }

    fn write(
        &self,
        statement: Sql,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let queued = self.0.writer().write(vec![statement], durability);
        async move { queued.await.map(drop) }
    }

    fn database(&self) -> Database {
        self.0.clone().into()
    }
}
