//! `/mcp`: MCP's Streamable HTTP transport, relayed to a stdio child.

mod call;
mod caller;
mod error;
mod exchange;
mod from_child;
mod from_client;
mod grants;
mod hosting;
mod initialize;
mod media;
mod question;
mod rate_limit;
mod requests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};

use crate::app::Edge;
use crate::http::listener::Peer;
use crate::jsonrpc::{self, Message};
use crate::session::{self, Accepts, Answer, Event, Session};
use crate::upstream::child::RelayId;
use caller::Caller;
use error::McpError;
use exchange::Exchange;
use rate_limit::RateLimit;

/// A reply that takes longer becomes a stream, so that proxies see bytes and clients can resume.
const PLAIN_REPLY_WINDOW: Duration = Duration::from_millis(500);

pub fn router(edge: Arc<Edge>) -> Router {
    let limits = &edge.config.limits;
    let rate_limit = RateLimit::new(limits.mcp_rate_limit, limits.max_rate_limit_peers);
    Router::new()
        .route("/mcp", post(receive).get(listen).delete(delete))
        .route_layer(from_fn_with_state(Arc::new(rate_limit), within_limits))
        .route("/.well-known/oauth-protected-resource", get(metadata))
        .route("/.well-known/oauth-protected-resource/mcp", get(metadata))
        .with_state(edge)
}

async fn within_limits(
    State(rate_limit): State<Arc<RateLimit>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, McpError> {
    if peer.over_limit {
        return Err(McpError::TooManyConnections);
    }
    rate_limit.admit(peer.address, Instant::now())?;
    Ok(next.run(request).await)
}

async fn receive(State(edge): State<Arc<Edge>>, request: Request) -> Result<Response, McpError> {
    const NO_SESSION: &str = "request requires MCP-Session-Id";
    let (head, body) = request.into_parts();
    let caller = Caller::authenticate(&edge, &head.headers).await?;
    let accepts = media::accepts(&head.headers).ok_or(McpError::PostNotAcceptable)?;
    match media::read_message(&head.headers, body, &edge.config.limits).await? {
        Message::Request(request) if request.method == "initialize" => {
            Box::pin(initialize::open(&edge, caller, request, accepts)).await
        }
        Message::Notification(note) if note.method == "initialize" => Err(
            McpError::InvalidRequest("initialize must be a JSON-RPC request with an id"),
        ),
        Message::Request(request) => {
            let session = caller.live_session(&edge, NO_SESSION)?;
            Ok(media::reply(relay(edge, session, request, accepts).await?))
        }
        Message::Notification(note) => {
            let session = caller.live_session(&edge, NO_SESSION)?;
            from_client::notification(&edge, &session, note).await?;
            Ok(StatusCode::ACCEPTED.into_response())
        }
        Message::Response(response) => {
            let session = caller.live_session(&edge, NO_SESSION)?;
            from_client::response(&edge, &session, response);
            Ok(StatusCode::ACCEPTED.into_response())
        }
    }
}

/// Runs the request in a task of its own: a client that hangs up has not cancelled it.
async fn relay(
    edge: Arc<Edge>,
    session: Arc<Session>,
    request: jsonrpc::Request,
    accepts: Accepts,
) -> Result<Answer, McpError> {
    admit(&edge, &session)?;
    let slot = edge.call_slots.clone().try_acquire_owned();
    let slot = slot.map_err(|_| McpError::TooManyCalls(edge.config.limits.max_calls_in_flight))?;
    let id = RelayId::fresh();
    let mut opened = session.streams.lock().open(id, request.id, accepts);
    let calls = edge.calls.clone();
    let exchange = Exchange::new(edge, session.clone(), id, opened.cancelled, slot);
    calls.spawn(requests::serve(exchange, request.method, request.params));
    let answer = match tokio::time::timeout(PLAIN_REPLY_WINDOW, &mut opened.answer).await {
        Ok(answer) => answer,
        Err(_) => {
            session.streams.lock().start_stream(id);
            opened.answer.await
        }
    };
    answer.map_err(|_| McpError::Internal("the request ended without an answer".to_owned()))
}

/// Counts a request as activity, if the session takes new ones.
fn admit(edge: &Edge, session: &Session) -> Result<(), McpError> {
    if edge.stopping.is_cancelled() {
        return Err(McpError::Stopping);
    }
    match edge.ledger.apply(session, Event::Activity) {
        session::State::Ready => Ok(()),
        state => Err(McpError::not_ready(edge, state)),
    }
}

async fn listen(
    State(edge): State<Arc<Edge>>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, McpError> {
    let caller = Caller::authenticate(&edge, &headers).await?;
    if media::accepts(&headers).is_none_or(|accepts| accepts == Accepts::Json) {
        return Err(McpError::GetNotAcceptable);
    }
    let session = caller.live_session(&edge, "GET stream requires MCP-Session-Id")?;
    admit(&edge, &session)?;
    if method == Method::HEAD {
        return Ok(media::event_stream(().into()));
    }
    let cursor = headers.get("last-event-id");
    let cursor = cursor.map(|value| value.to_str().unwrap_or_default());
    let frames = session.streams.lock().listen(cursor)?;
    Ok(media::reply(Answer::Stream(frames)))
}

async fn delete(State(edge): State<Arc<Edge>>, headers: HeaderMap) -> Result<StatusCode, McpError> {
    let caller = Caller::authenticate(&edge, &headers).await?;
    let entry = caller.session(&edge, McpError::BadHeader, "missing MCP-Session-Id")?;
    if entry.state().has_ended() {
        return Err(McpError::not_ready(&edge, entry.state()));
    }
    edge.ledger.apply_durably(&entry, Event::Delete).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn metadata(State(edge): State<Arc<Edge>>) -> Response {
    const ABSENT: &str = "protected resource metadata is not configured for this edge";
    match edge.auth.resource_metadata() {
        Some(document) => Json(document).into_response(),
        None => (StatusCode::NOT_FOUND, ABSENT).into_response(),
    }
}
