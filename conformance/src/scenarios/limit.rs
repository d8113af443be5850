//! LIMIT: the size of a page. With it goes all else that needs more rows than a page can hold,
//! since those take long to make.

use std::time::Duration;

use serde_json::Map;

use super::prelude::*;
use super::receipt_filters::{CHILD_FILTERS, Filter, TOOL_FILTERS};
use super::revoke::{check_flags, check_revoked};
use super::revoked_calls::check_call_is_revoked;
use crate::harness::UNANSWERED;
use crate::mock_child::numbered_tool;

scenarios! {
    "limit",
    all_four_lists_clamp_their_limit in LOCAL: [
        LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, RECEIPT_3, RECEIPT_4, RECEIPT_6, BUDGET_3, BUDGET_5,
        REVOKE_2, REVOKE_3, REVOKE_6, REVOKE_7, REVOKE_8, REVOKE_11, SESSION_4,
    ],
    a_short_list_is_given_whole in EVERY_MODE: [LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, LIMIT_5],
}

const ROWS: u16 = 205;
/// So many rows of each list are made a second later than the others.
const NEWEST: u16 = 3;
/// An edge may verify each of the 200 receipts on a page, and no requirement says how fast.
const PAGE_DEADLINE: Duration = Duration::from_secs(60);

/// Each numbered tool has a grant of its own, so that each call makes a budget row.
fn launch(cx: &Context, tools: u16) -> Launch {
    let policy = Policy::with_sampling()
        .without_checkpoints()
        .grant("echo", 3000);
    let policy = (0..tools).fold(policy, |it, number| it.grant(&numbered_tool(number), 3600));
    cx.edge().policy(policy).numbered_tools(tools)
}

/// With admission off, calls need not leave budget rows.
fn lists(cx: &Context) -> Vec<Endpoint> {
    let mut lists = Endpoint::LISTS.to_vec();
    lists.retain(|list| *list != Budgets || cx.mode().state == State::SessionDb);
    lists
}

fn revoked_id(number: u16) -> String {
    format!("capability-{number}")
}

/// Each number adds one row to each of the four lists.
async fn add_rows(session: &Session, numbers: impl Iterator<Item = u16>) -> Result<()> {
    for number in numbers {
        session.use_tool(&numbered_tool(number)).await?;
        session.edge().revoke(&revoked_id(number)).set_up().await?;
    }
    Ok(())
}

fn page(edge: &Edge, list: Endpoint, limit: Option<u64>) -> Request {
    let request = edge.admin(list).deadline(edge.cx().scaled(PAGE_DEADLINE));
    limit
        .into_iter()
        .fold(request, |it, limit| it.query("limit", limit))
}

async fn check_size(
    cx: &Context,
    id: Id,
    list: Endpoint,
    request: Request,
    rows: usize,
) -> Result<Reply> {
    let reply = request.send().await?;
    cx.check(id, &reply).rows(list.rows(), rows);
    if reply.is(200) {
        cx.check(LIMIT_4, &reply)
            .field("/count", reply.rows(list.rows()).len());
    }
    Ok(reply)
}

async fn a_short_list_is_given_whole(cx: &Context) -> Result<()> {
    let edge = launch(cx, 3).start().await?;
    for list in lists(cx) {
        cx.step("no rows");
        check_size(cx, LIMIT_2, list, page(&edge, list, Some(0)), 0).await?;
    }
    add_rows(&edge.open_session().await?, 0..3).await?;

    cx.step("three rows");
    for list in lists(cx) {
        for (id, limit, rows) in [
            (LIMIT_1, None, 3),
            (LIMIT_2, Some(0), 1),
            (LIMIT_3, Some(201), 3),
            (LIMIT_4, Some(2), 2),
            (LIMIT_4, Some(3), 3),
            (LIMIT_4, Some(10), 3),
        ] {
            check_size(cx, id, list, page(&edge, list, limit), rows).await?;
        }
        check_no_paging(&edge, list).await?;
        check_size(cx, LIMIT_3, list, page(&edge, list, Some(u64::MAX)), 3).await?;
    }
    let one = page(&edge, Revocations, Some(0)).query("capability_id", revoked_id(0));
    check_size(cx, LIMIT_2, Revocations, one, 1).await?;
    Ok(())
}

