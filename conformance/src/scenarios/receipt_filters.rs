//! RECEIPT: the filters. The unfiltered list says what each filtered one must hold.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::steps::open_sessions;
use crate::harness::{Context, Edge, Endpoint, Reply, Request, SERVER_ID};
use crate::requirements::ids::*;

scenarios! {
    "receipt",
    each_tool_filter_narrows_alone_and_together: [RECEIPT_3, FORMAT_1],
    each_child_filter_narrows_alone_and_together: [RECEIPT_4, FORMAT_1],
    an_unknown_query_key_is_ignored: [RECEIPT_5],
}

struct Filter {
    key: &'static str,
    /// Where a receipt holds the value.
    pointer: &'static str,
    /// A sound value that no receipt of these scenarios has.
    unused: &'static str,
}

const TOOL_FILTERS: [Filter; 4] = [
    Filter {
        key: "capability_id",
        pointer: "/capability_id",
        unused: "never-issued",
    },
    Filter {
        key: "tool_server",
        pointer: "/tool_server",
        unused: "another-server",
    },
    Filter {
        key: "tool_name",
        pointer: "/tool_name",
        unused: "wait",
    },
    Filter {
        key: "decision",
        pointer: "/decision/verdict",
        unused: "cancelled",
    },
];

const CHILD_FILTERS: [Filter; 5] = [
    Filter {
        key: "session_id",
        pointer: "/session_id",
        unused: "never-opened",
    },
    Filter {
        key: "parent_request_id",
        pointer: "/parent_request_id",
        unused: "never-sent",
    },
    Filter {
        key: "request_id",
        pointer: "/request_id",
        unused: "never-sent",
    },
    Filter {
        key: "operation_kind",
        pointer: "/operation_kind",
        unused: "list_roots",
    },
    Filter {
        key: "terminal_state",
        pointer: "/terminal_state/state",
        unused: "cancelled",
    },
];

/// A value, or none, for each filter.
type Query = Vec<Option<String>>;

/// Every subset of the filters with each row's values; each of those with one value unused; every
/// two filters with the values of two rows; and values that are nearly right.
fn queries(filters: &[Filter], rows: &[Vec<String>]) -> BTreeSet<Query> {
    let only = |chosen: &[(usize, &str)]| -> Query {
        let value = |index| {
            chosen
                .iter()
                .find(|(each, _)| *each == index)
                .map(|(_, value)| (*value).to_owned())
        };
        (0..filters.len()).map(value).collect()
    };
    let mut queries = BTreeSet::new();
    for row in rows {
        for subset in 1..1_u32 << filters.len() {
            let chosen = row
                .iter()
                .enumerate()
                .map(|(index, value)| (subset >> index & 1 == 1).then(|| value.clone()));
            queries.insert(chosen.collect());
        }
    }
    let (newest, oldest) = (&rows[0], &rows[rows.len() - 1]);
    for (index, filter) in filters.iter().enumerate() {
        let mut all_but_one: Query = newest.iter().cloned().map(Some).collect();
        all_but_one[index] = Some(filter.unused.to_owned());
        queries.insert(all_but_one);
        for other in (0..filters.len()).filter(|other| *other != index) {
            queries.insert(only(&[(index, filter.unused), (other, &newest[other])]));
            queries.insert(only(&[(index, &oldest[index]), (other, &newest[other])]));
        }
        let value = &newest[index];
        let (prefix, suffix) = (value.get(..value.len().saturating_sub(1)), value.get(1..));
        let near = [
            filter.unused,
            &format!("{value}x"),
            &value.to_uppercase(),
            "%",
        ]
        .map(str::to_owned);
        for near in near
            .iter()
            .map(String::as_str)
            .chain(prefix)
            .chain(suffix)
            .filter(|near| !near.is_empty())
        {
            queries.insert(only(&[(index, near)]));
        }
    }
    queries
}

/// The values that a reply's rows have for these filters.
fn filter_values(filters: &[Filter], reply: &Reply) -> Result<Vec<Vec<String>>> {
    let values = |row: &Value| {
        let value = |filter: &Filter| {
            let text = row
                .pointer(filter.pointer)
                .and_then(Value::as_str)
                .map(str::to_owned);
            text.with_context(|| {
                format!(
                    "a receipt of {} has no string at {}",
                    reply.label, filter.pointer
                )
            })
        };
        filters.iter().map(value).collect()
    };
    reply.rows("/receipts").iter().map(values).collect()
}

