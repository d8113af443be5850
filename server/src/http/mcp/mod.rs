//! `/mcp` and `/mcp/NAME`: MCP's Streamable HTTP transport, in front of the gateway.

mod cors;
mod error;
mod headers;
mod media;
mod rate_limit;
mod sessionless;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::ALLOW;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};

pub(crate) use error::EndedSessionStatus;
pub(crate) use media::BodyLimits;
pub(crate) use rate_limit::RateLimit;

use crate::http::listener::Peer;
use chio_auth::{Authenticator, Credential, METADATA_PATH};
use chio_gateway::session::{Accepts, Session};
use chio_gateway::{Caller, Gateway, Rejection};
use chio_servers::{NoAccess, Server, Servers};
use chio_types::ids::{Principal, ServerName};
use chio_types::jsonrpc::Line;
use chio_types::metrics::Metrics;
use error::McpError;
use headers::{SESSION_HEADER, VERSION_HEADER, allows_sessionless, is_at_least, session_id};
use media::Incoming;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub has_named_servers: bool,
    pub sessionless: bool,
    pub ended_session_status: EndedSessionStatus,
    pub body: BodyLimits,
}

pub(crate) struct Transport {
    pub options: Options,
    /// With `--servers` this counts only refused tokens.
    pub by_address: RateLimit<IpAddr>,
    pub by_principal: RateLimit<Principal>,
    pub auth: Arc<Authenticator>,
    pub servers: Arc<Servers>,
    pub gateway: Arc<Gateway>,
    pub metrics: Arc<Metrics>,
}

pub(crate) fn router(transport: Transport) -> Router {
    let mut router = Router::new()
        .route("/mcp", any(serve))
        .route("/mcp/", any(serve));
    if transport.options.has_named_servers {
        router = router
            .route("/mcp/{name}", any(serve))
            .route("/mcp/{name}/", any(serve));
    }
    let metadata = get(metadata).options(async || cors::public(StatusCode::NO_CONTENT));
    router
        .route(METADATA_PATH, metadata.clone())
        .route(&format!("{METADATA_PATH}/{{*rest}}"), metadata)
        .with_state(Arc::new(transport))
}

async fn serve(
    State(transport): State<Arc<Transport>>,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let mut response = transport
        .route(peer, &head, body)
        .await
        .unwrap_or_else(|error| transport.refuse(error, None));
    if let Ok(Some(origin)) = transport.auth.network().check_origin(&head.headers) {
        cors::share_with(origin, &mut response);
    }
    response
}

