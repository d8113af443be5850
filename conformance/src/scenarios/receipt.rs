//! RECEIPT: what calls leave behind.

use super::prelude::*;
use crate::harness::DECLINED;

scenarios! {
    "receipt",
    /// Send a ping and `tools/list`. They must leave no receipt.
    /// Call several tools, one twice and one that reports an error. Each call must add one `allow` receipt with its tool, server and capability.
    /// Repeat in another session with an open stream, after a rotation.
    a_call_leaves_one_tool_receipt in EVERY_MODE: [RECEIPT_1, FORMAT_1],
    /// Hold a call at the child, and meanwhile revoke, drain, shut down or delete its session, or hang up. Each call must leave one receipt.
    /// Send SIGTERM during a further call, let it end, and start again. Its receipt must be listed too.
    a_call_leaves_its_receipt_whatever_becomes_of_its_session in EVERY_MODE (EachState): [RECEIPT_1, RECEIPT_8],
    /// Call a tool that does not sample. It must leave no child receipt.
    /// Call one that does: twice, with the sample declined, and in a session with a stream. Each must add one `create_message` receipt with a parent.
    sampling_leaves_one_child_receipt in EVERY_MODE: [RECEIPT_2, FORMAT_1],
    /// Call under a revoked capability: twice with a grant that was used before, and once with one that was not.
    /// Each call must add one `deny` receipt, and change no budget and no child receipt. After a restart, the verdicts must be the same.
    a_revoked_call_leaves_one_denial_and_no_count in EVERY_MODE: [RECEIPT_10],
    /// Sample in two sessions, in turn and then at once.
    /// Each child receipt's `parent_request_id` must be the request id in its call's receipt, and still after a restart.
    a_child_receipt_names_its_parent in EVERY_MODE: [RECEIPT_11],
    /// Sample once in each of four sessions. Both lists must show all four, whole and filtered.
    /// They must do so after a `DELETE`, a shutdown, a drain, revocations, a rotation and a restart.
    /// Restart with timings that expire the last session, and then with ones that purge all. They must still do so.
    ended_sessions_keep_their_receipts in EVERY_MODE: [RECEIPT_8],
    /// On an edge with no store, both receipt lists must be a 409.
    /// So must they on an edge with every other store, after a call, with a limit or a filter too.
    without_a_store_the_lists_are_409 in OWN_STORES: [RECEIPT_9, FORMAT_2],
}

/// Makes a call, and returns the list afterwards with the rows that it has gained.
async fn call_and_list(
    id: Id,
    session: &Session,
    tool: &str,
    message: &str,
    list: Endpoint,
) -> Result<(Reply, Vec<Reply>)> {
    let before = session.set_up(list).await?;
    session
        .call(tool, json!({"message": message}))
        .await?
        .require(200)?;
    let mut after = session.send(list).await?;
    after.label += &format!(" (after a call of {tool})");
    let mut gained = after.each_row("/receipts");
    let mut lost = Vec::new();
    for old in before.rows("/receipts") {
        match gained.iter().rposition(|row| row.json == *old) {
            Some(place) => drop(gained.remove(place)),
            None => lost.push(&old["id"]),
        }
    }
    let check = session.cx().check(id, &after).status(200);
    check.equal("the ids of earlier receipts that are gone", lost, json!([]));
    Ok((after, gained))
}

/// Claims that a call adds one receipt, with this verdict, that says what was called.
async fn check_tool_receipt(id: Id, session: &Session, tool: &str, verdict: &str) -> Result<Reply> {
    let cx = session.cx();
    let message = if verdict == "allow" { "hi" } else { REFUSED };
    let own = session.all_capability_ids().await?;
    let (list, gained) = call_and_list(id, session, tool, message, ToolReceipts).await?;
    cx.check(id, &list)
        .status(200)
        .equal("new receipts", gained.len(), 1);
    for receipt in &gained {
        let is_own = |id: Option<&Value>| id.is_some_and(|id| own.iter().any(|own| id == own));
        cx.check(id, receipt)
            .field("/decision/verdict", verdict)
            .field("/tool_name", tool)
            .field("/tool_server", SERVER_ID)
            .field_that("/capability_id", "one of the session's", is_own);
    }
    Ok(list)
}

pub(super) async fn check_allowed_call(session: &Session, tool: &str) -> Result<Reply> {
    let list = check_tool_receipt(RECEIPT_1, session, tool, "allow").await?;
    if session.cx().mode().state != State::Forwarded {
        session
            .cx()
            .check(RECEIPT_1, &list)
            .field("/backend", "sqlite");
    }
    Ok(list)
}

