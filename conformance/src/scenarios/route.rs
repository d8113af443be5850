//! ROUTE: which requests are served, and what a refusal looks like.

use super::prelude::*;

scenarios! {
    "route",
    /// On a fresh edge, send each operation that names no session.
    /// Send all fourteen for a session that is idle, streaming, busy or draining.
    /// Restart, and repeat the first step. Every answer must be a 200.
    every_pair_answers_on_the_mcp_socket in EVERY_MODE: [ROUTE_1],
    /// Make a live session, an ended one, receipts and a revocation.
    /// Send each path each of GET, POST, PUT and DELETE that it does not serve. Each must get a 405 and change nothing.
    other_methods_are_refused_and_change_nothing in EVERY_MODE: [ROUTE_2],
    /// Send each operation no token, a wrong token, a foreign origin and an unknown session, also asking for JSON.
    /// Each refusal must be `text/plain`, with the message and nothing else.
    refusals_are_bare_text in EVERY_MODE: [ROUTE_3],
    /// On an edge with no stores, send each operation that needs one. Each 409 must be bare `text/plain`.
    conflicts_are_bare_text in OWN_STORES (Once): [ROUTE_3],
    /// Overwrite the seed file and the other stores with junk, and send the operations that read or write them.
    /// Health must be a 500. Every 500 must be bare `text/plain`.
    a_local_failure_is_bare_text in PLAIN: [ROUTE_3],
    /// Open a session. Send each operation with a further segment, without its last letter, with a further letter, and in capitals.
    /// Send the paths above them too, such as `/admin/receipts`. Each must get a 404, and nothing may change.
    /// Send the session routes ids with encoded characters, such as `a%2Fb`. Each must get the 404 of an unknown session.
    paths_and_ids_that_resemble_real_ones_are_404 in EVERY_MODE: [ROUTE_5, SESSION_7],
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

    if cx.is_brief() {
        return Ok(());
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

    let mut unserved = unserved().into_iter().peekable();
    while let Some((endpoint, method)) = unserved.next() {
        let ends_its_path = unserved.peek().is_none_or(|(next, _)| *next != endpoint);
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
            let changes = state.changes_in_turn(ends_its_path).await?;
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

async fn a_local_failure_is_bare_text(cx: &Context) -> Result<()> {
    let stores = [Store::Receipts, Store::Revocations, Store::Budgets];
    let launch = with_seed(with_stores(cx.edge_without_stores(), &stores))?;
    let edge = launch.start().await?;
    for store in stores.into_iter().chain([Store::Seed]) {
        launch.write(launch.path(store), &"junk ".repeat(1000))?;
    }
    // A rotation may mend the seed file, so it comes last.
    for endpoint in [Health, Authority]
        .into_iter()
        .chain(Endpoint::LISTS)
        .chain([Revoke, Rotate])
    {
        for accept in [None, Some("application/json")] {
            let reply = edge.admin(endpoint).header("accept", accept).send().await?;
            // An edge need not notice the junk in a store that it has open.
            if endpoint == Health || reply.is(500) {
                check_bare_text(cx, &reply, 500, &reply.text);
            }
        }
    }
    Ok(())
}

/// Paths that a loose router takes for this one.
fn resembling(path: &str) -> Vec<String> {
    let (above, last) = path.rsplit_once('/').unwrap_or_default();
    let mut paths = vec![
        format!("{path}/x"),
        format!("{path}x"),
        format!("{path}.json"),
        format!("{above}/{}", &last[..last.len() - 1]),
        format!("{above}/{}{}", last[..1].to_uppercase(), &last[1..]),
        path.replacen("/admin", "/ADMIN", 1),
        path.replacen("/admin", "/x/admin", 1),
    ];
    // An edge may serve a page of its own at `/admin`.
    paths.extend((above != "/admin").then(|| above.to_owned()));
    paths
}

async fn paths_and_ids_that_resemble_real_ones_are_404(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let mut state = AdminState::of(&edge).await?;
    for endpoint in Endpoint::ALL {
        for path in resembling(&endpoint.path(session.id())) {
            let reply = session.admin(endpoint).path(&path).send().await?;
            cx.check(ROUTE_5, &reply).status(404);
        }
    }
    let changes = state.changes().await?;
    let (subject, actual) = ("requests for other paths", changes.join("; "));
    cx.claim(
        ROUTE_5,
        subject,
        changes.is_empty(),
        "nothing changes",
        &actual,
    );

    let own = session.id();
    let near = [
        format!("{own}%2Fx"),
        format!("{own}%20"),
        format!("%2F{own}"),
    ];
    let others = [
        "a%2Fb", "a%2fb", "a%20b", "a%25b", "a%3Fb", "a%23b", "a%00b", "%C3%A9", "a+b",
    ];
    for id in others.into_iter().chain(near.iter().map(String::as_str)) {
        for endpoint in Endpoint::PER_SESSION {
            cx.check(SESSION_7, &edge.admin_for(endpoint, id).send().await?)
                .status(404)
                .text(UNKNOWN_MCP_SESSION);
        }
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
