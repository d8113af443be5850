//! The write-ahead log: moving it into the database, and knowing that the two belong together.
//!
//! SQLite applies a log to whatever file lies beside it, which corrupts a backup that was copied
//! back after a crash. So each checkpoint leaves a stamp in the database file, and the log says
//! which stamps it can be applied to.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use super::query::run;
use crate::error::Fault;
use crate::migrations::FORMAT_VERSION;
use crate::statement::{Sql, sql};
use chio_types::clock::UnixMillis;

/// How long a statement waits for another process's lock.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
/// As in SQLite's own default for a checkpoint.
const MAX_LOG_BYTES: i64 = 4_000_000;

/// Advances the stamp. It rewrites the header too, so that every log carries the format version.
pub(super) fn stamp() -> Vec<Sql> {
    let micros = UnixMillis::now().0 * 1000;
    vec![
        sql!(format!("PRAGMA user_version = {FORMAT_VERSION}")),
        sql!("UPDATE log_stamp SET stamp = MAX(stamp + 1, ?1)", micros),
    ]
}

/// Returns how many pages of the log are not yet in the database, or `None` if that is busy.
fn run_checkpoint(connection: &Connection, statement: &str) -> Result<Option<i64>, Fault> {
    let read =
        |row: &rusqlite::Row| Ok((row.get(0)?, row.get::<_, i64>(1)?, row.get::<_, i64>(2)?));
    let (busy, pages, moved): (bool, _, _) =
        connection.prepare_cached(statement)?.query_one([], read)?;
    Ok((!busy).then_some(pages - moved))
}

pub(super) fn is_long(connection: &Connection) -> bool {
    let waiting = run_checkpoint(connection, "PRAGMA wal_checkpoint(NOOP)");
    let size = connection.pragma_query_value(None, "page_size", |row| row.get::<_, i64>(0));
    matches!((waiting, size), (Ok(Some(pages)), Ok(size)) if pages * size >= MAX_LOG_BYTES)
}

/// Returns whether the whole log was moved into the database. `erase` also truncates the log.
pub(super) fn checkpoint(connection: &Connection, erase: bool) -> Result<bool, Fault> {
    let sealed = transact(connection, stamp())?;
    let statement = match erase {
        true => "PRAGMA wal_checkpoint(TRUNCATE)",
        false => "PRAGMA wal_checkpoint(PASSIVE)",
    };
    // Do not wait for readers: calls would queue behind the checkpoint.
    connection.busy_timeout(Duration::ZERO)?;
    let left = run_checkpoint(connection, statement);
    connection.busy_timeout(BUSY_TIMEOUT)?;
    if left? != Some(0) {
        return Ok(false);
    }
    let seal = sql!("UPDATE log_stamp SET oldest = MAX(oldest, ?1)", sealed);
    transact(connection, stamp().into_iter().chain([seal]))?;
    Ok(true)
}

/// Returns the stamp that it leaves.
fn transact(
    connection: &Connection,
    statements: impl IntoIterator<Item = Sql>,
) -> Result<i64, Fault> {
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
    (statements.into_iter()).try_for_each(|it| run(connection, &it).map(drop))?;
    let stamp = connection.query_one("SELECT stamp FROM log_stamp", [], |row| row.get(0))?;
    transaction.commit()?;
    Ok(stamp)
}

/// Refuses a log that was written for another state of the file. It writes nothing.
pub(super) fn check_belongs(path: &Path, with_log: &Connection) -> Result<(), Fault> {
    let read = |connection: &Connection, column: &str| {
        let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        match version {
            2.. => connection.query_one(&format!("SELECT {column} FROM log_stamp"), [], |row| {
                row.get(0)
            }),
            _ => Ok(0_i64),
        }
    };
    // Read `oldest`, then the file's stamp, then the log's: another process may checkpoint meanwhile.
    let oldest = read(with_log, "oldest");
    let version = with_log.pragma_query_value(None, "user_version", |row| row.get(0));
    if let Some(newer) = version.ok().filter(|version| *version > FORMAT_VERSION) {
        return Err(Fault::Newer(newer));
    }
    let url = url::Url::from_file_path(path).map_err(|()| Fault::NotADatabase)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let alone = Connection::open_with_flags(format!("{url}?immutable=1"), flags)?;
    // After a kill in the midst of a checkpoint, the file cannot be read without its log.
    let Ok(own) = read(&alone, "stamp") else {
        return Ok(());
    };
    match (oldest, read(with_log, "stamp")) {
        (Ok(oldest), Ok(newest)) if (oldest..=newest).contains(&own) => Ok(()),
        (Err(error), _) | (_, Err(error))
            if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) =>
        {
            Err(error.into())
        }
        _ => Err(Fault::ForeignLog),
    }
}
