//! What is known of a session, and how it is stored. The stored form is a promise.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::lifecycle::Lifecycle;
use super::sessionless::{CallerKey, LastSession};
use chio_auth::AuthMethod;
use chio_store::{Durability, SessionRecords, StoreError};
use chio_trust::Capability;
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CapabilityId, ServerName, SessionId};
use chio_types::keys::PublicKey;
use chio_types::protocol::{Era, LogLevel, ProtocolVersion};

/// How long after its expiry a capability can still be renewed. Its revocation and its budget are
/// kept at least that long.
pub const RENEWABLE_FOR_SECONDS: u64 = 24 * 60 * 60;

/// Who opened a session, and where. Fixed for good, and kept by its tombstone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub id: SessionId,
    pub method: AuthMethod,
    pub origin: Option<String>,
    pub protocol_version: ProtocolVersion,
    /// The `NAME` of `/mcp/NAME`, or the `combined_route`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerName>,
}

/// Stands for the endpoint that combines all servers. No server can have this name.
const COMBINED: &str = "*";

pub fn combined_route() -> Option<ServerName> {
    Some(COMBINED.into())
}

/// Which of a combined session's servers something belongs to. `None` in any other session.
pub(crate) type Part = Option<ServerName>;

impl Identity {
    pub fn is_combined(&self) -> bool {
        self.server
            .as_ref()
            .is_some_and(|it| it.as_str() == COMBINED)
    }

    /// For the session of a sessionless caller.
    pub fn caller_key(&self) -> Option<CallerKey> {
        (self.protocol_version.era() == Era::Sessionless)
            .then(|| CallerKey::new(&self.server, &self.method))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CapabilityRef {
    pub id: CapabilityId,
    pub issuer: PublicKey,
    pub subject: PublicKey,
}

/// A renewal keeps the id, so a revocation and a budget go on holding.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeldCapability {
    #[serde(flatten)]
    pub capability: Capability,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed_until: Option<UnixSeconds>,
    /// Grants of resources and prompts name no server, so a combined session notes it here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Part,
}

impl HeldCapability {
    pub(crate) fn is_for(&self, server: &ServerName) -> bool {
        self.server.as_ref().is_none_or(|it| it == server)
    }

    pub fn expires_at(&self) -> UnixSeconds {
        self.renewed_until.unwrap_or(self.capability.expires_at)
    }

    pub fn is_renewable(&self, now: UnixSeconds) -> bool {
        let kept_until = self.renewed_until.map(|it| it.plus(RENEWABLE_FOR_SECONDS));
        now < kept_until.unwrap_or(self.capability.expires_at)
    }

    pub(super) fn reference(&self) -> CapabilityRef {
        CapabilityRef {
            id: self.capability.id.clone(),
            issuer: self.capability.issuer,
            subject: self.capability.subject,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub identity: StoredIdentity<'a>,
    pub lifecycle: Lifecycle,
    /// Absent in a tombstone.
    #[serde(rename = "terms")]
    pub resumable: Option<Resumable<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredIdentity<'a> {
    #[serde(flatten)]
    pub identity: Cow<'a, Identity>,
    pub capabilities: Cow<'a, [CapabilityRef]>,
}

/// What only a live session needs.
#[derive(Serialize, Deserialize)]
pub(super) struct Resumable<'a> {
    pub capabilities: Cow<'a, [HeldCapability]>,
    pub initialize: Cow<'a, RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_level: Option<LogLevel>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subscription {
    pub server: Part,
    pub uri: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSubscription(
    pub SessionId,
    pub String,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Part,
);

/// What a row of the session store holds.
pub(super) enum Key<'a> {
    Session(&'a SessionId),
    /// A row each, so that a session's thousandth subscription costs what its first did.
    Subscription(&'a SessionId, &'a Subscription),
    LastSession(&'a CallerKey),
    /// Present while the whole edge drains.
    Draining,
}

const SUBSCRIPTION: &str = "subscription";
const LAST_SESSION: &str = "last-session";
const DRAINING: &str = "draining";

impl Key<'_> {
    fn text(&self) -> String {
        let hash = |text: &str| hex::encode(Sha256::digest(text));
        match self {
            Self::Session(id) => id.to_string(),
            Self::Subscription(id, Subscription { uri, server }) => {
                let server = server.iter().map(|it| format!(":{it}")).collect::<String>();
                format!("{SUBSCRIPTION}:{id}:{}{server}", hash(uri))
            }
            Self::LastSession(caller) => {
                format!(
                    "{LAST_SESSION}:{}",
                    hash(chio_types::jsonrpc::json(caller).get())
                )
            }
            Self::Draining => format!("{DRAINING}:"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the session database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
}

#[derive(Default)]
pub(super) struct Loaded {
    pub sessions: Vec<Record<'static>>,
    pub subscriptions: HashMap<SessionId, Vec<Subscription>>,
    pub last_sessions: Vec<LastSession>,
    pub draining: bool,
}

impl Loaded {
    fn add(&mut self, key: &str, text: &str) -> Result<(), serde_json::Error> {
        match key.split_once(':').map(|(kind, _)| kind) {
            Some(SUBSCRIPTION) => {
                let StoredSubscription(session, uri, server) = serde_json::from_str(text)?;
                let subscriptions = self.subscriptions.entry(session).or_default();
                subscriptions.push(Subscription { server, uri });
            }
            Some(LAST_SESSION) => self.last_sessions.push(serde_json::from_str(text)?),
            Some(DRAINING) => self.draining = true,
            _ => self.sessions.push(serde_json::from_str(text)?),
        }
        Ok(())
    }
}

/// Without `--session-db`, nothing is kept. A write is queued at the call, in call order; its
/// future only waits, and may be dropped.
pub(super) struct SessionStore(pub Option<SessionRecords>);

impl SessionStore {
    pub(super) async fn load(&self) -> Result<Loaded, LoadError> {
        let mut loaded = Loaded::default();
        let Some(records) = &self.0 else {
            return Ok(loaded);
        };
        let mut after = String::new();
        loop {
            let mut page = records.page_after(&after).await?;
            (page.iter()).try_for_each(|(key, text)| loaded.add(key, text))?;
            match page.pop() {
                Some((last, _)) => after = last,
                None => return Ok(loaded),
            }
        }
    }

    pub(super) fn save(
        &self,
        key: Key<'_>,
        value: &dyn Fn() -> Box<RawValue>,
        durability: Durability,
    ) -> impl Written + use<> {
        let text = || String::from(Box::<str>::from(value()));
        wait(
            self.0
                .as_ref()
                .map(|it| it.save(&key.text(), text(), durability)),
        )
    }

    pub(super) fn remove(&self, key: Key<'_>, durability: Durability) -> impl Written + use<> {
        wait(self.0.as_ref().map(|it| it.remove(&key.text(), durability)))
    }
}

/// A write that is already queued.
pub trait Written: Future<Output = Result<(), StoreError>> + Send {}
impl<T: Future<Output = Result<(), StoreError>> + Send> Written for T {}

async fn wait(queued: Option<impl Written>) -> Result<(), StoreError> {
    match queued {
        Some(queued) => queued.await,
        None => Ok(()),
    }
}
