//! SLOW: what takes half a minute or more to see.

use std::time::{Duration, Instant};

use super::prelude::*;
use super::rate_limit::{exhaust, knock};

scenarios! {
    "slow",
    /// Hold a call at the child for good, and send SIGTERM. The edge must run for 25 seconds more, and exit before 35.
    an_endless_call_holds_the_edge_for_25_seconds in EVERY_MODE: [SLOW_1],
    /// Open a session, and send requests to `/mcp` until the first 429. Try again after 20 and 40 seconds.
    /// After 61 seconds, the session's call and a new `initialize` must succeed.
    an_allowance_comes_back_within_61_seconds in EVERY_MODE: [SLOW_2],
}

const HOLD: Duration = Duration::from_secs(25);

async fn an_endless_call_holds_the_edge_for_25_seconds(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let _call = edge.open_session().await?.start_waiting_call().await?;

    let signalled = Instant::now();
    edge.terminate();
    let exit = edge
        .exit_within(HOLD + cx.scaled(Duration::from_secs(10)))
        .await;
    let held = signalled.elapsed();

    let subject = "SIGTERM during a call that never ends";
    let (holds, actual) = (
        held + Duration::from_millis(SLACK) >= HOLD,
        format!("an exit after {held:.1?}"),
    );
    cx.claim(SLOW_1, subject, holds, "no exit for 25 s", &actual);
    cx.claim(
        SLOW_1,
        subject,
        exit.is_some(),
        "an exit before 35 s",
        "it keeps running",
    );
    Ok(())
}

async fn an_allowance_comes_back_within_61_seconds(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let refusal = exhaust(&knock(&edge)).await?.last.require(429)?;

    // A client that tries again meanwhile must not be kept out for longer.
    for seconds in [20, 40] {
        wait_until(refusal.received_at + seconds * 1000).await;
        knock(&edge).send().await?;
    }
    wait_until(refusal.received_at + 61_000).await;
    cx.step("61 s after the first 429");
    cx.check(SLOW_2, &session.echo("hi").await?).tool_success();
    cx.check(SLOW_2, &edge.mcp_client().send_initialize().await?)
        .status(200);
    Ok(())
}
