//! What all requests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry_sdk::trace::SdkTracer;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::approvals::Approvals;
use crate::known_tools::Memories;
use crate::retries::Retries;
use crate::session::{CallerKey, Identity, Ledger};
use chio_auth::{Authenticator, Credential};
use chio_policy::{Policy, has_a_secrets_shape};
use chio_receipt::IsSecret;
use chio_servers::{Server, Servers};
use chio_trust::audit::Audit;
use chio_trust::{Trust, TrustError};
use chio_types::api::health::FanoutStats;
use chio_types::ids::Principal;
use chio_types::jsonrpc::Json;
use chio_types::keyed_locks::KeyedLocks;
use chio_types::metrics::{Metrics, Surface};
use chio_types::offload::offload_lookups;
use chio_types::own_secrets::{self, OwnSecrets};
use chio_types::quota::{Fairness, Quota, Share};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub keep_sessions: bool,
    pub allow_client_roots: bool,
    pub max_calls: usize,
    pub call_timeout: Duration,
    /// Without it, a call that needs confirmation is denied.
    pub approval_timeout: Option<Duration>,
}

/// The other parts of the edge that a request meets.
pub struct Parts {
    pub auth: Arc<Authenticator>,
    pub servers: Arc<Servers>,
    pub ledger: Arc<Ledger>,
    pub trust: Trust,
    pub audit: Audit,
    pub approvals: Arc<Approvals>,
    pub metrics: Arc<Metrics>,
    pub memory: Arc<Quota>,
    /// `None` unless traces are exported.
    pub tracer: Option<SdkTracer>,
}

pub struct Gateway {
    pub(crate) settings: Settings,
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) servers: Arc<Servers>,
    pub(crate) reloads: AtomicU64,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) trust: Trust,
    pub(crate) audit: Audit,
    pub(crate) approvals: Arc<Approvals>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) memory: Arc<Quota>,
    pub(crate) tracer: Option<SdkTracer>,
    pub(crate) calls: Arc<Quota>,
    pub(crate) retries: Retries,
    pub(crate) tools: Memories,
    /// A lock for each sessionless caller whose session is being opened.
    pub(crate) opening: KeyedLocks<CallerKey>,
    pub(crate) own_secrets: RwLock<Arc<OwnSecrets>>,
    pub(crate) fanout: Mutex<Option<FanoutStats>>,
    pub(crate) review: watch::Sender<()>,
    /// Work that outlives its connection and ends in a receipt. A stop waits for it.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Gateway {
    pub fn new(settings: Settings, parts: Parts, fairness: &Fairness) -> Self {
        Self {
            settings,
            auth: parts.auth,
            servers: parts.servers,
            reloads: AtomicU64::new(0),
            ledger: parts.ledger,
            trust: parts.trust,
            audit: parts.audit,
            approvals: parts.approvals,
            metrics: parts.metrics,
            memory: parts.memory,
            tracer: parts.tracer,
            calls: Quota::of_slots(settings.max_calls, fairness),
            retries: Retries::new(fairness),
            tools: Memories::default(),
            opening: KeyedLocks::default(),
            own_secrets: RwLock::default(),
            fanout: Mutex::default(),
            review: watch::Sender::default(),
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn memory_of(&self, principal: &Principal) -> Share {
        self.memory.share(principal)
    }

    pub fn calls_in_flight(&self) -> usize {
        self.calls.used()
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.memory.used()
    }

    pub fn mask(&self, own_secrets: Arc<OwnSecrets>) {
        *self.own_secrets.write() = own_secrets;
    }

    /// After a revocation, a block or a reload: streams, subscriptions and held calls are judged
    /// again now, and not only in a few seconds.
    pub fn review_now(&self) {
        self.review.send_replace(());
    }

    pub fn note_reload(&self) {
        self.reloads.fetch_add(1, Relaxed);
        self.review_now();
    }

    /// Those that a session can use, if its caller may.
    pub fn servers_of(&self, session: &Identity) -> Vec<Arc<Server>> {
        match session.is_combined() {
            true => self.servers.all(),
            false => Vec::from_iter(self.servers.get(&session.server)),
        }
    }

    /// `None` until a session has joined a shared child.
    pub fn fanout_stats(&self) -> Option<FanoutStats> {
        *self.fanout.lock()
    }

    /// Finds secrets in what belongs to no caller and no policy.
    pub fn secret_finder(&self) -> IsSecret {
        let own = self.own_secrets.read().clone();
        Arc::new(move |text: &str| own.are_in(text) || has_a_secrets_shape(text))
    }

    /// Finds the edge's own tokens, the caller's, and the shapes of secrets that the policy knows.
    pub(crate) fn secret_finder_for(
        &self,
        caller: &Credential,
        policy: Option<&Arc<Policy>>,
    ) -> IsSecret {
        let (own, caller, policy) = (
            self.own_secrets.read().clone(),
            caller.clone(),
            policy.cloned(),
        );
        Arc::new(move |text: &str| {
            own.are_in(text)
                || own_secrets::is_in(caller.token(), text)
                || (policy.as_ref())
                    .map_or_else(|| has_a_secrets_shape(text), |it| it.is_secret("", text))
        })
    }

    /// With secrets masked, and how many there were.
    pub(crate) async fn masked(&self, policy: &Arc<Policy>, value: Json) -> (Json, usize) {
        let (policy, own) = (policy.clone(), self.own_secrets.read().clone());
        let (bytes, has_diff) = (value.get().len(), Policy::may_hold_a_diff(value.get()));
        let mask = move || match policy.mask_secrets(&value, &own) {
            Some(masked) => (masked.json, masked.count),
            None => (value, 0),
        };
        offload_lookups(bytes, || has_diff, mask).await
    }

    /// One client's roots must not bind the others of a shared server.
    pub(crate) fn offers_roots(&self, server: &Server) -> bool {
        self.settings.allow_client_roots && !server.is_shared()
    }

    /// Counts and logs it, and returns the message for the client.
    pub(crate) fn store_failure(&self, consequence: &str, error: &TrustError) -> String {
        self.metrics.failed(Surface::Store);
        tracing::error!(error = ?error.to_string(), "{consequence}");
        format!("internal error: {consequence}: {error}")
    }
}
