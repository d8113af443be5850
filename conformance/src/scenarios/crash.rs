//! CRASH: what is there after SIGKILL. Each kind of write is once the very last before the kill,
//! since a later write may be what saves it.

use futures_util::future::try_join_all;

use super::budget::check_usages;
use super::prelude::*;
use super::revoke::{check_listed, check_revoked};
use super::session::check_shows_as_before;

scenarios! {
    "crash",
    /// Rotate, kill the edge at once, and start it again. The key, the generation and the trusted keys must be those of the reply.
    /// Repeat after two rotations, and with a seed file.
    a_confirmed_rotation_survives in EVERY_MODE (Once): [CRASH_1],
    /// Revoke a capability, kill the edge at once, and start it again. It must be listed, and its call must fail.
    /// Repeat after the trust POST of a busy session, that of an ended one, and ten revocations at once.
    a_confirmed_revocation_survives in EVERY_MODE (EachState): [CRASH_1],
    /// Make a call that samples, kill the edge at once, and start it again. Its receipts, its verdict and its count must be there.
    /// Repeat after a plain call, a refused one, and five at once.
    an_answered_call_survives in EVERY_MODE (EachState): [CRASH_1],
    /// Open six sessions, and kill the edge during a call, right after the last handshake. After a start they must show as before, and be served.
    /// Kill it right after a shutdown, a `DELETE`, the shutdown of a draining session, and an `initialize`. Each state must be there.
    sessions_and_tombstones_survive in EVERY_MODE (EachChild): [CRASH_2],
    /// Hold a call at the child (and one of a draining session, if each has its own child), and kill the edge.
    /// After a start each must have one receipt, and still one after a second kill.
    a_call_that_the_child_had_leaves_a_receipt in EVERY_MODE (Once): [CRASH_3],
}

async fn a_confirmed_rotation_survives(cx: &Context) -> Result<()> {
    let mut launches = vec![("", cx.edge(), &[1, 2][..])];
    if cx.mode().state != State::Forwarded {
        launches.push((
            " of a seed file",
            with_seed(cx.edge_without_authority())?,
            &[2],
        ));
    }
    for (backend, launch, rounds) in launches {
        let mut edge = launch.start().await?;
        for &rotations in rounds {
            cx.step(format!("killed after {rotations} rotations{backend}"));
            let mut last = Reply::default();
            for _ in 0..rotations {
                last = edge.set_up(Rotate).await?;
            }
            edge = edge.crash_and_restart().await?;
            let read = edge.send(Authority).await?;
            let trusted = |reply: &Reply| sorted(reply.rows("/trustedPublicKeys").to_vec());
            cx.check(CRASH_1, &read)
                .field("/publicKey", last.at("/publicKey"))
                .equal("generation", read.at("/generation"), last.at("/generation"))
                .equal("trustedPublicKeys", trusted(&read), trusted(&last));
            if cx.is_brief() {
                return Ok(());
            }
        }
    }
    Ok(())
}

async fn a_confirmed_revocation_survives(cx: &Context) -> Result<()> {
    let mut revoked = Vec::new();
    let mut crash_and_check = async |edge: &Edge, new: Vec<String>| {
        let edge = edge.crash_and_restart().await?;
        revoked.extend(new);
        let all: Vec<_> = revoked.iter().map(String::as_str).collect();
        check_listed(CRASH_1, &edge, &all).await?;
        check_revoked(CRASH_1, &edge, all[all.len() - 1]).await?;
        anyhow::Ok(edge)
    };

    cx.step("killed after a revocation");
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let own = session.capabilities().await?;
    edge.revoke(&own.echo).set_up().await?;
    let edge = crash_and_check(&edge, vec![own.echo]).await?;
    check_call_fails(CRASH_1, &session.on(&edge), "echo").await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("killed after the trust POST of a session with a call in flight");
    let session = edge.open_session().await?;
    let (own, _call) = (
        session.all_capability_ids().await?,
        session.start_waiting_call().await?,
    );
    session.set_up(RevokeTrust).await?;
    let edge = crash_and_check(&edge, own).await?;
    check_call_fails(CRASH_1, &session.on(&edge), "greet").await?;

    cx.step("killed after the trust POST of an ended session");
    let session = edge.open_session().await?;
    let own = session.all_capability_ids().await?;
    session.set_up(Shutdown).await?;
    session.set_up(RevokeTrust).await?;
    let edge = crash_and_check(&edge, own).await?;

    cx.step("killed after ten revocations at once");
    let ids: Vec<_> = (0..10).map(|number| format!("at-once-{number}")).collect();
    try_join_all(ids.iter().map(async |id| edge.revoke(id).set_up().await)).await?;
    crash_and_check(&edge, ids).await.map(drop)
}

/// Claims how many receipts there are. An edge may send them to its control plane after the start.
async fn check_receipts(id: Id, edge: &Edge, list: Endpoint, expected: usize) -> Result<Reply> {
    let may_come_later = edge.cx().mode().state == State::Forwarded || id == CRASH_3;
    let is_whole = |list: &Reply| !may_come_later || list.rows("/receipts").len() >= expected;
    let reply = edge.admin(list).poll(is_whole).await?;
    edge.cx().check(id, &reply).rows("/receipts", expected);
    Ok(reply)
}

