//! How often each grant was used.
//!
//! An edge with a receipt file charges a call there, in `recent_usages`, so that the charge and the
//! call's record share one sync. `settle` then carries the totals over to `usages`.

use rusqlite::Connection;

use super::database::{Cell, Row, Sql, sql};
use super::sqlite::run;
use super::{Database, Durability, Fault, Sqlite, StoreError};
use crate::receipt::GrantUse;
use crate::types::clock::UnixSeconds;
use crate::types::ids::CapabilityId;

#[derive(Clone)]
pub(crate) struct BudgetStore {
    pub database: Database,
    /// The receipt file, if calls are charged there.
    journal: Option<Sqlite>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Usage {
    pub capability_id: CapabilityId,
    pub grant_index: u64,
    pub invocation_count: u64,
    pub updated_at: UnixSeconds,
}

#[derive(Clone)]
pub(crate) struct Charge {
    pub capability: CapabilityId,
    pub grant: u32,
    pub limit: Option<u32>,
    pub at: UnixSeconds,
}

impl Charge {
    pub(crate) fn now(grant: &GrantUse) -> Self {
        Self {
            capability: grant.capability.clone(),
            grant: grant.index,
            limit: grant.max_invocations,
            at: UnixSeconds::now(),
        }
    }

    fn parameters(&self) -> [Cell; 4] {
        let limit = self.limit.map_or(u64::MAX, u64::from);
        [
            self.capability.as_str().into(),
            u64::from(self.grant).into(),
            self.at.0.into(),
            limit.into(),
        ]
    }
}

impl Usage {
    fn decode(row: &mut Row) -> Option<Self> {
        Some(Self {
            capability_id: row.text()?.into(),
            grant_index: row.number()?,
            invocation_count: row.number()?,
            updated_at: UnixSeconds(row.number()?),
        })
    }

    fn statement(&self, text: &'static str) -> Sql {
        let id = self.capability_id.as_str().into();
        sql(
            text,
            [
                id,
                self.grant_index.into(),
                self.invocation_count.into(),
                self.updated_at.0.into(),
            ],
        )
    }
}

impl BudgetStore {
    pub(crate) fn new(database: Database, journal: Option<Sqlite>) -> Self {
        Self { database, journal }
    }

    pub(crate) fn charges_in_journal(&self) -> bool {
        self.journal.is_some()
    }

    /// Counts calls in one commit. For each, the new count, unless its grant is used up.
    pub(crate) async fn charge(&self, charges: &[Charge]) -> Result<Vec<Option<u64>>, StoreError> {
        let key = self
            .database
            .choose("capability_id", "sha256(capability_id)");
        let text = format!(
            "INSERT INTO usages SELECT ?1, ?2, 1, ?3 WHERE ?4 > 0 ON CONFLICT ({key}, grant_index)
             DO UPDATE SET invocations = usages.invocations + 1, updated_at = ?3 WHERE usages.invocations < ?4
             RETURNING invocations"
        );
        // Rows are locked in one order, so that two batches cannot deadlock.
        let mut order = Vec::from_iter(0..charges.len());
        order.sort_by_key(|&index| (&charges[index].capability, charges[index].grant));
        let statements = order
            .iter()
            .map(|&index| sql(text.clone(), charges[index].parameters()));
        // What SQLite has not synced survives a kill. What PostgreSQL has not does not.
        let is_postgres = matches!(self.database, Database::Postgres(_));
        let durability = match is_postgres || charges.iter().any(|charge| charge.limit.is_some()) {
            true => Durability::Synced,
            false => Durability::Lazy,
        };
        let results = self
            .database
            .transact(None, statements.collect(), durability)
            .await?;
        let mut counts = vec![None; charges.len()];
        for (index, rows) in order.into_iter().zip(results) {
            counts[index] = self.database.decode(rows, Row::number)?.pop();
        }
        Ok(counts)
    }

    /// The work of a charge, for a transaction of the receipt file. It says whether it was made.
    pub(super) async fn charge_in_journal(
        &self,
        charge: Charge,
    ) -> Result<impl FnOnce(&Connection) -> Result<bool, Fault> + Send + use<>, StoreError> {
        const COUNT: &str =
            "UPDATE recent_usages SET invocations = invocations + 1, updated_at = ?3
            WHERE capability_id = ?1 AND grant_index = ?2 AND invocations < ?4";
        const SETTLED: &str =
            "SELECT invocations FROM usages WHERE capability_id = ?1 AND grant_index = ?2";
        const FIRST: &str = "INSERT INTO recent_usages SELECT ?1, ?2, ?5 + 1, ?3 WHERE ?5 < ?4 ON CONFLICT DO NOTHING";
        let Database::Sqlite(totals) = self.database.clone() else {
            return Err(self.database.unreadable());
        };
        // A file that cannot take the totals cannot take a revocation either.
        totals.probe().await?;
        Ok(move |connection: &Connection| {
            run(connection, &sql(COUNT, charge.parameters()))?;
            if connection.changes() == 0 {
                // Read on the writer's thread, so that `settle` cannot come in between.
                let [capability, grant, ..] = charge.parameters();
                let mut settled = totals.look_up_now(&sql(SETTLED, [capability, grant]))?;
                let mut first = sql(FIRST, charge.parameters());
                first.parameters.push(
                    settled
                        .first_mut()
                        .and_then(Row::number)
                        .unwrap_or(0)
                        .into(),
                );
                run(connection, &first)?;
            }
            Ok(connection.changes() > 0)
        })
    }

    /// Carries the journal's totals over. It can be repeated, so a crash at any point loses nothing.
    pub(crate) async fn settle(&self) -> Result<(), StoreError> {
        const CARRY: &str = "INSERT INTO usages VALUES (?1, ?2, ?3, ?4) ON CONFLICT
            DO UPDATE SET invocations = ?3, updated_at = ?4 WHERE invocations < ?3";
        const FORGET: &str = "DELETE FROM recent_usages
            WHERE capability_id = ?1 AND grant_index = ?2 AND invocations = ?3 AND updated_at = ?4";
        let Some(journal) = &self.journal else {
            return Ok(());
        };
        let recent = journal.read(sql("SELECT * FROM recent_usages", [])).await?;
        let recent = self.database.decode(recent, Usage::decode)?;
        if !recent.is_empty() {
            let for_each = |text| recent.iter().map(|usage| usage.statement(text)).collect();
            self.database
                .transact(None, for_each(CARRY), Durability::Synced)
                .await?;
            drop(journal.write_all(for_each(FORGET), Durability::Lazy));
        }
        Ok(())
    }

    /// Newest first.
    pub(crate) async fn list(
        &self,
        capability: Option<&CapabilityId>,
        limit: u64,
    ) -> Result<Vec<Usage>, StoreError> {
        self.settle().await?;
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
        self.database.read(query, Usage::decode).await
    }

    pub(crate) async fn forget(&self, capabilities: &[CapabilityId]) -> Result<(), StoreError> {
        let delete = |id: &CapabilityId| {
            sql(
                "DELETE FROM usages WHERE capability_id = ?1",
                [id.as_str().into()],
            )
        };
        let deletes = capabilities.iter().map(delete).collect();
        self.database
            .transact(None, deletes, Durability::Synced)
            .await
            .map(drop)
    }
}
