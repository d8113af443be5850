//! LIMIT: the size of a page, on short lists.

use std::time::Duration;

use super::prelude::*;
use crate::mock_child::numbered_tool;

scenarios! {
    "limit",
    /// Ask each empty list for `limit=0`. It must give no row.
    /// Put three rows in each list. No `limit`, and any from 3 up to 64 bits, must give three; 2 must give two, and 0 one.
    /// `offset` and `cursor` must change nothing.
    a_short_list_is_given_whole in EVERY_MODE: [LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, LIMIT_5],
}

/// An edge may verify each of the 200 receipts on a page, and no requirement says how fast.
const PAGE_DEADLINE: Duration = Duration::from_secs(60);

/// Each numbered tool has a grant of its own, so that each call makes a budget row.
pub(super) fn launch(cx: &Context, tools: u16) -> Launch {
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

pub(super) fn revoked_id(number: u16) -> String {
    format!("capability-{number}")
}

pub(super) fn page(edge: &Edge, list: Endpoint, limit: Option<u64>) -> Request {
    let request = edge.admin(list).deadline(edge.cx().scaled(PAGE_DEADLINE));
    limit
        .into_iter()
        .fold(request, |it, limit| it.query("limit", limit))
}

pub(super) async fn check_size(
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
    let session = edge.open_session().await?;
    for number in 0..3 {
        session.use_tool(&numbered_tool(number)).await?;
        edge.revoke(&revoked_id(number)).set_up().await?;
    }

    // Which rows fill a short page turns on the second in which each was written.
    cx.race();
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
        // In a narrow integer, the first three wrap round to 1.
        for limit in [257, 65_537, (1 << 32) + 1, u64::MAX] {
            check_size(cx, LIMIT_3, list, page(&edge, list, Some(limit)), 3).await?;
        }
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
            let claim = format!("the rows, which are those without {key}");
            edge.cx()
                .check(LIMIT_5, &reply)
                .status(200)
                .equal(&claim, rows(&reply), &whole);
        }
    }
    Ok(())
}
