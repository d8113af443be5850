//! Policies on a running edge. The child echoes its arguments: it opens, fetches and runs nothing.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Edge, Session, Setup, assert_contains, refusal, text};

const EVERY_GUARD: &str = r#"
hushspec: "0.1.0"
rules:
  tool_access: {block: [hidden], require_confirmation: [read_file], max_args_size: 400}
  forbidden_paths: {patterns: ["**/.env"]}
  path_allowlist: {enabled: true, read: ["/workspace/**"], write: ["/workspace/out/**"]}
  shell_commands: {forbidden_patterns: ['^forbidden-word']}
  egress: {allow: ["*.example.test", "*.internal"]}
  secret_patterns: {patterns: [{name: house_key, pattern: 'HOUSE-\d{4}', severity: warn}]}
  patch_integrity: {max_additions: 2}
"#;

fn hushspec(rules: &str) -> String {
    format!("hushspec: \"0.1.0\"\nrules:\n  {rules}\n")
}

fn calls_seen(edge: &Edge) -> usize {
    edge.children().received("tools/call").len()
}

/// The call reaches the child, and its receipt is an `allow`.
async fn assert_allowed(edge: &Edge, session: &Session, tool: &str, arguments: Value) {
    assert_eq!(
        text(&session.call(tool, arguments.clone()).await),
        arguments.to_string()
    );
    assert_eq!(
        edge.tool_receipts().await[0]["decision"],
        json!({"verdict": "allow"})
    );
}

/// The client and the receipt are told the same guard and rule, and the child nothing.
async fn assert_denied(
    edge: &Edge,
    session: &Session,
    tool: &str,
    arguments: Value,
    (guard, rule): (&str, &str),
) {
    let seen = calls_seen(edge);
    let result = session.call(tool, arguments).await;
    let reason = refusal(&result);
    assert_contains(reason, &format!("guard \"{guard}\" denied the request"));
    assert_contains(reason, rule);
    let receipt = &edge.tool_receipts().await[0];
    assert_eq!(receipt["tool_name"], tool);
    assert_eq!(
        receipt["decision"],
        json!({"verdict": "deny", "guard": guard, "reason": reason})
    );
    // The child takes its input in order, so this answer shows that it has read all before.
    session.request("ping", json!({})).await;
    assert_eq!(calls_seen(edge), seen);
}

async fn listed_tools(session: &Session) -> Vec<Value> {
    let mut names = Vec::new();
    for params in [json!({}), json!({"cursor": "next"})] {
        let page = session.request("tools/list", params).await;
        names.extend(
            page["result"]["tools"]
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| tool["name"].clone()),
        );
    }
    names
}

#[tokio::test]
async fn each_guard_denies_by_name_and_lets_the_harmless_twin_through() {
    let edge = Setup::new().policy(EVERY_GUARD).start().await;
    let session = edge.open().await;
    let edit = |new_text: &str| json!({"path": "/workspace/out/a", "edits": [{"oldText": "a", "newText": new_text}]});
    for (tool, harmless, denied, why) in [
        (
            "echo",
            json!({"text": "x"}),
            json!({"text": "x".repeat(400)}),
            ("mcp-tool", "max_args_size"),
        ),
        (
            "read_multiple_files",
            json!({"paths": ["/workspace/a", "/workspace/.env.example"]}),
            json!({"paths": ["/workspace/a", "/workspace/x/../.env"]}),
            ("forbidden-path", "`**/.env`"),
        ),
        (
            "read_text_file",
            json!({"path": "/workspace/x/../a"}),
            json!({"path": "/workspace/../a"}),
            ("path-allowlist", "path_allowlist.read"),
        ),
        (
            "move_file",
            json!({"source": "/workspace/out/a", "destination": "/workspace/out/b"}),
            json!({"source": "/workspace/out/a", "destination": "/workspace/b"}),
            ("path-allowlist", "path_allowlist.write"),
        ),
        (
            "run_command",
            json!({"command": "echo forbidden-word"}),
            json!({"command": "forbidden-word now"}),
            ("shell-command", "`^forbidden-word`"),
        ),
        (
            "fetch",
            json!({"url": "https://docs.example.test/a"}),
            json!({"url": "https://docs.example.test@other.test/a"}),
            ("egress-allowlist", "other.test"),
        ),
        (
            "fetch",
            json!({"url": "https://internal.example.test/"}),
            json!({"url": "https://example.internal/"}),
            ("internal-network", "not on the public internet"),
        ),
        (
            "edit_file",
            edit("HOUSE-12"),
            edit("HOUSE-1234"),
            ("secret-leak", "`house_key`"),
        ),
        (
            "edit_file",
            edit("a\nb"),
            edit("a\nb\nc"),
            ("patch-integrity", "max_additions (2)"),
        ),
    ] {
        assert_allowed(&edge, &session, tool, harmless).await;
        assert_denied(&edge, &session, tool, denied, why).await;
    }
    let kept = json!(edge.tool_receipts().await).to_string() + &edge.log();
    assert!(!kept.contains("HOUSE-1234"), "the secret was kept");
}

