//! REVOKE: taking a capability back, one at a time or a whole session's.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::steps::{child_saw, ended_sessions, is_bad_input, open_sessions};
use crate::harness::{Context, Edge, Endpoint, Launch, Reply, Session, Shape, Store};
use crate::requirements::ids::*;

scenarios! {
    "revoke",
    a_revocation_is_new_once_and_then_listed: [REVOKE_1, REVOKE_2, REVOKE_3, REVOKE_4, FORMAT_1],
    every_revocation_is_listed: [REVOKE_3, FORMAT_1],
    the_body_needs_capability_id: [REVOKE_5],
    a_revoked_call_never_reaches_the_child: [REVOKE_6],
    revoking_a_session_counts_what_was_new: [REVOKE_7, FORMAT_1],
    a_revocation_outlives_a_restart: [REVOKE_8],
    without_a_store_revocation_is_409: [REVOKE_8, FORMAT_2],
    an_ended_session_can_still_be_revoked: [REVOKE_9],
}

/// The two places where revocations can be kept.
fn both_stores(cx: &Context) -> [(&'static str, Launch); 2] {
    [
        ("session_db", cx.edge_without_authority()),
        (
            "revocation_db",
            cx.edge_without_stores().store(Store::Revocations),
        ),
    ]
}

async fn a_revocation_is_new_once_and_then_listed(cx: &Context) -> Result<()> {
    for (store, launch) in both_stores(cx) {
        let edge = launch.start().await?;
        let [first, second] = edge.open_session().await?.capabilities().await?;
        let check_not_revoked = async |capability: &str| {
            let reply = edge.revocation_of(capability).send().await?;
            cx.check(REVOKE_1, &reply)
                .field("/revoked", false)
                .field("/count", 0)
                .rows("/revocations", 0);
            anyhow::Ok(reply)
        };
        let check_revoke = async |capability: &str, is_new: bool| {
            let reply = edge
                .revoke(capability)
                .remark(if is_new { "the first time" } else { "again" })
                .send()
                .await?;
            cx.check(REVOKE_2, &reply).field("/newlyRevoked", is_new);
            reply.require(200)
        };
        let check_unfiltered = async |revoked: &[&String]| {
            let reply = edge.send(Endpoint::Revocations).await?;
            cx.check(REVOKE_4, &reply).field("/revoked", Value::Null);
            let listed = reply.column("/revocations", "capabilityId");
            for capability in revoked {
                let entries = listed.iter().filter(|each| each == capability).count();
                cx.check(REVOKE_3, &reply).status(200).equal(
                    "entries for a revoked capability",
                    entries,
                    1,
                );
            }
            anyhow::Ok(reply)
        };

        let story = [
            ("1_empty_list", check_unfiltered(&[]).await?),
            ("2_not_revoked", check_not_revoked(&first).await?),
            ("3_revoke", check_revoke(&first, true).await?),
            ("4_revoke_again", check_revoke(&first, false).await?),
            ("5_revoked", check_revoked(&edge, REVOKE_3, &first).await?),
            ("6_listed", check_unfiltered(&[&first]).await?),
        ];
        for (name, reply) in &story {
            cx.snapshot(&format!("{store}_{name}"), reply);
        }

        for other in [
            &second,
            "never-issued",
            first.get(..first.len() - 1).unwrap_or("x"),
            &first.to_uppercase(),
            "%",
        ] {
            if other != first {
                check_not_revoked(other).await?;
            }
        }
        check_revoke(&second, true).await?;
        check_revoke(&first, false).await?;
        check_unfiltered(&[&first, &second]).await?;
        for capability in [&first, &second] {
            check_revoked(&edge, REVOKE_3, capability).await?;
            // A filter that is applied after the limit finds only one of the two.
            let reply = edge
                .revocation_of(capability)
                .query("limit", 1)
                .send()
                .await?;
            cx.check(REVOKE_3, &reply)
                .field("/revoked", true)
                .field("/revocations/0/capabilityId", capability);
        }
        cx.check(
            REVOKE_4,
            &edge
                .admin(Endpoint::Revocations)
                .query("limit", 1)
                .send()
                .await?,
        )
        .field("/revoked", Value::Null);
    }
    Ok(())
}

async fn every_revocation_is_listed(cx: &Context) -> Result<()> {
    // An id need not have been issued, and this one does not pass a query string unescaped.
    const AWKWARD: &str = "urn:cap/a+b=c&d";
    let edge = cx
        .edge_without_stores()
        .store(Store::Revocations)
        .start()
        .await?;
    let session = edge.open_session().await?;
    session.set_up(Endpoint::RevokeTrust).await?;
    edge.revoke(AWKWARD).set_up().await?;
    check_revoked(&edge, REVOKE_3, AWKWARD).await?;

    let list = edge.set_up(Endpoint::Revocations).await?;
    let listed = list.column("/revocations", "capabilityId");
    for capability in session.capabilities().await? {
        // Whether the trust POST revokes at all is another matter.
        if edge
            .revocation_of(&capability)
            .set_up()
            .await?
            .at("/revoked")
            == true
        {
            let is_listed = listed.contains(&capability.into());
            cx.check(REVOKE_3, &list).equal(
                "whether it lists what the trust POST revoked",
                is_listed,
                true,
            );
        }
    }
    for index in 0..listed.len() {
        let keys = [("capabilityId", Shape::Text), ("revokedAt", Shape::Number)];
        cx.check(FORMAT_1, &list)
            .keys(&format!("/revocations/{index}"), &keys);
    }
    ensure!(
        !listed.is_empty(),
        "{} is empty after three revocations",
        list.label
    );
    Ok(())
}

async fn check_revoked(edge: &Edge, id: Id, capability: &str) -> Result<Reply> {
    let reply = edge.revocation_of(capability).send().await?;
    edge.cx()
        .check(id, &reply)
        .field("/revoked", true)
        .rows("/revocations", 1)
        .field("/count", 1)
        .field("/revocations/0/capabilityId", capability);
    Ok(reply)
}

async fn the_body_needs_capability_id(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_authority().start().await?;
    let [capability, _] = edge.open_session().await?.capabilities().await?;
    let post = |body: Value| {
        edge.admin(Endpoint::Revoke)
            .remark(format!("body: {body}"))
            .body(body)
    };
    for (name, request) in [
        ("camel_case_key", post(json!({"capabilityId": capability}))),
        ("another_key", post(json!({"id": capability}))),
        ("no_key", post(json!({}))),
        ("null", post(json!({"capability_id": null}))),
        (
            "key_in_the_query",
            post(json!({})).query("capability_id", &capability),
        ),
    ] {
        let reply = request.send().await?;
        let revoked = edge
            .set_up(Endpoint::Revocations)
            .await?
            .column("/revocations", "capabilityId");
        cx.check(REVOKE_5, &reply)
            .status_that("a 4xx", is_bad_input)
            .equal("the revocations afterwards", revoked, json!([]))
            .snapshot_client_error(name);
    }
    cx.check(
        REVOKE_5,
        &post(json!({"capability_id": capability})).send().await?,
    )
    .status(200);
    Ok(())
}

/// Claims that a call is a tool error that says `revoked`.
async fn check_call_is_revoked(id: Id, session: &Session, tool: &str) -> Result<Reply> {
    let reply = session.call(tool, json!({"message": "refused"})).await?;
    let holds = reply
        .tool_error()
        .is_some_and(|text| text.contains("revoked"));
    session.edge().cx().check(id, &reply).that(
        "the call",
        holds,
        "a tool error whose text holds `revoked`",
        &reply.summary(),
    );
    Ok(reply)
}

async fn a_revoked_call_never_reaches_the_child(cx: &Context) -> Result<()> {
    for (store, launch) in both_stores(cx) {
        let edge = launch.start().await?;
        let [session, other] = open_sessions(&edge).await?;
        let capabilities = session.capabilities().await?;
        for (capability, tool) in capabilities.iter().zip(["echo", "greet"]) {
            // The call just before may leave a verdict in a cache.
            session
                .call(tool, json!({"message": "allowed"}))
                .await?
                .require(200)?;
            ensure!(
                child_saw(&edge, "allowed"),
                "the mock child's log lacks a call that was not revoked"
            );
            edge.revoke(capability).set_up().await?;
            check_call_is_revoked(REVOKE_6, &session, tool).await?;
            let reply = check_call_is_revoked(REVOKE_6, &session, tool).await?;

            for bystander in [&other, &edge.open_session().await?] {
                cx.check(REVOKE_6, &bystander.call(tool, json!({})).await?)
                    .tool_success();
            }
            cx.check(REVOKE_6, &reply).equal(
                "whether the child saw the call",
                child_saw(&edge, "refused"),
                false,
            );
            if (store, tool) == ("session_db", "echo") {
                let says_revoked = reply.tool_error().map(|text| text.contains("revoked"));
                let body = json!({"isError": reply.at("/result/isError"), "the text holds `revoked`": says_revoked});
                cx.check(REVOKE_6, &reply).snapshot_of("refusal", body);
            }
        }

        // Whether the trust POST revokes at all is another matter.
        other.set_up(Endpoint::RevokeTrust).await?;
        for (capability, tool) in other.capabilities().await?.iter().zip(["echo", "greet"]) {
            if edge
                .revocation_of(capability)
                .set_up()
                .await?
                .at("/revoked")
                == true
            {
                let reply = check_call_is_revoked(REVOKE_6, &other, tool).await?;
                let was_seen = child_saw(&edge, "refused");
                cx.check(REVOKE_6, &reply)
                    .equal("whether the child saw the call", was_seen, false);
            }
        }
    }
    Ok(())
}

/// Revokes a session, and claims the count, the flags in the reply, and that the store agrees.
async fn check_session_revocation(
    id: Id,
    session: &Session,
    remark: &str,
    newly_revoked: u64,
) -> Result<Reply> {
    let edge = session.edge();
    let capabilities = session.capabilities().await?;
    let reply = session
        .admin(Endpoint::RevokeTrust)
        .remark(remark)
        .send()
        .await?;
    let flags = reply.column("/capabilities", "revoked");
    edge.cx()
        .check(id, &reply)
        .field("/newlyRevokedCount", newly_revoked)
        .equal("the revoked flags", flags, [true, true]);
    for capability in &capabilities {
        edge.cx()
            .check(id, &edge.revocation_of(capability).send().await?)
            .field("/revoked", true);
    }
    Ok(reply)
}

async fn revoking_a_session_counts_what_was_new(cx: &Context) -> Result<()> {
    for (store, launch) in both_stores(cx) {
        let edge = launch.start().await?;
        let [whole, first_gone, second_gone, bystander] = open_sessions(&edge).await?;
        whole.trust_at_rest().await?;
        let first = check_session_revocation(REVOKE_7, &whole, "none revoked before", 2).await?;
        let repeat = check_session_revocation(REVOKE_7, &whole, "again", 0).await?;
        if store == "session_db" {
            cx.snapshot("1_both_are_new", &first);
            cx.snapshot("2_neither_is_new", &repeat);
        }
        for tool in ["echo", "greet"] {
            let reply = whole.call(tool, json!({})).await?;
            cx.check(REVOKE_7, &reply).equal(
                "whether the call is allowed",
                reply.is_tool_success(),
                false,
            );
        }
        for (index, session) in [first_gone, second_gone].iter().enumerate() {
            edge.revoke(&session.capabilities().await?[index])
                .set_up()
                .await?;
            check_session_revocation(REVOKE_7, session, "one revoked before", 1).await?;
        }
        let trust = bystander
            .admin(Endpoint::Trust)
            .remark("another session")
            .set_up()
            .await?;
        cx.check(REVOKE_7, &trust).equal(
            "the revoked flags",
            trust.column("/capabilities", "revoked"),
            [false, false],
        );
    }
    Ok(())
}

async fn a_revocation_outlives_a_restart(cx: &Context) -> Result<()> {
    for (_, launch) in both_stores(cx) {
        let edge = launch.start().await?;
        let [single, whole] = open_sessions(&edge).await?;
        let ([revoked, kept], [first, second]) =
            (single.capabilities().await?, whole.capabilities().await?);
        edge.revoke(&revoked).set_up().await?;
        whole.set_up(Endpoint::RevokeTrust).await?;

        let edge = edge.restart().await?;
        for capability in [&revoked, &first, &second] {
            check_revoked(&edge, REVOKE_8, capability).await?;
        }
        cx.check(REVOKE_8, &edge.revocation_of(&kept).send().await?)
            .field("/revoked", false);
        // Whether the session itself outlives the restart is another matter.
        let call = single.on(&edge).echo("hi").await?;
        cx.check(REVOKE_8, &call).equal(
            "whether the call is allowed",
            call.is_tool_success(),
            false,
        );
    }
    Ok(())
}

async fn without_a_store_revocation_is_409(cx: &Context) -> Result<()> {
    let other_stores = cx
        .edge_without_stores()
        .store(Store::Budgets)
        .store(Store::Receipts)
        .start()
        .await?;
    let reply = other_stores
        .revocation_of("any")
        .remark("other stores only")
        .send()
        .await?;
    cx.check(REVOKE_8, &reply).status(409);

    let session = cx
        .edge_without_stores()
        .start()
        .await?
        .open_session()
        .await?;
    let beside_other_stores = other_stores.open_session().await?;
    for endpoint in [
        Endpoint::Revocations,
        Endpoint::Revoke,
        Endpoint::Trust,
        Endpoint::RevokeTrust,
    ] {
        let reply = session.send(endpoint).await?;
        cx.check(REVOKE_8, &reply).status(409);
        cx.check(FORMAT_2, &reply).snapshot(endpoint.name());
        let request = beside_other_stores
            .admin(endpoint)
            .remark("other stores only");
        cx.check(REVOKE_8, &request.send().await?).status(409);
    }
    Ok(())
}

async fn an_ended_session_can_still_be_revoked(cx: &Context) -> Result<()> {
    for (index, ended) in ended_sessions(cx).await?.iter().enumerate() {
        let (session, edge) = (&ended.session, ended.session.edge());
        let list = session.set_up(Endpoint::Sessions).await?;
        let entry = session.entry_in(&list)?;
        cx.check(REVOKE_9, &list)
            .rows(&format!("{entry}/capabilities"), 2);
        let capability = list.string(&format!("{entry}/capabilities/{}/id", index % 2))?;

        let reply = edge.revoke(&capability).remark(ended.how).send().await?;
        cx.check(REVOKE_9, &reply).field("/newlyRevoked", true);
        check_session_revocation(REVOKE_9, session, ended.how, 1).await?;
    }
    Ok(())
}
