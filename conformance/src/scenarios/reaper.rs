//! LIFE: what comes due with time, whether the reaper or a request finds it.

use futures_util::future::try_join_all;

use super::prelude::*;

scenarios! {
    "life",
    /// Under a short idle expiry, and on another edge under a short grace, leave two sessions to run out. Send nothing meanwhile. Do it twice.
    /// Each tombstone's `lastSeenAt` must lie after the deadline, and before the request that reads it.
    the_reaper_works_unasked in EVERY_MODE: [LIFE_8],
    /// Stop the reaper. Start an edge each with a short idle expiry, a short grace and a short retention.
    /// Let sessions run out, and then ask just one route: health, the list, or one of the four session routes.
    /// That first reply must already show them expired, deleted or gone.
    each_read_does_the_work_of_the_reaper in EVERY_MODE: [LIFE_9],
    /// Under a short retention, end two sessions well after their opening, and a third later. Within the retention, each must be known.
    /// After it, the first two must be a 404 on every route and unlisted, though they were asked for meanwhile. The third must still be known.
    a_tombstone_lasts_for_its_retention in EVERY_MODE: [LIFE_10],
    /// Under a short retention, let sessions expire, drain, and end revoked, with a stream, or during a call.
    /// After the retention each must be a 404, unlisted and uncounted, and still once the call has ended and after a restart.
    every_kind_of_tombstone_is_purged in EVERY_MODE (Once): [LIFE_10, SESSION_7, HEALTH_9],
    /// End one session long before a restart, and one just before it. Restart with a short retention.
    /// The first must be a 404 at once, and the second once its retention is over. Do it with a quick reaper, and with none.
    the_retention_runs_on_across_a_restart in EVERY_MODE (Once): [LIFE_9, LIFE_10],
}

