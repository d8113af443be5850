//! RECEIPT: what calls leave behind, and how the two lists show it.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::steps::{NEVER, open_sessions, sorted};
use crate::harness::{Context, Edge, Endpoint, Shape, Store, Timing, now_millis, wait_until};
use crate::mock_child::numbered_tool;
use crate::requirements::ids::*;

scenarios! {
    "receipt",
    a_call_leaves_one_tool_receipt: [RECEIPT_1, FORMAT_1],
    sampling_leaves_one_child_receipt: [RECEIPT_2, FORMAT_1],
    every_row_of_a_page_is_whole: [FORMAT_1],
    the_newest_come_first: [RECEIPT_6],
    envelopes_are_camel_case_and_receipts_snake_case: [RECEIPT_7],
    ended_sessions_keep_their_receipts: [RECEIPT_8],
    without_a_store_the_lists_are_409: [RECEIPT_9, FORMAT_2],
}

const LISTS: [Endpoint; 2] = [Endpoint::ToolReceipts, Endpoint::ChildReceipts];

async fn a_call_leaves_one_tool_receipt(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    let empty = edge
        .admin(Endpoint::ToolReceipts)
        .remark("before any call")
        .send()
        .await?;
    cx.check(RECEIPT_1, &empty)
        .field("/backend", "sqlite")
        .rows("/receipts", 0);
    cx.snapshot("1_empty", &empty);

    // The same call twice is two calls, and a tool that reports an error was still allowed.
    let mut called = Vec::new();
    for tool in ["echo", "echo", "greet", "sample", "fail"] {
        session
            .call(tool, json!({"message": "hi"}))
            .await?
            .require(200)?;
        called.push(json!([tool, "allow"]));
        let list = edge
            .admin(Endpoint::ToolReceipts)
            .remark(format!("after call {}", called.len()))
            .send()
            .await?;
        let listed = list
            .rows("/receipts")
            .iter()
            .map(|row| json!([row["tool_name"], row["decision"]["verdict"]]));
        cx.check(RECEIPT_1, &list)
            .field("/backend", "sqlite")
            .equal("tools and verdicts", sorted(listed), sorted(called.clone()));
        if called.len() == 1 {
            cx.snapshot("2_one_allowed_call", &list);
        }
    }

    session.set_up(Endpoint::RevokeTrust).await?;
    if !session.echo("hi").await?.require(200)?.is_tool_success() {
        let list = edge
            .admin(Endpoint::ToolReceipts)
            .remark("after a refused call")
            .send()
            .await?;
        let allowed = list
            .rows("/receipts")
            .iter()
            .filter(|row| row["decision"]["verdict"] == "allow")
            .count();
        cx.check(RECEIPT_1, &list)
            .rows("/receipts", called.len() + 1)
            .equal("receipts that say allow", allowed, called.len());
    }
    Ok(())
}

async fn sampling_leaves_one_child_receipt(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    let empty = edge
        .admin(Endpoint::ChildReceipts)
        .remark("after a call that does not sample")
        .send()
        .await?;
    cx.check(RECEIPT_2, &empty).rows("/receipts", 0);
    cx.snapshot("1_empty", &empty);

    for calls in 1..=2 {
        session.use_tool("sample").await?;
        let list = edge
            .admin(Endpoint::ChildReceipts)
            .remark(format!("after sampling call {calls}"))
            .send()
            .await?;
        cx.check(RECEIPT_2, &list).rows("/receipts", calls);
        for index in 0..list.rows("/receipts").len() {
            cx.check(RECEIPT_2, &list)
                .field(
                    &format!("/receipts/{index}/operation_kind"),
                    "create_message",
                )
                .shape(&format!("/receipts/{index}/parent_request_id"), Shape::Text);
        }
        if calls == 1 {
            cx.snapshot("2_one_sampling", &list);
        }
    }
    Ok(())
}

async fn every_row_of_a_page_is_whole(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    for _ in 0..3 {
        session.use_tool("sample").await?;
    }
    let filters = [
        ("tool_name", "sample"),
        ("operation_kind", "create_message"),
    ];
    for (list, (key, value)) in LISTS.into_iter().zip(filters) {
        let page = edge.admin(list).query(key, value).query("limit", 2);
        cx.snapshot(list.name(), &page.send().await?);
    }
    Ok(())
}

