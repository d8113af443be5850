//! The SQLite engine: a file, its writer thread, and readers that never wait for it.

mod file;
mod writer;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use tokio::sync::Semaphore;

pub use file::{locate, with_siblings};

use super::database::{Cell, Row, Sql};
use super::{Durability, Fault, Role, StoreError};
use file::StoreFile;
use writer::Writer;

const MAX_LISTS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Sqlite(Arc<Shared>);

struct Shared {
    role: Role,
    /// Idle connections. They are declared first so that the writer's is the last to close.
    readers: Mutex<Vec<Connection>>,
    lists: Arc<Semaphore>,
    writer: Writer,
    file: Option<Arc<StoreFile>>,
}

impl Sqlite {
    pub fn open(path: &Path, role: Role) -> Result<Self, Fault> {
        let (file, connection) = StoreFile::open(path, role)?;
        Self::start(role, connection, Some(Arc::new(file)))
    }

    /// For state that must be kept while the edge runs, although it has no file.
    pub fn in_memory(role: Role) -> Result<Self, StoreError> {
        let open = || {
            let connection = Connection::open_in_memory()?;
            connection.execute_batch(&role.schema())?;
            Self::start(role, connection, None)
        };
        open().map_err(|fault| fault.of(role))
    }

    fn start(
        role: Role,
        connection: Connection,
        file: Option<Arc<StoreFile>>,
    ) -> Result<Self, Fault> {
        Ok(Self(Arc::new(Shared {
            role,
            readers: Mutex::default(),
            lists: Arc::new(Semaphore::new(MAX_LISTS_AT_ONCE)),
            writer: Writer::start(role, connection, file.clone())?,
            file,
        })))
    }

    pub async fn close(&self) {
        let shared = self.0.clone();
        let closed = tokio::task::spawn_blocking(move || {
            shared.readers.lock().clear();
            shared.writer.stop();
        });
        if let Err(error) = closed.await {
            tracing::error!(%error, "the {} was not closed", self.role().name());
        }
    }

    pub(super) fn role(&self) -> Role {
        self.0.role
    }

    /// Queues `work` at once, for the next commit. The future only waits, and may be dropped.
    pub(super) fn write<T, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T, StoreError>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    {
        self.0.writer.submit(durability, work)
    }

    /// As `write`. It returns the rows of the last statement.
    pub(super) fn write_all(
        &self,
        statements: Vec<Sql>,
        durability: Durability,
    ) -> impl Future<Output = Result<Vec<Row>, StoreError>> + Send + use<> {
        self.write(durability, move |connection| {
            statements
                .iter()
                .try_fold(Vec::new(), |_, statement| run(connection, statement))
        })
    }

    pub(super) async fn read(&self, query: Sql) -> Result<Vec<Row>, StoreError> {
        let Some(file) = self.0.file.clone() else {
            return self.write_all(vec![query], Durability::Lazy).await;
        };
        let (shared, turn) = (self.0.clone(), self.0.lists.clone().acquire_owned().await);
        let read = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            file.check_readable()?;
            shared.query(&file, &query)
        });
        let rows = read.await.unwrap_or(Err(Fault::Closed));
        rows.map_err(|fault| fault.of(self.role()))
    }

    /// Reads a page or two on the caller's thread, which costs less than changing threads.
    pub(super) async fn look_up(&self, query: Sql) -> Result<Vec<Row>, StoreError> {
        match &self.0.file {
            Some(file) => self
                .0
                .query(file, &query)
                .map_err(|fault| fault.of(self.role())),
            None => self.read(query).await,
        }
    }
}

impl Shared {
    fn query(&self, file: &StoreFile, query: &Sql) -> Result<Vec<Row>, Fault> {
        let idle = self.readers.lock().pop();
        let connection = match idle {
            Some(connection) => connection,
            None => file.check_readable().and_then(|_| file.connect())?,
        };
        // One that fails is dropped, with whatever it has cached.
        let rows = run(&connection, query)?;
        self.readers.lock().push(connection);
        Ok(rows)
    }
}

pub(super) fn run(connection: &Connection, sql: &Sql) -> Result<Vec<Row>, Fault> {
    let mut statement = connection.prepare_cached(&sql.text)?;
    let columns = statement.column_count();
    let rows = statement.query_map(params_from_iter(sql.parameters.iter().map(bound)), |row| {
        let cells: Result<_, _> = (0..columns).map(|column| row.get(column)).collect();
        cells.map(Row::new)
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn bound(cell: &Cell) -> &dyn ToSql {
    match cell {
        Cell::Integer(number) => number,
        Cell::Text(text) => text,
    }
}

impl FromSql for Cell {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            ValueRef::Text(_) => String::column_result(value).map(Self::Text),
            _ => Err(FromSqlError::InvalidType),
        }
    }
}
