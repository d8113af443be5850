//! HEALTH: the edge's report of its own configuration.

use super::prelude::*;

scenarios! {
    "health",
    /// Read health on an edge with every store, and on one with none.
    /// It must have its nine keys, the server's id as its name, no shared owner, and an admin token.
    a_fresh_edge_reports_its_defaults in OWN_STORES (Once): [HEALTH_1, HEALTH_2, HEALTH_7, FORMAT_1],
    /// Read health on a fresh edge, and after calls, a revocation and a rotation, with an idle, a streaming, a busy and a draining session.
    /// Each time, its server block and its stores must be as the flags say. Restart, and read it again.
    use_and_a_restart_change_no_configuration in EVERY_MODE: [HEALTH_1, HEALTH_2, HEALTH_3, HEALTH_4, HEALTH_7],
    /// Start edges with both tokens and an unused issuer, with `--auth-token` alone, and with each token in its variable.
    /// Health must say `static_bearer`, and that there is an admin token.
    a_static_token_is_reported in STATIC: [HEALTH_7, HEALTH_8],
    /// Start an edge with a name and a version. Health must show both.
    /// Restart with only another id. Health must show that as the id and the name.
    the_server_block_follows_its_flags in EVERY_MODE (Once): [HEALTH_2],
    /// Open a session on a shared child. Health must say that the child is shared, and have its stats.
    /// End the session and use another. The stats must still be there.
    a_shared_owner_reports_its_stats in SHARED (Once): [HEALTH_2, FORMAT_1],
    /// Start an edge with `--session-db` and `--receipt-db`. Health must show every store but the authority's.
    /// With admission off, start edges with six sets of store flags. Health must show just the stores of each set.
    each_store_flag_shows in PLAIN: [HEALTH_3, HEALTH_4],
    /// Overwrite the receipt file of a running edge with junk.
    /// The stores in health must read as before, and again after the receipts were asked for.
    a_broken_receipt_file_does_not_show in LOCAL: [HEALTH_5],
    /// Overwrite the seed file of a running edge with junk. Health must be a 500, and a 200 once the seed is back.
    /// Repeat after a session and a rotation, with junk that is as long as a seed, and with hex that is too short.
    a_broken_authority_fails_the_whole_route in LOCAL: [HEALTH_6],
    /// Send a refused `initialize`, and then a sound one. Health must count no session, and then one.
    /// End an idle, a streaming, a busy and a draining session, by `DELETE` and by a shutdown. Each must move to the terminal count, once.
    sessions_are_counted in EVERY_MODE (EachChild): [HEALTH_9],
    /// Let four sessions end: deleted, shut down, drained and idled out.
    /// Health must count four terminal sessions and no active one, and again after a restart.
    every_way_to_end_is_counted in EVERY_MODE (Once): [HEALTH_9],
    /// Read health and then the authority route: at first, after a session, after each of three rotations, and after a restart.
    /// Each time, the `authority` of health must be what the route returns.
    the_authority_block_is_the_authority_route in EVERY_MODE: [HEALTH_12],
    /// With a seed file, compare the `authority` of health with the authority route through three rotations and a restart.
    /// Compare them with no backend too, and with a database beside a seed file. They must always agree.
    the_authority_block_follows_every_backend in OWN_STORES (Once): [HEALTH_12],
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
        if cx.is_brief() {
            break;
        }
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

    if cx.is_brief() {
        return Ok(());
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
        (
            "both tokens, an issuer and a scope",
            unused_flags,
            cx.admin_token(),
        ),
        ("--auth-token alone", alone(), cx.mcp_token()),
        ("CHIO_AUTH_TOKEN alone", variable, cx.mcp_token()),
        ("CHIO_ADMIN_TOKEN", admin_variable, cx.admin_token()),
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
        if cx.is_brief() {
            break;
        }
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

    if cx.is_brief() {
        return Ok(());
    }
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
    cx.step("--session-db --receipt-db");
    let edge = cx.edge_without_authority().start().await?;
    let health = edge.set_up(Health).await?;
    for (store, id, key) in STORES {
        let is_configured = !matches!(store, Store::Authority | Store::Seed);
        cx.check(id, &health)
            .field(&format!("/stores/{key}"), is_configured);
    }

    if cx.is_brief() {
        return Ok(());
    }
    // Of any two flags, each is given without the other in one of these sets.
    for given in [
        &[Store::Authority, Store::Seed][..],
        &[Store::Seed, Store::Budgets],
        &[Store::Authority, Store::Revocations],
        &[Store::Receipts, Store::Revocations, Store::Budgets],
        &[Store::Receipts],
        &[Store::Sessions],
    ] {
        let flags: Vec<_> = given.iter().map(|store| store.flag()).collect();
        cx.step(format!("admission off, store flags: [{}]", flags.join(" ")));
        let edge = with_stores(cx.edge_without_stores(), given).start().await?;
        let health = edge.set_up(Health).await?;
        for (store, id, key) in STORES {
            // What `--session-db` holds with admission off is left open.
            if id == HEALTH_3 || !given.contains(&Store::Sessions) {
                cx.check(id, &health)
                    .field(&format!("/stores/{key}"), given.contains(&store));
            }
        }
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
    let ended = ended_sessions(cx).await?;
    check_health_counts(ended[0].1.edge(), 0, ended.len()).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let ended = after_a_restart(&ended).await?;
    check_health_counts(ended[0].1.edge(), 0, ended.len()).await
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

async fn check_block_through_rotations(edge: &Edge) -> Result<()> {
    edge.set_up(Authority).await?;
    check_authority_block(edge).await?;
    edge.open_session().await?;
    check_authority_block(edge).await?;
    for _ in 0..3 {
        edge.send(Rotate).await?;
        check_authority_block(edge).await?;
    }
    Ok(())
}

async fn the_authority_block_is_the_authority_route(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    check_block_through_rotations(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check_authority_block(&edge.restart().await?).await
}

async fn the_authority_block_follows_every_backend(cx: &Context) -> Result<()> {
    cx.step("--authority-seed-file");
    let edge = cx
        .edge_without_authority()
        .store(Store::Seed)
        .start()
        .await?;
    check_block_through_rotations(&edge).await?;

    if cx.is_brief() {
        return Ok(());
    }
    check_authority_block(&edge.restart().await?).await?;
    cx.step("no backend");
    check_block_through_rotations(&cx.edge_without_stores().start().await?).await?;
    cx.step("a database and a seed file");
    let edge = with_seed(cx.edge())?.start().await?;
    edge.set_up(Authority).await?;
    check_authority_block(&edge).await
}
