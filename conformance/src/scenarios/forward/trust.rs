//! A session's capabilities, when the control plane keeps the revocations.

use super::{plane_path, start_forwarding, tombstone_of_a_local_run};
use crate::harness::{Behaviour, ControlPlane, RevokeFailure};
use crate::scenarios::prelude::*;
use crate::scenarios::revoked_calls::{check_call_is_allowed, check_call_is_revoked};

scenarios! {
    "forward",
    /// Revoke one of a session's two capabilities at the plane, and then 200 other ids. The trust read must flag just that one.
    /// End the session, and revoke the other there. It must flag both. Repeat with the two changed round.
    the_trust_read_takes_each_flag_from_the_plane in FORWARDED: [FORWARD_6, FORMAT_1],
    /// Read the trust route of a forwarding edge while a session is busy, ready, draining and closed.
    /// Its `authContext`, `lifecycle` and `ownership` must be those of the session list.
    the_rest_of_the_trust_read_is_local in FORWARDED: [FORWARD_6],
    /// Post to the trust route of a live session. The plane must hold both its capabilities, and not another session's.
    /// Do the same for an ended session of which one was revoked before.
    the_trust_post_revokes_each_capability_at_the_plane in FORWARDED: [FORWARD_7, FORMAT_1],
    /// Read and post to the trust route of a live and an ended session, before and after they are revoked.
    /// Each time, the plane must get exactly one call for each capability.
    the_trust_routes_make_one_call_for_each_capability in FORWARDED: [FORWARD_8],
    /// Have the plane refuse to revoke one of two capabilities. The trust POST must count and flag only the other, and the rest once the plane recovers.
    /// Have the plane accept one and lose it. That one must show `revoked: false`.
    a_revocation_that_fails_is_not_counted in FORWARDED: [FORWARD_11, FORMAT_1],
    /// Revoke an id into `--revocation-db`. Restart with a control plane, and revoke another id and a session.
    /// Restart without the plane. Only the first id may be listed.
    a_forwarded_revocation_is_not_written_locally in FORWARDED: [FORWARD_14],
    /// Revoke a capability at the plane itself. Its call must be a tool error that says `revoked`, and other tools and sessions must work.
    /// Revoke more there, and then 200 other ids. Their calls must be refused too.
    /// A revoked call must also fail while the plane answers 503, and after a restart.
    a_revocation_at_the_plane_stops_calls in FORWARDED: [FORWARD_15],
}

/// Values that stay put, and that the session list, which never asks the plane, shows too.
const AS_LISTED: [&str; 5] = [
    "/lifecycle/drainDeadlineAt",
    "/lifecycle/createdAt",
    "/ownership/hostedIsolation",
    "/ownership/requestStreamOwner",
    "/ownership/requestOwnership/workOwner",
];

/// The `revoked` of each of these capabilities.
fn flags(reply: &Reply, capabilities: &[String; 2]) -> [Value; 2] {
    capabilities.each_ref().map(|id| {
        let row = reply
            .rows("/capabilities")
            .iter()
            .find(|row| row["capabilityId"] == *id);
        row.map_or(Value::Null, |row| row["revoked"].clone())
    })
}

fn revoked_at(plane: &ControlPlane, capabilities: &[String; 2]) -> [bool; 2] {
    capabilities
        .each_ref()
        .map(|id| plane.data().is_revoked(id))
}

async fn the_trust_read_takes_each_flag_from_the_plane(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    for (index, expected) in [[true, false], [false, true]].into_iter().enumerate() {
        let session = edge.open_session().await?;
        let capabilities = session.capability_ids().await?;
        let check = |reply: &Reply, expected: [bool; 2]| {
            cx.check(FORWARD_6, reply).status(200).equal(
                "revoked flags",
                flags(reply, &capabilities),
                expected,
            );
        };
        check(&session.send(Trust).await?, [false, false]);

        plane.data().revoke(&capabilities[index]);
        // These push it off the largest page of the unfiltered list.
        for number in 0..200 {
            plane.data().revoke(&format!("later-{index}-{number}"));
        }
        let reply = session.trust_at_rest().await?;
        check(&reply, expected);
        if index == 0 {
            cx.snapshot("one_revoked", &reply);
        }

        session.set_up(Shutdown).await?;
        plane.data().revoke(&capabilities[1 - index]);
        check(
            &session
                .admin(Trust)
                .remark("of an ended session")
                .send()
                .await?,
            [true, true],
        );
    }
    Ok(())
}

