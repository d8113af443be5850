//! LIMIT, and all else that needs more rows than a page can hold.
//!
//! An edge may manage only ten calls a second, and verify each receipt that it lists. So the calls
//! are made once, few full pages of receipts are read, and each claim is a part of its own.

use std::ops::Range;

use serde_json::Map;

use super::limit::{check_size, launch, page, revoked_id};
use super::prelude::*;
use super::receipt_filters::{CHILD_FILTERS, Filter, TOOL_FILTERS};
use super::revoke::{check_flags, check_revoked};
use super::revoked_calls::check_call_is_revoked;
use crate::harness::UNANSWERED;
use crate::mock_child::numbered_tool;

scenarios! {
    "limit",
    /// Leave a few unusual receipts, some from an earlier run under another server id, and one budget row.
    /// Make 205 calls that sample, each under a grant of its own, and revoke 205 ids. The last three come a second later.
    /// Each list must give 50 rows with no `limit`, one for 0, as many as asked up to 200, and 200 for more.
    /// The newest rows must come first, and each filter must still find the oldest.
    all_four_lists_clamp_their_limit in SESSION_DB (Once): [
        LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, RECEIPT_3, RECEIPT_4, RECEIPT_6, BUDGET_3, BUDGET_5,
    ],
    /// Revoke a session's capability, and a second later 205 other ids. The last three come a second later again.
    /// The list must clamp its `limit`, and begin with those three.
    /// The first revocation must still be listed, not be new, show in the trust routes, and refuse a call.
    /// Restart. It must still be listed.
    an_old_revocation_holds_behind_a_full_page in LOCAL (EachState): [
        LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, REVOKE_2, REVOKE_3, REVOKE_6, REVOKE_7, REVOKE_8, REVOKE_11, SESSION_4,
    ],
}

const ROWS: u16 = 205;
/// The rows that are made a second after the others. No order by name puts them first.
const NEWEST: Range<u16> = 100..103;
const LIMITS: [Id; 4] = [LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4];

/// Makes the rows of every number, in the order of [`newest_first`] reversed.
async fn add_rows(cx: &Context, add_one: impl AsyncFn(u16) -> Result<()>) -> Result<()> {
    // Which rows fill a page turns on the second in which each was written.
    cx.race();
    for number in newest_first().rev() {
        if number == NEWEST.start {
            let_pass(OVER_A_SECOND).await;
        }
        add_one(number).await?;
    }
    Ok(())
}

fn newest_first() -> impl DoubleEndedIterator<Item = u16> {
    (0..ROWS)
        .filter(|it| !NEWEST.contains(it))
        .chain(NEWEST)
        .rev()
}

async fn all_four_lists_clamp_their_limit(cx: &Context) -> Result<()> {
    let launch = launch(cx, ROWS).timing(IdleExpiry, NEVER);
    if !cx.is_brief() {
        let earlier = launch.clone().flag("--server-id", "earlier");
        let edge = earlier.start().await?;
        cx.part(&[RECEIPT_3, RECEIPT_4], leave_unusual_receipts(&edge))
            .await;
        edge.stop().await?;
    }
    let edge = launch.start().await?;
    let oldest = cx
        .part(&[RECEIPT_3, RECEIPT_4, BUDGET_3], Oldest::make(&edge))
        .await;
    let session = edge.open_session().await?;
    add_rows(cx, async |number| {
        session.use_tool(&numbered_tool(number)).await
    })
    .await?;

    cx.part(&[RECEIPT_6], check_newest_receipts(&edge)).await;
    let grants = NEWEST.map(Value::from);
    let newest = check_newest(
        BUDGET_5,
        &edge,
        Budgets,
        ["grantIndex", "updatedAt"],
        grants,
    );
    cx.part(&[BUDGET_5], newest).await;
    if let Some(Oldest {
        capability,
        tools,
        children,
    }) = &oldest
    {
        cx.step("behind 205 newer rows");
        let found = check_filters_find(RECEIPT_3, &edge, ToolReceipts, &TOOL_FILTERS, tools);
        cx.part(&[RECEIPT_3], found).await;
        let found = check_filters_find(RECEIPT_4, &edge, ChildReceipts, &CHILD_FILTERS, children);
        cx.part(&[RECEIPT_4], found).await;
        let found = async {
            let request = edge.admin(Budgets).query("capability_id", capability);
            cx.check(BUDGET_3, &request.send().await?)
                .rows("/usages", 1);
            Ok(())
        };
        cx.part(&[BUDGET_3], found).await;
        cx.step("");
    }

    let revocations = async {
        for number in 0..ROWS {
            edge.revoke(&revoked_id(number)).set_up().await?;
        }
        Ok(())
    };
    let has_all_four = cx.part(&LIMITS, revocations).await.is_some();
    let mut lists = Endpoint::LISTS.to_vec();
    lists.retain(|list| has_all_four || *list != Revocations);
    for (id, name) in LIMITS.into_iter().zip([
        "1_no_limit_gives_50",
        "2_zero_gives_one",
        "4_more_gives_200",
        "3_up_to_200_is_taken_as_it_is",
    ]) {
        let sizes = cx.part(&[id], check_sizes(id, &edge, &lists)).await;
        if let Some(sizes) = sizes.filter(|_| has_all_four) {
            let subject = "the rows on a page, with over 200 in each list";
            cx.snapshot_summary(id, name, subject, sizes);
        }
    }
    Ok(())
}

