//! Authority, capabilities, receipts, revocations and budgets, behind one interface.
//! Whether they are local or forwarded is chosen once, in `open`.

mod args;
mod authority;
mod bodies;
mod calls;
mod capability;
mod error;
mod ext;
mod local;
mod open;
mod query;
mod recorder;
mod remote;
mod sessions;
pub mod v1;

use std::sync::Arc;

pub use args::{StoreArgs, TrustArgs};
pub use authority::AuthorityStatus;
pub use bodies::{BlockList, Blocked, Body, Chains, ReceiptPage, Revoked, TrustHealth, Unblocked};
pub use calls::{Admission, PendingCall};
pub use capability::{Capability, CapabilityError};
pub use error::{Missing, OpenError, TrustError};
pub use ext::PageQuery;
pub use local::Local;
pub use open::{StoreRules, open};
pub use query::{CapabilityQuery, ChildReceiptQuery, ReceiptQuery, ToolReceiptQuery};
pub use sessions::SessionStore;

pub use crate::receipt::{Call, CallOutcome, ChildOutcome, ChildRequest, GrantUse, OperationKind};
pub use crate::store::Durability;
use crate::store::{Holding, Sqlite};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal};
use crate::types::keys::PublicKey;
use crate::types::scope::CapabilityTemplate;
use bodies::{AuthorityBody, body};
use recorder::Recorder;
use remote::Remote;

pub struct Trust {
    backend: Backend,
    /// Absent when receipts are not kept.
    recorder: Option<Arc<Recorder>>,
    health: TrustHealth,
    sessions: Option<Sqlite>,
}

enum Backend {
    Local(Box<Local>),
    Remote(Arc<Remote>),
}

impl Trust {
    pub fn health(&self) -> TrustHealth {
        self.health.clone()
    }

    pub async fn authority(&self) -> Result<Body, TrustError> {
        match &self.backend {
            Backend::Local(local) => {
                Ok(body(&AuthorityBody::from(local.authority.status().await?)))
            }
            Backend::Remote(plane) => Ok(body(&plane.authority().await?)),
        }
    }

    pub async fn rotate(&self) -> Result<Body, TrustError> {
        match &self.backend {
            Backend::Local(local) => {
                let mut status = AuthorityBody::from(local.authority.rotate().await?);
                status.rotated = Some(true);
                Ok(body(&status))
            }
            Backend::Remote(plane) => Ok(body(&plane.rotate().await?)),
        }
    }

    pub async fn issue(
        &self,
        subject: &PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.issue(*subject, template).await,
            Backend::Remote(plane) => plane.issue(*subject, template).await,
        }
    }

    pub async fn tool_receipts(&self, query: &ToolReceiptQuery) -> Result<Body, TrustError> {
        self.receipts(query).await
    }

    pub async fn child_receipts(&self, query: &ChildReceiptQuery) -> Result<Body, TrustError> {
        self.receipts(query).await
    }

    async fn receipts(&self, query: &impl ReceiptQuery) -> Result<Body, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.receipts(query).await,
            Backend::Remote(plane) => plane.receipts(query).await,
        }
    }

    pub async fn budgets(&self, query: &CapabilityQuery) -> Result<Body, TrustError> {
        match &self.backend {
            Backend::Local(local) => Ok(body(&local.budgets(query).await?)),
            Backend::Remote(plane) => Ok(body(&plane.budgets(query).await?)),
        }
    }

    pub async fn revocations(&self, query: &CapabilityQuery) -> Result<Body, TrustError> {
        match &self.backend {
            Backend::Local(local) => Ok(body(&local.revocations(query).await?)),
            Backend::Remote(plane) => Ok(body(&plane.revocations(query).await?)),
        }
    }

    pub async fn revoke(&self, capability: &CapabilityId) -> Result<Revoked, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.revoke(capability).await,
            Backend::Remote(plane) => plane.revoke(capability).await,
        }
    }

    /// The 409 of the two trust routes.
    pub fn require_revocations(&self) -> Result<(), TrustError> {
        match &self.backend {
            Backend::Local(local) => Ok(local.revocation_store().map(drop)?),
            Backend::Remote(plane) => plane.require_token(),
        }
    }

    /// Never cached. With no revocation store, nothing is revoked.
    pub async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, TrustError> {
        match &self.backend {
            Backend::Local(local) => match &local.revocations {
                Some(store) => Ok(store.is_revoked(capability).await?),
                None => Ok(false),
            },
            Backend::Remote(plane) => Box::pin(plane.is_revoked(capability)).await,
        }
    }

    /// Notes a new session's capabilities, for `block` to find, and says whether it may open.
    pub async fn admits(
        &self,
        principal: &Principal,
        capabilities: &[Capability],
    ) -> Result<bool, TrustError> {
        let holdings = capabilities.iter().map(|given| Holding {
            capability_id: given.id.clone(),
            expires_at: given.expires_at,
        });
        let holdings: Vec<_> = holdings.collect();
        let blocked = match &self.backend {
            Backend::Local(local) => match &local.revocations {
                Some(store) => {
                    store
                        .enrol(principal, &holdings, UnixSeconds::now())
                        .await?
                }
                None => false,
            },
            Backend::Remote(plane) => plane.enrol(principal, holdings).await?,
        };
        Ok(!blocked)
    }

    pub async fn close(&self) {
        if let Some(recorder) = &self.recorder {
            recorder.pay_debts().await;
        }
        if let Backend::Local(local) = &self.backend {
            local.close().await;
        }
        if let Some(sessions) = &self.sessions {
            sessions.close().await;
        }
    }
}