async fn the_rest_of_the_trust_read_is_local(cx: &Context) -> Result<()> {
    let (_, edge) = start_forwarding(cx, |it| it.timing(DrainGrace, NEVER)).await?;
    let session = edge.mcp_client().with_origin(LOCAL_ORIGIN).open().await?;
    let held = Situation::Busy.hold(session.clone()).await?;
    let trust = session.send(Trust).await?;
    cx.check(FORWARD_6, &trust)
        .field("/ownership/requestStreamActive", true);
    held.release().await?;

    for (write, state) in [(Trust, Ready), (Drain, Draining), (Shutdown, Closed)] {
        cx.step(format!("a session that is {}", json!(state)));
        session.set_up(write).await?;
        let [entry, trust] = session.views().await?;
        let check = cx
            .check(FORWARD_6, &trust)
            .field("/authContext/origin", LOCAL_ORIGIN)
            .includes("/authContext", &entry.auth_context())
            .field("/lifecycle/state", state);
        AS_LISTED.iter().fold(check, |check, pointer| {
            check.field(pointer, entry.at(pointer))
        });
    }
    Ok(())
}

async fn the_trust_post_revokes_each_capability_at_the_plane(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    let (open, ended) = (edge.open_session().await?, edge.open_session().await?);
    let (of_open, of_ended) = (open.capability_ids().await?, ended.capability_ids().await?);

    open.trust_at_rest().await?;
    let reply = open.send(RevokeTrust).await?;
    cx.check(FORWARD_7, &reply)
        .status(200)
        .equal(
            "revoked at the plane",
            revoked_at(&plane, &of_open),
            [true, true],
        )
        .equal(
            "another session's, revoked at the plane",
            revoked_at(&plane, &of_ended),
            [false, false],
        );
    cx.snapshot("revoke_trust", &reply);

    ended.set_up(Shutdown).await?;
    plane.data().revoke(&of_ended[0]);
    let reply = ended
        .admin(RevokeTrust)
        .remark("ended, with its first capability revoked")
        .send()
        .await?;
    cx.check(FORWARD_7, &reply).status(200).equal(
        "revoked at the plane",
        revoked_at(&plane, &of_ended),
        [true, true],
    );
    Ok(())
}

async fn the_trust_routes_make_one_call_for_each_capability(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    let [session, ended] = open_sessions(&edge).await?;
    ended.set_up(Shutdown).await?;
    for label in ["none is revoked", "all are revoked"] {
        cx.step(label);
        check_one_call_each(&plane, &session).await?;
        check_one_call_each(&plane, &ended).await?;
    }
    Ok(())
}

async fn check_one_call_each(plane: &ControlPlane, session: &Session) -> Result<()> {
    let (cx, mut capabilities) = (session.cx(), session.capability_ids().await?);
    capabilities.sort();
    for (endpoint, method) in [(Trust, Method::GET), (RevokeTrust, Method::POST)] {
        plane.take_calls();
        let reply = session.send(endpoint).await?;
        let calls = plane
            .take_calls()
            .into_iter()
            .filter(|call| call.is(&method, plane_path(endpoint)));
        let mut named: Vec<Option<String>> = calls
            .map(|mut call| match endpoint {
                Trust => call.query.remove("capabilityId"),
                _ => call.body["capabilityId"].as_str().map(str::to_owned),
            })
            .collect();
        named.sort();
        let claim = format!("the capability of each {method} {}", plane_path(endpoint));
        cx.check(FORWARD_8, &reply)
            .status(200)
            .equal(&claim, named, &capabilities);
    }
    Ok(())
}

