//! AUTHORITY: reading and rotating the key that issues capabilities.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::health::check_authority_block;
use super::prelude::*;
use super::rotation::{check_still_served, issuer_of};

scenarios! {
    "authority",
    /// With `--authority-db`, read the authority, and rotate twelve times with a restart in the middle.
    /// Each reply must say `sqlite` and trust its own key. Each rotation must bring a new key and the next generation, as must the read after it.
    the_database_backend_counts_generations in LOCAL: [AUTHORITY_1, AUTHORITY_4, AUTHORITY_5, FORMAT_1],
    /// With a seed file, read the authority, and rotate twelve times with a restart in the middle.
    /// Each reply must say `seed_file` and have no generation. Each rotation must bring a new key, as must the read after it.
    /// Start an edge whose seed file is not made yet, rotate, and restart. The key must be that of the rotation.
    the_seed_file_backend_has_no_generation in LOCAL: [AUTHORITY_2, AUTHORITY_4, AUTHORITY_5, FORMAT_1],
    /// Start an edge with a database and a seed file. The authority must say `sqlite`.
    /// Rotate, put the first seed back, and restart. The key must be that of the rotation.
    /// Start an edge with the seed file alone. The key must be that of the seed.
    the_database_comes_before_the_seed_file in LOCAL: [AUTHORITY_3],
    /// Start two edges on one `--authority-db`, and rotate on one.
    /// The other must report the new key and generation, and issue a working session under it.
    /// In both directions, rotate right after a read, health, a session and a rotation on the other. It must follow, and still serve its older session.
    rotation_on_one_node_is_seen_on_another in LOCAL: [AUTHORITY_7, AUTHORITY_8, AUTHORITY_9, HEALTH_12, FORMAT_1],
    /// On an edge with no authority, the read must say `configured: false`, and a rotation must be a 409.
    /// Repeat after a session and a call, after a restart, and on an edge with no store at all.
    without_a_backend_nothing_rotates in LOCAL: [AUTHORITY_4, AUTHORITY_10, FORMAT_1, FORMAT_2],
    /// Start two edges on one `--authority-db`, and send them 25 rounds of ten rotations at once.
    /// Each must succeed, with a generation that no other got.
    simultaneous_rotations_each_get_a_generation in LOCAL (Once): [AUTHORITY_11],
    /// Read `rotatedAt`. It must lie between the launch and the read.
    /// A second later, after a session and a revocation, it must be the same, in health too and on a second edge on that database.
    /// Rotate. It must be the second of the rotation, and stay so on the other edge and after a restart.
    only_a_rotation_moves_the_time_of_the_key in LOCAL: [AUTHORITY_12],
}

/// Rotates twelve times, with a restart in the middle. `check_body` sees every reply.
async fn check_rotations(mut edge: Edge, check_body: impl Fn(&Reply)) -> Result<()> {
    let cx = &edge.cx().clone();
    let first = edge.send(Authority).await?;
    check_body(&first);
    cx.snapshot("1_read", &first);
    let mut keys = vec![first.at("/publicKey").clone()];
    let check_current = |reply: &Reply, keys: &[Value]| {
        check_body(reply);
        cx.check(AUTHORITY_4, reply)
            .field("/appliesToFutureSessionsOnly", true);
        let check = cx
            .check(AUTHORITY_5, reply)
            .field("/publicKey", keys.last());
        if let Some(generation) = first.at("/generation").as_u64() {
            check.field("/generation", generation + keys.len() as u64 - 1);
        }
    };
    check_current(&first, &keys);

    for number in 1..=12 {
        cx.step(format!("rotation {number}"));
        let rotation = edge.send(Rotate).await?;
        let is_new =
            |key: Option<&Value>| key.is_some_and(|it| it.is_string() && !keys.contains(it));
        cx.check(AUTHORITY_5, &rotation)
            .field_that("/publicKey", "a key not used before", is_new);
        keys.push(rotation.at("/publicKey").clone());
        let read = edge.send(Authority).await?;
        check_current(&rotation, &keys);
        check_current(&read, &keys);
        match number {
            1 => {
                cx.snapshot("2_rotate", &rotation);
                cx.snapshot("3_read_again", &read);
            }
            6 if !cx.is_brief() => {
                cx.step(format!("rotation {number}, then a restart"));
                edge = edge.restart().await?;
                check_current(&edge.send(Authority).await?, &keys);
            }
            _ => {}
        }
        cx.name_key(rotation.at("/publicKey"));
    }
    cx.snapshot("4_after_twelve_rotations", &edge.send(Authority).await?);
    Ok(())
}

