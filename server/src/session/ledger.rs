//! Every session and tombstone, and the one place where a lifecycle changes and is stored.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::Session;
use super::lifecycle::{Event, Lifecycle, State, Timings};
use super::record::{Identity, Record, Terms};
use crate::jsonrpc::json;
use crate::trust::{Durability, SessionStore, TrustError};
use crate::types::clock::UnixMillis;
use crate::types::ids::SessionId;

/// A crash sets a session's `lastSeenAt` back by at most this much.
const SAVE_ACTIVITY_EVERY_MILLIS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct LedgerLimits {
    pub sessions: usize,
    pub tombstones: usize,
    pub backlog_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum NoRoom {
    #[error("the edge already has {0} sessions (--max-sessions)")]
    Full(usize),
    #[error("the edge is draining, and opens no new session")]
    Draining,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Store(#[from] TrustError),
    #[error("the session database holds a record that cannot be read: {0}")]
    Record(#[from] serde_json::Error),
}

pub struct Tombstone {
    identity: Arc<Identity>,
    lifecycle: Lifecycle,
}

#[derive(Clone)]
pub enum Entry {
    Live(Arc<Session>),
    Ended(Arc<Tombstone>),
}

/// A session at one moment.
pub struct Snapshot {
    pub identity: Arc<Identity>,
    pub lifecycle: Lifecycle,
    pub busy: bool,
    pub listening: bool,
}

impl Entry {
    pub fn identity(&self) -> &Arc<Identity> {
        match self {
            Self::Live(session) => &session.identity,
            Self::Ended(tombstone) => &tombstone.identity,
        }
    }

    pub fn state(&self) -> State {
        match self {
            Self::Live(session) => session.state(),
            Self::Ended(tombstone) => tombstone.lifecycle.state,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let (lifecycle, busy, listening) = match self {
            Self::Ended(tombstone) => (tombstone.lifecycle, false, false),
            Self::Live(session) => {
                let lifecycle = session.clock.lock().lifecycle;
                let streams = session.streams.lock();
                (lifecycle, streams.is_busy(), streams.is_listening())
            }
        };
        Snapshot {
            identity: self.identity().clone(),
            lifecycle,
            busy,
            listening,
        }
    }
}

#[derive(Default)]
struct Tables {
    live: HashMap<SessionId, Arc<Session>>,
    ended: HashMap<SessionId, Arc<Tombstone>>,
    /// The keys of `ended`, oldest first.
    end_order: VecDeque<SessionId>,
    /// Under one lock with `live`, so that no session slips in behind a drain of all.
    draining: bool,
}

type OnEnd = Box<dyn Fn(&SessionId) + Send + Sync>;

pub struct Ledger {
    pub timings: Timings,
    limits: LedgerLimits,
    store: SessionStore,
    /// Lock this after a session's clock, never before.
    tables: Mutex<Tables>,
    opening: AtomicUsize,
    on_end: OnEnd,
}

/// Room for one session, held while its child starts.
pub struct Seat<'a>(&'a Ledger);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.opening.fetch_sub(1, Relaxed);
    }
}

impl Seat<'_> {
    /// Adds a ready session. `Ledger::persist` makes it survive a restart.
    pub fn fill(self, identity: Identity, terms: Terms) -> Result<Arc<Session>, NoRoom> {
        let ledger = self.0;
        let expiries = terms.capabilities.iter().map(|given| given.expires_at);
        let grants_expire_at = expiries.max().map(UnixMillis::from);
        let lifecycle = Lifecycle::new(UnixMillis::now(), grants_expire_at, &ledger.timings);
        let session = Session::new(identity, terms, lifecycle, 0, ledger.limits.backlog_bytes);
        let mut tables = ledger.tables.lock();
        if tables.draining {
            return Err(NoRoom::Draining);
        }
        tables
            .live
            .insert(session.identity.id.clone(), session.clone());
        Ok(session)
    }
}

