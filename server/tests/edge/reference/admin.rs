//! The routes under `/admin/ext/`, the probes and the console.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::coverage::extension_routes;
use super::{
    ALICE, READER_TOKEN, Transcript, held_call, servers_edge, team_edge, used_session,
    wait_for_calls,
};
use crate::support::{Edge, Plane, Setup, outcome, until};

fn get(edge: &Edge, path: &str) -> RequestBuilder {
    edge.admin(Method::GET, &format!("/admin/ext/{path}"))
}

fn post(edge: &Edge, path: &str) -> RequestBuilder {
    edge.admin(Method::POST, &format!("/admin/ext/{path}"))
}

fn anonymous(edge: &Edge, method: Method, path: &str) -> RequestBuilder {
    edge.http.request(method, format!("{}{path}", edge.url))
}

/// It is valid on every route that needs a body.
fn any_body(edge: &Edge) -> Value {
    json!({"principal": ALICE, "before": 0, "server": "files", "hashes": [], "folder": edge.setup.path("copy")})
}

#[tokio::test]
async fn the_gate() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.title("Who a token is").http(get(&edge, "whoami")).await;
    let whoami = || anonymous(&edge, Method::GET, "/admin/ext/whoami");
    t.http(whoami().bearer_auth(READER_TOKEN)).await;
    t.title("A wrong token")
        .http(whoami().bearer_auth("wrong"))
        .await;
    let foreign = get(&edge, "whoami").header("origin", "https://example.test");
    t.title("A foreign origin").http(foreign).await;
    t.title("Another method").http(post(&edge, "whoami")).await;
    t.title("No such route").http(get(&edge, "absent")).await;

    let routes = extension_routes(&edge).await;
    let request = |(method, path): &(Method, String)| match *method {
        Method::POST => anonymous(&edge, Method::POST, path).json(&any_body(&edge)),
        _ => anonymous(&edge, method.clone(), path),
    };
    t.title("Each route without a token");
    for route in &routes {
        t.http(request(route)).await;
    }
    t.title("Each write with a token that only reads");
    for route in routes.iter().filter(|(method, _)| method == Method::POST) {
        t.http(request(route).bearer_auth(READER_TOKEN)).await;
    }
    t.assert_snapshot("admin_gate");
}

/// Leaves out the minutes without a call, since the place of any other among the sixty is a time.
pub(super) fn without_idle_minutes(reply: &str) -> String {
    let (head, body) = reply.split_at(reply.find('{').unwrap());
    let mut status: Value = body.parse().unwrap();
    let minutes = status["minutes"].as_array_mut().unwrap();
    let all = minutes.len();
    minutes.retain(|it| *it != json!({"at": it["at"], "allowed": 0, "cancelled": 0, "denied": 0, "errors": 0, "incomplete": 0}));
    minutes.push(json!(format!(
        "(and {} minutes without a call)",
        all - minutes.len()
    )));
    format!("{head}{status:#}")
}

#[tokio::test]
async fn status_and_probes() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.title("A fresh edge").http(get(&edge, "status")).await;
    t.http(anonymous(&edge, Method::GET, "/healthz")).await;
    t.http(anonymous(&edge, Method::GET, "/readyz")).await;

    let servers = servers_edge().start().await;
    t.mask_edge(&servers);
    // One call alone, since two could fall into different minutes.
    let session = servers.client_of("alice").on("/files").open().await;
    session.call("echo", json!({})).await;
    wait_for_calls(&servers, 0).await;
    servers.setup.write("servers.yaml", "servers: 7\n");
    servers.signal(rustix::process::Signal::HUP);
    until("the reload", async || {
        servers.get("/admin/ext/status").await["problems"] != json!([])
    })
    .await;
    t.title("Under --servers, after one call and a reload that failed");
    t.http(get(&servers, "status")).await;
    t.http_with(get(&servers, "activity"), without_idle_minutes)
        .await;
    t.assert_snapshot("admin_status");
}

#[tokio::test]
async fn drain() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    edge.client_of("alice").open().await;
    wait_for_calls(&edge, 0).await;
    t.title("With one session").http(get(&edge, "drain")).await;
    t.http(post(&edge, "drain")).await;
    t.http(anonymous(&edge, Method::GET, "/readyz")).await;
    t.title("Once more").http(post(&edge, "drain")).await;
    t.title("The end of the drain")
        .http(post(&edge, "undrain"))
        .await;
    t.assert_snapshot("admin_drain");
}

#[tokio::test]
async fn approvals() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    let session = edge.client_of("alice").open().await;
    t.title("No call waits").http(get(&edge, "approvals")).await;
    for action in ["approve", "deny"] {
        let (id, result) = held_call(&edge, &session).await;
        t.mask_approval(&id, &format!("[to-{action}]"));
        let decide = || post(&edge, &format!("approvals/{id}/{action}"));
        t.title("A call waits").http(get(&edge, "approvals")).await;
        t.title("Bodies that are refused");
        t.http(decide().json(&json!({"why": "typo"}))).await;
        t.http(decide().json(&json!({"reason": "x".repeat(1025)})))
            .await;
        t.title(&format!("The operator's {action}"));
        t.http(decide().json(&json!({"reason": "as agreed"}))).await;
        let result = format!("{:#}", result.await.unwrap());
        t.title("What the client gets").quote(&result);
        t.title("Once more").http(decide()).await;
    }
    t.title("Their receipts")
        .http(get(&edge, "receipts/tools"))
        .await;
    t.assert_snapshot("admin_approvals");
}