async fn a_revocation_that_fails_is_not_counted(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    for (index, expected) in [[false, true], [true, false]].into_iter().enumerate() {
        let session = edge.open_session().await?;
        let capabilities = session.capability_ids().await?;
        let check = |reply: &Reply, expected: [bool; 2]| {
            cx.check(FORWARD_11, reply)
                .field("/newlyRevokedCount", 1)
                .equal("revoked flags", flags(reply, &capabilities), expected);
        };

        plane.data().unrevokable = Some((capabilities[index].clone(), RevokeFailure::Refused));
        session.trust_at_rest().await?;
        let request = session.admin(RevokeTrust);
        let reply = request
            .clone()
            .remark(format!("the plane refuses capability {index}"))
            .send()
            .await?;
        check(&reply, expected);
        if index == 0 {
            cx.snapshot("first_failed", &reply);
        }

        plane.data().unrevokable = None;
        check(
            &request.remark("the plane has recovered").send().await?,
            [true, true],
        );
    }

    let session = edge.open_session().await?;
    let capabilities = session.capability_ids().await?;
    plane.data().unrevokable = Some((capabilities[1].clone(), RevokeFailure::Lost));
    let request = session
        .admin(RevokeTrust)
        .remark("the plane takes capability 1, and loses it");
    let reply = request.send().await?;
    cx.check(FORWARD_11, &reply).status(200).equal(
        "revoked flags",
        flags(&reply, &capabilities),
        [true, false],
    );
    Ok(())
}

async fn a_forwarded_revocation_is_not_written_locally(cx: &Context) -> Result<()> {
    let plane = cx.control_plane()?;
    let local = cx
        .edge_without_stores()
        .store(Store::Sessions)
        .store(Store::Revocations);
    let (mut revoked_locally, mut session) = (Vec::new(), None);
    if !cx.is_brief() {
        let edge = local.start().await?;
        // This shows that the file is written, and read again.
        edge.revoke("revoked-locally").set_up().await?;
        revoked_locally.push(json!("revoked-locally"));
        session = Some(tombstone_of_a_local_run(&edge).await?);
    }

    let edge = local.clone().forwarding_to(&plane).start().await?;
    edge.revoke("revoked-at-the-plane").set_up().await?;
    if let Some(session) = session {
        session.on(&edge).set_up(RevokeTrust).await?;
    }
    edge.stop().await?;

    let list = local.start().await?.set_up(Revocations).await?;
    let listed = list.column("/revocations", "capabilityId");
    ensure!(
        revoked_locally.iter().all(|id| listed.contains(id)),
        "a local revocation did not outlast the restarts"
    );
    cx.check(FORWARD_14, &list)
        .equal("the revoked ids", listed, revoked_locally);
    Ok(())
}

async fn a_revocation_at_the_plane_stops_calls(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it.store(Store::Sessions)).await?;
    let [session, unused, other] = open_sessions(&edge).await?;
    // The calls just before may leave a verdict in a cache.
    session.use_tool("greet").await?;
    let own = session.capabilities().await?;
    let unused_ids = unused.capability_ids().await?;

    cx.step("another edge has revoked the capability of `echo`");
    plane.data().revoke(&own.echo);
    check_call_is_revoked(FORWARD_15, &session, "echo").await?;
    check_call_is_allowed(FORWARD_15, &session, "greet").await?;
    check_call_is_allowed(FORWARD_15, &other, "echo").await?;

    cx.step("and the other, a session that is unused, and 200 more");
    let stream = session.open_stream().await?;
    let later = (0..200).map(|number| format!("later-{number}"));
    for id in [own.rest].into_iter().chain(unused_ids).chain(later) {
        plane.data().revoke(&id);
    }
    for (session, tool) in [(&session, "greet"), (&session, "echo"), (&unused, "sample")] {
        check_call_is_revoked(FORWARD_15, session, tool).await?;
    }

    cx.step("the plane has a revocation that it cannot tell");
    for id in other.capability_ids().await? {
        plane.data().revoke(&id);
    }
    plane.behave(Behaviour::Refuse(reqwest::StatusCode::SERVICE_UNAVAILABLE));
    check_call_fails(FORWARD_15, &other, "echo").await?;
    plane.behave(Behaviour::Serve);

    if cx.is_brief() {
        return Ok(());
    }
    // Whether the session itself outlives the restart is another matter.
    cx.step("after a restart");
    drop(stream);
    check_call_fails(FORWARD_15, &other.on(&edge.restart().await?), "echo").await
}
