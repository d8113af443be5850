//! One MCP session that makes one call at a time, and checks every answer.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use reqwest::{Method, RequestBuilder, Url};

use crate::server::{Server, TOKEN};
use crate::{Result, micros};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}"#;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

pub(crate) struct Session {
    pub id: String,
    url: Url,
    http: reqwest::Client,
    calls: u64,
    pub arguments: String,
}

pub(crate) const SMALL_ARGUMENTS: &str = r#"{"text":"ping"}"#;

pub(crate) fn call_body(id: u64, tool: &str, arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
    )
}

impl Session {
    pub(crate) async fn open(server: &Server) -> Result<Self> {
        let mut session = Self {
            id: String::new(),
            url: server.url.clone(),
            http: server.http.clone(),
            calls: 0,
            arguments: SMALL_ARGUMENTS.to_owned(),
        };
        let response = session.post(INITIALIZE).send().await?.error_for_status()?;
        let id = response
            .headers()
            .get("mcp-session-id")
            .ok_or("no session id")?;
        session.id = id.to_str()?.to_owned();
        response.bytes().await?;
        session.post(INITIALIZED).send().await?.error_for_status()?;
        Ok(session)
    }

    pub(crate) async fn open_many(server: &Server, count: usize) -> Result<Vec<Self>> {
        try_join_all((0..count).map(|_| Self::open(server))).await
    }

    pub(crate) async fn end(self) -> Result<()> {
        self.request(Method::DELETE)
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }

    pub(crate) async fn answer_to(&mut self, tool: &str) -> Result<String> {
        self.calls += 1;
        let body = call_body(self.calls, tool, &self.arguments);
        let response = self.post(body).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    pub(crate) async fn call(&mut self, tool: &str) -> Result<()> {
        match self.answer_to(tool).await? {
            answer if answer.contains(r#""text":"pong""#) => Ok(()),
            answer => Err(format!("a call was not served: {answer}").into()),
        }
    }

    /// Calls for `period`, and returns each call's microseconds.
    pub(crate) async fn call_for(&mut self, tool: &str, period: Duration) -> Result<Vec<f64>> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        while start.elapsed() < period {
            let sent = Instant::now();
            self.call(tool).await?;
            latencies.push(micros(sent.elapsed()));
        }
        Ok(latencies)
    }

    fn post(&self, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST)
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .body(body)
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let request = self
            .http
            .request(method, self.url.clone())
            .bearer_auth(TOKEN);
        match self.id.as_str() {
            "" => request,
            id => request.header("mcp-session-id", id),
        }
    }
}
