//! What survives SIGKILL. `CHIO_TEST_KILLS` and `CHIO_TEST_SEED` make a longer or another run.

use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::load::{Load, policy_with_limit};
use crate::support::stored::{chain, query, verdicts};
use crate::support::{Edge, Setup, is_running, request, until};

const CALLERS: usize = 8;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The writes that an edge has confirmed.
#[derive(Default)]
struct Confirmed {
    revocations: Vec<String>,
    keys: Vec<Value>,
    ready: Vec<String>,
    closed: Vec<String>,
}

async fn confirmed(request: RequestBuilder) -> Option<Value> {
    let response = request.send().await.ok()?;
    assert_eq!(response.status(), 200);
    response.json().await.ok()
}

impl Confirmed {
    /// Goes on until the edge is gone.
    async fn administer(&mut self, edge: &Edge) -> Option<()> {
        let post = |path: &str| edge.admin(Method::POST, path);
        for turn in 0.. {
            let id = uuid::Uuid::now_v7().to_string();
            confirmed(post("/admin/revocations").json(&json!({"capability_id": id}))).await?;
            self.revocations.push(id);
            if turn >= 2 {
                continue;
            }
            self.keys
                .push(confirmed(post("/admin/authority")).await?["publicKey"].take());
            let opened = edge
                .client()
                .post(request("initialize", json!({})))
                .send()
                .await
                .ok()?;
            let id = opened.headers()["mcp-session-id"]
                .to_str()
                .unwrap()
                .to_owned();
            if turn == 0 {
                self.ready.push(id);
            } else {
                confirmed(post(&format!("/admin/sessions/{id}/shutdown"))).await?;
                self.closed.push(id);
            }
        }
        None
    }

    async fn assert_kept(&self, edge: &Edge) {
        for id in &self.revocations {
            assert_eq!(
                edge.get(&format!("/admin/revocations?capability_id={id}"))
                    .await["revoked"],
                true
            );
        }
        let authority = edge.get("/admin/authority").await;
        assert!(self.keys.iter().all(|key| {
            authority["trustedPublicKeys"]
                .as_array()
                .unwrap()
                .contains(key)
        }));
        for (ids, state) in [(&self.ready, "ready"), (&self.closed, "closed")] {
            for id in ids {
                assert_eq!(
                    edge.get(&format!("/admin/sessions/{id}/trust")).await["lifecycle"]["state"],
                    state
                );
            }
        }
    }
}

#[tokio::test]
async fn kills_under_load_lose_nothing_that_was_confirmed_or_sent() {
    let mut random = StdRng::seed_from_u64(setting("CHIO_TEST_SEED", 1));
    let policy = policy_with_limit(u32::MAX).replace("ttl: 600", "ttl: 3600");
    let setup = Setup::new()
        .policy(&policy)
        .variable("CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS", 3_600_000);
    let mut edge = setup.start().await;
    // Half of the sessions have a limit and half have none, since the two are charged differently.
    let mut sessions = join_all((0..CALLERS / 2).map(|_| edge.open())).await;
    edge.setup.write(
        "policy.yaml",
        policy.replace("max_invocations: 4294967295,", ""),
    );
    edge = edge.restart(Signal::KILL).await;
    sessions.extend(join_all((0..CALLERS / 2).map(|_| edge.open())).await);

    let (load, mut writes, kills) = (
        Load::default(),
        Confirmed::default(),
        setting("CHIO_TEST_KILLS", 6),
    );
    for _ in 0..kills {
        let callers = sessions.iter().map(async |session| {
            let session = session.at(&edge);
            while let Some(allowed) = load.call(&session).await {
                assert!(allowed);
            }
        });
        let killer = async {
            load.wait_for_more(random.random_range(1..60)).await;
            tokio::time::sleep(Duration::from_millis(random.random_range(0..20))).await;
            edge.signal(Signal::KILL);
        };
        tokio::join!(join_all(callers), writes.administer(&edge), killer);
        edge = edge.exited().await.1.start().await;
    }

    writes.assert_kept(&edge).await;
    let (seen, receipts) = (
        edge.children().received("tools/call"),
        chain(&edge.setup.path("state/receipts.db"), "tool"),
    );
    load.audit(&seen, &receipts);
    let usages = edge.get("/admin/budgets").await;
    let counts = usages["usages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|usage| usage["invocationCount"].as_u64().unwrap());
    assert!(
        counts.sum::<u64>() >= seen.len() as u64,
        "calls were undercounted"
    );
    for name in ["authority.db", "receipts.db", "sessions.db"] {
        assert_eq!(
            query(
                &edge.setup.path("state").join(name),
                "PRAGMA integrity_check"
            ),
            ["ok"]
        );
    }
    println!(
        "{kills} kills: {} calls answered, {} seen by a child, {} receipts ({} incomplete); {} revocations, {} rotations, {} ready sessions, {} tombstones",
        load.answered(),
        seen.len(),
        receipts.len(),
        verdicts(&receipts)
            .iter()
            .filter(|verdict| **verdict == "incomplete")
            .count(),
        writes.revocations.len(),
        writes.keys.len(),
        writes.ready.len(),
        writes.closed.len(),
    );
}

#[tokio::test]
async fn a_call_in_flight_gets_one_incomplete_receipt_at_the_next_start() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    let _call = session.act(json!([{"gate": "never"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    let edge = edge.restart(Signal::KILL).await.restart(Signal::KILL).await;

    let receipts = edge.tool_receipts().await;
    assert_eq!(verdicts(&receipts), ["incomplete"]);
    assert_eq!(receipts[0]["action"]["parameters"]["tag"], session.id);
    assert_eq!(
        edge.get("/admin/budgets").await["usages"][0]["invocationCount"],
        1
    );
}

#[tokio::test]
async fn a_child_that_ignores_its_input_and_sigterm_does_not_outlive_a_killed_edge() {
    let stubborn = r#"trap '' TERM; echo $$ >pid; read -r line; exec sleep 120"#;
    let edge = Setup::new().child(&["sh", "-c", stubborn]).start().await;
    let _opening = tokio::spawn(edge.client().post(request("initialize", json!({}))).send());
    let pid = || {
        std::fs::read_to_string(edge.setup.path("pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    until("the child starts", async || pid().is_some_and(is_running)).await;
    edge.signal(Signal::KILL);
    until("the child ends", async || !is_running(pid().unwrap())).await;
}
