//! REVOKE: taking one capability back, and the list of those that were.

use super::prelude::*;

scenarios! {
    "revoke",
    /// Ask about a session's capability, revoke it twice, and ask again. Only the first revocation may be new, and both lists must then show it.
    /// Its sibling must be untouched until it is revoked too.
    /// Revoke another session whole. All four must be listed once, and none may be new again.
    a_revocation_is_new_once_and_then_listed in EVERY_MODE: [REVOKE_1, REVOKE_2, REVOKE_3, FORMAT_1],
    /// Revoke a busy session's capability, near misses of its id, and ids that are long or need escaping.
    /// Each must be new, change nothing else, and then be listed under exactly that id.
    a_revocation_names_one_id_exactly in EVERY_MODE: [REVOKE_1, REVOKE_2, REVOKE_3],
    /// Read the revocations with no filter: when empty, after each of two revocations, and after a restart. `revoked` must be null.
    unfiltered_the_list_says_nothing_of_one_id in LOCAL: [REVOKE_4],
    /// Post revocations whose id is under another key, null, missing, or in the query. Each must be a 4xx, and change nothing.
    /// With `capability_id` in the body, it must be a 200.
    the_body_needs_capability_id in EVERY_MODE: [REVOKE_5],
    /// Revoke some capabilities of four sessions, and end three of the sessions. Just those capabilities must be listed.
    /// Restart. They must still be, and the call of the live session must fail.
    /// Restart with timings that purge every session. They must still be listed, and the other capabilities can still be revoked.
    a_revocation_outlives_its_session_and_restarts in EVERY_MODE: [REVOKE_1, REVOKE_2, REVOKE_3, REVOKE_8, REVOKE_9],
    /// On an edge with no store, the two revocation routes and the two trust routes must be a 409.
    /// So must they with only the other stores, for a ready and an ended session.
    without_a_store_revocation_is_409 in OWN_STORES (Once): [REVOKE_8, FORMAT_2],
    /// Revoke two ids and a session, and a second later one id and another session. Each `revokedAt` must be the second of its revocation.
    /// Revoke the first ones again. No time may move, and the later ones must lead the list. Repeat after a restart.
    the_first_revocation_sets_the_time in EVERY_MODE: [REVOKE_11],
}

pub(super) async fn check_revoked(id: Id, edge: &Edge, capability: &str) -> Result<Reply> {
    let request = edge.revocation_of(capability);
    let (whole, limited) = (
        request.send().await?,
        request.query("limit", 1).send().await?,
    );
    for reply in [&whole, &limited] {
        edge.cx()
            .check(id, reply)
            .field("/revoked", true)
            .field("/count", 1)
            .rows("/revocations", 1)
            .field("/revocations/0/capabilityId", capability);
    }
    Ok(whole)
}

pub(super) async fn check_not_revoked(id: Id, edge: &Edge, capability: &str) -> Result<Reply> {
    let reply = edge.revocation_of(capability).send().await?;
    edge.cx()
        .check(id, &reply)
        .field("/revoked", false)
        .field("/count", 0)
        .rows("/revocations", 0);
    Ok(reply)
}

/// Claims that the unfiltered list holds these, once each, and no others.
pub(super) async fn check_listed(id: Id, edge: &Edge, capabilities: &[&str]) -> Result<Reply> {
    let list = edge.send(Revocations).await?;
    let listed = sorted(list.column("/revocations", "capabilityId"));
    let expected = sorted(capabilities.iter().map(|id| json!(id)));
    edge.cx()
        .check(id, &list)
        .status(200)
        .same_rows("the ids", &listed, &expected);
    Ok(list)
}

/// Claims that a reply of a trust route flags these capabilities as revoked, and no others.
pub(super) fn check_flags(id: Id, cx: &Context, trust: &Reply, revoked: &[&str]) {
    let rows = trust.each_row("/capabilities");
    let listed = trust.column("/capabilities", "capabilityId");
    let holds = !rows.is_empty() && revoked.iter().all(|id| listed.contains(&json!(id)));
    cx.check(id, trust)
        .field_that("/capabilities", "the session's capabilities", |_| holds);
    for row in &rows {
        cx.check(id, row).field(
            "/revoked",
            revoked.iter().any(|id| row.at("/capabilityId") == id),
        );
    }
}

async fn check_revoke(edge: &Edge, capability: &str, is_new: bool) -> Result<Reply> {
    let remark = if is_new { "the first time" } else { "again" };
    let reply = edge.revoke(capability).remark(remark).send().await?;
    edge.cx()
        .check(REVOKE_2, &reply)
        .field("/newlyRevoked", is_new);
    Ok(reply)
}

