//! One way to run a statement on either engine, so that each statement is written once.

use crate::error::{Fault, StoreError};
use crate::postgres::Postgres;
use crate::role::Role;
use crate::sqlite::{FileSet, Sqlite};
use crate::statement::{Durability, Row, Sql, WriteLock};
use chio_types::secret::Secret;

type Rows = Result<Vec<Row>, StoreError>;

/// An open database. Other crates can only hand it to a store.
#[derive(Clone)]
pub struct Database(Engine);

#[derive(Clone)]
enum Engine {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

impl From<Sqlite> for Database {
    fn from(file: Sqlite) -> Self {
        Self(Engine::Sqlite(file))
    }
}

impl Database {
    /// `None` if no file has this role.
    pub fn among(files: &FileSet, role: Role) -> Option<Self> {
        files.get(role).cloned().map(Self::from)
    }

    /// For state that must be kept while the edge runs, although it has no file.
    pub fn in_memory(role: Role) -> Result<Self, StoreError> {
        Sqlite::in_memory(role).map(Self::from)
    }

    /// Connects to PostgreSQL, and creates or migrates the tables.
    pub async fn connect(url: &Secret) -> Result<Self, StoreError> {
        let postgres = Postgres::open(url).await;
        let postgres = postgres.map_err(|fault| fault.of(Role::Plane))?;
        Ok(Self(Engine::Postgres(postgres)))
    }

    /// The engine's name, which routes report as `backend`.
    pub fn label(&self) -> &'static str {
        self.choose("sqlite", "postgres")
    }

    pub async fn close(&self) {
        match &self.0 {
            Engine::Sqlite(sqlite) => sqlite.close().await,
            Engine::Postgres(postgres) => postgres.close(),
        }
    }

    /// For the few things in which the engines differ.
    pub(crate) fn choose<T>(&self, sqlite: T, postgres: T) -> T {
        self.file().map_or(postgres, |_| sqlite)
    }

    /// `None` on PostgreSQL.
    pub(crate) fn file(&self) -> Option<&Sqlite> {
        match &self.0 {
            Engine::Sqlite(sqlite) => Some(sqlite),
            Engine::Postgres(_) => None,
        }
    }

    pub(crate) async fn read<T>(
        &self,
        query: Sql,
        decode: impl Fn(&mut Row) -> Option<T>,
    ) -> Result<Vec<T>, StoreError> {
        let rows = match self.file() {
            Some(sqlite) => sqlite.read(query).await?,
            None => self.write_all(vec![query], Durability::Lazy).await?,
        };
        self.decode(rows, decode)
    }

    /// For a query that always has one row.
    pub(crate) async fn read_one<T>(
        &self,
        query: Sql,
        decode: impl Fn(&mut Row) -> Option<T>,
    ) -> Result<T, StoreError> {
        let row = self.read(query, decode).await?.pop();
        row.ok_or_else(|| self.unreadable())
    }

    /// A cheaper `read`, for a few rows that are each found by their primary key.
    pub(crate) async fn look_up(&self, query: Sql) -> Rows {
        match self.file() {
            Some(sqlite) => sqlite.look_up(query).await,
            None => self.write_all(vec![query], Durability::Lazy).await,
        }
    }

    pub(crate) async fn finds(&self, query: Sql) -> Result<bool, StoreError> {
        Ok(!self.look_up(query).await?.is_empty())
    }

    /// Commits one statement, and syncs it.
    pub(crate) async fn write(&self, statement: Sql) -> Rows {
        self.write_all(vec![statement], Durability::Synced).await
    }

    /// Runs one transaction, and returns the rows of its last statement.
    pub(crate) async fn write_all(&self, statements: Vec<Sql>, durability: Durability) -> Rows {
        let mut results = self.transact(None, statements, durability).await?;
        Ok(results.pop().unwrap_or_default())
    }

    /// Runs one transaction, and returns the rows of each statement. SQLite has a single writer,
    /// so it ignores `lock`.
    pub(crate) async fn transact(
        &self,
        lock: Option<WriteLock>,
        statements: Vec<Sql>,
        durability: Durability,
    ) -> Result<Vec<Vec<Row>>, StoreError> {
        match &self.0 {
            Engine::Sqlite(sqlite) => sqlite.writer().write(statements, durability).await,
            Engine::Postgres(postgres) => {
                let results = postgres.transact(lock, statements, durability).await;
                results.map_err(|fault| self.fault(fault))
            }
        }
    }

    pub(crate) fn decode<T>(
        &self,
        mut rows: Vec<Row>,
        decode: impl Fn(&mut Row) -> Option<T>,
    ) -> Result<Vec<T>, StoreError> {
        let decoded: Option<_> = rows.iter_mut().map(decode).collect();
        decoded.ok_or_else(|| self.unreadable())
    }

    pub(crate) fn unreadable(&self) -> StoreError {
        self.fault(Fault::Unreadable)
    }

    pub(crate) fn fault(&self, fault: Fault) -> StoreError {
        fault.of(self.file().map_or(Role::Plane, Sqlite::role))
    }
}
