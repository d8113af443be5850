//! What clients see when something befalls a call, an edge or its control plane.

use std::time::Duration;

use axum::http::StatusCode;

use super::{observe_times, read_the_record};
use crate::harness::Behaviour;
use crate::scenarios::prelude::*;

scenarios! {
    "survey",
    /// While a call is in flight: sends another, hangs up, and ends its session in each way.
    calls_in_flight in EVERY_MODE: [ENFORCE_7],
    /// Restarts an edge with a session in each state, and then kills it during a call.
    restarts in EVERY_MODE: [ENFORCE_7],
    /// Opens a session and calls a tool while the control plane refuses, and after it has recovered.
    a_plane_refuses in FORWARDED (Once): [ENFORCE_7],
    /// Listens to a quiet stream for up to 20 seconds, beside a call that takes 12.
    long_waits in PLAIN: [ENFORCE_7],
}

const LONG_CALL_MILLIS: u64 = 12_000;
const LONG_SILENCE: Duration = Duration::from_secs(20);

async fn calls_in_flight(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let newest_receipt = || edge.admin(ToolReceipts).query("limit", 1);

    cx.step("beside another call");
    let session = edge.open_session().await?;
    let waiting = session.start_waiting_call().await?;
    let mut beside = session.send_in_the_background("greet", json!({}));
    let overtakes = tokio::time::timeout(cx.scaled(Duration::from_secs(2)), &mut beside).await;
    cx.observe_fact(
        "a second call",
        json!({"overtakes the first": overtakes.is_ok()}),
    );
    waiting.finish().await?;
    if overtakes.is_err() {
        beside.await??;
    }

    cx.step("the client hangs up");
    let receipts = edge.send(ToolReceipts).await?.rows("/receipts").len();
    session.start_waiting_call().await?.hang_up().await?;
    let has_one_more = |list: &Reply| !list.is(200) || list.rows("/receipts").len() > receipts;
    edge.admin(ToolReceipts).poll(has_one_more).await?;

    for (name, endpoint) in [
        ("deleted", None),
        ("shut down", Some(Shutdown)),
        ("drained", Some(Drain)),
        ("revoked", Some(RevokeTrust)),
    ] {
        cx.step(format!("its session is {name}"));
        let session = edge.open_session().await?;
        let waiting = session.start_waiting_call().await?;
        let request = endpoint.map_or(session.request(Method::DELETE), |it| session.admin(it));
        request.send().await?;
        // An edge that cuts the call short does so at once, or after seconds.
        let_pass(NOTICEABLE).await;
        waiting.finish().await?;
        newest_receipt().send().await?;
        for method in ["tools/list", "ping"] {
            session.rpc(method, json!({})).await?;
        }
    }
    read_the_record(&edge, "at the end").await
}

async fn restarts(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let sessions = open_sessions(&edge).await?;
    let [ready, draining, closed, deleted] = &sessions;
    ready.use_tool("sample").await?;
    let streamed = ready
        .message("ping", json!({}))
        .header("accept", Some("text/event-stream"));
    let cursor = streamed.listen().await?.event_ids().pop();
    draining.send(Drain).await?;
    closed.send(Shutdown).await?;
    deleted.delete().await?;
    let mut before = Vec::new();
    for session in &sessions {
        before.push(session.trust_at_rest().await?);
    }

    let edge = edge.restart().await?;
    let names = ["ready", "draining", "closed", "deleted"];
    for ((name, session), before) in names.into_iter().zip(&sessions).zip(before) {
        let (session, event) = (session.on(&edge), format!("a restart while {name}"));
        cx.step(&event);
        observe_times(cx, &event, &before, &session.send(Trust).await?);
        session.echo("hi").await?;
    }
    let ready = ready.on(&edge);
    if let Some(id) = cursor {
        let resume = ready
            .request(Method::GET)
            .header("last-event-id", Some(&id));
        resume.remark("with an event from before").listen().await?;
    }
    read_the_record(&edge, "after a restart").await?;

    cx.step("killed during a call");
    let _in_flight = ready.start_waiting_call().await?;
    let edge = edge.crash_and_restart().await?;
    let ready = ready.on(&edge);
    ready.echo("hi").await?;
    ready.trust_at_rest().await?;
    for endpoint in [Health, Sessions, Budgets] {
        edge.send(endpoint).await?;
    }
    read_the_record(&edge, "after a crash").await
}

async fn a_plane_refuses(cx: &Context) -> Result<()> {
    let launch = cx.edge();
    let plane = launch.plane().context("the edge has no control plane")?;
    let edge = launch.start().await?;
    let session = edge.open_session().await?;
    for status in [StatusCode::UNAUTHORIZED, StatusCode::SERVICE_UNAVAILABLE] {
        cx.step(format!("the plane answers {}", status.as_u16()));
        plane.behave(Behaviour::Refuse(status));
        session.echo("hi").await?;
        session.rpc("tools/list", json!({})).await?;
        session.ping().await?;
        edge.mcp_client().send_initialize().await?;
    }
    cx.step("the plane has recovered");
    plane.behave(Behaviour::Serve);
    let call = session.message("tools/call", json!({"name": "greet"}));
    call.header("accept", Some("application/json"))
        .poll(|it| !it.is(200) || it.is_tool_success())
        .await?;
    Ok(())
}

async fn long_waits(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [quiet, busy] = open_sessions(&edge).await?;
    let stream = quiet.request(Method::GET).held_open();
    let call = busy.send_in_the_background("wait", json!({"millis": LONG_CALL_MILLIS}));
    let (heard, call) = tokio::join!(stream.first_sign_of_life(LONG_SILENCE), call);
    cx.observe_fact("a quiet stream", json!({"within 20 seconds": heard?}));

    let middle = (call??.sent_at + LONG_CALL_MILLIS / 2) / 1000;
    let receipt = edge.send(ToolReceipts).await?.part("/receipts/0");
    let when = |pointer| match receipt.at(pointer).as_u64() {
        Some(time) if time < middle => "its start",
        Some(_) => "its end",
        None => "none",
    };
    let times = ["/timestamp", "/metadata/started_at"].map(|it| (&it[1..], when(it)));
    cx.observe_fact("the times of a long call", times.into_iter().collect());
    Ok(())
}
