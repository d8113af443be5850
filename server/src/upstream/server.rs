//! One MCP server: who may use it under which policy, and how its children start.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::Host;
use super::child::{ChildError, Launcher, Started};
use crate::auth::Credential;
use crate::metrics::ServerMetrics;
use crate::policy::{Policy, VelocityMeter};
use crate::servers_file::AccessRule;
use crate::types::ids::{ServerName, SessionId};
use crate::types::protocol::Era;
use crate::types::quota::Share;

/// The policies of a server, and whom each is for.
pub(crate) enum Access {
    Everyone(Arc<Policy>),
    /// The first that fits decides.
    Rules(Vec<AccessRule>),
}

pub(crate) struct Server {
    pub name: ServerName,
    /// The `NAME` of `/mcp/NAME`; `None` for the one server at `/mcp`.
    pub route: Option<ServerName>,
    pub velocity: Arc<VelocityMeter>,
    pub launcher: Launcher,
    pub metrics: ServerMetrics,
    /// Set when a reload has removed or replaced it.
    pub retired: CancellationToken,
    access: RwLock<Arc<Access>>,
    shared: Option<Arc<Host>>,
    /// The sessions that use a child, each with its host. On a shared child it is the same one.
    hosts: Mutex<HashMap<SessionId, Arc<Host>>>,
    /// Why the latest start failed, if it did.
    start_failure: Mutex<Option<String>>,
}

impl Server {
    pub(crate) fn new(
        name: ServerName,
        route: Option<ServerName>,
        access: Access,
        launcher: Launcher,
        shared: bool,
        metrics: ServerMetrics,
    ) -> Self {
        Self {
            name,
            route,
            velocity: Arc::default(),
            launcher,
            metrics,
            start_failure: Mutex::default(),
            retired: CancellationToken::new(),
            access: RwLock::new(Arc::new(access)),
            shared: shared.then(Arc::default),
            hosts: Mutex::default(),
        }
    }

    pub(crate) fn access(&self) -> Arc<Access> {
        self.access.read().clone()
    }

    pub(crate) fn replace_access(&self, access: Access) {
        *self.access.write() = Arc::new(access);
    }

    /// The policy in force for this caller. `None` when no rule lets it in.
    pub(crate) fn policy_for(&self, caller: &Credential) -> Option<Arc<Policy>> {
        match &**self.access.read() {
            Access::Everyone(policy) => Some(policy.clone()),
            Access::Rules(rules) => {
                let rule = rules
                    .iter()
                    .find(|rule| rule.condition.fits(&caller.into()));
                rule.map(|rule| rule.policy.clone())
            }
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// The host that a new session would have.
    pub(crate) fn new_host(&self) -> Arc<Host> {
        self.shared.clone().unwrap_or_default()
    }

    pub(crate) fn host(&self, session: &SessionId) -> Option<Arc<Host>> {
        self.hosts.lock().get(session).cloned()
    }

    /// Gives the session `host`, unless it has one. Returns its host, and whether it had none.
    pub(crate) fn join(&self, session: &SessionId, host: Arc<Host>) -> (Arc<Host>, bool) {
        let mut hosts = self.hosts.lock();
        let is_new = !hosts.contains_key(session);
        (hosts.entry(session.clone()).or_insert(host).clone(), is_new)
    }

    /// The session's own child stops once its last request has let go of the host.
    pub(crate) fn leave(&self, session: &SessionId) {
        self.hosts.lock().remove(session);
        self.velocity.forget(session);
    }

    pub(crate) fn members(&self) -> Vec<SessionId> {
        self.hosts.lock().keys().cloned().collect()
    }

    /// Why its children cannot start, as far as is known.
    pub(crate) fn problem(&self) -> Option<String> {
        self.launcher
            .obstacle()
            .or_else(|| self.start_failure.lock().clone())
    }

    pub(crate) async fn start_child(
        &self,
        preferred: Era,
        initialize: &RawValue,
        memory: &Share,
    ) -> Result<Started, ChildError> {
        let started = self.launcher.start(preferred, initialize, memory).await;
        // A refusal may be the fault of one client's params.
        let failure = started
            .as_ref()
            .err()
            .filter(|error| !matches!(error, ChildError::Refused(_)));
        self.metrics.child_started(failure.is_none());
        *self.start_failure.lock() = failure.map(ToString::to_string);
        started
    }
}
