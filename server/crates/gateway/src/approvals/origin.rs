//! Whose request it is: that says who may decide it, and whether it still stands.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::session::{Session, State};
use chio_auth::Credential;
use chio_servers::Server;
use chio_trust::{Trust, TrustError};
use chio_types::ids::CapabilityId;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no such call waits for approval; it may have been decided, or have ended")]
    NotWaiting,
    #[error("only these operators may decide this call: {}", Vec::from_iter(.0.iter().cloned()).join(", "))]
    NoApprover(BTreeSet<String>),
    #[error("nobody may decide their own call")]
    OwnCall,
}

/// The latest call that has waited on a request.
#[derive(Clone)]
pub(crate) struct Origin {
    pub server: Arc<Server>,
    pub session: Arc<Session>,
    pub caller: Credential,
    pub caller_name: String,
    /// In lower case, every name that the caller has had on this request.
    pub own_names: BTreeSet<String>,
    pub capability: Option<CapabilityId>,
}

impl Origin {
    /// Those of the access rule that holds now. With none, any operator with the role may decide.
    pub(super) fn approvers(&self) -> BTreeSet<String> {
        self.server.approvers_for(&self.caller).unwrap_or_default()
    }

    pub(crate) fn lets_decide(&self, operator: &str) -> Result<(), Refusal> {
        let approvers = self.server.approvers_for(&self.caller);
        let approvers = approvers.ok_or(Refusal::NotWaiting)?;
        if approvers.is_empty() {
            Ok(())
        } else if self.own_names.contains(&operator.to_lowercase()) {
            Err(Refusal::OwnCall)
        } else if approvers.contains(operator) {
            Ok(())
        } else {
            Err(Refusal::NoApprover(approvers))
        }
    }

    /// False once its session is shut down, its capability revoked, or its caller blocked or without access.
    pub(crate) async fn stands(&self, trust: &Trust) -> Result<bool, TrustError> {
        let Self {
            server, session, ..
        } = self;
        let has_access = !server.retired.is_cancelled() && server.admit(&self.caller).is_ok();
        match &self.capability {
            Some(capability) if has_access && session.state() != State::Closed => {
                let standing = trust.standing(capability, self.caller.principal()).await?;
                Ok(!standing.is_cut_off())
            }
            _ => Ok(false),
        }
    }
}
