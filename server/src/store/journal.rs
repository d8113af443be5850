//! What an edge writes on the way of a call: the call before it goes out, and its receipt after.
//! In the receipt file, receipts join their chain. In the session file, they wait for the plane.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rusqlite::Connection;

use super::database::{Row, sql};
use super::receipts::{Table, head};
use super::sqlite::run;
use super::{Database, Durability, Fault, Sqlite, StoreError};
use crate::receipt::{CallRecord, Draft, Kind, Link};
use crate::types::clock::UnixSeconds;
use crate::types::keys::{PublicKey, SecretKey};

const MAX_UNSENT: i64 = 100_000;
const PAGE: u64 = 64;

pub struct Journal {
    file: Sqlite,
    key: Arc<SecretKey>,
    next_pending: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub struct PendingId(u64);

/// A signed receipt that the plane may not have yet.
pub struct Unsent {
    pub id: u64,
    pub kind: Kind,
    pub text: String,
}

impl Journal {
    /// Makes the signing key, unless the file has one.
    pub async fn open(file: Sqlite) -> Result<Self, StoreError> {
        let opened = file.write(Durability::Synced, |connection| {
            let fresh = [SecretKey::generate().expose_seed().into()];
            run(
                connection,
                &sql(
                    "INSERT INTO signer VALUES (1, ?1) ON CONFLICT DO NOTHING",
                    fresh,
                ),
            )?;
            let state = sql(
                "SELECT seed, (SELECT COALESCE(MAX(id), 0) FROM pending_calls) FROM signer",
                [],
            );
            let decode = |mut row: Row| Some((row.text()?.parse().ok()?, row.number()?));
            run(connection, &state)?
                .pop()
                .and_then(decode)
                .ok_or(Fault::Unreadable)
        });
        let (key, last_pending) = opened.await?;
        Ok(Self {
            file,
            key: Arc::new(key),
            next_pending: AtomicU64::new(last_pending + 1),
        })
    }

    pub fn signer(&self) -> PublicKey {
        self.key.public()
    }

    /// Once this returns, the call gets a receipt even if the edge is killed.
    pub async fn begin(&self, call: &CallRecord) -> Result<PendingId, StoreError> {
        let id = self.next_pending.fetch_add(1, Relaxed);
        let record = serde_json::to_string(call).expect("a call record is plain data");
        let insert = sql(
            "INSERT INTO pending_calls VALUES (?1, ?2)",
            [id.into(), record.into()],
        );
        self.file.write_all(vec![insert], Durability::Lazy).await?;
        Ok(PendingId(id))
    }

    /// The oldest few calls that were begun and have no receipt.
    pub async fn pending(&self) -> Result<Vec<(PendingId, CallRecord)>, StoreError> {
        let query = sql(
            "SELECT id, record FROM pending_calls ORDER BY id LIMIT ?1",
            [PAGE.into()],
        );
        let call = |row: &mut Row| {
            Some((
                PendingId(row.number()?),
                serde_json::from_str(&row.text()?).ok()?,
            ))
        };
        self.database().read(query, call).await
    }

    /// Numbers, chains, signs and inserts a receipt. The head is read inside the transaction,
    /// so a failed commit leaves no gap.
    pub async fn chain(
        &self,
        draft: Arc<Draft>,
        settles: Option<PendingId>,
    ) -> Result<(), StoreError> {
        let key = self.key.clone();
        let append = move |connection: &Connection| {
            let table = Table::of(draft.kind());
            let link = match run(connection, &table.head())?.first_mut() {
                None => Link {
                    number: 1,
                    previous: None,
                },
                Some(row) => {
                    let head = head(row).ok_or(Fault::Unreadable)?;
                    Link {
                        number: head.number + 1,
                        previous: Some(head.id),
                    }
                }
            };
            let receipt = draft.sign(&key, Some(&link), UnixSeconds::now());
            run(connection, &table.insert(link.number, receipt))?;
            for statement in table.catch_up(link.number).unwrap_or_default() {
                run(connection, &statement)?;
            }
            settle(connection, settles)
        };
        self.file.write(Durability::Synced, append).await
    }

    /// Signs a receipt and keeps it until `sent`. That of a pending call always has room.
    pub async fn post(
        &self,
        draft: &Draft,
        settles: Option<PendingId>,
    ) -> Result<Unsent, StoreError> {
        let receipt = draft.sign(&self.key, None, UnixSeconds::now());
        let is_child = u64::from(receipt.kind == Kind::Child);
        let insert = sql(
            "INSERT INTO outbox VALUES (NULL, ?1, ?2)",
            [is_child.into(), receipt.text.as_str().into()],
        );
        let posted = self.file.write(Durability::Synced, move |connection| {
            if settles.is_none() && count_unsent(connection)? >= MAX_UNSENT {
                return Ok(None);
            }
            run(connection, &insert)?;
            settle(connection, settles)?;
            Ok(Some(connection.last_insert_rowid().unsigned_abs()))
        });
        let id = posted
            .await?
            .ok_or_else(|| Fault::OutboxFull(MAX_UNSENT).of(self.file.role()))?;
        Ok(Unsent {
            id,
            kind: receipt.kind,
            text: receipt.text,
        })
    }

    /// Nothing waits for this: if it is lost, the receipt is only sent once more.
    pub fn sent(&self, id: u64) {
        let delete = sql("DELETE FROM outbox WHERE id = ?1", [id.into()]);
        drop(self.file.write_all(vec![delete], Durability::Lazy));
    }

    /// The oldest few after `after`.
    pub async fn unsent(&self, after: u64) -> Result<Vec<Unsent>, StoreError> {
        let query = sql(
            "SELECT * FROM outbox WHERE id > ?1 ORDER BY id LIMIT ?2",
            [after.into(), PAGE.into()],
        );
        let unsent = |row: &mut Row| {
            let (id, is_child) = (row.number()?, row.number()? == 1);
            let kind = if is_child { Kind::Child } else { Kind::Tool };
            Some(Unsent {
                id,
                kind,
                text: row.text()?,
            })
        };
        self.database().read(query, unsent).await
    }

    /// Whether a session file holds calls or receipts from a run that forwarded.
    pub async fn owes_a_plane(sessions: &Sqlite) -> Result<bool, StoreError> {
        let any = sql(
            "SELECT id FROM outbox UNION ALL SELECT id FROM pending_calls LIMIT 1",
            [],
        );
        Ok(!sessions.look_up(any).await?.is_empty())
    }

    fn database(&self) -> Database {
        Database::Sqlite(self.file.clone())
    }
}

fn settle(connection: &Connection, pending: Option<PendingId>) -> Result<(), Fault> {
    if let Some(PendingId(id)) = pending {
        run(
            connection,
            &sql("DELETE FROM pending_calls WHERE id = ?1", [id.into()]),
        )?;
    }
    Ok(())
}

fn count_unsent(connection: &Connection) -> Result<i64, Fault> {
    let mut count = connection.prepare_cached("SELECT COUNT(*) FROM outbox")?;
    Ok(count.query_one([], |row| row.get(0))?)
}