async fn the_database_backend_counts_generations(cx: &Context) -> Result<()> {
    let keys = [
        ("publicKey", Shape::Text),
        ("generation", Shape::Number),
        ("rotatedAt", Shape::Number),
    ];
    let check_body = |reply: &Reply| {
        let has_the_key = reply
            .rows("/trustedPublicKeys")
            .contains(reply.at("/publicKey"));
        cx.check(AUTHORITY_1, reply)
            .field("/backend", "sqlite")
            .keys("", &keys)
            .field_that("/trustedPublicKeys", "a list that holds publicKey", |_| {
                has_the_key
            });
    };
    check_rotations(cx.edge().start().await?, check_body).await
}

async fn the_seed_file_backend_has_no_generation(cx: &Context) -> Result<()> {
    let check_body = |reply: &Reply| {
        cx.check(AUTHORITY_2, reply)
            .field("/backend", "seed_file")
            .absent("/generation");
    };
    let edge = with_seed(cx.edge_without_authority())?.start().await?;
    check_rotations(edge, check_body).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("the seed file is not made yet");
    let edge = cx
        .edge_without_authority()
        .store(Store::Seed)
        .start()
        .await?;
    let missing = edge.send(Authority).await?;
    check_body(&missing);
    cx.check(AUTHORITY_4, &missing)
        .field("/appliesToFutureSessionsOnly", true);
    cx.snapshot("file_not_made_yet", &missing);

    cx.step("a rotation makes the seed file");
    let rotation = edge.send(Rotate).await?;
    cx.check(AUTHORITY_5, &rotation)
        .shape("/publicKey", Shape::Text);
    let read = edge.restart().await?.send(Authority).await?;
    cx.check(AUTHORITY_5, &read)
        .field("/publicKey", rotation.at("/publicKey"));
    Ok(())
}

async fn the_database_comes_before_the_seed_file(cx: &Context) -> Result<()> {
    cx.step("a new database and a seed file");
    let edge = with_seed(cx.edge())?.start().await?;
    cx.check(AUTHORITY_3, &edge.send(Authority).await?)
        .field("/backend", "sqlite");

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("a used database and a seed file");
    let rotation = edge.set_up(Rotate).await?;
    edge.stop().await?;
    let edge = with_seed(edge.launch())?.start().await?;
    cx.check(AUTHORITY_3, &edge.send(Authority).await?)
        .field("/backend", "sqlite")
        .field("/publicKey", rotation.at("/publicKey"));

    cx.step("a seed file alone");
    let edge = with_seed(cx.edge_without_authority())?.start().await?;
    cx.check(AUTHORITY_3, &edge.send(Authority).await?)
        .field("/publicKey", SEED_PUBLIC_KEY);
    Ok(())
}

/// Claims that both views of a session show two capabilities from this issuer.
pub(super) async fn check_issuer(id: Id, session: &Session, key: &Value) -> Result<()> {
    for view in session.views().await? {
        let issuers = view.column("/capabilities", "issuerPublicKey");
        let check = session.cx().check(id, &view).status(200);
        check.equal("the issuer keys", issuers, [key, key]);
    }
    Ok(())
}

/// Two edges on one authority database, which the first has made by the time the second starts.
async fn two_nodes(cx: &Context) -> Result<[Edge; 2]> {
    let first = cx.edge().start().await?;
    first.set_up(Authority).await?;
    let second = node_beside(&first).await?;
    Ok([first, second])
}

async fn node_beside(first: &Edge) -> Result<Edge> {
    let shared = first.launch().path(Store::Authority);
    let second = first.cx().edge().flag(Store::Authority.flag(), shared);
    Ok(second.start().await?)
}

async fn rotation_on_one_node_is_seen_on_another(cx: &Context) -> Result<()> {
    let [a, b] = two_nodes(cx).await?;
    let check_reports = async |node: &Edge, rotation: &Reply| {
        let read = node.send(Authority).await?;
        cx.check(AUTHORITY_9, &read)
            .field("/publicKey", rotation.at("/publicKey"))
            .field("/generation", rotation.number("/generation")?);
        anyhow::Ok(read)
    };
    let check_issues = async |node: &Edge, rotation: &Reply| {
        let session = node.open_session().await?;
        check_issuer(AUTHORITY_9, &session, rotation.at("/publicKey")).await?;
        anyhow::Ok(session)
    };
    cx.snapshot("1_node_b_has_the_first_key", &b.set_up(Authority).await?);
    b.open_session().await?;

    cx.step("on the other node");
    let rotation = a.set_up(Rotate).await?;
    cx.snapshot("2_node_a_rotates", &rotation);
    cx.snapshot(
        "3_node_b_reports_the_new_key",
        &check_reports(&b, &rotation).await?,
    );
    let session = check_issues(&b, &rotation).await?;
    cx.snapshot("4_node_b_issues_under_it", &session.trust_at_rest().await?);
    cx.check(AUTHORITY_9, &session.echo("hi").await?)
        .tool_success();

    // Each use of the key comes right before a rotation, and first after it: an edge might keep
    // what it found, and no other use may be what brings it up to date.
    for (rotating, other) in [(&b, &a), (&a, &b)] {
        other.set_up(Authority).await?;
        check_reports(other, &rotating.set_up(Rotate).await?).await?;

        other.set_up(Health).await?;
        rotating.set_up(Rotate).await?;
        check_authority_block(other).await?;

        let older = other.open_session().await?;
        older.use_tool("echo").await?;
        let key = issuer_of(&older).await?;
        let session = check_issues(other, &rotating.set_up(Rotate).await?).await?;
        cx.check(AUTHORITY_9, &session.echo("hi").await?)
            .tool_success();
        check_still_served(&older, &key).await?;

        other.set_up(Rotate).await?;
        let generation = rotating.set_up(Rotate).await?.number("/generation")?;
        cx.check(AUTHORITY_9, &other.send(Rotate).await?)
            .field("/generation", generation + 1);
    }
    Ok(())
}

