//! A proxy in front of a real plane, which fails on demand.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

use super::{Plane, http_client, outcome};

#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    Stall,
    /// The plane never hears of the request.
    Answer(u16, &'static str),
    /// The plane acts, and the edge gets a 502.
    LoseAnswer,
    AlterRequest(fn(&mut Value)),
    AlterAnswer(fn(&mut Value)),
}

struct Shared {
    plane: String,
    http: reqwest::Client,
    mishaps: Mutex<Vec<(&'static str, Mishap)>>,
    seen: Mutex<Vec<String>>,
}

pub(crate) struct Gateway {
    pub url: String,
    shared: Arc<Shared>,
}

impl Gateway {
    pub(crate) async fn before(plane: &Plane) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            plane: plane.url.clone(),
            http: http_client(),
            mishaps: Mutex::default(),
            seen: Mutex::default(),
        });
        let router = axum::Router::new()
            .fallback(relay)
            .with_state(shared.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, shared }
    }

    /// Befalls each request whose `METHOD /path?query` begins with `start`. The newest rule wins.
    pub(crate) fn on(&self, start: &'static str, mishap: Mishap) {
        self.shared.mishaps.lock().insert(0, (start, mishap));
    }

    pub(crate) fn mend(&self) {
        self.shared.mishaps.lock().clear();
    }

    pub(crate) fn count(&self, start: &str) -> usize {
        self.shared
            .seen
            .lock()
            .iter()
            .filter(|line| line.starts_with(start))
            .count()
    }
}

async fn relay(
    State(shared): State<Arc<Shared>>,
    head: Parts,
    mut body: Bytes,
) -> (StatusCode, String) {
    let line = format!("{} {}", head.method, head.uri);
    let rule = shared
        .mishaps
        .lock()
        .iter()
        .find(|(start, _)| line.starts_with(start))
        .copied();
    shared.seen.lock().push(line);
    let mishap = rule.map(|(_, mishap)| mishap);
    let status = |code| StatusCode::from_u16(code).unwrap();
    match mishap {
        Some(Mishap::Stall) => std::future::pending().await,
        Some(Mishap::Answer(code, text)) => return (status(code), text.to_owned()),
        Some(Mishap::AlterRequest(alter)) => body = altered(&body, alter).into(),
        _ => {}
    }
    let mut headers = head.headers;
    headers.remove("content-length");
    let request = shared
        .http
        .request(head.method, format!("{}{}", shared.plane, head.uri));
    let (code, text) = outcome(request.headers(headers).body(body)).await;
    match mishap {
        Some(Mishap::LoseAnswer) => (StatusCode::BAD_GATEWAY, String::new()),
        Some(Mishap::AlterAnswer(alter)) => (status(code), altered(text.as_bytes(), alter)),
        _ => (status(code), text),
    }
}

fn altered(json: &[u8], alter: fn(&mut Value)) -> String {
    let mut value = serde_json::from_slice(json).unwrap();
    alter(&mut value);
    value.to_string()
}
