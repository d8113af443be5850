//! `initialize` and the refusals of `/mcp`, in both revisions, plain and under `--servers`.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{ALICE, Transcript, servers_edge, team_edge};
use crate::support::{Edge, Session, Setup, eventually, outcome, request};

const WITH_SESSIONS: &str = "2025-11-25";
const SESSIONLESS: &str = "2026-07-28";
const LOCAL_ORIGIN: &str = "http://localhost:3000";

/// Sets a header, in place of any earlier value.
fn with(request: RequestBuilder, name: &'static str, value: &str) -> RequestBuilder {
    let mut headers = HeaderMap::new();
    headers.insert(name, value.parse().unwrap());
    request.headers(headers)
}

/// It takes JSON alone, since a slow reply would otherwise turn into a stream.
fn post(client: &Session, method: &str, params: Value) -> RequestBuilder {
    (client.post(request(method, params))).header("accept", "application/json")
}

fn initialize(client: &Session, version: &str) -> RequestBuilder {
    post(
        client,
        "initialize",
        json!({"protocolVersion": version, "capabilities": {}}),
    )
}

fn sessionless_in(
    version: &str,
    client: &Session,
    method: &str,
    mut params: Value,
) -> RequestBuilder {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let name = params["name"].as_str().map(str::to_owned);
    let request = post(client, method, params).header("mcp-method", method);
    let request = request.header("mcp-protocol-version", version);
    name.into_iter()
        .fold(request, |it, name| it.header("mcp-name", name))
}

fn sessionless(client: &Session, method: &str, params: Value) -> RequestBuilder {
    sessionless_in(SESSIONLESS, client, method, params)
}

fn tool(name: &str) -> Value {
    json!({"name": name, "arguments": {}})
}

