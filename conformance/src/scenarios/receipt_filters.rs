//! RECEIPT: the filters. The unfiltered list says what each filtered one must hold.

use std::collections::{BTreeMap, BTreeSet};

use super::format::check_receipts_verify;
use super::prelude::*;

scenarios! {
    "receipt",
    /// In two sessions, leave receipts of allowed, denied, cancelled and unfinished calls. Each must verify.
    /// Ask with every mix of the four filters, with values of other rows, and with near misses. Each page must hold just the rows that fit.
    /// Restart under another server id, make a call, and ask again.
    each_tool_filter_narrows_alone_and_together in EVERY_MODE: [RECEIPT_3, FORMAT_5, FORMAT_1],
    /// In two sessions, leave child receipts of four samples and one refused `roots/list`.
    /// Ask with every mix of the five filters, with values of other rows, and with near misses. Each page must hold just the rows that fit.
    /// Shut a session down, restart, and ask again.
    each_child_filter_narrows_alone_and_together in EVERY_MODE: [RECEIPT_4, FORMAT_1],
}

pub(super) struct Filter {
    pub key: &'static str,
    /// Where a receipt holds the value.
    pub pointer: &'static str,
    /// Sound values that a receipt of these scenarios may lack.
    others: &'static [&'static str],
}

const fn filter(
    key: &'static str,
    pointer: &'static str,
    others: &'static [&'static str],
) -> Filter {
    Filter {
        key,
        pointer,
        others,
    }
}

pub(super) const TOOL_FILTERS: [Filter; 4] = [
    filter("capability_id", "/capability_id", &["never-issued"]),
    filter("tool_server", "/tool_server", &["another-server", "A Name"]),
    filter("tool_name", "/tool_name", &["never-called"]),
    filter(
        "decision",
        "/decision/verdict",
        &["cancelled", "incomplete"],
    ),
];

pub(super) const CHILD_FILTERS: [Filter; 5] = [
    filter("session_id", "/session_id", &["never-opened"]),
    filter("parent_request_id", "/parent_request_id", &["never-sent"]),
    filter("request_id", "/request_id", &["never-sent"]),
    filter(
        "operation_kind",
        "/operation_kind",
        &["list_roots", "create_elicitation"],
    ),
    filter(
        "terminal_state",
        "/terminal_state/state",
        &["cancelled", "incomplete"],
    ),
];

/// Values by their filter's key.
type Query = BTreeMap<&'static str, String>;

/// Every subset of the filters with each row's values; all of a row's values but for one; every
/// two filters with the values of two rows; and values that are nearly right.
fn queries(filters: &[Filter], rows: &[Query]) -> Vec<Query> {
    let mut queries: Vec<Query> = Vec::new();
    for row in rows {
        for subset in 1..1_u32 << filters.len() {
            let chosen = row
                .iter()
                .zip(0..)
                .filter(|(_, bit)| subset >> bit & 1 == 1);
            queries.push(
                chosen
                    .map(|((key, value), _)| (*key, value.clone()))
                    .collect(),
            );
        }
    }
    let (newest, oldest) = (&rows[0], &rows[rows.len() - 1]);
    for Filter { key, others, .. } in filters {
        let others = others.iter().map(|value| value.to_string());
        for value in others.chain([oldest[key].clone()]) {
            let one = (*key, value);
            queries.push(Query::from([one.clone()]));
            queries.push(newest.clone().into_iter().chain([one.clone()]).collect());
            for beside in newest.clone() {
                queries.push(Query::from([beside, one.clone()]));
            }
        }
        let near = near_misses(&newest[key]).into_iter();
        queries.extend(near.map(|value| Query::from([(*key, value)])));
    }
    // Not sorted: ids are random, and two builds must get the queries in one order.
    let mut seen = BTreeSet::new();
    queries.retain(|query| seen.insert(query.clone()));
    queries
}

