//! How often each grant was used.
//!
//! An edge with a receipt file charges a call in that file's call log, so that the charge and the
//! call's record share one sync. `settle` then copies the counts to `usages`, which has the totals.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::database::Database;
use crate::error::StoreError;
use crate::sqlite::{Entry, Sqlite, Staged};
use crate::statement::{Cell, Durability, ROWS_PER_STATEMENT, Row, Sql, placeholders, sql};
use chio_receipt::GrantUse;
use chio_types::api::trust::Usage;
use chio_types::clock::UnixSeconds;
use chio_types::ids::CapabilityId;

const OF_GRANT: &str = "WHERE capability_id = ?1 AND grant_index = ?2";

#[derive(Clone)]
pub struct BudgetStore {
    pub database: Database,
    /// The receipt file, if calls are charged there.
    journal: Option<Sqlite>,
    /// Keeps a refund from running while `settle` copies counts.
    settling: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub struct Charge {
    pub capability: CapabilityId,
    pub grant: u32,
    pub limit: Option<u32>,
    pub at: UnixSeconds,
}

impl Charge {
    pub fn now(grant: &GrantUse) -> Self {
        Self {
            capability: grant.capability.clone(),
            grant: grant.index,
            limit: grant.max_invocations,
            at: UnixSeconds::now(),
        }
    }

    fn key(&self) -> (&CapabilityId, u64) {
        (&self.capability, self.grant.into())
    }

    fn most(&self) -> u64 {
        self.limit.map_or(u64::MAX, u64::from)
    }
}

fn usage(row: &mut Row) -> Option<Usage> {
    Some(Usage {
        capability_id: row.text()?.into(),
        grant_index: row.number()?,
        invocation_count: row.number()?,
        updated_at: UnixSeconds(row.number()?),
    })
}

/// A grant's count before this charge. It runs within a commit, so no other charge can come between.
fn current(staged: &Staged, totals: &Sqlite, charge: Charge) -> Result<Usage, StoreError> {
    let grant = (charge.capability, u64::from(charge.grant));
    let invocation_count = match staged.count(&grant) {
        Some(count) => count,
        None => {
            let total = format!("SELECT invocations FROM usages {OF_GRANT}");
            let mut rows = totals.look_up_now(&sql!(total, &grant.0, grant.1))?;
            rows.first_mut().and_then(Row::number).unwrap_or(0)
        }
    };
    Ok(Usage {
        capability_id: grant.0,
        grant_index: grant.1,
        invocation_count,
        updated_at: charge.at,
    })
}

impl BudgetStore {
    /// With a `journal`, which must be an edge's receipt file, calls are charged there first.
    pub fn new(database: Database, journal: Option<Database>) -> Self {
        Self {
            database,
            journal: journal.and_then(|it| it.file().cloned()),
            settling: Arc::default(),
        }
    }

    /// Whether a call must be charged through `Journal::begin`, and not through `charge`.
    pub fn charges_in_journal(&self) -> bool {
        self.journal.is_some()
    }

    /// Counts calls in one commit. Returns each one's new count, or `None` if its grant is used up.
    pub async fn charge(&self, charges: &[Charge]) -> Result<Vec<Option<u64>>, StoreError> {
        // Rows are locked in one order, so that two batches cannot deadlock.
        let mut sorted = Vec::from_iter(charges.iter().enumerate());
        sorted.sort_by_key(|(_, charge)| charge.key());
        let runs = sorted.chunk_by(|(_, one), (_, next)| {
            (one.limit, one.at) == (next.limit, next.at) && one.key() != next.key()
        });
        let runs = Vec::from_iter(runs.flat_map(|run| run.chunks(ROWS_PER_STATEMENT)));
        let statements = runs.iter().map(|run| self.count_each(run)).collect();
        // A lazy commit survives a kill only on SQLite, so PostgreSQL always syncs.
        let durability = match charges.iter().any(|charge| charge.limit.is_some()) {
            true => Durability::Synced,
            false => self.database.choose(Durability::Lazy, Durability::Synced),
        };
        let results = self.database.transact(None, statements, durability).await?;
        let mut counts = vec![None; charges.len()];
        for (run, rows) in runs.into_iter().zip(results) {
            for usage in self.database.decode(rows, usage)? {
                let key = (&usage.capability_id, usage.grant_index);
                let charged = run.iter().find(|(_, charge)| charge.key() == key);
                let (index, _) = charged.ok_or_else(|| self.database.unreadable())?;
                counts[*index] = Some(usage.invocation_count);
            }
        }
        Ok(counts)
    }

