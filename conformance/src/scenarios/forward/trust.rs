//! A session's capabilities, when the control plane keeps the revocations.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::{plane_path, tombstone_of_a_local_run};
use crate::harness::{Context, ControlPlane, Endpoint, Reply, RevokeFailure, Store, Timing};
use crate::requirements::ids::*;
use crate::scenarios::steps::NEVER;

scenarios! {
    "forward",
    the_trust_read_takes_each_flag_from_the_plane: [FORWARD_6, FORMAT_1],
    the_rest_of_the_trust_read_is_local: [FORWARD_6],
    the_trust_post_revokes_each_capability_at_the_plane: [FORWARD_7, FORMAT_1],
    the_trust_routes_make_one_call_for_each_capability: [FORWARD_8],
    a_revocation_that_fails_is_not_counted: [FORWARD_11, FORMAT_1],
    a_forwarded_revocation_is_not_written_locally: [FORWARD_14],
}

/// Values that stay put, and that the session list, which never asks the plane, shows too.
const AS_LISTED: [&str; 6] = [
    "/authContext/transport",
    "/authContext/method/token_fingerprint",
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
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    for (index, expected) in [[true, false], [false, true]].into_iter().enumerate() {
        let session = edge.open_session().await?;
        let capabilities = session.capabilities().await?;
        let check = |reply: &Reply, expected: [bool; 2]| {
            cx.check(FORWARD_6, reply).status(200).equal(
                "revoked flags",
                flags(reply, &capabilities),
                expected,
            );
        };
        check(&session.send(Endpoint::Trust).await?, [false, false]);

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

        session.set_up(Endpoint::Shutdown).await?;
        plane.data().revoke(&capabilities[1 - index]);
        check(
            &session
                .admin(Endpoint::Trust)
                .remark("of an ended session")
                .send()
                .await?,
            [true, true],
        );
    }
    Ok(())
}

async fn the_rest_of_the_trust_read_is_local(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane
        .edge()
        .timing(Timing::DrainGrace, NEVER)
        .start()
        .await?;
    let origin = "http://localhost:3000";
    let session = edge.mcp_client().with_origin(origin).open().await?;

    for (step, state) in [
        (None, "ready"),
        (Some(Endpoint::Drain), "draining"),
        (Some(Endpoint::Shutdown), "closed"),
    ] {
        if let Some(step) = step {
            session.set_up(step).await?;
        }
        let list = edge.set_up(Endpoint::Sessions).await?;
        let entry = list.at(&session.entry_in(&list)?);
        let trust = session
            .admin(Endpoint::Trust)
            .remark(format!("of a {state} session"))
            .send()
            .await?;
        let check = cx
            .check(FORWARD_6, &trust)
            .field("/authContext/origin", origin)
            .field("/lifecycle/state", state);
        AS_LISTED.iter().fold(check, |check, pointer| {
            check.field(pointer, entry.pointer(pointer))
        });
    }
    Ok(())
}

async fn the_trust_post_revokes_each_capability_at_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    let (open, ended) = (edge.open_session().await?, edge.open_session().await?);
    let (of_open, of_ended) = (open.capabilities().await?, ended.capabilities().await?);

    open.trust_at_rest().await?;
    let reply = open.send(Endpoint::RevokeTrust).await?;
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

    ended.set_up(Endpoint::Shutdown).await?;
    plane.data().revoke(&of_ended[0]);
    let reply = ended
        .admin(Endpoint::RevokeTrust)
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
    let plane = cx.control_plane().await?;
    let session = plane.edge().start().await?.open_session().await?;
    let mut capabilities = session.capabilities().await?;
    capabilities.sort();

    for (endpoint, method) in [
        (Endpoint::Trust, Method::GET),
        (Endpoint::RevokeTrust, Method::POST),
    ] {
        plane.take_calls();
        let reply = session.send(endpoint).await?;
        let calls = plane
            .take_calls()
            .into_iter()
            .filter(|call| call.is(&method, plane_path(endpoint)));
        let mut named: Vec<Option<String>> = calls
            .map(|mut call| match endpoint {
                Endpoint::Trust => call.query.remove("capabilityId"),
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
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    for (index, expected) in [[false, true], [true, false]].into_iter().enumerate() {
        let session = edge.open_session().await?;
        let capabilities = session.capabilities().await?;
        let check = |reply: &Reply, expected: [bool; 2]| {
            cx.check(FORWARD_11, reply)
                .field("/newlyRevokedCount", 1)
                .equal("revoked flags", flags(reply, &capabilities), expected);
        };

        plane.data().unrevokable = Some((capabilities[index].clone(), RevokeFailure::Refused));
        session.trust_at_rest().await?;
        let request = session.admin(Endpoint::RevokeTrust);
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
    let capabilities = session.capabilities().await?;
    plane.data().unrevokable = Some((capabilities[1].clone(), RevokeFailure::Lost));
    let request = session
        .admin(Endpoint::RevokeTrust)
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
    let plane = cx.control_plane().await?;
    let local = cx
        .edge_without_stores()
        .store(Store::Sessions)
        .store(Store::Revocations);
    let edge = local.start().await?;
    // This shows that the file is written, and read again.
    edge.revoke("revoked-locally").set_up().await?;
    let session = tombstone_of_a_local_run(&edge).await?;

    let edge = local.clone().forwarding_to(&plane).start().await?;
    edge.revoke("revoked-at-the-plane").set_up().await?;
    session.on(&edge).set_up(Endpoint::RevokeTrust).await?;
    edge.stop().await?;

    let list = local.start().await?.set_up(Endpoint::Revocations).await?;
    let listed = list.column("/revocations", "capabilityId");
    ensure!(
        listed.contains(&json!("revoked-locally")),
        "a local revocation did not outlast the restarts"
    );
    cx.check(FORWARD_14, &list)
        .equal("the revoked ids", listed, ["revoked-locally"]);
    Ok(())
}
