//! Sessions: each one's state and streams, and the ledger of them all.

mod events;
mod ledger;
mod lifecycle;
mod questions;
mod record;
mod shared;
mod streams;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use events::{COMMENT, CursorError};
pub use ledger::{Entry, Ledger, LedgerLimits, LoadError, NoRoom, Snapshot};
pub use lifecycle::{Event, Lifecycle, State, Timings};
pub use questions::{Questions, Resolution};
pub use record::{CapabilityRef, Identity, Terms};
pub use shared::{FanoutStats, Running, SharedChild, Turn};
pub use streams::{Accepts, Answer, Streams};

use crate::types::clock::UnixMillis;
use crate::types::protocol;
use crate::upstream::child::Child;
use events::EventLog;

/// A session that is ready or draining, or has ended with calls still in flight.
pub struct Session {
    pub identity: Arc<Identity>,
    pub terms: Terms,
    /// Its own child. Empty under a shared one, and after a restart until the next request.
    pub child: OnceCell<Arc<Child>>,
    pub questions: Mutex<Questions>,
    /// Lock this after `clock`, never before.
    pub streams: Mutex<Streams>,
    clock: Mutex<Clock>,
}

struct Clock {
    lifecycle: Lifecycle,
    saved_at: UnixMillis,
}

impl Session {
    fn new(
        identity: Identity,
        terms: Terms,
        lifecycle: Lifecycle,
        last_event: u64,
        backlog_bytes: usize,
    ) -> Arc<Self> {
        let log = EventLog::new(identity.id.clone(), last_event);
        let primes = identity.protocol_version == protocol::LATEST;
        Arc::new(Self {
            identity: Arc::new(identity),
            terms,
            child: OnceCell::new(),
            questions: Mutex::default(),
            streams: Mutex::new(Streams::new(log, backlog_bytes, primes)),
            clock: Mutex::new(Clock {
                lifecycle,
                saved_at: lifecycle.last_seen_at,
            }),
        })
    }

    pub fn state(&self) -> State {
        self.clock.lock().lifecycle.state
    }

    /// Ends whatever waits on the client, which will not be heard from again.
    fn hang_up(&self) {
        self.streams.lock().stop_listening();
        self.questions.lock().close();
    }

    /// Stops the child once the session has ended and its last call is answered.
    pub fn release_child_if_done(&self) {
        let done = self.state().has_ended() && !self.streams.lock().is_busy();
        if let Some(child) = self.child.get().filter(|_| done) {
            child.stop();
        }
    }
}
