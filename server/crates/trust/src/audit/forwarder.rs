//! Sends the outbox to the plane in chain order, and in batches. A call does not wait for that,
//! unless the plane has fallen behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::upkeep::INTERVAL;
use crate::error::{PlaneError, TrustError};
use crate::remote::Remote;
use chio_receipt::Kind;
use chio_store::{Journal, OutboxId, Unconfirmed};

const MAX_UNCONFIRMED: i64 = 100_000;
/// Below the limits of a plane, and of the usual proxies.
const MAX_BATCH_BYTES: usize = 768 << 10;
/// How long receipts gather for a batch, unless someone waits for them.
const GATHER_FOR: Duration = Duration::from_millis(25);
/// Calls wait while the plane is further behind, which keeps it within a second of the edge.
const MAX_LAG: Duration = Duration::from_millis(500);
/// A prune at the plane cannot reach an edge's files, so the edge erases what it has sent.
const ERASE_AFTER: Duration = Duration::from_secs(5);
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Forwarder {
    journal: Arc<Journal>,
    plane: Remote,
    queued: Notify,
    hurry: Notify,
    /// Since when some receipt has waited.
    behind_since: Mutex<Option<Instant>>,
    progress: watch::Sender<Progress>,
    /// How many receipts the outbox holds.
    waiting: AtomicI64,
}

#[derive(Default)]
struct Progress {
    /// The plane has answered for every receipt up to here.
    answered: OutboxId,
    /// How many of those it rejected. They stay in the outbox, and do not hold up later ones.
    refused: u64,
    attempts: u64,
    /// Why the latest attempt failed.
    failure: Option<TrustError>,
}

impl Forwarder {
    pub(super) fn start(journal: Arc<Journal>, plane: Remote, waiting: u64) -> Arc<Self> {
        let forwarder = Arc::new(Self {
            journal,
            plane,
            queued: Notify::new(),
            hurry: Notify::new(),
            behind_since: Mutex::default(),
            progress: watch::Sender::default(),
            waiting: AtomicI64::new(waiting as i64),
        });
        tokio::spawn(forwarder.clone().run());
        forwarder
    }

    pub(super) fn note_queued(&self) {
        self.waiting.fetch_add(1, Relaxed);
        self.behind_since.lock().get_or_insert_with(Instant::now);
        self.queued.notify_one();
    }

    /// An outbox in memory would lose its receipts in a crash, so there each call waits.
    pub(super) fn must_catch_up(&self) -> bool {
        let is_late = (self.behind_since.lock()).is_some_and(|it| it.elapsed() > MAX_LAG);
        (is_late || !self.journal.is_on_disk()) && !self.is_failing()
    }

    /// Waits until the plane has answered for every receipt so far, or an attempt has failed.
    pub(super) async fn catch_up(&self) {
        if self.waiting.load(Relaxed) > 0
            && let Ok(last) = self.journal.last_unconfirmed().await
        {
            self.attempt(|progress| progress.answered >= last).await;
        }
    }

    /// Fails if the plane is not taking receipts. It first tries again, since the plane may be back.
    pub(super) async fn require_progress(&self) -> Result<(), TrustError> {
        if self.failure().is_some() {
            self.attempt(|progress| progress.failure.is_none()).await;
        }
        self.failure().map_or_else(|| self.require_room(), Err)
    }

    pub(super) fn require_room(&self) -> Result<(), TrustError> {
        match self.waiting.load(Relaxed) < MAX_UNCONFIRMED {
            true => Ok(()),
            false => Err(TrustError::OutboxFull(MAX_UNCONFIRMED)),
        }
    }

    pub(super) fn failure(&self) -> Option<TrustError> {
        self.progress.borrow().failure.clone()
    }

    fn is_failing(&self) -> bool {
        self.failure().is_some() || self.plane.failures().0.is_some()
    }

    /// How many receipts the plane has failed or refused to take. Those being sent do not count.
    pub(super) fn overdue(&self) -> u64 {
        let progress = self.progress.borrow();
        match progress.failure {
            Some(_) => self.waiting.load(Relaxed).max(0).unsigned_abs(),
            None => progress.refused,
        }
    }