impl Ledger {
    /// Resumes what `store` holds. `on_end` hears of each session that ends from now on.
    pub async fn open(
        store: SessionStore,
        timings: Timings,
        limits: LedgerLimits,
        on_end: OnEnd,
    ) -> Result<Self, LoadError> {
        let mut records = Vec::new();
        for text in store.load().await? {
            records.push(serde_json::from_str::<Record>(&text)?);
        }
        records.sort_by_key(|record| record.lifecycle.last_seen_at);
        let mut tables = Tables::default();
        // Event numbers must not repeat those that a client saw before the restart.
        let last_event = UnixMillis::now().0 * 1000;
        for record in records {
            let (identity, lifecycle) = (record.identity.into_owned(), record.lifecycle);
            let Some(terms) = record.terms.map(Cow::into_owned) else {
                tables.bury(Arc::new(identity), lifecycle);
                continue;
            };
            let session =
                Session::new(identity, terms, lifecycle, last_event, limits.backlog_bytes);
            tables.live.insert(session.identity.id.clone(), session);
        }
        let ledger = Self {
            timings,
            limits,
            store,
            tables: Mutex::new(tables),
            opening: AtomicUsize::new(0),
            on_end,
        };
        for session in ledger.live() {
            ledger.change(&session, |lifecycle, now| {
                lifecycle.apply(Event::Restart, now, &timings);
            });
        }
        ledger.sweep();
        Ok(ledger)
    }