/// The limits that a requirement is about, each with the rows that it gives on a full list.
fn cases(id: Id, list: Endpoint) -> Vec<(Option<u64>, usize)> {
    let is_costly = RECEIPT_LISTS.contains(&list);
    let limits: &[u64] = match id {
        LIMIT_1 => return vec![(None, 50)],
        LIMIT_2 => &[0],
        LIMIT_3 if is_costly => &[201],
        LIMIT_3 => &[201, 100_000],
        _ if is_costly => &[51, 1, 7, 200],
        _ => &[100, 1, 7, 49, 50, 51, 101, 199, 200],
    };
    let case = |limit: &u64| (Some(*limit), (*limit).clamp(1, 200) as usize);
    limits.iter().map(case).collect()
}

/// Claims one requirement of LIMIT on these lists. Returns the size of each page.
async fn check_sizes(id: Id, edge: &Edge, lists: &[Endpoint]) -> Result<Value> {
    let (cx, mut sizes) = (edge.cx(), Map::new());
    for &list in lists {
        let (cases, mut newest) = (cases(id, list), Reply::default());
        for (limit, rows) in &cases {
            newest = check_size(cx, id, list, page(edge, list, *limit), *rows).await?;
            sizes.insert(newest.label.clone(), newest.rows(list.rows()).len().into());
        }
        // A filter that most rows fit takes another path through most stores.
        let filter = match list {
            ToolReceipts => Some(("decision", "allow")),
            ChildReceipts => Some(("operation_kind", "create_message")),
            Budgets => {
                (newest.at("/usages/0/capabilityId").as_str()).map(|id| ("capability_id", id))
            }
            _ => None,
        };
        if let (Some((key, value)), (limit, rows)) = (filter, cases[0]) {
            check_size(
                cx,
                id,
                list,
                page(edge, list, limit).query(key, value),
                rows,
            )
            .await?;
        }
    }
    Ok(sizes.into())
}

async fn check_newest_receipts(edge: &Edge) -> Result<()> {
    let cx = edge.cx();
    let first_ten = page(edge, ChildReceipts, Some(10)).set_up().await?;
    for limit in [None, Some(200)] {
        let tools = page(edge, ToolReceipts, limit).set_up().await?;
        let names = tools.column("/receipts", "tool_name");
        let expected = Vec::from_iter(newest_first().take(names.len().max(1)).map(numbered_tool));
        cx.check(RECEIPT_6, &tools)
            .equal("tool names", names, expected);

        let children = page(edge, ChildReceipts, limit).set_up().await?;
        let mut requests = children.column("/receipts", "request_id");
        requests.truncate(first_ten.rows("/receipts").len());
        let claim = "its first request ids, which are those under limit=10";
        cx.check(RECEIPT_6, &children).equal(
            claim,
            requests,
            first_ten.column("/receipts", "request_id"),
        );
    }
    Ok(())
}

/// Claims that a list is in the order of its key `time`, and begins with these values of `key`.
async fn check_newest(
    id: Id,
    edge: &Edge,
    list: Endpoint,
    [key, time]: [&str; 2],
    newest: impl Iterator<Item = Value>,
) -> Result<()> {
    let newest = sorted(newest);
    for limit in [None, Some(200)] {
        let reply = page(edge, list, limit).set_up().await?;
        let leading = reply
            .column(list.rows(), key)
            .into_iter()
            .take(newest.len());
        edge.cx()
            .check(id, &reply)
            .equal(
                &format!("{key} of the first rows"),
                sorted(leading),
                &newest,
            )
            .newest_first(list.rows(), time);
    }
    Ok(())
}

