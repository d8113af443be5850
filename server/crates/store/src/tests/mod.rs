//! One set of tests, run on both engines.

mod configuration;
mod ledgers;
mod receipts;

use tempfile::TempDir;

use crate::sqlite::Sqlite;
use crate::{Database, Role};
use chio_types::secret::Secret;

/// An empty database that can be opened any number of times, as by several planes.
enum Place {
    Folder(TempDir),
    Url(Secret),
}

impl Place {
    fn sqlite() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    async fn postgres() -> Self {
        let server = std::env::var("CHIO_TEST_POSTGRES").expect("run this under ci/postgres");
        let url = |name: &str| format!("{server}/{name}?sslmode=disable");
        let name = format!("test_{}", rand::random::<u64>());
        let (client, connection) = tokio_postgres::connect(&url("postgres"), tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        client
            .batch_execute(&format!(
                "CREATE DATABASE {name} ENCODING LATIN1 TEMPLATE template0"
            ))
            .await
            .unwrap();
        // The plane must work whatever the default encoding and isolation level are.
        let isolation = "SET default_transaction_isolation = 'repeatable read'";
        client
            .batch_execute(&format!("ALTER DATABASE {name} {isolation}"))
            .await
            .unwrap();
        Self::Url(url(&name).parse().unwrap())
    }

    async fn open(&self) -> Database {
        match self {
            Self::Url(url) => Database::connect(url).await.unwrap(),
            Self::Folder(folder) => {
                let path = folder.path().join("plane.db");
                let opened = tokio::task::spawn_blocking(move || Sqlite::open(&path, Role::Plane));
                opened.await.unwrap().unwrap().into()
            }
        }
    }

    /// Opens it twice at the same moment, as two planes that start together do.
    async fn open_twice(&self) -> [Database; 2] {
        tokio::join!(self.open(), self.open()).into()
    }
}

macro_rules! on_both_engines {
    ($($module:ident::$test:ident,)*) => {
        mod sqlite {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$module::$test(&super::Place::sqlite()).await;
                }
            )*
        }

        mod postgres {
            $(
                #[tokio::test]
                #[ignore = "needs PostgreSQL; ci/test starts one"]
                async fn $test() {
                    super::$module::$test(&super::Place::postgres().await).await;
                }
            )*
        }
    };
}

on_both_engines! {
    configuration::a_policy_is_found_by_a_prefix_that_it_alone_has,
    ledgers::racing_starts_agree_on_a_key_and_racing_rotations_each_get_a_generation,
    ledgers::a_revocation_is_new_once_and_ties_are_listed_by_id,
    ledgers::racing_charges_never_exceed_a_limit,
    ledgers::a_batch_is_charged_as_its_calls_would_be_one_by_one,
    ledgers::usage_is_counted_by_grant_and_listed_newest_first,
    ledgers::a_block_revokes_what_its_principal_holds_and_lasts_until_lifted,
    ledgers::a_session_that_races_a_block_is_refused_or_revoked,
    ledgers::any_text_can_be_an_id,
    ledgers::only_the_revocations_of_long_expired_capabilities_are_forgotten,
    receipts::each_receipt_is_kept_once_and_numbered_without_gaps,
    receipts::a_batch_keeps_its_order_and_skips_what_came_before,
    receipts::the_last_hour_counts_each_receipt_once,
    receipts::every_selection_finds_what_a_scan_would,
    receipts::any_text_can_be_a_filter,
}
