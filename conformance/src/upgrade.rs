//! Whether the server under test starts on what an earlier one stored, and loses none of it.

use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use crate::harness::{Context, Edge, Endpoint, Launch, Reply, Session, Store};
use crate::requirements::Id;

/// `changed` holds the paths of keys that the two builds show differently even on a fresh state.
pub(crate) async fn check(cx: &Context, old_server: &Path, changed: &[&str]) -> Result<()> {
    let separate_files = [
        Store::Sessions,
        Store::Receipts,
        Store::Seed,
        Store::Revocations,
        Store::Budgets,
    ];
    for launch in [
        cx.edge(),
        separate_files
            .into_iter()
            .fold(cx.edge_without_stores(), Launch::store),
    ] {
        let mut state = write_state(launch.clone().server(old_server))
            .await
            .context("on the old server")?;
        let views = state.sessions.iter_mut().map(|(_, reply)| reply);
        for reply in views.chain(state.reads.iter_mut().map(|(_, reply)| reply)) {
            changed
                .iter()
                .for_each(|path| remove(&mut reply.json, path));
        }
        let kept = async {
            let edge = launch.start().await?;
            check_state(&edge, &state).await?;
            cx.confirm_edges_alive().await
        };
        if let Err(error) = kept.await {
            let (expected, actual) = (
                "it starts on the old state, and answers",
                format!("{error:#}"),
            );
            cx.claim(Id::UPGRADE, "the new server", false, expected, &actual);
        }
    }
    Ok(())
}

/// A path is such as `receipts/*/id`, where `*` is every row.
fn remove(value: &mut Value, path: &str) {
    match (value, path.split_once('/')) {
        (Value::Array(rows), Some(("*", rest))) => rows.iter_mut().for_each(|it| remove(it, rest)),
        (Value::Object(object), Some((key, rest))) => {
            object
                .get_mut(key)
                .into_iter()
                .for_each(|it| remove(it, rest));
        }
        (Value::Object(object), None) => drop(object.remove(path)),
        _ => {}
    }
}

struct State {
    /// A ready one whose first capability is revoked, a deleted one and a closed one.
    sessions: Vec<(Session, Reply)>,
    reads: Vec<(Endpoint, Reply)>,
}

async fn write_state(launch: Launch) -> Result<State> {
    let edge = launch.start().await?;
    edge.set_up(Endpoint::Rotate).await?;
    let (ready, deleted, closed) = (
        edge.open_session().await?,
        edge.open_session().await?,
        edge.open_session().await?,
    );
    for session in [&ready, &deleted, &closed] {
        session.use_tool("echo").await?;
        session.use_tool("sample").await?;
    }
    edge.revoke(&ready.capabilities().await?.echo)
        .set_up()
        .await?;
    ready.echo("refused").await?.require(200)?;
    deleted.delete().await?.require(204)?;
    closed.set_up(Endpoint::RevokeTrust).await?;
    closed.set_up(Endpoint::Shutdown).await?;

    let mut state = State {
        sessions: Vec::new(),
        reads: Vec::new(),
    };
    for session in [ready, deleted, closed] {
        let trust = session.set_up(Endpoint::Trust).await?;
        state.sessions.push((session, trust));
    }
    for endpoint in Endpoint::LISTS.into_iter().chain([Endpoint::Authority]) {
        state.reads.push((endpoint, edge.set_up(endpoint).await?));
    }
    edge.stop().await?;
    Ok(state)
}

async fn check_state(edge: &Edge, state: &State) -> Result<()> {
    let cx = edge.cx();
    for (endpoint, before) in &state.reads {
        // Other keys may change with a release; `diff` is there to show that.
        let kept = match endpoint {
            Endpoint::Authority => &[
                "/publicKey",
                "/generation",
                "/rotatedAt",
                "/trustedPublicKeys",
            ][..],
            list => &[list.rows()],
        };
        check_kept(cx, before, &edge.send(*endpoint).await?, kept);
    }
    for (session, before) in &state.sessions {
        let kept = [
            "/capabilities",
            "/authContext",
            "/lifecycle/state",
            "/lifecycle/createdAt",
        ];
        check_kept(
            cx,
            before,
            &session.on(edge).send(Endpoint::Trust).await?,
            &kept,
        );
    }

    let ready = state.sessions[0].0.on(edge);
    let before = edge
        .send(Endpoint::ToolReceipts)
        .await?
        .rows("/receipts")
        .len();
    cx.check(Id::UPGRADE, &ready.call("greet", json!({})).await?)
        .tool_success();
    cx.check(Id::UPGRADE, &edge.send(Endpoint::ToolReceipts).await?)
        .rows("/receipts", before + 1);
    let revoked = ready.echo("refused").await?;
    cx.check(Id::UPGRADE, &revoked).equal(
        "whether a revoked call is allowed",
        revoked.is_tool_success(),
        false,
    );
    cx.check(Id::UPGRADE, &edge.mcp_client().send_initialize().await?)
        .status(200);
    Ok(())
}

fn check_kept(cx: &Context, before: &Reply, after: &Reply, pointers: &[&str]) {
    for pointer in pointers
        .iter()
        .filter(|it| before.json.pointer(it).is_some())
    {
        let [before, after] = [before, after].map(|reply| in_one_order(reply, pointer));
        cx.check(Id::UPGRADE, &after)
            .includes(pointer, before.at(pointer));
    }
}

/// The order of these lists is free, at least within one second.
fn in_one_order(reply: &Reply, pointer: &str) -> Reply {
    let mut reply = reply.clone();
    if let Some(Value::Array(rows)) = reply.json.pointer_mut(pointer) {
        rows.sort_by_cached_key(|row| match row {
            Value::String(key) => key.clone(),
            _ => json!([row["capabilityId"], row["grantIndex"]]).to_string(),
        });
    }
    reply
}