async fn the_newest_come_first(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .numbered_tools(8)
        .start()
        .await?;
    let sessions = open_sessions::<2>(&edge).await?;
    // Each list's rows in the order in which they turned up, which no name or id gives away.
    let mut arrivals: [Vec<Value>; 2] = Default::default();
    for (number, session) in [3, 0, 7, 1, 6, 2, 5]
        .into_iter()
        .zip(sessions.iter().cycle())
    {
        if number == 1 {
            // A receipt's time is in seconds. Some must share one, and some must not.
            wait_until(now_millis().next_multiple_of(1000)).await;
        }
        session.use_tool(&numbered_tool(number)).await?;
        for (list, seen) in LISTS.into_iter().zip(&mut arrivals) {
            let reply = edge.set_up(list).await?;
            let new: Vec<_> = reply
                .rows("/receipts")
                .iter()
                .filter(|row| !seen.contains(row))
                .cloned()
                .collect();
            ensure!(
                new.len() == 1,
                "{} gained {} rows from one call",
                reply.label,
                new.len()
            );
            seen.extend(new);
        }
    }

    let filters = [("decision", "allow"), ("operation_kind", "create_message")];
    for ((list, arrived), (key, value)) in LISTS.into_iter().zip(arrivals).zip(filters) {
        let (all, filtered) = (edge.admin(list), edge.admin(list).query(key, value));
        for request in [
            all.clone(),
            all.query("limit", 3),
            filtered.clone(),
            filtered.query("limit", 1),
        ] {
            let reply = request.set_up().await?;
            let calls: Vec<_> = reply
                .rows("/receipts")
                .iter()
                .map(|row| arrived.iter().position(|each| each == row))
                .collect();
            let newest: Vec<_> = (0..arrived.len()).rev().take(calls.len().max(1)).collect();
            cx.check(RECEIPT_6, &reply).equal(
                "the calls behind the rows, counted from 0",
                calls,
                newest,
            );
        }
    }
    Ok(())
}

fn camel_case(snake: &str) -> String {
    let mut words = snake.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |camel, word| {
        format!("{camel}{}{}", word[..1].to_uppercase(), &word[1..])
    })
}

async fn envelopes_are_camel_case_and_receipts_snake_case(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    edge.open_session().await?.use_tool("sample").await?;
    let tool_keys = ["capability_id", "tool_server", "tool_name"];
    let child_keys = [
        "session_id",
        "parent_request_id",
        "request_id",
        "operation_kind",
        "terminal_state",
    ];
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
    ];

    for (list, keys) in LISTS.into_iter().zip([&tool_keys[..], &child_keys]) {
        let reply = edge.set_up(list).await?;
        let check = || cx.check(RECEIPT_7, &reply);
        check().keys(
            "",
            &[
                ("backend", Shape::Text),
                ("count", Shape::Number),
                ("receipts", Shape::List),
            ],
        );
        ensure!(
            !reply.rows("/receipts").is_empty(),
            "{} is empty after a call that sampled",
            reply.label
        );
        for key in keys {
            check()
                .absent(&format!("/{key}"))
                .absent(&format!("/filters/{key}"))
                .field_that(&format!("/receipts/0/{key}"), "this key", |value| {
                    value.is_some()
                });
        }
        for key in keys.iter().chain(&further_keys) {
            check().absent(&format!("/receipts/0/{}", camel_case(key)));
        }
        check().absent("/receipts/0/action/parameterHash");
    }
    Ok(())
}

async fn ended_sessions_keep_their_receipts(cx: &Context) -> Result<()> {
    let launch = cx
        .edge_without_authority()
        .timing(Timing::DrainGrace, NEVER)
        .timing(Timing::TombstoneRetention, 300);
    let edge = launch.start().await?;
    let sessions = open_sessions::<4>(&edge).await?;
    for session in &sessions {
        session.use_tool("sample").await?;
    }
    let check_lists = async |edge: &Edge, when: &str| {
        for (list, owner) in LISTS.into_iter().zip(["capability_id", "session_id"]) {
            let reply = edge.admin(list).remark(when).send().await?;
            let mut owners = sorted(reply.column("/receipts", owner));
            owners.dedup();
            cx.check(RECEIPT_8, &reply).status(200).equal(
                &format!("distinct values of {owner}"),
                owners.len(),
                sessions.len(),
            );
        }
        anyhow::Ok(())
    };
    check_lists(&edge, "four sessions have each made a call").await?;

    let [deleted, closed, draining, _ready] = &sessions;
    deleted.delete().await?.require(204)?;
    closed.set_up(Endpoint::Shutdown).await?;
    draining.set_up(Endpoint::Drain).await?;
    check_lists(&edge, "one deleted, one closed, one draining").await?;
    closed
        .admin(Endpoint::Trust)
        .poll(|reply| !reply.is(200))
        .await?;
    check_lists(&edge, "the tombstones are purged").await?;
    let edge = edge.restart().await?;
    check_lists(&edge, "after a restart").await?;

    edge.stop().await?;
    let impatient = launch
        .timing(Timing::IdleExpiry, 1)
        .timing(Timing::TombstoneRetention, NEVER);
    check_lists(&impatient.start().await?, "the last one has idled out").await
}

async fn without_a_store_the_lists_are_409(cx: &Context) -> Result<()> {
    let bare = cx.edge_without_stores().start().await?;
    let other_stores = cx
        .edge_without_stores()
        .store(Store::Sessions)
        .store(Store::Authority)
        .start()
        .await?;
    for list in LISTS {
        let reply = bare.send(list).await?;
        cx.check(RECEIPT_9, &reply).status(409);
        cx.check(FORMAT_2, &reply).snapshot(list.name());
        let reply = other_stores
            .admin(list)
            .query("limit", 1)
            .remark("other stores only")
            .send()
            .await?;
        cx.check(RECEIPT_9, &reply).status(409);
    }
    Ok(())
}