async fn a_call_leaves_one_tool_receipt(cx: &Context) -> Result<()> {
    let edge = cx.edge().flag("--server-name", "A Name").start().await?;
    let [session, other] = open_sessions(&edge).await?;
    session.ping().await?;
    session.list_tools().await?;
    let empty = edge
        .admin(ToolReceipts)
        .remark("before any call")
        .send()
        .await?;
    cx.check(RECEIPT_1, &empty).rows("/receipts", 0);
    cx.snapshot("1_empty", &empty);

    cx.snapshot(
        "2_one_allowed_call",
        &check_allowed_call(&session, "echo").await?,
    );
    // The same call twice is two calls, and a tool that reports an error was still allowed.
    for tool in ["echo", "greet", "sample", "fail"] {
        check_allowed_call(&session, tool).await?;
    }

    cx.step("another session, with an open stream, after a rotation");
    let _stream = other.open_stream().await?;
    edge.set_up(Rotate).await?;
    check_allowed_call(&other, "echo").await?;
    check_allowed_call(&other, "sample").await.map(drop)
}

async fn a_call_leaves_its_receipt_whatever_becomes_of_its_session(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let mut calls = 0;
    let mut check_one_more = async || {
        calls += 1;
        let has_come = |list: &Reply| list.rows("/receipts").len() >= calls;
        let list = edge.admin(ToolReceipts).poll(has_come).await?;
        cx.check(RECEIPT_1, &list).rows("/receipts", calls);
        anyhow::Ok(())
    };
    for write in [RevokeTrust, Drain, Shutdown] {
        let held = Situation::Busy.open(&edge).await?;
        cx.step(format!("a {} during the call", write.name()));
        held.session.set_up(write).await?;
        held.release().await?;
        check_one_more().await?;
    }

    let held = Situation::Busy.open(&edge).await?;
    cx.step("a DELETE during the call");
    Ending::Delete.end(&held.session).await?;
    held.release().await?;
    check_one_more().await?;

    cx.step("the client hangs up during the call");
    let call = edge.open_session().await?.start_waiting_call().await?;
    call.hang_up().await?;
    check_one_more().await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("the edge is stopped during the call, and started again");
    let call = edge.open_session().await?.start_waiting_call().await?;
    edge.terminate();
    let_pass(SLACK).await;
    call.finish().await?;
    let list = edge.restart().await?.send(ToolReceipts).await?;
    cx.check(RECEIPT_8, &list).rows("/receipts", calls + 1);
    Ok(())
}

pub(super) async fn check_child_receipt(session: &Session, message: &str) -> Result<Reply> {
    let cx = session.cx();
    let (list, gained) =
        call_and_list(RECEIPT_2, session, "sample", message, ChildReceipts).await?;
    cx.check(RECEIPT_2, &list)
        .status(200)
        .equal("new receipts", gained.len(), 1);
    for receipt in &gained {
        cx.check(RECEIPT_2, receipt)
            .field("/operation_kind", "create_message")
            .shape("/parent_request_id", Shape::Text);
    }
    Ok(list)
}

async fn sampling_leaves_one_child_receipt(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [session, other] = open_sessions(&edge).await?;
    session.use_tool("echo").await?;
    let empty = edge
        .admin(ChildReceipts)
        .remark("after a call that does not sample")
        .send()
        .await?;
    cx.check(RECEIPT_2, &empty).rows("/receipts", 0);
    cx.snapshot("1_empty", &empty);

    cx.snapshot(
        "2_one_sampling",
        &check_child_receipt(&session, "hi").await?,
    );
    check_child_receipt(&session, "hi").await?;
    cx.step("the client declines to sample");
    check_child_receipt(&session, DECLINED).await?;
    cx.step("another session, with an open stream");
    let _stream = other.open_stream().await?;
    check_child_receipt(&other, "hi").await.map(drop)
}

/// Claims RECEIPT-10 of a call under a revoked capability.
pub(super) async fn check_denial(session: &Session, tool: &str) -> Result<()> {
    let mut state = AdminState::of(session.edge()).await?;
    let list = check_tool_receipt(RECEIPT_10, session, tool, "deny").await?;
    let mut changes = state.changes().await?;
    changes.retain(|change| change.starts_with("/usages") || change.starts_with("/childReceipts"));
    session.cx().check(RECEIPT_10, &list).no_changes(&changes);
    Ok(())
}

async fn a_revoked_call_leaves_one_denial_and_no_count(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [used, unused] = open_sessions(&edge).await?;
    let revoked = used.capabilities().await?.echo;
    edge.revoke(&revoked).set_up().await?;
    unused.set_up(RevokeTrust).await?;

    cx.step("a grant that was used before");
    check_denial(&used, "echo").await?;
    check_denial(&used, "echo").await?;
    let list = edge.set_up(ToolReceipts).await?;
    let named = list.column("/receipts", "capability_id");
    cx.check(RECEIPT_10, &list)
        .equal("the capabilities named", named, [&revoked; 3]);

    cx.step("a grant that was never used");
    check_denial(&unused, "sample").await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let list = edge.restart().await?.send(ToolReceipts).await?;
    let verdicts = list
        .rows("/receipts")
        .iter()
        .map(|row| row["decision"]["verdict"].clone());
    let expected = ["allow", "deny", "deny", "deny"];
    cx.check(RECEIPT_10, &list)
        .equal("the verdicts", sorted(verdicts), expected);
    Ok(())
}

