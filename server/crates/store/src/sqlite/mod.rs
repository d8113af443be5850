//! SQLite, with one file for each role.

mod backup;
mod commit;
mod engine;
mod entry;
mod file;
mod log;
mod paths;
mod query;
mod reserve;
mod set;
mod wal;
mod writer;

pub use backup::BackupError;
pub(crate) use engine::Sqlite;
pub(crate) use entry::{Entry, Staged};
pub use paths::{locate, with_siblings};
pub use set::{FileError, FileSet};