async fn check_filters(id: Id, edge: &Edge, list: Endpoint, filters: &[Filter]) -> Result<()> {
    let all = edge.set_up(list).await?;
    let rows = filter_values(filters, &all)?;
    ensure!(
        rows.len() >= 4,
        "{} holds {} rows, too few for the calls made",
        all.label,
        rows.len()
    );
    let positions = |reply: &Reply| {
        let position = |row| all.rows("/receipts").iter().position(|each| each == row);
        let mut positions: Vec<_> = reply.rows("/receipts").iter().map(position).collect();
        positions.sort();
        positions
    };

    for query in queries(filters, &rows) {
        let given = || {
            filters
                .iter()
                .zip(&query)
                .filter_map(|(filter, value)| Some((filter.key, value.as_ref()?)))
        };
        let request = given().fold(edge.admin(list), |request, (key, value)| {
            request.query(key, value)
        });
        let fits = |row: &Vec<String>| {
            query
                .iter()
                .zip(row)
                .all(|(wanted, value)| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        let expected: Vec<_> = (0..rows.len())
            .filter(|index| fits(&rows[*index]))
            .map(Some)
            .collect();

        let reply = request.send().await?;
        let claim = "the rows, by their places in the unfiltered list";
        edge.cx()
            .check(id, &reply)
            .status(200)
            .equal(claim, positions(&reply), &expected);
        // A filter that is applied after the limit misses all but the newest rows.
        if given().count() == 1 && !expected.is_empty() {
            let reply = request.query("limit", 1).send().await?;
            let found = positions(&reply);
            let holds =
                !found.is_empty() && found.iter().all(|position| expected.contains(position));
            edge.cx().check(id, &reply).status(200).that(
                claim,
                holds,
                "one that fits the filter",
                &format!("{found:?}"),
            );
        }
    }
    Ok(())
}

async fn each_tool_filter_narrows_alone_and_together(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let [first, second] = open_sessions(&edge).await?;
    for (session, tool) in [
        (&second, "greet"),
        (&second, "echo"),
        (&first, "echo"),
        (&first, "greet"),
        (&first, "sample"),
    ] {
        session.use_tool(tool).await?;
    }
    let [revoked, _] = first.capabilities().await?;
    edge.revoke(&revoked).set_up().await?;
    first.echo("hi").await?.require(200)?;
    check_filters(RECEIPT_3, &edge, Endpoint::ToolReceipts, &TOOL_FILTERS).await?;

    let all = edge.set_up(Endpoint::ToolReceipts).await?;
    let has_denial = all
        .rows("/receipts")
        .iter()
        .any(|row| row["decision"]["verdict"] == "deny");
    ensure!(has_denial, "{} has no `deny` for a revoked call", all.label);
    let values = [revoked.as_str(), SERVER_ID, "echo", "deny"];
    let denied = with_filters(edge.admin(Endpoint::ToolReceipts), &TOOL_FILTERS, &values)
        .send()
        .await?;
    cx.check(RECEIPT_3, &denied).rows("/receipts", 1);
    cx.snapshot("the_denied_call", &denied);
    Ok(())
}

fn with_filters(request: Request, filters: &[Filter], values: &[&str]) -> Request {
    filters
        .iter()
        .zip(values)
        .fold(request, |request, (filter, value)| {
            request.query(filter.key, value)
        })
}

async fn each_child_filter_narrows_alone_and_together(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let sessions = open_sessions::<2>(&edge).await?;
    for session in sessions.iter().cycle().take(4) {
        session.use_tool("sample").await?;
    }
    check_filters(RECEIPT_4, &edge, Endpoint::ChildReceipts, &CHILD_FILTERS).await?;

    let values = [
        "a-session",
        "a-parent",
        "a-request",
        "list_roots",
        "cancelled",
    ];
    cx.snapshot(
        "no_match",
        &with_filters(edge.admin(Endpoint::ChildReceipts), &CHILD_FILTERS, &values)
            .send()
            .await?,
    );
    Ok(())
}

async fn an_unknown_query_key_is_ignored(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    session.use_tool("sample").await?;
    let tool_keys = ["toolName", "toolServer", "capabilityId", "nonsense"];
    let child_keys = [
        "sessionId",
        "parentRequestId",
        "requestId",
        "operationKind",
        "terminalState",
        "nonsense",
    ];
    for (list, keys) in [
        (Endpoint::ToolReceipts, &tool_keys[..]),
        (Endpoint::ChildReceipts, &child_keys),
    ] {
        let all = edge.set_up(list).await?;
        ensure!(
            !all.rows("/receipts").is_empty(),
            "{} is empty after calls that sampled",
            all.label
        );
        for key in keys {
            let reply = edge.admin(list).query(key, "unused").send().await?;
            cx.check(RECEIPT_5, &reply)
                .rows("/receipts", all.rows("/receipts").len());
        }
    }
    Ok(())
}
