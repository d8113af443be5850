//! BUDGET: how often each grant was used.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::steps::{THREE_GRANTS_POLICY, open_sessions, sorted};
use crate::harness::{Context, Endpoint, Reply, Shape, Store};
use crate::requirements::ids::*;

scenarios! {
    "budget",
    each_grant_counts_its_own_calls: [BUDGET_1, BUDGET_2, FORMAT_1],
    capability_id_narrows_the_list: [BUDGET_3, FORMAT_1],
    the_route_needs_a_budget_store: [BUDGET_4, FORMAT_1, FORMAT_2],
}

const KEYS: [(&str, Shape); 4] = [
    ("capabilityId", Shape::Text),
    ("grantIndex", Shape::Number),
    ("invocationCount", Shape::Number),
    ("updatedAt", Shape::Number),
];

fn counts(reply: &Reply) -> Vec<Value> {
    let count = |row: &Value| {
        json!([
            row["capabilityId"],
            row["grantIndex"],
            row["invocationCount"]
        ])
    };
    sorted(reply.rows("/usages").iter().map(count))
}

async fn each_grant_counts_its_own_calls(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .policy(THREE_GRANTS_POLICY)
        .start()
        .await?;
    let [session, other] = open_sessions(&edge).await?;
    let ([first, second], [others, _]) =
        (session.capabilities().await?, other.capabilities().await?);
    session.use_tool("echo").await?;
    cx.snapshot("one_call", &edge.send(Endpoint::Budgets).await?);

    // `greet` and `fail` share the third grant. A call counts though its tool reports an error.
    for tool in [
        "echo", "echo", "echo", "sample", "sample", "greet", "greet", "fail",
    ] {
        session.call(tool, json!({})).await?.require(200)?;
    }
    other.use_tool("echo").await?;
    let expected = sorted([
        json!([first, 0, 4]),
        json!([first, 1, 2]),
        json!([second, 0, 3]),
        json!([others, 0, 1]),
    ]);
    let claim = "capabilityId, grantIndex and invocationCount of the rows";
    let list = edge.send(Endpoint::Budgets).await?;
    cx.check(BUDGET_1, &list)
        .status(200)
        .equal(claim, counts(&list), &expected);

    let filtered = edge
        .admin(Endpoint::Budgets)
        .query("capability_id", &first)
        .set_up()
        .await?;
    ensure!(
        !list.rows("/usages").is_empty(),
        "{} is empty after ten calls",
        list.label
    );
    for reply in [&list, &filtered] {
        for (index, row) in reply.rows("/usages").iter().enumerate() {
            cx.check(BUDGET_1, reply)
                .keys(&format!("/usages/{index}"), &KEYS);
            let keys = row.as_object().into_iter().flat_map(|row| row.keys());
            let further: Vec<_> = keys
                .filter(|key| KEYS.iter().all(|(known, _)| known != key))
                .collect();
            cx.check(BUDGET_2, reply)
                .equal("further keys of a row", further, json!([]));
        }
    }

    edge.revoke(&first).set_up().await?;
    if !session.echo("hi").await?.require(200)?.is_tool_success() {
        let list = edge
            .admin(Endpoint::Budgets)
            .remark("after a refused call")
            .send()
            .await?;
        cx.check(BUDGET_1, &list)
            .status(200)
            .equal(claim, counts(&list), &expected);
    }
    Ok(())
}

async fn capability_id_narrows_the_list(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_authority()
        .policy(THREE_GRANTS_POLICY)
        .start()
        .await?;
    let [session, other] = open_sessions(&edge).await?;
    for (session, tool) in [
        (&session, "echo"),
        (&session, "sample"),
        (&session, "greet"),
        (&other, "echo"),
    ] {
        session.use_tool(tool).await?;
    }
    let ([first, second], [others, unused]) =
        (session.capabilities().await?, other.capabilities().await?);
    let all = edge.set_up(Endpoint::Budgets).await?;
    ensure!(
        all.rows("/usages").len() > 1,
        "{} holds too few rows for the calls made",
        all.label
    );

    let prefix = first.get(..first.len() - 1).unwrap_or("x");
    for capability in [
        &first,
        &second,
        &others,
        &unused,
        "never-issued",
        prefix,
        &first.to_uppercase(),
        "%",
    ] {
        let request = edge
            .admin(Endpoint::Budgets)
            .query("capability_id", capability);
        let expected: Vec<_> = counts(&all)
            .into_iter()
            .filter(|row| row[0] == capability)
            .collect();
        let reply = request.send().await?;
        cx.check(BUDGET_3, &reply)
            .status(200)
            .equal("rows", counts(&reply), &expected);
        // A filter that is applied after the limit misses all but the first row.
        if expected.len() == 1 {
            let reply = request.query("limit", 1).send().await?;
            cx.check(BUDGET_3, &reply)
                .status(200)
                .equal("rows", counts(&reply), &expected);
        }
        if capability == second {
            cx.snapshot("one_capability", &reply);
        }
    }
    Ok(())
}

async fn the_route_needs_a_budget_store(cx: &Context) -> Result<()> {
    for (name, launch) in [
        ("session_db", cx.edge_without_authority()),
        ("budget_db", cx.edge_without_stores().store(Store::Budgets)),
    ] {
        let remark = format!("--{}", name.replace('_', "-"));
        let reply = launch
            .start()
            .await?
            .admin(Endpoint::Budgets)
            .remark(remark)
            .send()
            .await?;
        cx.check(BUDGET_4, &reply).status(200);
        cx.snapshot(name, &reply);
    }
    let reply = cx
        .edge_without_stores()
        .start()
        .await?
        .admin(Endpoint::Budgets)
        .remark("no store")
        .send()
        .await?;
    cx.check(BUDGET_4, &reply).status(409);
    cx.check(FORMAT_2, &reply).snapshot("no_store");

    let edge = cx
        .edge_without_stores()
        .store(Store::Revocations)
        .store(Store::Receipts)
        .start()
        .await?;
    let reply = edge
        .admin(Endpoint::Budgets)
        .query("capability_id", "any")
        .remark("other stores only")
        .send()
        .await?;
    cx.check(BUDGET_4, &reply).status(409);
    Ok(())
}
