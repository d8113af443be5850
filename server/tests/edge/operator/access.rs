//! The admin socket, the read token, and the warnings about both.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{ADMIN_TOKEN, MCP_TOKEN, Session, Setup, assert_contains, chio, outcome};

const READ_TOKEN: &str = "read-token-of-the-tests";
const SHARED: &str = "an MCP token opens the admin routes too";
const EXPOSED: &str = "which is not loopback";

/// The fourteen standard operations and the additions.
fn routes(session: &Session) -> Vec<(Method, String)> {
    let reads = "health authority receipts/tools receipts/children budgets revocations sessions \
        sessions/ID/trust metrics ext/blocks ext/drain ext/receipts/tools ext/receipts/children \
        ext/chains";
    let writes = "authority revocations sessions/ID/trust sessions/ID/drain sessions/ID/shutdown \
        ext/blocks ext/unblock ext/drain ext/undrain";
    let reads = reads.split(' ').map(|path| (Method::GET, path));
    let routes = reads.chain(writes.split(' ').map(|path| (Method::POST, path)));
    let full = |path: &str| format!("/admin/{}", path.replace("ID", &session.id));
    routes.map(|(method, path)| (method, full(path))).collect()
}

fn body_for_any_write() -> Value {
    json!({"capability_id": "cap-1", "principal": "static-bearer:someone"})
}

#[tokio::test]
async fn admin_listen_moves_every_admin_route_and_nothing_else() {
    let setup = Setup::new().flag("--admin-listen", "127.0.0.1:0");
    let edge = setup.start().await;
    let session = edge.open().await;
    for (method, path) in routes(&session) {
        let beside_mcp = edge
            .http
            .request(method.clone(), format!("{}{path}", edge.url));
        let refused = outcome(beside_mcp.bearer_auth(ADMIN_TOKEN)).await;
        assert_eq!(refused, (404, String::new()), "{method} {path}");
        let moved = edge
            .admin(method.clone(), &path)
            .json(&body_for_any_write());
        assert_eq!(outcome(moved).await.0, 200, "{method} {path}");
    }
    assert_eq!(outcome(edge.admin(Method::POST, "/mcp")).await.0, 404);
    edge.signal(Signal::TERM);
    assert!(edge.exited().await.0.success());
}

#[tokio::test]
async fn a_taken_admin_address_stops_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let refusal = Setup::new().flag("--admin-listen", address).refusal();
    assert_contains(&refusal, &format!("cannot listen on {address}"));
}

#[tokio::test]
async fn the_read_token_opens_every_get_and_nothing_else() {
    let setup = Setup::new().variable("CHIO_ADMIN_READ_TOKEN", READ_TOKEN);
    let edge = setup.start().await;
    let session = edge.open().await;
    for (method, path) in routes(&session) {
        let with = |token| {
            let request = edge
                .http
                .request(method.clone(), format!("{}{path}", edge.url));
            outcome(request.bearer_auth(token).json(&body_for_any_write()))
        };
        assert_eq!(with(MCP_TOKEN).await.0, 401, "{method} {path}");
        let (status, body) = with(READ_TOKEN).await;
        if method == Method::GET {
            assert_eq!(status, 200, "{path}");
        } else {
            let refusal = "the admin read token cannot write; use the admin token";
            assert_eq!((status, body.as_str()), (403, refusal), "{path}");
        }
    }
    assert_eq!(edge.state_of(&session).await, "ready");
    assert_eq!(edge.get("/admin/revocations").await["count"], 0);
    assert_eq!(edge.get("/admin/authority").await["generation"], 1);
    assert_eq!(edge.get("/admin/ext/blocks").await["blocks"], json!([]));
    let reader = Session::unopened(&edge, READ_TOKEN);
    assert_eq!(reader.knock().await.0, 401);
}

#[test]
fn the_read_token_needs_an_admin_token_of_its_own_and_differs_from_all() {
    let reading = |token| Setup::new().flag("--admin-read-token", token);
    let (needs, differs) = ("requires an --admin-token", "must differ");
    for (setup, cause) in [
        (reading(READ_TOKEN).without("--admin-token"), needs),
        (reading(READ_TOKEN).flag("--admin-token", MCP_TOKEN), needs),
        (reading(ADMIN_TOKEN), differs),
        (reading(MCP_TOKEN), differs),
        (reading(""), "must be non-empty"),
    ] {
        let refusal = setup.refusal();
        assert_contains(&refusal, &format!("--admin-read-token {cause}"));
        assert!(!refusal.contains("-of-the-tests"), "{refusal}");
    }
}

#[tokio::test]
async fn the_read_token_reaches_no_child_no_log_and_no_help() {
    let edge = Setup::new()
        .variable("CHIO_ADMIN_READ_TOKEN", READ_TOKEN)
        .variable("A_COPY", READ_TOKEN)
        .variable("HARMLESS", "passed-on")
        .variable("CHIO_LOG", "debug")
        .start()
        .await;
    edge.open().await;
    let children = edge.children();
    let environment = children.file(children.pids()[0], "env").unwrap();
    assert_contains(&environment, "passed-on");
    let mut help = chio();
    help.args(["mcp", "serve-http", "--help"]);
    let help = help.env("CHIO_ADMIN_READ_TOKEN", READ_TOKEN).output();
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    assert_contains(&help, "CHIO_ADMIN_READ_TOKEN");
    for text in [environment, help, edge.log()] {
        assert!(!text.contains(READ_TOKEN), "{text}");
    }
}

#[tokio::test]
async fn a_start_warns_of_a_shared_token_and_of_an_exposed_socket() {
    let public = || Setup::new().flag("--listen", "0.0.0.0:0");
    for (setup, expected) in [
        (Setup::new(), None),
        (Setup::new().without("--admin-token"), Some(SHARED)),
        (Setup::new().flag("--admin-token", MCP_TOKEN), Some(SHARED)),
        (public(), Some(EXPOSED)),
        (public().flag("--admin-listen", "127.0.0.1:0"), None),
        (
            Setup::new().flag("--admin-listen", "0.0.0.0:0"),
            Some(EXPOSED),
        ),
    ] {
        let log = setup.start().await.log();
        for warning in [SHARED, EXPOSED] {
            assert_eq!(log.contains(warning), expected == Some(warning), "{log}");
        }
    }
}

#[tokio::test]
async fn a_reload_that_makes_the_admin_token_an_mcp_token_warns() {
    let setup = Setup::new().flag("--auth-tokens-file", "tokens");
    setup.write("tokens", "alice alice-token-of-the-tests");
    let edge = setup.start().await;
    assert!(!edge.log().contains(SHARED));
    edge.setup.write("tokens", format!("alice {ADMIN_TOKEN}"));
    edge.signal(Signal::HUP);
    edge.wait_for_log(SHARED).await;
}
