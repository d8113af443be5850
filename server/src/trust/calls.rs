//! Trust's part in the way of a call: charge it, write it down, and give it a receipt.

use super::{Backend, Call, CallOutcome, ChildRequest, GrantUse, Trust, TrustError};
use crate::receipt::{CallRecord, ChildDraft, Draft};
use crate::store::PendingId;
use crate::types::clock::UnixSeconds;

/// A call that was charged and written down. It must be given to `finish_call`.
#[must_use]
pub struct PendingCall {
    record: Box<CallRecord>,
    row: Option<PendingId>,
}

pub enum Admission {
    Admitted(PendingCall),
    /// The grant is used up. The refusal has its receipt.
    Refused {
        reason: String,
    },
}

impl Trust {
    /// After an error the call must not be sent. Its receipt is a refusal that names the error.
    pub async fn begin_call(&self, call: Call) -> Result<Admission, TrustError> {
        let record = Box::new(CallRecord::new(call, UnixSeconds::now()));
        // They are in different places, so neither waits for the other.
        let (row, charged) =
            tokio::join!(self.write_down(&record), self.charge(record.grant.as_ref()));
        let (row, verdict) = match row {
            Ok(row) => (row, charged),
            Err(error) => (None, Err(error)),
        };
        match verdict {
            Ok(true) => Ok(Admission::Admitted(PendingCall { record, row })),
            Ok(false) => {
                let capability = record
                    .grant
                    .as_ref()
                    .map_or("", |grant| grant.capability.as_str());
                let reason = format!("invocation budget exhausted for capability {capability}");
                Box::pin(self.record_refusal(Draft::Tool(record.refused(&reason)), row)).await?;
                Ok(Admission::Refused { reason })
            }
            Err(error) => {
                let draft = Draft::Tool(
                    record.refused(&format!("internal error: the call was not sent: {error}")),
                );
                // If this fails too it is tried again later, and the first error is the one to tell.
                let _ = Box::pin(self.record_refusal(draft, row)).await;
                Err(error)
            }
        }
    }

    /// After an error the result must be withheld.
    pub async fn finish_call(
        &self,
        call: PendingCall,
        outcome: CallOutcome<'_>,
    ) -> Result<(), TrustError> {
        match &self.recorder {
            Some(recorder) => {
                recorder
                    .record(Draft::Tool(call.record.ended(outcome)), call.row)
                    .await
            }
            None => Ok(()),
        }
    }

    pub async fn refuse_call(
        &self,
        call: Call,
        guard: &str,
        reason: &str,
    ) -> Result<(), TrustError> {
        let draft = CallRecord::new(call, UnixSeconds::now()).refused_by(guard, reason);
        self.record_refusal(Draft::Tool(draft), None).await
    }

    pub async fn record_child(&self, request: ChildRequest<'_>) -> Result<(), TrustError> {
        match &self.recorder {
            Some(recorder) => {
                recorder
                    .record(Draft::Child(ChildDraft::new(request)), None)
                    .await
            }
            None => Ok(()),
        }
    }

    async fn record_refusal(&self, draft: Draft, row: Option<PendingId>) -> Result<(), TrustError> {
        match &self.recorder {
            Some(recorder) => recorder.record_refusal(draft, row).await,
            None => Ok(()),
        }
    }

    async fn write_down(&self, record: &CallRecord) -> Result<Option<PendingId>, TrustError> {
        match &self.recorder {
            Some(recorder) => Ok(Some(recorder.journal.begin(record).await?)),
            None => Ok(None),
        }
    }

    async fn charge(&self, grant: Option<&GrantUse>) -> Result<bool, TrustError> {
        match (&self.backend, grant) {
            (_, None) => Ok(true),
            (Backend::Local(local), Some(grant)) => local.charge(grant).await,
            (Backend::Remote(plane), Some(grant)) => Box::pin(plane.charge(grant)).await,
        }
    }
}