pub(super) const QUICK_REAPER: u64 = 20;
/// A timing that only has to be short.
const SHORT: u64 = 100;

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
            Self::Expiry => IdleExpiry,
            Self::Deletion => DrainGrace,
            Self::Purge => TombstoneRetention,
        }
    }

    /// `None` once nothing is left of the session.
    fn state(self) -> Option<SessionState> {
        match self {
            Self::Expiry => Some(Expired),
            Self::Deletion => Some(Deleted),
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

    /// Opens a session, and starts its timer.
    async fn set_off(self, edge: &Edge) -> Result<Session> {
        let session = edge.mcp_client().initialize().await?;
        match self {
            Self::Expiry => {}
            Self::Deletion => drop(session.set_up(Drain).await?),
            Self::Purge => drop(session.set_up(Shutdown).await?),
        }
        Ok(session)
    }
}

/// Each of these needs an edge of its own, so a brief play takes one. Which one varies with the bearer.
fn all_or_one<T>(cx: &Context, mut all: Vec<T>) -> Vec<T> {
    match cx.is_brief() {
        true => vec![all.swap_remove(cx.mode().bearer as usize % all.len())],
        false => all,
    }
}

/// Claims that a session ended unasked, `timing` after `set_off` at the earliest.
pub(super) fn check_reaped(
    cx: &Context,
    trust: &Reply,
    state: SessionState,
    set_off: u64,
    timing: u64,
) {
    let unasked = set_off + timing - SLACK..=trust.sent_at - SLACK;
    cx.check(LIFE_8, trust)
        .field("/lifecycle/state", state)
        .time(
            "/lifecycle/lastSeenAt",
            "after the deadline and before this request",
            unasked,
        );
}

/// Whether a tombstone says that its session ended before this read.
pub(super) fn ended_before(trust: &Reply) -> bool {
    let ended = trust.at("/lifecycle/lastSeenAt").as_u64();
    ended.is_some_and(|ended| ended + SLACK <= trust.sent_at)
}

async fn the_reaper_works_unasked(cx: &Context) -> Result<()> {
    let check = async |due: Due, state: SessionState| {
        let launch = cx.edge().timing(due.timing(), SHORT);
        let edge = launch.timing(ReaperInterval, QUICK_REAPER).start().await?;
        // The reaper must come round more than once, and take more than one session each time.
        for _round in 0..2 {
            let mut reads = Vec::new();
            // On a busy machine it may need longer.
            for pause in [NOTICEABLE, 5 * NOTICEABLE] {
                let set_off = now_millis();
                let sessions = [due.set_off(&edge).await?, due.set_off(&edge).await?];
                let_pass(SHORT + pause).await;
                reads.clear();
                for session in sessions {
                    reads.push((
                        set_off,
                        session.admin(Trust).remark(due.remark()).send().await?,
                    ));
                }
                // The first read may have done the work for the second.
                reads[1].1.sent_at = reads[0].1.sent_at;
                if reads.iter().all(|(_, trust)| ended_before(trust)) {
                    break;
                }
            }
            for (set_off, trust) in reads {
                check_reaped(cx, &trust, state, set_off, SHORT);
            }
        }
        anyhow::Ok(())
    };
    let dues = all_or_one(cx, vec![(Due::Expiry, Expired), (Due::Deletion, Deleted)]);
    try_join_all(dues.into_iter().map(|(due, state)| check(due, state)))
        .await
        .map(drop)
}

async fn each_read_does_the_work_of_the_reaper(cx: &Context) -> Result<()> {
    let dues = all_or_one(cx, vec![Due::Expiry, Due::Deletion, Due::Purge]).into_iter();
    try_join_all(dues.map(|due| check_each_route_is_up_to_date(cx, due)))
        .await
        .map(drop)
}

/// Each route gets sessions of its own, and is the first to be asked once their time has come.
async fn check_each_route_is_up_to_date(cx: &Context, due: Due) -> Result<()> {
    let launch = cx.edge().timing(due.timing(), SHORT);
    let edge = launch.timing(ReaperInterval, NEVER).start().await?;
    for endpoint in [Health, Sessions].into_iter().chain(Endpoint::PER_SESSION) {
        // An edge might do only some of what is due.
        if !Endpoint::PER_SESSION.contains(&endpoint) {
            due.set_off(&edge).await?;
        }
        let session = due.set_off(&edge).await?;
        let_pass(SHORT + SLACK).await;
        let reply = session.admin(endpoint).remark(due.remark()).send().await?;
        let check = cx.check(LIFE_9, &reply);
        match (endpoint, due.state()) {
            (Health, Some(_)) => check
                .field("/sessions/activeCount", 0)
                .field("/sessions/terminalCount", 2),
            (Health, None) => check.field("/sessions/terminalCount", 0),
            (Sessions, Some(_)) => check
                .field("/activeCount", 0)
                .rows("/activeSessions", 0)
                .rows("/terminalSessions", 4),
            (Sessions, None) => check
                .field("/terminalCount", 0)
                .rows("/terminalSessions", 0),
            (_, Some(state)) => check.field("/lifecycle/state", state),
            (_, None) => check.status(404),
        };
    }
    Ok(())
}

async fn check_is_gone(session: &Session) -> Result<()> {
    for endpoint in Endpoint::PER_SESSION {
        session
            .cx()
            .check(LIFE_10, &session.send(endpoint).await?)
            .status(404);
    }
    session
        .cx()
        .check(LIFE_10, &session.echo(REFUSED).await?)
        .status(404);
    let list = session.send(Sessions).await?;
    let is_listed = !session.entry_in(&list).json.is_null();
    session
        .cx()
        .check(LIFE_10, &list)
        .equal("whether it is listed", is_listed, false);
    Ok(())
}

async fn a_tombstone_lasts_for_its_retention(cx: &Context) -> Result<()> {
    with_growing_span(1400, async |retention| {
        let edge = cx
            .edge()
            .timing(TombstoneRetention, retention)
            .start()
            .await?;
        let [closed, deleted, later, live] = open_sessions(&edge).await?;
        // The retention counts from a session's end, not from its opening.
        let_pass(retention / 2).await;
        let first_end = Ending::Shutdown.end(&closed).await?;
        let last_end = Ending::Delete.end(&deleted).await?;

        // Nor does it count from the last request that names the session.
        wait_until(first_end.sent_at + retention * 3 / 5).await;
        let later_end = Ending::Shutdown.end(&later).await?;
        let early = [closed.send(Shutdown).await?, deleted.send(Trust).await?];
        deleted.echo(REFUSED).await?;
        if !came_within(&early[1], &first_end, retention) {
            return Ok(None);
        }
        wait_out(&last_end, retention).await;
        let younger = later.send(Trust).await?;
        if !came_within(&younger, &later_end, retention) {
            return Ok(None);
        }

        cx.step("within the retention");
        for reply in early.iter().chain([&younger, &live.send(Trust).await?]) {
            cx.check(LIFE_10, reply).status(200);
        }
        cx.step("after the retention");
        check_is_gone(&closed).await?;
        check_is_gone(&deleted).await.map(Some)
    })
    .await
}

async fn every_kind_of_tombstone_is_purged(cx: &Context) -> Result<()> {
    let launch = cx.edge().timing(TombstoneRetention, SHORT);
    let impatient = launch.timing(IdleExpiry, SHORT).start().await?;
    let expired = impatient.mcp_client().initialize().await?;
    let launch = cx.edge().timing(TombstoneRetention, SHORT);
    let edge = launch.timing(DrainGrace, SHORT_GRACE).start().await?;
    let [drained, revoked, streaming, busy] = open_sessions(&edge).await?;
    drained.set_up(Drain).await?;
    revoked.use_tool("sample").await?;
    revoked.set_up(RevokeTrust).await?;
    revoked.set_up(Shutdown).await?;
    let held = [
        Situation::Streaming.hold(streaming.clone()).await?,
        Situation::Busy.hold(busy.clone()).await?,
    ];
    Ending::Delete.end(&streaming).await?;
    Ending::Shutdown.end(&busy).await?;

    // The retention of an expiry or a deadline may count from when it is noticed.
    for _ in 0..2 {
        let_pass(SHORT + SLACK).await;
        impatient.set_up(Sessions).await?;
        edge.set_up(Sessions).await?;
    }
    for (label, session) in [
        ("an expired session", &expired),
        ("a drained session", &drained),
        ("a revoked session", &revoked),
        ("a session that was deleted with an open stream", &streaming),
        ("a session that was closed during a call", &busy),
    ] {
        cx.step(format!("{label}, after the retention"));
        check_is_gone(session).await?;
        cx.check(SESSION_7, &session.send(Trust).await?)
            .status(404)
            .text(UNKNOWN_MCP_SESSION);
        check_counts(HEALTH_9, session.edge(), 0, 0).await?;
    }

    cx.step("once the call has ended too, and after a restart");
    for held in held {
        held.release().await?;
    }
    check_is_gone(&busy).await?;
    if cx.is_brief() {
        return Ok(());
    }
    let edge = edge.restart().await?;
    for session in [drained, revoked, streaming, busy] {
        check_is_gone(&session.on(&edge)).await?;
    }
    Ok(())
}

async fn the_retention_runs_on_across_a_restart(cx: &Context) -> Result<()> {
    const RETENTION: u64 = 800;
    // The first run keeps its tombstones, however long it takes to stop.
    let check = async |id: Id, reaper: u64| {
        let edge = cx.edge().start().await?;
        let [old, young] = open_sessions(&edge).await?;
        wait_out(&Ending::Delete.end(&old).await?, RETENTION).await;
        let young_end = Ending::Shutdown.end(&young).await?;
        edge.stop().await?;
        let launch = edge.launch().timing(TombstoneRetention, RETENTION);
        let edge = launch.timing(ReaperInterval, reaper).start().await?;

        let request = old
            .on(&edge)
            .admin(Trust)
            .remark("its retention ran out before the restart");
        cx.check(id, &request.send().await?).status(404);
        wait_out(&young_end, RETENTION).await;
        let request = young
            .on(&edge)
            .admin(Trust)
            .remark("its retention ran out after the restart");
        cx.check(id, &request.send().await?).status(404);
        check_counts(id, &edge, 0, 0).await
    };
    let reapers = all_or_one(cx, vec![(LIFE_10, QUICK_REAPER), (LIFE_9, NEVER)]);
    try_join_all(reapers.into_iter().map(|(id, reaper)| check(id, reaper)))
        .await
        .map(drop)
}
