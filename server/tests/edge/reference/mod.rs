//! What this server adds to the standard, as transcripts in `snapshots/reference/`.
//! Review a change with `cargo insta test --review -p chio-reference --test edge -- reference`.

mod admin;
mod commands;
mod configuration;
mod coverage;
mod help;
mod mask;
mod mcp;
mod metrics;
mod plane;
mod replay;
mod tools;
mod transcript;

use serde_json::{Value, json};

use crate::support::{Edge, POLICY, Session, Setup, eventually, request, until};
use transcript::Transcript;

const ALICE: &str = "static-bearer:alice";
const READER_TOKEN: &str = "token-of-rita-0123456789";

/// Alice and Bob are its clients, and Rita is an operator who only reads. A call of `read_file`
/// waits for approval. No deadline of its own can pass during a test.
fn team_edge() -> Setup {
    let guard = "guards: {tool_access: {require_confirmation: [read_file]}}\n";
    let policy = POLICY.replace("ttl: 600", "ttl: 3600") + guard;
    let setup = Setup::new().team().policy(&policy);
    setup.write("operators", format!("rita {READER_TOKEN} read\n"));
    setup
        .flag("--admin-tokens-file", "operators")
        .flag("--approval-timeout", 3600)
        .variable("CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS", 3_600_000)
}

/// The same under `--servers`. Alice may use `files` and `notes`, and Bob only `notes`.
fn servers_edge() -> Setup {
    let setup = team_edge();
    let grants = "capabilities: {default: {tools: [{server: '*', tool: echo}]}}\n";
    setup.write("echo.yaml", grants);
    let child = Vec::from_iter(setup.child_command());
    let command = format!("command: {:?}, args: [{:?}]", child[0], child[1]);
    let servers = format!(
        "servers:\n  \
         files: {{{command}, access: [{{groups: [seniors], policy: echo.yaml}}]}}\n  \
         notes: {{{command}, shared: true, access: [{{groups: [seniors, interns], policy: echo.yaml}}]}}\n"
    );
    setup.write("servers.yaml", servers);
    (setup.without("--policy").child(&[])).flag("--servers", "servers.yaml")
}

/// A session of Alice's that has left two tool receipts, a child receipt and a read receipt.
async fn used_session(edge: &Edge) -> Session {
    let session = edge.client_of("alice").open().await;
    let steps = json!({"steps": [{"ask": ["sampling/createMessage", {}]}]});
    let params = json!({"name": "echo", "arguments": steps});
    let mut call = session.send(request("tools/call", params)).await;
    let question = call.next().await.unwrap();
    session.answer(&question, json!({})).await;
    call.result().await;
    session.call("hidden", json!({"text": "hello"})).await;
    (session.request("resources/read", json!({"uri": "note://open/a"}))).await;
    wait_for_calls(edge, 0).await;
    session
}

/// A call still counts as in flight for a moment after its reply.
async fn wait_for_calls(edge: &Edge, count: u64) {
    until("the calls in flight", async || {
        edge.get("/admin/ext/drain").await["callsInFlight"] == count
    })
    .await;
}

/// Makes a call that waits for approval. Returns the approval's id, and the call's result to come.
async fn held_call(edge: &Edge, session: &Session) -> (String, tokio::task::JoinHandle<Value>) {
    let session = session.clone();
    let call = async move { session.call("read_file", json!({"path": "/srv/a"})).await };
    let result = tokio::spawn(call);
    let id = eventually("a held call", async || {
        let list = edge.get("/admin/ext/approvals").await;
        Some(list["approvals"][0]["id"].as_str()?.to_owned())
    });
    (id.await, result)
}
