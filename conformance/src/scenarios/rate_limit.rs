//! GATE: the rate limit covers `/mcp` and nothing else.

use std::net::Ipv4Addr;
use std::ops::Range;

use futures_util::future::try_join_all;

use super::prelude::*;

scenarios! {
    "gate",
    /// Send `/mcp` pings with no session until a 429. At least 600 must pass, and at most 1,200 within a minute.
    /// The address must stay refused on a new connection, with other tokens, and behind headers that name another address.
    /// A second address must still have 600 of its own.
    mcp_allows_600_requests_a_minute in EVERY_MODE: [GATE_12, GATE_20],
    /// Measure the allowance from a second address. From the first, send a session 40 each of calls, pings, lists, notifications and responses: 200 fewer must be left.
    /// Once none is left, each kind of request in that session must get a 429.
    requests_inside_a_session_count in EVERY_MODE (Once): [GATE_20],
    /// Send 1,201 admin requests in a burst, or 601 in a brief play. Each must get its usual status, and `/mcp` must still have its whole allowance.
    /// Once that is used up, each operation must answer between two 429s of `/mcp`.
    the_pairs_are_outside_the_rate_limit in EVERY_MODE: [GATE_11],
    /// Send each operation 601 times, and a wrong token 601 times. None may get a 429, and health must still answer.
    no_pair_has_a_limit_of_its_own in PLAIN: [GATE_11],
}

const ALLOWANCE: usize = 600;
/// A window that is the clock minute may start afresh in the middle of a burst.
const TWO_WINDOWS: usize = 2 * ALLOWANCE + 1;
const MOST_AT_ONCE: usize = 16;
const MINUTE: u64 = 60_000;
/// All of 127.0.0.0/8 is this machine.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// The cheapest request there is: it names no session, so no child hears of it.
pub(super) fn knock(edge: &Edge) -> Request {
    edge.mcp_client().message("ping", json!({}))
}

pub(super) struct Burst {
    /// The requests before the first 429.
    passed: usize,
    pub last: Reply,
}

/// The requests took over a minute, so the lack of a 429 shows nothing.
#[derive(Debug, thiserror::Error)]
#[error("1,201 requests could not be sent within a minute")]
struct TooSlow;

/// Repeats a request until the first 429, or for as long as one may take. Several go at once, so
/// that a busy machine's wait for each reply does not add up to a minute.
pub(super) async fn exhaust(request: &Request) -> Result<Burst> {
    let (mut passed, started) = (0, now_millis());
    let request = &request.clone().one_of_many();
    loop {
        // A wave ends with the 600th request, so that a 429 among those is known as one.
        let end = if passed < ALLOWANCE {
            ALLOWANCE
        } else {
            TWO_WINDOWS
        };
        let wave = passed.clamp(1, MOST_AT_ONCE).min(end - passed);
        let send = async |_| request.send().await?.answered();
        let mut replies = try_join_all((0..wave).map(send)).await?;
        passed += replies.iter().filter(|reply| !reply.is(429)).count();
        replies.sort_by_key(|reply| reply.is(429));
        let last = replies.pop().context("a wave has a request")?;
        if last.is(429) || passed == TWO_WINDOWS {
            ensure!(last.is(429) || last.received_at < started + MINUTE, TooSlow);
            return Ok(Burst { passed, last });
        }
    }
}

/// A machine that cannot reach the limit is no fault of the edge's. What was checked before stands.
async fn unless_too_slow(
    cx: &Context,
    ids: &[Id],
    steps: impl Future<Output = Result<()>>,
) -> Result<()> {
    match steps.await {
        Err(error) if error.is::<TooSlow>() => {
            let names = Vec::from_iter(ids.iter().map(Id::to_string)).join(" and ");
            cx.note(format!("{error}, so {names} could not be checked"));
            ids.iter().for_each(|id| cx.leave_out(id));
            Ok(())
        }
        outcome => outcome,
    }
}

/// A new minute during the burst would hide an allowance that is a little short.
async fn avoid_the_turn_of_the_minute() {
    let now = now_millis();
    if now % MINUTE > MINUTE - 2000 {
        wait_until(now.next_multiple_of(MINUTE)).await;
    }
}

