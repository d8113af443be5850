//! Every session and tombstone, and the one place where a session changes and is stored.

mod known;
mod restore;
mod settings;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::known::references;
pub use self::known::{KnownSession, Snapshot};
use super::events::EventLog;
use super::lifecycle::{Attendance, Event, Lifecycle, State, Timings};
use super::record::{Key, Record, Resumable, SessionStore, StoredIdentity, Written};
use super::sessionless::CallerKey;
use super::tombstones::{Tombstone, Tombstones};
use super::{
    CapabilityRef, HeldCapability, Identity, RENEWABLE_FOR_SECONDS, Session, Stored, Streams,
};
use chio_store::{Durability, StoreError};
use chio_types::clock::UnixMillis;
use chio_types::ids::{CapabilityId, Principal, SessionId};
use chio_types::jsonrpc::{Json, json};
use chio_types::quota::{Claim, Exhausted, Quota};

/// A crash sets a session's `lastSeenAt` back by at most this much.
const SAVE_ACTIVITY_EVERY_MILLIS: u64 = 1000;

pub struct LedgerLimits {
    pub sessions: Arc<Quota>,
    pub memory: Arc<Quota>,
    pub tombstones: usize,
    pub backlog_bytes: usize,
    /// Whether capabilities are renewed, so that a session outlasts their expiry.
    pub renews: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("{0} sessions (--max-sessions)")]
    Full(Exhausted),
    #[error("the edge is draining, and opens no new session")]
    Draining,
}

#[derive(Default)]
struct Tables {
    live: HashMap<SessionId, Arc<Session>>,
    ended: Tombstones,
    sessionless: HashMap<CallerKey, SessionId>,
    former_capabilities: HashMap<CallerKey, Vec<CapabilityId>>,
    /// Under one lock with `live`, so that no session slips in behind a drain of all.
    draining: bool,
}

impl Tables {
    fn add(&mut self, session: Arc<Session>) {
        let caller = session.identity.caller_key();
        self.sessionless
            .extend(caller.map(|caller| (caller, session.id().clone())));
        self.live.insert(session.id().clone(), session);
    }

    fn remove(&mut self, session: &Session) {
        self.live.remove(session.id());
        if let Some(caller) = session.identity.caller_key()
            && self.sessionless.get(&caller) == Some(session.id())
        {
            self.sessionless.remove(&caller);
        }
    }
}

pub struct Ledger {
    pub timings: Timings,
    limits: LedgerLimits,
    store: SessionStore,
    /// Lock this after a session's `stored`, never before.
    tables: Mutex<Tables>,
}

impl Ledger {
    /// Room for one session, to be held while its child starts.
    pub fn reserve(&self, principal: &Principal) -> Result<Claim, NoRoom> {
        if self.is_draining() {
            return Err(NoRoom::Draining);
        }
        let slot = self.limits.sessions.share(principal).claim(1);
        slot.map_err(NoRoom::Full)
    }

    /// Adds a ready session. `persist` makes it survive a restart.
    pub fn add(
        &self,
        slot: Claim,
        identity: Identity,
        capabilities: Arc<[HeldCapability]>,
        initialize: Json,
    ) -> Result<Arc<Session>, NoRoom> {
        let now = UnixMillis::now();
        let stored = Stored {
            lifecycle: Lifecycle::new(now, self.grants_expire_at(&capabilities), &self.timings),
            capabilities,
            log_level: None,
            saved_at: now,
            slot: Some(slot),
        };
        let session = self.assemble(identity, initialize, stored, 0);
        let mut tables = self.tables.lock();
        if tables.draining {
            return Err(NoRoom::Draining);
        }
        tables.add(session.clone());
        Ok(session)
    }

    fn assemble(
        &self,
        identity: Identity,
        initialize: Json,
        stored: Stored,
        last_event: u64,
    ) -> Arc<Session> {
        let memory = self.limits.memory.share(identity.method.principal());
        let log = EventLog::new(identity.id.clone(), last_event);
        let (version, backlog) = (identity.protocol_version, self.limits.backlog_bytes);
        Arc::new(Session {
            _initialize_memory: memory.force(initialize.get().len() + json(&identity).get().len()),
            identity: Arc::new(identity),
            initialize,
            caller: Mutex::default(),
            asked: Mutex::default(),
            streams: Mutex::new(Streams::new(log, version, memory.clone(), backlog)),
            subscriptions: Mutex::default(),
            renewal: Default::default(),
            reviving: Mutex::default(),
            is_reviewed: Default::default(),
            was_cut_off: Default::default(),
            client_name: Default::default(),
            lists: Mutex::default(),
            ended: Default::default(),
            stored: Mutex::new(stored),
            memory,
        })
    }

