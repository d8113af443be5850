//! Requests whose answers no requirement fixes. They judge nothing: they are sent so that two
//! builds can be compared on them.

mod admin;
mod amounts;
mod events;
mod history;
mod mcp;
mod tokens;

use super::Scenario;
use super::prelude::*;

/// Stands where a scenario has a requirement.
pub(crate) const ITS_END: &str = "the survey gets to its end";
/// It shows what varies by itself, which any comparison needs to know.
pub(crate) const ESSENTIAL: &str = "survey/two_edges_with_one_history";
/// It takes as long as a whole run, so a narrow one leaves it out.
pub(crate) const LENGTHY: &str = "survey/long_waits";

pub(crate) fn all() -> impl Iterator<Item = &'static Scenario> {
    [
        events::SCENARIOS,
        history::SCENARIOS,
        amounts::SCENARIOS,
        admin::SCENARIOS,
        mcp::SCENARIOS,
        tokens::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

/// Times are masked, so which of a session's an event moves is told in words.
fn observe_times(cx: &Context, event: &str, before: &Reply, after: &Reply) {
    let effect = |key: &str| match before.at("/lifecycle")[key] == after.at("/lifecycle")[key] {
        true => format!("stays at {event}"),
        false => format!("moves at {event}"),
    };
    let keys = [
        "createdAt",
        "lastSeenAt",
        "idleExpiresAt",
        "drainDeadlineAt",
    ];
    let effects = keys.map(|key| (key, effect(key)));
    cx.observe_fact("a session's times", effects.into_iter().collect());
}

async fn read_the_record(edge: &Edge, remark: &str) -> Result<()> {
    for endpoint in [ToolReceipts, ChildReceipts, Metrics] {
        edge.admin(endpoint).remark(remark).send().await?;
    }
    Ok(())
}