#[tokio::test]
async fn a_tool_that_is_blocked_or_needs_confirmation_is_hidden_and_denied() {
    let edge = Setup::new().policy(EVERY_GUARD).start().await;
    let session = edge.open().await;
    assert_eq!(listed_tools(&session).await, ["echo"]);
    assert_denied(
        &edge,
        &session,
        "hidden",
        json!({}),
        ("mcp-tool", "tool_access.block"),
    )
    .await;
    let path = json!({"path": "/workspace/a"});
    assert_denied(
        &edge,
        &session,
        "read_file",
        path,
        ("mcp-tool", "require_confirmation"),
    )
    .await;
}

#[tokio::test]
async fn a_file_resource_meets_the_path_guards() {
    let policy = "capabilities: {default: {resources: [{uri: '*'}]}}\nguards: {forbidden_path: {}}";
    let edge = Setup::new().policy(policy).start().await;
    let session = edge.open().await;
    let denied = session
        .request("resources/read", json!({"uri": "file:///w/.env"}))
        .await;
    assert_contains(
        denied["error"]["message"].as_str().unwrap(),
        "forbidden-path",
    );
    let allowed = session
        .request("resources/read", json!({"uri": "file:///w/a"}))
        .await;
    assert_eq!(allowed["result"]["answered"], "resources/read");
    assert_eq!(edge.children().received("resources/read").len(), 1);
}

/// Sends twenty calls from each session at once, and returns how many of each session's passed.
async fn race(edge: &Edge, sessions: &[Session], rule: &str) -> Vec<usize> {
    let burst = async |session: &Session| {
        let results = join_all((0..20).map(|_| session.call("echo", json!({})))).await;
        let refused = results.iter().filter(|result| result["isError"] == true);
        results.len()
            - refused
                .inspect(|result| assert_contains(text(result), rule))
                .count()
    };
    let passed = join_all(sessions.iter().map(burst)).await;
    let receipts = edge.tool_receipts().await;
    let allowed = receipts
        .iter()
        .filter(|receipt| receipt["decision"]["verdict"] == "allow");
    let total: usize = passed.iter().sum();
    assert_eq!(receipts.len(), 20 * sessions.len());
    assert_eq!((allowed.count(), calls_seen(edge)), (total, total));
    passed
}

#[tokio::test]
async fn velocity_is_exact_under_concurrent_calls() {
    for (limit, passing) in [
        ("max_invocations_per_window", 14),
        ("max_requests_per_session", 14),
        ("max_requests_per_agent", 7),
    ] {
        let policy = hushspec(&format!("velocity: {{{limit}: 7, window_secs: 86400}}"));
        let edge = Setup::new().policy(&policy).start().await;
        let passed = race(&edge, &[edge.open().await, edge.open().await], limit).await;
        assert_eq!(passed.iter().sum::<usize>(), passing, "{limit}");
        assert!(
            passed.iter().all(|calls| *calls <= 7),
            "{limit}: {passed:?}"
        );
    }
}

#[tokio::test]
async fn max_invocations_is_exact_under_concurrent_calls_and_outlasts_a_kill() {
    let policy = "capabilities: {default: {tools: [
        {server: demo, tool: echo, max_invocations: 7}, {server: demo, tool: '*'}]}}";
    let edge = Setup::new().policy(policy).start().await;
    let sessions = [edge.open().await, edge.open().await];
    assert_eq!(
        race(&edge, &sessions, "invocation budget exhausted").await,
        [7, 7]
    );
    let budgets = edge.get("/admin/budgets").await;
    let counts = budgets["usages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| &row["invocationCount"]);
    assert_eq!(counts.collect::<Vec<_>>(), [7, 7]);

    let edge = edge.restart(Signal::KILL).await;
    let session = sessions[0].at(&edge);
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "invocation budget exhausted",
    );
    assert_allowed(&edge, &session, "other", json!({})).await;
}

