//! AUTHORITY: reading and rotating the key that issues capabilities.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::Value;

use super::steps::{SEED_PUBLIC_KEY, with_seed};
use crate::harness::{Context, Edge, Endpoint, Reply, Session, Shape, Store};
use crate::requirements::ids::*;

scenarios! {
    "authority",
    the_database_backend_counts_generations: [AUTHORITY_1, AUTHORITY_4, AUTHORITY_5, FORMAT_1],
    the_seed_file_backend_has_no_generation: [AUTHORITY_2, AUTHORITY_4, AUTHORITY_5, FORMAT_1],
    the_database_comes_before_the_seed_file: [AUTHORITY_3],
    rotation_affects_only_future_sessions: [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8, FORMAT_1],
    rotating_a_seed_file_affects_only_future_sessions: [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8],
    rotation_on_one_node_is_seen_on_another: [AUTHORITY_9, FORMAT_1],
    without_a_backend_nothing_rotates: [AUTHORITY_4, AUTHORITY_10, FORMAT_1, FORMAT_2],
    simultaneous_rotations_each_get_a_generation: [AUTHORITY_11],
}

/// Reads, rotates twice with a read after each, and reads after a restart. Returns the replies in
/// that order.
async fn rotate_twice(edge: &Edge) -> Result<Vec<Reply>> {
    let cx = edge.cx();
    let first = edge.set_up(Endpoint::Authority).await?;
    let first_generation = first.at("/generation").as_u64();
    let mut keys = vec![first.at("/publicKey").clone()];
    let mut replies = vec![first];
    let check_current = |reply: &Reply, keys: &[Value]| {
        let check = cx
            .check(AUTHORITY_5, reply)
            .field("/publicKey", keys.last());
        if let (Some(first), true) = (first_generation, reply.at("/backend") == "sqlite") {
            check.field("/generation", first + keys.len() as u64 - 1);
        }
    };
    for _ in 0..2 {
        let rotation = edge.send(Endpoint::Rotate).await?;
        let is_new =
            |key: Option<&Value>| key.is_some_and(|key| key.is_string() && !keys.contains(key));
        cx.check(AUTHORITY_5, &rotation).field_that(
            "/publicKey",
            "a key that was not in use before",
            is_new,
        );
        let rotation = rotation.require(200)?;
        keys.push(rotation.at("/publicKey").clone());
        let read = edge
            .admin(Endpoint::Authority)
            .remark("after a rotation")
            .set_up()
            .await?;
        check_current(&rotation, &keys);
        check_current(&read, &keys);
        replies.extend([rotation, read]);
    }
    let read = edge
        .restart()
        .await?
        .admin(Endpoint::Authority)
        .remark("after a restart")
        .set_up()
        .await?;
    check_current(&read, &keys);
    replies.push(read);

    for reply in &replies {
        cx.check(AUTHORITY_4, reply)
            .field("/appliesToFutureSessionsOnly", true);
    }
    for (name, reply) in ["1_read", "2_rotate", "3_read_again"].iter().zip(&replies) {
        cx.snapshot(name, reply);
    }
    cx.snapshot("4_after_two_rotations", &replies[4]);
    Ok(replies)
}

async fn the_database_backend_counts_generations(cx: &Context) -> Result<()> {
    let edge = cx
        .edge_without_stores()
        .store(Store::Authority)
        .start()
        .await?;
    let check_body = |reply: &Reply| {
        let has_the_key = reply
            .rows("/trustedPublicKeys")
            .contains(reply.at("/publicKey"));
        cx.check(AUTHORITY_1, reply)
            .field("/backend", "sqlite")
            .keys(
                "",
                &[
                    ("publicKey", Shape::Text),
                    ("generation", Shape::Number),
                    ("rotatedAt", Shape::Number),
                ],
            )
            .field_that("/trustedPublicKeys", "a list that holds publicKey", |_| {
                has_the_key
            });
    };
    check_body(&edge.send(Endpoint::Authority).await?);
    rotate_twice(&edge).await?[1..].iter().for_each(check_body);
    Ok(())
}

