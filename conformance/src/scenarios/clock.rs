//! Claims about time.
//!
//! The edge acts between a request's sending and its answer, so those two moments bound every time
//! that it records. A reply that came too late to show anything is never held against the edge.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use crate::harness::{Reply, now_millis, wait_until};

/// As a timing, longer than any scenario.
pub(crate) const NEVER: u64 = 3_600_000;
/// How far the edge's reading of the clock may lie from the suite's.
pub(crate) const SLACK: u64 = 200;
/// A pause after which two moments differ by more than the slack on both sides.
pub(crate) const NOTICEABLE: u64 = 3 * SLACK;
/// A pause after which a time in seconds has moved, however it is rounded.
pub(crate) const OVER_A_SECOND: u64 = 1000 + SLACK;

pub(crate) async fn let_pass(millis: u64) {
    wait_until(now_millis() + millis).await;
}

/// Waits until a span that began with this exchange is surely over.
pub(crate) async fn wait_out(start: &Reply, span: u64) {
    wait_until(start.received_at + span + SLACK).await;
}

/// Whether a span that began with `start` was surely still running when `reply` came.
pub(crate) fn came_within(reply: &Reply, start: &Reply, span: u64) -> bool {
    reply.received_at + SLACK < start.sent_at + span
}

/// The Unix milliseconds that lie `later` after this exchange.
pub(crate) fn millis_after(reply: &Reply, later: u64) -> RangeInclusive<u64> {
    reply.sent_at + later - SLACK..=reply.received_at + later + SLACK
}

/// The Unix seconds of this exchange.
pub(crate) fn seconds_of(reply: &Reply) -> RangeInclusive<u64> {
    seconds_between(reply.sent_at, reply.received_at)
}

pub(crate) fn seconds_between(from_millis: u64, to_millis: u64) -> RangeInclusive<u64> {
    (from_millis - SLACK) / 1000..=(to_millis + SLACK).div_ceil(1000)
}

/// For steps that must fit into one of the edge's timings. A short span keeps the run short; if
/// the steps came too late for it, `attempt` gives `None` or an error, and a longer one is tried.
pub(crate) async fn with_growing_span<T>(
    shortest: u64,
    attempt: impl AsyncFn(u64) -> Result<Option<T>>,
) -> Result<T> {
    for span in [shortest, 3 * shortest] {
        if let Ok(Some(outcome)) = attempt(span).await {
            return Ok(outcome);
        }
    }
    let longest = 12 * shortest;
    match attempt(longest).await? {
        Some(outcome) => Ok(outcome),
        None => bail!("a few requests did not fit into {longest} ms"),
    }
}