async fn an_answered_call_survives(cx: &Context) -> Result<()> {
    let mut edge = cx.edge().start().await?;
    let (mut verdicts, mut samples, mut counts) = (Vec::new(), 0, Vec::new());
    for (label, tool, calls) in [
        ("a call that sampled", "sample", 1),
        ("a call", "greet", 1),
        ("a refused call", "echo", 0),
        ("five calls at once", "greet", 5),
    ] {
        cx.step(format!("killed after {label}"));
        let session = edge.open_session().await?;
        let own = session.capabilities().await?;
        verdicts.push(json!("allow"));
        counts.push((own.echo.clone(), 1));
        if calls == 0 {
            edge.revoke(&own.echo).set_up().await?;
            session.echo(REFUSED).await?.require(200)?;
            verdicts.push(json!("deny"));
        } else {
            try_join_all((0..calls).map(|_| session.use_tool(tool))).await?;
            verdicts.extend((0..calls).map(|_| json!("allow")));
            samples += usize::from(tool == "sample");
            counts.push((own.rest, calls));
        }

        edge = edge.crash_and_restart().await?;
        let tools = check_receipts(CRASH_1, &edge, ToolReceipts, verdicts.len()).await?;
        let listed = tools
            .rows("/receipts")
            .iter()
            .map(|row| row["decision"]["verdict"].clone());
        cx.check(CRASH_1, &tools)
            .equal("the verdicts", sorted(listed), sorted(verdicts.clone()));
        check_receipts(CRASH_1, &edge, ChildReceipts, samples).await?;
        if cx.mode().state == State::SessionDb {
            let rows: Vec<_> = counts.iter().map(|(id, count)| (id, 0, *count)).collect();
            check_usages(CRASH_1, &edge, &rows).await?;
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn sessions_and_tombstones_survive(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let sessions = open_sessions::<5>(&edge).await?;
    let [used, busy, closed, deleted, drained] = &sessions;
    used.use_tool("echo").await?;
    let mut before = Vec::new();
    for session in &sessions {
        before.push(session.set_up(Trust).await?);
    }

    cx.step("killed during a call, and right after a handshake");
    let _call = busy.start_waiting_call().await?;
    let newest = edge.open_session().await?;
    let mut edge = edge.crash_and_restart().await?;
    for (session, before) in sessions.iter().zip(&before) {
        check_shows_as_before(CRASH_2, &session.on(&edge), before).await?;
    }
    for session in [used, busy, &newest] {
        cx.check(CRASH_2, &session.on(&edge).echo("hi").await?)
            .tool_success();
    }
    // What follows needs those sessions.
    if cx.has_missed(CRASH_2) || cx.is_brief() {
        return Ok(());
    }

    let endings = [
        (Ending::Shutdown, closed),
        (Ending::Delete, deleted),
        (Ending::Shutdown, drained),
    ];
    for (round, (ending, session)) in endings.into_iter().enumerate() {
        cx.step(format!(
            "killed right after a session was {}",
            ending.name()
        ));
        if session.id() == drained.id() {
            session.on(&edge).set_up(Drain).await?;
        }
        ending.end(&session.on(&edge)).await?;
        edge = edge.crash_and_restart().await?;
        for (ending, session) in &endings[..=round] {
            check_state(CRASH_2, &session.on(&edge), ending.state()).await?;
        }
        check_state(CRASH_2, &used.on(&edge), Ready).await?;
    }

    cx.step("killed right after an initialize");
    let initialized = edge.mcp_client().initialize().await?;
    check_state(
        CRASH_2,
        &initialized.on(&edge.crash_and_restart().await?),
        Ready,
    )
    .await
}

async fn a_call_that_the_child_had_leaves_a_receipt(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let [first, second] = open_sessions(&edge).await?;
    let own = first.capabilities().await?;
    let mut calls = vec![first.start_waiting_call().await?];
    if cx.mode().child == Child::Dedicated {
        calls.push(second.start_waiting_call().await?);
        second.set_up(Drain).await?;
    }

    let mut edge = edge;
    for label in ["killed during a call", "and killed once more"] {
        cx.step(label);
        edge = edge.crash_and_restart().await?;
        let list = check_receipts(CRASH_3, &edge, ToolReceipts, 1 + calls.len()).await?;
        let is_the_call =
            |row: &Value| row["tool_name"] == "wait" && row["capability_id"] == own.rest;
        let holds = list.rows("/receipts").iter().any(is_the_call);
        let called = |row: &Value| json!({"tool_name": row["tool_name"], "capability_id": row["capability_id"]});
        let expected = json!({"tool_name": "wait", "capability_id": own.rest});
        let actual = json!(sorted(list.rows("/receipts").iter().map(called))).to_string();
        cx.check(CRASH_3, &list)
            .that("rows", holds, &format!("one with {expected}"), &actual);
        if !holds || cx.is_brief() {
            break;
        }
    }
    Ok(())
}
