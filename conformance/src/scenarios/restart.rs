//! What other sections show on one process must also hold for what it left in its stores.

use anyhow::{Result, ensure};
use serde_json::json;

use super::authority::check_issuers;
use super::format::check_receipts_verify;
use super::steps::{NEVER, let_pass, open_sessions, sorted, stretched};
use crate::harness::{Context, Edge, Endpoint, Reply, Timing};
use crate::requirements::ids::*;

scenarios! {
    "restart",
    a_tombstone_serves_as_before: [SESSION_5, SESSION_9, REVOKE_9],
    sessions_are_listed_and_counted: [SESSION_10, HEALTH_9],
    the_retention_runs_on: [LIFE_10],
    a_revocation_is_not_new_again: [REVOKE_2, REVOKE_8],
    a_rotation_still_divides_old_from_new: [AUTHORITY_6, AUTHORITY_7],
    budgets_go_on_counting: [BUDGET_1],
    receipts_still_verify: [FORMAT_5],
}

const AFTER: &str = "after a restart";

async fn ask_after(edge: &Edge, endpoint: Endpoint, session: &str) -> Result<Reply> {
    edge.admin_for(endpoint, session).remark(AFTER).send().await
}

async fn a_tombstone_serves_as_before(cx: &Context) -> Result<()> {
    const ORIGIN: &str = "http://localhost:3000";
    let edge = cx.edge().start().await?;
    let session = edge.mcp_client().with_origin(ORIGIN).open().await?;
    let capabilities = session.capabilities().await?;
    session.set_up(Endpoint::Shutdown).await?;
    let edge = edge.restart().await?;

    let trust = ask_after(&edge, Endpoint::Trust, session.id()).await?;
    cx.check(SESSION_9, &trust).status(200);
    cx.check(SESSION_5, &trust.require(200)?)
        .field("/authContext/origin", ORIGIN)
        .field("/authContext/method/kind", "static_bearer");
    for endpoint in [Endpoint::Drain, Endpoint::Shutdown] {
        cx.check(SESSION_9, &ask_after(&edge, endpoint, session.id()).await?)
            .field("/lifecycle/state", "closed");
    }

    let revocation = ask_after(&edge, Endpoint::RevokeTrust, session.id()).await?;
    cx.check(SESSION_9, &revocation).status(200);
    cx.check(REVOKE_9, &revocation)
        .field("/newlyRevokedCount", capabilities.len());
    for capability in &capabilities {
        cx.check(REVOKE_9, &edge.revocation_of(capability).send().await?)
            .field("/revoked", true);
    }
    Ok(())
}

async fn sessions_are_listed_and_counted(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(Timing::DrainGrace, NEVER).start().await?;
    let [ready, draining, deleted, closed] = open_sessions(&edge).await?;
    draining.set_up(Endpoint::Drain).await?;
    deleted.delete().await?.require(204)?;
    closed.set_up(Endpoint::Shutdown).await?;
    let edge = edge.restart().await?;

    // Which of them outlive the restart is another matter: the trust route says which did.
    let list = edge
        .admin(Endpoint::Sessions)
        .remark(AFTER)
        .set_up()
        .await?;
    let health = edge.admin(Endpoint::Health).remark(AFTER).set_up().await?;
    let (mut active, mut ended) = (Vec::new(), Vec::new());
    for session in [ready, draining, deleted, closed] {
        let trust = ask_after(&edge, Endpoint::Trust, session.id()).await?;
        match trust.at("/lifecycle/state").as_str() {
            Some("ready" | "draining") => active.push(json!(session.id())),
            Some(_) => ended.push(json!(session.id())),
            None => drop(trust.require(404)?),
        }
    }
    for (kind, known) in [("active", active), ("terminal", ended)] {
        let listed = sorted(list.column(&format!("/{kind}Sessions"), "sessionId"));
        cx.check(HEALTH_9, &health)
            .field(&format!("/sessions/{kind}Count"), known.len());
        cx.check(SESSION_10, &list)
            .field(&format!("/{kind}Count"), listed.len())
            .that(
                &format!("{kind}Sessions"),
                listed == sorted(known),
                "each such session that the trust route knows, once",
                &format!("{} sessions", listed.len()),
            );
    }
    Ok(())
}

