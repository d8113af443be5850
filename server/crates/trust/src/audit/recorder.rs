//! Getting each receipt into its journal, and trying again until it is there.

use std::sync::{Arc, Weak};

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

use super::forwarder::Forwarder;
use super::upkeep::INTERVAL;
use crate::error::TrustError;
use crate::remote::Remote;
use chio_receipt::{Draft, IsSecret, Kind, Redactor};
use chio_store::{Journal, PendingId, StoreError};
use chio_types::api::receipts::Head;
use chio_types::keys::{HashKey, PublicKey};

/// Limits on the receipts kept in memory while the journal fails. Past them, a pending call gets its
/// receipt at the next start, and any other receipt is dropped.
const MAX_UNWRITTEN: usize = 4096;
const MAX_UNWRITTEN_BYTES: usize = 32 << 20;
const INTERRUPTED: &str = "the edge stopped before the outcome of this call was recorded";
const NEVER_APPROVED: &str = "the edge stopped while this call waited for approval; it never ran";
const RESTORED: &str = "the edge was restored from a backup that was made during this call";
const WITHHELD: &str = "the result was withheld, because its receipt could not be stored in time";

pub(super) struct Recorder {
    pub journal: Arc<Journal>,
    hash_key: HashKey,
    forwarder: Option<Arc<Forwarder>>,
    unwritten: Mutex<Unwritten>,
    /// Held through a retry, so that a stop waits for one that is under way.
    retrying: tokio::sync::Mutex<()>,
}

/// Receipts that the journal could not take.
#[derive(Default)]
struct Unwritten {
    drafts: Vec<(Arc<Draft>, Option<PendingId>)>,
    /// `count` and `bytes` include the drafts that a running retry has taken out.
    count: usize,
    bytes: usize,
}

impl Recorder {
    /// Gives each call that the last run left pending its receipt. `plane` comes with the number
    /// of receipts that wait for it.
    pub(super) async fn start(
        journal: Journal,
        plane: Option<(Remote, u64)>,
        is_restored: bool,
    ) -> Result<Arc<Self>, StoreError> {
        while let calls = journal.pending().await?
            && !calls.is_empty()
        {
            tracing::warn!(
                calls = calls.len(),
                "calls of the last run have no outcome; their receipts say so"
            );
            let drafts = calls.into_iter().map(|(id, call)| match call.held {
                _ if is_restored => (Draft::Call(call.incomplete(RESTORED)), id),
                true => (Draft::Call(call.refused(NEVER_APPROVED)), id),
                false => (Draft::Call(call.incomplete(INTERRUPTED)), id),
            });
            try_join_all(drafts.map(|(it, id)| journal.append(it.into(), Some(id)))).await?;
        }
        let journal = Arc::new(journal);
        let recorder = Arc::new(Self {
            hash_key: journal.key().hash_key(),
            forwarder: plane
                .map(|(plane, waiting)| Forwarder::start(journal.clone(), plane, waiting)),
            journal,
            unwritten: Mutex::default(),
            retrying: tokio::sync::Mutex::default(),
        });
        tokio::spawn(retry_forever(Arc::downgrade(&recorder)));
        Ok(recorder)
    }

    /// The head of a chain. It names its signer only if that is not `usual_signer`.
    pub(super) fn head(&self, kind: Kind, usual_signer: PublicKey) -> Option<Head> {
        let own = self.journal.head(kind);
        let (ended, before) = match self.forwarder {
            Some(_) => (&[][..], 0),
            None => (
                self.journal.ended_chains(kind),
                self.journal.numbers_before_chain(kind),
            ),
        };
        let all = Vec::from_iter(ended.iter().cloned().chain(own.clone()));
        (!all.is_empty()).then(|| Head {
            number: before + own.as_ref().map_or(0, |head| head.number),
            id: own.map_or("".into(), |head| head.id),
            signer: Some(self.journal.key().public()).filter(|own| *own != usual_signer),
            edges: if before == 0 { Vec::new() } else { all },
        })
    }

    pub(super) fn redactor(&self, is_secret: IsSecret) -> Redactor {
        Redactor::new(is_secret, self.hash_key.clone())
    }

    /// Returns once the receipt is on disk. Only the disk's failure is an error: a receipt that is
    /// signed and stored cannot be taken back, so its result must go out.
    pub(super) async fn record(
        &self,
        draft: Draft,
        pending: Option<PendingId>,
    ) -> Result<(), TrustError> {
        let draft = Arc::new(draft);
        let written = self.write(draft.clone(), pending).await;
        let keep = |_: &_| self.keep(Arc::unwrap_or_clone(draft).withheld(WITHHELD), pending);
        written.inspect_err(keep)?;
        if let Some(forwarder) = self.forwarder.as_ref().filter(|it| it.must_catch_up()) {
            Box::pin(forwarder.catch_up()).await;
        }
        Ok(())
    }

    pub(super) async fn record_refusal(
        &self,
        draft: Draft,
        pending: Option<PendingId>,
    ) -> Result<(), TrustError> {
        if let Some(forwarder) = self.forwarder.as_ref().filter(|_| pending.is_none()) {
            forwarder.require_room()?;
        }
        self.record(draft, pending).await
    }

    /// Waits until a plane has every receipt so far, or has failed to take them.
    pub(super) async fn catch_up(&self) {
        if let Some(forwarder) = &self.forwarder {
            forwarder.catch_up().await;
        }
    }

    /// No new call goes out while the plane fails to take the receipts of earlier ones.
    pub(super) async fn require_progress(&self) -> Result<(), TrustError> {
        match &self.forwarder {
            Some(forwarder) => forwarder.require_progress().await,
            None => Ok(()),
        }
    }

    pub(super) fn sending_failure(&self) -> Option<String> {
        Some(self.forwarder.as_ref()?.failure()?.to_string())
    }

    pub(super) fn unconfirmed(&self) -> u64 {
        let at_plane = self.forwarder.as_deref().map_or(0, Forwarder::overdue);
        self.unwritten.lock().count as u64 + at_plane
    }

    pub(super) async fn retry_writes(&self) {
        let _retrying = self.retrying.lock().await;
        let drafts = std::mem::take(&mut self.unwritten.lock().drafts);
        let writes = drafts
            .iter()
            .map(|(it, pending)| self.write(it.clone(), *pending));
        let failures = Vec::from_iter(join_all(writes).await.iter().map(Result::is_err));
        let mut unwritten = self.unwritten.lock();
        for ((draft, pending), has_failed) in drafts.into_iter().zip(failures) {
            if has_failed {
                unwritten.drafts.push((draft, pending));
            } else {
                unwritten.count -= 1;
                unwritten.bytes -= draft.argument_bytes();
            }
        }
    }

    async fn write(&self, draft: Arc<Draft>, pending: Option<PendingId>) -> Result<(), StoreError> {
        self.journal.append(draft, pending).await?;
        self.forwarder.iter().for_each(|it| it.note_queued());
        Ok(())
    }

    fn keep(&self, draft: Draft, pending: Option<PendingId>) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.count < MAX_UNWRITTEN && unwritten.bytes < MAX_UNWRITTEN_BYTES {
            unwritten.count += 1;
            unwritten.bytes += draft.argument_bytes();
            unwritten.drafts.push((draft.into(), pending));
        } else {
            tracing::error!(
                "too many receipts wait for their store; one more is not kept in memory"
            );
        }
    }
}

async fn retry_forever(recorder: Weak<Recorder>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(recorder) = recorder.upgrade() else {
            return;
        };
        recorder.retry_writes().await;
    }
}
