//! A start that finds unfinished calls has work of its own to do. Every rule holds after it too.

use super::budget::check_usages;
use super::format::{check_one_kernel_key, check_receipts_verify};
use super::prelude::*;
use super::receipt::{check_allowed_call, check_child_receipt};
use super::revoke::check_revoked;

scenarios! {
    "crash",
    /// Sample, hold a call at the child, rotate, revoke, and kill the edge.
    /// After a start, the key and its time, the revocation, both sessions and the receipts of both calls must be there.
    /// New calls must leave receipts that lead the list, and all must verify. Repeat with the busy session shut down before the kill.
    a_recovery_loses_nothing_and_spoils_nothing in EVERY_MODE: [
        CRASH_1, CRASH_2, CRASH_3, AUTHORITY_12, RECEIPT_1, RECEIPT_2, RECEIPT_6, FORMAT_5,
    ],
    /// Make calls, and kill the edge during a further one. After a start, each answered call must be counted.
    /// Old and new receipts must have one `kernel_key`, and still after a restart under another policy and server id.
    a_recovery_keeps_the_counts_and_the_kernel_key in SESSION_DB (Once): [CRASH_1, FORMAT_10],
}

async fn a_recovery_loses_nothing_and_spoils_nothing(cx: &Context) -> Result<()> {
    let mut edge = cx.edge().start().await?;
    for (round, state) in (1..).zip([Ready, Closed]) {
        let [answered, busy] = open_sessions(&edge).await?;
        answered.use_tool("sample").await?;
        let [revoked, _] = answered.capability_ids().await?;
        let _call = busy.start_waiting_call().await?;
        let rotation = edge.set_up(Rotate).await?;
        edge.revoke(&revoked).set_up().await?;
        if state == Closed {
            busy.set_up(Shutdown).await?;
        }

        cx.step(format!(
            "killed during the call of a session that is {}",
            json!(state)
        ));
        edge = edge.crash_and_restart().await?;
        let authority = edge.send(Authority).await?;
        cx.check(CRASH_1, &authority)
            .field("/publicKey", rotation.at("/publicKey"))
            .field("/generation", rotation.at("/generation"));
        cx.check(AUTHORITY_12, &authority)
            .field("/rotatedAt", rotation.at("/rotatedAt"));
        check_revoked(CRASH_1, &edge, &revoked).await?;
        for (session, state) in [(&answered, Ready), (&busy, state)] {
            check_state(CRASH_2, &session.on(&edge), state).await?;
        }
        for (id, tool, rows) in [(CRASH_1, "sample", 2 * round - 1), (CRASH_3, "wait", round)] {
            let has_come = |list: &Reply| list.rows("/receipts").len() >= rows;
            let request = edge.admin(ToolReceipts).query("tool_name", tool);
            cx.check(id, &request.poll(has_come).await?)
                .rows("/receipts", rows);
        }

        let further_calls = async {
            let session = edge.open_session().await?;
            check_child_receipt(&session, "hi").await?;
            cx.check(RECEIPT_6, &check_allowed_call(&session, "greet").await?)
                .field("/receipts/0/tool_name", "greet");
            check_receipts_verify(&edge).await
        };
        let ids = [RECEIPT_1, RECEIPT_2, RECEIPT_6, FORMAT_5];
        if cx.part(&ids, further_calls).await.is_none() || cx.is_brief() {
            break;
        }
    }
    Ok(())
}

async fn a_recovery_keeps_the_counts_and_the_kernel_key(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let own = session.capabilities().await?;
    session.use_tool("sample").await?;
    let _call = session.start_waiting_call().await?;

    cx.step("killed during a call");
    let edge = edge.crash_and_restart().await?;
    // Whether the call that was cut off counts is free.
    let budgets = edge.admin(Budgets).query("capability_id", &own.rest);
    let is_cut_call_counted = budgets.send().await?.at("/usages/0/invocationCount") == 2;
    let rest = 1 + u32::from(is_cut_call_counted);
    check_usages(CRASH_1, &edge, &[(&own.echo, 0, 1), (&own.rest, 0, rest)]).await?;
    edge.open_session().await?.use_tool("sample").await?;
    check_one_kernel_key(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("and restarted under another policy and server id");
    edge.stop().await?;
    let launch = edge.launch().policy(three_grants());
    let edge = launch.flag("--server-id", "renamed").start().await?;
    edge.open_session().await?.use_tool("sample").await?;
    check_one_kernel_key(&edge).await.map(drop)
}
