//! All SQL. The interface is whole operations: no statement, transaction or type of a database
//! driver leaves this crate. `docs/server/storage.md` has the format.

mod authority;
mod budgets;
mod configuration;
mod database;
mod error;
mod identity;
mod journal;
mod migrations;
mod postgres;
mod receipts;
mod revocations;
mod role;
mod sessions;
mod sqlite;
mod statement;
#[cfg(test)]
mod tests;
mod tools;

pub use authority::{AuthorityStore, Generation};
pub use budgets::{BudgetStore, Charge};
pub use configuration::ConfigurationStore;
pub use database::Database;
pub use error::StoreError;
pub use identity::StoreIdentity;
pub use journal::{Journal, OutboxId, PendingId, Unconfirmed};
pub use receipts::{ActivityCounter, ReceiptStore, Selection};
pub use revocations::{Registration, RevocationStore};
pub use role::Role;
pub use sessions::SessionRecords;
pub use sqlite::{BackupError, FileError, FileSet, locate, with_siblings};
pub use statement::Durability;
pub use tools::ToolStore;