async fn check_no_paging(edge: &Edge, list: Endpoint) -> Result<()> {
    // Rows of one second may come in any order.
    let rows = |page: &Reply| {
        let name = |row: &Value| {
            json!([
                row["request_id"],
                row["tool_name"],
                row["capabilityId"],
                row["grantIndex"]
            ])
        };
        sorted(page.rows(list.rows()).iter().map(name))
    };
    let whole = rows(&edge.set_up(list).await?);
    for (key, value) in [
        ("offset", "1"),
        ("offset", "201"),
        ("offset", "next"),
        ("cursor", "1"),
        ("cursor", "2"),
        ("cursor", "next"),
    ] {
        for limit in [None, Some(3)] {
            let reply = page(edge, list, limit).query(key, value).send().await?;
            let (holds, expected) = (rows(&reply) == whole, format!("those without {key}"));
            edge.cx()
                .check(LIMIT_5, &reply)
                .status(200)
                .that("rows", holds, &expected, "others");
        }
    }
    Ok(())
}

async fn all_four_lists_clamp_their_limit(cx: &Context) -> Result<()> {
    let launch = launch(cx, ROWS);
    leave_unusual_receipts(&launch).await?;
    let edge = launch.start().await?;
    let oldest = Oldest::make(&edge).await?;
    let session = edge.open_session().await?;
    // The newest rows have names from the middle, so that no order by name puts them first.
    let newest = 100..100 + NEWEST;
    add_rows(&session, (0..ROWS).filter(|it| !newest.contains(it))).await?;
    let_pass(OVER_A_SECOND).await;
    add_rows(&session, newest.clone()).await?;

    check_limits(&edge).await?;
    check_newest_come_first(&edge, newest.collect()).await?;

    cx.step("behind 205 newer rows");
    oldest.check_is_found(&edge).await?;
    check_call_is_revoked(REVOKE_6, &oldest.session, "echo").await?;
    check_flags(
        SESSION_4,
        cx,
        &oldest.session.send(Trust).await?,
        &[&oldest.revoked],
    );
    cx.check(REVOKE_7, &oldest.session.send(RevokeTrust).await?)
        .field("/newlyRevokedCount", 1);

    cx.step("behind 205 newer rows, after a restart");
    let edge = edge.restart().await?;
    check_revoked(REVOKE_8, &edge, &oldest.revoked).await?;
    oldest.check_is_found(&edge).await?;
    for list in lists(cx) {
        check_size(cx, LIMIT_1, list, page(&edge, list, None), 50).await?;
        check_size(cx, LIMIT_3, list, page(&edge, list, Some(201)), 200).await?;
    }
    if !lists(cx).contains(&Budgets) {
        cx.leave_out(BUDGET_3);
        cx.leave_out(BUDGET_5);
    }
    Ok(())
}

