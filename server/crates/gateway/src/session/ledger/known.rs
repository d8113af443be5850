//! A session that the ledger knows, live or ended, and its state at one moment.

use std::sync::Arc;

use crate::session::lifecycle::{Attendance, Lifecycle, State};
use crate::session::tombstones::Tombstone;
use crate::session::{CapabilityRef, HeldCapability, Identity, Session};

#[derive(Clone)]
pub enum KnownSession {
    Live(Arc<Session>),
    Ended(Tombstone),
}

/// A session at one moment.
pub struct Snapshot {
    pub identity: Arc<Identity>,
    pub capabilities: Arc<[CapabilityRef]>,
    pub lifecycle: Lifecycle,
    pub attendance: Attendance,
}

impl KnownSession {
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
        let (capabilities, lifecycle, attendance) = match self {
            Self::Ended(it) => (it.capabilities.clone(), it.lifecycle, Attendance::default()),
            Self::Live(session) => {
                let stored = session.stored.lock();
                let attendance = session.streams.lock().attendance();
                (
                    references(&stored.capabilities),
                    stored.lifecycle,
                    attendance,
                )
            }
        };
        Snapshot {
            identity: self.identity().clone(),
            capabilities,
            lifecycle,
            attendance,
        }
    }
}

pub(super) fn references(capabilities: &[HeldCapability]) -> Arc<[CapabilityRef]> {
    capabilities.iter().map(HeldCapability::reference).collect()
}
