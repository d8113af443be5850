//! All SQL. It offers whole operations, never a transaction; `docs/storage.md` has the format.

mod authority;
mod budgets;
mod database;
mod journal;
mod postgres;
mod receipts;
mod revocations;
mod schema;
mod sessions;
mod sqlite;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use authority::{AuthorityStore, Generation};
pub use budgets::{BudgetStore, Usage};
pub use database::Database;
pub use journal::{Journal, PendingId, Unsent};
pub use postgres::Postgres;
pub use receipts::{Head, Numbered, Order, ReceiptStore, Selection};
pub use revocations::{Block, Holding, Revocation, RevocationStore};
pub use schema::Role;
pub use sessions::SessionRecords;
pub use sqlite::{Sqlite, locate, with_siblings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power cut.
    Synced,
    /// Survives the death of the process.
    Lazy,
}

/// It names no path and no URL, since a client may read it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{store}: {fault}")]
pub struct StoreError {
    store: &'static str,
    fault: Arc<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("sqlite error: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("postgres error: {0}")]
    Postgres(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("sqlite error: file is not a database")]
    NotADatabase,
    #[error("it is another program's database (those of Chio 0.1.2 are not read); name a new file")]
    Foreign,
    #[error("it is another kind of store: {0}")]
    OtherRole(&'static str),
    #[error("its format is version {0}, and this build reads version {current}; use a newer build", current = schema::VERSION)]
    Newer(i64),
    #[error("another edge is already serving from it; give each edge files of its own")]
    InUse,
    #[error("the file is read-only")]
    ReadOnly,
    #[error("the file was removed or replaced; put it back, or restart")]
    Replaced,
    #[error("a stored value cannot be read")]
    Unreadable,
    #[error("too many writes are waiting")]
    Overloaded,
    #[error("{0} receipts are already waiting for the control plane")]
    OutboxFull(i64),
    #[error("the store is closed")]
    Closed,
}

impl Fault {
    fn of(self, role: Role) -> StoreError {
        StoreError {
            store: role.name(),
            fault: Arc::new(self),
        }
    }
}