async fn check_filters(id: Id, edge: &Edge, list: Endpoint, filters: &[Filter]) -> Result<()> {
    let all = edge.set_up(list).await?;
    let mut rows = Vec::new();
    for row in all.each_row("/receipts") {
        let value = |filter: &Filter| Ok((filter.key, row.string(filter.pointer)?));
        rows.push(filters.iter().map(value).collect::<Result<Query>>()?);
    }
    ensure!(
        rows.len() >= 4,
        "{} holds too few rows for the calls made",
        all.label
    );
    // The order is another requirement's, but a limit must leave rows that fit.
    let places = |reply: &Reply| {
        let place = |row| all.rows("/receipts").iter().position(|each| each == row);
        let mut places: Vec<_> = reply.rows("/receipts").iter().map(place).collect();
        places.sort();
        places
    };

    let claim = "the rows, by their places in the unfiltered list";
    for query in queries(filters, &rows) {
        let fits = |place: &usize| query.iter().all(|(key, value)| rows[*place][key] == *value);
        let expected: Vec<_> = (0..rows.len()).filter(fits).map(Some).collect();
        let request =
            (query.iter()).fold(edge.admin(list), |it, (key, value)| it.query(key, value));
        let reply = request.send().await?;
        edge.cx()
            .check(id, &reply)
            .status(200)
            .equal(claim, places(&reply), &expected);

        if query.len() <= 2 && !expected.is_empty() {
            let reply = request.query("limit", 1).send().await?;
            let found = places(&reply);
            let holds = matches!(found[..], [place] if expected.contains(&place));
            let check = edge.cx().check(id, &reply).status(200);
            check.that(
                claim,
                holds,
                &format!("one of {}", json!(expected)),
                &json!(found).to_string(),
            );
        }
    }
    Ok(())
}

/// Adds a call that its client cancels, and one during which the child exits. Which receipts those
/// leave is free; on most edges they bring the two verdicts beside `allow` and `deny`.
async fn add_unfinished_calls(session: &Session) -> Result<()> {
    let count = async || anyhow::Ok(session.set_up(ToolReceipts).await?.rows("/receipts").len());
    let await_receipt = async |before: usize| {
        let has_come = |list: &Reply| list.rows("/receipts").len() > before;
        session.admin(ToolReceipts).poll(has_come).await
    };
    let before = count().await?;
    let call = session.start_waiting_call().await?;
    session.cancel_last_request().send().await?;
    let_pass(SLACK).await;
    call.hang_up().await?;
    await_receipt(before).await?;

    let before = count().await?;
    let _call = session.send_in_the_background("fail", json!({"exit": true}));
    await_receipt(before).await.map(drop)
}

async fn each_tool_filter_narrows_alone_and_together(cx: &Context) -> Result<()> {
    let edge = cx.edge().flag("--server-name", "A Name").start().await?;
    let [first, second] = open_sessions(&edge).await?;
    second.use_tool("greet").await?;
    second.use_tool("echo").await?;
    let revoked = first.capabilities().await?.echo;
    first.use_tool("greet").await?;
    edge.revoke(&revoked).set_up().await?;
    first.echo(REFUSED).await?.require(200)?;
    first.use_tool("sample").await?;
    add_unfinished_calls(&second).await?;
    check_receipts_verify(&edge).await?;
    check_filters(RECEIPT_3, &edge, ToolReceipts, &TOOL_FILTERS).await?;

    let values = [revoked.as_str(), SERVER_ID, "echo", "deny"];
    let denied = with_filters(edge.admin(ToolReceipts), &TOOL_FILTERS, &values)
        .send()
        .await?;
    cx.check(RECEIPT_3, &denied).rows("/receipts", 1);
    cx.snapshot("the_denied_call", &denied);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart under another server id, and a call");
    edge.stop().await?;
    let edge = edge.launch().flag("--server-id", "renamed").start().await?;
    edge.open_session().await?.use_tool("echo").await?;
    check_filters(RECEIPT_3, &edge, ToolReceipts, &TOOL_FILTERS).await
}

fn with_filters(request: Request, filters: &[Filter], values: &[&str]) -> Request {
    let given = filters.iter().zip(values);
    given.fold(request, |request, (filter, value)| {
        request.query(filter.key, value)
    })
}

async fn each_child_filter_narrows_alone_and_together(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [first, second] = open_sessions(&edge).await?;
    first.use_tool("sample").await?;
    second.use_tool("sample").await?;
    // The edge refuses this request of the child, and may record it as another kind of operation.
    first.call("sample", json!({"ask": "roots/list"})).await?;
    first.use_tool("sample").await?;
    second.use_tool("sample").await?;
    check_filters(RECEIPT_4, &edge, ChildReceipts, &CHILD_FILTERS).await?;

    let values = [
        "a-session",
        "a-parent",
        "a-request",
        "list_roots",
        "cancelled",
    ];
    let request = with_filters(edge.admin(ChildReceipts), &CHILD_FILTERS, &values);
    cx.snapshot("no_match", &request.send().await?);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a shutdown and a restart");
    first.set_up(Shutdown).await?;
    check_filters(
        RECEIPT_4,
        &edge.restart().await?,
        ChildReceipts,
        &CHILD_FILTERS,
    )
    .await
}
