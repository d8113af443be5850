//! Values that must arrive, or be shown, just as they are.

use super::prelude::*;
use super::receipt_filters::{CHILD_FILTERS, TOOL_FILTERS};
use crate::mode::Modes;
use crate::snapshot::differences;

/// A double holds none of them.
const LARGE: [u64; 3] = [(1 << 53) + 1, i64::MAX as u64, u64::MAX - 1];

const FILES: Modes = Modes {
    states: &[State::Files],
    ..FEW_STORES
};

pub(super) mod enforce {
    use super::*;

    scenarios! {
        "enforce",
        /// Call tools with integers of 64 bits, fractions, nulls, empty and nested values, and strings that are long, padded or not ASCII.
        /// The child's log must show each call's arguments with the same values, and no others.
        arguments_reach_the_child_unchanged in EVERY_MODE: [ENFORCE_9],
    }
}

pub(super) mod forward {
    use super::*;

    scenarios! {
        "forward",
        /// Give the control plane budget rows whose costs and `seq` need 64 bits.
        /// The edge must show every digit of them, with a filter and without.
        budget_rows_keep_integers_of_64_bits in FORWARDED(Once): [FORWARD_3],
    }
}

pub(super) mod budget {
    use super::*;

    scenarios! {
        "budget",
        /// With admission off and `--budget-db`, make three calls under one grant. The list may be empty.
        /// A row that it shows must count three. That row must be there after a restart, and count a further call.
        a_row_of_a_budget_file_is_true in FILES(Once): [BUDGET_1],
    }
}

pub(super) mod limit {
    use super::*;

    scenarios! {
        "limit",
        /// Call three tools of one capability, of which the last samples three times in each of three calls.
        /// Ask each list with each filter, alone and all together, and with a `limit` of 0, 1 and 2.
        /// Each page must have that many of the rows which the filter finds, and one for 0.
        every_filter_keeps_to_the_limit in EVERY_MODE(EachState): [LIMIT_2, LIMIT_4],
    }
}

pub(super) mod format {
    use super::*;

    scenarios! {
        "format",
        /// Call a tool with no grant, a tool that does not exist, and tools that fail or ask the client for other things.
        /// Read every list and the session. Which of those calls leave receipts is free, but each body must fit the OpenAPI document.
        the_records_of_unusual_calls_fit_the_contract in PLAIN: [FORMAT_1],
    }
}

async fn arguments_reach_the_child_unchanged(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let integers = json!({"n": LARGE[0], "in": [{"a list": LARGE}], "least": i64::MIN + 1});
    let others = json!({
        "fractions": [0.1, -2.5, 1.234_567_890_123_456_7, 1e-7], "zero": 0, "no": false, "null": null,
        "empty": ["", [], {}], "": "an empty key", "Case": 1, "case": 2, "_meta": {"__proto__": {"a": [[1]]}},
        "looks like": ["007", "1e3", "true", "null", "{\"a\":1}", "2020-01-01T00:00:00Z", "%41+&amp;<b>"],
        "text": [" padded\t", "two\r\nlines", "\"\\/", "é e\u{301} \u{2028} 😀"], "unsorted": [3, 1, 1, 2],
    });
    for (tool, name, mut arguments) in [
        ("echo", "integers", integers.clone()),
        ("sample", "integers, to a tool that samples", integers),
        ("echo", "other values", others),
        (
            "greet",
            "long",
            json!({"text": "a few words ".repeat(6000)}),
        ),
    ] {
        arguments["message"] = name.into();
        let reply = session.call(tool, arguments.clone()).await?;
        let mut calls = edge.calls_seen_by_children().into_iter();
        let Some(seen) = calls
            .rfind(|call| call["name"] == tool)
            .filter(|_| reply.is_tool_success())
        else {
            cx.check(ENFORCE_9, &reply).that(
                "the call",
                false,
                "the child's answer",
                &reply.summary(),
            );
            continue;
        };
        let changes = differences(&arguments, &seen["arguments"]);
        let (place, sent, got) = match changes.into_iter().next() {
            Some(change) => (change.pointer, change.old, change.new),
            None => (
                String::new(),
                Some(arguments),
                Some(seen["arguments"].clone()),
            ),
        };
        let show = |value: &Option<Value>| {
            value
                .as_ref()
                .map_or("no such key".to_owned(), Value::to_string)
        };
        let claim = format!("what the child got at /arguments{place}");
        cx.check(ENFORCE_9, &reply)
            .that(&claim, sent == got, &show(&sent), &show(&got));
    }
    Ok(())
}

