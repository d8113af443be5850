//! `--servers`: several servers behind one edge, with a policy for each group.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    Edge, Plane, Session, Setup, TEAM, assert_contains, is_running, outcome, refusal, request,
    text, until,
};

const ACCESS: &str =
    "[{groups: [seniors], policy: write.yaml}, {groups: [interns], policy: read.yaml}]";

fn entry(setup: &Setup, name: &str, more: &str) -> String {
    let mut words = Setup::new()
        .child_command()
        .map(str::to_owned)
        .collect::<Vec<_>>();
    words[1] = setup.path("children").display().to_string();
    format!(
        "  {name}: {{command: {:?}, args: [{:?}], access: {ACCESS}{more}}}\n",
        words[0], words[1]
    )
}

fn write_servers(setup: &Setup, entries: &[(&str, &str)]) {
    let entries: String = entries
        .iter()
        .map(|(name, more)| entry(setup, name, more))
        .collect();
    setup.write("servers.yaml", format!("servers:\n{entries}"));
}

fn team_edge(entries: &[(&str, &str)]) -> Setup {
    let setup = Setup::new()
        .team()
        .without("--policy")
        .child(&[])
        .flag("--servers", "servers.yaml");
    let granting = |tools: &str| format!("capabilities: {{default: {{tools: [{tools}]}}}}\n");
    setup.write("read.yaml", granting("{server: '*', tool: read_file}"));
    setup.write(
        "write.yaml",
        granting("{server: '*', tool: read_file}, {server: '*', tool: echo}"),
    );
    write_servers(&setup, entries);
    setup
}

async fn open(edge: &Edge, name: &str, server: &str) -> Session {
    edge.client_of(name).on(server).open().await
}

async fn assert_works(session: &Session, tool: &str) {
    assert_eq!(text(&session.call(tool, json!({})).await), "{}");
}

#[tokio::test]
async fn each_server_has_its_own_path_sessions_and_environment_and_all_share_the_record() {
    let plane = Plane::new().await;
    let entries = [
        ("files", ", env: {API_KEY: '${FILES_KEY}'}"),
        ("notes", ", shared: true"),
    ];
    for setup in [
        team_edge(&entries),
        team_edge(&entries).forwarding_to(&plane.url),
    ] {
        let edge = setup
            .variable("FILES_KEY", "k")
            .variable("OTHER", "x")
            .start()
            .await;
        let files = open(&edge, "alice", "/files").await;
        let environment = edge
            .children()
            .file(edge.children().pids()[0], "env")
            .unwrap();
        assert!(
            environment.contains("API_KEY") && !environment.contains("OTHER"),
            "{environment}"
        );
        let notes = open(&edge, "alice", "/notes/").await;
        for path in ["/notes", "/absent", ""] {
            assert_eq!(
                outcome(files.on(path).post(request("ping", json!({}))))
                    .await
                    .0,
                404,
                "{path}"
            );
        }
        let edge = edge.restart(Signal::KILL).await;
        assert_works(&files.at(&edge), "echo").await;
        assert_works(&notes.at(&edge), "echo").await;
        let receipts = edge.tool_receipts().await;
        assert_eq!(
            [&receipts[1]["tool_server"], &receipts[0]["tool_server"]],
            ["files", "notes"]
        );
    }
}

#[tokio::test]
async fn a_change_of_group_binds_the_next_call() {
    let edge = team_edge(&[("files", "")]).start().await;
    let (alice, bob) = (
        open(&edge, "alice", "/files").await,
        open(&edge, "bob", "/files").await,
    );
    assert_works(&alice, "echo").await;
    assert_contains(
        refusal(&bob.call("echo", json!({})).await),
        "not authorized",
    );

    let swapped = TEAM
        .replace("seniors", "was-first")
        .replace("interns", "seniors");
    edge.setup
        .write("tokens", swapped.replace("was-first", "interns"));
    edge.reload("servers reloaded").await;
    assert_works(&bob, "echo").await;
    assert_contains(
        refusal(&alice.call("echo", json!({})).await),
        "not authorized",
    );
    assert_works(&alice, "read_file").await;

    let mut stream = alice.listen(None).await;
    edge.setup.write("tokens", swapped);
    edge.reload("servers reloaded").await;
    while let Some(news) = stream.next().await {
        assert_eq!(news["method"], "notifications/tools/list_changed");
    }
    assert_eq!(edge.state_of(&alice).await, "closed");
    assert_eq!(edge.client_of("alice").on("/files").knock().await.0, 403);
    edge.wait_for_log(
        r#"a caller was refused principal="static-bearer:alice" groups={"was-first"}"#,
    )
    .await;
}

