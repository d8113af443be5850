//! Sessions: each one's state and streams, and the ledger of them all.

mod asked;
mod events;
mod ledger;
mod lifecycle;
mod lists;
mod record;
mod sessionless;
mod streams;
mod subscriptions;
mod tombstones;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;

pub(crate) use asked::{Asked, Ending};
pub use events::{CursorError, StreamEvent, StreamId};
pub use ledger::{KnownSession, Ledger, LedgerLimits, NoRoom, Snapshot};
pub use lifecycle::{Event, Lifecycle, State, Timings};
pub(crate) use lists::{Items, KnownList};
pub use record::combined_route;
pub use record::{CapabilityRef, HeldCapability, Identity, LoadError, RENEWABLE_FOR_SECONDS};
pub(crate) use record::{Part, Subscription};
pub use sessionless::CallerKey;
pub use streams::{Accepts, Delivery, Dispatch, ParentCall, Streams};
pub use subscriptions::TooManySubscriptions;
pub(crate) use subscriptions::{Listen, Subscriptions};

use chio_auth::Credential;
use chio_types::clock::UnixMillis;
use chio_types::ids::{ServerName, SessionId};
use chio_types::jsonrpc::{Json, Object};
use chio_types::protocol::{Era, LogLevel};
use chio_types::quota::{Claim, Share};
use chio_types::request::{Listing, client_name};

/// A session that is ready or draining, or has ended with calls still in flight.
pub struct Session {
    pub identity: Arc<Identity>,
    /// The `initialize` params for any connection that the session will need.
    pub initialize: Json,
    client_name: OnceLock<Option<String>>,
    /// Its principal's part of the edge's memory.
    pub memory: Share,
    /// Who made its latest request. Empty after a restart, until the next.
    pub caller: Mutex<Option<Credential>>,
    pub(crate) asked: Mutex<Asked>,
    /// Lock this after `stored` and `subscriptions`, never before.
    pub streams: Mutex<Streams>,
    pub(crate) subscriptions: Mutex<Subscriptions>,
    /// Held while its capabilities are renewed or revoked. For each server, it holds the hash of
    /// the policy that they were last renewed under.
    pub renewal: AsyncMutex<HashMap<ServerName, String>>,
    /// The servers for which a task is opening a connection again.
    pub(crate) reviving: Mutex<HashSet<ServerName>>,
    pub(crate) is_reviewed: AtomicBool,
    /// Whether a charge has found it revoked or blocked.
    pub(crate) was_cut_off: AtomicBool,
    /// Only a combined session has any.
    pub(crate) lists: Mutex<HashMap<(ServerName, Listing), KnownList>>,
    pub ended: CancellationToken,
    stored: Mutex<Stored>,
    _initialize_memory: Claim,
}

/// What changes, and survives a restart.
struct Stored {
    lifecycle: Lifecycle,
    capabilities: Arc<[HeldCapability]>,
    log_level: Option<LogLevel>,
    saved_at: UnixMillis,
    /// Its place under `--max-sessions`, until it ends.
    slot: Option<Claim>,
}

impl Session {
    /// What the client called itself in its handshake.
    pub(crate) fn client_name(&self) -> Option<&str> {
        let read = || client_name(Object::from_json(&self.initialize)?.get("clientInfo")?);
        self.client_name.get_or_init(read).as_deref()
    }

    pub fn id(&self) -> &SessionId {
        &self.identity.id
    }

    /// A session of the sessionless era is the edge's own, and its client never learns the id.
    pub fn era(&self) -> Era {
        self.identity.protocol_version.era()
    }

    pub(crate) fn is_sessionless(&self) -> bool {
        self.era() == Era::Sessionless
    }

    /// A sessionless client declares its capabilities with each request instead.
    pub(crate) fn declared_in_handshake(&self) -> Object {
        let initialize = Object::from_json(&self.initialize).filter(|_| !self.is_sessionless());
        (initialize.and_then(|it| it.object("capabilities"))).unwrap_or_default()
    }

    pub(crate) fn caller(&self) -> Option<Credential> {
        self.caller.lock().clone()
    }

    pub fn state(&self) -> State {
        self.stored.lock().lifecycle.state
    }

    pub fn capabilities(&self) -> Arc<[HeldCapability]> {
        self.stored.lock().capabilities.clone()
    }

    /// What `logging/setLevel` last asked for.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.stored.lock().log_level
    }

    /// Ends whatever waits on the client, which will not be heard from again.
    fn hang_up(&self) {
        self.streams.lock().stop_listening();
        self.asked.lock().close();
    }
}
