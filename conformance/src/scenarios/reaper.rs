//! LIFE: what comes due with time, whether the reaper or a request finds it.

use anyhow::{Result, bail};
use futures_util::future::try_join3;
use serde_json::Value;

use super::life::{MARGIN, QUICK_REAPER, ROUNDING};
use super::steps::{NEVER, let_pass, open_sessions, stretched};
use crate::harness::{Context, Edge, Endpoint, Session, Timing, now_millis, wait_until};
use crate::requirements::ids::*;

scenarios! {
    "life",
    the_reaper_works_unasked: [LIFE_8],
    each_read_does_the_work_of_the_reaper: [LIFE_9],
    a_tombstone_lasts_for_its_retention: [LIFE_10],
}

/// What comes due for a session once one timing has run out.
#[derive(Clone, Copy)]
enum Due {
    Expiry,
    Deletion,
    Purge,
}

impl Due {
    fn timing(self) -> Timing {
        match self {
            Self::Expiry => Timing::IdleExpiry,
            Self::Deletion => Timing::DrainGrace,
            Self::Purge => Timing::TombstoneRetention,
        }
    }

    /// `None` once nothing is left of the session.
    fn state(self) -> Option<&'static str> {
        match self {
            Self::Expiry => Some("expired"),
            Self::Deletion => Some("deleted"),
            Self::Purge => None,
        }
    }

    fn remark(self) -> &'static str {
        match self {
            Self::Expiry => "the first request after the idle expiry",
            Self::Deletion => "the first request after the drain deadline",
            Self::Purge => "the first request after the retention",
        }
    }

    /// Opens a session and starts its timer. Returns it with a moment before that start.
    async fn set_off(self, edge: &Edge) -> Result<(Session, u64)> {
        let before_opening = now_millis();
        let session = edge.mcp_client().initialize().await?;
        let not_before = match self {
            Self::Expiry => before_opening,
            Self::Deletion => session.set_up(Endpoint::Drain).await?.sent_at,
            Self::Purge => session.set_up(Endpoint::Shutdown).await?.sent_at,
        };
        Ok((session, not_before))
    }
}

async fn the_reaper_works_unasked(cx: &Context) -> Result<()> {
    const TIMING: u64 = 200;
    let mut waiting = Vec::new();
    for due in [Due::Expiry, Due::Deletion] {
        let edge = cx
            .edge_without_authority()
            .timing(due.timing(), TIMING)
            .timing(Timing::ReaperInterval, QUICK_REAPER)
            .start()
            .await?;
        waiting.push((due, due.set_off(&edge).await?));
    }
    let_pass(TIMING + stretched(cx, 1000)).await;

    for (due, (session, not_before)) in waiting {
        let trust = session
            .admin(Endpoint::Trust)
            .remark(due.remark())
            .send()
            .await?;
        let window = not_before + TIMING - ROUNDING..trust.sent_at - ROUNDING;
        let in_window = |at: Option<&Value>| {
            at.and_then(Value::as_u64)
                .is_some_and(|at| window.contains(&at))
        };
        let expected = format!(
            "after the deadline and before this request: {} to {}",
            window.start, window.end
        );
        cx.check(LIFE_8, &trust)
            .field("/lifecycle/state", due.state())
            .field_that("/lifecycle/lastSeenAt", &expected, in_window);
    }
    Ok(())
}

async fn each_read_does_the_work_of_the_reaper(cx: &Context) -> Result<()> {
    let check = |due| check_each_route_is_up_to_date(cx, due);
    try_join3(check(Due::Expiry), check(Due::Deletion), check(Due::Purge))
        .await
        .map(drop)
}

/// Each route gets a session of its own, and is the first to be asked once its time has come.
async fn check_each_route_is_up_to_date(cx: &Context, due: Due) -> Result<()> {
    const TIMING: u64 = 100;
    let edge = cx
        .edge_without_authority()
        .timing(due.timing(), TIMING)
        .timing(Timing::ReaperInterval, NEVER)
        .start()
        .await?;
    for endpoint in [Endpoint::Health, Endpoint::Sessions]
        .into_iter()
        .chain(Endpoint::PER_SESSION)
    {
        let (session, _) = due.set_off(&edge).await?;
        let_pass(TIMING + stretched(cx, 60)).await;
        let reply = session.admin(endpoint).remark(due.remark()).send().await?;
        let check = cx.check(LIFE_9, &reply);
        match (endpoint, due.state()) {
            (Endpoint::Health, Some(_)) => check.field("/sessions/activeCount", 0),
            (Endpoint::Health, None) => check.field("/sessions/terminalCount", 0),
            (Endpoint::Sessions, Some(_)) => {
                check.field("/activeCount", 0).rows("/activeSessions", 0)
            }
            (Endpoint::Sessions, None) => check
                .field("/terminalCount", 0)
                .rows("/terminalSessions", 0),
            (_, Some(state)) => check.field("/lifecycle/state", state),
            (_, None) => check.status(404),
        };
    }
    Ok(())
}

/// Ends two sessions of three, claims that they are known well into the retention, and waits it
/// out. If the machine is too busy for a short retention, a longer one is tried.
async fn outwait_two_tombstones(cx: &Context) -> Result<[Session; 3]> {
    for retention in [700, 3000, 12_000] {
        let launch = cx
            .edge_without_authority()
            .timing(Timing::TombstoneRetention, retention)
            .timing(Timing::ReaperInterval, QUICK_REAPER);
        let [closed, deleted, bystander] = open_sessions(&launch.start().await?).await?;
        // The retention counts from a session's end, not from its opening.
        let_pass(retention / 2).await;
        let first_end = closed.set_up(Endpoint::Shutdown).await?.sent_at;
        let last_end = deleted.delete().await?.require(204)?.received_at;

        wait_until(last_end + retention * 2 / 3).await;
        let ask = |session: &Session| {
            session
                .admin(Endpoint::Trust)
                .remark("within the retention")
        };
        let replies = [ask(&closed).send().await?, ask(&deleted).send().await?];
        if replies[1].received_at + ROUNDING < first_end + retention {
            for reply in &replies {
                cx.check(LIFE_10, reply).status(200);
            }
            wait_until(last_end + retention + stretched(cx, MARGIN)).await;
            return Ok([closed, deleted, bystander]);
        }
    }
    bail!("four requests did not fit into a retention of 12 s")
}

async fn a_tombstone_lasts_for_its_retention(cx: &Context) -> Result<()> {
    let [closed, deleted, bystander] = outwait_two_tombstones(cx).await?;
    let edge = bystander.edge();
    for session in [&closed, &deleted] {
        for endpoint in Endpoint::PER_SESSION {
            cx.check(
                LIFE_10,
                &session
                    .admin(endpoint)
                    .remark("after the retention")
                    .send()
                    .await?,
            )
            .status(404);
        }
        cx.check(LIFE_10, &session.echo("hi").await?).status(404);
    }
    let list = edge
        .admin(Endpoint::Sessions)
        .remark("after the retention")
        .send()
        .await?;
    cx.check(LIFE_10, &list).rows("/terminalSessions", 0);
    cx.check(
        LIFE_10,
        &bystander
            .admin(Endpoint::Trust)
            .remark("a session that has not ended")
            .send()
            .await?,
    )
    .status(200);

    let trust = closed
        .on(&edge.restart().await?)
        .admin(Endpoint::Trust)
        .remark("after a restart")
        .send()
        .await?;
    cx.check(LIFE_10, &trust).status(404);
    Ok(())
}
