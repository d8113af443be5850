//! FORMAT: what existing clients rely on. Most of FORMAT-1 and FORMAT-2 is checked along the way,
//! by the snapshots of the other sections.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::steps::{NEVER, THREE_GRANTS_POLICY, child_saw, ended_sessions, open_sessions};
use crate::formats::receipt;
use crate::harness::{Context, Edge, Endpoint, Session, Timing};
use crate::requirements::ids::*;

scenarios! {
    "format",
    mcp_says_why_a_session_is_gone: [FORMAT_2],
    receipts_verify: [FORMAT_5],
    a_ready_session_outlives_a_restart: [FORMAT_6],
    a_ready_session_outlives_a_rotation_and_a_restart: [FORMAT_7],
    a_new_policy_does_not_undo_a_revocation: [FORMAT_8],
}

async fn mcp_says_why_a_session_is_gone(cx: &Context) -> Result<()> {
    let draining = cx
        .edge_without_stores()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?
        .open_session()
        .await?;
    draining.set_up(Endpoint::Drain).await?;
    let mut cases = vec![(draining, "draining", &[Method::GET][..])];
    let ended = ended_sessions(cx).await?.into_iter();
    cases.extend(ended.map(|ended| (ended.session, ended.how, &[Method::GET, Method::DELETE][..])));

    for (session, name, other_methods) in cases {
        let call = session.echo("hi").await?;
        cx.check(FORMAT_2, &call).snapshot(name);
        for method in other_methods {
            let reply = session.request(method.clone()).remark(name).send().await?;
            if matches!(reply.status, Some(409 | 410)) {
                cx.check(FORMAT_2, &reply).text(&call.text);
            }
        }
    }
    Ok(())
}

async fn receipts_verify(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    // Numbers, escapes and a key order in which canonical JSON differs from the usual kinds.
    let awkward = json!({
        "f": 1.5, "g": 1.0, "h": 1e21, "i": 1e-7, "k": {"\u{fb33}": 1, "😀": 2}, "s": "é€😀\u{2028}\n",
    });
    session.call("greet", awkward).await?.require(200)?;
    edge.set_up(Endpoint::Rotate).await?;
    session.use_tool("echo").await?;
    session.set_up(Endpoint::RevokeTrust).await?;
    session.echo("refused").await?.require(200)?;
    check_receipts_verify(&edge).await
}

pub(super) async fn check_receipts_verify(edge: &Edge) -> Result<()> {
    type Verify = fn(&Value) -> Result<(), receipt::Flaw>;
    for (list, verify) in [
        (Endpoint::ToolReceipts, receipt::verify_tool as Verify),
        (Endpoint::ChildReceipts, receipt::verify_child),
    ] {
        let reply = edge.set_up(list).await?;
        ensure!(
            !reply.rows("/receipts").is_empty(),
            "{} is empty after a call that sampled",
            reply.label
        );
        for (index, row) in reply.rows("/receipts").iter().enumerate() {
            let flaw = verify(row).err().map(|flaw| flaw.to_string());
            edge.cx().check(FORMAT_5, &reply).that(
                &format!("receipt {index}"),
                flaw.is_none(),
                "it verifies",
                &flaw.unwrap_or_default(),
            );
        }
    }
    Ok(())
}

/// Restarts the edge, and claims that the session goes on with the capabilities that it had.
async fn check_resumes(id: Id, edge: &Edge, sessions: &[Session]) -> Result<()> {
    let mut before = Vec::new();
    for session in sessions {
        before.push(session.set_up(Endpoint::Trust).await?);
    }
    let edge = edge.restart().await?;
    for (session, before) in sessions.iter().zip(before) {
        let session = session.on(&edge);
        for tool in ["echo", "sample"] {
            edge.cx()
                .check(id, &session.call(tool, json!({})).await?)
                .tool_success();
        }
        let after = session
            .admin(Endpoint::Trust)
            .remark("after a restart")
            .send()
            .await?;
        edge.cx()
            .check(id, &after)
            .field("/lifecycle/state", "ready")
            .includes("/capabilities", before.at("/capabilities"));
    }
    Ok(())
}

async fn used_sessions(edge: &Edge) -> Result<[Session; 2]> {
    let sessions = open_sessions::<2>(edge).await?;
    for session in &sessions {
        session.use_tool("echo").await?;
    }
    Ok(sessions)
}

async fn a_ready_session_outlives_a_restart(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    check_resumes(FORMAT_6, &edge, &used_sessions(&edge).await?).await
}

async fn a_ready_session_outlives_a_rotation_and_a_restart(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let sessions = used_sessions(&edge).await?;
    edge.set_up(Endpoint::Rotate).await?;
    check_resumes(FORMAT_7, &edge, &sessions).await
}

async fn a_new_policy_does_not_undo_a_revocation(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    session.set_up(Endpoint::RevokeTrust).await?;
    edge.stop().await?;

    let edge = edge.launch().policy(THREE_GRANTS_POLICY).start().await?;
    for tool in ["echo", "greet"] {
        let call = session
            .on(&edge)
            .call(tool, json!({"message": "refused"}))
            .await?;
        cx.check(FORMAT_8, &call)
            .equal("whether the call is allowed", call.is_tool_success(), false)
            .equal(
                "whether the child saw the call",
                child_saw(&edge, "refused"),
                false,
            );
    }
    Ok(())
}
