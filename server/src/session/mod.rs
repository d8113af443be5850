//! Sessions: each one's state and streams, and the ledger of them all.

mod events;
mod ledger;
mod lifecycle;
mod questions;
mod record;
mod sessionless;
mod streams;
mod subscriptions;
mod tombstones;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio_util::sync::CancellationToken;

pub(crate) use events::{CursorError, StreamEvent, StreamId};
pub(crate) use ledger::{Entry, Ledger, LedgerLimits, NoRoom, Snapshot};
pub(crate) use lifecycle::{Event, Lifecycle, State, Timings};
pub(crate) use questions::{Questions, Resolution};
pub(crate) use record::{
    CapabilityRef, HeldCapability, Identity, LoadError, RENEWABLE_FOR_SECONDS,
};
pub(crate) use sessionless::CallerKey;
pub(crate) use streams::{Accepts, Answer, Dispatch, ParentCall, Streams};
pub(crate) use subscriptions::{List, Listen, Subscriptions, TooManySubscriptions};

use crate::auth::Credential;
use crate::jsonrpc::Json;
use crate::types::clock::UnixMillis;
use crate::types::ids::SessionId;
use crate::types::protocol::{Era, LogLevel};
use crate::types::quota::{Claim, Share};

/// A session that is ready or draining, or has ended with calls still in flight.
pub(crate) struct Session {
    pub identity: Arc<Identity>,
    /// The `initialize` params as the child got them, for any child that takes its place.
    pub initialize: Json,
    /// Its principal's part of the edge's memory.
    pub memory: Share,
    /// Who made its latest request. Empty after a restart, until the next.
    pub caller: Mutex<Option<Credential>>,
    pub questions: Mutex<Questions>,
    /// Lock this after `stored` and `subscriptions`, never before.
    pub streams: Mutex<Streams>,
    pub subscriptions: Mutex<Subscriptions>,
    /// Held while its capabilities are renewed or revoked. It holds the hash of the policy that
    /// they were last renewed under.
    pub renewal: AsyncMutex<String>,
    /// Held by the one task that starts its child again for the sake of its subscriptions.
    pub reviving: AsyncMutex<()>,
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
    pub(crate) fn id(&self) -> &SessionId {
        &self.identity.id
    }

    /// A session of the sessionless era is the edge's own, and its client never learns the id.
    pub(crate) fn era(&self) -> Era {
        self.identity.protocol_version.era()
    }

    pub(crate) fn state(&self) -> State {
        self.stored.lock().lifecycle.state
    }

    pub(crate) fn capabilities(&self) -> Arc<[HeldCapability]> {
        self.stored.lock().capabilities.clone()
    }

    /// What `logging/setLevel` last asked for.
    pub(crate) fn log_level(&self) -> Option<LogLevel> {
        self.stored.lock().log_level
    }

    /// Ends whatever waits on the client, which will not be heard from again.
    fn hang_up(&self) {
        self.streams.lock().stop_listening();
        self.questions.lock().close();
    }
}
