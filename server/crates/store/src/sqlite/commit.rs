//! The one connection that writes to a database: it commits, checkpoints and closes.
//!
//! A commit of entries alone goes to the call log. Any other is a transaction, which also *flushes*
//! the log: it moves the entries to the tables, and replaces the salt that made them valid.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::entry::{self, Entry, Latest, Staged};
use super::file::StoreFile;
use super::log::Log;
use super::query::run;
use super::wal;
use crate::error::{Fault, StoreError};
use crate::role::Role;
use crate::statement::{Row, Sql, sql};

/// A long read, such as a backup, blocks checkpoints, and retrying after every commit is costly.
const CHECKPOINT_RETRY: Duration = Duration::from_millis(100);

/// The rows of each statement.
pub(super) type Results = Vec<Vec<Row>>;

pub(super) struct Committer {
    role: Role,
    connection: Connection,
    file: Option<Arc<StoreFile>>,
    log: Option<Log>,
    /// What the log holds.
    unflushed: Vec<Entry>,
    pub latest: Arc<Mutex<Latest>>,
    /// Whether the last flush had to keep counts that the budget store lacked.
    pub has_kept_counts: bool,
    /// Whether the connection is set to sync its commits.
    synced: Option<bool>,
    is_failing: bool,
    /// How many rows had been written when the write-ahead log's length was last checked.
    rows_at_wal_check: u64,
    next_checkpoint: Instant,
}

impl Committer {
    /// Takes up what the last run left in the log.
    pub(super) fn new(
        role: Role,
        connection: Connection,
        file: Option<Arc<StoreFile>>,
    ) -> Result<Self, Fault> {
        let with_log = file.as_ref().filter(|_| role.belongs_to_one_edge());
        let log = with_log.map(|file| Log::beside(&file.path));
        let (mut unflushed, mut latest) = (Vec::new(), Latest::default());
        if let Some(log) = &log {
            let read = |row: &rusqlite::Row| Ok((row.get(0)?, row.get::<_, String>(1)?));
            let (salt, counts) = connection.query_one("SELECT * FROM log_start", [], read)?;
            let counts: Vec<_> = serde_json::from_str(&counts).map_err(|_| Fault::Unreadable)?;
            unflushed.extend(counts.into_iter().map(Entry::Counted));
            for payload in log.read(salt)? {
                let entries = postcard::from_bytes::<Vec<Entry>>(&payload);
                unflushed.extend(entries.map_err(|_| Fault::Unreadable)?);
            }
        }
        for entry in &unflushed {
            if let Entry::Counted(usage) = entry {
                latest.count(usage.clone());
            }
        }
        Ok(Self {
            role,
            connection,
            file,
            log,
            unflushed,
            latest: Arc::new(Mutex::new(latest)),
            has_kept_counts: false,
            synced: None,
            is_failing: false,
            rows_at_wal_check: 0,
            next_checkpoint: Instant::now(),
        })
    }

