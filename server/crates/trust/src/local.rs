//! The backend of local stores: that of an edge without a control plane, and of the plane itself.

use crate::authority::{Authority, AuthorityStatus};
use crate::backend::{Backend, Charged, Rows, Served};
use crate::capability::Capability;
use crate::error::{Missing, TrustError};
use chio_receipt::GrantUse;
use chio_store::{BudgetStore, Charge, Registration, RevocationStore, ToolStore};
use chio_types::api::plane::{self, CallerQuery, CallerRecord, Holder, Standing};
use chio_types::api::query::CapabilityQuery;
use chio_types::api::trust::{BlockList, Blocked, BlocksQuery, Revocation, Revoked, Usage};
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CapabilityId, Principal};
use chio_types::keys::PublicKey;
use chio_types::scope::CapabilityTemplate;

const BLOCKS_PER_PAGE: usize = 10_000;

pub struct Local {
    pub authority: Authority,
    pub(crate) revocations: Option<RevocationStore>,
    pub(crate) budgets: Option<BudgetStore>,
    /// Enforces `max_invocations` on an edge with no budget store.
    pub(crate) budgets_in_memory: Option<BudgetStore>,
}

impl Local {
    pub fn revocation_store(&self) -> Result<&RevocationStore, Missing> {
        self.revocations.as_ref().ok_or(Missing::Revocations)
    }

    pub fn tool_store(&self) -> Result<ToolStore, Missing> {
        Ok(ToolStore(self.revocation_store()?.0.clone()))
    }

    pub fn budget_store(&self) -> Result<&BudgetStore, Missing> {
        self.budgets.as_ref().ok_or(Missing::Budgets)
    }
}

#[async_trait::async_trait]
impl Backend for Local {
    async fn authority(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError> {
        self.authority.status().await.map(Served::Local)
    }

    async fn rotate(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError> {
        self.authority.rotate().await.map(Served::Local)
    }

    async fn issue(
        &self,
        subject: &PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError> {
        let key = self.authority.key().await?;
        Ok(Capability::issue(&key, *subject, template))
    }

    async fn charge(&self, grant: &GrantUse, _: &Principal) -> Result<Charged, TrustError> {
        let in_memory = self.budgets_in_memory.as_ref();
        let in_memory = in_memory.filter(|_| grant.max_invocations.is_some());
        let Some(store) = self.budgets.as_ref().or(in_memory) else {
            return Ok(Charged::Yes);
        };
        let counts = store.charge(&[Charge::now(grant)]).await?;
        Ok(Charged::if_within_budget(counts[0].is_some()))
    }

    async fn refund(&self, grant: &GrantUse) -> Result<(), TrustError> {
        match self.budgets.as_ref().or(self.budgets_in_memory.as_ref()) {
            Some(store) => Ok(store.refund(Charge::now(grant)).await?),
            None => Ok(()),
        }
    }

    async fn budgets(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Usage>, plane::BudgetList>, TrustError> {
        let store = self.budget_store()?;
        let rows = store.list(query.capability_id.as_ref(), query.limit.get());
        Ok(Served::Local(Rows::new(&store.database, rows.await?)))
    }

    fn require_revocations(&self) -> Result<(), TrustError> {
        Ok(self.revocation_store().map(drop)?)
    }

    async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, TrustError> {
        match &self.revocations {
            Some(store) => Ok(store.is_revoked(capability).await?),
            None => Ok(false),
        }
    }

    async fn standing(
        &self,
        capability: &CapabilityId,
        principal: &Principal,
    ) -> Result<Standing, TrustError> {
        let Some(store) = &self.revocations else {
            return Ok(Standing::default());
        };
        let holder = Holder {
            capability_id: capability.clone(),
            principal: principal.clone(),
        };
        Ok(store.standings(&[holder]).await?[0])
    }

    async fn caller_record(&self, query: &CallerQuery) -> Result<CallerRecord, TrustError> {
        Ok(self.revocation_store()?.caller(query).await?)
    }

    async fn revoke(&self, capability: &CapabilityId) -> Result<Served<bool, Revoked>, TrustError> {
        let store = self.revocation_store()?;
        let is_new = store.revoke(capability, UnixSeconds::now()).await?;
        Ok(Served::Local(is_new))
    }

    async fn revocations(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Revocation>, plane::RevocationList>, TrustError> {
        let store = self.revocation_store()?;
        let rows = store.list(query.capability_id.as_ref(), query.limit.get());
        Ok(Served::Local(Rows::new(&store.0, rows.await?)))
    }

    async fn register_capabilities(
        &self,
        principal: &Principal,
        capabilities: &[Capability],
    ) -> Result<Registration, TrustError> {
        let holdings = Vec::from_iter(capabilities.iter().map(Capability::holding));
        match &self.revocations {
            Some(store) => Ok(store.register_capabilities(principal, &holdings).await?),
            None => Ok(Registration::Accepted),
        }
    }

    async fn block(&self, principal: &Principal) -> Result<Blocked, TrustError> {
        let store = self.revocation_store()?;
        Ok(store.block(principal, UnixSeconds::now()).await?)
    }

    async fn unblock(&self, principal: &Principal) -> Result<bool, TrustError> {
        Ok(self.revocation_store()?.unblock(principal).await?)
    }

    async fn blocks(&self, page: &BlocksQuery) -> Result<BlockList, TrustError> {
        let store = self.revocation_store()?;
        Ok(store.blocks(page, BLOCKS_PER_PAGE).await?)
    }
}
