//! Getting each receipt to where it is kept, and trying again until it is there.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;

use super::TrustError;
use super::remote::Remote;
use crate::receipt::{CallOutcome, Draft};
use crate::store::{Journal, PendingId, StoreError, Unsent};

const RETRY_EVERY: Duration = Duration::from_millis(500);
/// Past this, a pending call waits for the next start, and a refusal is only logged.
const MAX_OWED: usize = 4096;
const INTERRUPTED: &str = "the edge stopped before the outcome of this call was recorded";
const WITHHELD: &str = "the result was withheld, because its receipt could not be stored in time";

pub struct Recorder {
    pub journal: Journal,
    /// With a plane, receipts are sent there. Without one, they are chained here.
    plane: Option<Arc<Remote>>,
    /// Receipts that the journal could not take.
    owed: Mutex<VecDeque<(Arc<Draft>, Option<PendingId>)>>,
    /// Whether the journal may hold a receipt that nobody is sending.
    stranded: AtomicBool,
}

impl Recorder {
    /// Gives each call that the last run left pending an `incomplete` receipt.
    pub async fn start(
        journal: Journal,
        plane: Option<Arc<Remote>>,
    ) -> Result<Arc<Self>, StoreError> {
        let recorder = Arc::new(Self {
            journal,
            plane,
            owed: Mutex::default(),
            stranded: AtomicBool::new(true),
        });
        while let calls = recorder.journal.pending().await?
            && !calls.is_empty()
        {
            tracing::warn!(
                calls = calls.len(),
                "calls of the last run have no outcome; their receipts say incomplete"
            );
            let writes = calls.into_iter().map(|(id, call)| {
                let draft = call.ended(CallOutcome::Incomplete {
                    reason: INTERRUPTED,
                });
                recorder.store(Arc::new(Draft::Tool(draft)), Some(id))
            });
            try_join_all(writes).await?;
        }
        tokio::spawn(retry_forever(Arc::downgrade(&recorder)));
        Ok(recorder)
    }

    /// Returns once the receipt is where it is kept. After an error it still gets there, later.
    pub async fn record(&self, draft: Draft, settles: Option<PendingId>) -> Result<(), TrustError> {
        match self.store_or_owe(draft, settles).await? {
            Some(unsent) => self.send(unsent).await,
            None => Ok(()),
        }
    }

    /// A refusal withholds nothing, so it does not wait for a plane that has just failed.
    pub async fn record_refusal(
        &self,
        draft: Draft,
        settles: Option<PendingId>,
    ) -> Result<(), TrustError> {
        match self.store_or_owe(draft, settles).await? {
            Some(_) if self.plane.as_ref().is_some_and(|plane| plane.is_failing()) => {
                self.stranded.store(true, SeqCst)
            }
            Some(unsent) => self.send(unsent).await?,
            None => {}
        }
        Ok(())
    }

    /// Writes what the journal could not take before.
    pub async fn pay_debts(&self) {
        let owed = std::mem::take(&mut *self.owed.lock());
        let writes = owed
            .iter()
            .map(|(draft, settles)| self.store(draft.clone(), *settles));
        for (written, debt) in join_all(writes).await.into_iter().zip(owed) {
            match written {
                Ok(_) => self.stranded.store(true, SeqCst),
                Err(_) => self.owed.lock().push_back(debt),
            }
        }
    }

    async fn store(
        &self,
        draft: Arc<Draft>,
        settles: Option<PendingId>,
    ) -> Result<Option<Unsent>, StoreError> {
        match self.plane {
            Some(_) => self.journal.post(&draft, settles).await.map(Some),
            None => self.journal.chain(draft, settles).await.map(|()| None),
        }
    }

    async fn store_or_owe(
        &self,
        draft: Draft,
        settles: Option<PendingId>,
    ) -> Result<Option<Unsent>, StoreError> {
        let draft = Arc::new(draft);
        self.store(draft.clone(), settles).await.inspect_err(|_| {
            let draft = match Arc::unwrap_or_clone(draft) {
                Draft::Tool(draft) => Draft::Tool(draft.withheld(WITHHELD)),
                Draft::Child(draft) => Draft::Child(draft.withheld(WITHHELD)),
            };
            let mut owed = self.owed.lock();
            if owed.len() < MAX_OWED {
                owed.push_back((Arc::new(draft), settles));
            } else if settles.is_none() {
                tracing::error!(
                    "{MAX_OWED} receipts already wait for their store; one more is dropped"
                );
            }
        })
    }

    async fn send(&self, unsent: Unsent) -> Result<(), TrustError> {
        let Some(plane) = &self.plane else {
            return Ok(());
        };
        let sent = plane.send_receipt(unsent.kind, unsent.text).await;
        match sent {
            Ok(()) => self.journal.sent(unsent.id),
            Err(_) => self.stranded.store(true, SeqCst),
        }
        sent
    }

    /// Oldest first. One that the plane refuses stays, and does not hold up the rest.
    async fn send_stranded(&self) -> Result<(), TrustError> {
        let (mut after, mut refusal) = (0, Ok(()));
        while let page = self.journal.unsent(after).await?
            && !page.is_empty()
        {
            for unsent in page {
                after = unsent.id;
                match self.send(unsent).await {
                    Err(TrustError::Plane(error)) if error.is_about_the_request() => {
                        refusal = Err(error.into())
                    }
                    sent => sent?,
                }
            }
        }
        refusal
    }
}

async fn retry_forever(recorder: Weak<Recorder>) {
    let mut last_complaint = None;
    loop {
        tokio::time::sleep(RETRY_EVERY).await;
        let Some(recorder) = recorder.upgrade() else {
            return;
        };
        recorder.pay_debts().await;
        if recorder.plane.is_none() || !recorder.stranded.swap(false, SeqCst) {
            continue;
        }
        let complaint = recorder
            .send_stranded()
            .await
            .err()
            .map(|error| error.to_string());
        match &complaint {
            Some(_) if complaint == last_complaint => {}
            Some(error) => tracing::warn!(?error, "receipts are waiting for the control plane"),
            None if last_complaint.is_some() => {
                tracing::info!("the control plane has every receipt")
            }
            None => {}
        }
        recorder.stranded.fetch_or(complaint.is_some(), SeqCst);
        last_complaint = complaint;
    }
}
