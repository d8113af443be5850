//! Set-up and claims that several sections share.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::harness::{
    Context, Edge, Endpoint, Launch, Reply, Session, StartError, Store, Timing, now_millis,
    wait_until,
};
use crate::requirements::Id;

/// As a timing, longer than any scenario.
pub const NEVER: u64 = 3_600_000;
pub const THREE_GRANTS_POLICY: &str = include_str!("../../../fixtures/policies/three-grants.yaml");
/// The first Ed25519 test vector of RFC 8032.
const SEED: &str = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60\n";
pub const SEED_PUBLIC_KEY: &str =
    "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

pub const FOREIGN_ORIGIN: &str = "https://example.test";
pub const NO_BEARER: &str = "missing or invalid bearer token";
pub const WRONG_BEARER: &str = "missing or invalid admin bearer token";
pub const ORIGIN_NOT_ALLOWED: &str = "origin not allowed";
pub const UNKNOWN_MCP_SESSION: &str = "unknown MCP session";

/// Adds `--authority-seed-file`, with a known seed in it.
pub fn with_seed(launch: Launch) -> Result<Launch> {
    launch.write(launch.path(Store::Seed), SEED)?;
    Ok(launch.store(Store::Seed))
}

/// A span of time in a scenario, stretched by `--patience` and never shrunk.
pub fn stretched(cx: &Context, millis: u64) -> u64 {
    millis.max(cx.scaled(Duration::from_millis(millis)).as_millis() as u64)
}

/// Lets the clock move on, so that two moments that the edge records can be told apart.
pub async fn let_pass(millis: u64) {
    wait_until(now_millis() + millis).await;
}

/// Starts an edge where starting is itself the claim. `None` means that the claim has failed.
pub async fn must_start(
    cx: &Context,
    id: Id,
    subject: &str,
    launch: &Launch,
) -> Result<Option<Edge>> {
    match launch.start().await {
        Ok(edge) => Ok(Some(edge)),
        Err(error @ StartError::Exited { .. }) => {
            // Only an edge that starts on other flags is at fault for these.
            cx.edge_without_stores().start().await?;
            cx.claim(id, subject, false, "the ready line", &error.to_string());
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// Whether a request got the status that a claim takes for granted. If not, `id` is blocked.
pub fn provoked(cx: &Context, id: Id, reply: &Reply, status: u16) -> bool {
    if !reply.is(status) {
        cx.block(
            id,
            format!("{} gave {}, not {status}", reply.label, reply.summary()),
        );
    }
    reply.is(status)
}

pub fn passes_the_gate(status: u16) -> bool {
    !matches!(status, 401 | 403)
}

/// A 4xx that is about the request's own content.
pub fn is_bad_input(status: u16) -> bool {
    (400..500).contains(&status) && !matches!(status, 401 | 403 | 404 | 405)
}

/// All that an admin write can change, as the reads show it.
pub async fn admin_state(edge: &Edge) -> Result<Value> {
    let authority = edge.set_up(Endpoint::Authority).await?;
    let listed = edge.set_up(Endpoint::Sessions).await?;
    let sessions = listed
        .rows("/activeSessions")
        .iter()
        .chain(listed.rows("/terminalSessions"));
    let states =
        sessions.map(|session| json!([session["sessionId"], session["lifecycle"]["state"]]));
    let revoked = edge
        .set_up(Endpoint::Revocations)
        .await?
        .column("/revocations", "capabilityId");
    Ok(json!({
        "key": authority.at("/publicKey"),
        "generation": authority.at("/generation"),
        "sessions": sorted(states),
        "revoked": sorted(revoked),
    }))
}

/// For comparing lists whose order is not under test.
pub fn sorted(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by_cached_key(Value::to_string);
    values
}

/// Whether a call of `echo` with this message reached a child.
pub fn child_saw(edge: &Edge, message: &str) -> bool {
    edge.calls_seen_by_children()
        .iter()
        .any(|call| call["arguments"]["message"] == message)
}

/// A session that has ended.
pub struct Ended {
    pub session: Session,
    /// How it ended, as part of a snapshot's name.
    pub how: &'static str,
    pub state: &'static str,
}

impl Ended {
    pub fn shares_an_edge_with(&self, other: &Self) -> bool {
        self.session.edge().address() == other.session.edge().address()
    }
}

/// One session for each way to end. Idling out takes an edge of its own, on which no other session
/// could be relied on to stay.
pub async fn ended_sessions(cx: &Context) -> Result<Vec<Ended>> {
    let impatient = cx.edge().timing(Timing::IdleExpiry, 200).start().await?;
    let idle = impatient.mcp_client().initialize().await?;
    let edge = cx.edge().timing(Timing::DrainGrace, 20).start().await?;
    let [drained, deleted, closed] = open_sessions(&edge).await?;
    drained.set_up(Endpoint::Drain).await?;
    deleted.delete().await?.answered()?;
    closed.set_up(Endpoint::Shutdown).await?;

    let mut ended = Vec::new();
    for (session, how, state) in [
        (deleted, "deleted", "deleted"),
        (closed, "closed", "closed"),
        (drained, "drained", "deleted"),
        (idle, "expired", "expired"),
    ] {
        let state_in = |list: &Reply| {
            let entry = session.entry_in(list).ok()?;
            list.string(&format!("{entry}/lifecycle/state")).ok()
        };
        let list = session
            .admin(Endpoint::Sessions)
            .poll(|list| state_in(list).as_deref() == Some(state))
            .await?
            .require(200)?;
        let found = state_in(&list).unwrap_or("not listed".to_owned());
        ensure!(
            found == state,
            "a session that should be {state} by now is {found}"
        );
        ended.push(Ended {
            session,
            how,
            state,
        });
    }
    Ok(ended)
}

pub async fn open_sessions<const N: usize>(edge: &Edge) -> Result<[Session; N]> {
    let mut sessions = std::array::from_fn(|_| edge.mcp_client());
    for session in &mut sessions {
        *session = edge.open_session().await?;
    }
    Ok(sessions)
}
