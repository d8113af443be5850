//! GATE: the rate limit covers `/mcp` and nothing else.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Context, Edge, Endpoint, Reply, now_millis, wait_until};
use crate::requirements::ids::*;

scenarios! {
    "gate",
    mcp_allows_600_requests_a_minute: [GATE_12],
    the_pairs_are_outside_the_rate_limit: [GATE_11],
    no_pair_has_a_limit_of_its_own: [GATE_11],
}

const ALLOWANCE: usize = 600;
/// A window that is the clock minute may start afresh in the middle of a burst.
const TWO_WINDOWS: usize = 2 * ALLOWANCE + 1;

/// The cheapest request there is: it names no session, so no child hears of it.
async fn knock(edge: &Edge) -> Result<Reply> {
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    edge.mcp_client()
        .request(Method::POST)
        .body(ping)
        .send()
        .await?
        .answered()
}

/// Knocks until the first 429. Returns how many requests passed, and the last reply.
async fn exhaust(edge: &Edge) -> Result<(usize, Reply)> {
    let mut passed = 0;
    loop {
        let reply = knock(edge).await?;
        passed += usize::from(!reply.is(429));
        if reply.is(429) || passed == TWO_WINDOWS {
            return Ok((passed, reply));
        }
    }
}

/// A new minute during the burst would hide an allowance that is a little short.
async fn avoid_the_turn_of_the_minute() {
    let now = now_millis();
    if now % 60_000 > 58_000 {
        wait_until(now.next_multiple_of(60_000)).await;
    }
}

async fn mcp_allows_600_requests_a_minute(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    avoid_the_turn_of_the_minute().await;
    let started = Instant::now();
    let (passed, last) = exhaust(&edge).await?;
    if !last.is(429) && started.elapsed() > Duration::from_secs(60) {
        cx.block(GATE_12, "1,201 requests could not be sent within a minute");
        return Ok(());
    }
    cx.check(GATE_12, &last)
        .status_that("a 429 within 1,201 requests", |status| status == 429)
        .that(
            "requests before the first 429",
            passed >= ALLOWANCE,
            "at least 600",
            &passed.to_string(),
        )
        .snapshot_status("refusal");
    Ok(())
}

async fn the_pairs_are_outside_the_rate_limit(cx: &Context) -> Result<()> {
    // With no authority, a burst of rotations costs nothing.
    let edge = cx.edge_without_authority().start().await?;
    let mut usual = Vec::new();
    for endpoint in Endpoint::ALL {
        usual.push((endpoint, edge.send(endpoint).await?.answered()?.status));
    }
    let check_answers = |reply: &Reply, usual: Option<u16>| {
        let answers = |status| status != 429 && Some(status) == usual;
        cx.check(GATE_11, reply)
            .status_that("the status that it gave at first, and no 429", answers);
    };

    for (endpoint, status) in usual.iter().cycle().take(TWO_WINDOWS) {
        check_answers(
            &edge.admin(*endpoint).remark("in a burst").send().await?,
            *status,
        );
    }

    avoid_the_turn_of_the_minute().await;
    for endpoint in Endpoint::ALL {
        edge.send(endpoint).await?;
        edge.admin(endpoint).authorization(None).send().await?;
    }
    let (passed, last) = exhaust(&edge).await?;
    if !last.is(429) {
        cx.block(GATE_11, "/mcp gave no 429 in 1,201 requests");
        return Ok(());
    }
    // An allowance that is short on a fresh edge too is a miss of GATE-12.
    let fresh = if passed < ALLOWANCE {
        exhaust(&cx.edge_without_stores().start().await?).await?.0
    } else {
        ALLOWANCE
    };
    let expected = "as many as on a fresh edge";
    cx.check(GATE_11, &last).that(
        "requests allowed after admin traffic",
        passed >= fresh,
        expected,
        "fewer",
    );

    'pairs: for (endpoint, status) in usual {
        for _attempt in 0..3 {
            exhaust(&edge).await?;
            check_answers(
                &edge
                    .admin(endpoint)
                    .remark("between two 429s")
                    .send()
                    .await?,
                status,
            );
            if knock(&edge).await?.is(429) {
                continue 'pairs;
            }
        }
        cx.block(
            GATE_11,
            format!(
                "/mcp never gave a second 429 after {}",
                endpoint.path("{id}")
            ),
        );
    }
    Ok(())
}

/// Without stores, no pair has work to do.
async fn no_pair_has_a_limit_of_its_own(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    let burst = async |endpoint| {
        let request = edge.admin(endpoint).remark("one of 601 in a row");
        let mut reply = request.send().await?.answered()?;
        for _ in 0..ALLOWANCE {
            if !reply.is(429) {
                reply = request.send().await?.answered()?;
            }
        }
        cx.check(GATE_11, &reply)
            .status_that("no 429", |status| status != 429);
        anyhow::Ok(())
    };
    avoid_the_turn_of_the_minute().await;
    try_join_all(Endpoint::ALL.map(burst)).await.map(drop)
}