impl Transport {
    async fn route(&self, peer: Peer, head: &Parts, body: Body) -> Result<Response, McpError> {
        if peer.over_limit {
            return Err(McpError::TooManyConnections);
        }
        let (headers, network) = (&head.headers, self.auth.network());
        let address = network.caller_address(peer.address, headers);
        let counts_principals = self.options.has_named_servers;
        if !counts_principals {
            self.by_address.admit(address, Instant::now())?;
        }
        let is_preflight = head.method == Method::OPTIONS && cors::is_preflight(headers);
        if !is_preflight
            && !matches!(
                head.method,
                Method::POST | Method::GET | Method::HEAD | Method::DELETE
            )
        {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, cors::METHODS)]).into_response());
        }
        let origin = network
            .check_origin(headers)
            .map_err(|_| McpError::Origin)?;
        if is_preflight {
            return Ok(cors::preflight(headers));
        }
        let name = head
            .uri
            .path()
            .split('/')
            .nth(2)
            .filter(|name| !name.is_empty());
        let credential = self
            .auth
            .admit(headers, address, name)
            .await
            .map_err(McpError::from);
        match &credential {
            _ if !counts_principals => {}
            Ok(caller) => self
                .by_principal
                .admit(caller.principal().clone(), Instant::now())?,
            Err(error) if error.cause() == "token" => {
                self.by_address.admit(address, Instant::now())?
            }
            Err(_) => {}
        }
        let caller = Caller {
            credential: credential?,
            origin: origin.map(str::to_owned),
            server: self.server(&name.map(Into::into))?,
        };
        let credential = caller.credential.clone();
        let answered = match head.method {
            Method::POST => self.receive(caller, address, headers, body).await,
            _ if self.options.sessionless && allows_sessionless(headers) => {
                Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response())
            }
            Method::DELETE => self.delete(&caller, headers).await,
            _ => self.listen(caller, head).await,
        };
        answered.map_err(|error| self.refusal_of(&credential, address, error))
    }

    async fn receive(
        &self,
        mut caller: Caller,
        address: IpAddr,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<Response, McpError> {
        const NO_SESSION: &str = "request requires MCP-Session-Id";
        let accepts = media::accepts(headers).ok_or(McpError::PostNotAcceptable)?;
        let share = self.gateway.memory_of(caller.credential.principal());
        let began = Instant::now();
        let (mut message, memory) =
            media::read_message(headers, body, self.options.body, &share).await?;
        if let Incoming::Request(request) = &mut message {
            request.address = Some(address.to_canonical());
            request.trace_headers = headers::trace_context(headers);
        }
        // Look up the server and the token again: a client can hold its body back until after a reload.
        let route = caller.server.and_then(|it| it.route.clone());
        caller.server = self.server(&route)?;
        if caller.credential.may_be_stale(began.elapsed()) {
            let name = route.as_ref().map(ServerName::as_str);
            caller.credential = self.auth.admit(headers, address, name).await?;
        }
        let is_sessionless = self.options.sessionless && allows_sessionless(headers);
        match message {
            Incoming::Request(request)
                if self.options.sessionless
                    && (request.names_its_version()
                        || (is_sessionless && request.method_name != "initialize")) =>
            {
                let (id, credential) = (request.id.clone(), caller.credential.clone());
                let answered = Box::pin(sessionless::serve(
                    &self.gateway,
                    &self.metrics,
                    caller,
                    headers,
                    *request,
                    accepts,
                    memory,
                ))
                .await;
                Ok(answered.unwrap_or_else(|error| {
                    self.refuse(self.refusal_of(&credential, address, error), Some(&id))
                }))
            }
            Incoming::Request(request) if request.method_name == "initialize" => {
                Box::pin(self.initialize(caller, headers, &request, accepts)).await
            }
            Incoming::Request(request) => {
                let session = self.live_session(&caller, headers, NO_SESSION)?;
                let answer = self
                    .gateway
                    .submit(caller, Some(session), *request, accepts, memory);
                Ok(media::reply(answer.await?))
            }
            Incoming::Notification(note) if note.method == "initialize" => {
                Err(Rejection::Invalid("initialize must be a JSON-RPC request with an id").into())
            }
            // A sessionless client cancels by hanging up, so its notifications need no action.
            Incoming::Notification(note)
                if is_sessionless && note.method.starts_with("notifications/") =>
            {
                Ok(StatusCode::ACCEPTED.into_response())
            }
            Incoming::Notification(note) => {
                let session = self.live_session(&caller, headers, NO_SESSION)?;
                self.gateway.notify(&caller, &session, note).await?;
                Ok(StatusCode::ACCEPTED.into_response())
            }
            Incoming::Response(response) => {
                let session = self.live_session(&caller, headers, NO_SESSION)?;
                self.gateway.respond(&session, response, memory);
                Ok(StatusCode::ACCEPTED.into_response())
            }
        }
    }

    async fn initialize(
        &self,
        caller: Caller,
        headers: &HeaderMap,
        request: &chio_gateway::Request,
        accepts: Accepts,
    ) -> Result<Response, McpError> {
        let presented = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
        let (id, outcome) = self
            .gateway
            .initialize(caller, request, presented.map(Into::into))
            .await?;
        let line = Line::response(&request.id, &outcome).into_string();
        let response = match accepts {
            Accepts::Stream => media::event_stream(format!("data: {line}\n\n").into()),
            Accepts::Json | Accepts::Both => media::whole(line.into()),
        };
        Ok((id.map(|id| [(SESSION_HEADER, id.to_string())]), response).into_response())
    }

    async fn listen(&self, caller: Caller, head: &Parts) -> Result<Response, McpError> {
        if media::accepts(&head.headers).is_none_or(|accepts| accepts == Accepts::Json) {
            return Err(McpError::GetNotAcceptable);
        }
        let session =
            self.live_session(&caller, &head.headers, "GET stream requires MCP-Session-Id")?;
        if head.method == Method::HEAD {
            self.gateway.admit_listener(&caller, &session).await?;
            return Ok(media::event_stream(().into()));
        }
        let cursor = head.headers.get("last-event-id");
        let cursor = cursor.map(|value| value.to_str().unwrap_or_default());
        Ok(media::events(
            self.gateway.listen(caller, session, cursor).await?,
        ))
    }

    async fn delete(&self, caller: &Caller, headers: &HeaderMap) -> Result<Response, McpError> {
        let id = session_id(headers, "missing MCP-Session-Id").map_err(McpError::BadHeader)?;
        self.gateway.delete(caller, &id).await?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    /// `None` for all of them, at `/mcp` beside named servers.
    fn server(&self, route: &Option<ServerName>) -> Result<Option<Arc<Server>>, McpError> {
        match self.servers.get(route) {
            None if route.is_some() => Err(McpError::UnknownServer),
            server => Ok(server),
        }
    }

    fn live_session(
        &self,
        caller: &Caller,
        headers: &HeaderMap,
        missing: &'static str,
    ) -> Result<Arc<Session>, McpError> {
        let id = session_id(headers, missing).map_err(Rejection::Invalid)?;
        let session = self.gateway.find_live(caller, &id)?;
        match headers
            .get(VERSION_HEADER)
            .map(|it| it.to_str().unwrap_or_default())
        {
            Some(sent) if !is_at_least(sent, session.identity.protocol_version) => Err(
                McpError::BadHeader("invalid MCP-Protocol-Version for session"),
            ),
            _ => Ok(session),
        }
    }

    /// Logs the refusal of a blocked caller, and tells a client that lacks a scope to ask for it.
    fn refusal_of(&self, caller: &Credential, address: IpAddr, error: McpError) -> McpError {
        match &error {
            McpError::Rejected(Rejection::Blocked) => {
                let reason = format!("{} is blocked", caller.principal());
                self.auth.log_refusal(address, &reason);
            }
            McpError::Rejected(Rejection::NoAccess(cause @ NoAccess::LacksScope(wanted))) => {
                if let Some(challenge) = caller.scope_challenge(wanted, &self.servers.scopes()) {
                    let cause = cause.clone();
                    return McpError::LacksScope { cause, challenge };
                }
            }
            _ => {}
        }
        error
    }

    /// `id` is given for a sessionless request, whose clients show an error only if it is JSON-RPC.
    fn refuse(&self, error: McpError, id: Option<&serde_json::value::RawValue>) -> Response {
        self.metrics.refused(error.cause());
        error.into_response(self.options.ended_session_status, id)
    }
}

async fn metadata(State(transport): State<Arc<Transport>>, uri: Uri) -> Response {
    match transport
        .auth
        .metadata(uri.path(), &transport.servers.scopes())
    {
        Ok(document) => cors::public(Json(document)),
        Err(absent) => cors::public((StatusCode::NOT_FOUND, absent.to_string())),
    }
}