async fn a_revocation_is_new_once_and_then_listed(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let [first, second] = session.capability_ids().await?;

    cx.snapshot("1_empty_list", &check_listed(REVOKE_3, &edge, &[]).await?);
    cx.snapshot(
        "2_not_revoked",
        &check_not_revoked(REVOKE_1, &edge, &first).await?,
    );
    cx.snapshot("3_revoke", &check_revoke(&edge, &first, true).await?);
    cx.snapshot("4_revoke_again", &check_revoke(&edge, &first, false).await?);
    cx.snapshot("5_revoked", &check_revoked(REVOKE_3, &edge, &first).await?);
    cx.snapshot("6_listed", &check_listed(REVOKE_3, &edge, &[&first]).await?);

    cx.step("the session's other capability");
    check_not_revoked(REVOKE_1, &edge, &second).await?;
    check_revoke(&edge, &second, true).await?;
    check_revoke(&edge, &first, false).await?;

    cx.step("capabilities that the trust POST revoked");
    let other = edge.open_session().await?;
    let [third, fourth] = other.capability_ids().await?;
    check_not_revoked(REVOKE_1, &edge, &third).await?;
    other.set_up(RevokeTrust).await?;
    let all = [&*first, &second, &third, &fourth];
    cx.snapshot(
        "7_four_are_listed",
        &check_listed(REVOKE_3, &edge, &all).await?,
    );
    for capability in all {
        check_revoked(REVOKE_3, &edge, capability).await?;
        check_revoke(&edge, capability, false).await?;
    }
    check_listed(REVOKE_3, &edge, &all).await.map(drop)
}

async fn a_revocation_names_one_id_exactly(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let busy = Situation::Busy.open(&edge).await?;
    let [issued, _] = busy.session.capability_ids().await?;
    let mut state = AdminState::of(&edge).await?;

    // An id need not have been issued, and need not pass a query string unescaped.
    let (mut ids, long) = (vec![issued.clone()], "long-".repeat(40));
    ids.extend(near_misses(&issued));
    ids.extend(
        [
            "urn:cap/a+b=c&d",
            "it's é",
            &format!("{long}a"),
            &format!("{long}b"),
        ]
        .map(str::to_owned),
    );
    for id in &ids {
        check_not_revoked(REVOKE_1, &edge, id).await?;
        let reply = check_revoke(&edge, id, true).await?;
        cx.check(REVOKE_2, &reply)
            .no_changes(&state.changes_beside("revocations").await?);
        check_revoked(REVOKE_3, &edge, id).await?;
    }
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    check_listed(REVOKE_3, &edge, &ids).await?;
    busy.release().await
}

async fn unfiltered_the_list_says_nothing_of_one_id(cx: &Context) -> Result<()> {
    let check = async |edge: &Edge| {
        let all = || edge.admin(Revocations);
        for request in [
            all(),
            all().query("limit", 1),
            all().query("capabilityId", "first"),
        ] {
            cx.check(REVOKE_4, &request.send().await?)
                .field("/revoked", Value::Null);
        }
        anyhow::Ok(())
    };
    let edge = cx.edge().start().await?;
    check(&edge).await?;
    for id in ["first", "second"] {
        edge.revoke(id).set_up().await?;
        edge.revocation_of(id).set_up().await?;
        check(&edge).await?;
    }
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check(&edge.restart().await?).await
}

async fn the_body_needs_capability_id(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    let [capability, _] = session.capability_ids().await?;
    let post = |body: Value| {
        edge.admin(Revoke)
            .remark(format!("body: {body}"))
            .body(body)
    };
    let mut state = AdminState::of(&edge).await?;
    for (name, request) in [
        ("camel_case_key", post(json!({"capabilityId": capability}))),
        (
            "another_key",
            post(json!({"id": capability, "capability": capability})),
        ),
        ("a_session", post(json!({"session_id": session.id()}))),
        ("no_key", post(json!({}))),
        ("null", post(json!({"capability_id": null}))),
        (
            "key_in_the_query",
            post(json!({})).query("capability_id", &capability),
        ),
    ] {
        cx.check(REVOKE_5, &request.send().await?)
            .status_that("a 4xx", is_bad_input)
            .no_changes(&state.changes().await?)
            .snapshot_client_error(name);
    }
    let reply = post(json!({"capability_id": capability})).send().await?;
    cx.check(REVOKE_5, &reply).status(200);
    Ok(())
}

