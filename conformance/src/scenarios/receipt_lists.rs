//! RECEIPT: the order and the spelling of the two lists.

use super::prelude::*;
use crate::mock_child::numbered_tool;

scenarios! {
    "receipt",
    /// Sample three times, and read two rows of each receipt list under a filter.
    /// Each row must have the keys of its snapshot.
    every_row_of_a_page_is_whole in LOCAL (Once): [FORMAT_1],
    /// Make seven calls in three sessions, across the turn of a second, and note the order in which their receipts turn up.
    /// Both lists must give the newest first: whole, filtered and limited.
    /// Shut a session down, restart, make two more calls, and check again.
    the_newest_come_first in EVERY_MODE: [RECEIPT_6],
    /// Make two calls that sample and one that is refused. Read both lists, whole and filtered, and again after a restart.
    /// No key of an envelope may be in snake_case, and no key of a receipt in camelCase.
    envelopes_are_camel_case_and_receipts_snake_case in EVERY_MODE: [RECEIPT_7],
    /// Sample twice. Ask both lists with keys that they do not have, such as `toolName` or a filter of the other list.
    /// Such a key must change nothing: alone, beside a true filter, and beside a limit.
    an_unknown_query_key_is_ignored in EVERY_MODE: [RECEIPT_5],
}

/// For each list, a filter that every call of these scenarios fits.
const FITS_ALL: [(Endpoint, &str, &str); 2] = [
    (ToolReceipts, "tool_server", SERVER_ID),
    (ChildReceipts, "operation_kind", "create_message"),
];

async fn every_row_of_a_page_is_whole(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    for _ in 0..3 {
        session.use_tool("sample").await?;
    }
    for (list, key, value) in FITS_ALL {
        let page = edge.admin(list).query(key, value).query("limit", 2);
        cx.snapshot(list.name(), &page.send().await?);
    }
    Ok(())
}

/// Each list's rows in the order in which they turned up, which no name or id gives away.
#[derive(Default)]
struct Arrivals([Vec<Value>; 2]);

impl Arrivals {
    async fn call(&mut self, session: &Session, number: u16) -> Result<()> {
        session
            .call(&numbered_tool(number), json!({}))
            .await?
            .require(200)?;
        for (list, seen) in RECEIPT_LISTS.into_iter().zip(&mut self.0) {
            let mut rows = session.set_up(list).await?.rows("/receipts").to_vec();
            rows.retain(|row| !seen.contains(row));
            ensure!(
                rows.len() <= 1,
                "one call added {} rows to a list",
                rows.len()
            );
            seen.extend(rows);
        }
        Ok(())
    }

    async fn check_order(&self, edge: &Edge) -> Result<()> {
        for ((list, key, value), arrived) in FITS_ALL.into_iter().zip(&self.0) {
            ensure!(arrived.len() > 4, "the calls left too few receipts");
            let (all, filtered) = (|| edge.admin(list), || edge.admin(list).query(key, value));
            let limited = [
                all().query("limit", 3),
                filtered().query("limit", 1),
                filtered().query("limit", 4),
            ];
            for request in [all(), filtered()].into_iter().chain(limited) {
                let reply = request.set_up().await?;
                let place = |row| arrived.iter().position(|each| each == row);
                let calls: Vec<_> = reply.rows("/receipts").iter().map(place).collect();
                let newest: Vec<_> = (0..arrived.len()).rev().take(calls.len().max(1)).collect();
                let claim = "the calls behind the rows, counted from 0";
                edge.cx()
                    .check(RECEIPT_6, &reply)
                    .equal(claim, calls, newest);
            }
        }
        Ok(())
    }
}