#[tokio::test]
async fn a_reload_adds_changes_and_removes_servers_and_a_broken_file_changes_nothing() {
    let edge = team_edge(&[("kept", ""), ("changed", ""), ("removed", "")])
        .start()
        .await;
    let mut sessions = Vec::new();
    for server in ["/kept", "/changed", "/removed"] {
        sessions.push(open(&edge, "alice", server).await);
    }
    let before = edge.children().pids();
    edge.setup
        .write("servers.yaml", "servers: {kept: {comand: x}}\n");
    edge.reload("servers not reloaded").await;
    edge.shell()
        .run("health")
        .await
        .ended(1, &["the latest reload failed", "comand"]);
    assert_works(&sessions[2], "echo").await;

    write_servers(
        &edge.setup,
        &[("kept", ""), ("changed", ", env: {A: b}"), ("added", "")],
    );
    edge.reload("servers reloaded").await;
    edge.shell().ok("health").await;
    until("two children end", async || {
        before.iter().filter(|pid| is_running(**pid)).count() == 1
    })
    .await;
    assert_works(&sessions[0], "echo").await;
    assert_eq!(edge.children().pids(), before);
    assert_eq!(
        [
            edge.state_of(&sessions[1]).await,
            edge.state_of(&sessions[2]).await
        ],
        ["ready", "closed"]
    );
    assert_works(&sessions[1], "echo").await;
    edge.post(&sessions[0].admin_path("shutdown")).await;
    assert_eq!(
        outcome(sessions[0].post(request("ping", json!({}))))
            .await
            .0,
        404
    );
    for server in ["/changed", "/added"] {
        assert_works(&open(&edge, "alice", server).await, "echo").await;
    }
}

#[tokio::test]
async fn a_server_that_cannot_start_says_why_and_stops_no_other() {
    let setup = team_edge(&[("good", ""), ("homeless", ", cwd: absent")]);
    let missing = format!("  missing: {{command: no-such-server, access: {ACCESS}}}\n");
    setup.write(
        "servers.yaml",
        std::fs::read_to_string(setup.path("servers.yaml")).unwrap() + &missing,
    );
    let edge = setup.start().await;
    assert_works(&open(&edge, "alice", "/good").await, "echo").await;
    for (server, cause) in [("/missing", "no-such-server"), ("/homeless", "`cwd`")] {
        let (status, body) = edge.client_of("alice").on(server).knock().await;
        assert_eq!(status, 500);
        assert_contains(&body, cause);
        edge.shell().run("health").await.ended(1, &[cause]);
    }
    assert_eq!(
        outcome(edge.http.get(format!("{}/readyz", edge.url)))
            .await
            .0,
        200
    );
}

#[test]
fn it_needs_lasting_stores_and_an_operator_whose_token_opens_no_mcp() {
    let setup = || team_edge(&[("files", "")]);
    assert_contains(&setup().without("--state-dir").refusal(), "--state-dir");
    let one_token = setup()
        .without("--auth-tokens-file")
        .without("--admin-token")
        .flag("--auth-token", "the-one-token");
    assert_contains(&one_token.refusal(), "opens no /mcp");
}

#[tokio::test]
async fn a_renamed_entry_starts_only_after_its_old_child_has_ended() {
    let edge = team_edge(&[("before", ", shared: true")]).start().await;
    let _call = open(&edge, "alice", "/before")
        .await
        .act(json!([{"gate": "go"}]))
        .await;
    let children = edge.children();
    children.wait_for("tools/call", 1).await;
    let old = children.pids()[0];
    write_servers(&edge.setup, &[("after", ", shared: true")]);
    edge.reload("servers reloaded").await;
    let finish = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        assert_eq!(children.pids(), [old]);
        children.open_gate("go");
    };
    tokio::join!(open(&edge, "alice", "/after"), finish);
    assert!(!is_running(old));
}

#[tokio::test]
async fn a_call_that_waits_for_the_tools_of_a_replaced_child_goes_to_the_new_one() {
    let setup = team_edge(&[]).switch("--sessionless");
    let deaf = entry(&setup, "files", "").replace("], access", ", deaf], access");
    setup.write("servers.yaml", format!("servers:\n{deaf}"));
    let edge = setup.start().await;
    let alice = edge.client_of("alice").on("/files");
    let replace = async {
        until("the call waits", async || {
            edge.get("/admin/ext/drain").await["callsInFlight"] == 1
                && !edge
                    .children()
                    .received("notifications/initialized")
                    .is_empty()
        })
        .await;
        write_servers(&edge.setup, &[("files", "")]);
        edge.reload("servers reloaded").await;
    };
    let call = crate::sessionless::call(&alice, crate::sessionless::echo(json!({})));
    assert_eq!(text(&tokio::join!(call, replace).0), "{}");
}
