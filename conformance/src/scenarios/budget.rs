//! BUDGET: how often each grant was used.

use super::prelude::*;

scenarios! {
    "budget",
    /// In two sessions, call tools under three grants, one after another and then at once.
    /// Each grant's row must count its own calls, and have just the four keys. After a restart, the rows must be the same.
    each_grant_counts_its_own_calls in SESSION_DB: [BUDGET_1, BUDGET_2, FORMAT_1],
    /// Make a call in each of four sessions, and drain one during a further call, which must count.
    /// Delete, shut down, drain and revoke a session, and have a call of each refused. No count may change.
    /// Restart with timings that expire and purge every session. The counts must still be there.
    counts_outlast_their_sessions in SESSION_DB (Once): [BUDGET_1],
    /// Use several grants in two sessions. Filter the budgets on each capability, and on near misses of one.
    /// Each page must hold just that capability's rows, under `limit=1` too. Repeat after a revocation, a shutdown and a restart.
    capability_id_narrows_the_list in SESSION_DB: [BUDGET_3, FORMAT_1],
    /// Read the budgets before and after a call. With `--session-db` or `--budget-db`, that must be a 200.
    /// With no store, or with only the others, it must be a 409.
    the_route_needs_a_budget_store in OWN_STORES: [BUDGET_4, FORMAT_1, FORMAT_2],
    /// Use four grants. Each `updatedAt` must be the second of the use.
    /// A second later, use one again, and have another refused. The first must lead the list with a new time, and the others keep theirs.
    /// Shut the session down, restart, and check again.
    the_grant_that_was_used_last_comes_first in SESSION_DB: [BUDGET_5],
}

const KEYS: [(&str, Shape); 4] = [
    ("capabilityId", Shape::Text),
    ("grantIndex", Shape::Number),
    ("invocationCount", Shape::Number),
    ("updatedAt", Shape::Number),
];

/// Each row as its capability, its grant and its count.
fn counts(list: &Reply) -> Vec<Value> {
    let count = |row: &Value| {
        json!([
            row["capabilityId"],
            row["grantIndex"],
            row["invocationCount"]
        ])
    };
    sorted(list.rows("/usages").iter().map(count))
}

/// Claims the rows of the whole list, and of each capability's own.
pub(super) async fn check_usages(
    id: Id,
    edge: &Edge,
    expected: &[(&String, u32, u32)],
) -> Result<()> {
    let claim = "capabilityId, grantIndex and invocationCount of the rows";
    let capabilities = expected.iter().map(|(capability, ..)| Some(*capability));
    for filter in [None].into_iter().chain(capabilities) {
        let request =
            (filter.iter()).fold(edge.admin(Budgets), |it, id| it.query("capability_id", id));
        let list = request.send().await?;
        let rows = expected
            .iter()
            .filter(|row| filter.is_none_or(|id| id == row.0));
        let rows = sorted(rows.map(|row| json!(row)));
        edge.cx()
            .check(id, &list)
            .status(200)
            .equal(claim, counts(&list), rows);
    }
    Ok(())
}

fn check_rows(cx: &Context, list: &Reply) -> Result<()> {
    let rows = list.each_row("/usages");
    ensure!(!rows.is_empty(), "{} is empty after calls", list.label);
    for row in &rows {
        cx.check(BUDGET_1, row).keys("", &KEYS);
        let keys = row.json.as_object().into_iter().flat_map(|row| row.keys());
        let further: Vec<_> = keys
            .filter(|key| KEYS.iter().all(|(known, _)| known != key))
            .collect();
        cx.check(BUDGET_2, row)
            .equal("further keys", further, json!([]));
    }
    Ok(())
}

