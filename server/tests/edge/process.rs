//! The edge as a process: what it shows its children, its signals, its log and its descriptors.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{
    ADMIN_TOKEN, Edge, Setup, assert_contains, eventually, http_client, is_running, outcome,
    request, until,
};

#[tokio::test]
async fn a_child_finds_no_token_in_what_proc_shows_of_the_edge() {
    let edge = Setup::new()
        .variable("CHIO_ADMIN_READ_TOKEN", "read-token-of-the-tests")
        .start()
        .await;
    let steps = json!([{"inspect": edge.pid().as_raw_nonzero()}]);
    let shown = edge.open().await.act(steps).await.result().await["answers"].to_string();
    assert_contains(&shown, "--admin-token");
    assert!(!shown.contains("token-of-the-tests"), "{shown}");
}

#[tokio::test]
async fn what_a_child_started_ends_with_its_session_and_with_a_killed_edge() {
    for is_killed in [false, true] {
        let edge = Setup::new().start().await;
        let (session, children) = (edge.open().await, edge.children());
        session.act(json!(["daemon"])).await.result().await;
        let child = children.pids()[0];
        let daemon = children.file(child, "grandchild").unwrap().parse().unwrap();
        assert!(is_running(daemon));
        match is_killed {
            true => edge.signal(Signal::KILL),
            false => drop(edge.post(&session.admin_path("shutdown")).await),
        }
        until("both end", async || {
            !is_running(child) && !is_running(daemon)
        })
        .await;
    }
}

#[tokio::test]
async fn an_unread_stderr_holds_up_nothing_and_what_is_dropped_is_counted() {
    let setup = Setup::new();
    let mut edge = tokio::process::Command::from(setup.command());
    let (log, writer) = std::io::pipe().unwrap();
    let mut edge = edge.stderr(writer).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(log);
    let ready = (&mut log).lines().find_map(|line| {
        Some(
            line.unwrap()
                .split_once("listening on ")?
                .1
                .replace("/mcp", ""),
        )
    });
    let (url, http) = (ready.unwrap(), http_client());
    let admin = |request: reqwest::RequestBuilder| outcome(request.bearer_auth(ADMIN_TOKEN));
    // Each is logged.
    until("lines are dropped", async || {
        let undrains = (0..200).map(|_| admin(http.post(format!("{url}/admin/ext/undrain"))));
        futures_util::future::join_all(undrains).await;
        !admin(http.get(format!("{url}/admin/metrics")))
            .await
            .1
            .contains("chio_edge_log_lines_dropped_total 0")
    })
    .await;
    kill_process(
        Pid::from_raw(edge.id().unwrap() as i32).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    assert!(
        eventually("the exit", async || edge.try_wait().unwrap())
            .await
            .success()
    );
}

#[tokio::test]
async fn a_sighup_during_the_start_is_a_reload() {
    // The start waits for this provider's document.
    let provider = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://{}/.well-known/openid-configuration",
        provider.local_addr().unwrap()
    );
    let setup = Setup::new()
        .without("--auth-token")
        .flag("--auth-jwt-discovery-url", url);
    let mut edge = tokio::process::Command::from(setup.command());
    let mut edge = edge
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let fetch = provider.accept().await.unwrap();
    kill_process(
        Pid::from_raw(edge.id().unwrap() as i32).unwrap(),
        Signal::HUP,
    )
    .unwrap();
    drop((fetch, provider));
    assert_eq!(
        edge.wait().await.unwrap().code(),
        Some(1),
        "it lives to refuse the provider"
    );
}

#[tokio::test]
async fn with_few_descriptors_sessions_are_refused_and_the_admin_routes_answer() {
    let setup = Setup::new();
    let edge = Edge::start(setup.command_after("ulimit -n 200;"), setup).await;
    let refusal = eventually("a refusal", async || {
        Some(outcome(edge.client().post(request("initialize", json!({})))).await)
            .filter(|(status, _)| *status != 200)
    });
    let (status, body) = refusal.await;
    assert_eq!(status, 503, "{body}");
    let mut silent = Vec::new();
    for _ in 0..300 {
        silent.push(
            tokio::net::TcpStream::connect(edge.url.trim_start_matches("http://"))
                .await
                .unwrap(),
        );
    }
    let health = http_client().get(format!("{}/admin/health", edge.url));
    assert_eq!(outcome(health.bearer_auth(ADMIN_TOKEN)).await.0, 200);
    assert_contains(&edge.log(), "ulimit -n");
}
