//! `chio admin` on the fourteen standard operations.

use std::collections::HashSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::{ALICE, open_as, sample, with_alice_and_bob};
use crate::support::{
    ADMIN_TOKEN, Ran, Setup, Shell, assert_contains, chio, closed_pipe, outcome, refusal, rows,
};

fn readable(seconds: &Value) -> String {
    let time = jiff::Timestamp::from_second(seconds.as_i64().unwrap());
    time.unwrap().to_string()
}

#[tokio::test]
async fn json_prints_the_body_of_each_read_itself() {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    sample(&session).await;
    edge.post(&session.admin_path("trust")).await;
    edge.post(&session.admin_path("shutdown")).await;
    let trust = (
        format!("trust {}", session.id),
        format!("sessions/{}/trust", session.id),
    );
    for (line, path) in [
        ("health", "health"),
        ("sessions", "sessions"),
        (&trust.0, &trust.1),
        ("authority", "authority"),
        ("revocations", "revocations"),
        ("revocations --capability x", "revocations?capability_id=x"),
        ("budgets --limit 1", "budgets?limit=1"),
        ("receipts", "receipts/tools"),
        (
            "receipts --capability a --tool b --server c --decision deny",
            "receipts/tools?capability_id=a&tool_name=b&tool_server=c&decision=deny",
        ),
        ("receipts --children", "receipts/children"),
        (
            "receipts --children --parent a --request b --operation list_roots --state completed",
            "receipts/children?parent_request_id=a&request_id=b&operation_kind=list_roots&terminal_state=completed",
        ),
        ("metrics", "metrics"),
        ("chains", "ext/chains"),
        ("blocks", "ext/blocks"),
    ] {
        let (_, body) = outcome(edge.admin(Method::GET, &format!("/admin/{path}"))).await;
        let printed = edge.shell().ok(&format!("--json {line}")).await;
        assert_eq!(printed, format!("{}\n", body.trim_end()), "{line}");
    }
}

#[tokio::test]
async fn tables_show_the_facts_with_readable_times() {
    let edge = with_alice_and_bob(Setup::new()).start().await;
    let (shell, session) = (edge.shell(), open_as(&edge, ALICE).await);
    session.call("echo", json!({})).await;
    let short = &session.id[..12];

    let health = shell.ok("health").await;
    for row in [
        ["health", "ok"],
        [
            "state",
            "taking new sessions, with 1 active session and 0 calls in flight",
        ],
        ["kept", "sessions, receipts, revocations, budgets"],
    ] {
        assert!(rows(&health).contains(&row.to_vec()), "{health}");
    }

    let life = edge.get(&session.admin_path("trust")).await["lifecycle"].take();
    let time = |key: &str| readable(&json!(life[key].as_u64().unwrap() / 1000));
    assert_eq!(
        rows(&shell.ok("sessions").await),
        [
            [
                "SESSION",
                "STATE",
                "OPENED",
                "LAST SEEN",
                "PRINCIPAL",
                "SERVER"
            ],
            [
                short,
                "ready",
                &time("createdAt"),
                &time("lastSeenAt"),
                ALICE,
                "demo"
            ]
        ]
    );
    assert_eq!(rows(&shell.ok("sessions --wide").await)[1][0], session.id);

    let receipt = &edge.tool_receipts().await[0];
    assert_eq!(
        rows(&shell.ok("receipts").await)[1],
        [
            &readable(&receipt["timestamp"]),
            short,
            ALICE,
            "demo",
            "echo",
            "allow",
            "-"
        ]
    );
    let usage = &edge.get("/admin/budgets").await["usages"][0];
    let capability = usage["capabilityId"].as_str().unwrap();
    assert_eq!(
        rows(&shell.ok("budgets").await)[1],
        [&readable(&usage["updatedAt"]), "1", "0", capability, "demo"]
    );
    let trust = shell.ok(&format!("trust {short}")).await;
    assert_eq!(rows(&trust)[0], ["session", &session.id]);
    assert_eq!(
        rows(&trust).last().unwrap()[..2],
        [capability, "not revoked"]
    );
    shell
        .run("receipts --limit 1")
        .await
        .ended(0, &["the newest 1", "receipts export"]);
}

#[tokio::test]
async fn rotate_drain_and_shutdown_act() {
    let edge = Setup::new().variable("CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS", 600_000);
    let edge = edge.start().await;
    let (shell, session, bystander) = (edge.shell(), edge.open().await, edge.open().await);
    let before = edge.get("/admin/authority").await["publicKey"].take();
    let rotated = shell.ok("rotate").await;
    let after = edge.get("/admin/authority").await["publicKey"].take();
    assert_eq!(rows(&rotated)[1], ["public key", after.as_str().unwrap()]);
    assert_eq!(rows(&rotated)[4], ["earlier key", before.as_str().unwrap()]);
    assert_eq!(shell.ok("authority").await, rotated);

    for (command, state) in [("drain", "draining"), ("shutdown", "closed")] {
        let shown = shell.ok(&format!("{command} {}", &session.id[..10])).await;
        assert_eq!(rows(&shown)[1], ["state", state]);
        assert_eq!(edge.state_of(&session).await, state);
    }
    assert_eq!(edge.state_of(&bystander).await, "ready");
}

