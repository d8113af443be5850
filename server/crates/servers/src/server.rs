//! The servers that an edge serves now.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::callers::Callers;
use crate::file::ServerEntry;
use chio_auth::{AuthMethod, Credential};
use chio_policy::{Policy, TrialMeter, VelocityMeter};
use chio_types::ids::ServerName;
use chio_types::metrics::ServerMetrics;
use chio_upstream::Upstream;

/// The policies of a server, and whom each is for.
pub enum Access {
    Everyone(Arc<Policy>),
    /// The first that fits decides.
    Rules(Arc<ServerEntry>, Callers),
}

/// Why a caller may not use a server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAccess {
    #[error("no access rule of this server fits this caller")]
    NoRule,
    #[error("this server needs the caller's secret {0}, which is not in --caller-secrets")]
    LacksSecret(String),
    /// A rule would fit, if the token had one of these.
    #[error("no access rule of this server fits this caller without one of the scopes {}", .0.join(", "))]
    LacksScope(Vec<String>),
}

pub struct Server {
    pub name: ServerName,
    /// The `NAME` of `/mcp/NAME`; `None` for the one server at `/mcp`.
    pub route: Option<ServerName>,
    pub upstream: Upstream,
    pub velocity: VelocityMeter,
    pub trial_meter: TrialMeter,
    pub metrics: ServerMetrics,
    /// Set when a reload has removed it.
    pub retired: CancellationToken,
    access: RwLock<Access>,
}

impl Server {
    pub fn new(
        name: ServerName,
        route: Option<ServerName>,
        access: Access,
        upstream: Upstream,
        metrics: ServerMetrics,
    ) -> Self {
        Self {
            name,
            route,
            upstream,
            velocity: VelocityMeter::default(),
            trial_meter: TrialMeter::default(),
            metrics,
            retired: CancellationToken::new(),
            access: RwLock::new(access),
        }
    }

    pub fn replace_access(&self, access: Access) {
        *self.access.write() = access;
    }

    /// The policy in force for this caller.
    pub fn admit(&self, caller: &Credential) -> Result<Arc<Policy>, NoAccess> {
        match &*self.access.read() {
            Access::Everyone(policy) => Ok(policy.clone()),
            Access::Rules(entry, callers) => {
                let rule = entry.rule_for(&caller.into());
                let rule = rule.ok_or_else(|| no_rule(entry, caller))?;
                if entry.launch.needs.is_empty() {
                    return Ok(rule.policy.clone());
                }
                let (roster, principal) = (callers.roster(), caller.principal());
                if let Some(name) = entry.launch.needs.lacking(&roster, principal) {
                    return Err(NoAccess::LacksSecret(name.clone()));
                }
                entry
                    .policy_of(rule, principal, &roster.names)
                    .map_err(|error| {
                        tracing::error!(%error, "the policy does not fit this caller's folders");
                        NoAccess::NoRule
                    })
            }
        }
    }

    pub fn policy_for(&self, caller: &Credential) -> Option<Arc<Policy>> {
        self.admit(caller).ok()
    }

    /// Who alone may decide this caller's held calls; empty if any operator may. `None` without a rule.
    pub fn approvers_for(&self, caller: &Credential) -> Option<BTreeSet<String>> {
        match &*self.access.read() {
            Access::Everyone(_) => Some(BTreeSet::new()),
            Access::Rules(entry, _) => Some(entry.rule_for(&caller.into())?.approvers.clone()),
        }
    }

    /// Those of all its callers.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        match &*self.access.read() {
            Access::Everyone(policy) => vec![policy.clone()],
            Access::Rules(entry, _) => entry.access.iter().map(|it| it.policy.clone()).collect(),
        }
    }

    /// Whether a new or changed tool waits for an operator.
    pub fn pins_tools(&self) -> bool {
        matches!(&*self.access.read(), Access::Rules(entry, _) if entry.pin)
    }

    pub fn is_shared(&self) -> bool {
        self.upstream.is_shared()
    }
}

/// Names the scopes of the last rule that lacks nothing else, as rules go from most access to least.
fn no_rule(entry: &ServerEntry, caller: &Credential) -> NoAccess {
    // Only a provider's token can be asked for again with a scope.
    let has_scopes = matches!(caller.method(), AuthMethod::OAuth(_));
    let mut conditions = entry.access.iter().map(|it| &it.condition);
    match conditions.rfind(|it| has_scopes && it.fits_but_for_scopes(&caller.into())) {
        Some(it) => NoAccess::LacksScope(it.scopes().iter().cloned().collect()),
        None => NoAccess::NoRule,
    }
}

/// By the `NAME` of `/mcp/NAME`. An edge without `--servers` has one, under `None`.
type ServerMap = BTreeMap<Option<ServerName>, Arc<Server>>;

#[derive(Default)]
pub struct Servers {
    pub callers: Callers,
    served: RwLock<ServerMap>,
    /// The children that reloads have retired, of all servers: an entry may be another's successor.
    pub leaving: TaskTracker,
}

impl Servers {
    pub fn get(&self, route: &Option<ServerName>) -> Option<Arc<Server>> {
        self.served.read().get(route).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        self.served.read().values().cloned().collect()
    }

    /// The OAuth scopes that their rules name.
    pub fn scopes(&self) -> BTreeSet<String> {
        let mut scopes = BTreeSet::new();
        for server in self.served.read().values() {
            if let Access::Rules(entry, _) = &*server.access.read() {
                scopes.extend(
                    entry
                        .access
                        .iter()
                        .flat_map(|it| it.condition.scopes())
                        .cloned(),
                );
            }
        }
        scopes
    }

    /// Whether the caller may use any server. If not, the most telling cause.
    pub fn admit(&self, caller: &Credential) -> Result<(), NoAccess> {
        let mut cause = NoAccess::NoRule;
        for server in self.served.read().values() {
            match server.admit(caller) {
                Ok(_) => return Ok(()),
                Err(NoAccess::NoRule) => {}
                Err(other) => cause = other,
            }
        }
        Err(cause)
    }

    /// Returns those that are no longer served.
    pub fn replace(&self, servers: Vec<Arc<Server>>) -> Vec<Arc<Server>> {
        let by_route = servers.iter().map(|it| (it.route.clone(), it.clone()));
        let before = std::mem::replace(&mut *self.served.write(), by_route.collect());
        let is_gone = |old: &Arc<Server>| !servers.iter().any(|new| Arc::ptr_eq(new, old));
        before.into_values().filter(is_gone).collect()
    }
}
