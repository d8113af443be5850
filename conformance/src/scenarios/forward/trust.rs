//! A session's capabilities, when the control plane keeps the revocations.

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::{plane_path, tombstone_of_a_local_run};
use crate::harness::{Context, ControlPlane, Pair, Reply, RevokeFailure, Store, Timing};
use crate::scenarios::steps::NEVER;

scenarios! {
    "forward",
    the_trust_read_takes_each_flag_from_the_plane: ["FORWARD-6", "FORMAT-1"],
    the_rest_of_the_trust_read_is_local: ["FORWARD-6"],
    the_trust_post_revokes_each_capability_at_the_plane: ["FORWARD-7", "FORMAT-1"],
    the_trust_routes_make_one_call_for_each_capability: ["FORWARD-8"],
    a_revocation_that_fails_is_not_counted: ["FORWARD-11", "FORMAT-1"],
    a_forwarded_revocation_is_not_written_locally: ["FORWARD-14"],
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
        .map(|id| plane.books().is_revoked(id))
}

async fn the_trust_read_takes_each_flag_from_the_plane(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let edge = plane.edge().start().await?;
    for (index, expected) in [[true, false], [false, true]].into_iter().enumerate() {
        let session = edge.open_session().await?;
        let capabilities = session.capabilities().await?;
        let check = |reply: &Reply, expected: [bool; 2]| {
            cx.check("FORWARD-6", reply).status(200).equal(
                "revoked flags",
                flags(reply, &capabilities),
                expected,
            );
        };
        check(&session.ask(Pair::Trust).await?, [false, false]);

        plane.books().revoke(&capabilities[index]);
        // These push it off the largest page of the unfiltered list.
        for number in 0..200 {
            plane.books().revoke(&format!("later-{index}-{number}"));
        }
        let reply = session.trust_at_rest().await?;
        check(&reply, expected);
        if index == 0 {
            cx.snapshot("one_revoked", &reply);
        }

        session.read(Pair::Shutdown).await?;
        plane.books().revoke(&capabilities[1 - index]);
        check(
            &session
                .admin(Pair::Trust)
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
        (Some(Pair::Drain), "draining"),
        (Some(Pair::Shutdown), "closed"),
    ] {
        if let Some(step) = step {
            session.read(step).await?;
        }
        let list = edge.read(Pair::Sessions).await?;
        let entry = list.at(&session.entry_in(&list)?);
        let trust = session
            .admin(Pair::Trust)
            .remark(format!("of a {state} session"))
            .send()
            .await?;
        let check = cx
            .check("FORWARD-6", &trust)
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
    let reply = open.ask(Pair::RevokeTrust).await?;
    cx.check("FORWARD-7", &reply)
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

    ended.read(Pair::Shutdown).await?;
    plane.books().revoke(&of_ended[0]);
    let reply = ended
        .admin(Pair::RevokeTrust)
        .remark("ended, with its first capability revoked")
        .send()
        .await?;
    cx.check("FORWARD-7", &reply).status(200).equal(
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

    for (pair, method) in [
        (Pair::Trust, Method::GET),
        (Pair::RevokeTrust, Method::POST),
    ] {
        plane.take_calls();
        let reply = session.ask(pair).await?;
        let calls = plane
            .take_calls()
            .into_iter()
            .filter(|call| call.is(&method, plane_path(pair)));
        let mut named: Vec<Option<String>> = calls
            .map(|mut call| match pair {
                Pair::Trust => call.query.remove("capabilityId"),
                _ => call.body["capabilityId"].as_str().map(str::to_owned),
            })
            .collect();
        named.sort();
        let claim = format!("the capability of each {method} {}", plane_path(pair));
        cx.check("FORWARD-8", &reply)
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
            cx.check("FORWARD-11", reply)
                .field("/newlyRevokedCount", 1)
                .equal("revoked flags", flags(reply, &capabilities), expected);
        };

        plane.books().unrevokable = Some((capabilities[index].clone(), RevokeFailure::Refused));
        session.trust_at_rest().await?;
        let request = session.admin(Pair::RevokeTrust);
        let reply = request
            .clone()
            .remark(format!("the plane refuses capability {index}"))
            .send()
            .await?;
        check(&reply, expected);
        if index == 0 {
            cx.snapshot("first_failed", &reply);
        }

        plane.books().unrevokable = None;
        check(
            &request.remark("the plane has recovered").send().await?,
            [true, true],
        );
    }

    let session = edge.open_session().await?;
    let capabilities = session.capabilities().await?;
    plane.books().unrevokable = Some((capabilities[1].clone(), RevokeFailure::Lost));
    let request = session
        .admin(Pair::RevokeTrust)
        .remark("the plane takes capability 1, and loses it");
    let reply = request.send().await?;
    cx.check("FORWARD-11", &reply).status(200).equal(
        "revoked flags",
        flags(&reply, &capabilities),
        [true, false],
    );
    Ok(())
}

async fn a_forwarded_revocation_is_not_written_locally(cx: &Context) -> Result<()> {
    let plane = cx.control_plane().await?;
    let local = cx.bare().store(Store::Sessions).store(Store::Revocations);
    let edge = local.start().await?;
    // This shows that the file is written, and read again.
    edge.revoke("revoked-locally").read().await?;
    let session = tombstone_of_a_local_run(&edge).await?;

    let edge = local.clone().forwarding_to(&plane).start().await?;
    edge.revoke("revoked-at-the-plane").read().await?;
    session.on(&edge).read(Pair::RevokeTrust).await?;
    edge.stop().await?;

    let list = local.start().await?.read(Pair::Revocations).await?;
    let listed = list.column("/revocations", "capabilityId");
    ensure!(
        listed.contains(&json!("revoked-locally")),
        "a local revocation did not outlast the restarts"
    );
    cx.check("FORWARD-14", &list)
        .equal("the revoked ids", listed, ["revoked-locally"]);
    Ok(())
}
