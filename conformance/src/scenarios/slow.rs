//! SLOW: what takes half a minute to see.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::harness::Context;
use crate::requirements::ids::*;

scenarios! {
    "slow",
    an_endless_call_holds_the_edge_for_25_seconds: [SLOW_1],
}

const HOLD: Duration = Duration::from_secs(25);
/// A timer may fire a little early.
const TOLERANCE: Duration = Duration::from_millis(100);

async fn an_endless_call_holds_the_edge_for_25_seconds(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let _call = edge.open_session().await?.start_waiting_call().await?;

    let signalled = Instant::now();
    edge.terminate();
    let exited = edge
        .exit_within(HOLD + cx.scaled(Duration::from_secs(10)))
        .await
        .is_some();
    let held = signalled.elapsed();

    let subject = "SIGTERM during a call that never ends";
    cx.claim(
        SLOW_1,
        subject,
        held + TOLERANCE >= HOLD,
        "no exit for 25 s",
        &format!("an exit after {held:.1?}"),
    );
    cx.claim(
        SLOW_1,
        subject,
        exited,
        "an exit before 35 s",
        "it keeps running",
    );
    Ok(())
}
