//! An edge with one store, or none: no rule needs a store that it does not name.

use super::enforce_access::{check_needs_the_bearer, check_refuses_foreign_origins};
use super::enforce_policy::{check_only_granted_tools, with_some_grants};
use super::prelude::*;
use super::receipt::check_child_receipt;
use super::revoke::check_revoked;
use super::revoked_calls::check_call_is_revoked;

scenarios! {
    "store",
    /// On an edge with no store, a session must refuse wrong bearers, foreign origins, and tools with no grant.
    with_none_sessions_are_guarded in FEW_STORES (Once): [ENFORCE_1, ENFORCE_2, ENFORCE_3],
    /// On an edge with no store, delete, shut down and drain a session. Each must have its state, keep it, count as terminal, and get 410.
    /// An unknown id must be a 404, and so must a tombstone past its retention.
    with_none_sessions_end in FEW_STORES (Once): [LIFE_3, LIFE_5, LIFE_6, LIFE_7, LIFE_10, SESSION_7, SESSION_8],
    /// With only `--revocation-db`, revoke a session. Its call must be refused, and the revocation be listed after a restart.
    /// Revoke an id, and kill the edge. After a start, it must be listed.
    a_revocation_file_is_enough in FEW_STORES (Once): [REVOKE_6, REVOKE_8, CRASH_1],
    /// With only `--receipt-db`, sample once. Each list must have one receipt, and still after a restart.
    /// Sample again, and kill the edge. After a start, each must have two.
    a_receipt_file_is_enough in FEW_STORES (Once): [RECEIPT_1, RECEIPT_2, RECEIPT_8, CRASH_1],
    /// With only `--authority-db`, and then only a seed file, rotate. The read and a new session must have the new key, and still after a restart.
    /// Restart the first with a seed file too. The read must still have the database's key.
    an_authority_file_is_enough in FEW_STORES (Once): [AUTHORITY_5, AUTHORITY_6],
    /// With only `--session-db` and admission off, delete one session and shut down another. After a restart, both must be listed in those states.
    a_session_file_is_enough in FEW_STORES (Once): [SESSION_9],
}

async fn with_none_sessions_are_guarded(cx: &Context) -> Result<()> {
    let edge = with_some_grants(cx.edge_without_stores()).start().await?;
    let session = edge.open_session().await?;
    check_needs_the_bearer(&session).await?;
    check_refuses_foreign_origins(&session).await?;
    check_only_granted_tools(&session).await
}

async fn with_none_sessions_end(cx: &Context) -> Result<()> {
    let launch = cx.edge_without_stores().timing(DrainGrace, SHORT_GRACE);
    let edge = launch.start().await?;
    let [deleted, closed, drained] = open_sessions(&edge).await?;
    cx.check(LIFE_5, &deleted.delete().await?).status(204);
    cx.check(LIFE_6, &closed.send(Shutdown).await?).status(200);
    let drain = drained.set_up(Drain).await?;

    wait_out(&drain, SHORT_GRACE).await;

    for (id, session, state) in [
        (LIFE_5, deleted, Deleted),
        (LIFE_6, closed, Closed),
        (LIFE_3, drained, Deleted),
    ] {
        cx.check(id, &session.echo(REFUSED).await?).status(410);
        cx.check(id, &session.entry_in(&edge.send(Sessions).await?))
            .field("/lifecycle/state", state);
        for write in [Drain, Shutdown] {
            cx.check(SESSION_8, &session.send(write).await?)
                .field("/lifecycle/state", state);
        }
    }
    for write in [Drain, Shutdown] {
        cx.check(SESSION_7, &edge.send(write).await?).status(404);
    }
    check_counts(LIFE_7, &edge, 0, 3).await?;

    if cx.is_brief() {
        return Ok(());
    }
    let purge = async {
        let forgetful = launch.timing(TombstoneRetention, 1).start().await?;
        let purged = forgetful.open_session().await?;
        wait_out(&purged.set_up(Shutdown).await?, 1).await;
        cx.check(LIFE_10, &purged.send(Drain).await?).status(404);
        Ok(())
    };
    cx.part(&[LIFE_10], purge).await;
    Ok(())
}

