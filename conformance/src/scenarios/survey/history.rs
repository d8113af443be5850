//! Shows what an edge varies by itself, and which of a session's times each event moves.

use std::time::Duration;

use super::observe_times;
use crate::harness::DECLINED;
use crate::observed::{ID_LENGTHS, SAME_HISTORY};
use crate::scenarios::prelude::*;

scenarios! {
    "survey",
    /// Gives two edges the same history, and reads every admin route of each, and each path of `--also`.
    /// Reads the first again a second later. What differs among the three reads varies by itself.
    two_edges_with_one_history in EVERY_MODE: [ENFORCE_7],
    /// Lets a capability, a drain grace and an idle session run out, and reads what that leaves.
    deadlines_pass in EVERY_MODE (Once): [ENFORCE_7],
}

/// Longer than one tick of a clock that counts seconds.
const A_SECOND: u64 = 1100;
/// Likewise for milliseconds.
const A_MOMENT: Duration = Duration::from_millis(5);

async fn two_edges_with_one_history(cx: &Context) -> Result<()> {
    let first = live_through_the_history(cx).await?;
    read_everything(&first).await?;
    let later = now_millis() + A_SECOND;
    let second = live_through_the_history(cx).await?;
    read_everything(&second).await?;
    wait_until(later).await;
    read_everything(&first).await?;
    observe_what_is_masked(&first).await?;
    watch_the_times(second.edge()).await
}

/// Each list gets enough rows that two random orders of it would differ.
async fn live_through_the_history(cx: &Context) -> Result<Session> {
    cx.step("");
    let launch = cx.edge().policy(three_grants()).timing(DrainGrace, NEVER);
    let edge = launch.start().await?;
    for _ in 0..5 {
        edge.send(Authority).await?;
        edge.send(Rotate).await?;
    }
    let sessions: [Session; 12] = open_sessions(&edge).await?;
    let [caller, revoked, draining, ..] = &sessions;
    for (tool, arguments) in [
        ("echo", json!({"message": "hi"})),
        (
            "echo",
            json!({"message": "hi", "password": "correct horse"}),
        ),
        ("greet", json!({})),
        ("sample", json!({"message": "hi"})),
        ("sample", json!({"message": DECLINED})),
        ("sample", json!({"ask": "roots/list"})),
        ("sample", json!({"ask": "elicitation/create"})),
        ("fail", json!({})),
        ("unheard_of", json!({})),
    ] {
        caller.call(tool, arguments).await?;
    }
    revoked.send(RevokeTrust).await?;
    revoked.echo("refused").await?;
    draining.send(Drain).await?;
    // Neither in the order of opening nor against it.
    for (turn, position) in [8, 6, 11, 7, 10, 9].into_iter().enumerate() {
        tokio::time::sleep(A_MOMENT).await;
        Ending::AT_ONCE[turn % 2].end(&sessions[position]).await?;
    }
    for session in [caller, revoked] {
        session.trust_at_rest().await?;
    }
    Ok(caller.clone())
}

async fn read_everything(session: &Session) -> Result<()> {
    let (cx, edge) = (session.cx(), session.edge());
    cx.step(SAME_HISTORY);
    for endpoint in Endpoint::ALL {
        if endpoint.method() == Method::GET {
            session.send(endpoint).await?;
        }
    }
    for path in cx.further_paths() {
        let request = edge.request(Method::GET, path);
        request.clone().bearer(cx.admin_token()).send().await?;
        request.anonymous().send().await?;
    }
    Ok(())
}

/// Clients store ids in columns of some width, and auditors recompute hashes.
async fn observe_what_is_masked(session: &Session) -> Result<()> {
    let cx = session.cx();
    cx.step("");
    let children = session.send(ChildReceipts).await?;
    let tools = session.send(ToolReceipts).await?;
    let length = |id: &Value| id.as_str().map(str::len);
    let lengths = json!({
        "session": session.id().len(),
        "capability": length(tools.at("/receipts/0/capability_id")),
        "child receipt": length(children.at("/receipts/0/id")),
        "request": length(children.at("/receipts/0/parent_request_id")),
    });
    cx.observe_fact(ID_LENGTHS, lengths);
    let hashes = children.column("/receipts", "outcome_hash");
    let start = |hash: &Value| hash.as_str().and_then(|it| it.get(..7)).map(str::to_owned);
    let hashes = Vec::from_iter(hashes.iter().map(start));
    cx.observe_fact(
        "the hashes of child receipts",
        json!({"outcome_hash": hashes}),
    );
    Ok(())
}

async fn deadlines_pass(cx: &Context) -> Result<()> {
    let policy = Policy::with_sampling()
        .grant("echo", 1)
        .grant("greet", 3600);
    let idle_expiry = cx.scaled(Duration::from_secs(2)).as_millis();
    // Not through `timing`, which would take this play for a race.
    let launch = (cx.edge().policy(policy).env(DrainGrace.variable(), "1"))
        .env(IdleExpiry.variable(), idle_expiry.to_string());
    let edge = launch.start().await?;
    let [drained, idle, busy] = open_sessions(&edge).await?;
    let _keeps_it_alive = busy.open_stream().await?;
    let is_over = |trust: &Reply| trust.at("/lifecycle/reconnect/resumable") != true;
    drained.send(Drain).await?;
    // A `ttl` counts whole seconds.
    wait_until(now_millis() + 2 * A_SECOND).await;
    for (name, session) in [("drained", &drained), ("idle", &idle)] {
        cx.step(name);
        session.admin(Trust).poll(is_over).await?;
        session.echo("too late").await?;
        session.delete().await?;
    }
    cx.step("past the ttl");
    busy.echo("too late").await?;
    busy.call("unheard_of", json!({})).await?;
    busy.list_tools().await.ok();
    busy.trust_at_rest().await?;
    for endpoint in [ToolReceipts, Sessions, Metrics] {
        edge.send(endpoint).await?;
    }
    Ok(())
}

async fn watch_the_times(edge: &Edge) -> Result<()> {
    let cx = edge.cx();
    cx.step("");
    let session = edge.open_session().await?;
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"});
    let ping = || session.message("ping", json!({}));
    let mut before = session.trust_at_rest().await?;
    for (event, request) in [
        (
            "a notification",
            session.request(Method::POST).body(notification),
        ),
        ("a ping", ping()),
        ("a wrong token", ping().wrong_token()),
        ("a malformed message", ping().body("{")),
        (
            "an unknown method",
            session.message("unheard/of", json!({})),
        ),
        ("a revocation", session.admin(RevokeTrust)),
        ("a drain", session.admin(Drain)),
        ("a second drain", session.admin(Drain)),
        ("a ping while draining", ping()),
        ("a shutdown", session.admin(Shutdown)),
        ("a second shutdown", session.admin(Shutdown)),
        ("a drain once closed", session.admin(Drain)),
        ("a ping once closed", ping()),
    ] {
        tokio::time::sleep(A_MOMENT).await;
        cx.step(event);
        request.listen().await?;
        let after = session.trust_at_rest().await?;
        observe_times(cx, event, &before, &after);
        before = after;
    }
    Ok(())
}
