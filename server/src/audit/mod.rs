//! The signed record: a call is written down before it goes out, and gets its receipt before its
//! reply does. Receipts stay in the receipt file, or go through an outbox to a control plane.

mod archive;
mod calls;
mod forwarder;
mod plane;
mod recorder;
mod upkeep;

use std::path::Path;
use std::sync::Arc;

use serde_json::value::RawValue;

pub(crate) use archive::Archive;
pub(crate) use calls::{Admission, HeldCall, PendingCall};
pub(crate) use plane::PlaneStores;

use crate::api::query::ReceiptQuery;
use crate::api::receipts::{Chains, Head, PageQuery, Prune, Pruned, ReceiptPage};
use crate::receipt::Kind;
use crate::store::{Database, Journal, ReceiptStore, Role, SessionRecords, Sqlite};
use crate::trust::{
    self, Answer, Missing, OpenError, Opened, Remote, Rows, StoreRules, Trust, TrustArgs,
    TrustError,
};
use crate::types::keys::SecretKey;
use recorder::Recorder;
use upkeep::Upkeep;

pub(crate) struct Stores {
    pub trust: Trust,
    pub audit: Audit,
    pub sessions: Option<SessionRecords>,
}

#[derive(Clone)]
pub(crate) struct Audit {
    trust: Trust,
    plane: Option<Remote>,
    /// Writes to the receipt file.
    local: Option<Arc<Recorder>>,
    /// Writes to the plane.
    forwarding: Option<Arc<Recorder>>,
    upkeep: Arc<Upkeep>,
}

/// What fails now, and how often it has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Status {
    pub store: Option<String>,
    pub plane: Option<String>,
    /// Receipts that their store or their plane has failed to take so far.
    pub unconfirmed_receipts: u64,
    pub store_failures: u64,
    pub plane_failures: u64,
}

/// Opens an edge's stores, and gives the calls of a crash their receipts.
pub(crate) async fn open(args: &TrustArgs, rules: StoreRules) -> Result<Stores, OpenError> {
    let Opened {
        trust,
        files,
        local: local_trust,
        plane,
    } = trust::open(args, rules).await?;
    let sessions = files.get(Role::Sessions);
    let mut forwarding = None;
    if let Some(plane) = &plane {
        tokio::spawn(plane.clone().watch());
        let file = match sessions.clone() {
            Some(file) => file,
            None => {
                tracing::warn!(
                    "a restart will lose the receipts that the control plane does not have yet; give --state-dir or --session-db"
                );
                Sqlite::in_memory(Role::Sessions)?
            }
        };
        let waiting = Journal::count_unconfirmed(&file).await?;
        let journal = Journal::open(file, None, SecretKey::generate()).await?;
        forwarding = Some(Recorder::start(journal, Some((plane.clone(), waiting))).await?);
    } else if let Some(sessions) = &sessions
        && Journal::count_unconfirmed(sessions).await? > 0
    {
        tracing::warn!(
            "the session database holds receipts for a control plane; they are kept until a start with --control-url"
        );
    }
    let (mut local, mut archive) = (None, None);
    if let Some(file) = files.get(Role::Receipts) {
        let store = ReceiptStore::new(Database::Sqlite(file.clone()));
        // So that a forwarding edge has one key to pin.
        let key = forwarding
            .as_ref()
            .map_or_else(SecretKey::generate, |recorder| {
                recorder.journal.key().clone()
            });
        let journal = Journal::open(file, Some(store.clone()), key).await?;
        archive = Some(Archive::new(store, journal.key().clone()));
        local = Some(Recorder::start(journal, None).await?);
    }
    let upkeep = Upkeep::start(files, local_trust, archive, args.keep_receipts());
    Ok(Stores {
        audit: Audit {
            trust: trust.clone(),
            plane,
            local,
            forwarding,
            upkeep,
        },
        trust,
        sessions: sessions.map(SessionRecords),
    })
}