async fn without_a_backend_nothing_rotates(cx: &Context) -> Result<()> {
    let check = async |edge: &Edge| {
        let (read, rotation) = (edge.send(Authority).await?, edge.send(Rotate).await?);
        cx.check(AUTHORITY_4, &read)
            .field("/appliesToFutureSessionsOnly", true);
        cx.check(AUTHORITY_10, &read).field("/configured", false);
        cx.check(AUTHORITY_10, &rotation).status(409);
        cx.check(AUTHORITY_10, &edge.send(Authority).await?)
            .field("/configured", false);
        anyhow::Ok((read, rotation))
    };
    cx.step("beside other stores");
    let edge = cx.edge_without_authority().start().await?;
    let (read, rotation) = check(&edge).await?;
    cx.snapshot("read", &read);
    cx.check(FORMAT_2, &rotation).snapshot("rotate");
    cx.step("once a session has got capabilities");
    edge.open_session().await?.use_tool("echo").await?;
    check(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check(&edge.restart().await?).await?;
    cx.step("with no store");
    check(&cx.edge_without_stores().start().await?)
        .await
        .map(drop)
}

async fn simultaneous_rotations_each_get_a_generation(cx: &Context) -> Result<()> {
    let nodes = two_nodes(cx).await?;
    let ten = nodes.iter().cycle().take(10);
    let rotations: Vec<_> = ten.map(|node| node.admin(Rotate)).collect();
    let mut generations = BTreeSet::new();
    for _round in 0..25 {
        for reply in try_join_all(rotations.iter().map(Request::send)).await? {
            let generation = reply.at("/generation").as_u64();
            let is_own = reply.is(200) && generation.is_some_and(|it| generations.insert(it));
            // The values stand in the expectation: a baseline names the rest, which must not vary.
            let expected = match generation.filter(|_| reply.is(200)) {
                Some(taken) => format!("one of its own, not {taken} again"),
                None => format!("one of its own, not {}", reply.summary()),
            };
            let lost = "none, or that of another rotation";
            cx.check(AUTHORITY_11, &reply)
                .that("generation", is_own, &expected, lost);
            if !is_own {
                return Ok(());
            }
        }
    }
    Ok(())
}

async fn only_a_rotation_moves_the_time_of_the_key(cx: &Context) -> Result<()> {
    let check_time = async |edge: &Edge, time: u64| {
        cx.check(AUTHORITY_12, &edge.send(Authority).await?)
            .field("/rotatedAt", time);
        cx.check(AUTHORITY_12, &edge.send(Health).await?)
            .field("/authority/rotatedAt", time);
        anyhow::Ok(())
    };
    let launched = now_millis();
    let edge = cx.edge().start().await?;
    let first = edge.set_up(Authority).await?;
    let making = seconds_between(launched, first.received_at);
    cx.check(AUTHORITY_12, &first)
        .time("/rotatedAt", "the second of the key's making", making);
    let made = first.number("/rotatedAt")?;

    cx.step("a second later, after a session and a revocation");
    let_pass(OVER_A_SECOND).await;
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    session.set_up(RevokeTrust).await?;
    check_time(&edge, made).await?;
    let mut other_node = None;
    if !cx.is_brief() {
        cx.step("on a node that starts a second later");
        check_time(other_node.insert(node_beside(&edge).await?), made).await?;
    }

    cx.step("after a rotation");
    let rotation = edge.set_up(Rotate).await?;
    let now = (made + 1).max(*seconds_of(&rotation).start())..=*seconds_of(&rotation).end();
    cx.check(AUTHORITY_12, &rotation)
        .time("/rotatedAt", "the second of the rotation", now);
    let rotated = rotation.number("/rotatedAt")?;
    check_time(&edge, rotated).await?;

    let Some(other_node) = other_node else {
        return Ok(());
    };
    cx.step("a second after the rotation, on another node and after a restart");
    let_pass(OVER_A_SECOND).await;
    check_time(&other_node, rotated).await?;
    check_time(&edge.restart().await?, rotated).await
}