    async fn attempt(&self, is_done: impl Fn(&Progress) -> bool) {
        let mut progress = self.progress.subscribe();
        let attempts = progress.borrow().attempts;
        self.hurry.notify_one();
        let has_failed =
            |progress: &Progress| progress.attempts > attempts && progress.failure.is_some();
        let _ = progress
            .wait_for(|progress| is_done(progress) || has_failed(progress))
            .await;
    }

    async fn run(self: Arc<Self>) {
        let (mut after, mut refused, mut refused_at) = (OutboxId::default(), 0, Instant::now());
        // The last run may have left some.
        let mut unerased_since = Some(Instant::now());
        loop {
            if unerased_since.is_some_and(|it| it.elapsed() > ERASE_AFTER)
                && self.journal.erase_confirmed().await
            {
                unerased_since = None;
            }
            if refused > 0 && refused_at.elapsed() > RETRY_REFUSED_AFTER {
                (after, refused, refused_at) = (OutboxId::default(), 0, Instant::now());
            }
            let (began, before) = (Instant::now(), after);
            let sent = self.send_next(&mut after, &mut refused).await;
            unerased_since = unerased_since.or((after != before).then_some(began));
            let (has_more, has_failed) = (matches!(sent, Ok(true)), sent.is_err());
            if !has_more && !has_failed {
                let mut since = self.behind_since.lock();
                *since = (self.waiting.load(Relaxed) > refused as i64).then_some(began);
            }
            self.progress.send_modify(|progress| {
                match (&progress.failure, &sent) {
                    (None, Err(error)) => tracing::warn!(error = ?error.to_string(), "receipts are waiting for the control plane"),
                    (Some(_), Ok(_)) => tracing::info!("the control plane takes receipts again"),
                    _ => {}
                }
                *progress = Progress { answered: progress.answered.max(after), refused, attempts: progress.attempts + 1, failure: sent.err() };
            });
            if !has_more {
                let gathered = async {
                    self.queued.notified().await;
                    tokio::time::sleep(GATHER_FOR).await;
                };
                tokio::select! {
                    _ = timeout(INTERVAL, self.hurry.notified()) => {}
                    () = gathered, if !has_failed => {}
                }
            }
        }
    }

    /// Sends the next batch. Returns whether it was full, so that more may wait.
    async fn send_next(&self, after: &mut OutboxId, refused: &mut u64) -> Result<bool, TrustError> {
        let (batch, is_full) = self.journal.unconfirmed(*after, MAX_BATCH_BYTES).await?;
        let Some(last) = batch.last() else {
            return Ok(false);
        };
        let texts = Vec::from_iter(batch.iter().map(|receipt| receipt.text.as_str()));
        if batch.len() > 1 && self.plane.send_receipts(&texts).await? {
            self.confirm(&batch);
            *after = last.id;
            return Ok(is_full);
        }
        for receipt in batch {
            match self.plane.send_receipt(receipt.kind, &receipt.text).await {
                Ok(()) => self.confirm(std::slice::from_ref(&receipt)),
                Err(TrustError::Plane(error)) if self.is_permanent(&error, receipt.kind) => {
                    if *refused == 0 {
                        tracing::error!(error = ?error.to_string(), "the control plane refuses a receipt; it stays here");
                    }
                    *refused += 1;
                }
                Err(error) => return Err(error),
            }
            *after = receipt.id;
            self.progress
                .send_modify(|progress| progress.answered = progress.answered.max(receipt.id));
        }
        Ok(is_full)
    }

    /// Whether sending the receipt again would not help. After `--accept-new-plane`, the outbox can
    /// hold read receipts for a plane without `/ext`.
    fn is_permanent(&self, error: &PlaneError, kind: Kind) -> bool {
        let has_no_route = kind == Kind::Read && !self.plane.has_offered_ext();
        error.is_about_the_request() || has_no_route && error.is_not_offered()
    }

    fn confirm(&self, receipts: &[Unconfirmed]) {
        self.journal.confirm(receipts);
        self.waiting.fetch_sub(receipts.len() as i64, Relaxed);
    }
}