impl Audit {
    /// The plane that keeps this kind. Only ours has a place for reads, and none gets operators' actions.
    fn plane_for(&self, kind: Kind) -> Option<&Remote> {
        self.plane.as_ref().filter(|plane| match kind {
            Kind::Tool | Kind::Child => true,
            Kind::Read => plane.has_offered_ext(),
            Kind::Operator => false,
        })
    }

    /// `None` if this kind is not kept.
    fn recorder(&self, kind: Kind) -> Option<&Arc<Recorder>> {
        match self.plane_for(kind) {
            Some(_) => self.forwarding.as_ref(),
            None => self.local.as_ref(),
        }
    }

    fn recorders(&self) -> impl Iterator<Item = &Arc<Recorder>> {
        self.forwarding.iter().chain(&self.local)
    }

    pub(crate) async fn list<Query: ReceiptQuery>(
        &self,
        query: &Query,
    ) -> Result<Answer<Rows<Box<RawValue>>, Box<RawValue>>, TrustError> {
        match self.plane_for(Query::KIND) {
            Some(plane) => plane.receipts(query).await.map(Answer::Forwarded),
            None => self.upkeep.archive()?.list(query).await.map(Answer::Local),
        }
    }

    pub(crate) async fn page(
        &self,
        kind: Kind,
        query: &PageQuery,
    ) -> Result<ReceiptPage, TrustError> {
        match self.plane_for(kind) {
            Some(plane) => plane.receipt_page(kind, query).await,
            None => self.upkeep.archive()?.page(kind, query).await,
        }
    }

    /// The heads of the chains that this edge signs.
    pub(crate) fn chains(&self) -> Result<Chains, TrustError> {
        let signer = self
            .recorder(Kind::Tool)
            .ok_or(Missing::Receipts)?
            .journal
            .key()
            .public();
        let mut chains = Chains {
            control_url: self.trust.configured.control_url.clone(),
            signer: Some(signer),
            ..Chains::default()
        };
        for kind in Kind::ALL {
            if self.plane.is_some() && self.plane_for(kind).is_none() {
                chains.kept_here.push(kind);
            }
            let head = self
                .recorder(kind)
                .and_then(|recorder| recorder.journal.head(kind));
            *chains.head(kind) = head.map(|head| Head {
                edges: Vec::new(),
                id: head.id,
                number: head.number,
                signer: Some(head.signer).filter(|own| *own != signer),
            });
        }
        Ok(chains)
    }

    /// Prunes for a few seconds at most, here and at the plane.
    pub(crate) async fn prune(&self, prune: Prune) -> Result<Pruned, TrustError> {
        let Some(plane) = &self.plane else {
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
    pub(crate) async fn back_up(&self, folder: &Path) -> Result<Vec<String>, TrustError> {
        self.upkeep.back_up(folder).await
    }

    /// It asks nobody. Stores are probed twice a second; a plane's state is that of its last answer.
    pub(crate) fn status(&self) -> Status {
        let files = || self.upkeep.files.iter();
        let (plane, plane_failures) = self
            .plane
            .as_ref()
            .map(Remote::failures)
            .unwrap_or_default();
        Status {
            store: files()
                .find_map(Sqlite::failure)
                .map(|error| error.to_string()),
            plane: plane.or_else(|| self.forwarding.as_ref()?.sending_failure()),
            unconfirmed_receipts: self
                .recorders()
                .map(|recorder| recorder.unconfirmed())
                .sum(),
            store_failures: files().map(Sqlite::failures).sum(),
            plane_failures,
        }
    }

    /// As `status`, once the plane has been asked, if it has not just answered.
    pub(crate) async fn probe(&self) -> Status {
        if let Some(plane) = &self.plane {
            plane.probe().await;
        }
        self.status()
    }

    pub(crate) async fn close(&self) {
        for recorder in self.recorders() {
            recorder.retry_writes().await;
        }
        self.upkeep.close().await;
    }
}
