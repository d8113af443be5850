//! `fixtures/stores/vN` holds files that version N of the format wrote. Every later build must open them.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Map, Value, json};

use crate::operator::verify::{advised_flags, verify};
use crate::support::Shell;
use crate::support::gateway::{Gateway, Mishap};
use crate::support::load::{Load, policy_with_limit};
use crate::support::plane::CONTROL_TOKEN;
use crate::support::stored::{chain, query, verdicts};
use crate::support::{Edge, Plane, Session, Setup, assert_contains, refusal, until};

const FILES: [&str; 3] = ["authority.db", "receipts.db", "sessions.db"];
const FIRST_WITH_A_CALL_LOG: u32 = 4;
const CENTURY_SECONDS: u64 = 100 * 365 * 86_400;
/// Enough that some receipts are indexed and some are not.
const CALLS: usize = 66;
const PINNED_ROUTES: [&str; 5] = [
    "/admin/authority",
    "/admin/budgets",
    "/admin/revocations",
    "/admin/receipts/children",
    "/admin/receipts/tools?decision=allow&limit=4",
];

pub(crate) fn sample(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../fixtures/stores")
        .join(version)
}

/// Nothing that it makes expires.
pub(crate) fn lasting() -> Setup {
    let policy =
        policy_with_limit(CALLS as u32 + 2).replace("ttl: 600", &format!("ttl: {CENTURY_SECONDS}"));
    Setup::new()
        .policy(&policy.replace(
            "kernel: {",
            &format!("kernel: {{max_capability_ttl: {CENTURY_SECONDS}, "),
        ))
        .variable(
            "CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS",
            CENTURY_SECONDS * 1000,
        )
        .variable(
            "CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS",
            CENTURY_SECONDS * 1000,
        )
}

pub(crate) fn restore(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        fs::write(to.join(file.file_name()), fs::read(file.path()).unwrap()).unwrap();
    }
}

/// The format that the server writes into a new file.
async fn current_format() -> u32 {
    let edge = Setup::new().start().await;
    let file = rusqlite::Connection::open(edge.setup.path("state/sessions.db")).unwrap();
    file.pragma_query_value(None, "user_version", |row| row.get(0))
        .unwrap()
}

fn expected(version: &str) -> Value {
    serde_json::from_slice(&fs::read(sample(version).join("expected.json")).unwrap()).unwrap()
}

fn resumed(edge: &Edge, id: &Value) -> Session {
    let mut session = edge.client();
    session.id = id.as_str().unwrap().to_owned();
    session
}

#[tokio::test]
async fn the_files_of_every_version_open_whole() {
    for format in 1..=current_format().await {
        let version = &format!("v{format}");
        tokio::join!(an_edge_goes_on_from(version), a_fleet_goes_on_from(version));
    }
}

#[tokio::test]
async fn the_call_log_of_every_version_is_taken_up() {
    for format in FIRST_WITH_A_CALL_LOG..=current_format().await {
        let setup = lasting();
        restore(
            &sample(&format!("v{format}/killed-edge")),
            &setup.path("state"),
        );
        assert!(chain(&setup.path("state/receipts.db"), "tool").is_empty());
        let edge = setup.start().await;
        assert_eq!(
            verdicts(&edge.tool_receipts().await),
            ["incomplete", "allow"]
        );
        assert_eq!(edge.get("/admin/receipts/children").await["count"], 1);
        assert_eq!(
            edge.get("/admin/budgets").await["usages"][0]["invocationCount"],
            2
        );
    }
}

async fn an_edge_goes_on_from(version: &str) {
    let (setup, expected) = (lasting(), expected(version));
    restore(&sample(version).join("edge"), &setup.path("state"));
    let edge = setup.start().await;
    for route in PINNED_ROUTES {
        assert_eq!(edge.get(route).await, expected[route], "{route}");
    }
    assert_eq!(
        edge.state_of(&resumed(&edge, &expected["closed"])).await,
        "closed"
    );
    let session = resumed(&edge, &expected["ready"]);
    assert_eq!(Load::default().call(&session).await, Some(true));
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "budget exhausted",
    );
    edge.catch_up().await;
    let receipts = chain(&edge.setup.path("state/receipts.db"), "tool");
    assert_eq!(
        verdicts(&receipts[CALLS..]),
        ["incomplete", "allow", "deny"]
    );
}

#[tokio::test]
async fn a_kill_at_any_moment_of_a_migration_loses_nothing() {
    for millis in (0..120).step_by(8) {
        let setup = lasting();
        restore(&sample("v1").join("edge"), &setup.path("state"));
        let mut first = setup
            .command()
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap();
        until("the first file is opened", async || {
            setup.path("state/sessions.db-lock").exists()
        })
        .await;
        tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
        first.kill().and_then(|()| first.wait()).unwrap();
        let edge = setup.start().await;
        for route in PINNED_ROUTES {
            assert_eq!(
                edge.get(route).await,
                expected("v1")[route],
                "{route} after {millis} ms"
            );
        }
    }
}

