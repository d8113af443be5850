//! The state of the admin routes, which a handler gets only from the gate.

use std::sync::Arc;

use crate::monitor::Monitor;
use chio_auth::Authenticator;
use chio_gateway::Gateway;
use chio_gateway::approvals::Approvals;
use chio_gateway::session::Ledger;
use chio_servers::Servers;
use chio_trust::Trust;
use chio_trust::audit::{Audit, History};
use chio_types::api::health;

pub(crate) struct Parts {
    pub auth: Arc<Authenticator>,
    pub about: About,
    pub trust: Trust,
    pub audit: Audit,
    pub ledger: Arc<Ledger>,
    pub servers: Arc<Servers>,
    pub gateway: Arc<Gateway>,
    pub approvals: Arc<Approvals>,
    pub monitor: Arc<Monitor>,
    /// `None` without a receipt file.
    pub history: Option<Arc<History>>,
}

/// What health reports of the edge's flags.
pub(crate) struct About {
    pub id: String,
    pub name: String,
    pub version: String,
    pub auth: health::Auth,
    pub federates_identities: bool,
}
