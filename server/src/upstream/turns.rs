//! A child of the handshake era does not say which call its requests are for. Where that matters,
//! calls take turns.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, mpsc};
use tokio::time::timeout;

use crate::jsonrpc::Request;
use crate::types::ids::SessionId;

/// So that a write which never ends does not stop all others.
const MAX_WAIT_FOR_WRITES: Duration = Duration::from_secs(30);

/// What else the child may work on meanwhile.
pub(crate) enum Sharing {
    /// Any other request whose client cannot be asked anything.
    Overlapping,
    /// The session's other requests. They join its turn unless someone is queued; an `urgent` one
    /// joins it even then, as the client may need it to answer the child.
    WithinSession { session: SessionId, urgent: bool },
    /// As `Overlapping`, but no other write. Many servers read, change and save their state with
    /// no lock, and would lose one.
    Writing,
    /// Nothing. The child's requests go to this channel.
    Alone(mpsc::Sender<Request>),
}

pub(crate) struct Turn {
    pub sharing: Sharing,
    _shared: Option<OwnedRwLockReadGuard<()>>,
    _exclusive: Option<OwnedRwLockWriteGuard<()>>,
    _writing: Option<OwnedMutexGuard<()>>,
}

#[derive(Default)]
pub(crate) struct Turns {
    lock: Arc<RwLock<()>>,
    writing: Arc<tokio::sync::Mutex<()>>,
    exclusive: Mutex<Weak<Turn>>,
    queued: AtomicUsize,
}

struct Queued<'a>(&'a AtomicUsize);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Turns {
    pub(crate) async fn take(&self, sharing: Sharing) -> Arc<Turn> {
        if let Sharing::WithinSession { session, urgent } = &sharing
            && let Some(turn) = self.exclusive()
            && matches!(&turn.sharing, Sharing::WithinSession { session: holder, .. } if holder == session)
            && (*urgent || self.queued.load(Relaxed) == 0)
        {
            return turn;
        }
        self.queued.fetch_add(1, Relaxed);
        let _queued = Queued(&self.queued);
        if let Sharing::Overlapping | Sharing::Writing = sharing {
            let mut _writing = None;
            if let Sharing::Writing = sharing {
                _writing = timeout(MAX_WAIT_FOR_WRITES, self.writing.clone().lock_owned())
                    .await
                    .ok();
            }
            return Arc::new(Turn {
                sharing,
                _writing,
                _shared: Some(self.lock.clone().read_owned().await),
                _exclusive: None,
            });
        }
        let turn = Arc::new(Turn {
            sharing,
            _shared: None,
            _writing: None,
            _exclusive: Some(self.lock.clone().write_owned().await),
        });
        *self.exclusive.lock() = Arc::downgrade(&turn);
        turn
    }

    /// The turn that keeps everyone else out, if there is one now.
    pub(crate) fn exclusive(&self) -> Option<Arc<Turn>> {
        self.exclusive.lock().upgrade()
    }
}
