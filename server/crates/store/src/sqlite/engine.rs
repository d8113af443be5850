//! One open database: its single writer, and readers that never wait for the writer.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Semaphore;

use super::commit::Committer;
use super::file::{Opening, StoreFile};
use super::query::run;
use super::wal;
use super::writer::Writer;
use crate::error::{Fault, StoreError};
use crate::migrations;
use crate::role::Role;
use crate::statement::{Durability, Row, Sql, sql};

const MAX_SLOW_READS: usize = 2;

#[derive(Clone)]
pub(crate) struct Sqlite(Arc<Shared>);

struct Shared {
    role: Role,
    /// Idle connections. They are declared first so that the writer's is the last to close.
    readers: Mutex<Vec<Connection>>,
    slow_reads: Arc<Semaphore>,
    writer: Writer,
    file: Option<Arc<StoreFile>>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path, role: Role) -> Result<Self, Fault> {
        let opening = StoreFile::open(path, role)?;
        opening.commit()?;
        Self::finish(opening, role)
    }

    pub(super) fn finish(opening: Opening, role: Role) -> Result<Self, Fault> {
        let (file, connection) = opening.finish()?;
        Self::start(role, connection, Some(Arc::new(file)))
    }

    pub(crate) fn in_memory(role: Role) -> Result<Self, StoreError> {
        let open = || {
            let connection = Connection::open_in_memory()?;
            connection.execute_batch(&migrations::for_sqlite(role, 0))?;
            Self::start(role, connection, None)
        };
        open().map_err(|fault: Fault| fault.of(role))
    }

    fn start(
        role: Role,
        connection: Connection,
        file: Option<Arc<StoreFile>>,
    ) -> Result<Self, Fault> {
        Ok(Self(Arc::new(Shared {
            role,
            readers: Mutex::default(),
            slow_reads: Arc::new(Semaphore::new(MAX_SLOW_READS)),
            writer: Writer::start(role, Committer::new(role, connection, file.clone())?)?,
            file,
        })))
    }

    pub(crate) async fn close(&self) {
        let shared = self.0.clone();
        let closed = tokio::task::spawn_blocking(move || {
            shared.readers.lock().clear();
            shared.writer.stop();
        });
        if let Err(error) = closed.await {
            tracing::error!(%error, "the {} was not closed", self.role().name());
        }
    }

    pub(crate) fn role(&self) -> Role {
        self.0.role
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.0.file.as_ref().map(|file| file.path.as_path())
    }

    pub(crate) fn writer(&self) -> &Writer {
        &self.0.writer
    }

    pub(crate) async fn setting(&self, name: &str) -> Result<Option<String>, StoreError> {
        let query = sql!("SELECT value FROM settings WHERE name = ?1", name);
        Ok(self.look_up(query).await?.first_mut().and_then(Row::text))
    }

    /// `None` removes the setting.
    pub(crate) async fn set_setting(
        &self,
        name: &str,
        value: Option<&str>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        let statement = match value {
            Some(value) => sql!("REPLACE INTO settings VALUES (?1, ?2)", name, value),
            None => sql!("DELETE FROM settings WHERE name = ?1", name),
        };
        self.writer()
            .write(vec![statement], durability)
            .await
            .map(drop)
    }

    /// Fails if the file could not take a commit. It costs a few system calls.
    pub(crate) fn check_writable(&self) -> Result<(), StoreError> {
        let checked = self.0.file.iter().try_for_each(|it| it.check_writable());
        checked.map_err(|fault| fault.of(self.role()))
    }

    /// Flushes the call log. It also tries a write if the file looks unwritable or the last commit
    /// failed, so that an idle edge notices a failure and a recovery.
    pub(crate) async fn probe(&self) -> Result<(), StoreError> {
        let writer = self.writer();
        if writer.is_behind() || writer.failure().is_some() || self.check_writable().is_err() {
            writer.write(wal::stamp(), Durability::Lazy).await?;
        }
        Ok(())
    }

    /// Writes a consistent snapshot to a new file, without blocking the writer.
    pub(super) async fn copy_to(&self, target: &Path) -> Result<(), StoreError> {
        self.writer().flush().await?;
        let (file, target) = (self.0.file.clone(), target.to_owned());
        let copy = tokio::task::spawn_blocking(move || {
            let file = file.ok_or(Fault::Closed)?;
            file.check_readable()?;
            let copy = std::fs::File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&target)?;
            file.connect()?
                .execute("VACUUM INTO ?1", [target.to_string_lossy()])?;
            Ok(copy.sync_all()?)
        });
        copy.await
            .unwrap_or(Err(Fault::Closed))
            .map_err(|fault| fault.of(self.role()))
    }

    /// It sees every answered call, also while the call log cannot be flushed.
    pub(crate) async fn read(&self, query: Sql) -> Result<Vec<Row>, StoreError> {
        let Some(file) = self.0.file.clone() else {
            let results = self.writer().write(vec![query], Durability::Lazy).await;
            return Ok(results?.pop().unwrap_or_default());
        };
        if self.writer().flush().await.is_err() {
            let rows = self.writer().interpose(move |it| it.read_unflushed(&query));
            return rows.await.map_err(|fault| fault.of(self.role()));
        }
        let (shared, turn) = (
            self.0.clone(),
            self.0.slow_reads.clone().acquire_owned().await,
        );
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            file.check_readable()?;
            shared.query(&file, &query)
        });
        let rows = read.await.unwrap_or(Err(Fault::Closed));
        rows.map_err(|fault| fault.of(self.role()))
    }

    /// Reads a page or two on the caller's thread, which costs less than changing threads. It
    /// does not see the call log.
    pub(crate) async fn look_up(&self, query: Sql) -> Result<Vec<Row>, StoreError> {
        match &self.0.file {
            Some(_) => self.look_up_now(&query),
            None => self.read(query).await,
        }
    }

    pub(crate) fn look_up_now(&self, query: &Sql) -> Result<Vec<Row>, StoreError> {
        let file = self.0.file.as_ref().ok_or(Fault::Closed);
        file.and_then(|file| self.0.query(file, query))
            .map_err(|fault| fault.of(self.role()))
    }
}

impl Shared {
    fn query(&self, file: &StoreFile, query: &Sql) -> Result<Vec<Row>, Fault> {
        let idle = self.readers.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => file.check_readable().and_then(|_| file.connect())?,
        };
        // A connection that fails is dropped, with the pages that it has cached.
        let rows = run(&connection, query)?;
        self.readers.lock().push(connection);
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sqlite::{Entry, with_siblings};

    #[tokio::test]
    async fn both_logs_stay_short_and_a_step_that_panics_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let file = Sqlite::open(&folder.path().join("file"), Role::Receipts).unwrap();
        let begin = |id| {
            file.writer().log(move |staged| {
                let record = "x".repeat(64 << 10);
                staged.entries.push(Entry::Begun { id, record });
                assert!(id != 300, "in the midst of a commit");
                Ok(true)
            })
        };
        for id in 0..400 {
            assert_eq!(begin(id).await.is_ok(), id != 300);
        }
        for log in &with_siblings(file.path().unwrap())[1..=2] {
            assert!(log.metadata().unwrap().len() < 16 << 20);
        }
        let count = file.read(sql!("SELECT COUNT(*) FROM pending_calls")).await;
        assert_eq!(count.unwrap()[0].number(), Some(399));
    }
}
