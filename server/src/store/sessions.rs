//! Sessions and tombstones, as records that only the ledger understands.

use super::database::{Row, Sql, sql};
use super::{Database, Durability, Sqlite, StoreError};
use crate::types::ids::SessionId;

pub struct SessionRecords(pub Sqlite);

impl SessionRecords {
    pub async fn load(&self) -> Result<Vec<String>, StoreError> {
        let database = Database::Sqlite(self.0.clone());
        database
            .read(sql("SELECT record FROM sessions", []), Row::text)
            .await
    }

    /// Queued at the call, in call order. The future only waits, and may be dropped.
    pub fn save(
        &self,
        id: &SessionId,
        record: String,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        // SQLite neither writes nor syncs a row that is unchanged, hence `saves`.
        let upsert = "INSERT INTO sessions VALUES (?1, 1, ?2) ON CONFLICT DO UPDATE SET saves = saves + 1, record = ?2";
        self.write(sql(upsert, [id.as_str().into(), record.into()]), durability)
    }

    pub fn remove(
        &self,
        id: &SessionId,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        self.write(
            sql("DELETE FROM sessions WHERE id = ?1", [id.as_str().into()]),
            Durability::Lazy,
        )
    }

    fn write(
        &self,
        statement: Sql,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let queued = self.0.write_all(vec![statement], durability);
        async move { queued.await.map(drop) }
    }
}
