//! What local stores and a control plane both offer.

use crate::authority::AuthorityStatus;
use crate::capability::Capability;
use crate::error::TrustError;
use chio_receipt::GrantUse;
use chio_store::{Database, Registration};
use chio_types::api::plane::{self, CallerQuery, CallerRecord, Standing};
use chio_types::api::query::CapabilityQuery;
use chio_types::api::trust::{BlockList, Blocked, BlocksQuery, Revocation, Revoked, Usage};
use chio_types::ids::{CapabilityId, Principal};
use chio_types::keys::PublicKey;
use chio_types::scope::CapabilityTemplate;

/// The result of an admin request: a value from a local store, or the plane's body to pass on.
pub enum Served<Value, Body> {
    Local(Value),
    Forwarded(Body),
}

/// A list from a local store, with the name of its database engine.
pub struct Rows<Row> {
    pub backend: &'static str,
    pub rows: Vec<Row>,
}

impl<Row> Rows<Row> {
    pub(crate) fn new(database: &Database, rows: Vec<Row>) -> Self {
        let backend = database.label();
        Self { backend, rows }
    }
}

impl Served<bool, Revoked> {
    pub fn newly_revoked(&self) -> bool {
        match self {
            Self::Local(newly) => *newly,
            Self::Forwarded(body) => body.newly_revoked,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charged {
    Yes,
    OverBudget,
    CutOff(Standing),
}

impl Charged {
    pub(crate) fn if_within_budget(is_within: bool) -> Self {
        match is_within {
            true => Self::Yes,
            false => Self::OverBudget,
        }
    }
}

/// Nothing is cached: if a store or the plane cannot be reached, the result is an error.
#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    async fn authority(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError>;
    async fn rotate(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError>;
    async fn issue(
        &self,
        subject: &PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError>;

    /// Whether `charge` checks the call's standing too, which saves an exchange with a plane.
    fn checks_with_the_charge(&self) -> bool {
        false
    }
    /// Counts a call.
    async fn charge(&self, grant: &GrantUse, principal: &Principal) -> Result<Charged, TrustError>;
    /// Takes back the charge of a call that no server saw.
    async fn refund(&self, grant: &GrantUse) -> Result<(), TrustError>;
    async fn budgets(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Usage>, plane::BudgetList>, TrustError>;

    /// Fails if there is no revocation store.
    fn require_revocations(&self) -> Result<(), TrustError>;
    /// With no revocation store, nothing is revoked.
    async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, TrustError>;
    /// The check before every call. It looks for a block too, since a restore can lose the
    /// revocations that the block made.
    async fn standing(
        &self,
        capability: &CapabilityId,
        principal: &Principal,
    ) -> Result<Standing, TrustError>;
    /// Reads or replaces a sessionless caller's record. `Trust::caller` adds a fallback.
    async fn caller_record(&self, query: &CallerQuery) -> Result<CallerRecord, TrustError>;
    async fn revoke(&self, capability: &CapabilityId) -> Result<Served<bool, Revoked>, TrustError>;
    async fn revocations(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Revocation>, plane::RevocationList>, TrustError>;

    /// Records what a principal holds, so that a block can revoke it, and checks for a block.
    /// A capability that is registered again keeps the later expiry.
    async fn register_capabilities(
        &self,
        principal: &Principal,
        capabilities: &[Capability],
    ) -> Result<Registration, TrustError>;
    /// Refuses a principal new sessions, and revokes those that it has, on every edge of a fleet.
    async fn block(&self, principal: &Principal) -> Result<Blocked, TrustError>;
    /// Returns whether the principal was blocked. Its sessionless callers start afresh.
    async fn unblock(&self, principal: &Principal) -> Result<bool, TrustError>;
    /// A page of blocks, newest first.
    async fn blocks(&self, page: &BlocksQuery) -> Result<BlockList, TrustError>;
}
