//! LIMIT: the size of a page, on all four lists, each holding more rows than a page can.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::harness::{Context, Edge, Endpoint, Reply, Request, SERVER_ID, Session};
use crate::mock_child::numbered_tool;
use crate::requirements::ids::*;

scenarios! {
    "limit",
    all_four_lists_clamp_their_limit: [LIMIT_1, LIMIT_2, LIMIT_3, LIMIT_4, LIMIT_5, RECEIPT_6],
}

const ROWS: u16 = 205;
const FEW_ROWS: u16 = 3;
/// An edge may verify each of the 200 receipts on a page, and no requirement says how fast.
const PAGE_DEADLINE: Duration = Duration::from_secs(60);

/// A grant for each numbered tool, so that each call makes a budget row of its own.
fn policy() -> String {
    let head = "kernel:\n  allow_sampling: true\n  checkpoint_batch_size: 100000\ncapabilities:\n  default:\n    tools:\n";
    let grant = |number| {
        format!(
            "      - server: \"*\"\n        tool: {}\n        ttl: 3600\n",
            numbered_tool(number)
        )
    };
    (0..ROWS)
        .map(grant)
        .fold(head.to_owned(), |policy, grant| policy + &grant)
}

/// Each number adds one row to each of the four lists.
async fn add_rows(edge: &Edge, session: &Session, numbers: std::ops::Range<u16>) -> Result<()> {
    for number in numbers {
        session.use_tool(&numbered_tool(number)).await?;
        edge.revoke(&format!("capability-{number}"))
            .set_up()
            .await?;
    }
    Ok(())
}

async fn check_page(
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

fn page_of(edge: &Edge, list: Endpoint, limit: Option<u64>) -> Request {
    let request = edge.admin(list).deadline(edge.cx().scaled(PAGE_DEADLINE));
    limit
        .into_iter()
        .fold(request, |request, limit| request.query("limit", limit))
}

async fn all_four_lists_clamp_their_limit(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .policy(policy())
        .numbered_tools(ROWS)
        .start()
        .await?;
    let session = edge.open_session().await?;

    add_rows(&edge, &session, 0..FEW_ROWS).await?;
    for list in Endpoint::LISTS {
        for (id, limit) in [(LIMIT_1, None), (LIMIT_4, Some(10))] {
            check_page(
                cx,
                id,
                list,
                page_of(&edge, list, limit).remark("three rows"),
                FEW_ROWS.into(),
            )
            .await?;
        }
    }
    let oldest_child = edge
        .set_up(Endpoint::ChildReceipts)
        .await?
        .rows("/receipts")
        .to_vec();
    add_rows(&edge, &session, FEW_ROWS..ROWS).await?;

    let capability = edge
        .set_up(Endpoint::Budgets)
        .await?
        .string("/usages/0/capabilityId")?;
    let filters = [
        Some(("tool_server", SERVER_ID)),
        Some(("operation_kind", "create_message")),
        Some(("capability_id", capability.as_str())),
        None,
    ];
    let taken_as_is =
        [1, 2, 7, 49, 50, 51, 100, 101, 199, 200].map(|limit| (Some(limit), limit as usize));
    // The larger ones wrap round to 1 in a narrow integer.
    let too_large = [201, 257, 65_537, 100_000, (1 << 32) + 1].map(|limit| (Some(limit), 200));
    for (id, name, cases) in [
        (LIMIT_1, "1_no_limit_gives_50", &[(None, 50)][..]),
        (LIMIT_2, "2_zero_gives_one", &[(Some(0), 1)]),
        (LIMIT_4, "3_up_to_200_is_taken_as_it_is", &taken_as_is),
        (LIMIT_3, "4_more_gives_200", &too_large),
    ] {
        let mut sizes = Map::new();
        for (list, filter) in Endpoint::LISTS.into_iter().zip(filters) {
            for (limit, rows) in cases {
                let reply = check_page(cx, id, list, page_of(&edge, list, *limit), *rows).await?;
                sizes.insert(reply.label.clone(), reply.rows(list.rows()).len().into());
            }
            // A filter that every row fits takes another path through most stores.
            if let Some((key, value)) = filter {
                let (limit, rows) = cases[0];
                check_page(
                    cx,
                    id,
                    list,
                    page_of(&edge, list, limit).query(key, value),
                    rows,
                )
                .await?;
            }
        }
        cx.snapshot_summary(
            id,
            name,
            "the rows on a page, with 205 in each list",
            sizes.into(),
        );
    }

    check_no_paging(&edge).await?;
    check_full_pages_are_the_newest(&edge, &oldest_child).await
}

async fn check_no_paging(edge: &Edge) -> Result<()> {
    for list in Endpoint::LISTS {
        let page = edge.admin(list).query("limit", 5);
        let first = page.set_up().await?;
        for (key, value) in [
            ("offset", "1"),
            ("offset", "201"),
            ("cursor", "1"),
            ("cursor", "100"),
            ("cursor", "next"),
        ] {
            let reply = page.clone().query(key, value).send().await?;
            let same = reply.rows(list.rows()) == first.rows(list.rows());
            edge.cx().check(LIMIT_5, &reply).status(200).that(
                "rows",
                same,
                &format!("those without {key}"),
                "others",
            );
        }
    }
    Ok(())
}

async fn check_full_pages_are_the_newest(edge: &Edge, oldest_children: &[Value]) -> Result<()> {
    for limit in [None, Some(200)] {
        let tools = page_of(edge, Endpoint::ToolReceipts, limit)
            .set_up()
            .await?;
        let names = tools.column("/receipts", "tool_name");
        let newest: Vec<_> = (0..ROWS)
            .rev()
            .take(names.len())
            .map(|number| json!(numbered_tool(number)))
            .collect();
        edge.cx()
            .check(RECEIPT_6, &tools)
            .equal("tool names", names, newest);

        let children = page_of(edge, Endpoint::ChildReceipts, limit)
            .set_up()
            .await?;
        let has_oldest = children
            .rows("/receipts")
            .iter()
            .take(200)
            .any(|row| oldest_children.contains(row));
        edge.cx().check(RECEIPT_6, &children).equal(
            "whether it holds one of the three oldest",
            has_oldest,
            false,
        );
    }
    Ok(())
}
