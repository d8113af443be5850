//! Things that happen while a call or a stream is under way: a drain, a hang-up, SIGTERM, and the
//! loss of the control plane.

use std::time::Duration;

use super::prelude::*;
use crate::harness::Behaviour;

/// An edge may wait this long for a stream to end by itself.
const STREAM_HOLD: Duration = Duration::from_secs(25);
const RECEIPT_DEADLINE: Duration = Duration::from_secs(20);

pub(super) mod start {
    use super::*;

    scenarios! {
        "start",
        /// Open a session, make a call, and open a GET stream. Send SIGTERM while the stream is open.
        /// The edge may wait 25 seconds for the stream, and must then exit with 0.
        sigterm_with_a_stream_open_is_a_clean_exit in LOCAL(EachChild): [START_12],
    }
}

pub(super) mod receipt {
    use super::*;

    scenarios! {
        "receipt",
        /// Call a tool that samples, and hang up without answering the sampling request. Shut the session down.
        /// Within 20 seconds the tool list must hold one receipt of that call, and a second later still one.
        a_call_abandoned_while_it_samples_gets_one in EVERY_MODE: [RECEIPT_12],
    }
}

pub(super) mod life {
    use super::*;

    scenarios! {
        "life",
        /// Call a tool that samples, drain the session, and only then answer the sampling request.
        /// The answer must get a 202, and the call the tool's result. The session must still be draining.
        /// In another session, an error in place of the answer must get a 202 too.
        a_draining_session_takes_the_answer_to_a_sample in EVERY_MODE: [LIFE_17],
    }
}

pub(super) mod forward {
    use super::*;

    scenarios! {
        "forward",
        /// Have calls wait at the child, at the client and at the control plane, and an admin read at the plane too.
        /// Take the plane down, let the calls end, and send further ones. How they end is free.
        /// The edge must keep running, and the session list, metrics, drain and shutdown must answer 200.
        the_edge_outlives_a_plane_that_goes_down_during_calls in FORWARDED: [FORWARD_17],
    }
}

async fn sigterm_with_a_stream_open_is_a_clean_exit(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    let _stream = session.open_stream().await?;

    edge.terminate();
    let deadline = STREAM_HOLD + cx.scaled(Duration::from_secs(10));
    let status = edge.exit_within(deadline).await;
    let actual = status.map_or("it keeps running".to_owned(), |it| it.to_string());
    let holds = status.is_some_and(|status| status.success());
    let subject = "SIGTERM with a stream open";
    cx.claim(START_12, subject, holds, "exit code 0", &actual);
    Ok(())
}

async fn a_call_abandoned_while_it_samples_gets_one(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    drop(session.start_sampling_call().await?);
    let_pass(SLACK).await;
    session.set_up(Shutdown).await?;

    let (list, deadline) = (edge.admin(ToolReceipts), cx.scaled(RECEIPT_DEADLINE));
    let has_come = |list: &Reply| !list.rows("/receipts").is_empty();
    if has_come(&list.poll_for(deadline, has_come).await?) {
        let_pass(1000).await;
    }
    let list = list.send().await?;
    let tools = list.column("/receipts", "tool_name");
    cx.check(RECEIPT_12, &list)
        .status(200)
        .equal("the tools of its receipts", tools, ["sample"]);
    Ok(())
}

async fn a_draining_session_takes_the_answer_to_a_sample(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let session = edge.open_session().await?;
    let call = session.start_sampling_call().await?;
    session.set_up(Drain).await?;

    let taken = call.answer.send().await?;
    let is_taken = |status| matches!(status, 200 | 202);
    cx.check(LIFE_17, &taken).status_that("202", is_taken);
    if taken.status.is_some_and(is_taken) {
        cx.check(LIFE_17, &call.finish().await?)
            .tool_success()
            .field("/result/content/0/text", "sampled late");
        check_state(LIFE_17, &session, Draining).await?;

        cx.step("the client declines");
        let session = edge.open_session().await?;
        let call = session.start_sampling_call().await?;
        session.set_up(Drain).await?;
        cx.check(LIFE_17, &call.refusal.send().await?)
            .status_that("202", is_taken);
    }
    Ok(())
}

async fn the_edge_outlives_a_plane_that_goes_down_during_calls(cx: &Context) -> Result<()> {
    let (plane, switch) = cx.control_plane_with_switch()?;
    let launch = plane.edge().store(Store::Sessions);
    let edge = launch.timing(DrainGrace, NEVER).start().await?;
    let [at_the_child, at_the_client, at_the_plane, idle] = open_sessions(&edge).await?;
    idle.use_tool("echo").await?;
    let waiting = at_the_child.start_waiting_call().await?;
    // The calls of a shared child take turns.
    let sampling = match cx.mode().child {
        Child::Dedicated => Some(at_the_client.start_sampling_call().await?),
        Child::Shared => None,
    };
    plane.behave(Behaviour::Stall);
    let _stalled = at_the_plane.send_in_the_background("echo", json!({}));

    let go_down = async {
        let_pass(SLACK).await;
        switch.turn_off().await;
    };
    let carry_on = async {
        tokio::join!(edge.send(Revocations), go_down).0?;
        waiting.finish().await?;
        if let Some(call) = sampling {
            call.answer.send().await?;
            call.finish().await?;
        }
        let _later = idle.send_in_the_background("echo", json!({}));
        edge.mcp_client().send_initialize().await?;
        // An edge may send its receipts later, and fail only then.
        let_pass(OVER_A_SECOND).await;
        anyhow::Ok(())
    };
    let carried_on = carry_on.await;

    cx.step("the plane went down during calls");
    let exit = edge.exit_within(Duration::ZERO).await;
    let actual = exit.map_or(String::new(), |status| format!("it ended ({status})"));
    cx.claim(FORWARD_17, "the edge", exit.is_none(), "it runs", &actual);
    carried_on?;
    for session in [&at_the_child, &at_the_plane, &idle] {
        for endpoint in [Sessions, Metrics, Drain, Shutdown] {
            cx.check(FORWARD_17, &session.send(endpoint).await?)
                .status(200);
        }
    }
    Ok(())
}