async fn a_revocation_file_is_enough(cx: &Context) -> Result<()> {
    let launch = cx.edge_without_stores().store(Store::Revocations);
    let edge = launch.start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    let [capability, _] = session.capability_ids().await?;
    session.set_up(RevokeTrust).await?;
    check_call_is_revoked(REVOKE_6, &session, "echo").await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let edge = edge.restart().await?;
    check_revoked(REVOKE_8, &edge, &capability).await?;

    cx.step("killed after a revocation");
    edge.revoke("last").set_up().await?;
    check_revoked(CRASH_1, &edge.crash_and_restart().await?, "last")
        .await
        .map(drop)
}

async fn a_receipt_file_is_enough(cx: &Context) -> Result<()> {
    let check_rows = async |id: Id, edge: &Edge, rows: usize| {
        for list in RECEIPT_LISTS {
            cx.check(id, &edge.send(list).await?)
                .rows("/receipts", rows);
        }
        anyhow::Ok(())
    };
    let launch = cx.edge_without_stores().store(Store::Receipts);
    let edge = launch.start().await?;
    check_child_receipt(&edge.open_session().await?, "hi").await?;
    cx.check(RECEIPT_1, &edge.send(ToolReceipts).await?)
        .rows("/receipts", 1);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let edge = edge.restart().await?;
    check_rows(RECEIPT_8, &edge, 1).await?;

    cx.step("killed after a call");
    edge.open_session().await?.use_tool("sample").await?;
    check_rows(CRASH_1, &edge.crash_and_restart().await?, 2).await
}

async fn an_authority_file_is_enough(cx: &Context) -> Result<()> {
    let check_key = async |edge: &Edge, key: &Value| {
        cx.check(AUTHORITY_5, &edge.send(Authority).await?)
            .field("/publicKey", key);
        anyhow::Ok(())
    };
    let check_issues = async |edge: &Edge, key: &Value| {
        let session = edge.open_session().await?;
        let entry = session.entry_in(&edge.set_up(Sessions).await?);
        let issuers = entry.column("/capabilities", "issuerPublicKey");
        cx.check(AUTHORITY_6, &entry)
            .equal("the issuer keys", issuers, [key, key]);
        check_key(edge, key).await
    };
    for store in [Store::Authority, Store::Seed] {
        cx.step(store.flag());
        let edge = cx.edge_without_stores().store(store).start().await?;
        edge.open_session().await?;
        let key = edge.set_up(Rotate).await?.at("/publicKey").clone();
        check_issues(&edge, &key).await?;
        if cx.is_brief() {
            return Ok(());
        }
        let edge = edge.restart().await?;
        check_issues(&edge, &key).await?;
        if store == Store::Authority {
            // Whether a session can open beside two backends is free, so the key is only read.
            cx.step("--authority-db, restarted with --authority-seed-file too");
            edge.stop().await?;
            check_key(&edge.launch().store(Store::Seed).start().await?, &key).await?;
        }
    }
    Ok(())
}

async fn a_session_file_is_enough(cx: &Context) -> Result<()> {
    let launch = cx.edge_without_stores().store(Store::Sessions);
    let edge = launch.start().await?;
    let sessions = open_sessions::<2>(&edge).await?;
    for (ending, session) in Ending::AT_ONCE.into_iter().zip(&sessions) {
        ending.end(session).await?;
    }
    cx.step("after a restart");
    let list = edge.restart().await?.send(Sessions).await?;
    for (ending, session) in Ending::AT_ONCE.into_iter().zip(&sessions) {
        cx.check(SESSION_9, &session.entry_in(&list))
            .field("/lifecycle/state", ending.state());
    }
    Ok(())
}