fn check_allowance(cx: &Context, id: Id, burst: &Burst) {
    let (holds, passed) = (burst.passed >= ALLOWANCE, burst.passed.to_string());
    cx.check(id, &burst.last)
        .status_that("a 429 within 1,201 requests", |status| status == 429)
        .that(
            "requests before the first 429",
            holds,
            "at least 600",
            &passed,
        );
}

/// Claims that a request is refused while its address has no allowance left. An allowance may come
/// back bit by bit, so one 429 in several tries will do.
async fn check_limited(edge: &Edge, request: Request) -> Result<()> {
    let mut reply = Reply::default();
    for _attempt in 0..8 {
        exhaust(&knock(edge)).await?.last.require(429)?;
        reply = request.send().await?;
        if reply.is(429) {
            break;
        }
    }
    edge.cx().check(GATE_20, &reply).status(429);
    Ok(())
}

async fn mcp_allows_600_requests_a_minute(cx: &Context) -> Result<()> {
    unless_too_slow(cx, &[GATE_12, GATE_20], check_each_allowance(cx)).await
}

async fn check_each_allowance(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    avoid_the_turn_of_the_minute().await;
    let burst = exhaust(&knock(&edge)).await?;
    check_allowance(cx, GATE_12, &burst);
    cx.check(GATE_12, &burst.last).snapshot_status("refusal");
    if !has_status_or_blocks(cx, GATE_20, &burst.last, 429) {
        return Ok(());
    }

    cx.step("the same address, in another guise");
    let reconnected = edge.reached_from(Ipv4Addr::LOCALHOST)?;
    for request in [
        knock(&reconnected).remark("a new connection"),
        knock(&edge).origin(LOCAL_ORIGIN),
        knock(&edge).wrong_token(),
        knock(&edge).anonymous(),
        edge.mcp_client().initialize_request(),
    ] {
        check_limited(&edge, request).await?;
    }
    let disguised = knock(&edge)
        .header("x-forwarded-for", Some("192.0.2.1"))
        .header("x-real-ip", Some("192.0.2.1"))
        .header("forwarded", Some("for=192.0.2.1"));
    check_limited(&edge, disguised.remark("headers that name another address")).await?;

    cx.step("a second address, once the first has none left");
    let second = edge.reached_from(SECOND_ADDRESS)?;
    let first_request = knock(&second).send().await?;
    cx.check(GATE_20, &first_request)
        .status_that("no 429", |status| status != 429);
    let mut burst = exhaust(&knock(&second).anonymous()).await?;
    burst.passed += 1;
    check_allowance(cx, GATE_20, &burst);
    Ok(())
}

/// How many requests an address may get back `during` a time: ten a second, or all of them with a
/// new window. That may begin with the clock's minute, or a minute after any moment since the launch.
fn most_regained(launched: u64, during: Range<u64>) -> usize {
    let by_the_clock = during.end / MINUTE - during.start / MINUTE;
    let windows = by_the_clock.max((during.end - launched) / MINUTE);
    windows as usize * ALLOWANCE + (during.end - during.start) as usize / 100
}

async fn requests_inside_a_session_count(cx: &Context) -> Result<()> {
    unless_too_slow(cx, &[GATE_20], check_a_session_counts(cx)).await
}

async fn check_a_session_counts(cx: &Context) -> Result<()> {
    const ROUNDS: usize = 40;
    const SENT: usize = 5 * ROUNDS;
    let launched = now_millis();
    let edge = cx.edge().start().await?;
    let whole = exhaust(&knock(&edge.reached_from(SECOND_ADDRESS)?)).await?;
    whole.last.require(429)?;

    avoid_the_turn_of_the_minute().await;
    let started = now_millis();
    let session = edge.open_session().await?;
    for _ in 0..ROUNDS {
        session.use_tool("echo").await?;
        session.ping().await?.require(200)?;
        session.rpc("tools/list", json!({})).await?.require(200)?;
        session.cancel_last_request().send().await?.answered()?;
        let response = json!({"jsonrpc": "2.0", "id": "unasked", "result": {}});
        let response = session.request(Method::POST).body(response);
        response.remark("a response").send().await?.answered()?;
    }
    let left = exhaust(&knock(&edge)).await?;
    let regained = most_regained(launched, started..left.last.received_at);
    if regained >= ROUNDS {
        cx.note("the allowance may have come back meanwhile, so only its end shows that a session's requests count".to_owned());
    }
    let most = whole.passed + regained - SENT;
    let (holds, claim) = (
        left.passed <= most,
        "requests allowed after 200 in a session",
    );
    let expected = format!(
        "at most {most}, of the {} that another address got",
        whole.passed
    );
    cx.check(GATE_20, &left.last)
        .that(claim, holds, &expected, &left.passed.to_string());

    cx.step("once the allowance is used up");
    for request in super::enforce_access::requests_of(&session) {
        check_limited(&edge, request).await?;
    }
    Ok(())
}

