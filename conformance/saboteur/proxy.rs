//! Carries each request to the real server and its reply back, through the fault's hooks.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use crate::connection::Connection;
use crate::exchange::{Exchange, Request};
use crate::fault::Fault;
use crate::launch::Launch;

pub(crate) struct Proxy {
    /// The launch as the suite asked for it.
    pub asked: Launch,
    /// What opens the real server's admin routes.
    pub admin_token: String,
    /// What a fault keeps between requests.
    pub memory: Mutex<HashMap<String, Value>>,
    fault: Fault,
    upstream: SocketAddr,
    /// One for each address that requests come from, so that the server can tell them apart too.
    clients: Mutex<HashMap<Option<IpAddr>, reqwest::Client>>,
}

impl Proxy {
    pub(crate) fn router(
        asked: Launch,
        launched: &Launch,
        fault: Fault,
        upstream: SocketAddr,
    ) -> Result<Router> {
        // reqwest needs a provider even for plain HTTP.
        #[expect(deprecated, reason = "the saboteur makes no TLS connection with it")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let proxy = Self {
            asked,
            admin_token: launched.admin_token().to_owned(),
            memory: Mutex::default(),
            fault,
            upstream,
            clients: Mutex::default(),
        };
        Ok(Router::new()
            .fallback(carry)
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new(proxy)))
    }

    fn client_at(&self, source: Option<IpAddr>) -> reqwest::Client {
        let mut clients = self.clients.lock().expect("a panic ends the process");
        let new = || {
            let builder = reqwest::Client::builder().no_proxy().local_address(source);
            let builder = builder.redirect(reqwest::redirect::Policy::none());
            builder
                .tls_certs_only([])
                .build()
                .expect("a client with no roots can be built")
        };
        clients.entry(source).or_insert_with(new).clone()
    }

    pub(crate) async fn send(&self, request: &Request) -> reqwest::Result<reqwest::Response> {
        let url = format!("http://{}{}", self.upstream, request.target());
        self.client_at(request.source)
            .request(request.method.clone(), url)
            .headers(end_to_end(request.headers.clone()))
            .body(request.body.clone())
            .send()
            .await
    }
}

async fn carry(
    State(proxy): State<Arc<Proxy>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request {
        source: Some(connection.peer.ip()).filter(|ip| *ip != Ipv4Addr::LOCALHOST),
        method,
        path: uri.path().to_owned(),
        query: uri.query().unwrap_or_default().to_owned(),
        headers,
        body,
        has_capitalised_names: connection.capitalises_header_names(),
        earlier_on_its_connection: connection.count_request(),
    };
    let mut exchange = Exchange::new(proxy.clone(), request);
    proxy.fault.change_request(&mut exchange);
    if !exchange.is_answered() && exchange.forward().await.is_err() {
        // The server dropped the connection. A body that fails does the same to the client.
        let lost = futures_util::stream::iter([Err::<Bytes, _>("the server is gone")]);
        return Body::from_stream(lost).into_response();
    }
    let received = exchange.json.clone();
    proxy.fault.change_reply(&mut exchange);

    let body = match exchange.stream {
        Some(stream) => stream,
        None if exchange.json == received || exchange.json.is_null() => exchange.text.into(),
        None => exchange.json.to_string().into(),
    };
    let status = StatusCode::from_u16(exchange.status).expect("a fault sets a valid status");
    let mut response = (status, body).into_response();
    *response.headers_mut() = end_to_end(exchange.reply_headers);
    response
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}
