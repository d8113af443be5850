//! What an edge writes for a call: its record before the call goes out, and a receipt after.
//! Receipts go to the tables of the receipt file, or wait for a plane in the session file's outbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::budgets::{BudgetStore, Charge};
use crate::database::Database;
use crate::error::StoreError;
use crate::receipts::{self, ReceiptStore};
use crate::sessions::SessionRecords;
use crate::sqlite::{Entry, Sqlite, Staged};
use crate::statement::{Cell, Durability, Row, sql};
use chio_receipt::{CallRecord, ChainHead, Draft, Kind};
use chio_types::keys::SecretKey;

const SKIPPED: &str = "skipped numbers";
const HEADS: &str = "SELECT id, number, signer FROM chain_heads WHERE kind = ?1";
const TO_OUTBOX: &str = "INSERT INTO outbox VALUES (NULL, ?1, ?2)";
const PENDING_PAGE: u64 = 64;
const OUTBOX_PAGE: u64 = chio_types::api::plane::MAX_BATCH as u64;

pub struct Journal {
    file: Sqlite,
    key: Arc<SecretKey>,
    /// For each kind, the last receipt under each earlier key.
    ended: Vec<Vec<ChainHead>>,
    /// How many receipt numbers were skipped after a restore.
    skipped: u64,
    next_pending: AtomicI64,
    /// For each kind, the head that the queued receipts will leave if no commit fails.
    expected_heads: [Arc<Mutex<Option<ChainHead>>>; Kind::ALL.len()],
    /// Absent in the session file, whose receipts go to the outbox.
    tables: Option<ReceiptStore>,
}

#[derive(Clone, Copy, Debug)]
pub struct PendingId(i64);

/// A receipt's place in the outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OutboxId(u64);

/// A signed receipt that the plane may not have yet.
pub struct Unconfirmed {
    pub id: OutboxId,
    pub kind: Kind,
    pub text: String,
}

impl Journal {
    /// A journal whose receipts go to `tables`. If that has no signing key yet, it takes `fresh_key`.
    pub async fn local(tables: ReceiptStore, fresh_key: SecretKey) -> Result<Self, StoreError> {
        let file = tables.database.file().cloned();
        let file = file.ok_or_else(|| tables.database.unreadable())?;
        Self::open(file, Some(tables), fresh_key).await
    }

    /// Like `local`, for a journal whose receipts wait for a plane.
    pub async fn outbox(file: SessionRecords, fresh_key: SecretKey) -> Result<Self, StoreError> {
        Self::open(file.0, None, fresh_key).await
    }

    async fn open(
        file: Sqlite,
        tables: Option<ReceiptStore>,
        fresh_key: SecretKey,
    ) -> Result<Self, StoreError> {
        let database = Database::from(file.clone());
        let key = receipts::signing_key(&database, fresh_key).await?;
        let last_pending = sql!("SELECT COALESCE(MAX(id), 0) FROM pending_calls");
        let last_pending = database.read_one(last_pending, Row::integer).await?;
        let skipped = file.setting(SKIPPED).await?;
        let skipped = skipped.map_or(Ok(0), |text| text.parse());
        let skipped = skipped.map_err(|_| database.unreadable())?;
        let mut ended = Vec::new();
        for kind in Kind::ALL {
            let mut heads = match &tables {
                Some(tables) => tables.own_heads(kind, key.public(), skipped).await?,
                None => database.read(sql!(HEADS, kind), chain_head).await?,
            };
            let own = heads.extract_if(.., |it| it.signer == key.public()).last();
            file.writer().latest.lock().heads[kind as usize] = own;
            ended.push(heads);
        }
        Ok(Self {
            file,
            key: Arc::new(key),
            ended,
            skipped,
            next_pending: AtomicI64::new(last_pending + 1),
            expected_heads: Default::default(),
            tables,
        })
    }

    /// Ends every chain where it stands, and begins new ones under `key`.
    pub async fn with_new_key(self, key: SecretKey, is_restored: bool) -> Result<Self, StoreError> {
        let mut statements = Vec::new();
        for kind in Kind::ALL {
            if let Some(ChainHead { id, number, signer }) = self.head(kind) {
                let end = "REPLACE INTO chain_heads VALUES (?1, ?2, ?3, ?4)";
                statements.push(sql!(end, kind, signer, number, &id));
            }
        }
        statements.push(sql!("UPDATE signer SET seed = ?1", key.expose_seed()));
        if is_restored {
            let skip = "REPLACE INTO settings VALUES (?1, ?2)";
            let count = receipts::number_after_a_restore().to_string();
            statements.push(sql!(skip, SKIPPED, count));
        }
        self.file
            .writer()
            .write(statements, Durability::Synced)
            .await?;
        Self::open(self.file, self.tables, key).await
    }

    pub fn ended_chains(&self, kind: Kind) -> &[ChainHead] {
        &self.ended[kind as usize]
    }

    /// A receipt's number in its table is this offset plus its number in the current chain.
    pub fn numbers_before_chain(&self, kind: Kind) -> u64 {
        let ended = self.ended_chains(kind).iter().map(|head| head.number);
        self.skipped + ended.sum::<u64>()
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.path().is_some()
    }

    pub fn key(&self) -> &SecretKey {
        &self.key
    }

    pub fn head(&self, kind: Kind) -> Option<ChainHead> {
        self.file.writer().latest.lock().heads[kind as usize].clone()
    }

