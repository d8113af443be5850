//! ROUTE: which requests are served, and what a refusal looks like.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::steps::{
    FOREIGN_ORIGIN, NO_BEARER, ORIGIN_NOT_ALLOWED, UNKNOWN_MCP_SESSION, WRONG_BEARER, admin_state,
    provoked,
};
use crate::harness::{Context, Endpoint, Reply};
use crate::requirements::ids::*;

scenarios! {
    "route",
    every_pair_answers_on_the_mcp_socket: [ROUTE_1],
    other_methods_are_refused_and_change_nothing: [ROUTE_2],
    refusals_are_bare_text: [ROUTE_3],
    conflicts_are_bare_text: [ROUTE_3],
}

async fn every_pair_answers_on_the_mcp_socket(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for endpoint in Endpoint::ALL
        .into_iter()
        .filter(|endpoint| !Endpoint::PER_SESSION.contains(endpoint))
    {
        cx.check(ROUTE_1, &edge.send(endpoint).await?).status(200);
    }
    let session = edge.open_session().await?;
    session.use_tool("sample").await?;
    for endpoint in Endpoint::ALL {
        let reply = session
            .admin(endpoint)
            .remark("after a call")
            .send()
            .await?;
        cx.check(ROUTE_1, &reply).status(200);
    }
    let draining = edge.open_session().await?;
    draining.send(Endpoint::Drain).await?;
    for endpoint in Endpoint::PER_SESSION {
        let reply = draining
            .admin(endpoint)
            .remark("after a drain")
            .send()
            .await?;
        cx.check(ROUTE_1, &reply).status(200);
    }
    Ok(())
}

async fn other_methods_are_refused_and_change_nothing(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let [live, revoked] = session.capabilities().await?;
    edge.revoke(&revoked).set_up().await?;
    let mut before = admin_state(&edge).await?;

    let mut paths = Endpoint::ALL.to_vec();
    paths.dedup_by_key(|endpoint| endpoint.path(""));
    for endpoint in paths {
        for method in [Method::GET, Method::POST, Method::PUT, Method::DELETE] {
            if Endpoint::ALL
                .iter()
                .any(|served| served.method() == method && served.path("") == endpoint.path(""))
            {
                continue;
            }
            let mut request = session.admin(endpoint).method(method.clone());
            if endpoint == Endpoint::Revocations {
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
            let check = cx.check(ROUTE_2, &reply).status(405).equal(
                "the state afterwards",
                &after,
                &before,
            );
            if (endpoint, method) == (Endpoint::Health, Method::POST) {
                check.snapshot_status("wrong_method");
            }
            before = after;
        }
    }
    Ok(())
}

async fn refusals_are_bare_text(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for endpoint in Endpoint::ALL {
        let valid = || edge.admin(endpoint);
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
        if Endpoint::PER_SESSION.contains(&endpoint) {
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
    let edge = cx.edge_without_stores().start().await?;
    for (endpoint, message) in [
        (
            Endpoint::Rotate,
            "remote authority admin requires --authority-seed-file or --authority-db",
        ),
        (Endpoint::ToolReceipts, NO_RECEIPTS),
        (Endpoint::ChildReceipts, NO_RECEIPTS),
        (
            Endpoint::Budgets,
            "remote budget admin requires durable budget state",
        ),
        (Endpoint::Revocations, NO_REVOCATIONS),
        (Endpoint::Revoke, NO_REVOCATIONS),
    ] {
        check_bare_text(cx, &edge.send(endpoint).await?, 409, message);
    }
    let session = edge.open_session().await?;
    for endpoint in [Endpoint::Trust, Endpoint::RevokeTrust] {
        check_bare_text(cx, &session.send(endpoint).await?, 409, NO_REVOCATIONS);
    }
    Ok(())
}

/// The wording belongs to other requirements. But where the usual message is there, nothing may
/// stand around it.
pub(super) fn check_bare_text(cx: &Context, reply: &Reply, status: u16, message: &str) {
    if !provoked(cx, ROUTE_3, reply, status) {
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
    cx.check(ROUTE_3, reply)
        .equal("media type", media_type, "text/plain")
        .that(
            "body",
            is_bare,
            "a message and nothing else",
            &format!("{text:?}"),
        );
}