/// On most edges these have another kind of operation and another terminal state, but that is free.
async fn leave_unusual_receipts(edge: &Edge) -> Result<()> {
    let (cx, session) = (edge.cx(), edge.open_session().await?);
    session.call("tool_0", json!({"ask": "roots/list"})).await?;
    let _call = session.send_in_the_background("tool_0", json!({"message": UNANSWERED}));
    cx.eventually(|| session.was_asked_to_sample()).await;
    session.cancel_last_request().send().await?;
    session.set_up(Shutdown).await.map(drop)
}

/// The oldest rows of three lists, which end up on no unfiltered page.
struct Oldest {
    /// It has one budget row.
    capability: String,
    tools: Reply,
    children: Reply,
}

impl Oldest {
    async fn make(edge: &Edge) -> Result<Self> {
        let session = edge.open_session().await?;
        let capability = session.capabilities().await?.echo;
        session.use_tool(&numbered_tool(0)).await?;
        edge.revoke(&capability).set_up().await?;
        session.echo(REFUSED).await?.require(200)?;
        let tools = edge.set_up(ToolReceipts).await?;
        let children = edge.set_up(ChildReceipts).await?;
        // Rows of one second may come in any order, so these must have a second of their own.
        let_pass(OVER_A_SECOND).await;
        Ok(Self {
            capability,
            tools,
            children,
        })
    }
}

/// Claims that each row of `old` is found by all its values together, and by each that the newer rows lack.
async fn check_filters_find(
    id: Id,
    edge: &Edge,
    list: Endpoint,
    filters: &[Filter],
    old: &Reply,
) -> Result<()> {
    let rows = old.each_row("/receipts");
    // Like nearly all newer rows, which the very newest need not be.
    let usual = page(edge, list, Some(11))
        .set_up()
        .await?
        .part("/receipts/10");
    ensure!(!rows.is_empty(), "{} is empty after calls", old.label);
    for row in rows {
        let is_rare = |it: &&[Filter]| row.at(it[0].pointer) != usual.at(it[0].pointer);
        for chosen in filters.chunks(1).filter(is_rare).chain([filters]) {
            let mut request = page(edge, list, Some(200));
            for filter in chosen {
                request = request.query(filter.key, row.string(filter.pointer)?);
            }
            let reply = request.send().await?;
            let holds = reply.rows("/receipts").contains(&row.json);
            let expected = format!("one with the id {}", row.at("/id"));
            let actual = json!(reply.column("/receipts", "id")).to_string();
            let check = edge.cx().check(id, &reply).status(200);
            check.that("the ids of the rows", holds, &expected, &actual);
        }
    }
    Ok(())
}

async fn an_old_revocation_holds_behind_a_full_page(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(IdleExpiry, NEVER).start().await?;
    let session = edge.open_session().await?;
    let oldest = session.capabilities().await?.echo;
    edge.revoke(&oldest).set_up().await?;
    let_pass(OVER_A_SECOND).await;
    add_rows(cx, async |number| {
        edge.revoke(&revoked_id(number)).set_up().await.map(drop)
    })
    .await?;

    for id in LIMITS {
        cx.part(&[id], check_sizes(id, &edge, &[Revocations])).await;
    }
    let (keys, ids) = (
        ["capabilityId", "revokedAt"],
        NEWEST.map(|it| json!(revoked_id(it))),
    );
    cx.part(
        &[REVOKE_11],
        check_newest(REVOKE_11, &edge, Revocations, keys, ids),
    )
    .await;

    cx.step("behind 205 newer rows");
    cx.part(&[REVOKE_3], check_revoked(REVOKE_3, &edge, &oldest))
        .await;
    if let Some(again) = cx.part(&[REVOKE_2], edge.revoke(&oldest).send()).await {
        cx.check(REVOKE_2, &again).field("/newlyRevoked", false);
    }
    cx.part(
        &[REVOKE_6],
        check_call_is_revoked(REVOKE_6, &session, "echo"),
    )
    .await;
    if let Some(trust) = cx.part(&[SESSION_4], session.send(Trust)).await {
        check_flags(SESSION_4, cx, &trust, &[&oldest]);
    }
    if let Some(reply) = cx.part(&[REVOKE_7], session.send(RevokeTrust)).await {
        cx.check(REVOKE_7, &reply).field("/newlyRevokedCount", 1);
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("behind 205 newer rows, after a restart");
    let restarted = async { check_revoked(REVOKE_8, &edge.restart().await?, &oldest).await };
    cx.part(&[REVOKE_8], restarted).await;
    Ok(())
}