async fn the_seed_file_backend_has_no_generation(cx: &Context) -> Result<()> {
    let edge = with_seed(cx.edge_without_stores())?.start().await?;
    let check_body = |reply: &Reply| {
        cx.check(AUTHORITY_2, reply)
            .field("/backend", "seed_file")
            .absent("/generation");
    };
    check_body(&edge.send(Endpoint::Authority).await?);
    rotate_twice(&edge).await?[1..].iter().for_each(check_body);

    let edge = cx.edge_without_stores().store(Store::Seed).start().await?;
    let missing = edge
        .admin(Endpoint::Authority)
        .remark("the seed file is not made yet")
        .send()
        .await?;
    check_body(&missing);
    cx.check(AUTHORITY_4, &missing)
        .field("/appliesToFutureSessionsOnly", true);
    cx.snapshot("file_not_made_yet", &missing);
    Ok(())
}

async fn the_database_comes_before_the_seed_file(cx: &Context) -> Result<()> {
    let seed_only = with_seed(cx.edge_without_stores())?.start().await?;
    let read = seed_only
        .admin(Endpoint::Authority)
        .remark("a seed file alone")
        .send()
        .await?;
    cx.check(AUTHORITY_3, &read)
        .field("/publicKey", SEED_PUBLIC_KEY);

    let database = cx.edge_without_stores().store(Store::Authority);
    let edge = database.start().await?;
    let alone = edge.set_up(Endpoint::Authority).await?;
    edge.stop().await?;
    let edge = with_seed(database)?.start().await?;
    let both = edge
        .admin(Endpoint::Authority)
        .remark("a database and a seed file")
        .send()
        .await?;
    cx.check(AUTHORITY_3, &both)
        .field("/backend", "sqlite")
        .field("/publicKey", alone.at("/publicKey"));
    Ok(())
}

/// Claims that both views of a session show these issuers, and returns the trust route's.
pub(super) async fn check_issuers(
    cx: &Context,
    id: Id,
    session: &Session,
    expected: &[Value],
) -> Result<Reply> {
    let trust = session.trust_at_rest().await?.require(200)?;
    cx.check(id, &trust).equal(
        "the issuer keys",
        trust.column("/capabilities", "issuerPublicKey"),
        expected,
    );
    let list = session.set_up(Endpoint::Sessions).await?;
    let listed = list.column(
        &format!("{}/capabilities", session.entry_in(&list)?),
        "issuerPublicKey",
    );
    cx.check(id, &list)
        .equal("the issuer keys", listed, expected);
    Ok(trust)
}

/// Returns the old session, the rotation, the new session and the old one again.
async fn rotate_between_two_sessions(edge: &Edge) -> Result<[Reply; 4]> {
    let cx = edge.cx();
    let old = edge.open_session().await?;
    old.use_tool("echo").await?;
    let before = old.trust_at_rest().await?.require(200)?;
    let old_issuers = before.column("/capabilities", "issuerPublicKey");
    ensure!(
        !old_issuers.is_empty(),
        "{} shows no capability",
        before.label
    );

    let rotate_and_open = async || {
        let rotation = edge.set_up(Endpoint::Rotate).await?;
        let new_issuers = vec![Value::from(rotation.string("/publicKey")?); old_issuers.len()];
        let new = check_issuers(cx, AUTHORITY_6, &edge.open_session().await?, &new_issuers).await?;

        for tool in ["echo", "greet"] {
            cx.check(AUTHORITY_8, &old.call(tool, serde_json::json!({})).await?)
                .tool_success();
        }
        let after = check_issuers(cx, AUTHORITY_7, &old, &old_issuers).await?;
        let any_revoked = after
            .column("/capabilities", "revoked")
            .contains(&true.into());
        cx.check(AUTHORITY_8, &after)
            .equal("whether a capability is revoked", any_revoked, false);
        anyhow::Ok([before.clone(), rotation, new, after])
    };
    let first = rotate_and_open().await?;
    // An edge might remember just one key back.
    rotate_and_open().await?;
    Ok(first)
}

async fn rotation_affects_only_future_sessions(cx: &Context) -> Result<()> {
    let replies = rotate_between_two_sessions(&cx.edge().start().await?).await?;
    let story = [
        "1_a_session_has_the_old_key",
        "2_rotate",
        "3_a_new_session_has_the_new_key",
        "4_the_first_keeps_the_old_key",
    ];
    for (name, reply) in story.iter().zip(&replies) {
        cx.snapshot(name, reply);
    }
    Ok(())
}

