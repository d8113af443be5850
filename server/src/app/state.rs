//! What the admin routes and `/mcp` share.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::app::config::Config;
use crate::audit::Audit;
use crate::auth::Authenticator;
use crate::metrics::Metrics;
use crate::policy::{Policy, VelocityMeter};
use crate::session::{Ledger, SharedChild};
use crate::trust::Trust;
use crate::upstream::child::Launcher;

pub struct Edge {
    pub config: Config,
    pub auth: Authenticator,
    pub trust: Trust,
    pub audit: Audit,
    pub ledger: Ledger,
    pub launcher: Launcher,
    /// Present under `--shared-hosted-owner`.
    pub shared: Option<SharedChild>,
    pub velocity: Arc<VelocityMeter>,
    pub metrics: Metrics,
    pub call_slots: Arc<Semaphore>,
    /// Work that outlives its connection and ends in a receipt. A stop waits for it.
    pub calls: TaskTracker,
    pub stopping: CancellationToken,
    pub(super) policy: RwLock<Arc<Policy>>,
}

impl Edge {
    pub fn is_secret(&self) -> crate::receipt::IsSecret {
        let (policy, tokens) = (self.policy(), self.auth.secrets());
        Arc::new(move |text| {
            policy.is_secret("", text) || tokens.iter().any(|token| text.contains(token.expose()))
        })
    }

    /// The policy in force now.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }
}
