//! A running edge: its process, its log and its admin routes.

use std::process::{Command, ExitStatus};

use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::children::Children;
use super::process::Process;
use super::{ADMIN_TOKEN, MCP_TOKEN, Session, Setup, eventually, http_client, outcome, until};

pub(crate) struct Edge {
    // First, so that it ends before its folder goes.
    process: Process,
    pub setup: Setup,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    /// The same, except under `--admin-listen`.
    pub admin_url: String,
    pub http: reqwest::Client,
}

impl Edge {
    /// Starts `command`, which is `setup.command()` or something that wraps it.
    pub(crate) async fn start(command: Command, setup: Setup) -> Self {
        let mut process = Process::spawn(command, setup.path("edge.log"));
        let url = process.announced("remote MCP edge listening on ", "/mcp\n");
        let (url, log) = (url.await, process.log());
        let moved = log.split_once("admin routes at ");
        let moved = moved.and_then(|(_, rest)| rest.split_once("/admin\n"));
        Self {
            admin_url: moved.map_or(url.as_str(), |(url, _)| url).to_owned(),
            url,
            http: http_client(),
            process,
            setup,
        }
    }

    pub(crate) fn log(&self) -> String {
        self.process.log()
    }

    pub(crate) async fn wait_for_log(&self, part: &str) {
        until(part, async || self.log().contains(part)).await;
    }

    pub(crate) fn children(&self) -> Children {
        self.setup.children()
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub(crate) async fn exited(mut self) -> (ExitStatus, Setup) {
        let status = eventually("the exit", async || self.process.child.try_wait().unwrap());
        (status.await, self.setup)
    }

    /// Stops the edge with `signal` and starts it again on the same files, at another port.
    pub(crate) async fn restart(self, signal: Signal) -> Self {
        self.signal(signal);
        self.exited().await.1.start().await
    }

    /// A request to `path` with the admin token.
    pub(crate) fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("{}{path}", self.admin_url));
        request.bearer_auth(ADMIN_TOKEN)
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        body_of(self.admin(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str) -> Value {
        body_of(self.admin(Method::POST, path)).await
    }

    /// The newest 200, newest first.
    pub(crate) async fn tool_receipts(&self) -> Vec<Value> {
        self.receipts("tools").await
    }

    /// A list waits until the tables, or the plane, have each call that the edge has answered.
    pub(crate) async fn catch_up(&self) {
        self.get("/admin/receipts/tools?limit=1").await;
    }

    pub(crate) async fn child_receipts(&self) -> Vec<Value> {
        self.receipts("children").await
    }

    async fn receipts(&self, kind: &str) -> Vec<Value> {
        let page = self.get(&format!("/admin/receipts/{kind}?limit=200")).await;
        page["receipts"].as_array().unwrap().clone()
    }

    pub(crate) async fn state_of(&self, session: &Session) -> Value {
        self.get(&session.admin_path("trust")).await["lifecycle"]["state"].clone()
    }

    /// A client with the MCP token and no session yet.
    pub(crate) fn client(&self) -> Session {
        Session::unopened(self, MCP_TOKEN)
    }

    /// Sends SIGHUP, and waits until one more line of the log says that it was `outcome`.
    pub(crate) async fn reload(&self, outcome: &str) {
        let before = self.log().matches(outcome).count();
        self.signal(Signal::HUP);
        until(outcome, async || {
            self.log().matches(outcome).count() > before
        })
        .await;
    }

    /// The value of one series, named with its labels.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let (_, text) = outcome(self.admin(Method::GET, "/admin/metrics")).await;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value
            .unwrap_or_else(|| panic!("no {series} in {text}"))
            .parse()
            .unwrap()
    }

    pub(crate) async fn set_block(&self, route: &str, principal: &str) {
        let request = self.admin(Method::POST, &format!("/admin/ext/{route}"));
        body_of(request.json(&json!({"principal": principal}))).await;
    }

    pub(crate) async fn open(&self) -> Session {
        self.client().open().await
    }

    /// A client of one of the `TEAM`, with no session yet.
    pub(crate) fn client_of(&self, name: &str) -> Session {
        Session::unopened(self, &format!("token-of-{name}-0123456789"))
    }
}

pub(super) async fn body_of(request: RequestBuilder) -> Value {
    let (status, body) = outcome(request).await;
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}