    pub(super) fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// Commits the entries that `stage` makes, and `writes`. It logs the start and the end of an
    /// outage, since some writes have no caller waiting for them.
    pub(super) fn commit(
        &mut self,
        stage: impl FnOnce(&mut Staged),
        writes: &[Vec<Sql>],
        synced: bool,
    ) -> Result<Vec<Results>, StoreError> {
        let committed = catch_unwind(AssertUnwindSafe(|| {
            let mut staged = Staged {
                committed: self.latest.clone(),
                ..Staged::default()
            };
            stage(&mut staged);
            self.file.iter().try_for_each(|it| it.check_writable())?;
            let results = if writes.is_empty() && !self.is_failing && self.append(&staged.entries) {
                self.unflushed.append(&mut staged.entries);
                Vec::new()
            } else {
                self.transact(&staged, writes, synced)?
            };
            self.latest.lock().advance(staged.own);
            Ok(results)
        }));
        let committed = committed.unwrap_or(Err(Fault::Panicked));
        self.roll_back();
        if let Err(Fault::LogRemoved) = committed {
            // This connection still has the removed file open: save the commits that it holds.
            let _ = (self.connection).execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        let committed = committed.map_err(|fault| fault.of(self.role));
        match &committed {
            Err(error) if !self.is_failing => tracing::error!(%error, "a store cannot be written"),
            Ok(_) if self.is_failing => {
                tracing::info!("the {} can be written again", self.role.name())
            }
            _ => {}
        }
        self.is_failing = committed.is_err();
        committed
    }

    /// Reads the tables as a flush would leave them, and writes nothing. It is for a full disk.
    pub(super) fn read_unflushed(&mut self, query: &Sql) -> Result<Vec<Row>, Fault> {
        let read = || {
            self.file
                .iter()
                .try_for_each(|it| it.check_readable().map(drop))?;
            self.connection.execute_batch("BEGIN IMMEDIATE")?;
            entry::apply(&self.connection, self.unflushed.iter())?;
            run(&self.connection, query)
        };
        let rows = read();
        self.roll_back();
        rows
    }

    pub(super) fn checkpoint_if_due(&mut self) {
        let written = self.connection.total_changes();
        if !self.is_failing && written != self.rows_at_wal_check {
            self.rows_at_wal_check = written;
            if Instant::now() >= self.next_checkpoint && wal::is_long(&self.connection) {
                self.checkpoint(false);
            }
        }
    }

    /// Empties the call log and the write-ahead log. Returns false if something stays in them.
    pub(super) fn erase_logs(&mut self) -> bool {
        // On a full disk, this makes the room for the flush.
        self.checkpoint(true);
        let is_removed = self.remove_log();
        self.checkpoint(true) && is_removed
    }

    pub(super) fn close(mut self) {
        self.remove_log();
        if let Some(Err(fault)) = self.file.map(|file| file.close(self.connection)) {
            tracing::warn!(error = %fault.of(self.role), "a store was not closed cleanly");
        }
    }

    fn remove_log(&mut self) -> bool {
        let is_due = self.has_unflushed() || self.has_kept_counts;
        let is_flushed = !is_due || self.commit(|_| {}, &[Vec::new()], true).is_ok();
        is_flushed && self.log.as_mut().is_none_or(Log::remove)
    }

    /// If the log is full or fails, a transaction takes the entries, and shows any fault of the disk.
    fn append(&mut self, entries: &[Entry]) -> bool {
        let payload = postcard::to_extend(entries, Vec::with_capacity(entries.len() << 10));
        let log = self.log.as_mut().zip(payload.ok());
        entries.is_empty() || log.is_some_and(|(log, payload)| log.append(&payload).is_ok())
    }

    /// A failure can leave the transaction open.
    fn transact(
        &mut self,
        staged: &Staged,
        writes: &[Vec<Sql>],
        synced: bool,
    ) -> Result<Vec<Results>, Fault> {
        if self.is_failing {
            // Forgets pages that were read from a damaged file.
            self.connection.release_memory()?;
        }
        let flushes = self.has_unflushed() || self.has_kept_counts || !staged.entries.is_empty();
        self.set_synced(synced || flushes)?;
        let (connection, salt, mut latest) =
            (&self.connection, rand::random::<i64>(), Latest::default());
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        if flushes {
            entry::apply(connection, self.unflushed.iter().chain(&staged.entries))?;
            latest = self.latest.lock().clone();
            latest.advance(staged.own.clone());
            let counts = serde_json::to_string(&Vec::from_iter(latest.counts.values()));
            let update = "UPDATE log_start SET salt = ?1, counts = ?2";
            let counts = counts.expect("a count is plain data");
            run(connection, &sql!(update, salt, counts))?;
        }
        let run_all = |write: &Vec<Sql>| write.iter().map(|it| run(connection, it)).collect();
        let results = writes.iter().map(run_all).collect::<Result<_, _>>()?;
        connection.prepare_cached("COMMIT")?.execute([])?;
        if flushes {
            self.unflushed.clear();
            self.has_kept_counts = !latest.counts.is_empty();
            self.log.iter_mut().for_each(|log| log.rewind(salt));
        }
        Ok(results)
    }

    fn roll_back(&self) {
        if !self.connection.is_autocommit()
            && let Err(error) = self.connection.execute_batch("ROLLBACK")
        {
            tracing::error!(%error, "a transaction was not rolled back");
        }
    }

    /// See [`wal::checkpoint`].
    fn checkpoint(&mut self, erase: bool) -> bool {
        let Some(file) = &self.file else { return true };
        let done = file
            .check_writable()
            .and_then(|()| self.set_synced(false))
            .and_then(|()| wal::checkpoint(&self.connection, erase));
        let is_moved = done.unwrap_or_else(|fault| {
            tracing::debug!(error = %fault.of(self.role), "a checkpoint failed");
            false
        });
        if !is_moved {
            self.next_checkpoint = Instant::now() + CHECKPOINT_RETRY;
        }
        is_moved
    }

    fn set_synced(&mut self, synced: bool) -> Result<(), Fault> {
        if self.synced != Some(synced) {
            let level = if synced { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.synced = Some(synced);
        }
        Ok(())
    }
}
