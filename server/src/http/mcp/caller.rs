//! Who is calling, and which session that is.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName};

use super::McpError;
use crate::app::Edge;
use crate::auth::{self, AuthMethod};
use crate::session::{Entry, Session};
use crate::types::ids::SessionId;

pub const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");

pub struct Caller<'a> {
    pub headers: &'a HeaderMap,
    pub origin: Option<&'a str>,
    pub method: AuthMethod,
}

impl<'a> Caller<'a> {
    pub async fn authenticate(edge: &Edge, headers: &'a HeaderMap) -> Result<Self, McpError> {
        let origin = auth::check_origin(headers).map_err(|_| McpError::Origin)?;
        let method = edge.auth.authenticate(headers).await.map_err(|error| {
            let challenge = edge.auth.challenge().to_owned();
            McpError::Unauthenticated { error, challenge }
        })?;
        Ok(Self {
            headers,
            origin,
            method,
        })
    }

    /// The session of this request, in any state, if it is this caller's.
    /// `refuse` shapes the answer to a header that is empty, or `missing`.
    pub fn session(
        &self,
        edge: &Edge,
        refuse: fn(&'static str) -> McpError,
        missing: &'static str,
    ) -> Result<Entry, McpError> {
        let id = self
            .headers
            .get(SESSION_HEADER)
            .ok_or_else(|| refuse(missing))?;
        if id.is_empty() {
            return Err(refuse("invalid MCP-Session-Id"));
        }
        let id = id.to_str().ok().map(SessionId::from);
        let entry = id.and_then(|id| edge.ledger.find(&id));
        let entry = entry.ok_or(McpError::UnknownSession)?;
        if entry.identity().origin.as_deref() != self.origin {
            return Err(McpError::OtherOrigin);
        }
        if !self.method.continues(&entry.identity().method) {
            return Err(McpError::OtherCaller);
        }
        Ok(entry)
    }

    /// As `session`, for a POST or a GET: ready or draining, and at the negotiated version.
    pub fn live_session(
        &self,
        edge: &Edge,
        missing: &'static str,
    ) -> Result<Arc<Session>, McpError> {
        let session = match self.session(edge, McpError::InvalidRequest, missing)? {
            Entry::Live(session) => session,
            ended => return Err(McpError::not_ready(edge, ended.state())),
        };
        match self.headers.get(VERSION_HEADER) {
            Some(version) if *version != session.identity.protocol_version => Err(
                McpError::BadHeader("invalid MCP-Protocol-Version for session"),
            ),
            _ => Ok(session),
        }
    }
}
