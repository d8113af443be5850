//! GATE: the gate answers the same, whatever lies behind it and whatever came before.

use super::gate::valid_requests;
use super::prelude::*;

scenarios! {
    "gate",
    /// On an edge with no store, send each admin route a valid request.
    /// Right after it, send it with no token, a wrong one and a foreign origin. These must get 401, 401 and 403.
    neither_a_missing_store_nor_an_earlier_request_opens_it in OWN_STORES (Once): [GATE_1, GATE_2, GATE_7],
    /// Take a session with a stream, one with a call in flight, a draining one, and an ended one.
    /// Send each admin route that session's id with no token, a wrong one and a foreign origin. These must get 401, 401 and 403.
    /// Restart, and repeat for the ended session.
    no_session_and_no_restart_opens_it in EVERY_MODE: [GATE_1, GATE_2, GATE_7],
    /// Open a ready, a draining, an ended and a busy session.
    /// Send each rotation, revocation, drain and shutdown with a bad token or a bad origin. What the admin routes show must stay the same.
    /// The sessions must still be served. Then send the same writes properly, to see that each does change something.
    a_refused_write_changes_nothing in EVERY_MODE: [GATE_10],
}

/// Claims that a request is refused with no token, a wrong one, and a foreign origin.
pub(super) async fn check_gate(cx: &Context, request: &Request) -> Result<()> {
    let valid = || request.clone();
    for (id, refused, status, message) in [
        (GATE_1, valid().anonymous(), 401, NO_BEARER),
        (GATE_2, valid().wrong_token(), 401, WRONG_BEARER),
        (
            GATE_7,
            valid().origin(FOREIGN_ORIGIN),
            403,
            ORIGIN_NOT_ALLOWED,
        ),
    ] {
        let reply = refused.send().await?;
        cx.check(id, &reply).status(status).text(message);
    }
    Ok(())
}

async fn neither_a_missing_store_nor_an_earlier_request_opens_it(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    let mut requests = valid_requests(&edge).await;
    let filtered = |list| {
        edge.admin(list)
            .query("capability_id", "x")
            .query("limit", 1)
    };
    requests.extend(Endpoint::LISTS.map(filtered));

    cx.step("no stores, after a valid request");
    for request in requests {
        // On the same connection, where the edge keeps it open.
        request.send().await?;
        check_gate(cx, &request).await?;
    }
    Ok(())
}

async fn no_session_and_no_restart_opens_it(cx: &Context) -> Result<()> {
    let check_every_pair = async |session: &Session| {
        for endpoint in Endpoint::ALL {
            let request = session.admin(endpoint);
            if endpoint.method() == Method::GET {
                // An answer that is kept for later must not be handed out past the gate.
                request.send().await?;
            }
            check_gate(cx, &request.header("mcp-session-id", Some(session.id()))).await?;
        }
        anyhow::Ok(())
    };
    let edge = start_with_endless_grace(cx).await?;
    for situation in [Situation::Streaming, Situation::Busy, Situation::Draining] {
        let held = situation.open(&edge).await?;
        check_every_pair(&held.session).await?;
        held.release().await?;
    }

    cx.step("an ended session, after a rotation");
    let session = edge.open_session().await?;
    session.set_up(Shutdown).await?;
    edge.set_up(Rotate).await?;
    check_every_pair(&session).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check_every_pair(&session.on(&edge.restart().await?)).await
}

async fn a_refused_write_changes_nothing(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let [session, draining, closed] = open_sessions(&edge).await?;
    draining.set_up(Drain).await?;
    closed.set_up(Shutdown).await?;
    let busy = Situation::Busy.open(&edge).await?;
    let [capability, _] = session.capability_ids().await?;
    let writes = [
        edge.admin(Rotate),
        edge.revoke(&capability),
        session.admin(RevokeTrust),
        session.admin(Drain),
        session.admin(Shutdown),
        draining.admin(Drain).remark("draining"),
        draining.admin(Shutdown).remark("draining"),
        closed.admin(RevokeTrust).remark("ended"),
        busy.session.admin(RevokeTrust).remark("busy"),
        busy.session.admin(Drain).remark("busy"),
        busy.session.admin(Shutdown).remark("busy"),
    ];

    cx.step("");
    let mut state = AdminState::of(&edge).await?;
    for write in &writes {
        let mut forms = refused_forms(cx, write).into_iter().peekable();
        while let Some((request, status)) = forms.next() {
            let reply = request.send().await?;
            let changes = state.changes_in_turn(forms.peek().is_none()).await?;
            if has_status_or_blocks(cx, GATE_10, &reply, status) {
                cx.check(GATE_10, &reply).no_changes(&changes);
            }
        }
    }
    busy.release_unharmed(GATE_10).await?;
    cx.check(GATE_10, &session.echo("hi").await?).tool_success();

    // "Nothing changed" means something only if the same requests, let through, do change things.
    if !cx.has_missed(GATE_10) {
        state.changes().await?;
        for write in &writes {
            let label = write.set_up().await?.label;
            let acts = !state.changes().await?.is_empty();
            ensure!(acts, "{label} changes nothing even with the right token");
        }
    }
    Ok(())
}

fn refused_forms(cx: &Context, write: &Request) -> [(Request, u16); 6] {
    let valid = || write.clone();
    let lower_case = format!("bearer {}", cx.admin_token());
    let malformed = valid().authorization(Some(&lower_case));
    [
        (valid().anonymous(), 401),
        (malformed.remark("a malformed header"), 401),
        (valid().wrong_token(), 401),
        (valid().bearer(cx.mcp_token()).remark("the MCP token"), 401),
        (valid().origin(FOREIGN_ORIGIN), 403),
        (valid().origin("null"), 403),
    ]
}
