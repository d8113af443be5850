//! HEALTH: the edge's report of its own configuration.

use super::prelude::*;

scenarios! {
    "health",
    a_fresh_edge_reports_its_defaults in OWN_STORES: [HEALTH_1, HEALTH_2, HEALTH_7, FORMAT_1],
    use_and_a_restart_change_no_configuration in EVERY_MODE: [HEALTH_1, HEALTH_2, HEALTH_3, HEALTH_4, HEALTH_7],
    a_static_token_is_reported in STATIC: [HEALTH_7, HEALTH_8],
    the_server_block_follows_its_flags in EVERY_MODE: [HEALTH_2],
    a_shared_owner_reports_its_stats in SHARED: [HEALTH_2, FORMAT_1],
    each_store_flag_shows in PLAIN: [HEALTH_3, HEALTH_4],
    a_broken_receipt_file_does_not_show in LOCAL: [HEALTH_5],
    a_broken_authority_fails_the_whole_route in LOCAL: [HEALTH_6],
    sessions_are_counted in EVERY_MODE: [HEALTH_9],
    every_way_to_end_is_counted in EVERY_MODE: [HEALTH_9],
    the_authority_block_is_the_authority_route in EVERY_MODE: [HEALTH_12],
    the_authority_block_follows_every_backend in OWN_STORES: [HEALTH_12],
}

/// Each store with the requirement that covers its key in `stores`.
const STORES: [(Store, Id, &str); 6] = [
    (Store::Receipts, HEALTH_3, "receiptsConfigured"),
    (Store::Authority, HEALTH_3, "authorityDbConfigured"),
    (Store::Seed, HEALTH_3, "authoritySeedConfigured"),
    (Store::Sessions, HEALTH_3, "sessionTombstonesConfigured"),
    (Store::Revocations, HEALTH_4, "revocationsConfigured"),
    (Store::Budgets, HEALTH_4, "budgetsConfigured"),
];

fn check_defaults(cx: &Context, health: &Reply) {
    let blocks = [
        "server",
        "auth",
        "controlPlane",
        "stores",
        "sessions",
        "authority",
        "federation",
        "oauth",
    ];
    cx.check(HEALTH_1, health)
        .field("/ok", true)
        .keys("", &blocks.map(|key| (key, Shape::Object)));
    let is_shared = cx.mode().child == Child::Shared;
    let check = cx
        .check(HEALTH_2, health)
        .field("/server/serverId", SERVER_ID)
        .field("/server/serverName", SERVER_ID)
        .shape("/server/serverVersion", Shape::Text)
        .field("/server/sharedHostedOwner", is_shared);
    if !is_shared {
        check.field("/server/sharedHostedOwnerStats", Value::Null);
    }
    cx.check(HEALTH_7, health)
        .field("/auth/adminTokenConfigured", true);
}

async fn a_fresh_edge_reports_its_defaults(cx: &Context) -> Result<()> {
    for (name, launch) in [
        ("every_store", cx.edge()),
        ("no_store", cx.edge_without_stores()),
    ] {
        let request = launch.start().await?.admin(Health);
        let health = request.remark(name.replace('_', " ")).send().await?;
        check_defaults(cx, &health);
        cx.snapshot(name, &health);
    }
    Ok(())
}

async fn use_and_a_restart_change_no_configuration(cx: &Context) -> Result<()> {
    let check = async |edge: &Edge| {
        let health = edge.send(Health).await?;
        check_defaults(cx, &health);
        for (store, id, key) in STORES {
            // In every mode, something holds the revocations and the budgets.
            let is_given = id == HEALTH_4 || edge.launch().value_of(store.flag()).is_some();
            cx.check(id, &health)
                .field(&format!("/stores/{key}"), is_given);
        }
        anyhow::Ok(())
    };
    let edge = start_with_endless_grace(cx).await?;
    check(&edge).await?;

    let revoked = edge.open_session().await?;
    revoked.use_tool("sample").await?;
    revoked.set_up(RevokeTrust).await?;
    revoked.echo(REFUSED).await?;
    edge.set_up(Rotate).await?;
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        check(&edge).await?;
        held.release().await?;
    }

    cx.step("after a restart");
    check(&edge.restart().await?).await
}

