//! An MCP client of either era. It keeps all that it hears.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::sync::Notify;

const META: &str = "io.modelcontextprotocol/";

#[derive(Clone)]
pub(crate) struct Connection {
    pub http: reqwest::Client,
    pub url: String,
    pub token: String,
    /// `None` for a sessionless client.
    pub session: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Ending {
    /// With a JSON-RPC response.
    Answered(Value),
    /// With an HTTP status.
    Refused(u16, String),
    /// The connection broke, or the client left.
    Cut,
}

/// One request, as its client has seen it so far.
#[derive(Default)]
pub(crate) struct Conversation {
    pub heard: Mutex<String>,
    pub was_asked: Mutex<bool>,
    pub ending: Mutex<Option<Ending>>,
    /// Lets the client answer a question.
    pub may_answer: Notify,
}

impl Ending {
    pub(crate) fn result(&self) -> Option<&Value> {
        match self {
            Self::Answered(response) => response.get("result").filter(|it| it["isError"] != true),
            _ => None,
        }
    }

    pub(crate) fn says(&self, part: &str) -> bool {
        match self {
            Self::Answered(response) => response["result"]["content"].to_string().contains(part),
            Self::Refused(_, body) => body.contains(part),
            Self::Cut => false,
        }
    }
}

impl Connection {
    pub(crate) fn post(&self, mut message: Value) -> RequestBuilder {
        message["jsonrpc"] = "2.0".into();
        let request = self.http.post(&self.url).bearer_auth(&self.token);
        let request = request.header("accept", "application/json, text/event-stream");
        let request = match (&self.session, message["method"].as_str()) {
            (Some(id), _) => request.header("mcp-session-id", id),
            (None, None | Some("initialize")) => request,
            (None, Some(method)) => {
                let name = message["params"]["name"].as_str().unwrap_or_default();
                let request = request
                    .header("mcp-method", method)
                    .header("mcp-name", name);
                let meta = &mut message["params"]["_meta"];
                meta[format!("{META}protocolVersion")] = "2026-07-28".into();
                meta[format!("{META}clientCapabilities")] = json!({"elicitation": {}});
                meta[format!("{META}clientInfo")] = json!({"name": "promises", "version": "1"});
                meta[format!("{META}logLevel")] = "debug".into();
                request.header("mcp-protocol-version", "2026-07-28")
            }
        };
        request.json(&message)
    }

    /// The new session's id.
    pub(crate) async fn initialize(&self) -> Result<String, Ending> {
        let info = json!({"name": "promises", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": info});
        let request = self.post(json!({"id": 0, "method": "initialize", "params": params}));
        let response = request.send().await.map_err(|_| Ending::Cut)?;
        match response
            .headers()
            .get("mcp-session-id")
            .map(|id| id.to_str())
        {
            Some(Ok(id)) => Ok(id.to_owned()),
            _ => Err(refusal(response).await),
        }
    }

    pub(crate) async fn converse(self, request: Value, conversation: Arc<Conversation>) {
        let ending = self.follow(request, &conversation).await;
        *conversation.ending.lock() = Some(ending.unwrap_or(Ending::Cut));
    }

    async fn follow(&self, mut request: Value, conversation: &Arc<Conversation>) -> Result<Ending> {
        loop {
            let response = self.post(request.clone()).send().await?;
            if response.status() != 200 {
                return Ok(refusal(response).await);
            }
            let answer = self.read(response, conversation).await?;
            if answer["result"]["resultType"] != "input_required" {
                return Ok(Ending::Answered(answer));
            }
            *conversation.was_asked.lock() = true;
            conversation.may_answer.notified().await;
            let questions = answer["result"]["inputRequests"]
                .as_object()
                .context("no questions")?;
            let answers = questions
                .keys()
                .map(|key| (key.clone(), json!({"action": "accept"})));
            request["params"]["inputResponses"] = answers.collect();
            request["params"]["requestState"] = answer["result"]["requestState"].clone();
        }
    }

    async fn read(&self, response: Response, conversation: &Arc<Conversation>) -> Result<Value> {
        let hear = |text: &str| {
            *conversation.heard.lock() += text;
            text.parse::<Value>().unwrap_or_default()
        };
        if response
            .headers()
            .get("content-type")
            .is_some_and(|it| it == "application/json")
        {
            return Ok(hear(&response.text().await?));
        }
        let mut events = SseStream::from_bytes_stream(response.bytes_stream());
        let mut question = None;
        loop {
            tokio::select! {
                event = events.next() => {
                    let message = hear(&event.context("the stream ended")??.data.unwrap_or_default());
                    match (message.get("id"), message.get("method")) {
                        (Some(_), None) => return Ok(message),
                        (Some(id), Some(_)) => (question, *conversation.was_asked.lock()) = (Some(id.clone()), true),
                        (None, _) => {}
                    }
                }
                () = conversation.may_answer.notified(), if question.is_some() => {
                    let answer = json!({"id": question.take(), "result": {"action": "accept"}});
                    // A client whose answer is refused gives up.
                    self.post(answer).send().await?.error_for_status()?;
                }
            }
        }
    }
}

async fn refusal(response: Response) -> Ending {
    Ending::Refused(
        response.status().as_u16(),
        response.text().await.unwrap_or_default(),
    )
}
