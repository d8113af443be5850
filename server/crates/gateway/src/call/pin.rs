//! A call of a pinned server needs its tool's definition to be accepted.

use std::sync::Arc;

use super::state::{Call, State};
use crate::error::CallError;
use crate::tools::Freshness;
use chio_upstream::{Connection, Requester};

impl Call {
    /// Spares an operator the question about a call that could not run.
    pub(super) async fn check_pin_before_hold(&self) -> Result<(), CallError> {
        if !self.member.server.pins_tools() {
            return Ok(());
        }
        let check = async { self.check_pin(&self.fitting_connection().await?).await };
        match self
            .inbound
            .unless_given_up(&self.member.session, check)
            .await?
        {
            // The server may be busy or restarting. The check after the hold is the one that binds.
            Err(CallError::Upstream(_)) => Ok(()),
            checked => checked,
        }
    }

    pub(super) async fn check_pin(&self, connection: &Arc<Connection>) -> Result<(), CallError> {
        let Some(tool) = self
            .request()
            .tool()
            .filter(|_| self.member.server.pins_tools())
        else {
            return Ok(());
        };
        // A hold can last long, and one more list costs little beside it.
        let freshness = match self.state {
            State::Held => Freshness::ReadNow,
            _ => Freshness::Latest,
        };
        Box::pin(self.member.check_pin(connection, tool, freshness)).await
    }
}
