//! Numbered receipts, a table for each kind. It has no index to update, so a call's commit writes
//! few pages; `index` catches up in the background.

mod index;
mod prune;
mod select;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

pub(crate) use select::{Numbered, Selection};

use super::database::{Row, Sql, WriteLock, sql, term};
use super::{Database, Durability, StoreError};
use crate::receipt::{ChainHead, Checkpoint, Facet, Kind, Signed};
use crate::types::ids::{CapabilityId, ReceiptId};
use crate::types::keys::{PublicKey, SecretKey};

#[derive(Clone)]
pub(crate) struct ReceiptStore {
    pub database: Database,
    /// For each kind, how many this process has added since it last indexed.
    added: Arc<[AtomicU64; Kind::ALL.len()]>,
}

/// The end of one kind's table, at one moment.
#[derive(Default)]
pub(crate) struct TableEnd {
    /// The newest receipt's id and its number in this store. Once all are pruned, the id is empty.
    pub newest: Option<(ReceiptId, u64)>,
    /// At a plane, the last receipt of each edge's chain.
    pub edges: Vec<ChainHead>,
}

/// How far one kind's table was indexed, and pruned.
pub(crate) struct Marks {
    indexed: u64,
    pub pruned: u64,
    /// Signed. It is empty until the first prune.
    pub checkpoint: String,
}

fn column(facet: Facet) -> &'static str {
    match facet {
        Facet::RequestId => "request_id",
        Facet::ParentRequestId => "parent_request_id",
        Facet::CapabilityId => "capability_id",
        Facet::SessionId => "session_id",
        Facet::Principal => "principal",
        Facet::ToolName => "tool_name",
        Facet::Decision => "decision",
        Facet::TerminalState => "terminal_state",
        Facet::OperationKind => "operation_kind",
        Facet::ToolServer => "tool_server",
    }
}

fn insert_text(kind: Kind, number: &str) -> String {
    let values = Vec::from_iter((1..=kind.facets().len() + 3).map(|index| format!("?{index}")));
    format!(
        "INSERT INTO {}_receipts VALUES ({number}, {})",
        kind.name(),
        values.join(", ")
    )
}

fn with_receipt(text: &'static str, receipt: &Signed) -> Sql {
    let mut insert = sql(text, [receipt.timestamp.0.into()]);
    insert
        .parameters
        .extend(receipt.facets.iter().map(|value| term(value)));
    insert
        .parameters
        .extend([term(receipt.id.as_str()), receipt.text.as_str().into()]);
    insert
}

/// On an edge, a receipt's number is its place in the chain.
pub(super) fn insert_own(receipt: &Signed) -> Sql {
    static TEXTS: LazyLock<[String; 4]> = LazyLock::new(|| {
        Kind::ALL.map(|kind| insert_text(kind, &format!("?{}", kind.facets().len() + 4)))
    });
    let mut insert = with_receipt(&TEXTS[receipt.kind as usize], receipt);
    insert
        .parameters
        .push(receipt.chain_number.unwrap_or(0).into());
    insert
}

/// A plane numbers receipts as they arrive, and never uses the number of a pruned one again.
fn insert_once(receipt: &Signed) -> Sql {
    static TEXTS: LazyLock<[String; 4]> = LazyLock::new(|| {
        Kind::ALL.map(|kind| {
            let name = kind.name();
            let next = format!(
                "(SELECT MAX(number) + 1 FROM (SELECT MAX(number) AS number FROM {name}_receipts
                  UNION ALL SELECT indexed FROM receipt_marks WHERE kind = '{name}') AS used)"
            );
            insert_text(kind, &next) + " ON CONFLICT (id) DO NOTHING"
        })
    });
    with_receipt(&TEXTS[receipt.kind as usize], receipt)
}

/// Notes a chained receipt as its signer's last, unless a later one is known.
pub(super) fn advance_head(receipt: &Signed) -> Option<Sql> {
    let upsert = "INSERT INTO chain_heads VALUES (?1, ?2, ?3, ?4) ON CONFLICT (kind, signer)
        DO UPDATE SET number = ?3, id = ?4 WHERE chain_heads.number < ?3";
    let (kind, signer) = (
        receipt.kind.name().into(),
        receipt.signer.to_string().into(),
    );
    Some(sql(
        upsert,
        [
            kind,
            signer,
            receipt.chain_number?.into(),
            receipt.id.as_str().into(),
        ],
    ))
}

pub(super) fn chain_head(row: &mut Row) -> Option<ChainHead> {
    Some(ChainHead {
        id: row.text()?.into(),
        number: row.number()?,
        signer: row.text()?.parse().ok()?,
    })
}

