//! Whether the server under test starts on what an earlier one stored, and loses none of it.

use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::json;

use crate::harness::{Context, Edge, Launch, Pair, Reply, Session, Store};

/// Stands where a scenario has a requirement id.
pub const CLAIM: &str = "upgrade";

pub async fn check(cx: &Context, old_server: &Path) -> Result<()> {
    let separate_files = [
        Store::Sessions,
        Store::Receipts,
        Store::Seed,
        Store::Revocations,
        Store::Budgets,
    ];
    for launch in [
        cx.full(),
        separate_files.into_iter().fold(cx.bare(), Launch::store),
    ] {
        let state = write_state(launch.clone().server(old_server))
            .await
            .context("on the old server")?;
        match launch.start().await {
            Ok(edge) => check_state(&edge, &state).await?,
            Err(error) => cx.claim(
                CLAIM,
                "the new server",
                false,
                "it starts on the old state",
                &error.to_string(),
            ),
        }
    }
    Ok(())
}

struct State {
    /// A ready one whose first capability is revoked, a deleted one and a closed one.
    sessions: Vec<(Session, Reply)>,
    reads: Vec<(Pair, Reply)>,
}

async fn write_state(launch: Launch) -> Result<State> {
    let edge = launch.start().await?;
    edge.read(Pair::Rotate).await?;
    let (ready, deleted, closed) = (
        edge.open_session().await?,
        edge.open_session().await?,
        edge.open_session().await?,
    );
    for session in [&ready, &deleted, &closed] {
        session.use_tool("echo").await?;
        session.use_tool("sample").await?;
    }
    edge.revoke(&ready.capabilities().await?[0]).read().await?;
    ready.echo("refused").await?.ok()?;
    deleted.delete().await?.require(204)?;
    closed.read(Pair::RevokeTrust).await?;
    closed.read(Pair::Shutdown).await?;

    let mut state = State {
        sessions: Vec::new(),
        reads: Vec::new(),
    };
    for session in [ready, deleted, closed] {
        let trust = session.read(Pair::Trust).await?;
        state.sessions.push((session, trust));
    }
    for pair in Pair::LISTS.into_iter().chain([Pair::Authority]) {
        state.reads.push((pair, edge.read(pair).await?));
    }
    edge.stop().await?;
    Ok(state)
}

async fn check_state(edge: &Edge, state: &State) -> Result<()> {
    let cx = edge.cx();
    for (pair, before) in &state.reads {
        // Other keys may change with a release; `diff` is there to show that.
        let kept = match pair {
            Pair::Authority => &[
                "/publicKey",
                "/generation",
                "/rotatedAt",
                "/trustedPublicKeys",
            ][..],
            list => &[list.rows()],
        };
        check_kept(cx, before, &edge.ask(*pair).await?, kept);
    }
    for (session, before) in &state.sessions {
        let kept = [
            "/capabilities",
            "/authContext",
            "/lifecycle/state",
            "/lifecycle/createdAt",
        ];
        check_kept(cx, before, &session.on(edge).ask(Pair::Trust).await?, &kept);
    }

    let ready = state.sessions[0].0.on(edge);
    let before = edge.ask(Pair::ToolReceipts).await?.rows("/receipts").len();
    cx.check(CLAIM, &ready.call("greet", json!({})).await?)
        .tool_success();
    cx.check(CLAIM, &edge.ask(Pair::ToolReceipts).await?)
        .rows("/receipts", before + 1);
    let revoked = ready.echo("refused").await?;
    cx.check(CLAIM, &revoked).equal(
        "whether a revoked call is allowed",
        revoked.is_tool_success(),
        false,
    );
    cx.check(CLAIM, &edge.mcp_client().send_initialize().await?)
        .status(200);
    Ok(())
}

fn check_kept(cx: &Context, before: &Reply, after: &Reply, pointers: &[&str]) {
    for pointer in pointers {
        cx.check(CLAIM, after).includes(pointer, before.at(pointer));
    }
}