async fn check_limits(edge: &Edge) -> Result<()> {
    let cx = edge.cx();
    let busiest = edge
        .set_up(ToolReceipts)
        .await?
        .string("/receipts/0/capability_id")?;
    // A filter that most rows fit takes another path through most stores.
    let filter_of = |list| match list {
        ToolReceipts => Some(("decision", "allow")),
        ChildReceipts => Some(("operation_kind", "create_message")),
        Budgets => Some(("capability_id", busiest.as_str())),
        _ => None,
    };
    let taken_as_is = [100, 1, 7, 49, 50, 51, 101, 199, 200].map(|it| (Some(it), it as usize));
    // The larger ones wrap round to 1 in a narrow integer.
    let too_large = [201, 257, 65_537, 100_000, (1 << 32) + 1].map(|it| (Some(it), 200));
    for (id, name, cases) in [
        (LIMIT_1, "1_no_limit_gives_50", &[(None, 50)][..]),
        (LIMIT_2, "2_zero_gives_one", &[(Some(0), 1)]),
        (LIMIT_4, "3_up_to_200_is_taken_as_it_is", &taken_as_is),
        (LIMIT_3, "4_more_gives_200", &too_large),
    ] {
        let mut sizes = Map::new();
        for list in lists(cx) {
            for (limit, rows) in cases {
                let reply = check_size(cx, id, list, page(edge, list, *limit), *rows).await?;
                sizes.insert(reply.label.clone(), reply.rows(list.rows()).len().into());
            }
            if let (Some((key, value)), (limit, rows)) = (filter_of(list), cases[0]) {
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
        cx.snapshot_summary(
            id,
            name,
            "the rows on a page, with over 200 in each list",
            sizes.into(),
        );
    }
    Ok(())
}

async fn check_newest_come_first(edge: &Edge, newest: Vec<u16>) -> Result<()> {
    let cx = edge.cx();
    let older = (0..ROWS).rev().filter(|number| !newest.contains(number));
    let calls: Vec<_> = newest
        .iter()
        .copied()
        .rev()
        .chain(older)
        .map(numbered_tool)
        .collect();
    let first_children = page(edge, ChildReceipts, Some(10)).set_up().await?;
    for limit in [None, Some(200)] {
        let tools = page(edge, ToolReceipts, limit).set_up().await?;
        let names = tools.column("/receipts", "tool_name");
        let expected = &calls[..names.len().min(calls.len())];
        cx.check(RECEIPT_6, &tools)
            .equal("tool names", names, expected);

        let children = page(edge, ChildReceipts, limit).set_up().await?;
        let holds = children
            .rows("/receipts")
            .starts_with(first_children.rows("/receipts"));
        cx.check(RECEIPT_6, &children).that(
            "its start",
            holds,
            "the page of limit=10",
            "other rows",
        );

        let leading =
            |page: &Reply, rows, key| sorted(page.column(rows, key).into_iter().take(newest.len()));
        let revocations = page(edge, Revocations, limit).set_up().await?;
        let expected: Vec<_> = newest.iter().copied().map(revoked_id).collect();
        cx.check(REVOKE_11, &revocations)
            .equal(
                "the first ids",
                leading(&revocations, "/revocations", "capabilityId"),
                expected,
            )
            .newest_first("/revocations", "revokedAt");
        if lists(cx).contains(&Budgets) {
            let budgets = page(edge, Budgets, limit).set_up().await?;
            cx.check(BUDGET_5, &budgets)
                .equal(
                    "the first grants",
                    leading(&budgets, "/usages", "grantIndex"),
                    &newest,
                )
                .newest_first("/usages", "updatedAt");
        }
    }
    Ok(())
}

/// An earlier run on the same files, whose receipts have another server id. On most edges they have
/// another kind of operation and another terminal state too, but that is free.
async fn leave_unusual_receipts(launch: &Launch) -> Result<()> {
    let earlier = launch.clone().flag("--server-id", "earlier");
    let edge = earlier.start().await?;
    let (cx, session) = (edge.cx(), edge.open_session().await?);
    session.call("tool_0", json!({"ask": "roots/list"})).await?;
    let call = session.send_in_the_background("tool_0", json!({"message": UNANSWERED}));
    cx.eventually(|| session.was_asked_to_sample()).await;
    session.cancel_last_request().send().await?;
    session.set_up(Shutdown).await?;
    drop(call);
    edge.stop().await
}

/// A session whose rows are the oldest of each list, and so on no unfiltered page.
struct Oldest {
    session: Session,
    /// The capability of `echo`.
    revoked: String,
    /// The two lists, while they held only its receipts and earlier ones.
    receipts: [Reply; 2],
}

impl Oldest {
    async fn make(edge: &Edge) -> Result<Self> {
        let session = edge.open_session().await?;
        let revoked = session.capabilities().await?.echo;
        session.use_tool(&numbered_tool(0)).await?;
        edge.revoke(&revoked).set_up().await?;
        session.echo(REFUSED).await?.require(200)?;
        let oldest = Self {
            receipts: [
                edge.set_up(ToolReceipts).await?,
                edge.set_up(ChildReceipts).await?,
            ],
            session,
            revoked,
        };
        // Rows of one second may come in any order, so these must have a second of their own.
        let_pass(OVER_A_SECOND).await;
        Ok(oldest)
    }

    async fn check_is_found(&self, edge: &Edge) -> Result<()> {
        let cx = edge.cx();
        let [tools, children] = &self.receipts;
        check_filters_find(RECEIPT_3, edge, ToolReceipts, &TOOL_FILTERS, tools).await?;
        check_filters_find(RECEIPT_4, edge, ChildReceipts, &CHILD_FILTERS, children).await?;
        if lists(cx).contains(&Budgets) {
            let request = edge.admin(Budgets).query("capability_id", &self.revoked);
            cx.check(BUDGET_3, &request.send().await?)
                .rows("/usages", 1);
        }
        check_revoked(REVOKE_3, edge, &self.revoked).await?;
        let again = edge.revoke(&self.revoked).send().await?;
        cx.check(REVOKE_2, &again).field("/newlyRevoked", false);
        Ok(())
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
    let usual = edge.set_up(list).await?.part("/receipts/10");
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
            let check = edge.cx().check(id, &reply).status(200);
            check.that("rows", holds, "the old receipt", "it is missing");
        }
    }
    Ok(())
}