    fn grants_expire_at(&self, capabilities: &[HeldCapability]) -> Option<UnixMillis> {
        let last = capabilities.iter().map(HeldCapability::expires_at).max()?;
        let renewable_for = if self.limits.renews {
            RENEWABLE_FOR_SECONDS
        } else {
            0
        };
        Some(last.plus(renewable_for).into())
    }

    /// The session with its deadlines applied, unless it is unknown or forgotten.
    pub fn find(&self, id: &SessionId) -> Option<KnownSession> {
        if let Some(session) = self.live_session(id)
            && !self.advance(&session).has_ended()
        {
            return Some(KnownSession::Live(session));
        }
        let tombstone = self.tables.lock().ended.get(id).cloned()?;
        let forgotten = (tombstone.lifecycle).is_forgotten(UnixMillis::now(), &self.timings);
        (!forgotten).then_some(KnownSession::Ended(tombstone))
    }

    pub fn live_session(&self, id: &SessionId) -> Option<Arc<Session>> {
        self.tables.lock().live.get(id).cloned()
    }

    pub fn live(&self) -> Vec<Arc<Session>> {
        self.tables.lock().live.values().cloned().collect()
    }

    /// Every session and tombstone, oldest first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let entries: Vec<KnownSession> = {
            let tables = self.tables.lock();
            let live = tables.live.values().cloned().map(KnownSession::Live);
            live.chain(tables.ended.all().cloned().map(KnownSession::Ended))
                .collect()
        };
        let mut snapshots: Vec<_> = entries.iter().map(KnownSession::snapshot).collect();
        snapshots.sort_by_key(|snapshot| snapshot.lifecycle.created_at);
        snapshots
    }

    /// How many are active, and how many have ended.
    pub fn counts(&self) -> (usize, usize) {
        let tables = self.tables.lock();
        (tables.live.len(), tables.ended.all().len())
    }

    /// Applies `event` and returns the state that follows. The write is queued, not awaited.
    pub fn apply(&self, session: &Session, event: Event) -> State {
        self.change(session, |lifecycle, now| {
            lifecycle.apply(event, now, &self.timings)
        })
    }

    /// Counts a new request as activity, and returns the state that it meets.
    pub fn admit(&self, session: &Session) -> State {
        self.change(session, |lifecycle, now| {
            // A stream does not keep a session whose requests could only be refused from now on.
            let attendance = Attendance {
                listening: false,
                ..session.streams.lock().attendance()
            };
            lifecycle.apply(Event::Activity, now, &self.timings);
            lifecycle.advance(now, attendance, &self.timings);
        })
    }

    /// Applies `event` at once; the future ends when that is on disk. An ended session is written
    /// again, so that a retry after a failed write makes it durable.
    pub fn apply_durably(&self, entry: &KnownSession, event: Event) -> impl Written + use<> {
        if let KnownSession::Live(session) = entry {
            self.apply(session, event);
        }
        self.persist(entry)
    }

    /// Drains every ready session, and refuses new ones until `undrain`. It holds at once; the
    /// future ends when that is on disk.
    pub fn drain_all(&self) -> impl Written {
        let marked = {
            let mut tables = self.tables.lock();
            tables.draining = true;
            self.store
                .save(Key::Draining, &|| json(&true), Durability::Synced)
        };
        for session in self.live() {
            // A repeat must not put off the deadlines.
            if session.state() == State::Ready {
                self.apply(&session, Event::Drain);
            }
        }
        async { marked.await.and(self.persist_all().await) }
    }

    pub async fn close_all(&self) -> Result<(), StoreError> {
        let close = |session| self.apply_durably(&KnownSession::Live(session), Event::Close);
        futures_util::future::try_join_all(self.live().into_iter().map(close))
            .await
            .map(drop)
    }

    pub fn undrain(&self) -> impl Written {
        let mut tables = self.tables.lock();
        tables.draining = false;
        self.store.remove(Key::Draining, Durability::Synced)
    }

    pub fn is_draining(&self) -> bool {
        self.tables.lock().draining
    }

    pub fn persist(&self, entry: &KnownSession) -> impl Written + use<> {
        match entry {
            KnownSession::Ended(tombstone) => {
                let (identity, capabilities) = (&tombstone.identity, &tombstone.capabilities);
                self.save(
                    identity,
                    capabilities,
                    tombstone.lifecycle,
                    None,
                    Durability::Synced,
                )
            }
            KnownSession::Live(session) => {
                // Queued under the lock, so that an older state never overwrites a newer one.
                let stored = session.stored.lock();
                let (capabilities, live) = (
                    references(&stored.capabilities),
                    Some((&**session, &*stored)),
                );
                self.save(
                    &session.identity,
                    &capabilities,
                    stored.lifecycle,
                    live,
                    Durability::Synced,
                )
            }
        }
    }

    /// Expires, deletes and purges whatever is due.
    pub fn sweep(&self) {
        for session in self.live() {
            self.advance(&session);
            session.streams.lock().trim();
        }
        self.purge(&mut self.tables.lock());
    }

    pub async fn reap_forever(&self) {
        loop {
            tokio::time::sleep(Duration::from_millis(self.timings.reaper_interval)).await;
            self.sweep();
        }
    }

    /// For a stop: no client will be heard again, and every session stays resumable.
    pub fn hang_up_all(&self) {
        for session in self.live() {
            if session.streams.lock().attendance().listening {
                self.apply(&session, Event::Activity);
            }
            session.hang_up();
        }
    }

    pub async fn persist_all(&self) -> Result<(), StoreError> {
        let sessions = self.live().into_iter().map(KnownSession::Live);
        let writes = sessions.map(|entry| self.persist(&entry));
        futures_util::future::try_join_all(writes).await.map(drop)
    }

    fn advance(&self, session: &Session) -> State {
        self.change(session, |lifecycle, now| {
            lifecycle.advance(now, session.streams.lock().attendance(), &self.timings);
        })
    }

    fn change(&self, session: &Session, step: impl FnOnce(&mut Lifecycle, UnixMillis)) -> State {
        let mut stored = session.stored.lock();
        let before = stored.lifecycle.state;
        step(&mut stored.lifecycle, UnixMillis::now());
        let lifecycle = stored.lifecycle;
        let changed = lifecycle.state != before;
        if changed
            || lifecycle.last_seen_at.0.abs_diff(stored.saved_at.0) >= SAVE_ACTIVITY_EVERY_MILLIS
        {
            stored.saved_at = lifecycle.last_seen_at;
            drop(self.save_live(session, &stored, Durability::Lazy));
        }
        if changed && lifecycle.state.has_ended() {
            stored.slot = None;
            let mut tables = self.tables.lock();
            tables.remove(session);
            tables.ended.add(Tombstone {
                identity: session.identity.clone(),
                capabilities: references(&stored.capabilities),
                lifecycle,
            });
            self.purge(&mut tables);
            drop((tables, stored));
            session.hang_up();
            session.ended.cancel();
            for subscription in session.subscriptions.lock().all() {
                drop(self.store.remove(
                    Key::Subscription(session.id(), subscription),
                    Durability::Lazy,
                ));
            }
            tracing::info!(session = %session.id(), state = ?lifecycle.state, "session ended");
        }
        lifecycle.state
    }

    fn purge(&self, tables: &mut Tables) {
        for id in tables.ended.purge(self.limits.tombstones, &self.timings) {
            drop(self.store.remove(Key::Session(&id), Durability::Lazy));
        }
    }

    fn save_live(
        &self,
        session: &Session,
        stored: &Stored,
        durability: Durability,
    ) -> impl Written + use<> {
        let (capabilities, live) = (references(&stored.capabilities), Some((session, stored)));
        self.save(
            &session.identity,
            &capabilities,
            stored.lifecycle,
            live,
            durability,
        )
    }

    fn save(
        &self,
        identity: &Identity,
        capabilities: &[CapabilityRef],
        lifecycle: Lifecycle,
        live: Option<(&Session, &Stored)>,
        durability: Durability,
    ) -> impl Written + use<> {
        let live = live.filter(|_| !lifecycle.state.has_ended());
        let record = Record {
            identity: StoredIdentity {
                identity: Cow::Borrowed(identity),
                capabilities: Cow::Borrowed(capabilities),
            },
            lifecycle,
            resumable: live.map(|(session, stored)| Resumable {
                capabilities: Cow::Borrowed(&stored.capabilities),
                initialize: Cow::Borrowed(&session.initialize),
                log_level: stored.log_level,
            }),
        };
        self.store
            .save(Key::Session(&identity.id), &|| json(&record), durability)
    }
}