pub(super) async fn check_parent(session: &Session) -> Result<()> {
    let (_, gained) = call_and_list(RECEIPT_11, session, "sample", "hi", ChildReceipts).await?;
    let child = gained
        .first()
        .context("a call that sampled left no child receipt")?;
    let parent = session.set_up(ToolReceipts).await?.part("/receipts/0");
    let pointer = "/metadata/receipt_context/request_id";
    let cx = session.cx();
    cx.check(RECEIPT_11, &parent).shape(pointer, Shape::Text);
    cx.check(RECEIPT_11, child)
        .field("/parent_request_id", parent.at(pointer));
    Ok(())
}

async fn a_child_receipt_names_its_parent(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [first, second] = open_sessions(&edge).await?;
    for session in [&first, &second, &first] {
        check_parent(session).await?;
        session.use_tool("echo").await?;
    }

    cx.step("two sessions sample at once");
    tokio::try_join!(first.use_tool("sample"), second.use_tool("sample"))?;
    let check_all = async |edge: &Edge| {
        let tools = edge.set_up(ToolReceipts).await?;
        let children = edge.send(ChildReceipts).await?;
        let sampled = (tools.rows("/receipts").iter()).filter(|row| row["tool_name"] == "sample");
        let requests = sampled.map(|row| row["metadata"]["receipt_context"]["request_id"].clone());
        let parents = sorted(children.column("/receipts", "parent_request_id"));
        let claim = "the parents, which are the calls that sampled";
        cx.check(RECEIPT_11, &children)
            .equal(claim, parents, sorted(requests));
        anyhow::Ok(())
    };
    check_all(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check_all(&edge.restart().await?).await
}

async fn ended_sessions_keep_their_receipts(cx: &Context) -> Result<()> {
    let launch = cx.edge().timing(DrainGrace, SHORT_GRACE);
    let edge = launch.start().await?;
    let sessions = open_sessions::<4>(&edge).await?;
    for session in &sessions {
        session.use_tool("sample").await?;
    }
    let mut lists = Vec::new();
    for (list, owner) in RECEIPT_LISTS
        .into_iter()
        .zip(["capability_id", "session_id"])
    {
        let reply = edge.send(list).await?;
        let mut owners = sorted(reply.column("/receipts", owner));
        owners.dedup();
        let claim = format!("distinct values of {owner}");
        cx.check(RECEIPT_8, &reply)
            .status(200)
            .equal(&claim, owners.len(), sessions.len());
        lists.push((list, owner, owners));
    }
    let check_all_are_there = async |edge: &Edge| {
        for (list, owner, owners) in &lists {
            cx.check(RECEIPT_8, &edge.send(*list).await?)
                .rows("/receipts", sessions.len());
            for value in owners.iter().filter_map(Value::as_str) {
                let reply = edge.admin(*list).query(owner, value).send().await?;
                cx.check(RECEIPT_8, &reply).rows("/receipts", 1);
            }
        }
        anyhow::Ok(())
    };

    for (ending, session) in Ending::ON_REQUEST.into_iter().zip(&sessions) {
        cx.step(format!("one session is {}", ending.name()));
        ending.end(session).await?;
        check_all_are_there(&edge).await?;
    }
    cx.step("after the revocation of two sessions, and a rotation");
    sessions[0].set_up(RevokeTrust).await?;
    sessions[3].set_up(RevokeTrust).await?;
    edge.set_up(Rotate).await?;
    check_all_are_there(&edge).await?;

    cx.step("after a restart");
    let edge = edge.restart().await?;
    check_all_are_there(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a second restart, with the last session idled out");
    edge.stop().await?;
    let edge = edge.launch().timing(IdleExpiry, 1).start().await?;
    edge.set_up(Sessions).await?;
    check_all_are_there(&edge).await?;

    cx.step("after a third restart, with every session purged");
    check_all_are_there(&restart_and_purge(&edge).await?).await
}

async fn without_a_store_the_lists_are_409(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    for list in RECEIPT_LISTS {
        let reply = edge.send(list).await?;
        cx.check(RECEIPT_9, &reply).status(409);
        cx.check(FORMAT_2, &reply).snapshot(list.name());
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("other stores only, after a call");
    let others = [
        Store::Sessions,
        Store::Authority,
        Store::Revocations,
        Store::Budgets,
    ];
    let edge = with_stores(cx.edge_without_stores(), &others)
        .start()
        .await?;
    edge.open_session().await?.use_tool("sample").await?;
    for (list, filter) in RECEIPT_LISTS.into_iter().zip(["tool_name", "session_id"]) {
        let all = || edge.admin(list);
        for request in [all(), all().query("limit", 1), all().query(filter, "x")] {
            cx.check(RECEIPT_9, &request.send().await?).status(409);
        }
    }
    Ok(())
}
