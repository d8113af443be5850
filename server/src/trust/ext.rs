//! What operators get beyond the fourteen pairs: pages of receipts, chain heads and blocks.

use super::{
    Backend, BlockList, Blocked, Chains, PageQuery, ReceiptPage, Trust, TrustError, Unblocked, v1,
};
use crate::ids::Principal;
use crate::receipt::Kind;

impl Trust {
    pub async fn receipt_page(
        &self,
        kind: Kind,
        query: &PageQuery,
    ) -> Result<ReceiptPage, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.receipt_page(kind, query).await,
            Backend::Remote(plane) => plane.receipt_page(kind, query).await,
        }
    }

    pub async fn chains(&self) -> Result<Chains, TrustError> {
        let signer = self
            .recorder
            .as_ref()
            .map(|recorder| recorder.journal.signer());
        match &self.backend {
            Backend::Local(local) => local.chains(signer).await,
            Backend::Remote(_) => Ok(Chains {
                children: None,
                signer,
                tools: None,
            }),
        }
    }

    /// Refuses a principal new sessions, and revokes those that it has, on every edge of a fleet.
    pub async fn block(&self, principal: &Principal) -> Result<Blocked, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.block(principal).await,
            Backend::Remote(plane) => plane.set_block(v1::BLOCKS, principal).await,
        }
    }

    pub async fn unblock(&self, principal: &Principal) -> Result<Unblocked, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.unblock(principal).await,
            Backend::Remote(plane) => plane.set_block(v1::UNBLOCK, principal).await,
        }
    }

    pub async fn blocks(&self) -> Result<BlockList, TrustError> {
        match &self.backend {
            Backend::Local(local) => local.blocks().await,
            Backend::Remote(plane) => plane.blocks().await,
        }
    }
}