    /// Charges different grants that share a time and a limit. Its rows are the charges that were made.
    fn count_each(&self, run: &[(usize, &Charge)]) -> Sql {
        let key = (self.database).choose("capability_id", "sha256(capability_id)");
        let text = format!(
            "INSERT INTO usages SELECT column1, column2, 1, ?1 FROM (VALUES {}) AS charged WHERE ?2 > 0
             ON CONFLICT ({key}, grant_index)
             DO UPDATE SET invocations = usages.invocations + 1, updated_at = ?1 WHERE usages.invocations < ?2
             RETURNING *",
            placeholders(3, run.len(), 2)
        );
        let grant = |(_, it): &(usize, &Charge)| [Cell::from(&it.capability), it.grant.into()];
        sql!(text, run[0].1.at, run[0].1.most()).and(run.iter().flat_map(grant))
    }

    /// Logs the charge with `begun`. If the grant is used up, it logs neither and returns false.
    pub(crate) async fn charge_in_log(
        &self,
        charge: Charge,
        begun: Entry,
    ) -> Result<bool, StoreError> {
        let (journal, totals) = self.files()?;
        // Deny calls while the totals' file is unwritable: it could not store a revocation either.
        if totals.writer().failure().is_some() {
            totals.probe().await?;
        }
        let file = totals.clone();
        let charged = journal.writer().log(move |staged| {
            if !staged.has_counted() {
                file.check_writable()?;
            }
            let most = charge.most();
            let mut usage = current(staged, &file, charge)?;
            let is_within_budget = usage.invocation_count < most;
            if is_within_budget {
                usage.invocation_count += 1;
                staged.set_count(usage);
                staged.entries.push(begun);
            }
            Ok(is_within_budget)
        });
        let charged = charged.await;
        if charged.is_err() {
            // So that health names the cause at once.
            drop(totals.probe().await);
        }
        charged
    }

    /// Takes back one charge. After a crash in the middle, the call stays charged.
    pub async fn refund(&self, charge: Charge) -> Result<(), StoreError> {
        let (capability, grant) = (charge.capability.clone(), charge.grant);
        let lower = format!(
            "UPDATE usages SET invocations = invocations - 1 {OF_GRANT} AND invocations > ?3"
        );
        let Ok((journal, totals)) = self.files() else {
            let lower = sql!(lower, &capability, grant, 0_u32);
            return self.database.write(lower).await.map(drop);
        };
        let (_settling, totals) = (self.settling.lock().await, totals.clone());
        let lowered = journal.writer().log(move |staged| {
            let mut usage = current(staged, &totals, charge)?;
            usage.invocation_count = usage.invocation_count.saturating_sub(1);
            staged.set_count(usage);
            Ok(true)
        });
        lowered.await?;
        // `settle` only ever raises a total.
        for usage in self.unsettled(Some(&capability)) {
            let lower = sql!(
                lower.clone(),
                &capability,
                usage.grant_index,
                usage.invocation_count
            );
            self.database.write(lower).await?;
        }
        Ok(())
    }

    /// Copies the log's counts to the totals. It is idempotent, so a crash loses nothing.
    pub async fn settle(&self) -> Result<(), StoreError> {
        const COPY: &str = "INSERT INTO usages VALUES (?1, ?2, ?3, ?4) ON CONFLICT
            DO UPDATE SET invocations = ?3, updated_at = ?4 WHERE invocations < ?3";
        let _settling = self.settling.lock().await;
        let copied = self.unsettled(None);
        let Some(journal) = self.journal.as_ref().filter(|_| !copied.is_empty()) else {
            return Ok(());
        };
        let copy = |it: &Usage| {
            let (id, count) = (&it.capability_id, it.invocation_count);
            sql!(COPY, id, it.grant_index, count, it.updated_at)
        };
        let copies = copied.iter().map(copy).collect();
        self.database.write_all(copies, Durability::Synced).await?;
        let counts = &mut journal.writer().latest.lock().counts;
        for usage in copied {
            let grant = (usage.capability_id.clone(), usage.grant_index);
            if counts.get(&grant) == Some(&usage) {
                counts.remove(&grant);
            }
        }
        Ok(())
    }

