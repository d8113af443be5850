//! What calls write. It goes to the call log at once, and to the tables in large batches.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::query::run;
use crate::error::Fault;
use crate::statement::{Cell, Sql, sql};
use chio_receipt::{ChainHead, Kind};
use chio_types::api::trust::Usage;
use chio_types::ids::CapabilityId;

/// The order of its variants and fields is part of the stored format.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    Begun { id: i64, record: String },
    Ended { id: i64 },
    Counted(Usage),
    Statement(Sql),
}

/// What the next entries build on.
#[derive(Clone, Default)]
pub(crate) struct Latest {
    pub heads: [Option<ChainHead>; Kind::ALL.len()],
    /// By capability and grant: the counts that the budget store may lack.
    pub counts: HashMap<(CapabilityId, u64), Usage>,
}

impl Latest {
    pub(super) fn count(&mut self, usage: Usage) {
        let grant = (usage.capability_id.clone(), usage.grant_index);
        self.counts.insert(grant, usage);
    }

    pub(super) fn advance(&mut self, later: Self) {
        for (head, later) in self.heads.iter_mut().zip(later.heads) {
            *head = later.or(head.take());
        }
        self.counts.extend(later.counts);
    }
}

/// The entries of one commit. If it fails they are dropped, and no head or count has moved.
#[derive(Default)]
pub(crate) struct Staged {
    pub(super) committed: Arc<Mutex<Latest>>,
    pub(super) own: Latest,
    pub entries: Vec<Entry>,
}

impl Staged {
    pub(crate) fn head(&self, kind: Kind) -> Option<ChainHead> {
        let own = self.own.heads[kind as usize].clone();
        own.or_else(|| self.committed.lock().heads[kind as usize].clone())
    }

    pub(crate) fn set_head(&mut self, kind: Kind, head: Option<ChainHead>) {
        self.own.heads[kind as usize] = head;
    }

    pub(crate) fn has_counted(&self) -> bool {
        !self.own.counts.is_empty()
    }

    pub(crate) fn count(&self, grant: &(CapabilityId, u64)) -> Option<u64> {
        let within = |latest: &Latest| Some(latest.counts.get(grant)?.invocation_count);
        within(&self.own).or_else(|| within(&self.committed.lock()))
    }

    pub(crate) fn set_count(&mut self, usage: Usage) {
        self.own.count(usage.clone());
        self.entries.push(Entry::Counted(usage));
    }
}

/// A call that both begins and ends among `entries` never gets a pending row.
pub(super) fn apply<'a>(
    connection: &Connection,
    entries: impl Iterator<Item = &'a Entry>,
) -> Result<(), Fault> {
    let (mut pending, mut ended) = (BTreeMap::new(), Vec::new());
    for entry in entries {
        match entry {
            Entry::Begun { id, record } => drop(pending.insert(*id, record.as_str())),
            Entry::Ended { id } => {
                pending.remove(id);
                ended.push(*id);
            }
            Entry::Counted(_) => {}
            Entry::Statement(statement) => drop(run(connection, statement)?),
        }
    }
    let delete = "DELETE FROM pending_calls WHERE id IN (SELECT value FROM json_each(?1))";
    run(connection, &sql!(delete, Cell::Integers(ended)))?;
    for (id, record) in pending {
        let insert = sql!("REPLACE INTO pending_calls VALUES (?1, ?2)", id, record);
        run(connection, &insert)?;
    }
    Ok(())
}
