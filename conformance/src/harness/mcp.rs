//! Just enough of an MCP client. It takes a reply as plain JSON or as an event stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use tokio_util::task::AbortOnDropHandle;

use super::http::{is_event_stream, read_body};
use super::{Edge, Endpoint, Reply, Request};

const PROTOCOL_VERSION: &str = "2025-11-25";
/// Reading a stream to its end frees the connection, but an edge need not end it.
const STREAM_END: Duration = Duration::from_millis(100);

/// An MCP client, before and after the edge has given it a session id.
#[derive(Clone)]
pub struct Session {
    edge: Edge,
    id: Option<String>,
    token: String,
    origin: Option<String>,
    last_request_id: Arc<AtomicU64>,
}

impl Edge {
    /// A client with the MCP token that has sent nothing yet.
    pub fn mcp_client(&self) -> Session {
        Session {
            edge: self.clone(),
            id: None,
            token: self.cx().mcp_token().to_owned(),
            origin: None,
            last_request_id: Arc::default(),
        }
    }

    pub async fn open_session(&self) -> Result<Session> {
        self.mcp_client().open().await
    }
}

impl Session {
    pub fn with_token(mut self, token: &str) -> Self {
        self.token = token.to_owned();
        self
    }

    pub fn with_origin(mut self, origin: &str) -> Self {
        self.origin = Some(origin.to_owned());
        self
    }

    /// The same session, as reached through a restarted edge.
    pub fn on(&self, edge: &Edge) -> Self {
        Self {
            edge: edge.clone(),
            ..self.clone()
        }
    }

