//! How much an edge takes before it refuses, and how large its own measurements are.

use std::collections::BTreeMap;

use crate::formats::prometheus;
use crate::observed::{UNITS, rough};
use crate::scenarios::prelude::*;

scenarios! {
    "survey",
    /// Has large messages echoed, opens many sessions, resumes a long stream, and makes many calls at once.
    large_amounts in PLAIN: [ENFORCE_7],
    /// Reads how much a call adds to each histogram, which shows the histogram's unit.
    units_of_histograms in PLAIN: [ENFORCE_7],
}

const ECHOED_BYTES: usize = 6 << 20;
const SENT_BYTES: usize = 15 << 20;
const SESSIONS: usize = 130;
const EVENTS: usize = 200;
const CALLS_AT_ONCE: usize = 70;
const TIMED_CALLS: usize = 20;

async fn large_amounts(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    cx.step("large messages");
    session.echo(&"é ".repeat(ECHOED_BYTES / 3)).await?;
    let padding = "x ".repeat(SENT_BYTES / 2);
    session.call("greet", json!({"padding": padding})).await?;

    cx.step("a long stream");
    let arguments = json!({"notify": "notifications/progress", "times": EVENTS});
    let params = json!({"name": "echo", "arguments": arguments, "_meta": {"progressToken": 1}});
    let ids = (session.message("tools/call", params).listen().await?).event_ids();
    let resume = session.request(Method::GET);
    let resume = resume.header("last-event-id", ids.first().map(String::as_str));
    let replayed = resume.listen().await?.event_ids().len();
    let counts = json!({"events": ids.len(), "replayed after the first": replayed});
    cx.observe_fact("a long stream", counts);

    cx.step("many sessions");
    for _ in 0..SESSIONS {
        edge.mcp_client().send_initialize().await?;
    }
    edge.send(Sessions).await?;

    cx.race();
    let call = |_| session.call("wait", json!({"millis": 100}));
    let replies = futures_util::future::try_join_all((0..CALLS_AT_ONCE).map(call)).await?;
    let served = replies.iter().filter(|it| it.is_tool_success()).count();
    cx.observe_fact("many calls at once", json!({"served": served}));
    Ok(())
}

async fn units_of_histograms(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let (mut sums, mut least) = (BTreeMap::new(), BTreeMap::<String, f64>::new());
    for _ in 0..TIMED_CALLS {
        session.echo("hi").await?;
        let exposition = prometheus::parse(&edge.send(Metrics).await?.text);
        for (series, sum) in exposition.samples {
            let added = sum - sums.insert(series.clone(), sum).unwrap_or_default();
            // A busy machine slows some calls, but hardly every one.
            if series.0.ends_with("_sum") && added > 0.0 {
                let least = least.entry(series.0).or_insert(added);
                *least = least.min(added);
            }
        }
    }
    let least = least.into_iter().map(|(name, added)| (name, rough(added)));
    cx.observe_fact(UNITS, least.collect());
    Ok(())
}