async fn a_revocation_outlives_its_session_and_restarts(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(DrainGrace, SHORT_GRACE).start().await?;
    let [live, deleted, closed, drained] = open_sessions(&edge).await?;
    let (mut revoked, mut kept) = (vec!["never-issued".to_owned()], Vec::new());
    edge.revoke(&revoked[0]).set_up().await?;
    for session in [&live, &deleted, &drained] {
        let own = session.capabilities().await?;
        edge.revoke(&own.echo).set_up().await?;
        revoked.push(own.echo);
        kept.push(own.rest);
    }
    closed.set_up(RevokeTrust).await?;
    revoked.extend(closed.capability_ids().await?);
    let revoked: Vec<_> = revoked.iter().map(String::as_str).collect();
    let check_all = async |id: Id, edge: &Edge| {
        check_listed(id, edge, &revoked).await?;
        for capability in &revoked {
            check_revoked(id, edge, capability).await?;
        }
        for capability in &kept {
            check_not_revoked(REVOKE_1, edge, capability).await?;
        }
        anyhow::Ok(())
    };

    cx.step("once their sessions have ended");
    for (ending, session) in Ending::ON_REQUEST
        .into_iter()
        .zip([&deleted, &closed, &drained])
    {
        ending.end(session).await?;
    }
    check_all(REVOKE_3, &edge).await?;

    cx.step("after a restart");
    let edge = edge.restart().await?;
    // Whether the session itself outlives the restart is another matter.
    check_call_fails(REVOKE_8, &live.on(&edge), "echo").await?;
    check_flags(
        REVOKE_8,
        cx,
        &deleted.on(&edge).send(Trust).await?,
        &[revoked[2]],
    );
    check_all(REVOKE_8, &edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a second restart, with every session expired and purged");
    let edge = restart_and_purge(&edge).await?;
    check_all(REVOKE_8, &edge).await?;
    for capability in &revoked {
        check_revoke(&edge, capability, false).await?;
    }
    for capability in &kept {
        cx.check(REVOKE_9, &edge.revoke(capability).send().await?)
            .field("/newlyRevoked", true);
        check_revoked(REVOKE_9, &edge, capability).await?;
    }
    Ok(())
}

async fn without_a_store_revocation_is_409(cx: &Context) -> Result<()> {
    let endpoints = [Revocations, Revoke, Trust, RevokeTrust];
    let session = cx
        .edge_without_stores()
        .start()
        .await?
        .open_session()
        .await?;
    for endpoint in endpoints {
        let reply = session.send(endpoint).await?;
        cx.check(REVOKE_8, &reply).status(409);
        cx.check(FORMAT_2, &reply).snapshot(endpoint.name());
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("other stores only");
    let others = [Store::Budgets, Store::Receipts, Store::Authority];
    let edge = with_stores(cx.edge_without_stores(), &others)
        .start()
        .await?;
    cx.check(REVOKE_8, &edge.revocation_of("any").send().await?)
        .status(409);
    let [ready, closed] = open_sessions(&edge).await?;
    closed.set_up(Shutdown).await?;
    for endpoint in endpoints {
        for session in [&ready, &closed] {
            cx.check(REVOKE_8, &session.send(endpoint).await?)
                .status(409);
        }
    }
    Ok(())
}

async fn the_first_revocation_sets_the_time(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [early, late] = open_sessions(&edge).await?;
    let check_time = async |capability: &str, revocation: &Reply, after: u64| {
        let (entry, now) = (
            edge.revocation_of(capability).set_up().await?,
            seconds_of(revocation),
        );
        let window = (after + 1).max(*now.start())..=*now.end();
        let pointer = "/revocations/0/revokedAt";
        cx.check(REVOKE_11, &entry)
            .time(pointer, "the second of the revocation", window);
        anyhow::Ok((capability.to_owned(), entry.number(pointer)?))
    };
    let mut times = Vec::new();
    for id in ["a-first", "z-first"] {
        times.push(check_time(id, &edge.revoke(id).set_up().await?, 0).await?);
    }
    let revocation = early.set_up(RevokeTrust).await?;
    for id in early.capability_ids().await? {
        times.push(check_time(&id, &revocation, 0).await?);
    }
    let last = times
        .iter()
        .map(|(_, time)| *time)
        .max()
        .unwrap_or_default();

    cx.step("a second later, three new revocations and then the first four again");
    let_pass(OVER_A_SECOND).await;
    times.push(check_time("m-later", &edge.revoke("m-later").set_up().await?, last).await?);
    let revocation = late.set_up(RevokeTrust).await?;
    for id in late.capability_ids().await? {
        times.push(check_time(&id, &revocation, last).await?);
    }
    let repeat_and_check = async |edge: &Edge| {
        for (id, _) in &times[..2] {
            edge.revoke(id).set_up().await?;
        }
        early.on(edge).set_up(RevokeTrust).await?;
        let list = edge.send(Revocations).await?;
        let rows = list.rows("/revocations").iter();
        let listed = sorted(rows.map(|row| json!([row["capabilityId"], row["revokedAt"]])));
        let expected = sorted(times.iter().map(|row| json!(row)));
        cx.check(REVOKE_11, &list)
            .newest_first("/revocations", "revokedAt")
            .equal(
                "each id with the time of its first revocation",
                listed,
                expected,
            );
        let page = edge.admin(Revocations).query("limit", 3).send().await?;
        let newest = sorted(times[4..].iter().map(|(id, _)| json!(id)));
        cx.check(REVOKE_11, &page).equal(
            "the ids",
            sorted(page.column("/revocations", "capabilityId")),
            newest,
        );
        for (id, time) in &times {
            let entry = edge.revocation_of(id).send().await?;
            cx.check(REVOKE_11, &entry)
                .field("/revocations/0/revokedAt", time);
        }
        anyhow::Ok(())
    };
    repeat_and_check(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    early.set_up(Shutdown).await?;
    repeat_and_check(&edge.restart().await?).await
}
