//! Requests that overlap: short, seeded runs of `explore` in which every turn is a race.

use anyhow::{Result, bail};
use futures_util::future::try_join_all;

use super::modes::*;
use crate::explore::{self, Sequence};
use crate::harness::Context;
use crate::requirements::ids::*;

scenarios! {
    "overlap",
    /// Revoke one id six times at once, in 20 rounds. In each round, exactly one reply must say `newlyRevoked`.
    of_racing_revocations_one_is_new in EVERY_MODE: [REVOKE_2],
    /// Let several clients revoke capabilities and sessions, call tools and list revocations at once, by a written plan and a seeded one.
    /// The answers of each race must fit some order of its requests, and the admin routes must then show that outcome.
    racing_revocations_and_calls_fit_one_order in EVERY_MODE (EachState): [REVOKE_2, REVOKE_3, REVOKE_6, REVOKE_7],
    /// Let eight clients call tools at once in four sessions, round after round. After each round, every call must have its receipt.
    racing_calls_lose_no_receipt in EVERY_MODE (EachState): [RECEIPT_1],
    /// Let eight clients call tools at once in four sessions, round after round. After each round, the budgets must count every call.
    racing_calls_lose_no_count in SESSION_DB (EachChild): [BUDGET_1],
    /// Let several clients drain, shut down, delete and call the same sessions at once, by a written plan and a seeded one.
    /// The answers of each race must fit some order of its requests, and the session list must then show that outcome.
    racing_drains_and_shutdowns_fit_one_order in EVERY_MODE (EachChild): [LIFE_1, LIFE_6, SESSION_10],
    /// Send one edge five rounds of four rotations at once. Each must get a generation of its own.
    racing_rotations_each_get_a_generation in LOCAL: [AUTHORITY_11],
}

const CLIENTS: usize = 4;

/// A capability can be revoked for the first time only once, so this takes ids that nobody holds.
async fn of_racing_revocations_one_is_new(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for round in 0..20 {
        let request = edge
            .revoke(&format!("raced-{round}"))
            .remark("one of six at once");
        let replies = try_join_all((0..6).map(|_| request.send())).await?;
        for reply in &replies {
            cx.check(REVOKE_2, reply).status(200);
        }
        let new = replies
            .iter()
            .filter(|it| it.at("/newlyRevoked") == true)
            .count();
        // The count stands in the expectation: a baseline names the rest, which must not vary.
        let expected = format!("one of the six, not {new}");
        let actual = if new == 0 { "none" } else { "several" };
        cx.check(REVOKE_2, &replies[0])
            .that("how many are new", new == 1, &expected, actual);
    }
    Ok(())
}

async fn racing_revocations_and_calls_fit_one_order(cx: &Context) -> Result<()> {
    let written = "open a, call a echo, open b | open c | open d, \
        revoke-session a | revoke-session a | revoke-session a | call b echo, \
        revoke b1 | revoke b1 | revoke-session b | revoke b2, \
        call c echo; call c echo; call c echo | call c greet; call c greet | revoke c1; call c echo; call c greet, \
        revoke-session d; call d greet | call d echo; call d greet | list revocations capability=d2; call d greet";
    let seeded = explore::races(
        1,
        CLIENTS,
        &["call", "revoke", "revoke-session", "revocations"],
    );
    play(cx, &[written.parse()?, seeded]).await
}

async fn racing_calls_lose_no_receipt(cx: &Context) -> Result<()> {
    play(cx, &[explore::races(2, 2 * CLIENTS, &["call"])]).await
}

async fn racing_calls_lose_no_count(cx: &Context) -> Result<()> {
    play(cx, &[explore::races(3, 2 * CLIENTS, &["call"])]).await
}

async fn racing_drains_and_shutdowns_fit_one_order(cx: &Context) -> Result<()> {
    let written = "open a, call a echo, open b | open c | open d, \
        drain b | shutdown b | drain b, shutdown c | drain c | shutdown c, drain d | delete d, \
        drain a; call a echo | call a echo; call a greet";
    let seeded = explore::races(4, CLIENTS, &["call", "drain", "shutdown", "delete"]);
    play(cx, &[written.parse()?, seeded]).await
}

async fn racing_rotations_each_get_a_generation(cx: &Context) -> Result<()> {
    let rounds = ["rotate | rotate | rotate | rotate"; 5].join(", ");
    play(cx, &[rounds.parse()?]).await
}

async fn play(cx: &Context, sequences: &[Sequence]) -> Result<()> {
    for sequence in sequences {
        if let Some(id) = explore::play(cx, sequence, false).await?.disagreement {
            bail!("the races could not go on after a miss of {id}");
        }
        if cx.is_brief() {
            break;
        }
    }
    Ok(())
}