async fn a_fleet_goes_on_from(version: &str) {
    let (setup, expected) = (lasting(), expected(version));
    let plane_state = tempfile::tempdir().unwrap();
    restore(&sample(version).join("plane"), plane_state.path());
    restore(
        &sample(version).join("forwarding-edge"),
        &setup.path("state"),
    );
    let plane = Plane::in_folder(plane_state.path()).await;
    let edge = setup.forwarding_to(&plane.url).start().await;
    until("the unsent receipt arrives", async || {
        plane.tool_receipts().await.len() == 2
    })
    .await;
    assert_eq!(
        Load::default()
            .call(&resumed(&edge, &expected["forwarded"]))
            .await,
        Some(true)
    );
    edge.catch_up().await;
    assert_eq!(
        verdicts(&plane.tool_receipts().await),
        ["allow", "deny", "allow"]
    );
    let export = Shell::new(&plane.url, CONTROL_TOKEN)
        .run("receipts export")
        .await;
    let flags = advised_flags(&export);
    assert_eq!(flags.contains("--allow-gaps"), version == "v1");
    verify(&export.stdout, flags).await.succeeded();
    assert_eq!(
        plane.get("/v1/budgets").await["usages"][0]["invocationCount"],
        2
    );
    assert_eq!(
        plane.get("/v1/ext/blocks").await["blocks"][0]["principal"],
        "oidc:blocked"
    );
}

#[tokio::test]
async fn the_tables_do_not_change_without_a_new_version() {
    let (edge, copies) = (Setup::new().start().await, tempfile::tempdir().unwrap());
    let _plane = Plane::in_folder(&edge.setup.path("plane")).await;
    let current = sample(&format!("v{}", current_format().await));
    let tables = |file: PathBuf| {
        query(
            &file,
            "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name",
        )
    };
    for (kept, fresh) in [("edge", "state"), ("plane", "plane")] {
        restore(&current.join(kept), &copies.path().join(kept));
        for name in FILES {
            assert_eq!(
                tables(edge.setup.path(fresh).join(name)),
                tables(copies.path().join(kept).join(name))
            );
        }
    }
}

fn keep(state: &Path, folder: &Path) {
    fs::create_dir(folder).unwrap();
    for name in FILES.into_iter().filter(|name| state.join(name).exists()) {
        let file = rusqlite::Connection::open(state.join(name)).unwrap();
        file.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            .unwrap();
        fs::copy(state.join(name), folder.join(name)).unwrap();
    }
}

#[tokio::test]
async fn the_current_format_has_a_sample() {
    let version = format!("v{}", current_format().await);
    if !sample(&version).exists() {
        write_the_sample(&sample(&version)).await;
        panic!("the sample of format {version} was missing; commit the one just written");
    }
}

async fn write_the_sample(folder: &Path) {
    fs::create_dir(folder).unwrap();
    let mut expected = Map::new();
    let edge = lasting().start().await;
    let (ready, closed) = (edge.open().await, edge.open().await);
    edge.post("/admin/authority").await;
    edge.post(&closed.admin_path("trust")).await;
    edge.post(&closed.admin_path("shutdown")).await;
    ready
        .act(json!([{"ask": ["roots/list", {}]}]))
        .await
        .result()
        .await;
    for _ in 1..CALLS {
        ready.call("echo", json!({})).await;
    }
    let _pending = ready.act(json!([{"gate": "never"}])).await;
    edge.children().wait_for("tools/call", CALLS + 1).await;
    for route in PINNED_ROUTES {
        expected.insert(route.to_owned(), edge.get(route).await);
    }
    edge.signal(Signal::KILL);
    keep(&edge.exited().await.1.path("state"), &folder.join("edge"));

    // Killed before its first flush, with each kind of entry in its call log.
    let edge = lasting().start().await;
    let session = edge.open().await;
    let mut asking = session.act(json!([{"ask": ["roots/list", {}]}])).await;
    asking.result().await;
    let _pending = session.act(json!([{"gate": "never"}])).await;
    edge.children().wait_for("tools/call", 2).await;
    edge.signal(Signal::KILL);
    let (state, kept) = (edge.exited().await.1, folder.join("killed-edge"));
    keep(&state.path("state"), &kept);
    fs::copy(
        state.path("state/receipts.db-log"),
        kept.join("receipts.db-log"),
    )
    .unwrap();

    let plane_state = tempfile::tempdir().unwrap();
    let plane = Plane::in_folder(plane_state.path()).await;
    let gateway = Gateway::before(&plane).await;
    let edge = lasting().forwarding_to(&gateway.url).start().await;
    let forwarded = edge.open().await;
    forwarded.call("echo", json!({})).await;
    edge.catch_up().await;
    plane
        .post("/v1/ext/blocks", &json!({"principal": "oidc:blocked"}))
        .await;
    gateway.on("", Mishap::Answer(503, ""));
    forwarded.call("echo", json!({})).await;
    edge.signal(Signal::TERM);
    keep(
        &edge.exited().await.1.path("state"),
        &folder.join("forwarding-edge"),
    );
    keep(plane_state.path(), &folder.join("plane"));

    for (name, session) in [
        ("ready", ready),
        ("closed", closed),
        ("forwarded", forwarded),
    ] {
        expected.insert(name.to_owned(), session.id.into());
    }
    fs::write(
        folder.join("expected.json"),
        format!("{:#}\n", Value::from(expected)),
    )
    .unwrap();
}
