//! Finding receipts by what lists show of them.

use rustix::process::Signal;
use serde_json::json;

use super::{ALICE, BOB, open_as, with_alice_and_bob};
use crate::support::{Edge, Plane, Setup, assert_contains, rows};

async fn numbers(edge: &Edge, filter: &str, text: &str) -> Vec<u64> {
    let query = serde_urlencoded::to_string([(filter, text), ("order", "oldest")]).unwrap();
    let page = edge
        .get(&format!("/admin/ext/receipts/tools?{query}"))
        .await;
    let receipts = page["receipts"].as_array().unwrap().iter();
    receipts.map(|it| it["number"].as_u64().unwrap()).collect()
}

async fn finds_what_is_shown(setup: Setup) {
    let edge = with_alice_and_bob(setup).start().await;
    let (alice, bob) = (open_as(&edge, ALICE).await, open_as(&edge, BOB).await);
    let path = format!(r#"{}C:\Öl "Ж"\Rates.yaml"#, "x".repeat(40));
    alice
        .call("echo", json!({"path": path, "password": "p"}))
        .await;
    bob.call(
        "hidden",
        json!({"to": ["alice", 4.25], "on": [{"day": "Monday"}]}),
    )
    .await;
    let receipts = edge.tool_receipts().await;
    let of_bob = &receipts[0]["metadata"]["session_id"].as_str().unwrap()[..12];
    let policy = receipts[0]["policy_hash"].as_str().unwrap();
    let request = &receipts[0]["metadata"]["receipt_context"]["request_id"];
    for (filter, text, expected) in [
        ("search", "rates.YAML", &[1][..]),
        ("search", r#"\öL "ж""#, &[1]),
        ("search", "Alice", &[1, 2]),
        ("search", "4.25", &[2]),
        ("search", "HIDDEN", &[2]),
        ("search", "demo", &[1, 2]),
        (
            "search",
            receipts[0]["decision"]["reason"].as_str().unwrap(),
            &[2],
        ),
        ("search", of_bob, &[2]),
        ("search", "r.tes", &[]),
        ("search", "to: 4.25", &[2]),
        ("search", "path: 4.25", &[]),
        ("search", "day: monday", &[2]),
        ("search", "demo__Echo", &[1]),
        ("search", "other__echo", &[]),
        ("search", "verdict", &[]),
        ("search", "path", &[]),
        ("search", "hmac", &[]),
        ("search", policy, &[1, 2]),
        ("search", &policy[..8], &[1, 2]),
        ("search", &policy[1..], &[]),
        ("search", receipts[0]["id"].as_str().unwrap(), &[2]),
        ("search", request.as_str().unwrap(), &[2]),
        ("search", "127.0.0.1", &[1, 2]),
        ("principal", "alice", &[1]),
        ("principal", ALICE, &[1]),
        ("principal", "lice", &[]),
        ("session", of_bob, &[2]),
        ("session", &of_bob[1..], &[]),
    ] {
        assert_eq!(
            numbers(&edge, filter, text).await,
            expected,
            "{filter} {text}"
        );
    }
    let prefixed = edge.shell().run("receipts --tool demo__echo").await;
    prefixed.ended(0, &["--server demo --tool echo"]);
    let table = edge
        .shell()
        .ok("receipts --principal alice --search RATES")
        .await;
    assert_eq!(rows(&table)[1][2..5], [ALICE, "demo", "echo"]);
    assert_contains(&table, r#"path: …xxxxxxxxxxxxxxC:\Öl "Ж"\Rates.yaml"#);

    let (_, setup) = {
        edge.signal(Signal::TERM);
        edge.exited().await
    };
    let forgetful = setup.flag("--session-db", "other.db").start().await;
    let table = forgetful
        .shell()
        .ok(&format!("receipts --session {of_bob}"))
        .await;
    assert_eq!(
        Vec::from_iter(rows(&table).iter().map(|it| it[1])),
        ["SESSION", of_bob]
    );
}

#[tokio::test]
async fn an_edge_finds_what_is_shown() {
    finds_what_is_shown(Setup::new()).await;
}

#[tokio::test]
async fn a_plane_finds_what_is_shown() {
    let plane = Plane::new().await;
    finds_what_is_shown(Setup::new().forwarding_to(&plane.url)).await;
}
