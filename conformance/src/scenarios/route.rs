//! ROUTE: which requests are served, and what a refusal looks like.

use super::prelude::*;

scenarios! {
    "route",
    every_pair_answers_on_the_mcp_socket in EVERY_MODE: [ROUTE_1],
    other_methods_are_refused_and_change_nothing in EVERY_MODE: [ROUTE_2],
    refusals_are_bare_text in EVERY_MODE: [ROUTE_3],
    conflicts_are_bare_text in OWN_STORES: [ROUTE_3],
}

async fn every_pair_answers_on_the_mcp_socket(cx: &Context) -> Result<()> {
    let check_edge_wide = async |edge: &Edge| {
        for endpoint in Endpoint::ALL {
            if !Endpoint::PER_SESSION.contains(&endpoint) {
                cx.check(ROUTE_1, &edge.send(endpoint).await?).status(200);
            }
        }
        anyhow::Ok(())
    };
    let edge = start_with_endless_grace(cx).await?;
    check_edge_wide(&edge).await?;

    edge.open_session().await?.use_tool("sample").await?;
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        for endpoint in Endpoint::ALL {
            let reply = held.session.send(endpoint).await?;
            cx.check(ROUTE_1, &reply).status(200);
        }
        held.release().await?;
    }

    cx.step("after a restart");
    check_edge_wide(&edge.restart().await?).await
}

/// Each of the eleven paths, by one of its endpoints, with each method that it does not serve.
fn unserved() -> Vec<(Endpoint, Method)> {
    let mut paths = Endpoint::ALL.to_vec();
    paths.dedup_by_key(|endpoint| endpoint.path(""));
    let methods = [Method::GET, Method::POST, Method::PUT, Method::DELETE];
    let mut all = Vec::new();
    for endpoint in paths {
        all.extend(methods.clone().map(|method| (endpoint, method)));
    }
    all.retain(|(endpoint, method)| {
        let serves = |it: &Endpoint| it.method() == method && it.path("") == endpoint.path("");
        !Endpoint::ALL.iter().any(serves)
    });
    all
}

async fn other_methods_are_refused_and_change_nothing(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [session, closed] = open_sessions(&edge).await?;
    session.use_tool("sample").await?;
    let [live, revoked] = session.capability_ids().await?;
    edge.revoke(&revoked).set_up().await?;
    closed.set_up(Shutdown).await?;
    let mut state = AdminState::of(&edge).await?;

    for (endpoint, method) in unserved() {
        let mut requests = vec![session.admin(endpoint)];
        if Endpoint::PER_SESSION.contains(&endpoint) {
            requests.push(closed.admin(endpoint).remark("an ended session"));
        } else if endpoint == Revocations {
            // Each names a capability that it might change if it were served.
            for id in [&live, &revoked] {
                let request = edge.revoke(id).query("capability_id", id);
                requests.push(request);
            }
        }
        for request in requests {
            let reply = request.method(method.clone()).send().await?;
            let changes = state.changes().await?;
            let check = cx.check(ROUTE_2, &reply).status(405).no_changes(&changes);
            if endpoint == Health && method == Method::POST {
                check.snapshot_status("wrong_method");
            }
        }
    }
    Ok(())
}

async fn refusals_are_bare_text(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for accept in [None, Some("application/json")] {
        cx.step(accept.map_or("", |_| "from a client that asks for JSON"));
        for endpoint in Endpoint::ALL {
            let valid = || edge.admin(endpoint).header("accept", accept);
            let mut refusals = vec![
                (valid().anonymous(), 401, NO_BEARER),
                (valid().wrong_token(), 401, WRONG_BEARER),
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
    }
    Ok(())
}

async fn conflicts_are_bare_text(cx: &Context) -> Result<()> {
    const NO_AUTHORITY: &str =
        "remote authority admin requires --authority-seed-file or --authority-db";
    const NO_RECEIPTS: &str = "remote receipt admin requires --receipt-db";
    const NO_BUDGETS: &str = "remote budget admin requires durable budget state";
    const NO_REVOCATIONS: &str = "remote trust admin requires durable revocation state";
    let edge = cx.edge_without_stores().start().await?;
    let check = async |request: Request, message| {
        for accept in [None, Some("application/json")] {
            let reply = request.clone().header("accept", accept).send().await?;
            check_bare_text(cx, &reply, 409, message);
        }
        anyhow::Ok(())
    };
    for (endpoint, message) in [
        (Rotate, NO_AUTHORITY),
        (ToolReceipts, NO_RECEIPTS),
        (ChildReceipts, NO_RECEIPTS),
        (Budgets, NO_BUDGETS),
        (Revocations, NO_REVOCATIONS),
        (Revoke, NO_REVOCATIONS),
    ] {
        check(edge.admin(endpoint), message).await?;
    }
    let session = edge.open_session().await?;
    for endpoint in [Trust, RevokeTrust] {
        check(session.admin(endpoint), NO_REVOCATIONS).await?;
    }
    Ok(())
}

/// The wording belongs to other requirements. But where the usual message is there, nothing may
/// stand around it.
pub(super) fn check_bare_text(cx: &Context, reply: &Reply, status: u16, message: &str) {
    if !has_status_or_blocks(cx, ROUTE_3, reply, status) {
        return;
    }
    let text = &reply.text;
    let wrapped = text.contains(message) && text != message;
    let is_bare =
        !text.trim().is_empty() && reply.json.is_null() && !text.contains("urn:chio:") && !wrapped;
    let expected = "a message and nothing else";
    cx.check(ROUTE_3, reply)
        .equal("media type", reply.media_type(), "text/plain")
        .that("body", is_bare, expected, &format!("{text:?}"));
}
