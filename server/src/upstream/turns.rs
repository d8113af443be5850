//! Many servers read, change and save their state with no lock, and lose a write when calls overlap.
//! So calls take turns on a shared child, unless they are known to be safe.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, watch};
use tokio::time::{sleep, timeout};

use super::child::ChildError;
use crate::types::ids::Principal;

const PATIENCE: Duration = Duration::from_secs(30);
/// A call keeps its turn this long into a question, so that others which it asks at once are its own.
const LINGER: Duration = Duration::from_millis(50);
const MAX_ASKING_TOOLS: usize = 4096;

#[derive(Default)]
pub(crate) struct Turns {
    lock: Arc<AsyncMutex<()>>,
    /// Only the first in each principal's queue waits for the lock, so that principals alternate.
    queues: Mutex<HashMap<Principal, Weak<AsyncMutex<()>>>>,
    asking_tools: Mutex<HashSet<String>>,
}

/// A call's standing on its child: it runs, or it waits for its client.
#[derive(Default)]
pub(crate) struct Turn {
    /// `None` for a call that overlaps others.
    lock: Option<Arc<AsyncMutex<()>>>,
    held: AsyncMutex<Option<OwnedMutexGuard<()>>>,
    is_given_up: AtomicBool,
    open_questions: watch::Sender<usize>,
}

/// A question that its call waits on.
pub(crate) struct Pause(Arc<Turn>);

impl Turns {
    pub(crate) fn take_if_free(&self) -> Option<Arc<Turn>> {
        Some(self.turn(self.lock.clone().try_lock_owned().ok()?))
    }

    pub(crate) async fn take(&self, principal: &Principal) -> Result<Arc<Turn>, ChildError> {
        let queue = {
            let mut queues = self.queues.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(principal).and_then(Weak::upgrade);
            let queue = queue.unwrap_or_default();
            queues.insert(principal.clone(), Arc::downgrade(&queue));
            queue
        };
        let held = in_time(async {
            let _first = queue.lock().await;
            self.lock.clone().lock_owned().await
        });
        Ok(self.turn(held.await?))
    }

    fn turn(&self, held: OwnedMutexGuard<()>) -> Arc<Turn> {
        Arc::new(Turn {
            lock: Some(self.lock.clone()),
            held: AsyncMutex::new(Some(held)),
            ..Turn::default()
        })
    }

    /// A question names no call, so the calls of a tool that has asked one take turns from now on.
    pub(crate) fn note_asking(&self, tool: &str) {
        let mut tools = self.asking_tools.lock();
        if tools.len() < MAX_ASKING_TOOLS {
            tools.insert(tool.to_owned());
        }
    }

    pub(crate) fn has_asked(&self, tool: &str) -> bool {
        self.asking_tools.lock().contains(tool)
    }
}

async fn in_time<T>(turn: impl Future<Output = T>) -> Result<T, ChildError> {
    let turn = timeout(PATIENCE, turn).await;
    turn.map_err(|_| ChildError::NoTurn(PATIENCE.as_secs()))
}

impl Turn {
    pub(crate) fn is_exclusive(&self) -> bool {
        self.lock.is_some()
    }

    pub(crate) fn is_given_up(&self) -> bool {
        self.is_given_up.load(Relaxed)
    }

    pub(crate) fn has_open_questions(&self) -> bool {
        *self.open_questions.borrow() > 0
    }

    /// Lets other calls run while this one waits for its client.
    pub(crate) fn pause(self: &Arc<Self>) -> Pause {
        self.open_questions.send_modify(|open| *open += 1);
        let turn = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(LINGER).await;
            let Some(turn) = turn.upgrade() else { return };
            let mut held = turn.held.lock().await;
            if turn.has_open_questions() {
                turn.is_given_up.store(true, Relaxed);
                *held = None;
            }
        });
        Pause(self.clone())
    }
}

impl Pause {
    /// Takes the turn back, once the call's other questions are answered too.
    pub(crate) async fn resume(self) -> Result<(), ChildError> {
        let turn = self.0.clone();
        drop(self);
        let mut held = match &turn.lock {
            None => {
                turn.is_given_up.store(turn.has_open_questions(), Relaxed);
                return Ok(());
            }
            Some(_) => {
                drop(
                    turn.open_questions
                        .subscribe()
                        .wait_for(|open| *open == 0)
                        .await,
                );
                turn.held.lock().await
            }
        };
        if let (Some(lock), None) = (&turn.lock, &*held) {
            *held = Some(in_time(lock.clone().lock_owned()).await?);
        }
        turn.is_given_up.store(false, Relaxed);
        Ok(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.open_questions.send_modify(|open| *open -= 1);
    }
}
