//! What operators get beyond the fourteen pairs: pages of receipts, chain heads and blocks.

use serde::{Deserialize, Serialize};

use super::query::{Limit, newest};
use super::{Backend, BlockList, Blocked, Chains, ReceiptPage, Trust, TrustError, Unblocked, v1};
use crate::receipt::{Facet, Kind};
use crate::store::{Order, Selection};
use crate::types::clock::UnixSeconds;
use crate::types::ids::Principal;

/// A page of either kind of receipt, beyond what the two lists can reach. Its keys are single words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    pub principal: Option<String>,
    pub session: Option<String>,
    // For tool receipts only.
    pub capability: Option<String>,
    pub tool: Option<String>,
    pub server: Option<String>,
    pub decision: Option<String>,
    // For child receipts only.
    pub parent: Option<String>,
    pub request: Option<String>,
    pub operation: Option<String>,
    pub state: Option<String>,
    /// Both bounds are inclusive.
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// Only receipts with a greater number.
    pub after: u64,
    pub order: Order,
    pub limit: Limit,
}

impl PageQuery {
    pub(super) fn selection(&self) -> Selection {
        let filters = [
            (Facet::Principal, &self.principal),
            (Facet::SessionId, &self.session),
            (Facet::CapabilityId, &self.capability),
            (Facet::ToolName, &self.tool),
            (Facet::ToolServer, &self.server),
            (Facet::Decision, &self.decision),
            (Facet::ParentRequestId, &self.parent),
            (Facet::RequestId, &self.request),
            (Facet::OperationKind, &self.operation),
            (Facet::TerminalState, &self.state),
        ];
        Selection {
            after: self.after,
            since: self.since,
            until: self.until,
            order: self.order,
            ..newest(&filters, self.limit)
        }
    }
}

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
