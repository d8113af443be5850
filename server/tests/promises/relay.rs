//! The address at which edges find their plane. It can lead to another plane, or fail.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Default)]
pub(crate) struct Way {
    /// `None` while the plane is down.
    pub plane: Option<String>,
    /// It refuses each receipt that holds this.
    pub refuses: Option<String>,
    pub holds_charges: bool,
    pub held_charges: usize,
}

pub(crate) struct Relay {
    pub url: String,
    pub way: watch::Sender<Way>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Relay {
    pub(crate) async fn start(http: reqwest::Client) -> std::io::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let way = watch::Sender::default();
        let state = Arc::new((http, way.clone()));
        let router = axum::Router::new().fallback(pass_on).with_state(state);
        Ok(Self {
            url: format!("http://{}", listener.local_addr()?),
            way,
            _serving: AbortOnDropHandle::new(tokio::spawn(
                axum::serve(listener, router).into_future(),
            )),
        })
    }
}

async fn pass_on(
    State(state): State<Arc<(reqwest::Client, watch::Sender<Way>)>>,
    head: Parts,
    body: Bytes,
) -> Result<(StatusCode, Bytes), StatusCode> {
    let ((http, way), path) = (&*state, head.uri.path());
    if way.borrow().holds_charges && (path.ends_with("/increment") || path.ends_with("/charges")) {
        way.send_modify(|way| way.held_charges += 1);
        let _ = way.subscribe().wait_for(|way| !way.holds_charges).await;
    }
    let Way { plane, refuses, .. } = way.borrow().clone();
    if path.contains("/receipts")
        && refuses.is_some_and(|it| String::from_utf8_lossy(&body).contains(&it))
    {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    let url = format!("{}{}", plane.ok_or(StatusCode::BAD_GATEWAY)?, head.uri);
    let request = http
        .request(head.method, url)
        .headers(head.headers)
        .body(body);
    let answer = async {
        let response = request.send().await?;
        reqwest::Result::Ok((response.status(), response.bytes().await?))
    };
    answer.await.map_err(|_| StatusCode::BAD_GATEWAY)
}
