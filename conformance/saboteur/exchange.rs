//! One request and its reply, with everything that a fault can do to them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, MutexGuard};

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, HeaderValue, Method};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use url::form_urlencoded;

use crate::json::{Edit, elements, text};
use crate::launch::Launch;
use crate::proxy::Proxy;
use crate::route::{Route, session_in};

#[derive(Clone, Default)]
pub(crate) struct Request {
    /// The client's address, unless that is 127.0.0.1.
    pub source: Option<IpAddr>,
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub has_capitalised_names: bool,
    pub earlier_on_its_connection: u64,
}

impl Request {
    pub(crate) fn target(&self) -> String {
        match self.query.as_str() {
            "" => self.path.clone(),
            query => format!("{}?{query}", self.path),
        }
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub(crate) fn params(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.query.as_bytes())
    }

    pub(crate) fn set_header(&mut self, name: &'static str, value: &str) {
        self.headers.insert(name, header_value(value));
    }
}

pub(crate) struct Exchange {
    pub route: Route,
    /// The request as it came. Methods that read a request read this one.
    pub asked: Request,
    /// The request as it goes on. Methods that change a request change this one.
    pub sent: Request,
    /// 0 until there is a reply.
    pub status: u16,
    pub reply_headers: HeaderMap,
    /// The reply's body, if it is an event stream.
    pub stream: Option<Body>,
    /// The reply's body, if it is JSON. Once changed, it is sent in place of `text`.
    pub json: Value,
    pub text: String,
    proxy: Arc<Proxy>,
}

/// The request.
impl Exchange {
    pub(crate) fn new(proxy: Arc<Proxy>, request: Request) -> Self {
        Self {
            route: Route::of(&request.method, &request.path, &request.json()),
            asked: request.clone(),
            sent: request,
            status: 0,
            reply_headers: HeaderMap::new(),
            stream: None,
            json: Value::Null,
            text: String::new(),
            proxy,
        }
    }

    pub(crate) fn launch(&self) -> &Launch {
        &self.proxy.asked
    }

    pub(crate) fn header(&self, name: &str) -> Option<String> {
        let value = self.asked.headers.get(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    }

    pub(crate) fn bearer(&self) -> Option<String> {
        let header = self.header("authorization")?;
        header.strip_prefix("Bearer ").map(str::to_owned)
    }

    /// The session that the path or the header names.
    pub(crate) fn session(&self) -> String {
        let in_path = session_in(&self.asked.path).map(str::to_owned);
        in_path
            .or(self.header("mcp-session-id"))
            .unwrap_or_default()
    }

    pub(crate) fn param(&self, key: &str) -> Option<String> {
        let found = self.asked.params().find(|(each, _)| each == key);
        found.map(|(_, value)| value.into_owned())
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.param("limit")?.parse().ok()
    }

    pub(crate) fn drop_param(&mut self, key: &str) {
        let others = self.sent.params().filter(|(each, _)| each != key);
        self.sent.query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(others)
            .finish();
    }

    pub(crate) fn set_param(&mut self, key: &str, value: impl ToString) {
        self.drop_param(key);
        self.sent.query = form_urlencoded::Serializer::new(self.sent.query.clone())
            .append_pair(key, &value.to_string())
            .finish();
    }

    pub(crate) fn set_bearer(&mut self, token: &str) {
        let header = format!("Bearer {token}");
        self.sent.set_header("authorization", &header);
    }

    /// Gives the request the admin token.
    pub(crate) fn authorize(&mut self) {
        self.set_bearer(&self.proxy.admin_token.clone());
    }

    /// Makes the request one for another of the pairs.
    pub(crate) fn divert(&mut self, route: Route) {
        self.sent.method = route.method();
        self.sent.path = route.path(&self.session());
    }
}

/// The reply.
impl Exchange {
    pub(crate) fn is_answered(&self) -> bool {
        self.status != 0
    }

    pub(crate) async fn forward(&mut self) -> reqwest::Result<()> {
        let response = self.proxy.send(&self.sent).await?;
        self.status = response.status().as_u16();
        self.reply_headers = response.headers().clone();
        let media_type = self.reply_headers.get("content-type");
        if media_type.is_some_and(|media| media.as_bytes().starts_with(b"text/event-stream")) {
            self.stream = Some(Body::from_stream(response.bytes_stream()));
        } else {
            self.text = response.text().await?;
            self.json = serde_json::from_str(&self.text).unwrap_or_default();
        }
        Ok(())
    }

    pub(crate) fn answer(&mut self, status: u16, text: &str) {
        (self.status, self.text) = (status, text.to_owned());
        (self.json, self.stream) = (Value::Null, None);
        self.set_reply_header("content-type", "text/plain; charset=utf-8");
    }