async fn a_static_token_is_reported(cx: &Context) -> Result<()> {
    let alone = || cx.edge().without("--admin-token");
    let variable = alone()
        .without("--auth-token")
        .env("CHIO_AUTH_TOKEN", cx.mcp_token());
    let unused_flags = cx
        .edge()
        .flag("--auth-jwt-issuer", "https://issuer.example")
        .flag("--auth-scope", "mcp:invoke");
    let admin_variable = alone().env("CHIO_ADMIN_TOKEN", cx.admin_token());
    for (label, launch, token) in [
        ("both tokens", cx.edge(), cx.admin_token()),
        ("--auth-token alone", alone(), cx.mcp_token()),
        ("CHIO_AUTH_TOKEN alone", variable, cx.mcp_token()),
        ("CHIO_ADMIN_TOKEN", admin_variable, cx.admin_token()),
        (
            "an issuer and a scope beside the token",
            unused_flags,
            cx.admin_token(),
        ),
    ] {
        cx.step(label);
        let health = launch
            .start()
            .await?
            .admin(Health)
            .bearer(token)
            .set_up()
            .await?;
        cx.check(HEALTH_7, &health)
            .field("/auth/adminTokenConfigured", true);
        cx.check(HEALTH_8, &health)
            .field("/auth/mode", "static_bearer");
    }
    Ok(())
}

async fn the_server_block_follows_its_flags(cx: &Context) -> Result<()> {
    cx.step("with a name and a version");
    let launch = cx.edge();
    let named = launch.clone().flag("--server-name", "A Name");
    let edge = named.flag("--server-version", "9.8.7").start().await?;
    cx.check(HEALTH_2, &edge.send(Health).await?)
        .field("/server/serverId", SERVER_ID)
        .field("/server/serverName", "A Name")
        .field("/server/serverVersion", "9.8.7");

    cx.step("restarted with only --server-id another-id");
    edge.stop().await?;
    let edge = launch.flag("--server-id", "another-id").start().await?;
    cx.check(HEALTH_2, &edge.send(Health).await?)
        .field("/server/serverId", "another-id")
        .field("/server/serverName", "another-id");
    Ok(())
}

async fn a_shared_owner_reports_its_stats(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let check_stats = async || {
        let health = edge.send(Health).await?;
        cx.check(HEALTH_2, &health)
            .field("/server/sharedHostedOwner", true)
            .shape("/server/sharedHostedOwnerStats", Shape::Object);
        anyhow::Ok(health)
    };
    cx.step("one session");
    let session = edge.open_session().await?;
    cx.snapshot("health", &check_stats().await?);
    cx.snapshot("trust", &session.trust_at_rest().await?);

    cx.step("a second session, once the first has ended");
    session.set_up(Shutdown).await?;
    edge.open_session().await?.use_tool("echo").await?;
    check_stats().await.map(drop)
}

async fn each_store_flag_shows(cx: &Context) -> Result<()> {
    let mut sets = vec![
        vec![],
        vec![Store::Authority, Store::Seed],
        vec![Store::Revocations, Store::Budgets],
    ];
    sets.extend(STORES.map(|(store, ..)| vec![store]));
    for given in sets {
        let flags: Vec<_> = given.iter().map(|store| store.flag()).collect();
        cx.step(format!("admission off, store flags: [{}]", flags.join(" ")));
        let edge = with_stores(cx.edge_without_stores(), &given)
            .start()
            .await?;
        let health = edge.set_up(Health).await?;
        for (store, id, key) in STORES {
            // What `--session-db` holds with admission off is left open.
            if id == HEALTH_3 || !given.contains(&Store::Sessions) {
                cx.check(id, &health)
                    .field(&format!("/stores/{key}"), given.contains(&store));
            }
        }
    }

    cx.step("--session-db --receipt-db");
    let edge = cx.edge_without_authority().start().await?;
    let health = edge.set_up(Health).await?;
    for (store, id, key) in STORES {
        let is_configured = !matches!(store, Store::Authority | Store::Seed);
        cx.check(id, &health)
            .field(&format!("/stores/{key}"), is_configured);
    }
    Ok(())
}

fn overwrite_with_junk(edge: &Edge, store: Store) -> Result<()> {
    let launch = edge.launch();
    launch.write(launch.path(store), &"junk ".repeat(1000))?;
    Ok(())
}

async fn a_broken_receipt_file_does_not_show(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let before = edge.set_up(Health).await?;
    overwrite_with_junk(&edge, Store::Receipts)?;
    for label in ["junk in the receipt file", "and a read of it"] {
        cx.step(label);
        let after = edge.send(Health).await?;
        for (.., key) in STORES {
            let pointer = format!("/stores/{key}");
            cx.check(HEALTH_5, &after)
                .field(&pointer, before.at(&pointer));
        }
        edge.send(ToolReceipts).await?;
    }
    Ok(())
}

