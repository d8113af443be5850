//! An edge's handle on its backend, with a fallback for a backend that cannot keep callers.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::backend::Backend;
use crate::config::Configured;
use crate::error::TrustError;
use crate::tools::ToolRecords;
use chio_store::{Registration, RevocationStore, SessionRecords, StoreError};
use chio_types::api::plane::{CallerQuery, CallerRecord};
use chio_types::ids::Principal;

#[derive(Clone)]
pub struct Trust {
    backend: Arc<dyn Backend>,
    pub configured: Arc<Configured>,
    pub tools: ToolRecords,
    /// Keeps sessionless callers if the backend cannot: the session file, or else memory.
    own_callers: Arc<OnceCell<RevocationStore>>,
}

impl Deref for Trust {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}

impl Trust {
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        configured: Configured,
        sessions: Option<SessionRecords>,
        tools: ToolRecords,
    ) -> Self {
        let own_callers = sessions.map(|file| file.revocations());
        Self {
            backend,
            tools,
            configured: Arc::new(configured),
            own_callers: Arc::new(OnceCell::new_with(own_callers)),
        }
    }

    async fn own_callers(&self) -> Result<&RevocationStore, StoreError> {
        let in_memory = async || Ok(SessionRecords::in_memory()?.revocations());
        self.own_callers.get_or_try_init(in_memory).await
    }

    pub async fn caller(&self, query: &CallerQuery) -> Result<CallerRecord, TrustError> {
        match self.caller_record(query).await {
            Err(TrustError::NotOffered | TrustError::Missing(_)) => {
                Ok(self.own_callers().await?.caller(query).await?)
            }
            record => record,
        }
    }

    /// Like `unblock`. With a plane that has no blocks, it resets the callers that are kept here.
    pub async fn readmit(&self, principal: &Principal) -> Result<bool, TrustError> {
        match self.unblock(principal).await {
            Err(TrustError::NotOffered)
                if self.own_callers().await?.forget_callers(principal).await? =>
            {
                Ok(false)
            }
            was_blocked => was_blocked,
        }
    }

    pub async fn is_blocked(&self, principal: &Principal) -> Result<bool, TrustError> {
        Ok(self.register_capabilities(principal, &[]).await? == Registration::Blocked)
    }
}