async fn rotating_a_seed_file_affects_only_future_sessions(cx: &Context) -> Result<()> {
    rotate_between_two_sessions(&with_seed(cx.edge_without_authority())?.start().await?)
        .await
        .map(drop)
}

/// Two edges on one authority database, which the first has made by the time the second starts.
async fn two_nodes(cx: &Context) -> Result<[Edge; 2]> {
    let first = cx.edge().start().await?;
    first.set_up(Endpoint::Authority).await?;
    let shared = first.launch().path(Store::Authority);
    Ok([
        first,
        cx.edge_without_authority()
            .flag(Store::Authority.flag(), shared)
            .start()
            .await?,
    ])
}

async fn rotation_on_one_node_is_seen_on_another(cx: &Context) -> Result<()> {
    let [a, b] = two_nodes(cx).await?;
    cx.snapshot(
        "1_node_b_has_the_first_key",
        &b.set_up(Endpoint::Authority).await?,
    );
    b.open_session().await?;

    // Reading must not be what makes a node issue under the new key, nor the other way round.
    for (round, (rotating, other, reads_first)) in [
        (&a, &b, true),
        (&b, &a, true),
        (&a, &b, false),
        (&b, &a, false),
    ]
    .into_iter()
    .enumerate()
    {
        let rotation = rotating.set_up(Endpoint::Rotate).await?;
        let key = Value::from(rotation.string("/publicKey")?);
        let opened_first = if reads_first {
            None
        } else {
            Some(other.open_session().await?)
        };
        let read = other
            .admin(Endpoint::Authority)
            .remark("on the other node")
            .send()
            .await?;
        cx.check(AUTHORITY_9, &read)
            .field("/publicKey", &key)
            .field("/generation", rotation.number("/generation")?);
        let session = match opened_first {
            Some(session) => session,
            None => other.open_session().await?,
        };
        let trust = check_issuers(cx, AUTHORITY_9, &session, &[key.clone(), key]).await?;
        if round == 0 {
            cx.snapshot("2_node_a_rotates", &rotation);
            cx.snapshot("3_node_b_reports_the_new_key", &read);
            cx.snapshot("4_node_b_issues_under_it", &trust);
        }
    }
    Ok(())
}

async fn without_a_backend_nothing_rotates(cx: &Context) -> Result<()> {
    for (launch, pinned) in [
        (cx.edge_without_stores(), true),
        (cx.edge_without_authority(), false),
    ] {
        let edge = launch.start().await?;
        let read = edge.send(Endpoint::Authority).await?;
        let rotation = edge.send(Endpoint::Rotate).await?;
        let after = edge
            .admin(Endpoint::Authority)
            .remark("after the refused rotation")
            .send()
            .await?;
        cx.check(AUTHORITY_4, &read)
            .field("/appliesToFutureSessionsOnly", true);
        cx.check(AUTHORITY_10, &read).field("/configured", false);
        cx.check(AUTHORITY_10, &rotation).status(409);
        cx.check(AUTHORITY_10, &after).field("/configured", false);
        if pinned {
            cx.snapshot("read", &read);
            cx.check(FORMAT_2, &rotation).snapshot("rotate");
        }
    }
    Ok(())
}

async fn simultaneous_rotations_each_get_a_generation(cx: &Context) -> Result<()> {
    let nodes = two_nodes(cx).await?;
    let rotations: Vec<_> = nodes
        .iter()
        .cycle()
        .take(10)
        .map(|node| node.admin(Endpoint::Rotate))
        .collect();
    let mut generations = BTreeSet::new();
    for _round in 0..25 {
        for reply in try_join_all(rotations.iter().map(|rotation| rotation.send())).await? {
            let is_own = reply.is(200)
                && reply
                    .at("/generation")
                    .as_u64()
                    .is_some_and(|number| generations.insert(number));
            // One wording for every way to lose the race, so that a baseline can name it.
            cx.check(AUTHORITY_11, &reply).that(
                "generation",
                is_own,
                "one of its own",
                "none, or that of another rotation",
            );
            if !is_own {
                return Ok(());
            }
        }
    }
    Ok(())
}
