//! Getting a call its connection, and a turn on it.

use std::sync::Arc;

use futures_util::FutureExt;

use super::state::{Call, State};
use crate::error::CallError;
use crate::member::Member;
use chio_upstream::{Connection, Link, Requester, UpstreamError, own_initialize};

const MAX_ATTEMPTS: usize = 5;

impl Call {
    pub(super) async fn acquire(&mut self) -> Result<Link, CallError> {
        let (link, has_waited) = {
            let mut link = Box::pin(self.link());
            match (&mut link).now_or_never() {
                Some(link) => (link?, false),
                None => (
                    self.inbound
                        .unless_given_up(&self.member.session, link)
                        .await??,
                    true,
                ),
            }
        };
        self.recheck_if(has_waited || self.state != State::Received)
            .await?;
        Ok(link)
    }

    async fn link(&self) -> Result<Link, CallError> {
        // A reload, or the server, may close the connection during the wait.
        for _ in 0..MAX_ATTEMPTS {
            match self.link_on(self.fitting_connection().await?).await {
                Ok(Some(link)) => return Ok(link),
                Ok(None) => {}
                Err(CallError::Upstream(error)) if error.is_ended_session() => {}
                Err(error) => return Err(error),
            }
        }
        Err(UpstreamError::Gone.into())
    }

    /// The pin is checked after the wait for a turn, since the call before may have changed the tool.
    async fn link_on(&self, connection: Arc<Connection>) -> Result<Option<Link>, CallError> {
        let upstream = &self.member.server.upstream;
        let link = upstream.link(connection.clone(), self).await?;
        if link.is_some() {
            self.check_pin(&connection).await?;
        }
        Ok(link)
    }

    /// One on which the server knows what this very client can be asked.
    pub(super) async fn fitting_connection(&self) -> Result<Arc<Connection>, UpstreamError> {
        let Member {
            server, session, ..
        } = &self.member;
        let slot = server.upstream.slot(session.id());
        let slot = slot.as_ref().unwrap_or(&self.slot);
        let connection = match slot.connection() {
            Some(connection) => connection,
            None => Box::pin(self.member.audience().connection(slot, None)).await?,
        };
        let capabilities = || self.client().capabilities;
        if !session.is_sessionless() || server.is_shared() || connection.expects(capabilities) {
            return Ok(connection);
        }
        let Some(slot) = slot.variant(&capabilities()) else {
            return Ok(connection);
        };
        let initialize = own_initialize(&capabilities());
        Box::pin(self.member.audience().connection(&slot, Some(&initialize))).await
    }
}