async fn the_retention_runs_on(cx: &Context) -> Result<()> {
    // The first edge keeps the tombstone however long it takes to stop.
    const RETENTION: u64 = 500;
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    session.set_up(Endpoint::Shutdown).await?;
    edge.stop().await?;
    let launch = edge.launch().timing(Timing::TombstoneRetention, RETENTION);
    let edge = launch.start().await?;
    let_pass(RETENTION + stretched(cx, 250)).await;

    let trust = ask_after(&edge, Endpoint::Trust, session.id()).await?;
    cx.check(LIFE_10, &trust).status(404);
    cx.check(LIFE_10, &edge.send(Endpoint::Sessions).await?)
        .rows("/terminalSessions", 0);
    Ok(())
}

async fn a_revocation_is_not_new_again(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    let [revoked, kept] = session.capabilities().await?;
    edge.revoke(&revoked).set_up().await?;
    // A tombstone outlives a restart with its capabilities, which a ready session need not.
    session.set_up(Endpoint::Shutdown).await?;
    let edge = edge.restart().await?;

    let trust = ask_after(&edge, Endpoint::Trust, session.id()).await?;
    for (capability, is_new) in [(revoked, false), (kept, true)] {
        let reply = edge.revoke(&capability).remark(AFTER).send().await?;
        cx.check(REVOKE_2, &reply).field("/newlyRevoked", is_new);
    }
    let trust = trust.require(200)?;
    cx.check(REVOKE_8, &trust).equal(
        "the revoked flags",
        trust.column("/capabilities", "revoked"),
        [true, false],
    );
    Ok(())
}

async fn a_rotation_still_divides_old_from_new(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let ended = edge.open_session().await?;
    let trust = ended.set_up(Endpoint::Trust).await?;
    let old = trust.column("/capabilities", "issuerPublicKey");
    ended.set_up(Endpoint::Shutdown).await?;
    let key = edge.set_up(Endpoint::Rotate).await?.string("/publicKey")?;
    check_issuers(cx, AUTHORITY_7, &ended, &old).await?;

    let edge = edge.restart().await?;
    // Whether the rotation itself outlives the restart is another matter.
    let current = edge
        .set_up(Endpoint::Authority)
        .await?
        .string("/publicKey")?;
    ensure!(current == key, "the authority has another key {AFTER}");
    let new = vec![json!(key); old.len()];
    check_issuers(cx, AUTHORITY_6, &edge.open_session().await?, &new).await?;
    Ok(())
}

async fn budgets_go_on_counting(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let [capability, _] = session.capabilities().await?;
    session.use_tool("echo").await?;
    session.use_tool("echo").await?;
    let edge = edge.restart().await?;
    let check_count = async |remark: &str, calls: u64| {
        let request = edge.admin(Endpoint::Budgets).remark(remark);
        let list = request.query("capability_id", &capability).send().await?;
        cx.check(BUDGET_1, &list)
            .field("/usages/0/invocationCount", calls);
        anyhow::Ok(())
    };
    check_count(AFTER, 2).await?;

    // Whether the session goes on, and with this capability, is another matter.
    let session = session.on(&edge);
    let trust = session.send(Endpoint::Trust).await?;
    if *trust.at("/capabilities/0/capabilityId") == capability
        && session.echo("hi").await?.is_tool_success()
    {
        check_count("after a restart and a third call", 3).await?;
    }
    Ok(())
}

async fn receipts_still_verify(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    edge.open_session().await?.use_tool("sample").await?;
    let edge = edge.restart().await?;
    edge.open_session().await?.use_tool("sample").await?;
    check_receipts_verify(&edge).await
}