    pub fn fresh_id(&self) -> PendingId {
        PendingId(self.next_pending.fetch_add(1, Relaxed))
    }

    /// Once this returns, the call gets a receipt even after a power cut. `charge` is made in the
    /// same commit; if its grant is used up, nothing is written and this returns false.
    pub async fn begin(
        &self,
        PendingId(id): PendingId,
        call: &CallRecord,
        charge: Option<(&BudgetStore, Charge)>,
    ) -> Result<bool, StoreError> {
        let record = serde_json::to_string(call).expect("a call record is plain data");
        let begun = Entry::Begun { id, record };
        if let Some((budgets, charge)) = charge {
            return budgets.charge_in_log(charge, begun).await;
        }
        let begin = |staged: &mut Staged| {
            staged.entries.push(begun);
            Ok(true)
        };
        self.file.writer().log(begin).await
    }

    /// A page of the oldest calls that were begun and have no receipt.
    pub async fn pending(&self) -> Result<Vec<(PendingId, CallRecord)>, StoreError> {
        let query = "SELECT id, record FROM pending_calls ORDER BY id LIMIT ?1";
        let call = |row: &mut Row| {
            let id = PendingId(row.integer()?);
            Some((id, serde_json::from_str(&row.text()?).ok()?))
        };
        self.database().read(sql!(query, PENDING_PAGE), call).await
    }

    /// Adds a receipt to its chain, and ends the pending call that it is for. It is signed here,
    /// while the writer waits for the disk, and again by the writer if its chain has another head.
    pub async fn append(
        &self,
        draft: Arc<Draft>,
        pending: Option<PendingId>,
    ) -> Result<(), StoreError> {
        let (kind, key, is_outbox) = (draft.kind(), self.key.clone(), self.tables.is_none());
        let (earlier, expected) = (
            self.numbers_before_chain(kind),
            &self.expected_heads[kind as usize],
        );
        let logged = {
            let (mut last, expected) = (expected.lock(), expected.clone());
            let mut receipt = draft.sign_after(last.as_ref(), &key);
            let assumed = std::mem::replace(&mut *last, receipt.head());
            self.file.writer().log(move |staged| {
                if let head = staged.head(kind)
                    && head != assumed
                {
                    receipt = draft.sign_after(head.as_ref(), &key);
                    *expected.lock() = receipt.head();
                }
                staged.set_head(kind, receipt.head());
                let entries = &mut staged.entries;
                entries.extend(pending.map(|PendingId(id)| Entry::Ended { id }));
                entries.push(Entry::Statement(match is_outbox {
                    false => receipts::insert_own(&receipt, earlier),
                    // The outbox stores a kind as its index in `Kind::ALL`.
                    true => sql!(TO_OUTBOX, kind as u64, receipt.text.as_str()),
                }));
                let head = is_outbox.then(|| receipts::advance_head(&receipt));
                entries.extend(head.flatten().map(Entry::Statement));
                Ok(true)
            })
        };
        logged.await?;
        self.tables.iter().for_each(|it| it.note_added(kind));
        Ok(())
    }

    /// The next page of the outbox: up to `max_bytes`, but at least one receipt if there is any.
    /// It comes with whether the page is full.
    pub async fn unconfirmed(
        &self,
        after: OutboxId,
        max_bytes: usize,
    ) -> Result<(Vec<Unconfirmed>, bool), StoreError> {
        let query = "SELECT * FROM outbox WHERE id > ?1 ORDER BY id LIMIT ?2";
        let rows = self.file.read(sql!(query, after.0, OUTBOX_PAGE)).await?;
        let unconfirmed = |row: &mut Row| {
            Some(Unconfirmed {
                id: OutboxId(row.number()?),
                kind: *Kind::ALL.get(row.number()? as usize)?,
                text: row.text()?,
            })
        };
        let mut receipts = self.database().decode(rows, unconfirmed)?;
        let mut bytes = 0;
        let fitting = receipts.iter().take_while(|receipt| {
            bytes += receipt.text.len();
            bytes <= max_bytes
        });
        let count = fitting.count().max(1);
        let is_full = count < receipts.len() || count as u64 == OUTBOX_PAGE;
        receipts.truncate(count);
        Ok((receipts, is_full))
    }

    /// The place of the newest receipt in the outbox.
    pub async fn last_unconfirmed(&self) -> Result<OutboxId, StoreError> {
        let query = sql!("SELECT COALESCE(MAX(id), 0) FROM outbox");
        let last = self.database().read_one(query, Row::number).await;
        last.map(OutboxId)
    }

    /// Removes receipts from the outbox, without waiting: after a failure they are just sent again.
    pub fn confirm(&self, receipts: &[Unconfirmed]) {
        let ids = Cell::Integers(receipts.iter().map(|receipt| receipt.id.0 as i64).collect());
        let delete = "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?1))";
        let delete = vec![sql!(delete, ids)];
        drop(self.file.writer().write(delete, Durability::Lazy));
    }

    /// Erases the confirmed receipts from the logs too. Returns false if a reader prevents that.
    pub async fn erase_confirmed(&self) -> bool {
        let writer = self.file.writer();
        writer.write(Vec::new(), Durability::Lazy).await.is_ok() && writer.erase_logs().await
    }

    fn database(&self) -> Database {
        self.file.clone().into()
    }
}

fn chain_head(row: &mut Row) -> Option<ChainHead> {
    Some(ChainHead {
        id: row.text()?.into(),
        number: row.number()?,
        signer: row.parsed()?,
    })
}
