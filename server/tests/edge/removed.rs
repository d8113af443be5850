//! The sessions of callers who are removed from the tokens file, or from every access rule.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Setup, is_running, servers, until};

const ALICE: &str = "alice token-of-alice-0123456789 seniors\n";

#[tokio::test]
async fn only_a_whole_file_that_lacks_a_name_ends_its_sessions() {
    let edge = Setup::new().team().start().await;
    let bob = edge.client_of("bob").open().await;
    bob.call("echo", json!({})).await;
    let child = *edge.children().pids().last().unwrap();
    let alice = edge.client_of("alice").open().await;
    for text in [
        "",
        &ALICE[..24],
        &format!("{ALICE}bob\n"),
        &format!("{ALICE}bob new-token-of-bob-0123456789\n"),
    ] {
        edge.setup.write("tokens", text);
        edge.reload("policy reloaded").await;
        assert_eq!(edge.state_of(&bob).await, "ready", "{text}");
    }
    edge.setup.write("tokens", ALICE);
    edge.reload("policy reloaded").await;
    assert_eq!(edge.state_of(&bob).await, "closed");
    assert_eq!(edge.state_of(&alice).await, "ready");
    until("the end of the child", async || !is_running(child)).await;

    edge.setup
        .write("tokens", "carol token-of-carol-0123456789\n");
    let edge = edge.restart(Signal::TERM).await;
    assert_eq!(edge.state_of(&alice).await, "closed");
}

#[tokio::test]
async fn a_session_ends_once_no_rule_of_its_servers_fits() {
    let setup = servers::setup();
    let write = |setup: &Setup, closed: &[&str]| {
        let entry = |name| {
            let mut entry = setup.child_entry(name, &[]);
            if closed.contains(&name) {
                entry["access"] = json!([{"groups": ["seniors"], "policy": "policy.yaml"}]);
            }
            entry
        };
        setup.write_entries(json!({"notes": entry("notes"), "wiki": entry("wiki")}));
    };
    write(&setup, &[]);
    let edge = setup.start().await;
    let mut sessions = Vec::new();
    for (name, path) in [
        ("bob", "/notes"),
        ("bob", "/wiki"),
        ("bob", ""),
        ("alice", "/notes"),
    ] {
        sessions.push(edge.client_of(name).on(path).open().await);
    }
    write(&edge.setup, &["notes"]);
    edge.reload("servers reloaded").await;
    for (session, state) in sessions.iter().zip(["closed", "ready", "ready", "ready"]) {
        assert_eq!(edge.state_of(session).await, state);
    }
    write(&edge.setup, &["notes", "wiki"]);
    let edge = edge.restart(Signal::TERM).await;
    for (session, state) in sessions.iter().zip(["closed", "closed", "closed", "ready"]) {
        assert_eq!(edge.state_of(session).await, state);
    }
}

#[tokio::test]
async fn a_session_ends_when_its_token_passes_its_end_date() {
    let edge = Setup::new().team().start().await;
    let (alice, bob) = (edge.client_of("alice"), edge.client_of("bob"));
    let (alice, bob) = (alice.open().await, bob.open().await);
    let end = chio_types::dates::readable(jiff::Timestamp::now().as_second().cast_unsigned() + 2);
    let text = format!("{ALICE}bob token-of-bob-0123456789 until={end}\n");
    edge.setup.write("tokens", text);
    edge.reload("policy reloaded").await;
    until("the end", async || edge.state_of(&bob).await == "closed").await;
    assert_eq!(edge.state_of(&alice).await, "ready");
}
