//! What a request is for.

use axum::http::Method;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Authority,
    Rotate,
    Tools,
    Children,
    Budgets,
    Revocations,
    Revoke,
    Sessions,
    Trust,
    RevokeTrust,
    Drain,
    Shutdown,
    Metrics,
    /// `initialize`, on `/mcp`.
    Initialize,
    /// `tools/call`, on `/mcp`.
    Call,
    /// `DELETE /mcp`.
    Delete,
    /// Anything else on `/mcp`.
    Message,
    /// A wrong method or an unknown path.
    Other,
}

use Route::*;

pub(crate) const PAIRS: [Route; 14] = [
    Health,
    Authority,
    Rotate,
    Tools,
    Children,
    Budgets,
    Revocations,
    Revoke,
    Sessions,
    Trust,
    RevokeTrust,
    Drain,
    Shutdown,
    Metrics,
];
pub(crate) const LISTS: [Route; 4] = [Tools, Children, Budgets, Revocations];
pub(crate) const MCP: [Route; 4] = [Initialize, Call, Delete, Message];

impl Route {
    pub fn of(method: &Method, path: &str, body: &Value) -> Self {
        if path == "/mcp" {
            return match body["method"].as_str() {
                _ if method == Method::DELETE => Delete,
                Some("initialize") => Initialize,
                Some("tools/call") => Call,
                _ => Message,
            };
        }
        let session = session_in(path).unwrap_or_default();
        let fits = |pair: &Route| pair.method() == method && pair.path(session) == path;
        PAIRS.into_iter().find(fits).unwrap_or(Other)
    }

    pub fn method(self) -> Method {
        match self {
            Rotate | Revoke | RevokeTrust | Drain | Shutdown => Method::POST,
            Initialize | Call | Message => Method::POST,
            Delete => Method::DELETE,
            _ => Method::GET,
        }
    }

    pub fn path(self, session: &str) -> String {
        match self {
            Health => "/admin/health".into(),
            Authority | Rotate => "/admin/authority".into(),
            Tools => "/admin/receipts/tools".into(),
            Children => "/admin/receipts/children".into(),
            Budgets => "/admin/budgets".into(),
            Revocations | Revoke => "/admin/revocations".into(),
            Sessions => "/admin/sessions".into(),
            Trust | RevokeTrust => format!("/admin/sessions/{session}/trust"),
            Drain => format!("/admin/sessions/{session}/drain"),
            Shutdown => format!("/admin/sessions/{session}/shutdown"),
            Metrics => "/admin/metrics".into(),
            Initialize | Call | Delete | Message => "/mcp".into(),
            Other => "/".into(),
        }
    }

    /// Where one of the four lists keeps its rows.
    pub fn rows(self) -> &'static str {
        match self {
            Budgets => "/usages",
            Revocations => "/revocations",
            _ => "/receipts",
        }
    }
}

impl From<Route> for Vec<Route> {
    fn from(route: Route) -> Self {
        vec![route]
    }
}

pub(crate) fn session_in(path: &str) -> Option<&str> {
    path.strip_prefix("/admin/sessions/")?.split('/').next()
}