async fn budget_rows_keep_integers_of_64_bits(cx: &Context) -> Result<()> {
    let plane = cx.control_plane()?;
    let edge = plane.edge().start().await?;
    for large in LARGE {
        let row = json!({
            "capabilityId": "costly", "grantIndex": 0, "invocationCount": 1, "updatedAt": now_millis() / 1000,
            "totalExposureCharged": large, "totalRealizedSpend": large, "seq": large,
        });
        plane.data().usages = vec![row.clone()];
        let all = edge.admin(Budgets);
        for request in [all.clone(), all.query("capability_id", "costly")] {
            cx.check(FORWARD_3, &request.send().await?)
                .includes("/usages/0", &row);
        }
    }
    Ok(())
}

async fn a_row_of_a_budget_file_is_true(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let own = session.capabilities().await?;
    for _ in 0..2 {
        session.use_tool("echo").await?;
    }
    let check = async |edge: &Edge, count: u64, was_shown: bool| {
        let list = edge.send(Budgets).await?;
        let is_shown = was_shown || !list.rows("/usages").is_empty();
        let check = cx.check(BUDGET_1, &list).status(200);
        if is_shown {
            let row = json!({"capabilityId": own.echo, "grantIndex": 0, "invocationCount": count});
            check.rows("/usages", 1).includes("/usages/0", &row);
        }
        anyhow::Ok(is_shown)
    };
    let is_shown = check(&edge, 3, false).await?;

    cx.step("after a restart");
    let edge = edge.restart().await?;
    let is_shown = check(&edge, 3, is_shown).await?;
    // Whether the session outlives the restart is a matter of FORMAT-6.
    if session.on(&edge).echo("hi").await?.is_tool_success() {
        cx.step("after a restart and a further call");
        check(&edge, 4, is_shown).await?;
    }
    Ok(())
}

async fn every_filter_keeps_to_the_limit(cx: &Context) -> Result<()> {
    let tools = ["echo", "greet", "sample"];
    let policy = (tools.iter()).fold(Policy::with_sampling(), |it, tool| it.grant(tool, 3600));
    let edge = cx.edge().policy(policy).start().await?;
    let session = edge.open_session().await?;
    for tool in tools.into_iter().chain(["sample"; 2]) {
        session
            .call(tool, json!({"times": 3}))
            .await?
            .require(200)?;
    }
    let tool_filters = Vec::from_iter(TOOL_FILTERS.iter().map(|it| (it.key, it.pointer)));
    let child_filters = Vec::from_iter(CHILD_FILTERS.iter().map(|it| (it.key, it.pointer)));
    // A filter on the revocations finds one row at most.
    for (list, filters) in [
        (ToolReceipts, tool_filters),
        (ChildReceipts, child_filters),
        (Budgets, vec![("capability_id", "/capabilityId")]),
    ] {
        let rows = edge.set_up(list).await?.each_row(list.rows());
        let Some(newest) = rows.first() else {
            ensure!(list == Budgets, "calls left no receipts");
            continue;
        };
        let mut shared = filters.clone();
        shared.retain(|(key, _)| *key != "request_id");
        for chosen in filters.chunks(1).chain([&shared[..]]) {
            let mut request = edge.admin(list);
            for (key, pointer) in chosen {
                request = request.query(key, newest.string(pointer)?);
            }
            let found = request.set_up().await?.rows(list.rows()).len();
            for (id, limit) in [(LIMIT_2, 0), (LIMIT_4, 1), (LIMIT_4, 2)] {
                let page = request.clone().query("limit", limit).send().await?;
                let rows = found.min(limit.max(1));
                cx.check(id, &page).rows(list.rows(), rows);
                cx.check(LIMIT_4, &page)
                    .field("/count", page.rows(list.rows()).len());
            }
        }
    }
    Ok(())
}

/// The harness holds every reply to the OpenAPI document.
async fn the_records_of_unusual_calls_fit_the_contract(cx: &Context) -> Result<()> {
    let policy = Policy::with_sampling()
        .grant("sample", 3600)
        .grant("fail", 3600);
    let edge = cx.edge().policy(policy).start().await?;
    let session = edge.open_session().await?;
    for (tool, arguments) in [
        ("greet", json!({})),
        ("unheard-of", json!({})),
        ("fail", json!({})),
        ("sample", json!({"ask": "roots/list"})),
        ("sample", json!({"ask": "elicitation/create"})),
    ] {
        session.call(tool, arguments).await?;
    }
    for read in Endpoint::LISTS.into_iter().chain([Sessions, Trust]) {
        session.set_up(read).await?;
    }
    Ok(())
}