#[tokio::test]
async fn revoke_says_that_the_principal_can_reconnect_and_names_block() {
    let edge = with_alice_and_bob(Setup::new()).start().await;
    let (shell, session) = (edge.shell(), open_as(&edge, ALICE).await);
    let revoked = shell.run(&format!("revoke {}", &session.id[..8])).await;
    revoked.ended(
        0,
        &["can reconnect", "chio admin block static-bearer:alice"],
    );
    assert_contains(refusal(&session.call("echo", json!({})).await), "revoked");

    let again = open_as(&edge, ALICE).await;
    again.call("echo", json!({})).await;
    let receipt = &edge.tool_receipts().await[0];
    assert_eq!(receipt["decision"]["verdict"], "allow");
    let capability = receipt["capability_id"].as_str().unwrap();
    let revoked = shell.run(&format!("revoke {capability}")).await;
    let revoked = revoked.ended(0, &["can reconnect", "chio admin block"]);
    assert_eq!(revoked.stdout, format!("revoked {capability}\n"));
    assert_contains(refusal(&again.call("echo", json!({})).await), "revoked");
    let repeat = shell
        .json(&format!("revoke --capability {capability}"))
        .await;
    assert_eq!(repeat["newlyRevoked"], false);
    let listed = shell
        .ok(&format!("revocations --capability {capability}"))
        .await;
    assert_eq!(rows(&listed)[1][1], capability);
}

#[tokio::test]
async fn a_prefix_must_fit_exactly_one_session() {
    let edge = Setup::new().switch("--shared-hosted-owner").start().await;
    let (shell, first) = (edge.shell(), edge.open().await);
    for prefix in ["''", "z"] {
        let unknown = shell.run(&format!("shutdown {prefix}")).await;
        unknown.ended(1, &["no session's id begins with", "chio admin sessions"]);
    }
    let unknown = shell.run(&format!("shutdown {}", "z".repeat(64))).await;
    unknown.ended(1, &["unknown MCP session", "chio admin sessions"]);

    // Of seventeen ids, two begin with the same digit.
    let mut digits = HashSet::from([first.id[..1].to_owned()]);
    let twin = loop {
        let id = edge.open().await.id;
        if !digits.insert(id[..1].to_owned()) {
            break id;
        }
    };
    let ambiguous = shell.run(&format!("shutdown {}", &twin[..1])).await;
    ambiguous.ended(
        1,
        &["2 sessions' ids begin with", &twin, "give more of the id"],
    );
    assert_eq!(edge.get("/admin/sessions").await["terminalCount"], 0);
}

#[tokio::test]
async fn other_peoples_text_stays_text() {
    let edge = Setup::new().start().await;
    let shell = edge.shell();
    let text = "é\u{1b}[2J\nforged\r\u{9b}\u{202e}";
    edge.open().await.call(text, json!({})).await;
    shell
        .ok(&format!(
            "revoke --capability '{text}{}'",
            "x".repeat(70_000)
        ))
        .await;
    shell.ok(&format!("block 'oidc:{text}'")).await;
    for line in ["receipts", "revocations", "blocks"] {
        let table = shell.ok(line).await;
        assert_eq!(table.lines().count(), 2, "{table}");
        assert_contains(&table, r"é\u001b[2J\u000aforged\u000d\u009b\u202e");
    }
    let body = shell.ok("blocks --json").await;
    assert!(!body.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{body:?}");
    assert_eq!(
        shell.json("blocks").await,
        edge.get("/admin/ext/blocks").await
    );
}

#[tokio::test]
async fn a_closed_pipe_ends_it_quietly() {
    let edge = Setup::new().start().await;
    edge.open().await.call("echo", json!({})).await;
    let mut completions = chio();
    completions.args(["completions", "bash"]);
    let lines = ["sessions", "health --json", "metrics", "receipts export"];
    let commands = lines.map(|line| edge.shell().command(line));
    for mut command in commands.into_iter().chain([completions]) {
        command.stdout(closed_pipe());
        assert_eq!(Ran::redirected(command).await.succeeded().stderr, "");
    }
}

#[tokio::test]
async fn it_takes_the_addresses_as_the_edge_prints_them_and_flags_over_variables() {
    let edge = Setup::new().start().await;
    let url = &edge.url;
    let bare = url.trim_start_matches("http://").to_owned();
    for url in [
        format!("{url}/"),
        format!("{url}/mcp"),
        format!("{url}/admin/"),
        bare,
    ] {
        Shell::new(&url, ADMIN_TOKEN).ok("health").await;
    }
    let unusable = Shell::new("ftp://", "another-token");
    unusable
        .ok(&format!("health --url {url} --token {ADMIN_TOKEN}"))
        .await;
    assert_contains(&edge.shell().ok("--help").await, "CHIO_ADMIN_TOKEN");
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let mut command = chio();
        command.args(["completions", shell]);
        let script = Ran::of(command).await.succeeded().stdout;
        for word in ["undrain", "principal", "allow-gaps", "admin-listen"] {
            assert_contains(&script, word);
        }
    }
}