#[tokio::test]
async fn a_reload_binds_later_calls_and_grants_to_later_sessions() {
    let edge = Setup::new()
        .policy(&hushspec("tool_access: {allow: [read_file]}"))
        .start()
        .await;
    let old = edge.open().await;
    let path = json!({"path": "/w/notes"});
    assert_allowed(&edge, &old, "read_file", path.clone()).await;

    let rules =
        "tool_access: {allow: [read_file, echo]}\n  forbidden_paths: {patterns: [/w/notes]}";
    edge.setup.write("policy.yaml", hushspec(rules));
    assert_eq!(
        listed_tools(&edge.open().await).await,
        ["read_file"],
        "read without a signal"
    );
    edge.signal(Signal::HUP);
    edge.wait_for_log("policy reloaded").await;

    assert_denied(
        &edge,
        &old,
        "read_file",
        path,
        ("forbidden-path", "`/w/notes`"),
    )
    .await;
    let receipts = edge.tool_receipts().await;
    assert_ne!(receipts[0]["policy_hash"], receipts[1]["policy_hash"]);
    assert_contains(
        refusal(&old.call("echo", json!({})).await),
        "not authorized",
    );
    assert_allowed(&edge, &edge.open().await, "echo", json!({})).await;
}

#[tokio::test]
async fn a_broken_edit_is_logged_and_changes_nothing() {
    let edge = Setup::new()
        .policy(&hushspec("forbidden_paths: {patterns: [/w/notes]}"))
        .start()
        .await;
    let old = edge.open().await;
    edge.setup
        .write("policy.yaml", hushspec("forbiden_paths: {}"));
    edge.signal(Signal::HUP);
    edge.wait_for_log("policy not reloaded").await;
    assert_contains(&edge.log(), "line 3: rules.forbiden_paths");

    for session in [old, edge.open().await] {
        assert_allowed(&edge, &session, "read_file", json!({"path": "/w/other"})).await;
        assert_denied(
            &edge,
            &session,
            "read_file",
            json!({"path": "/w/notes"}),
            ("forbidden-path", "`/w/notes`"),
        )
        .await;
    }
}

#[tokio::test]
async fn the_edges_own_files_are_forbidden_under_a_policy_without_guards() {
    let setup = Setup::new().policy("hushspec: \"0.1.0\"\nextends: base.yaml\n");
    setup.write("base.yaml", "hushspec: \"0.1.0\"\nrules: {}\n");
    let setup = setup
        .without("--state-dir")
        .flag("--session-db", "state/sessions");
    let setup = setup
        .flag("--receipt-db", "state/receipts")
        .flag("--authority-seed-file", "state/seed");
    let edge = setup.start().await;
    let session = edge.open().await;
    assert_allowed(
        &edge,
        &session,
        "read_file",
        json!({"path": edge.setup.path("notes")}),
    )
    .await;

    // Whatever the edge has put in its folder by now, so that no new kind of file is missed.
    let stores = edge
        .setup
        .path("state")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = stores
        .chain(["policy.yaml", "base.yaml"].map(|name| edge.setup.path(name)))
        .collect();
    assert!(files.len() >= 5, "{files:?}");
    let why = ("forbidden-path", "the edge's own files");
    for file in files {
        assert_denied(&edge, &session, "read_file", json!({"path": file}), why).await;
    }
    let moved =
        json!({"source": edge.setup.path("state"), "destination": edge.setup.path("moved")});
    assert_denied(&edge, &session, "move_file", moved, why).await;
    let process = json!({"path": "/proc/self/status"});
    assert_denied(
        &edge,
        &session,
        "read_file",
        process,
        ("forbidden-path", "/proc"),
    )
    .await;
}

#[test]
fn a_rule_that_cannot_be_enforced_stops_the_start() {
    let setup = Setup::new().policy(&hushspec("egress: {}\n  computer_use: {enabled: true}"));
    assert_contains(
        &setup.refusal(),
        "policy.yaml, line 4: rules.computer_use: this server cannot enforce",
    );
    assert!(!setup.path("state").exists());
}

#[tokio::test]
async fn tools_granted_only_on_another_server_are_pointed_out() {
    let warning = "grants no tool on this server";
    assert!(!Setup::new().start().await.log().contains(warning));
    assert_contains(
        &Setup::new()
            .flag("--server-id", "misspelt")
            .start()
            .await
            .log(),
        warning,
    );
}
