//! A control plane for an edge to forward to. It records each call, and can be made to fail.

mod data;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::{Body, Bytes};
use axum::extract::{Query, State};
use axum::http::header::{AUTHORIZATION, CONNECTION};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Launch, lock};
pub(crate) use data::{PlaneData, RevokeFailure};

/// What the plane does with a call that bears its token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Behaviour {
    Serve,
    Refuse(StatusCode),
    /// Holds the call until the behaviour changes.
    Stall,
    /// Breaks the connection off.
    Cut,
}

#[derive(Clone)]
pub(crate) struct PlaneCall {
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub body: Value,
    pub has_token: bool,
    pub authorization: Option<String>,
}

impl PlaneCall {
    pub(crate) fn is(&self, method: &Method, path: &str) -> bool {
        self.method == method && self.path == path
    }
}

/// It serves until its last clone is dropped.
#[derive(Clone)]
pub(crate) struct ControlPlane {
    cx: Context,
    url: String,
    shared: Arc<Shared>,
    server: Arc<AbortOnDropHandle<io::Result<()>>>,
    /// An open connection keeps the port from another scenario once the listener has closed.
    _port_holder: Arc<(TcpStream, TcpStream)>,
}

/// Takes a plane down.
pub(crate) struct Switch(ControlPlane);

struct Shared {
    /// The `Connection` header of each answer.
    connection: &'static str,
    token: String,
    behaviour: watch::Sender<Behaviour>,
    data: Mutex<PlaneData>,
    calls: Mutex<Vec<PlaneCall>>,
}

impl Context {
    pub(crate) fn control_plane(&self) -> io::Result<ControlPlane> {
        self.start_plane("keep-alive")
    }

    /// No connection to this one outlives its call, so once it is down, it is wholly down.
    pub(crate) fn control_plane_with_switch(&self) -> io::Result<(ControlPlane, Switch)> {
        let plane = self.start_plane("close")?;
        Ok((plane.clone(), Switch(plane)))
    }

    fn start_plane(&self, connection: &'static str) -> io::Result<ControlPlane> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let port_holder = (TcpStream::connect(address)?, listener.accept()?.0);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (url, secret) = (
            format!("http://{address}"),
            hex::encode(rand::random::<[u8; 12]>()),
        );
        self.keep_secret(&secret);
        self.with_normaliser(|normaliser| normaliser.alias(&url, "[control URL]"));
        let shared = Arc::new(Shared {
            connection,
            token: format!("Control-{secret}-Token"),
            behaviour: watch::Sender::new(Behaviour::Serve),
            data: Mutex::new(PlaneData::new()),
            calls: Mutex::default(),
        });
        let router = Router::new().fallback(receive).with_state(shared.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(ControlPlane {
            cx: self.clone(),
            url,
            shared,
            server: Arc::new(AbortOnDropHandle::new(server)),
            _port_holder: Arc::new(port_holder),
        })
    }
}

impl ControlPlane {
    /// The least that an edge can forward on.
    pub(crate) fn edge(&self) -> Launch {
        self.cx.edge_without_stores().forwarding_to(self)
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn token(&self) -> &str {
        &self.shared.token
    }

    /// Its data, to read or to change behind the edge's back.
    pub(crate) fn data(&self) -> MutexGuard<'_, PlaneData> {
        lock(&self.shared.data)
    }

    pub(crate) fn behave(&self, behaviour: Behaviour) {
        self.shared.behaviour.send_replace(behaviour);
    }

    /// The calls that arrived since this was last asked.
    pub(crate) fn take_calls(&self) -> Vec<PlaneCall> {
        std::mem::take(&mut lock(&self.shared.calls))
    }
}

impl Switch {
    /// From here on, connections are refused. The calls that it holds break off.
    pub(crate) async fn turn_off(self) {
        let ControlPlane { cx, server, .. } = &self.0;
        server.abort();
        self.0.behave(Behaviour::Cut);
        cx.eventually(|| server.is_finished()).await;
    }
}

async fn receive(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let bearer = format!("Bearer {}", shared.token);
    let call = PlaneCall {
        method,
        path: uri.path().to_owned(),
        query,
        body: serde_json::from_slice(&body).unwrap_or_default(),
        has_token: headers
            .get(AUTHORIZATION)
            .is_some_and(|header| *header == bearer),
        authorization: (headers.get(AUTHORIZATION))
            .map(|it| crate::text::lossy(it.as_bytes().to_vec())),
    };
    lock(&shared.calls).push(call.clone());
    let mut behaviour = shared.behaviour.subscribe();
    let behaviour = behaviour
        .wait_for(|now| *now != Behaviour::Stall)
        .await
        .map(|now| *now);
    let answer = match behaviour {
        Ok(Behaviour::Cut) => {
            let broken = futures_util::stream::iter([Err::<Bytes, _>("the plane is down")]);
            return Body::from_stream(broken).into_response();
        }
        _ if !call.has_token => Err((
            StatusCode::UNAUTHORIZED,
            "missing or invalid control bearer token",
        )),
        Ok(Behaviour::Refuse(status)) => Err((status, "the plane refuses every call")),
        _ => lock(&shared.data).answer(&call),
    };
    let (status, body) = match answer {
        Ok(body) => (StatusCode::OK, body),
        Err((status, error)) => (status, json!({"error": error})),
    };
    (status, [(CONNECTION, shared.connection)], Json(body)).into_response()
}