#[tokio::test]
async fn blocks() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    edge.client_of("alice").open().await;
    let alice = |path| post(&edge, path).json(&json!({"principal": ALICE}));
    t.title("Nobody is blocked")
        .http(get(&edge, "blocks"))
        .await;
    t.title("Who is known by a name");
    for name in [ALICE, "alice", "bob", "alcie"] {
        t.http(get(&edge, &format!("principals?name={name}"))).await;
    }
    t.title("A principal with one session")
        .http(alice("blocks"))
        .await;
    t.http(get(&edge, "blocks")).await;
    t.http(get(&edge, "restrictions")).await;
    t.title("Once more").http(alice("blocks")).await;
    t.title("The end of the block").http(alice("unblock")).await;
    t.title("Once more").http(alice("unblock")).await;
    t.title("Bad input")
        .http(get(&edge, "blocks?at=soon"))
        .await;
    for path in ["blocks", "unblock"] {
        t.http(post(&edge, path)).await;
        t.http(post(&edge, path).json(&json!({}))).await;
        t.http(post(&edge, path).json(&json!({"principal": ""})))
            .await;
        t.http(post(&edge, path).json(&json!({"principal": "alice"})))
            .await;
    }
    t.assert_snapshot("admin_blocks");
}

#[tokio::test]
async fn receipts() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.title("A fresh edge").http(get(&edge, "chains")).await;
    t.http(get(&edge, "receipts/tools")).await;
    used_session(&edge).await;
    edge.post("/admin/authority").await;
    t.title("After a call that samples, a refused call, a read and a rotation");
    for kind in ["tools", "children", "reads", "operators"] {
        t.http(get(&edge, &format!("receipts/{kind}"))).await;
    }
    t.http(get(&edge, "chains")).await;
    t.title("Filters that nothing matches");
    t.http(get(&edge, "receipts/tools?search=hello&decision=allow"))
        .await;
    t.http(get(&edge, "receipts/tools?order=oldest&after=2"))
        .await;
    t.title("Bad input");
    for query in ["order=any", "limit=-1", "since=yesterday", "decision=maybe"] {
        t.http(get(&edge, &format!("receipts/tools?{query}"))).await;
    }
    t.assert_snapshot("admin_receipts");
}

#[tokio::test]
async fn backup_and_prune() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    used_session(&edge).await;
    let back_up = |folder: Value| post(&edge, "backup").json(&json!({"folder": folder}));
    let prune = |before: Value| post(&edge, "prune").json(&json!({"before": before}));
    t.title("Nothing is old enough").http(prune(json!(1))).await;
    let copy = json!(edge.setup.path("copy"));
    t.title("A backup").http(back_up(copy.clone())).await;
    t.title("The same folder again").http(back_up(copy)).await;
    t.title("Bad input").http(back_up(json!("copy"))).await;
    t.http(back_up(json!(7))).await;
    t.http(prune(json!("90d"))).await;
    t.title("Everything is old enough")
        .http(prune(json!(9_999_999_999_u64)))
        .await;
    t.http(get(&edge, "receipts/tools?order=oldest")).await;
    t.assert_snapshot("admin_backup_and_prune");
}

/// Each route that needs a store.
async fn ask_the_stores(t: &mut Transcript, edge: &Edge) {
    for path in ["blocks", "chains", "receipts/tools", "receipts/operators"] {
        t.http(get(edge, path)).await;
    }
    for path in ["blocks", "unblock", "prune", "backup"] {
        t.http(post(edge, path).json(&any_body(edge))).await;
    }
}

#[tokio::test]
async fn without_stores() {
    let edge = Setup::new().without("--state-dir").start().await;
    let mut t = Transcript::of(&edge);
    ask_the_stores(&mut t, &edge).await;
    t.assert_snapshot("admin_without_stores");
}

#[tokio::test]
async fn with_a_control_plane() {
    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    let mut t = Transcript::of(&edge);
    t.mask_port(&plane.url);
    ask_the_stores(t.title("The plane answers"), &edge).await;
    let _port = plane.kill();
    // The first request may still meet the old connection, and fail in other words.
    outcome(get(&edge, "blocks")).await;
    t.title("The plane is down")
        .http(get(&edge, "blocks"))
        .await;
    t.assert_snapshot("admin_with_a_control_plane");
}

#[tokio::test]
async fn the_console() {
    let edge = Setup::new().start().await;
    let mut t = Transcript::of(&edge);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/http/admin/console");
    let url = |path: &str| format!("{}/admin/ext/console{path}", edge.url);
    for name in ["page.html", "main.js", "style.css", "icon.svg"] {
        let content = std::fs::read_to_string(format!("{source}/{name}")).unwrap();
        let path = format!("/{name}").replace("/page.html", "");
        let steady = |reply: &str| reply.replace(&content, &format!("(the content of {name})"));
        t.http_with(edge.http.get(url(&path)), steady).await;
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = client.redirect(reqwest::redirect::Policy::none());
    t.http(client.build().unwrap().get(url("/"))).await;
    t.http(edge.http.get(url("/absent.js"))).await;
    t.http(edge.http.post(url(""))).await;
    t.assert_snapshot("admin_console");
}