async fn each_grant_counts_its_own_calls(cx: &Context) -> Result<()> {
    let edge = cx.edge().policy(three_grants()).start().await?;
    let [session, other] = open_sessions(&edge).await?;
    session.ping().await?;
    session.list_tools().await?;
    let own = session.capabilities().await?;
    cx.snapshot("one_call", &edge.send(Budgets).await?);

    // `greet` and `fail` share the third grant. A call counts though its tool reports an error.
    for tool in [
        "echo", "echo", "echo", "sample", "sample", "greet", "greet", "fail",
    ] {
        session.call(tool, json!({})).await?.require(200)?;
    }
    let others = other.capabilities().await?;
    let mut expected = [
        (&own.echo, 0, 4),
        (&own.echo, 1, 2),
        (&own.rest, 0, 3),
        (&others.echo, 0, 1),
    ];
    check_usages(BUDGET_1, &edge, &expected).await?;

    cx.step("after a rotation, and calls of two sessions at once");
    edge.set_up(Rotate).await?;
    for _ in 0..6 {
        tokio::try_join!(
            session.use_tool("echo"),
            session.use_tool("echo"),
            other.use_tool("echo")
        )?;
    }
    (expected[0].2, expected[3].2) = (16, 7);
    check_usages(BUDGET_1, &edge, &expected).await?;
    check_rows(cx, &edge.set_up(Budgets).await?)?;
    check_rows(
        cx,
        &edge
            .admin(Budgets)
            .query("capability_id", &own.echo)
            .set_up()
            .await?,
    )?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let edge = edge.restart().await?;
    check_usages(BUDGET_1, &edge, &expected).await?;
    check_rows(cx, &edge.set_up(Budgets).await?)
}

async fn counts_outlast_their_sessions(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let sessions = open_sessions::<4>(&edge).await?;
    let mut capabilities = Vec::new();
    for session in &sessions {
        capabilities.push(session.capabilities().await?);
    }
    let mut expected: Vec<_> = capabilities.iter().map(|own| (&own.echo, 0, 1)).collect();

    cx.step("a drain during a call");
    let call = sessions[2].start_waiting_call().await?;
    sessions[2].set_up(Drain).await?;
    sessions[2].echo(REFUSED).await?;
    call.finish().await?;
    expected.push((&capabilities[2].rest, 0, 1));
    let has_it = |list: &Reply| list.rows("/usages").len() == expected.len();
    edge.admin(Budgets).poll(has_it).await?;
    check_usages(BUDGET_1, &edge, &expected).await?;

    for (ending, session) in Ending::ON_REQUEST.into_iter().zip(&sessions) {
        cx.step(format!(
            "a session is {}, and refuses a call",
            ending.name()
        ));
        ending.end(session).await?;
        session.echo(REFUSED).await?;
        check_usages(BUDGET_1, &edge, &expected).await?;
    }
    cx.step("a session is revoked, and refuses a call");
    sessions[3].set_up(RevokeTrust).await?;
    sessions[3].echo(REFUSED).await?;
    check_usages(BUDGET_1, &edge, &expected).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart, with every session expired and purged");
    check_usages(BUDGET_1, &restart_and_purge(&edge).await?, &expected).await
}

async fn capability_id_narrows_the_list(cx: &Context) -> Result<()> {
    let edge = cx.edge().policy(three_grants()).start().await?;
    let [session, other] = open_sessions(&edge).await?;
    let own = session.capabilities().await?;
    session.use_tool("sample").await?;
    session.use_tool("greet").await?;
    let others = other.capabilities().await?;
    let all = counts(&edge.set_up(Budgets).await?);
    ensure!(
        all.len() > 1,
        "the budgets hold too few rows for the calls made"
    );

    let mut filters = vec![own.echo.clone(), own.rest.clone(), others.echo, others.rest];
    filters.extend(near_misses(&own.echo));
    let check_filters = async |edge: &Edge| {
        for capability in &filters {
            let request = edge.admin(Budgets).query("capability_id", capability);
            let expected: Vec<_> = all.iter().filter(|row| row[0] == *capability).collect();
            let reply = request.send().await?;
            cx.check(BUDGET_3, &reply)
                .status(200)
                .equal("rows", counts(&reply), &expected);

            let reply = request.query("limit", 1).send().await?;
            let capabilities = reply.column("/usages", "capabilityId");
            let one = vec![capability; expected.len().min(1)];
            cx.check(BUDGET_3, &reply).status(200).equal(
                "the rows' capabilities",
                capabilities,
                one,
            );
        }
        anyhow::Ok(())
    };
    check_filters(&edge).await?;
    let request = edge.admin(Budgets).query("capability_id", &own.rest);
    cx.snapshot("one_capability", &request.send().await?);

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a revocation, a shutdown and a restart");
    session.set_up(RevokeTrust).await?;
    session.set_up(Shutdown).await?;
    check_filters(&edge.restart().await?).await
}