/// What either revision refuses of the request with which a client begins.
async fn refusals_at_the_door(
    t: &mut Transcript,
    edge: &Edge,
    alice: &Session,
    first: impl Fn(&Session) -> RequestBuilder,
) {
    let no_token = edge.http.post(&alice.url).json(&request("ping", json!({})));
    t.title("No token").http(no_token).await;
    for (title, name, value) in [
        ("A wrong token", "authorization", "Bearer wrong"),
        ("A foreign origin", "origin", "https://example.test"),
        ("No acceptable type", "accept", "text/html"),
        ("Another content type", "content-type", "text/plain"),
    ] {
        t.title(title).http(with(first(alice), name, value)).await;
    }
    let deep = "[".repeat(300) + &"]".repeat(300);
    for (title, body) in [
        ("No JSON", "{"),
        ("A batch", "[]"),
        ("No JSON-RPC", r#"{"id":1}"#),
        ("Too deep", &deep),
    ] {
        t.title(title)
            .http(first(alice).body(body.to_owned()))
            .await;
    }
    t.title("Another method")
        .http(alice.http(Method::PUT))
        .await;
    t.title("No such server")
        .http(first(&alice.on("/absent")))
        .await;
    if alice.url.ends_with("/files") {
        t.title("No server is named")
            .http(first(&alice.on("")))
            .await;
        let bob = edge.client_of("bob").on("/files");
        t.title("No access rule fits").http(first(&bob)).await;
    }
    edge.set_block("blocks", ALICE).await;
    t.title("A blocked principal").http(first(alice)).await;
    edge.set_block("unblock", ALICE).await;
    edge.post("/admin/ext/drain").await;
    t.title("A draining edge").http(first(alice)).await;
}

async fn with_sessions(setup: Setup, path: &str, name: &str) {
    let edge = setup.start().await;
    let mut t = Transcript::of(&edge);
    let alice = edge.client_of("alice").on(path);
    let opened = t
        .title("initialize")
        .http(initialize(&alice, WITH_SESSIONS))
        .await;
    let mut session = alice.clone();
    session.id = opened.headers["mcp-session-id"]
        .to_str()
        .unwrap()
        .to_owned();
    let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    t.http(session.post(initialized)).await;
    t.title("The stream").http(session.http(Method::GET)).await;
    t.title("A call")
        .http(post(&session, "tools/call", tool("echo")))
        .await;
    t.title("initialize in an unknown revision, as a stream, from a page");
    let from_a_page = initialize(&alice, "2020-01-01").header("origin", LOCAL_ORIGIN);
    t.http(with(from_a_page, "accept", "text/event-stream"))
        .await;
    let preflight = edge.http.request(Method::OPTIONS, &alice.url);
    let preflight = (preflight.header("origin", LOCAL_ORIGIN))
        .header("access-control-request-method", "POST")
        .header("access-control-request-headers", "authorization");
    t.title("A page's preflight").http(preflight).await;

    for (title, method, params) in [
        ("A tool with no grant", "tools/call", tool("hidden")),
        ("A call with no name", "tools/call", json!({})),
        (
            "A resource with no grant",
            "resources/read",
            json!({"uri": "note://shut/b"}),
        ),
        (
            "A prompt with no grant",
            "prompts/get",
            json!({"name": "hidden"}),
        ),
        ("No such method", "absent", json!({})),
        ("initialize in a session", "initialize", json!({})),
    ] {
        t.title(title).http(post(&session, method, params)).await;
    }
    let ping = |client: &Session| post(client, "ping", json!({}));
    let no_session = ping(&alice).header("mcp-protocol-version", WITH_SESSIONS);
    t.title("No session").http(no_session).await;
    for (title, name, value) in [
        ("An unknown session", "mcp-session-id", "unknown"),
        (
            "An older revision than was agreed",
            "mcp-protocol-version",
            "2024-11-05",
        ),
        ("Another origin than the session's", "origin", LOCAL_ORIGIN),
        (
            "Another caller",
            "authorization",
            "Bearer token-of-bob-0123456789",
        ),
    ] {
        t.title(title).http(with(ping(&session), name, value)).await;
    }
    let listen = |name, value| session.http(Method::GET).header(name, value);
    t.title("A stream as JSON")
        .http(listen("accept", "application/json"))
        .await;
    t.title("An unknown event")
        .http(listen("last-event-id", "unknown"))
        .await;

    edge.post(&session.admin_path("trust")).await;
    t.title("A revoked session");
    t.http(post(&session, "tools/call", tool("echo"))).await;
    t.http(ping(&session)).await;
    edge.post(&session.admin_path("drain")).await;
    t.title("A draining session").http(ping(&session)).await;
    let deleted = alice.clone().open().await;
    t.title("A deleted session")
        .http(deleted.http(Method::DELETE))
        .await;
    t.http(ping(&deleted)).await;
    refusals_at_the_door(&mut t, &edge, &alice, |it| initialize(it, WITH_SESSIONS)).await;
    t.assert_snapshot(name);
}

async fn without_sessions(setup: Setup, path: &str, name: &str) {
    let edge = setup.start().await;
    let mut t = Transcript::of(&edge);
    let alice = edge.client_of("alice").on(path);
    for (title, method, params) in [
        ("Discovery", "server/discover", json!({})),
        ("The tools", "tools/list", json!({})),
        ("A call", "tools/call", tool("echo")),
        ("A tool with no grant", "tools/call", tool("hidden")),
        ("No such method", "absent", json!({})),
        (
            "initialize, which this revision lacks",
            "initialize",
            json!({}),
        ),
    ] {
        t.title(title)
            .http(sessionless(&alice, method, params))
            .await;
    }
    t.title("initialize that only asks for this revision");
    t.http(initialize(&alice, SESSIONLESS)).await;
    let call = |client: &Session| sessionless(client, "tools/call", tool("echo"));
    t.title("Headers that differ from the body");
    for name in ["mcp-protocol-version", "mcp-method", "mcp-name"] {
        t.http(with(call(&alice), name, "other")).await;
    }
    let bare = post(&alice, "tools/list", json!({})).header("mcp-protocol-version", SESSIONLESS);
    t.title("No _meta").http(bare).await;
    let later = sessionless_in("2099-01-01", &alice, "tools/list", json!({}));
    t.title("An unknown revision").http(later).await;
    t.title("No stream and no session")
        .http(alice.http(Method::GET))
        .await;
    t.http(alice.http(Method::DELETE)).await;
    refusals_at_the_door(&mut t, &edge, &alice, call).await;
    t.assert_snapshot(name);
}

#[tokio::test]
async fn plain_with_sessions() {
    with_sessions(team_edge(), "", "mcp_2025-11-25_plain").await;
}

#[tokio::test]
async fn servers_with_sessions() {
    with_sessions(servers_edge(), "/files", "mcp_2025-11-25_servers").await;
}

#[tokio::test]
async fn plain_without_sessions() {
    without_sessions(
        team_edge().switch("--sessionless"),
        "",
        "mcp_2026-07-28_plain",
    )
    .await;
}

#[tokio::test]
async fn servers_without_sessions() {
    without_sessions(
        servers_edge().switch("--sessionless"),
        "/files",
        "mcp_2026-07-28_servers",
    )
    .await;
}

#[tokio::test]
async fn limits_and_failures() {
    let mut t = Transcript::default();
    let edge = (Setup::new().flag("--max-sessions", 1))
        .flag("--max-request-bytes", 2000)
        .start()
        .await;
    let client = edge.client();
    t.title("2026-07-28 without --sessionless");
    t.http(sessionless(&client, "server/discover", json!({})))
        .await;
    edge.open().await;
    t.title("--max-sessions 1")
        .http(initialize(&client, WITH_SESSIONS))
        .await;
    t.title("--max-request-bytes 2000")
        .http(client.post(" ".repeat(2001)))
        .await;

    let edge = Setup::new().quirk("refuse-initialize").start().await;
    t.mask_edge(&edge);
    t.title("A child that refuses to initialize");
    t.http(initialize(&edge.client(), WITH_SESSIONS)).await;

    let edge = Setup::new().flag("--mcp-rate-limit", 1).start().await;
    let ping = || post(&edge.client(), "ping", json!({}));
    let wait = regex::Regex::new(r"(?m)^< retry-after: ([1-9]|[1-5][0-9]|60)$").unwrap();
    let steady = |reply: &str| wait.replace(reply, "< retry-after: [1 to 60]").into_owned();
    t.title("--mcp-rate-limit 1");
    // The minute may turn between two requests.
    let refused = eventually("a 429", async || {
        let mut attempt = Transcript::default();
        outcome(ping()).await;
        (attempt.http_with(ping(), steady).await.status == 429).then_some(attempt)
    });
    t.append(refused.await);
    t.assert_snapshot("mcp_limits");
}

#[tokio::test]
async fn oauth_discovery() {
    let key = ed25519_dalek::SigningKey::from_bytes(&[7; 32]).verifying_key();
    let metadata = |edge: &Edge, method, path: &str| {
        let url = format!("{}/.well-known/oauth-protected-resource{path}", edge.url);
        edge.http.request(method, url)
    };
    let mut t = Transcript::default();
    for (title, setup, path) in [
        ("Plain", team_edge(), ""),
        ("--servers", servers_edge(), "/files"),
    ] {
        let edge = (setup.without("--auth-tokens-file"))
            .flag("--auth-jwt-public-key", hex::encode(key))
            .flag("--auth-jwt-issuer", "https://issuer.example")
            .flag("--auth-scope", "mcp:invoke")
            .start()
            .await;
        t.mask_edge(&edge);
        let client = edge.client().on(path);
        t.title(&format!("{title}: no token, and one that is no JWT"));
        t.http(edge.http.post(&client.url).json(&json!({}))).await;
        t.http(initialize(&client, WITH_SESSIONS)).await;
        t.title(&format!("{title}: the metadata"));
        for path in ["", &format!("/mcp{path}")] {
            t.http(metadata(&edge, Method::GET, path)).await;
            t.http(metadata(&edge, Method::OPTIONS, path)).await;
        }
        t.http(metadata(&edge, Method::GET, "/other")).await;
    }
    let edge = Setup::new().start().await;
    t.title("A static token has no metadata");
    t.http(metadata(&edge, Method::GET, "")).await;
    t.assert_snapshot("mcp_oauth");
}
