//! The PostgreSQL engine: a pool of connections to a database that any number of planes share.

use std::error::Error;
use std::time::Duration;

use deadpool_postgres::{Hook, HookError, Manager, Object, Pool};
use futures_util::future::{join_all, join3};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::{Instant, timeout_at};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Config, NoTls, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::database::{Cell, Row, Sql, Turn};
use super::schema::VERSION;
use super::{Fault, Role, StoreError};
use crate::types::secret::Secret;

const CONNECTIONS: usize = 16;
/// Shorter than an edge's wait for the plane, so that the edge hears the cause.
const DEADLINE: Duration = Duration::from_secs(3);
const SETUP_DEADLINE: Duration = Duration::from_secs(20);
/// Every statement reads a few rows by one index. A plan made while a table was small must use it too.
const SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0";
/// The first half of every advisory lock's key.
const LOCK_SPACE: i32 = i32::from_be_bytes(*b"Chio");

#[derive(Clone)]
pub struct Postgres(Pool);

impl Postgres {
    /// Creates the tables in a database that has none of ours.
    pub async fn open(url: &Secret) -> Result<Self, StoreError> {
        let postgres = Self(pool(url).map_err(|fault| fault.of(Role::Plane))?);
        postgres.with_client(SETUP_DEADLINE, set_up).await?;
        Ok(postgres)
    }

    pub(super) fn close(&self) {
        self.0.close();
    }

    pub(super) async fn run(&self, sql: Sql) -> Result<Vec<Row>, StoreError> {
        let work = async move |client: &mut Object| {
            query(client, &prepare(client, &sql).await?, &sql).await
        };
        self.with_client(DEADLINE, work).await
    }

    pub(super) async fn run_in_turn(
        &self,
        turn: Turn,
        statements: Vec<Sql>,
    ) -> Result<Vec<Row>, StoreError> {
        let work = async move |client: &mut Object| {
            let mut queries = Vec::new();
            let client = &*client;
            for sql in &statements {
                let statement = prepare(client, sql).await?;
                queries.push(async move { query(client, &statement, sql).await });
            }
            // Sent in one flight, so that the lock is never held while the plane is waited for.
            let begin = begin(turn);
            let (begun, results, committed) = join3(
                client.batch_execute(&begin),
                join_all(queries),
                client.batch_execute("COMMIT"),
            )
            .await;
            begun?;
            let rows = results.into_iter().try_fold(Vec::new(), |_, rows| rows)?;
            committed?;
            Ok(rows)
        };
        self.with_client(DEADLINE, work).await
    }

    async fn with_client<T>(
        &self,
        patience: Duration,
        work: impl AsyncFnOnce(&mut Object) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let deadline = Instant::now() + patience;
        let late = |_| Fault::Postgres(format!("no answer within {} s", patience.as_secs()));
        let attempt = async {
            let client = timeout_at(deadline, self.0.get()).await.map_err(late)?;
            let mut client = client.map_err(|error| describe(&error))?;
            let done = timeout_at(deadline, work(&mut client)).await;
            let done = done.map_err(late).flatten();
            if done.is_err() {
                // It may be stuck, or lead to a server that is now a standby.
                drop(Object::take(client));
            }
            done
        };
        attempt.await.map_err(|fault: Fault| fault.of(Role::Plane))
    }
}

fn pool(url: &Secret) -> Result<Pool, Fault> {
    // The parser's own message can quote a piece of the password.
    let mut config: Config = url.expose().parse().map_err(|_| {
        let form = "postgres://USER:PASSWORD@HOST:PORT/NAME?sslmode=disable|prefer|require";
        Fault::Postgres(format!("--database-url must look like {form}"))
    })?;
    if config.get_application_name().is_none() {
        config.application_name("chio");
    }
    let manager = match config.get_ssl_mode() {
        SslMode::Disable => Manager::new(config, NoTls),
        _ => Manager::new(config, verifying_tls()?),
    };
    let configure = Hook::async_fn(|client, _| {
        Box::pin(async {
            client
                .batch_execute(SETTINGS)
                .await
                .map_err(HookError::Backend)
        })
    });
    let pool = Pool::builder(manager)
        .max_size(CONNECTIONS)
        .post_create(configure);
    pool.build().map_err(|error| describe(&error))
}

/// It trusts the system's roots, or those of `SSL_CERT_FILE`.
fn verifying_tls() -> Result<MakeRustlsConnect, Fault> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = CryptoProvider::get_default().cloned();
    let provider = provider.ok_or_else(|| Fault::Postgres("TLS is not set up".to_owned()))?;
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls
        .map_err(|error| describe(&error))?
        .with_root_certificates(roots);
    Ok(MakeRustlsConnect::new(tls.with_no_client_auth()))
}

/// Each statement after the lock must see what the last holder committed.
fn begin(turn: Turn) -> String {
    let turn = turn as i32;
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCK_SPACE}, {turn})"
    )
}

async fn set_up(client: &mut Object) -> Result<(), Fault> {
    client.batch_execute(&begin(Turn::Setup)).await?;
    let ours =
        "SELECT FROM pg_tables WHERE tablename = 'chio_format' AND schemaname = current_schema()";
    if client.query(ours, &[]).await?.is_empty() {
        let schema = Role::Plane.schema().replace(" WITHOUT ROWID", "");
        let schema = schema
            .replace(" INTEGER", " BIGINT")
            .replace(" TEXT", r#" TEXT COLLATE "C""#);
        let format = format!("CREATE TABLE chio_format AS SELECT {VERSION}::BIGINT AS version");
        client.batch_execute(&(schema + &format)).await?;
    }
    let version = client
        .query_one("SELECT version FROM chio_format", &[])
        .await?;
    match version.try_get(0)? {
        VERSION => Ok(client.batch_execute("COMMIT").await?),
        newer if newer > VERSION => Err(Fault::Newer(newer)),
        _ => Err(Fault::Unreadable),
    }
}

async fn prepare(client: &Object, sql: &Sql) -> Result<Statement, Fault> {
    let types = sql.parameters.iter().map(|cell| match cell {
        Cell::Integer(_) => Type::INT8,
        Cell::Text(_) => Type::TEXT,
    });
    let (text, types) = (sql.text.replace('?', "$"), types.collect::<Vec<_>>());
    Ok(client.prepare_typed_cached(&text, &types).await?)
}

async fn query(client: &Object, statement: &Statement, sql: &Sql) -> Result<Vec<Row>, Fault> {
    let parameters = sql.parameters.iter().map(|cell| match cell {
        Cell::Integer(number) => number as &(dyn ToSql + Sync),
        Cell::Text(text) => text,
    });
    let parameters: Vec<_> = parameters.collect();
    client
        .query(statement, &parameters)
        .await?
        .iter()
        .map(cells)
        .collect()
}

fn cells(row: &tokio_postgres::Row) -> Result<Row, Fault> {
    let cells = row
        .columns()
        .iter()
        .enumerate()
        .map(|(index, column)| match *column.type_() {
            Type::INT8 => row.try_get(index).map(Cell::Integer),
            _ => row.try_get(index).map(Cell::Text),
        });
    Ok(Row::new(cells.collect::<Result<_, _>>()?))
}

/// The outer messages say only "db error" and the like.
fn describe(error: &(dyn Error + 'static)) -> Fault {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last();
    Fault::Postgres(cause.unwrap_or(error).to_string())
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        describe(&error)
    }
}