/// The key that a database signs with. One that has none takes `fresh`.
pub(super) async fn signing_key(
    database: &Database,
    fresh: SecretKey,
) -> Result<SecretKey, StoreError> {
    let insert = "INSERT INTO signer VALUES (1, ?1) ON CONFLICT DO NOTHING";
    database
        .write(
            sql(insert, [fresh.expose_seed().into()]),
            Durability::Synced,
        )
        .await?;
    let key = |row: &mut Row| row.text()?.parse().ok();
    database
        .read_one(sql("SELECT seed FROM signer", []), key)
        .await
}

impl ReceiptStore {
    pub(crate) fn new(database: Database) -> Self {
        // The last run may have left some.
        let added = Arc::new(Kind::ALL.map(|_| AtomicU64::new(index::MIN_STEP)));
        Self { database, added }
    }

    pub(crate) async fn signing_key(&self) -> Result<SecretKey, StoreError> {
        signing_key(&self.database, SecretKey::generate()).await
    }

    pub(super) fn note_added(&self, kind: Kind, count: u64) {
        self.added[kind as usize].fetch_add(count, Relaxed);
    }

    pub(crate) async fn marks(&self, kind: Kind) -> Result<Marks, StoreError> {
        let query = "SELECT indexed, pruned, checkpoint FROM receipt_marks WHERE kind = ?1";
        let marks = |row: &mut Row| {
            Some(Marks {
                indexed: row.number()?,
                pruned: row.number()?,
                checkpoint: row.text()?,
            })
        };
        self.database
            .read_one(sql(query, [kind.name().into()]), marks)
            .await
    }

    /// In one statement, so that no edge's head is older or newer than the table's end.
    pub(crate) async fn end(&self, kind: Kind) -> Result<TableEnd, StoreError> {
        let query = format!(
            "SELECT id, number, signer FROM chain_heads WHERE kind = ?1
             UNION ALL SELECT ?2, pruned, ?2 FROM receipt_marks WHERE kind = ?1 AND pruned > 0
             UNION ALL SELECT id, number, ?2 FROM (
                SELECT id, number FROM {}_receipts ORDER BY number DESC LIMIT 1) AS newest
             ORDER BY 3, 2",
            kind.name()
        );
        let row = |row: &mut Row| Some((ReceiptId::from(row.text()?), row.number()?, row.text()?));
        let mut end = TableEnd::default();
        for (id, number, signer) in self
            .database
            .read(sql(query, [kind.name().into(), "".into()]), row)
            .await?
        {
            match signer.parse() {
                Ok(signer) => end.edges.push(ChainHead { id, number, signer }),
                Err(_) => end.newest = Some((id, number)),
            }
        }
        Ok(end)
    }

    /// Where an edge's own chain goes on from, also when all of it was pruned.
    pub(super) async fn own_head(
        &self,
        kind: Kind,
        signer: PublicKey,
    ) -> Result<Option<ChainHead>, StoreError> {
        match self.end(kind).await?.newest {
            Some((id, _)) if id.as_str().is_empty() => {
                let checkpoint = Checkpoint::read(&self.marks(kind).await?.checkpoint);
                let head = checkpoint.and_then(|mut checkpoint| checkpoint.chains.pop());
                head.map(Some).ok_or_else(|| self.database.unreadable())
            }
            newest => Ok(newest.map(|(id, number)| ChainHead { id, number, signer })),
        }
    }

    /// For a plane: keeps receipts that edges signed, in order, and each once however often it comes.
    pub(crate) async fn accept(&self, mut receipts: Vec<Signed>) -> Result<(), StoreError> {
        for kind in Kind::ALL {
            self.drop_pruned(kind, &mut receipts).await?;
        }
        let mut statements = Vec::from_iter(receipts.iter().map(insert_once));
        let mut chains = Vec::new();
        for receipt in receipts.iter().rev() {
            self.note_added(receipt.kind, 1);
            if !chains.contains(&(receipt.kind, receipt.signer)) {
                chains.push((receipt.kind, receipt.signer));
                statements.extend(advance_head(receipt));
            }
        }
        self.database
            .transact(Some(WriteLock::Receipts), statements, Durability::Synced)
            .await
            .map(drop)
    }

    /// For a plane: keeps a capability, so that the scope behind a receipt can be looked up.
    pub(crate) async fn keep_capability(
        &self,
        id: &CapabilityId,
        json: String,
    ) -> Result<(), StoreError> {
        let insert = sql(
            "INSERT INTO lineage VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            [term(id.as_str()), json.into()],
        );
        self.database
            .write(insert, Durability::Synced)
            .await
            .map(drop)
    }

    pub(crate) async fn forget_capabilities(&self, ids: &[CapabilityId]) -> Result<(), StoreError> {
        let delete = |id: &CapabilityId| {
            sql(
                "DELETE FROM lineage WHERE capability_id = ?1",
                [term(id.as_str())],
            )
        };
        self.database
            .transact(None, ids.iter().map(delete).collect(), Durability::Lazy)
            .await
            .map(drop)
    }
}
