//! ROUTE: which requests are served, and what a refusal looks like.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::steps::{
    FOREIGN_ORIGIN, NO_BEARER, ORIGIN_NOT_ALLOWED, UNKNOWN_MCP_SESSION, WRONG_BEARER, admin_state,
    provoked,
};
use crate::harness::{Context, Pair, Reply};

scenarios! {
    "route",
    every_pair_answers_on_the_mcp_socket: ["ROUTE-1"],
    other_methods_are_refused_and_change_nothing: ["ROUTE-2"],
    refusals_are_bare_text: ["ROUTE-3"],
    conflicts_are_bare_text: ["ROUTE-3"],
}

async fn every_pair_answers_on_the_mcp_socket(cx: &Context) -> Result<()> {
    let edge = cx.full().start().await?;
    for pair in Pair::ALL
        .into_iter()
        .filter(|pair| !Pair::PER_SESSION.contains(pair))
    {
        cx.check("ROUTE-1", &edge.ask(pair).await?).status(200);
    }
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    for pair in Pair::ALL {
        let reply = session.admin(pair).remark("after a call").send().await?;
        cx.check("ROUTE-1", &reply).status(200);
    }
    let draining = edge.open_session().await?;
    draining.ask(Pair::Drain).await?;
    for pair in Pair::PER_SESSION {
        let reply = draining.admin(pair).remark("after a drain").send().await?;
        cx.check("ROUTE-1", &reply).status(200);
    }
    Ok(())
}

async fn other_methods_are_refused_and_change_nothing(cx: &Context) -> Result<()> {
    let edge = cx.full().start().await?;
    let session = edge.open_session().await?;
    let [live, revoked] = session.capabilities().await?;
    edge.revoke(&revoked).read().await?;
    let mut before = admin_state(&edge).await?;

    let mut paths = Pair::ALL.to_vec();
    paths.dedup_by_key(|pair| pair.path(""));
    for pair in paths {
        for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
            if Pair::ALL
                .iter()
                .any(|served| served.method() == method && served.path("") == pair.path(""))
            {
                continue;
            }
            let mut request = session.admin(pair).method(method.clone());
            if pair == Pair::Revocations {
                // Each names the capability that it would change if it were served.
                let capability = if method == Method::DELETE {
                    &revoked
                } else {
                    &live
                };
                request = request
                    .query("capability_id", capability)
                    .body(json!({"capability_id": capability}));
            }
            let reply = request.send().await?;
            let after = admin_state(&edge).await?;
            let check = cx.check("ROUTE-2", &reply).status(405).equal(
                "the state afterwards",
                &after,
                &before,
            );
            if (pair, method) == (Pair::Health, Method::POST) {
                check.snapshot_status("wrong_method");
            }
            before = after;
        }
    }
    Ok(())
}

async fn refusals_are_bare_text(cx: &Context) -> Result<()> {
    let edge = cx.full().start().await?;
    for pair in Pair::ALL {
        let valid = || edge.admin(pair);
        let mut refusals = vec![
            (
                valid().authorization(None).remark("no token"),
                401,
                NO_BEARER,
            ),
            (
                valid().bearer("wrong").remark("a wrong token"),
                401,
                WRONG_BEARER,
            ),
            (valid().origin(FOREIGN_ORIGIN), 403, ORIGIN_NOT_ALLOWED),
            (valid().origin("null"), 403, ORIGIN_NOT_ALLOWED),
        ];
        if Pair::PER_SESSION.contains(&pair) {
            refusals.push((valid(), 404, UNKNOWN_MCP_SESSION));
        }
        for (request, status, message) in refusals {
            check_bare_text(cx, &request.send().await?, status, message);
        }
    }
    Ok(())
}

async fn conflicts_are_bare_text(cx: &Context) -> Result<()> {
    const NO_RECEIPTS: &str = "remote receipt admin requires --receipt-db";
    const NO_REVOCATIONS: &str = "remote trust admin requires durable revocation state";
    let edge = cx.bare().start().await?;
    for (pair, message) in [
        (
            Pair::Rotate,
            "remote authority admin requires --authority-seed-file or --authority-db",
        ),
        (Pair::ToolReceipts, NO_RECEIPTS),
        (Pair::ChildReceipts, NO_RECEIPTS),
        (
            Pair::Budgets,
            "remote budget admin requires durable budget state",
        ),
        (Pair::Revocations, NO_REVOCATIONS),
        (Pair::Revoke, NO_REVOCATIONS),
    ] {
        check_bare_text(cx, &edge.ask(pair).await?, 409, message);
    }
    let session = edge.open_session().await?;
    for pair in [Pair::Trust, Pair::RevokeTrust] {
        check_bare_text(cx, &session.ask(pair).await?, 409, NO_REVOCATIONS);
    }
    Ok(())
}

/// The wording belongs to other requirements. But where the usual message is there, nothing may
/// stand around it.
pub(super) fn check_bare_text(cx: &Context, reply: &Reply, status: u16, message: &str) {
    if !provoked(cx, "ROUTE-3", reply, status) {
        return;
    }
    let content_type = reply.header("content-type").unwrap_or_default();
    let media_type = content_type
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase();
    let text = &reply.text;
    let wrapped = text.contains(message) && text != message;
    let is_bare =
        !text.trim().is_empty() && reply.json.is_null() && !text.contains("urn:chio:") && !wrapped;
    cx.check("ROUTE-3", reply)
        .equal("media type", media_type, "text/plain")
        .that(
            "body",
            is_bare,
            "a message and nothing else",
            &format!("{text:?}"),
        );
}