async fn the_pairs_are_outside_the_rate_limit(cx: &Context) -> Result<()> {
    unless_too_slow(cx, &[GATE_11], check_the_pairs_are_outside(cx)).await
}

async fn check_the_pairs_are_outside(cx: &Context) -> Result<()> {
    // With no authority, a burst of rotations costs nothing.
    let edge = cx.edge_without_authority().start().await?;
    let mut usual = Vec::new();
    for endpoint in Endpoint::ALL {
        usual.push((endpoint, edge.send(endpoint).await?.answered()?.status));
    }
    let check_answers = async |endpoint: Endpoint, usual: Option<u16>| {
        let answers = |status| status != 429 && Some(status) == usual;
        let expected = "the status that it gave at first, and no 429";
        cx.check(GATE_11, &edge.send(endpoint).await?)
            .status_that(expected, answers);
        anyhow::Ok(())
    };

    cx.step("in a burst");
    // One more than an allowance will do, unless a window turns meanwhile.
    let burst = if cx.is_brief() {
        ALLOWANCE + 1
    } else {
        TWO_WINDOWS
    };
    for (endpoint, status) in usual.iter().cycle().take(burst) {
        check_answers(*endpoint, *status).await?;
    }

    cx.step("after admin traffic");
    avoid_the_turn_of_the_minute().await;
    for endpoint in Endpoint::ALL {
        edge.send(endpoint).await?;
        edge.admin(endpoint).anonymous().send().await?;
        edge.admin(endpoint).wrong_token().send().await?;
        edge.admin(endpoint).origin(FOREIGN_ORIGIN).send().await?;
    }
    let Burst { passed, last } = exhaust(&knock(&edge)).await?;
    let last = last.require(429)?;
    // An allowance that is short on a fresh edge too is a miss of GATE-12.
    let fresh = match passed < ALLOWANCE {
        true => exhaust(&knock(&cx.edge().start().await?)).await?.passed,
        false => ALLOWANCE,
    };
    let (expected, actual) = (format!("{fresh}, as on a fresh edge"), passed.to_string());
    cx.check(GATE_11, &last)
        .that("requests allowed", passed >= fresh, &expected, &actual);

    cx.step("between two 429s");
    for (endpoint, status) in usual {
        let mut next = Reply::default();
        for _attempt in 0..8 {
            exhaust(&knock(&edge)).await?;
            check_answers(endpoint, status).await?;
            next = knock(&edge).send().await?;
            if next.is(429) {
                break;
            }
        }
        let subject = format!("/mcp after {} {}", endpoint.method(), endpoint.path("{id}"));
        cx.claim(
            GATE_11,
            &subject,
            next.is(429),
            "a second 429",
            &next.summary(),
        );
    }
    Ok(())
}

/// Without stores, no pair has work to do.
async fn no_pair_has_a_limit_of_its_own(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    let check_burst = async |request: Request| {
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
    cx.step("one of 601 in a row");
    avoid_the_turn_of_the_minute().await;
    try_join_all(Endpoint::ALL.map(|endpoint| check_burst(edge.admin(endpoint)))).await?;
    check_burst(edge.admin(Health).wrong_token()).await?;

    cx.step("after 601 wrong tokens");
    cx.check(GATE_11, &edge.send(Health).await?).status(200);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_edge_may_begin_a_window_a_minute_after_its_launch() {
        assert_eq!(most_regained(38_000, 39_000..40_000), 10);
        assert_eq!(most_regained(58_000, 59_500..60_500), 610);
        assert_eq!(most_regained(38_000, 89_000..105_000), 760);
    }
}
