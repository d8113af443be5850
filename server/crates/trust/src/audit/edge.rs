//! An edge's receipts: where each kind is kept, and reading, pruning and backing them up.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::recorder::Recorder;
use super::upkeep::Upkeep;
use crate::backend::{Rows, Served};
use crate::error::{Missing, TrustError};
use crate::remote::Remote;
use crate::trust::Trust;
use chio_receipt::Kind;
use chio_store::FileSet;
use chio_types::api::query::ReceiptQuery;
use chio_types::api::receipts::{Chains, PageQuery, Prune, Pruned, ReceiptPage};
use chio_types::api::status::Activity;

const LAST_DELIVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Audit {
    pub(super) trust: Trust,
    pub(super) plane: Option<Remote>,
    /// Writes to the receipt file.
    pub(super) local: Option<Arc<Recorder>>,
    /// Writes to the plane.
    pub(super) forwarding: Option<Arc<Recorder>>,
    pub(super) upkeep: Arc<Upkeep>,
}

/// The current failure of the stores and of the plane, and how many each has had.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub store: Option<String>,
    pub plane: Option<String>,
    /// Receipts that their store or their plane has failed to take so far.
    pub unconfirmed_receipts: u64,
    pub store_failures: u64,
    pub plane_failures: u64,
}

impl Audit {
    /// The plane, if it keeps this kind. Read receipts need a plane with `/ext`.
    fn plane_for(&self, kind: Kind) -> Option<&Remote> {
        self.plane.as_ref().filter(|plane| match kind {
            Kind::Tool | Kind::Child => true,
            Kind::Read => plane.has_offered_ext(),
            Kind::Operator => false,
        })
    }

    /// Like `plane_for`, once the plane has the receipt of each call that this edge has answered.
    async fn caught_up_plane(&self, kind: Kind) -> Option<&Remote> {
        let plane = self.plane_for(kind)?;
        self.forwarding.as_ref()?.catch_up().await;
        Some(plane)
    }

    /// `None` if this kind is not kept.
    pub(super) fn recorder(&self, kind: Kind) -> Option<&Arc<Recorder>> {
        match self.plane_for(kind) {
            Some(_) => self.forwarding.as_ref(),
            None => self.local.as_ref(),
        }
    }

    pub(super) fn recorders(&self) -> impl Iterator<Item = &Arc<Recorder>> {
        self.forwarding.iter().chain(&self.local)
    }

    pub async fn list<Query: ReceiptQuery>(
        &self,
        query: &Query,
    ) -> Result<Served<Rows<Box<RawValue>>, Box<RawValue>>, TrustError> {
        match self.caught_up_plane(Query::KIND).await {
            Some(plane) => plane.receipts(query).await.map(Served::Forwarded),
            None => self.upkeep.archive()?.list(query).await.map(Served::Local),
        }
    }

    pub async fn page(&self, kind: Kind, query: &PageQuery) -> Result<ReceiptPage, TrustError> {
        match self.caught_up_plane(kind).await.filter(|_| !query.local) {
            Some(plane) => plane.receipt_page(kind, query).await,
            None => self.upkeep.archive()?.page(kind, query).await,
        }
    }

    pub async fn activity(&self) -> Result<Activity, TrustError> {
        match self.caught_up_plane(Kind::Tool).await {
            Some(plane) => plane.activity().await,
            None => Ok(self.upkeep.archive()?.activity().await?),
        }
    }

    /// The heads of the chains that this edge signs.
    pub async fn chains(&self) -> Result<Chains, TrustError> {
        self.caught_up_plane(Kind::Tool).await;
        let recorder = self.recorder(Kind::Tool).ok_or(Missing::Receipts)?;
        let signer = recorder.journal.key().public();
        let mut chains = Chains {
            control_url: self.trust.configured.control_url.clone(),
            signer: Some(signer),
            ..Chains::default()
        };
        for kind in Kind::ALL {
            if self.plane.is_some() && self.plane_for(kind).is_none() {
                chains.kept_here.push(kind);
            }
            let head = |recorder: &Arc<Recorder>| recorder.head(kind, signer);
            *chains.head(kind) = self.recorder(kind).and_then(head);
            if let (Some(_), Some(head)) =
                (self.plane_for(kind), self.local.as_ref().and_then(head))
            {
                let earlier = chains.before_the_fleet.get_or_insert_default();
                (earlier.signer, *earlier.head(kind)) = (Some(signer), Some(head));
            }
        }
        Ok(chains)
    }

    /// The plane, for an edge that forwards.
    pub fn plane(&self) -> Option<&Remote> {
        self.plane.as_ref()
    }

    pub fn files(&self) -> &FileSet {
        &self.upkeep.files
    }

    /// Prunes for a few seconds at most, here and at the plane.
    pub async fn prune(&self, prune: Prune) -> Result<Pruned, TrustError> {
        let Some(plane) = self.caught_up_plane(Kind::Tool).await else {
            self.upkeep.archive()?;
            return self.upkeep.prune(prune.before).await;
        };
        let there = plane.prune(prune).await?;
        let here = self.upkeep.prune(prune.before).await?;
        Ok(Pruned {
            capabilities: there.capabilities,
            more: there.more || here.more,
            receipts: there.receipts + here.receipts,
        })
    }

    /// Copies every store into a new or empty folder, and returns the names of the files.
    pub async fn back_up(&self, folder: &Path) -> Result<Vec<String>, TrustError> {
        self.upkeep.back_up(folder).await
    }

    /// The last known state, without any I/O. The stores are probed twice a second.
    pub fn status(&self) -> Status {
        let plane = self.plane.as_ref().map(Remote::failures);
        let (plane, plane_failures) = plane.unwrap_or_default();
        Status {
            store: self.files().failure().map(|error| error.to_string()),
            plane: plane.or_else(|| self.forwarding.as_ref()?.sending_failure()),
            unconfirmed_receipts: self.recorders().map(|it| it.unconfirmed()).sum(),
            store_failures: self.files().failures(),
            plane_failures,
        }
    }

    /// Like `status`, but it first asks the plane, unless that has just answered.
    pub async fn probe(&self) -> Status {
        if let Some(plane) = &self.plane {
            plane.probe().await;
        }
        self.status()
    }

    pub async fn close(&self) {
        for recorder in self.recorders() {
            recorder.retry_writes().await;
            // What the plane does not take now, it gets after the next start.
            let _ = tokio::time::timeout(LAST_DELIVERY, recorder.catch_up()).await;
        }
        self.upkeep.close().await;
    }
}
