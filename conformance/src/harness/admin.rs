//! The fourteen endpoints, which the requirements call "the operations", and valid requests to them.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::{Edge, Reply, Request};

/// Well formed, and never issued.
pub(crate) const UNKNOWN_SESSION: &str =
    "0000000000000000000000000000000000000000000000000000000000000000";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Health,
    Authority,
    Rotate,
    ToolReceipts,
    ChildReceipts,
    Budgets,
    Revocations,
    Revoke,
    Sessions,
    Trust,
    RevokeTrust,
    Drain,
    Shutdown,
    Metrics,
}

impl Endpoint {
    pub(crate) const ALL: [Self; 14] = [
        Self::Health,
        Self::Authority,
        Self::Rotate,
        Self::ToolReceipts,
        Self::ChildReceipts,
        Self::Budgets,
        Self::Revocations,
        Self::Revoke,
        Self::Sessions,
        Self::Trust,
        Self::RevokeTrust,
        Self::Drain,
        Self::Shutdown,
        Self::Metrics,
    ];
    pub(crate) const LISTS: [Self; 4] = [
        Self::ToolReceipts,
        Self::ChildReceipts,
        Self::Budgets,
        Self::Revocations,
    ];
    pub(crate) const PER_SESSION: [Self; 4] =
        [Self::Trust, Self::RevokeTrust, Self::Drain, Self::Shutdown];

    pub(crate) fn method(self) -> Method {
        match self {
            Self::Rotate | Self::Revoke | Self::RevokeTrust | Self::Drain | Self::Shutdown => {
                Method::POST
            }
            _ => Method::GET,
        }
    }

    pub(crate) fn path(self, session: &str) -> String {
        let tail = match self {
            Self::Health => "health",
            Self::Authority | Self::Rotate => "authority",
            Self::ToolReceipts => "receipts/tools",
            Self::ChildReceipts => "receipts/children",
            Self::Budgets => "budgets",
            Self::Revocations | Self::Revoke => "revocations",
            Self::Sessions => "sessions",
            Self::Trust | Self::RevokeTrust => &format!("sessions/{session}/trust"),
            Self::Drain => &format!("sessions/{session}/drain"),
            Self::Shutdown => &format!("sessions/{session}/shutdown"),
            Self::Metrics => "metrics",
        };
        format!("/admin/{tail}")
    }

    /// Its part in the name of a snapshot.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Health => "health",
            Self::Authority => "authority",
            Self::Rotate => "rotate",
            Self::ToolReceipts => "tool_receipts",
            Self::ChildReceipts => "child_receipts",
            Self::Budgets => "budgets",
            Self::Revocations => "revocations",
            Self::Revoke => "revoke",
            Self::Sessions => "sessions",
            Self::Trust => "trust",
            Self::RevokeTrust => "revoke_trust",
            Self::Drain => "drain",
            Self::Shutdown => "shutdown",
            Self::Metrics => "metrics",
        }
    }

    /// Where one of [`Endpoint::LISTS`] holds its rows.
    pub(crate) fn rows(self) -> &'static str {
        match self {
            Self::Budgets => "/usages",
            Self::Revocations => "/revocations",
            _ => "/receipts",
        }
    }
}

impl Request {
    pub(crate) fn anonymous(self) -> Self {
        self.authorization(None).remark("no token")
    }

    pub(crate) fn wrong_token(self) -> Self {
        self.bearer("wrong").remark("a wrong token")
    }
}

impl Edge {
    /// A valid request with the admin token. It names an unknown session or capability.
    pub(crate) fn admin(&self, endpoint: Endpoint) -> Request {
        self.admin_for(endpoint, UNKNOWN_SESSION)
    }

    pub(crate) fn admin_for(&self, endpoint: Endpoint, session: &str) -> Request {
        let request = self
            .request(endpoint.method(), &endpoint.path(session))
            .bearer(self.cx().admin_token());
        match endpoint {
            Endpoint::Revoke => request.body(json!({"capability_id": "never-issued"})),
            _ => request,
        }
    }

    /// Sends a valid request whose answer is under test.
    pub(crate) async fn send(&self, endpoint: Endpoint) -> Result<Reply> {
        self.admin(endpoint).send().await
    }

    /// Sends a valid request as a step of the set-up.
    pub(crate) async fn set_up(&self, endpoint: Endpoint) -> Result<Reply> {
        self.admin(endpoint).set_up().await
    }

    pub(crate) fn revoke(&self, capability: &str) -> Request {
        self.admin(Endpoint::Revoke)
            .body(json!({"capability_id": capability}))
    }

    pub(crate) fn revocation_of(&self, capability: &str) -> Request {
        self.admin(Endpoint::Revocations)
            .query("capability_id", capability)
    }
}