    fn unsettled(&self, capability: Option<&CapabilityId>) -> Vec<Usage> {
        let Some(journal) = &self.journal else {
            return Vec::new();
        };
        let is_wanted = |it: &&Usage| capability.is_none_or(|id| *id == it.capability_id);
        let latest = journal.writer().latest.lock();
        latest.counts.values().filter(is_wanted).cloned().collect()
    }

    /// The receipt file, and that of the totals.
    fn files(&self) -> Result<(&Sqlite, &Sqlite), StoreError> {
        let files = self.journal.as_ref().zip(self.database.file());
        files.ok_or_else(|| self.database.unreadable())
    }

    /// Newest first. It writes nothing, so a locked file or a full disk does not hold it up.
    pub async fn list(
        &self,
        capability: Option<&CapabilityId>,
        limit: u64,
    ) -> Result<Vec<Usage>, StoreError> {
        const ALL: &str = "ORDER BY updated_at DESC, capability_id, grant_index LIMIT ?1";
        const ONE: &str =
            "WHERE capability_id = ?1 ORDER BY +updated_at DESC, grant_index LIMIT ?2";
        let newest = match capability {
            None => sql!(format!("SELECT * FROM usages {ALL}"), limit),
            Some(id) => sql!(format!("SELECT * FROM usages {ONE}"), id, limit),
        };
        if self.journal.is_none() {
            return self.database.read(newest, usage).await;
        }
        // Read these first: a count that `settle` removes meanwhile is then among the totals.
        let mut usages = self.unsettled(capability);
        usages.extend(self.database.read(newest, usage).await?);
        let key = |it: &Usage| (it.capability_id.clone(), it.grant_index);
        usages.sort_by_key(|it| (key(it), Reverse(it.invocation_count)));
        usages.dedup_by_key(|it| key(it));
        usages.sort_by_key(|it| Reverse(it.updated_at));
        usages.truncate(limit as usize);
        Ok(usages)
    }

    pub async fn forget(&self, capabilities: &[CapabilityId]) -> Result<(), StoreError> {
        let delete = |id: &CapabilityId| sql!("DELETE FROM usages WHERE capability_id = ?1", id);
        let deletes = capabilities.iter().map(delete).collect();
        self.database.write_all(deletes, Durability::Synced).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Role;

    #[tokio::test]
    async fn a_list_holds_the_journals_counts_while_the_totals_are_locked() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name, role| Sqlite::open(&folder.path().join(name), role).unwrap();
        let journal = open("receipts", Role::Receipts);
        let totals = open("budgets", Role::Budgets).into();
        let store = BudgetStore::new(totals, Some(journal.into()));
        let charge = async |capability: &str, at| {
            let charge = Charge {
                capability: capability.into(),
                grant: 0,
                limit: None,
                at: UnixSeconds(at),
            };
            let charged = store.charge_in_log(charge, Entry::Ended { id: 0 });
            assert!(charged.await.unwrap());
        };
        for (capability, at) in [("a", 1), ("b", 2), ("d", 3)] {
            charge(capability, at).await;
        }
        store.settle().await.unwrap();
        for (capability, at) in [("c", 3), ("b", 4)] {
            charge(capability, at).await;
        }
        let other = rusqlite::Connection::open(folder.path().join("budgets")).unwrap();
        other.execute_batch("BEGIN IMMEDIATE").unwrap();

        let list = async |capability: Option<&str>, limit| {
            let rows = store.list(capability.map(Into::into).as_ref(), limit).await;
            let shown = |it: Usage| format!("{}={}", it.capability_id, it.invocation_count);
            Vec::from_iter(rows.unwrap().into_iter().map(shown))
        };
        let all = ["b=2", "c=1", "d=1", "a=1"];
        for limit in 1..=5 {
            assert_eq!(list(None, limit as u64).await, all[..limit.min(4)]);
        }
        assert_eq!(list(Some("b"), 9).await, ["b=2"]);
        assert_eq!(list(Some("a"), 9).await, ["a=1"]);
    }
}
