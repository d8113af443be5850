//! The headers that name a request's session, its protocol version and its trace.

use axum::http::{HeaderMap, HeaderName, HeaderValue};

use chio_types::ids::SessionId;
use chio_types::protocol::{Era, ProtocolVersion};
use chio_types::traces::{self, TraceContext};

pub(super) const SESSION_HEADER: HeaderName = HeaderName::from_static("mcp-session-id");
pub(super) const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");

pub(super) fn session_id(
    headers: &HeaderMap,
    missing: &'static str,
) -> Result<SessionId, &'static str> {
    match headers.get(SESSION_HEADER).ok_or(missing)? {
        id if id.is_empty() => Err("invalid MCP-Session-Id"),
        id => Ok(id.to_str().unwrap_or_default().into()),
    }
}

/// Some clients go on sending the newest version that they know, in place of the agreed one.
pub(super) fn is_at_least(sent: &str, agreed: ProtocolVersion) -> bool {
    match ProtocolVersion::parse(sent) {
        Some(known) => known >= agreed,
        None => {
            sent.parse::<jiff::civil::Date>().is_ok()
                && *sent > *ProtocolVersion::SESSIONLESS.to_string()
        }
    }
}

/// Whether the headers name neither a session nor a version that has sessions.
pub(super) fn allows_sessionless(headers: &HeaderMap) -> bool {
    let version = headers
        .get(VERSION_HEADER)
        .and_then(|it| ProtocolVersion::parse(it.to_str().ok()?));
    !headers.contains_key(SESSION_HEADER) && version.is_none_or(|it| it.era() == Era::Sessionless)
}

/// The value of a header that appears exactly once. Of two values, a proxy could act on one and the edge on the
/// other.
pub(super) fn only<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())
}

pub(super) fn trace_context(headers: &HeaderMap) -> Option<TraceContext> {
    let parent = only(headers, traces::PARENT)?.to_str().ok()?.to_owned();
    let lines = headers.get_all(traces::STATE).into_iter();
    let state = Vec::from_iter(lines.filter_map(|it| it.to_str().ok())).join(",");
    Some(TraceContext { parent, state })
}
