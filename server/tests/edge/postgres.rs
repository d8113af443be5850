//! A plane on PostgreSQL as people have it.

use std::os::unix::fs::MetadataExt;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::support::plane::{POSTGRES, postgres_database, postgres_run, postgres_setting};
use crate::support::{Plane, assert_contains, outcome, tls_fixture, until};

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn planes_start_together_on_empty_postgres_and_refuse_a_newer_one() {
    let _server = POSTGRES.read().await;
    let url = postgres_database("disable").await;
    let planes = join_all((0..4).map(|_| Plane::on_postgres(&url))).await;
    let statuses = join_all(planes.iter().map(|plane| plane.get("/v1/authority"))).await;
    assert!(statuses.iter().all(|status| *status == statuses[0]));
    assert_eq!(
        (&statuses[0]["backend"], &statuses[0]["generation"]),
        (&json!("postgres"), &json!(1))
    );

    postgres_run(&url, "UPDATE chio_format SET version = 5").await;
    assert_contains(
        &Plane::refusal(Plane::command(&["--database-url", &url])),
        "its format is version 5",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn the_certificate_of_postgres_is_always_verified() {
    let _server = POSTGRES.read().await;
    for sslmode in ["prefer", "require"] {
        let url = postgres_database(sslmode).await;
        let command = || Plane::command(&["--database-url", &url]);
        assert_contains(&Plane::refusal(command()), "UnknownIssuer");
        let mut trusting = command();
        trusting.env("SSL_CERT_FILE", postgres_setting("CHIO_TEST_POSTGRES_CA"));
        assert_eq!(
            Plane::start(trusting).await.get("/v1/authority").await["generation"],
            1
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn sslrootcert_names_the_roots_and_may_be_the_servers_own_certificate() {
    let _server = POSTGRES.write().await;
    let ca = postgres_setting("CHIO_TEST_POSTGRES_CA");
    let url = postgres_database("MODE").await + "&sslrootcert=" + &ca;
    let by_name = url.replace("127.0.0.1", "localhost");
    Plane::on_postgres(&url.replace("MODE", "verify-full")).await;
    Plane::on_postgres(&by_name.replace("MODE", "verify-ca")).await;
    let refusal = |url: String| Plane::refusal(Plane::command(&["--database-url", &url]));
    assert_contains(
        &refusal(by_name.replace("MODE", "verify-full")),
        "not valid for name",
    );
    assert_contains(
        &refusal(url.replace("MODE", "require") + ".absent"),
        "cannot read sslrootcert",
    );

    // The root is a self-signed certificate, as PostgreSQL's manual has people make one.
    serve_certificate(Some((&ca, &ca.replace(".crt", ".key")))).await;
    let url = url.replace("MODE", "require");
    Plane::on_postgres(&url).await;
    let other_root = refusal(url.replace("ca.crt", "server.crt"));
    serve_certificate(None).await;
    assert_contains(&other_root, "certificate");
}

/// Restarts the server with this certificate and key, or with its own.
async fn serve_certificate(files: Option<(&str, &str)>) {
    let admin = format!("{}/postgres", postgres_setting("CHIO_TEST_POSTGRES"));
    let (certificate, key) = files.unzip();
    for (name, file) in [("ssl_cert_file", certificate), ("ssl_key_file", key)] {
        let change = file.map_or(format!("RESET {name}"), |it| format!("SET {name} = '{it}'"));
        postgres_run(&admin, &format!("ALTER SYSTEM {change}")).await;
    }
    for order in ["stop", "start"] {
        crate::fleet::control_postgres(order).await;
    }
}

/// A copy that the server may read, and that others may not, as it demands of a key.
fn copy_for_postgres(fixture: &str) -> String {
    let model = postgres_setting("CHIO_TEST_POSTGRES_CA").replace(".crt", ".key");
    let copy = model.replace("ca.key", fixture);
    let owner = std::fs::metadata(&model).unwrap();
    std::fs::copy(tls_fixture(fixture), &copy).unwrap();
    std::fs::set_permissions(&copy, owner.permissions()).unwrap();
    std::os::unix::fs::chown(&copy, Some(owner.uid()), None).unwrap();
    copy
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn a_pinned_certificate_must_name_the_host_and_an_old_one_is_explained() {
    let _server = POSTGRES.write().await;
    let url = postgres_database("verify-full").await;
    let key = copy_for_postgres("localhost.key");
    let mut refusals = Vec::new();
    for (served, root, cause) in [
        (
            "localhost.crt",
            "localhost.crt",
            r#"only valid for its common name "localhost""#,
        ),
        ("expired.crt", "expired.crt", "expired at 2021-01-01"),
        ("version-1.crt", "root.crt", "X.509 version 1"),
    ] {
        serve_certificate(Some((&copy_for_postgres(served), &key))).await;
        let url = format!("{url}&sslrootcert={}", tls_fixture(root));
        if served == "localhost.crt" {
            Plane::on_postgres(&url.replace("127.0.0.1", "localhost")).await;
            Plane::on_postgres(&url.replace("verify-full", "verify-ca")).await;
        }
        refusals.push((
            Plane::refusal(Plane::command(&["--database-url", &url])),
            cause,
        ));
    }
    serve_certificate(None).await;
    for (refusal, cause) in refusals {
        assert_contains(&refusal, cause);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn a_locked_table_costs_no_more_connections_than_the_pool_has() {
    let _server = POSTGRES.read().await;
    let url = postgres_database("disable").await;
    let plane = Plane::on_postgres(&url).await;
    let (holder, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    holder
        .batch_execute("BEGIN; LOCK TABLE revocations")
        .await
        .unwrap();
    for _ in 0..2 {
        let answers =
            join_all((0..40).map(|_| outcome(plane.request(Method::GET, "/v1/revocations")))).await;
        assert!(answers.iter().all(|(status, _)| *status == 500));
    }
    let count = async |condition: &str| -> i64 {
        holder
            .batch_execute("SELECT pg_stat_clear_snapshot()")
            .await
            .unwrap();
        let query = format!(
            "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'chio' {condition}"
        );
        holder.query_one(&query, &[]).await.unwrap().get(0)
    };
    assert!(count("").await <= 16);
    until("every statement is cancelled", async || {
        count("AND state <> 'idle'").await == 0
    })
    .await;
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(plane.get("/v1/revocations").await["count"], 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn a_database_of_version_1_opens_whole_also_behind_a_schema_with_the_roles_name() {
    let _server = POSTGRES.read().await;
    let url = postgres_database("disable").await;
    postgres_run(
        &url,
        include_str!("../../../fixtures/stores/v1/postgres.sql"),
    )
    .await;
    postgres_run(
        &url,
        "CREATE SCHEMA chio; CREATE PUBLICATION everything FOR ALL TABLES",
    )
    .await;
    let expected: serde_json::Value =
        serde_json::from_str(include_str!("../../../fixtures/stores/v1/postgres.json")).unwrap();
    let (plane, other) = tokio::join!(Plane::on_postgres(&url), Plane::on_postgres(&url));
    for (route, body) in expected.as_object().unwrap() {
        assert_eq!(&plane.get(route).await, body, "{route}");
    }
    let again = other
        .post("/v1/revocations", &json!({"capabilityId": "é"}))
        .await;
    assert_eq!(again["newlyRevoked"], false);
    let charge = json!({"capabilityId": "é", "grantIndex": 0, "maxInvocations": 2});
    assert_eq!(
        other.post("/v1/budgets/increment", &charge).await["invocationCount"],
        2
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL; ci/test starts one"]
async fn a_fleet_on_postgres_shares_its_pins() {
    let _server = POSTGRES.read().await;
    let plane = Plane::on_postgres(&postgres_database("disable").await).await;
    crate::tool_changes::a_fleet_shares_its_pins(&plane).await;
}
