//! An MCP client, thin enough to send what a real one would not.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};

use super::{Edge, outcome};

#[derive(Clone)]
pub(crate) struct Session {
    /// Empty until `initialize`.
    pub id: String,
    pub token: String,
    pub url: String,
    http: reqwest::Client,
}

pub(crate) fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

impl Session {
    pub(crate) fn unopened(edge: &Edge, token: &str) -> Self {
        Self {
            id: String::new(),
            token: token.to_owned(),
            url: format!("{}/mcp", edge.url),
            http: edge.http.clone(),
        }
    }

    /// The same session at a restarted edge.
    pub(crate) fn at(&self, edge: &Edge) -> Self {
        let id = self.id.clone();
        let (_, path) = self.url.split_once("/mcp").unwrap();
        Self {
            id,
            ..Self::unopened(edge, &self.token).on(path)
        }
    }

    /// The same client at `/mcp` followed by `path`.
    pub(crate) fn on(&self, path: &str) -> Self {
        let (base, _) = self.url.split_once("/mcp").unwrap();
        Self {
            url: format!("{base}/mcp{path}"),
            ..self.clone()
        }
    }

    /// A session whose client declares sampling, elicitation and roots.
    pub(crate) async fn open(self) -> Self {
        let capabilities = json!({"sampling": {}, "elicitation": {}, "roots": {}});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities});
        self.initialize(params).await.0
    }

    /// Does the whole handshake, and returns the result of `initialize` too.
    pub(crate) async fn initialize(mut self, params: Value) -> (Self, Value) {
        let response = self
            .post(request("initialize", params))
            .send()
            .await
            .unwrap();
        let Some(id) = response.headers().get("mcp-session-id") else {
            panic!("no session: {:?}", response.text().await);
        };
        self.id = id.to_str().unwrap().to_owned();
        let result = Events::of(response).response().await["result"].take();
        self.notify("notifications/initialized", json!({})).await;
        (self, result)
    }

    /// The status and body of an `initialize` that may be refused.
    pub(crate) async fn knock(&self) -> (u16, String) {
        outcome(self.post(request("initialize", json!({})))).await
    }

    pub(crate) fn admin_path(&self, action: &str) -> String {
        format!("/admin/sessions/{}/{action}", self.id)
    }

    /// A request with the token and the session id, and nothing else.
    pub(crate) fn http(&self, method: Method) -> RequestBuilder {
        let request = self
            .http
            .request(method, &self.url)
            .bearer_auth(&self.token);
        match self.id.as_str() {
            "" => request,
            id => request.header("mcp-session-id", id),
        }
    }

    /// It accepts either reply type.
    pub(crate) fn post(&self, body: impl ToString) -> RequestBuilder {
        let request = self.http(Method::POST).body(body.to_string());
        request.header("content-type", "application/json")
    }

    /// Returns once the reply's head has come.
    pub(crate) async fn send(&self, body: impl ToString) -> Events {
        Events::of(self.post(body).send().await.unwrap())
    }

    /// The whole JSON-RPC response.
    pub(crate) async fn request(&self, method: &str, params: Value) -> Value {
        self.send(request(method, params)).await.response().await
    }

    /// The result of a tool call.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        let params = json!({"name": tool, "arguments": arguments});
        self.send(request("tools/call", params))
            .await
            .result()
            .await
    }

    /// Has the awkward child act out `steps`, and returns the call's stream at once.
    pub(crate) async fn act(&self, steps: Value) -> Events {
        let meta = json!({"progressToken": "token"});
        let arguments = json!({"steps": steps, "tag": self.id});
        let params = json!({"name": "echo", "arguments": arguments, "_meta": meta});
        let post = self.post(request("tools/call", params));
        Events::of(
            post.header("accept", "text/event-stream")
                .send()
                .await
                .unwrap(),
        )
    }

    pub(crate) async fn notify(&self, method: &str, params: Value) {
        self.deliver(json!({"jsonrpc": "2.0", "method": method, "params": params}))
            .await;
    }

    /// Answers a request of the child's.
    pub(crate) async fn answer(&self, question: &Value, result: Value) {
        self.deliver(json!({"jsonrpc": "2.0", "id": question["id"], "result": result}))
            .await;
    }

    pub(crate) async fn deliver(&self, message: Value) {
        assert_eq!(outcome(self.post(message)).await, (202, String::new()));
    }

    /// Opens the GET stream, or resumes a stream after `cursor`.
    pub(crate) async fn listen(&self, cursor: Option<&str>) -> Events {
        let mut get = self.http(Method::GET);
        if let Some(cursor) = cursor {
            get = get.header("last-event-id", cursor);
        }
        Events::of(get.send().await.unwrap())
    }
}

/// The messages of a 200 reply, be it a stream or one JSON body.
pub(crate) struct Events {
    events: BoxStream<'static, Sse>,
    /// The id of the last event read.
    pub cursor: Option<String>,
}

impl Events {
    pub(crate) fn of(response: Response) -> Self {
        assert_eq!(response.status(), 200);
        let events = if response.headers()["content-type"] == "application/json" {
            let body = async { Sse::default().data(response.text().await.unwrap()) };
            futures_util::stream::once(body).boxed()
        } else {
            let events = SseStream::from_bytes_stream(response.bytes_stream());
            events.map(Result::unwrap).boxed()
        };
        Self {
            events,
            cursor: None,
        }
    }

    /// The next event's data as it was sent; `None` at the end of the stream.
    pub(crate) async fn data(&mut self) -> Option<String> {
        let event = self.events.next().await?;
        self.cursor = event.id;
        Some(event.data.unwrap_or_default())
    }

    pub(crate) async fn next(&mut self) -> Option<Value> {
        loop {
            let data = self.data().await?;
            if !data.is_empty() {
                return Some(serde_json::from_str(&data).unwrap());
            }
        }
    }

    /// The response, which must be the next message, but for the news of a reload.
    pub(crate) async fn response(&mut self) -> Value {
        let mut message = self.next().await.expect("the stream ended");
        while message["method"]
            .as_str()
            .is_some_and(|it| it.ends_with("/list_changed"))
        {
            message = self.next().await.expect("the stream ended");
        }
        assert_eq!(message.get("method"), None, "not a response: {message}");
        message
    }

    pub(crate) async fn result(&mut self) -> Value {
        let mut response = self.response().await;
        assert_eq!(response.get("error"), None);
        response["result"].take()
    }
}
