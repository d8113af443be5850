//! Trust from stores of one's own: an edge without a control plane, and the plane itself.

use super::authority::Authority;
use super::bodies::{
    BlockList, Blocked, Body, BudgetList, Chains, ReceiptList, ReceiptPage, RevocationList,
    Revoked, Unblocked, body,
};
use super::query::{CapabilityQuery, ReceiptQuery};
use super::{Capability, GrantUse, Missing, PageQuery, TrustError};
use crate::receipt::Kind;
use crate::store::{BudgetStore, ReceiptStore, RevocationStore};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal};
use crate::types::keys::PublicKey;
use crate::types::scope::CapabilityTemplate;

const MAX_LISTED_BLOCKS: u64 = 10_000;

pub struct Local {
    pub authority: Authority,
    pub(super) receipts: Option<ReceiptStore>,
    pub(super) revocations: Option<RevocationStore>,
    pub(super) budgets: Option<BudgetStore>,
    /// In memory, so that `max_invocations` holds on an edge with no budget store.
    pub(super) fleeting_budgets: Option<BudgetStore>,
}

impl Local {
    pub fn receipt_store(&self) -> Result<&ReceiptStore, Missing> {
        self.receipts.as_ref().ok_or(Missing::Receipts)
    }

    pub fn revocation_store(&self) -> Result<&RevocationStore, Missing> {
        self.revocations.as_ref().ok_or(Missing::Revocations)
    }

    pub fn budget_store(&self) -> Result<&BudgetStore, Missing> {
        self.budgets.as_ref().ok_or(Missing::Budgets)
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = Missing> {
        let authority = (!self.authority.is_configured()).then_some(Missing::Authority);
        let stores = [
            self.receipt_store().err(),
            self.revocation_store().err(),
            self.budget_store().err(),
        ];
        stores.into_iter().chain([authority]).flatten()
    }

    pub async fn issue(
        &self,
        subject: PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError> {
        Ok(Capability::issue(
            &self.authority.key().await?,
            subject,
            template,
            UnixSeconds::now(),
        ))
    }

    pub async fn receipts<Query: ReceiptQuery>(&self, filters: &Query) -> Result<Body, TrustError> {
        let store = self.receipt_store()?;
        let rows = store.select(Query::KIND, &filters.selection()).await?;
        Ok(body(&ReceiptList {
            backend: store.0.label(),
            configured: true,
            count: rows.len(),
            filters,
            kind: Query::KIND,
            receipts: rows.into_iter().map(|row| row.receipt).collect(),
        }))
    }

    pub async fn receipt_page(
        &self,
        kind: Kind,
        query: &PageQuery,
    ) -> Result<ReceiptPage, TrustError> {
        let receipts = self
            .receipt_store()?
            .select(kind, &query.selection())
            .await?;
        Ok(ReceiptPage { receipts })
    }

    pub async fn chains(&self, signer: Option<PublicKey>) -> Result<Chains, TrustError> {
        let store = self.receipt_store()?;
        let (tools, children) = (
            store.head(Kind::Tool).await?,
            store.head(Kind::Child).await?,
        );
        Ok(Chains {
            children,
            signer,
            tools,
        })
    }

    pub async fn budgets(&self, query: &CapabilityQuery) -> Result<BudgetList, TrustError> {
        let store = self.budget_store()?;
        let usages = store
            .list(query.capability_id.as_ref(), query.limit.get())
            .await?;
        Ok(BudgetList {
            backend: store.0.label(),
            capability_id: query.capability_id.clone(),
            configured: true,
            count: usages.len(),
            usages,
        })
    }

    /// Whether the call is within its grant's limit.
    pub(super) async fn charge(&self, grant: &GrantUse) -> Result<bool, TrustError> {
        let now = UnixSeconds::now();
        if grant.max_invocations.is_none() {
            if let Some(store) = &self.budgets {
                store.count(&grant.capability, grant.index, now).await?;
            }
            return Ok(true);
        }
        let store = self.budgets.as_ref().or(self.fleeting_budgets.as_ref());
        let store = store.ok_or(Missing::Budgets)?;
        Ok(store
            .charge(&grant.capability, grant.index, grant.max_invocations, now)
            .await?
            .is_some())
    }

    pub async fn revocations(&self, query: &CapabilityQuery) -> Result<RevocationList, TrustError> {
        let (store, capability) = (self.revocation_store()?, query.capability_id.as_ref());
        let revocations = store.list(capability, query.limit.get()).await?;
        Ok(RevocationList {
            backend: store.0.label(),
            capability_id: capability.cloned(),
            configured: true,
            count: revocations.len(),
            revoked: capability.map(|_| !revocations.is_empty()),
            revocations,
        })
    }

    pub async fn revoke(&self, capability: &CapabilityId) -> Result<Revoked, TrustError> {
        let newly = self
            .revocation_store()?
            .revoke(capability, UnixSeconds::now())
            .await?;
        Ok(Revoked::new(capability.clone(), newly))
    }

    pub async fn block(&self, principal: &Principal) -> Result<Blocked, TrustError> {
        let (newly_blocked, newly_revoked_count) = self
            .revocation_store()?
            .block(principal, UnixSeconds::now())
            .await?;
        Ok(Blocked {
            newly_blocked,
            newly_revoked_count,
            principal: principal.clone(),
        })
    }

    pub async fn unblock(&self, principal: &Principal) -> Result<Unblocked, TrustError> {
        let was_blocked = self.revocation_store()?.unblock(principal).await?;
        Ok(Unblocked {
            principal: principal.clone(),
            was_blocked,
        })
    }

    pub async fn blocks(&self) -> Result<BlockList, TrustError> {
        Ok(BlockList {
            blocks: self.revocation_store()?.blocks(MAX_LISTED_BLOCKS).await?,
        })
    }

    pub async fn close(&self) {
        let authority = match &self.authority {
            Authority::Database(store) => Some(&store.0),
            _ => None,
        };
        let databases = [
            self.receipts.as_ref().map(|store| &store.0),
            self.revocations.as_ref().map(|store| &store.0),
            self.budgets.as_ref().map(|store| &store.0),
            authority,
        ];
        for database in databases.into_iter().flatten() {
            database.close().await;
        }
    }
}