    pub(crate) fn answer_json(&mut self, status: u16, body: Value) {
        self.answer(status, &body.to_string());
        self.json = body;
        self.set_reply_header("content-type", "application/json");
    }

    /// Ends the edge at once, as an uncaught error would.
    pub(crate) fn crash(&self) {
        std::process::exit(1);
    }

    /// Answers a tool call.
    pub(crate) fn answer_call(&mut self, text: &str, is_error: bool) {
        let result = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        let id = self.asked.json()["id"].take();
        self.answer_json(200, json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }

    pub(crate) fn set_reply_header(&mut self, name: &'static str, value: &str) {
        self.reply_headers.insert(name, header_value(value));
    }

    /// Changes the rows of one of the four lists, and keeps `count` true.
    pub(crate) fn rows(&mut self, change: impl FnMut(&mut Vec<Value>)) {
        let rows = self.route.rows();
        self.json.list(rows, change);
        let count = self.json.pointer(rows).map_or(0, |all| elements(all).len());
        self.json.set("/count", count);
    }
}

/// Edits of the reply's JSON.
impl Edit for Exchange {
    fn each(&mut self, pointer: &str, visit: impl FnMut(&mut Value)) {
        self.json.each(pointer, visit);
    }
}

/// Requests of the fault's own, and its memory.
impl Exchange {
    /// Sends `sent` now, and takes the reply in place of any earlier one.
    pub(crate) fn resend(&mut self) {
        if Handle::current().block_on(self.forward()).is_err() {
            self.answer(502, "the server is gone");
        }
    }

    /// Sends a changed copy of the request past the gate, and returns the reply's JSON.
    pub(crate) fn aside(&self, change: impl FnOnce(&mut Exchange)) -> Value {
        let mut copy = Exchange::new(self.proxy.clone(), self.asked.clone());
        copy.sent.headers.remove("origin");
        copy.authorize();
        change(&mut copy);
        copy.resend();
        copy.json
    }

    /// Asks one of the pairs about this request's session.
    pub(crate) fn ask(&self, route: Route) -> Value {
        self.ask_about(route, &self.session())
    }

    pub(crate) fn ask_about(&self, route: Route, session: &str) -> Value {
        self.aside(|copy| {
            copy.sent.method = route.method();
            copy.sent.path = route.path(session);
            copy.sent.query.clear();
        })
    }

    pub(crate) fn revoke(&self, capability: &Value) {
        self.aside(|copy| {
            copy.divert(Route::Revoke);
            copy.sent.set_header("content-type", "application/json");
            copy.sent.body = json!({"capability_id": capability}).to_string().into();
        });
    }

    /// This request's session as the server lists it, or null.
    pub(crate) fn entry(&self) -> Value {
        let list = self.ask(Route::Sessions);
        let mut all = ["activeSessions", "terminalSessions"]
            .into_iter()
            .flat_map(|key| elements(&list[key]));
        all.find(|entry| entry["sessionId"] == self.session())
            .cloned()
            .unwrap_or_default()
    }

    /// The state of this request's session, or nothing if the server knows none.
    pub(crate) fn state(&self) -> String {
        text(&self.entry()["lifecycle"]["state"]).to_owned()
    }

    /// Whether this request's session has a call in flight.
    pub(crate) fn is_busy(&self) -> bool {
        self.entry()["ownership"]["requestStreamActive"] == true
    }

    pub(crate) fn has_a_stream(&self) -> bool {
        self.entry()["ownership"]["notificationStreamAttached"] == true
    }

    fn memory(&self) -> MutexGuard<'_, HashMap<String, Value>> {
        self.proxy.memory.lock().expect("a panic ends the process")
    }

    pub(crate) fn remember(&self, key: &str, value: impl Into<Value>) {
        self.memory().insert(key.to_owned(), value.into());
    }

    /// Null if nothing was remembered.
    pub(crate) fn recall(&self, key: &str) -> Value {
        self.memory().get(key).cloned().unwrap_or_default()
    }

    /// Counts this occasion, from 1.
    pub(crate) fn count(&self, key: &str) -> u64 {
        let mut memory = self.memory();
        let count = memory.get(key).and_then(Value::as_u64).unwrap_or(0) + 1;
        memory.insert(key.to_owned(), count.into());
        count
    }

    /// Keeps a part of the reply as it was in the first reply to the same target.
    pub(crate) fn freeze(&mut self, pointer: &str) {
        let key = format!("{}#{pointer}", self.asked.target());
        let now = self.json.pointer(pointer).cloned().unwrap_or_default();
        let first = self.memory().entry(key).or_insert(now).clone();
        self.each(pointer, |value| *value = first.clone());
    }
}

fn header_value(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(text.as_bytes()).expect("a fault sets a valid header")
}