    pub fn edge(&self) -> &Edge {
        &self.edge
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub async fn send_initialize(&self) -> Result<Reply> {
        let params = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "capabilities": {"sampling": {}},
            "clientInfo": {"name": "chio-conformance", "version": env!("CARGO_PKG_VERSION")},
        });
        self.rpc(
            self.request(Method::POST).remark("initialize"),
            "initialize",
            params,
        )
        .await
    }

    /// Sends `initialize` alone. Under a short idle expiry a second request could come too late.
    pub async fn initialize(mut self) -> Result<Self> {
        let reply = self.send_initialize().await?.require(200)?;
        ensure!(
            reply.at("/result").is_object(),
            "initialize gave {}",
            reply.summary()
        );
        let id = reply
            .header("mcp-session-id")
            .context("initialize gave no MCP-Session-Id")?;
        self.edge.cx().name_session(&id);
        self.id = Some(id);
        Ok(self)
    }

    /// The whole handshake.
    pub async fn open(self) -> Result<Self> {
        let session = self.initialize().await?;
        let initialized = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        let request = session
            .request(Method::POST)
            .remark("notifications/initialized");
        let reply = request.body(initialized).send().await?;
        ensure!(
            reply.is(202) || reply.is(200),
            "{} gave {}",
            reply.label,
            reply.summary()
        );
        Ok(session)
    }

    /// A request to `/mcp` with this client's headers.
    pub fn request(&self, method: Method) -> Request {
        self.edge
            .request(method, "/mcp")
            .bearer(&self.token)
            .header("accept", Some("application/json, text/event-stream"))
            .header("origin", self.origin.as_deref())
            .header("mcp-session-id", self.id.as_deref())
            .header(
                "mcp-protocol-version",
                self.id.as_ref().map(|_| PROTOCOL_VERSION),
            )
    }

    /// Calls a tool. The reply's `json` is the JSON-RPC response.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Reply> {
        self.call_through(self.request(Method::POST), tool, arguments)
            .await
    }

    pub async fn echo(&self, message: &str) -> Result<Reply> {
        self.call("echo", json!({"message": message})).await
    }

    /// Calls a tool as a step of the set-up, which needs the call to be allowed.
    pub async fn use_tool(&self, tool: &str) -> Result<()> {
        let reply = self.call(tool, json!({"message": "hi"})).await?;
        ensure!(
            reply.is_tool_success(),
            "{} gave {}",
            reply.label,
            reply.summary()
        );
        Ok(())
    }

    /// Calls `wait`, and returns once the child has the call. See [`Edge::release_waiting_calls`].
    pub async fn start_waiting_call(&self) -> Result<AbortOnDropHandle<Result<Reply>>> {
        let session = self.clone();
        let call = AbortOnDropHandle::new(tokio::spawn(async move {
            let request = session.request(Method::POST).held_open();
            session.call_through(request, "wait", json!({})).await
        }));
        let arrived = || {
            self.edge
                .calls_seen_by_children()
                .iter()
                .any(|call| call["name"] == "wait")
        };
        ensure!(
            self.edge.cx().eventually(arrived).await,
            "a call of `wait` never reached the child"
        );
        Ok(call)
    }

    /// Holds a GET stream open until the handle is dropped.
    pub fn open_stream(&self) -> AbortOnDropHandle<Result<Reply>> {
        let request = self.request(Method::GET).held_open();
        AbortOnDropHandle::new(tokio::spawn(async move {
            let hold = |mut response: reqwest::Response| async move {
                if !is_event_stream(&response) {
                    return read_body(response).await;
                }
                while response.chunk().await?.is_some() {}
                Ok("(an event stream, which the edge ended)".to_owned())
            };
            request.send_and_read(hold).await
        }))
    }

    pub async fn delete(&self) -> Result<Reply> {
        self.request(Method::DELETE).send().await
    }

    /// A valid admin request that names this session.
    pub fn admin(&self, endpoint: Endpoint) -> Request {
        self.edge.admin_for(endpoint, self.id())
    }

    pub async fn send(&self, endpoint: Endpoint) -> Result<Reply> {
        self.admin(endpoint).send().await
    }

    pub async fn set_up(&self, endpoint: Endpoint) -> Result<Reply> {
        self.admin(endpoint).set_up().await
    }

    /// The trust read, once the edge has let go of the last request. It may answer first.
    pub async fn trust_at_rest(&self) -> Result<Reply> {
        self.admin(Endpoint::Trust)
            .poll(|reply| reply.at("/ownership/requestStreamActive") != true)
            .await
    }

    /// The two capability ids that the suite's policies give. The first covers `echo`.
    pub async fn capabilities(&self) -> Result<[String; 2]> {
        let trust = self.set_up(Endpoint::Trust).await?;
        let id = |index: usize| trust.string(&format!("/capabilities/{index}/capabilityId"));
        let ids = [id(0)?, id(1)?];
        ids.iter().for_each(|id| {
            self.edge
                .cx()
                .with_normaliser(|normaliser| normaliser.name_capability(id))
        });
        Ok(ids)
    }

    /// Where a reply of `GET /admin/sessions` lists this session, as a JSON pointer.
    pub fn entry_in(&self, list: &Reply) -> Result<String> {
        let position = |pointer: &str| {
            let index = list
                .rows(pointer)
                .iter()
                .position(|row| row["sessionId"] == self.id())?;
            Some(format!("{pointer}/{index}"))
        };
        let entry = position("/activeSessions").or_else(|| position("/terminalSessions"));
        entry.with_context(|| format!("{} does not list a session that was opened", list.label))
    }

    async fn call_through(&self, request: Request, tool: &str, arguments: Value) -> Result<Reply> {
        let params = json!({"name": tool, "arguments": arguments});
        self.rpc(
            request.remark(format!("call of {tool}")),
            "tools/call",
            params,
        )
        .await
    }

    async fn rpc(&self, request: Request, method: &str, params: Value) -> Result<Reply> {
        let id = self.last_request_id.fetch_add(1, Ordering::Relaxed) + 1;
        let message = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        request
            .body(message)
            .send_and_read(|response| self.read_response(response, id))
            .await
    }

    async fn read_response(&self, response: reqwest::Response, id: u64) -> Result<String> {
        if !is_event_stream(&response) {
            return read_body(response).await;
        }
        let mut events = Box::pin(SseByteStream::new(response.bytes_stream()));
        while let Some(event) = events.next().await {
            // A priming event has no data.
            let Some(data) = event?.data.filter(|data| !data.trim().is_empty()) else {
                continue;
            };
            let message: Value = serde_json::from_str(&data)?;
            match (message.get("method"), message.get("id")) {
                (Some(method), Some(asked)) => self.answer_the_edge(method, asked).await?,
                (None, Some(answered)) if *answered == id => {
                    let _ = tokio::time::timeout(STREAM_END, events.count()).await;
                    return Ok(data);
                }
                _ => {}
            }
        }
        bail!("the event stream ended without a response")
    }

    async fn answer_the_edge(&self, method: &Value, id: &Value) -> Result<()> {
        let sample = json!({
            "role": "assistant", "model": "mock", "stopReason": "endTurn",
            "content": {"type": "text", "text": "sampled"},
        });
        let response = match method.as_str() {
            Some("sampling/createMessage") => json!({"jsonrpc": "2.0", "id": id, "result": sample}),
            Some("ping") => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
            _ => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "method not found"}})
            }
        };
        let request = self
            .request(Method::POST)
            .remark(format!("answer to {method}"));
        let reply = request.body(response).send().await?;
        ensure!(
            reply.is(202) || reply.is(200),
            "{} gave {}",
            reply.label,
            reply.summary()
        );
        Ok(())
    }
}

impl Reply {
    /// Whether a tool call was allowed and the tool reported no error.
    pub fn is_tool_success(&self) -> bool {
        self.is(200) && self.at("/result/content").is_array() && self.at("/result/isError") != true
    }

    /// The text of a tool error, if the reply is one.
    pub fn tool_error(&self) -> Option<String> {
        let texts = self
            .rows("/result/content")
            .iter()
            .filter_map(|part| part["text"].as_str());
        (self.is(200) && self.at("/result/isError") == true).then(|| texts.collect())
    }
}