    pub fn reserve(&self) -> Result<Seat<'_>, NoRoom> {
        let tables = self.tables.lock();
        if tables.draining {
            return Err(NoRoom::Draining);
        }
        if tables.live.len() + self.opening.load(Relaxed) >= self.limits.sessions {
            return Err(NoRoom::Full(self.limits.sessions));
        }
        self.opening.fetch_add(1, Relaxed);
        Ok(Seat(self))
    }

    /// The session with its deadlines applied, unless it is unknown or forgotten.
    pub fn find(&self, id: &SessionId) -> Option<Entry> {
        let live = self.tables.lock().live.get(id).cloned();
        if let Some(session) = live
            && !self.advance(&session).has_ended()
        {
            return Some(Entry::Live(session));
        }
        let tombstone = self.tables.lock().ended.get(id).cloned()?;
        let forgotten = tombstone
            .lifecycle
            .is_forgotten(UnixMillis::now(), &self.timings);
        (!forgotten).then_some(Entry::Ended(tombstone))
    }

    pub fn live(&self) -> Vec<Arc<Session>> {
        self.tables.lock().live.values().cloned().collect()
    }

    /// Every session and tombstone, oldest first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let entries: Vec<Entry> = {
            let tables = self.tables.lock();
            let live = tables.live.values().cloned().map(Entry::Live);
            live.chain(tables.ended.values().cloned().map(Entry::Ended))
                .collect()
        };
        let mut snapshots: Vec<_> = entries.iter().map(Entry::snapshot).collect();
        snapshots.sort_by_key(|snapshot| snapshot.lifecycle.created_at);
        snapshots
    }

    /// How many are active, and how many have ended.
    pub fn counts(&self) -> (usize, usize) {
        let tables = self.tables.lock();
        (tables.live.len(), tables.ended.len())
    }

    /// Applies `event` and returns the state that follows. The write is queued, not awaited.
    pub fn apply(&self, session: &Session, event: Event) -> State {
        self.change(session, |lifecycle, now| {
            lifecycle.apply(event, now, &self.timings);
        })
    }

    /// Applies `event` at once; the future ends when that is on disk. An ended session is written
    /// again, so that a retry after a failed write makes it durable.
    pub fn apply_durably(
        &self,
        entry: &Entry,
        event: Event,
    ) -> impl Future<Output = Result<(), TrustError>> + use<> {
        if let Entry::Live(session) = entry {
            self.apply(session, event);
        }
        self.persist(entry)
    }

    /// Drains every ready session, and refuses new ones until `undrain` or a restart. It holds at
    /// once; the future ends when the sessions' states are on disk.
    pub fn drain_all(&self) -> impl Future<Output = Result<(), TrustError>> {
        self.tables.lock().draining = true;
        for session in self.live() {
            // A repeat must not put off the deadlines.
            if session.state() == State::Ready {
                self.apply(&session, Event::Drain);
            }
        }
        self.persist_all()
    }

    pub fn undrain(&self) {
        self.tables.lock().draining = false;
    }

    pub fn is_draining(&self) -> bool {
        self.tables.lock().draining
    }

    pub fn persist(&self, entry: &Entry) -> impl Future<Output = Result<(), TrustError>> + use<> {
        match entry {
            Entry::Ended(ended) => {
                self.save(&ended.identity, ended.lifecycle, None, Durability::Synced)
            }
            Entry::Live(session) => {
                // Queued under the lock, so that an older state never overwrites a newer one.
                let clock = session.clock.lock();
                let terms = Some(&session.terms);
                self.save(
                    &session.identity,
                    clock.lifecycle,
                    terms,
                    Durability::Synced,
                )
            }
        }
    }

    /// Expires, deletes and purges whatever is due.
    pub fn sweep(&self) {
        for session in self.live() {
            self.advance(&session);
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
            session.hang_up();
        }
    }

    pub async fn persist_all(&self) -> Result<(), TrustError> {
        let sessions = self.live().into_iter().map(Entry::Live);
        let writes = sessions.map(|entry| self.persist(&entry));
        futures_util::future::try_join_all(writes).await.map(drop)
    }

    fn advance(&self, session: &Session) -> State {
        self.change(session, |lifecycle, now| {
            lifecycle.advance(now, session.streams.lock().is_busy());
        })
    }

    fn change(&self, session: &Session, step: impl FnOnce(&mut Lifecycle, UnixMillis)) -> State {
        let mut clock = session.clock.lock();
        let before = clock.lifecycle.state;
        step(&mut clock.lifecycle, UnixMillis::now());
        let lifecycle = clock.lifecycle;
        let changed = lifecycle.state != before;
        if changed || lifecycle.last_seen_at >= clock.saved_at.plus(SAVE_ACTIVITY_EVERY_MILLIS) {
            clock.saved_at = lifecycle.last_seen_at;
            drop(self.save(
                &session.identity,
                lifecycle,
                Some(&session.terms),
                Durability::Lazy,
            ));
        }
        if changed && lifecycle.state.has_ended() {
            let mut tables = self.tables.lock();
            tables.live.remove(&session.identity.id);
            tables.bury(session.identity.clone(), lifecycle);
            self.purge(&mut tables);
            drop((tables, clock));
            session.hang_up();
            session.release_child_if_done();
            (self.on_end)(&session.identity.id);
            tracing::info!(session = %session.identity.id, state = ?lifecycle.state, "session ended");
        }
        lifecycle.state
    }

    fn purge(&self, tables: &mut Tables) {
        let now = UnixMillis::now();
        while let Some(oldest) = tables.end_order.front().and_then(|id| tables.ended.get(id)) {
            let crowded = tables.ended.len() > self.limits.tombstones;
            if !crowded && !oldest.lifecycle.is_forgotten(now, &self.timings) {
                return;
            }
            let id = oldest.identity.id.clone();
            tables.end_order.pop_front();
            tables.ended.remove(&id);
            drop(self.store.remove(&id));
        }
    }

    fn save(
        &self,
        identity: &Identity,
        lifecycle: Lifecycle,
        terms: Option<&Terms>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), TrustError>> + use<> {
        let record = Record {
            identity: Cow::Borrowed(identity),
            lifecycle,
            terms: terms
                .filter(|_| !lifecycle.state.has_ended())
                .map(Cow::Borrowed),
        };
        let text = json(&record).get().to_owned();
        self.store.save(&identity.id, text, durability)
    }
}

impl Tables {
    fn bury(&mut self, identity: Arc<Identity>, lifecycle: Lifecycle) {
        let id = identity.id.clone();
        self.end_order.push_back(id.clone());
        self.ended.insert(
            id,
            Arc::new(Tombstone {
                identity,
                lifecycle,
            }),
        );
    }
}
