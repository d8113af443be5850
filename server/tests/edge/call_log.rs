//! The call log: the file that has a call before the tables do.

use std::fs;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;

use crate::support::load::{Load, policy_with_limit};
use crate::support::stored::{chain, query, verdicts};
use crate::support::{Edge, Setup};

const FILE: &str = "state/receipts.db";
const LOG: &str = "state/receipts.db-log";

/// Kills an edge that has answered one call, and has sent another, with both only in its log.
async fn killed_before_a_flush() -> Setup {
    // A flush that comes between the calls waits for the lock, and then they are refused.
    for _ in 0..20 {
        let edge = Setup::new().policy(&policy_with_limit(9)).start().await;
        let session = edge.open().await;
        edge.tool_receipts().await;
        let lock = Connection::open(edge.setup.path(FILE)).unwrap();
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        if Load::default().call(&session).await != Some(true) {
            continue;
        }
        let mut in_flight = session.act(json!([{"gate": "never"}])).await;
        let children = edge.children();
        tokio::select! {
            _ = in_flight.result() => continue,
            _ = children.wait_for("tools/call", 2) => edge.signal(Signal::KILL),
        }
        let setup = edge.exited().await.1;
        assert!(query(&setup.path(FILE), "SELECT receipt FROM tool_receipts").is_empty());
        return setup;
    }
    panic!("a flush came between the calls each time");
}

async fn calls_counted(edge: &Edge) -> u64 {
    let budgets = edge.get("/admin/budgets").await;
    let usages = budgets["usages"].as_array().unwrap().iter();
    usages
        .map(|it| it["invocationCount"].as_u64().unwrap())
        .sum()
}

#[tokio::test]
async fn a_start_takes_up_the_receipts_calls_and_counts_of_the_log_once() {
    let mut setup = killed_before_a_flush().await;
    let log = fs::read(setup.path(LOG)).unwrap();
    // The second start finds the same log again, as after a restore that left it in place.
    for _ in 0..2 {
        fs::write(setup.path(LOG), &log).unwrap();
        let edge = setup.start().await;
        assert_eq!(calls_counted(&edge).await, 2);
        edge.signal(Signal::TERM);
        setup = edge.exited().await.1;
        let receipts = chain(&setup.path(FILE), "tool");
        assert_eq!(verdicts(&receipts), ["allow", "incomplete"]);
        assert!(!setup.path(LOG).exists());
    }
}

#[tokio::test]
async fn a_log_that_is_removed_under_a_running_edge_costs_no_receipt() {
    let edge = Setup::new().start().await;
    let (session, load) = (edge.open().await, Load::default());
    assert_eq!(load.call(&session).await, Some(true));
    fs::remove_file(edge.setup.path(LOG)).unwrap();
    for _ in 0..2 {
        assert_eq!(load.call(&session).await, Some(true));
    }
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(verdicts(&edge.tool_receipts().await), ["allow"; 3]);
}