async fn the_route_needs_a_budget_store(cx: &Context) -> Result<()> {
    let check = async |launch: Launch, status: u16| {
        let edge = launch.start().await?;
        let fresh = edge.send(Budgets).await?;
        edge.open_session().await?.use_tool("echo").await?;
        let filtered = edge.admin(Budgets).query("capability_id", "any");
        for reply in [&fresh, &edge.send(Budgets).await?, &filtered.send().await?] {
            cx.check(BUDGET_4, reply).status(status);
        }
        anyhow::Ok(fresh)
    };
    cx.step("--session-db");
    cx.snapshot(
        "session_db",
        &check(cx.edge_without_authority(), 200).await?,
    );
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("--budget-db");
    cx.snapshot(
        "budget_db",
        &check(cx.edge_without_stores().store(Store::Budgets), 200).await?,
    );
    cx.step("no store");
    cx.check(FORMAT_2, &check(cx.edge_without_stores(), 409).await?)
        .snapshot("no_store");
    cx.step("other stores only");
    let others = [Store::Revocations, Store::Receipts, Store::Authority];
    check(with_stores(cx.edge_without_stores(), &others), 409)
        .await
        .map(drop)
}

async fn the_grant_that_was_used_last_comes_first(cx: &Context) -> Result<()> {
    let edge = cx.edge().policy(three_grants()).start().await?;
    let [other, session] = open_sessions(&edge).await?;
    let_pass(OVER_A_SECOND).await;
    let began = now_millis();
    let own = session.capabilities().await?;
    for (session, tool) in [
        (&session, "sample"),
        (&session, "greet"),
        (&other, "echo"),
        (&other, "echo"),
        (&other, "echo"),
    ] {
        session.use_tool(tool).await?;
    }
    let before = edge.set_up(Budgets).await?;
    for row in before.each_row("/usages") {
        let use_ = seconds_between(began, before.sent_at);
        cx.check(BUDGET_5, &row)
            .time("/updatedAt", "the second of its last use", use_);
    }
    let time_before = |row: &Reply| {
        let is_same = |old: &&Value| {
            ["capabilityId", "grantIndex"]
                .iter()
                .all(|key| old[key] == row.json[key])
        };
        before
            .rows("/usages")
            .iter()
            .find(is_same)
            .and_then(|old| old["updatedAt"].as_u64())
    };

    // That grant is neither the first nor the last by id, by first use or by count.
    cx.step("a second later, one grant is used again and another is refused");
    let_pass(OVER_A_SECOND).await;
    let call = session.call("sample", json!({})).await?.require(200)?;
    other.set_up(RevokeTrust).await?;
    other.echo(REFUSED).await?;
    let check = async |edge: &Edge| {
        let all = || edge.admin(Budgets);
        let filtered = || all().query("capability_id", &own.echo);
        for request in [
            all(),
            filtered(),
            all().query("limit", 1),
            filtered().query("limit", 1),
        ] {
            let list = request.send().await?;
            cx.check(BUDGET_5, &list)
                .field("/usages/0/capabilityId", &own.echo)
                .field("/usages/0/grantIndex", 1)
                .newest_first("/usages", "updatedAt");
            for row in list.each_row("/usages") {
                let (old, check) = (
                    time_before(&row).unwrap_or_default(),
                    cx.check(BUDGET_5, &row),
                );
                if *row.at("/capabilityId") == own.echo && row.at("/grantIndex") == 1 {
                    let now = seconds_of(&call);
                    check.time(
                        "/updatedAt",
                        "the second of its last use",
                        (old + 1).max(*now.start())..=*now.end(),
                    );
                } else {
                    check.field("/updatedAt", old);
                }
            }
        }
        anyhow::Ok(())
    };
    check(&edge).await?;
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a shutdown and a restart");
    session.set_up(Shutdown).await?;
    check(&edge.restart().await?).await
}