async fn a_broken_authority_fails_the_whole_route(cx: &Context) -> Result<()> {
    let edge = with_seed(cx.edge_without_authority())?.start().await?;
    edge.set_up(Health).await?;
    cx.step("junk in the seed file");
    overwrite_with_junk(&edge, Store::Seed)?;
    cx.check(HEALTH_6, &edge.send(Health).await?)
        .status(500)
        .snapshot_status("refusal");
    cx.check(HEALTH_6, &edge.send(Health).await?).status(500);

    cx.step("the seed file is put back");
    with_seed(edge.launch())?;
    cx.check(HEALTH_6, &edge.send(Health).await?).status(200);

    cx.step("junk in the seed file, after a session and a rotation");
    edge.open_session().await?;
    edge.set_up(Rotate).await?;
    overwrite_with_junk(&edge, Store::Seed)?;
    cx.check(HEALTH_6, &edge.send(Health).await?).status(500);

    for (label, junk) in [
        ("as long as a seed", "z".repeat(64)),
        ("in hex, and too short", "abcd".to_owned()),
    ] {
        with_seed(edge.launch())?;
        edge.set_up(Health).await?;
        cx.step(format!("junk that is {label}"));
        edge.launch()
            .write(edge.launch().path(Store::Seed), &format!("{junk}\n"))?;
        cx.check(HEALTH_6, &edge.send(Health).await?).status(500);
    }
    Ok(())
}

async fn check_health_counts(edge: &Edge, active: usize, terminal: usize) -> Result<()> {
    edge.cx()
        .check(HEALTH_9, &edge.send(Health).await?)
        .field("/sessions/activeCount", active)
        .field("/sessions/terminalCount", terminal);
    Ok(())
}

async fn sessions_are_counted(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    cx.step("after a refused initialize");
    edge.mcp_client()
        .with_token("wrong")
        .send_initialize()
        .await?;
    check_health_counts(&edge, 0, 0).await?;

    cx.step("a session that has sent only initialize");
    edge.mcp_client().initialize().await?;
    check_health_counts(&edge, 1, 0).await?;

    let mut ended = 0;
    for situation in Situation::ALL {
        for ending in Ending::AT_ONCE {
            let held = situation.open(&edge).await?;
            held.session.set_up(RevokeTrust).await?;
            check_health_counts(&edge, 2, ended).await?;
            ending.end(&held.session).await?;
            ended += 1;
            check_health_counts(&edge, 1, ended).await?;
            // A session ends only once.
            held.session.set_up(Shutdown).await?;
            held.release().await?;
            check_health_counts(&edge, 1, ended).await?;
        }
    }
    Ok(())
}

async fn every_way_to_end_is_counted(cx: &Context) -> Result<()> {
    let check = async |ended: &[(Ending, Session)]| {
        for (ending, session) in ended {
            let on_its_edge = if *ending == Ending::IdleExpiry { 1 } else { 3 };
            check_health_counts(session.edge(), 0, on_its_edge).await?;
        }
        anyhow::Ok(())
    };
    let ended = ended_sessions(cx).await?;
    check(&ended).await?;
    cx.step("after a restart");
    check(&after_a_restart(&ended).await?).await
}

/// Health is read first, since a read of the route might bring it up to date.
pub(super) async fn check_authority_block(edge: &Edge) -> Result<()> {
    let (health, route) = (edge.send(Health).await?, edge.set_up(Authority).await?);
    let block = health.part("/authority");
    let mut check = edge.cx().check(HEALTH_12, &block).shape("", Shape::Object);
    for key in [
        "/configured",
        "/backend",
        "/publicKey",
        "/generation",
        "/rotatedAt",
        "/materialized",
        "/rotated",
        "/appliesToFutureSessionsOnly",
    ] {
        check = match route.json.pointer(key) {
            Some(value) => check.field(key, value),
            None => check.absent(key),
        };
    }
    let keys = |reply: &Reply| {
        let keys = reply.at("/trustedPublicKeys").as_array();
        keys.map(|keys| sorted(keys.clone()))
    };
    check.equal("trustedPublicKeys", keys(&block), keys(&route));
    Ok(())
}

async fn check_block_through_rotations(launch: Launch) -> Result<()> {
    let edge = launch.start().await?;
    edge.set_up(Authority).await?;
    check_authority_block(&edge).await?;
    edge.open_session().await?;
    check_authority_block(&edge).await?;
    for _ in 0..3 {
        edge.send(Rotate).await?;
        check_authority_block(&edge).await?;
    }
    check_authority_block(&edge.restart().await?).await
}

async fn the_authority_block_is_the_authority_route(cx: &Context) -> Result<()> {
    check_block_through_rotations(cx.edge()).await
}

async fn the_authority_block_follows_every_backend(cx: &Context) -> Result<()> {
    cx.step("--authority-seed-file");
    check_block_through_rotations(cx.edge_without_authority().store(Store::Seed)).await?;
    cx.step("no backend");
    check_block_through_rotations(cx.edge_without_stores()).await?;
    cx.step("a database and a seed file");
    let edge = with_seed(cx.edge())?.start().await?;
    edge.set_up(Authority).await?;
    check_authority_block(&edge).await
}
