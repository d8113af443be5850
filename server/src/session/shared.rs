//! One child for all sessions: whose turn it is, and who hears its news.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::Session;
use crate::jsonrpc::{Json, Line};
use crate::types::ids::SessionId;
use crate::upstream::child::{Child, RelayId};

const MAX_SUBSCRIPTIONS: usize = 4096;
const MAX_URI_BYTES: usize = 8192;

#[derive(Clone)]
pub struct Running {
    pub child: Arc<Child>,
    pub initialize_result: Json,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FanoutStats {
    fanout_batches: u64,
    fanout_notifications: u64,
    fanout_targets: u64,
    pruned_subscribers: u64,
    // Fan-out here never skips a lock or fails to take one.
    queue_lock_skips: u64,
    subscriber_lock_failures: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    #[default]
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

#[derive(Debug, thiserror::Error)]
#[error("a session may subscribe to {MAX_SUBSCRIPTIONS} URIs of {MAX_URI_BYTES} bytes")]
pub struct TooManySubscriptions;

/// What the child would keep for each client, if it could tell them apart.
struct Member {
    session: Arc<Session>,
    subscriptions: HashSet<String>,
    log_level: LogLevel,
}

#[derive(Default)]
struct Members {
    by_id: HashMap<SessionId, Member>,
    /// `None` until the first session joins.
    stats: Option<FanoutStats>,
}

impl Members {
    fn prune(&mut self) {
        let before = self.by_id.len();
        self.by_id
            .retain(|_, member| !member.session.state().has_ended());
        let stats = self.stats.get_or_insert_default();
        stats.pruned_subscribers += (before - self.by_id.len()) as u64;
    }
}

/// While this lives, whatever the child asks or logs belongs to its session.
pub struct Turn {
    session: Arc<Session>,
    _floor: OwnedMutexGuard<()>,
}

#[derive(Default)]
pub struct SharedChild {
    /// Held while the child starts, so that it starts once.
    pub running: AsyncMutex<Option<Running>>,
    floor: Arc<AsyncMutex<()>>,
    turn: Mutex<Weak<Turn>>,
    queued: AtomicUsize,
    members: Mutex<Members>,
    /// Requests that were given up, and that the child may work on past their turn.
    strays: Mutex<HashMap<RelayId, SessionId>>,
}

impl SharedChild {
    /// A session's calls share its turn, unless another call is queued. While the child waits for
    /// the client they always do: the client may need them for its answer, and that ends the turn.
    pub async fn take_turn(&self, session: &Arc<Session>) -> Arc<Turn> {
        struct Queued<'a>(&'a AtomicUsize);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        let current = self.turn.lock().upgrade();
        let own = current.filter(|turn| Arc::ptr_eq(&turn.session, session));
        if let Some(turn) = own
            && (self.queued.load(Relaxed) == 0 || session.questions.lock().is_waiting())
        {
            return turn;
        }
        self.queued.fetch_add(1, Relaxed);
        let _queued = Queued(&self.queued);
        let turn = Arc::new(Turn {
            session: session.clone(),
            _floor: self.floor.clone().lock_owned().await,
        });
        *self.turn.lock() = Arc::downgrade(&turn);
        turn
    }

    pub fn turn_holder(&self) -> Option<Arc<Session>> {
        let turn = self.turn.lock().upgrade()?;
        Some(turn.session.clone())
    }

    /// Counts a request as a stray until `ended`.
    pub async fn stray(&self, id: RelayId, turn: Arc<Turn>, ended: impl Future) {
        let session = turn.session.identity.id.clone();
        self.strays.lock().insert(id, session);
        drop(turn);
        ended.await;
        self.strays.lock().remove(&id);
    }

    /// Whether what the child asks or logs in this session's turn could be another's.
    pub fn may_work_for_another(&self, session: &Session) -> bool {
        let strays = self.strays.lock();
        strays.values().any(|owner| *owner != session.identity.id)
    }

    pub fn join(&self, session: &Arc<Session>) {
        self.member(session, |_| {});
    }

    /// Empties the membership, for a child that has died.
    pub fn disband(&self) -> Vec<Arc<Session>> {
        let mut members = self.members.lock();
        members
            .by_id
            .drain()
            .map(|(_, member)| member.session)
            .collect()
    }

    pub fn subscribe(&self, session: &Arc<Session>, uri: &str) -> Result<(), TooManySubscriptions> {
        self.member(session, |member| {
            if member.subscriptions.len() >= MAX_SUBSCRIPTIONS || uri.len() > MAX_URI_BYTES {
                return Err(TooManySubscriptions);
            }
            member.subscriptions.insert(uri.to_owned());
            Ok(())
        })
    }

    /// Returns whether another session still wants `uri`.
    pub fn unsubscribe(&self, session: &Arc<Session>, uri: &str) -> bool {
        self.member(session, |member| member.subscriptions.remove(uri));
        let members = self.members.lock();
        members
            .by_id
            .values()
            .any(|member| member.subscriptions.contains(uri))
    }

    pub fn set_log_level(&self, session: &Arc<Session>, level: LogLevel) {
        self.member(session, |member| member.log_level = level);
    }

    pub fn wants_log(&self, session: &Arc<Session>, level: LogLevel) -> bool {
        self.member(session, |member| level >= member.log_level)
    }

    /// Sends `line` to every session, or to those subscribed to `uri`.
    pub fn fan_out(&self, line: &Line, uri: Option<&str>) {
        let mut members = self.members.lock();
        members.prune();
        let mut targets = 0;
        for member in members.by_id.values() {
            if uri.is_none_or(|uri| member.subscriptions.contains(uri)) {
                member.session.streams.lock().announce(line);
                targets += 1;
            }
        }
        let stats = members.stats.get_or_insert_default();
        stats.fanout_batches += 1;
        stats.fanout_notifications += 1;
        stats.fanout_targets += targets;
    }

    pub fn stats(&self) -> Option<FanoutStats> {
        self.members.lock().stats
    }

    fn member<T>(&self, session: &Arc<Session>, change: impl FnOnce(&mut Member) -> T) -> T {
        let mut members = self.members.lock();
        let id = &session.identity.id;
        if !members.by_id.contains_key(id) {
            members.prune();
        }
        change(members.by_id.entry(id.clone()).or_insert_with(|| Member {
            session: session.clone(),
            subscriptions: HashSet::new(),
            log_level: LogLevel::default(),
        }))
    }
}