async fn the_newest_come_first(cx: &Context) -> Result<()> {
    let edge = cx.edge().numbered_tools(8).start().await?;
    let [first, second, revoked] = open_sessions(&edge).await?;
    revoked.set_up(RevokeTrust).await?;
    let mut arrivals = Arrivals::default();
    for (session, number) in [(&first, 3), (&second, 0), (&revoked, 4), (&first, 7)] {
        arrivals.call(session, number).await?;
    }
    // A receipt's time is in seconds. Some must share one, and some must not.
    wait_until(now_millis().next_multiple_of(1000)).await;
    for (session, number) in [(&second, 1), (&first, 6), (&second, 2)] {
        arrivals.call(session, number).await?;
    }
    arrivals.check_order(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a shutdown, a restart and two more calls");
    second.set_up(Shutdown).await?;
    let edge = edge.restart().await?;
    let session = edge.open_session().await?;
    arrivals.call(&session, 5).await?;
    arrivals.call(&session, 0).await?;
    arrivals.check_order(&edge).await
}

fn camel_case(snake: &str) -> String {
    let mut words = snake.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |camel, word| {
        format!("{camel}{}{}", word[..1].to_uppercase(), &word[1..])
    })
}

fn check_spelling(cx: &Context, page: &Reply, keys: &[&str]) -> Result<()> {
    let further_keys = [
        "content_hash",
        "policy_hash",
        "outcome_hash",
        "kernel_key",
        "receipt_kind",
        "boundary_class",
        "tool_origin",
        "redaction_mode",
        "trust_level",
        "action/parameter_hash",
        "metadata/receipt_context",
    ];
    let envelope = [
        ("backend", Shape::Text),
        ("count", Shape::Number),
        ("receipts", Shape::List),
    ];
    cx.check(RECEIPT_7, page).keys("", &envelope);
    for key in keys {
        cx.check(RECEIPT_7, page)
            .absent(&format!("/{key}"))
            .absent(&format!("/filters/{key}"));
    }
    let receipts = page.each_row("/receipts");
    ensure!(!receipts.is_empty(), "{} is empty after calls", page.label);
    for receipt in &receipts {
        for key in keys {
            cx.check(RECEIPT_7, receipt)
                .field_that(&format!("/{key}"), "this key", |it| it.is_some());
        }
        for key in keys.iter().chain(&further_keys) {
            cx.check(RECEIPT_7, receipt)
                .absent(&format!("/{}", camel_case(key)));
        }
    }
    Ok(())
}

async fn envelopes_are_camel_case_and_receipts_snake_case(cx: &Context) -> Result<()> {
    let tool_keys = ["capability_id", "tool_server", "tool_name"];
    let child_keys = [
        "session_id",
        "parent_request_id",
        "request_id",
        "operation_kind",
        "terminal_state",
    ];
    let check_both = async |edge: &Edge| {
        for ((list, key, value), keys) in FITS_ALL.into_iter().zip([&tool_keys[..], &child_keys]) {
            check_spelling(cx, &edge.set_up(list).await?, keys)?;
            check_spelling(
                cx,
                &edge.admin(list).query(key, value).set_up().await?,
                keys,
            )?;
        }
        anyhow::Ok(())
    };
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    session.use_tool("sample").await?;
    session.set_up(RevokeTrust).await?;
    session.echo(REFUSED).await?;
    check_both(&edge).await?;
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check_both(&edge.restart().await?).await
}

async fn an_unknown_query_key_is_ignored(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    session.use_tool("sample").await?;
    // The last of each is a filter of the other list.
    let tool_keys = [
        "toolName",
        "toolServer",
        "capabilityId",
        "TOOL_NAME",
        "tool",
        "verdict",
        "session_id",
    ];
    let child_keys = [
        "sessionId",
        "parentRequestId",
        "requestId",
        "operationKind",
        "terminalState",
        "nonsense",
        "tool_name",
    ];
    for ((list, known, value), keys) in FITS_ALL.into_iter().zip([tool_keys, child_keys]) {
        let all = edge.set_up(list).await?.rows("/receipts").len();
        ensure!(
            all > 1,
            "two calls that sampled left {all} receipts in a list"
        );
        for key in keys {
            let request = || edge.admin(list).query(key, "unused");
            for (request, rows) in [
                (request(), all),
                (request().query(known, value), all),
                (request().query(known, "unused"), 0),
                (request().query("limit", 1), 1),
            ] {
                cx.check(RECEIPT_5, &request.send().await?)
                    .rows("/receipts", rows);
            }
        }
    }
    Ok(())
}
