//! What a session keeps beside its lifecycle: capabilities, subscriptions and the log level.

use std::sync::Arc;

use super::{Ledger, NoRoom};
use crate::jsonrpc::json;
use crate::session::record::{Key, Written};
use crate::session::sessionless::{CallerKey, LastSession};
use crate::session::{Event, HeldCapability, Session, TooManySubscriptions};
use crate::store::{Durability, StoreError};
use crate::types::ids::Principal;
use crate::types::protocol::{Era, LogLevel};

const MAX_SESSIONLESS_CALLERS: usize = 65_536;
/// Callers whose capabilities have all expired are forgotten once in so many new ones.
const FORGET_EVERY: usize = 256;

impl Ledger {
    /// Has no effect on a session that has ended, whose tombstone lists what it held.
    pub(crate) async fn replace_capabilities(
        &self,
        session: &Session,
        capabilities: Arc<[HeldCapability]>,
    ) -> Result<(), StoreError> {
        let saved = {
            let mut stored = session.stored.lock();
            if stored.lifecycle.state.has_ended() {
                return Ok(());
            }
            stored.lifecycle.grants_expire_at = self.grants_expire_at(&capabilities);
            stored.capabilities = capabilities;
            self.save_live(session, &stored, Durability::Synced)
        };
        if session.era() == Era::Sessionless {
            self.note_last_session(session).await?;
        }
        saved.await
    }

    pub(crate) fn set_log_level(&self, session: &Session, level: LogLevel) {
        let mut stored = session.stored.lock();
        stored.log_level = Some(level);
        drop(self.save_live(session, &stored, Durability::Lazy));
    }

    /// The write is `None` if the session had this subscription already.
    pub(crate) fn subscribe(
        &self,
        session: &Session,
        uri: &str,
    ) -> Result<Option<impl Written + use<>>, TooManySubscriptions> {
        let mut subscriptions = session.subscriptions.lock();
        let is_new = subscriptions.add(uri, &session.memory)?;
        let (key, row) = (Key::Subscription(session.id(), uri), || {
            json(&(session.id(), uri))
        });
        Ok(is_new.then(|| self.store.save(key, &row, Durability::Lazy)))
    }

    pub(crate) fn unsubscribe(&self, session: &Session, uri: &str) -> impl Written + use<> {
        let mut subscriptions = session.subscriptions.lock();
        subscriptions.remove(uri);
        self.store
            .remove(Key::Subscription(session.id(), uri), Durability::Lazy)
    }

    pub(crate) fn last_session(&self, caller: &CallerKey) -> Option<LastSession> {
        self.tables.lock().last_sessions.get(caller).cloned()
    }

    pub(crate) fn make_room_for_caller(&self) -> Result<(), NoRoom> {
        let tables = &mut *self.tables.lock();
        if tables.last_sessions.len().is_multiple_of(FORGET_EVERY)
            || tables.last_sessions.len() > MAX_SESSIONLESS_CALLERS
        {
            let is_needless = |_: &CallerKey, last: &mut LastSession| {
                last.unexpired_capabilities().next().is_none()
                    && !tables.live.contains_key(&last.id)
            };
            for (_, last) in tables.last_sessions.extract_if(is_needless) {
                drop(self.store.remove(Key::LastSession(&last), Durability::Lazy));
            }
        }
        match tables.last_sessions.len() < MAX_SESSIONLESS_CALLERS {
            true => Ok(()),
            false => Err(NoRoom::TooManyCallers(MAX_SESSIONLESS_CALLERS)),
        }
    }

    /// Makes this the session of its sessionless caller.
    pub(crate) fn note_last_session(&self, session: &Session) -> impl Written + use<> {
        let last = LastSession::new(&session.identity, &session.capabilities());
        let mut tables = self.tables.lock();
        let saved = self
            .store
            .save(Key::LastSession(&last), &|| json(&last), Durability::Synced);
        tables.last_sessions.insert(last.caller.clone(), last);
        saved
    }

    /// Lets a sessionless principal start afresh, as one with sessions does by reconnecting.
    pub(crate) fn forget_last_sessions(&self, principal: &Principal) {
        let forgotten: Vec<_> = {
            let last_sessions = &mut self.tables.lock().last_sessions;
            last_sessions
                .extract_if(|caller, _| caller.principal == *principal)
                .collect()
        };
        for (_, last) in forgotten {
            drop(self.store.remove(Key::LastSession(&last), Durability::Lazy));
            if let Some(session) = self.live_session(&last.id) {
                self.apply(&session, Event::Replace);
            }
        }
    }
}
