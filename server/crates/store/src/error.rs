//! Why a store has failed. Other crates see the message, and never a driver's error.

use std::sync::Arc;

use crate::migrations::FORMAT_VERSION;
use crate::role::Role;
use chio_types::http_client::root_cause;

/// Its message has no path and no URL, since a client may read it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {fault}", role.name())]
pub struct StoreError {
    role: Role,
    fault: Arc<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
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
    #[error(
        "its format is version {0}, and this build reads up to version {FORMAT_VERSION}; use a newer build"
    )]
    Newer(i64),
    #[error("another edge is already serving from it; give each edge files of its own")]
    InUse,
    #[error("the file is read-only")]
    ReadOnly,
    #[error("the file was removed or replaced; put it back, or restart")]
    Replaced,
    #[error("it is another database than at the start; restart the plane")]
    OtherDatabase,
    #[error("a stored value cannot be read")]
    Unreadable,
    #[error("too many writes are waiting")]
    Overloaded,
    #[error("its -wal or -shm file was removed or replaced; restart")]
    LogRemoved,
    #[error(
        "the -wal file beside it was written for another file, as when a backup is copied back after \
         a crash; remove the -wal and -shm files to go on from this file, or put the other file back"
    )]
    ForeignLog,
    #[error(
        "the -log file beside it is damaged at byte {0}; move that file away to go on without its calls"
    )]
    DamagedLog(usize),
    #[error(
        "it has existed, and is now missing or empty; restore it, or give --recreate-store {0:?} once \
         to go on without what it held"
    )]
    Lost(std::path::PathBuf),
    #[error("it could not be migrated: {0}")]
    Migration(String),
    #[error(transparent)]
    OtherStore(#[from] StoreError),
    #[error("a commit met a bug in this program; the log has more")]
    Panicked,
    #[error("the store is closed")]
    Closed,
}

impl StoreError {
    pub fn closed(role: Role) -> Self {
        Fault::Closed.of(role)
    }

    /// SQLite reports some writes to a full disk as I/O errors, so those count too.
    pub fn is_a_full_disk(&self) -> bool {
        use rusqlite::ErrorCode::{DiskFull, SystemIoFailure};
        matches!(&*self.fault, Fault::Sqlite(error) if matches!(error.sqlite_error_code(), Some(DiskFull | SystemIoFailure)))
    }
}

impl Fault {
    pub(crate) fn of(self, role: Role) -> StoreError {
        let fault = Arc::new(self);
        StoreError { role, fault }
    }

    /// Keeps the innermost cause: the outer messages say only "db error" and the like.
    pub(crate) fn postgres(error: impl std::error::Error) -> Self {
        Self::Postgres(root_cause(&error))
    }
}
