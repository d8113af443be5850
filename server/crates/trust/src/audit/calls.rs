//! What is recorded, and when: calls, and the child's own requests.

use std::borrow::Cow;
use std::sync::Arc;

use super::Audit;
use super::recorder::Recorder;
use crate::TrustError;
use crate::backend::Charged;
use chio_receipt::{
    Call, CallKind, CallOutcome, CallRecord, ChildDraft, ChildOutcome, ChildRequest, Content,
    Draft, GrantUse, IsSecret, Kind, Redactor, Trial,
};
use chio_store::{Charge, PendingId};
use chio_types::clock::UnixSeconds;
use chio_types::guard::GuardName;
use chio_types::ids::Principal;
use chio_types::offload::offload;

/// What the journal has of one call. Once the call is held or charged, it must be given to `Audit::end`.
#[derive(Default)]
pub struct CallRow {
    /// `None` until the call is described, and where no store keeps its kind of receipt.
    described: Option<Box<Described>>,
    /// Its row among the pending calls.
    pending: Option<PendingId>,
    charged: Option<GrantUse>,
}

impl CallRow {
    /// A used-up budget is found only after the call is described, and changes what differs from a trial.
    pub fn set_trial(&mut self, trial: Option<Trial>) {
        if let Some(call) = &mut self.described {
            call.record.set_trial(trial, &call.redactor);
        }
    }
}

struct Described {
    recorder: Arc<Recorder>,
    record: CallRecord,
    redactor: Redactor,
}

pub enum CallEnd<'a> {
    /// A server may have seen the call.
    Ran(CallOutcome<'a>),
    /// No server saw it, and its charge is given back.
    Denied { guard: GuardName, reason: &'a str },
    /// Its client gave it up while it was held.
    Withdrawn { reason: &'a str },
}

impl Audit {
    /// Writes a call down uncharged, so that a crash gives it a receipt which says that it never ran.
    pub async fn hold(&self, row: &mut CallRow, call: Call<'_>) -> Result<(), TrustError> {
        self.describe(row, call).await;
        // Its receipt is described afresh, with the operator's decision.
        if let Some(mut call) = row.described.take() {
            call.record.held = true;
            let id = call.recorder.journal.fresh_id();
            call.recorder.journal.begin(id, &call.record, None).await?;
            row.pending = Some(id);
        }
        Ok(())
    }

    /// Charges a call and writes it down. Only after `Charged::Yes` may it be sent.
    pub async fn charge(&self, row: &mut CallRow, call: Call<'_>) -> Result<Charged, TrustError> {
        let grant = call.grant.clone().filter(|_| call.kind == CallKind::Tool);
        let principal = call.principal.clone();
        self.describe(row, call).await;
        let charged = self.charge_and_write_down(row, grant.as_ref(), &principal);
        let charged = charged.await?;
        row.charged = grant.filter(|_| charged == Charged::Yes);
        Ok(charged)
    }

    /// Notes what the call's receipt will say of it, unless that is settled. It writes nothing.
    pub async fn describe(&self, row: &mut CallRow, mut call: Call<'_>) {
        let (None, Some(recorder)) = (&row.described, self.recorder(call.kind.into())) else {
            return;
        };
        let mut redactor = recorder.redactor(IsSecret::clone(&call.is_secret));
        let arguments = call.arguments.take().map(Cow::into_owned);
        let bytes = arguments.as_ref().map_or(0, |json| json.get().len());
        let redact = move || (redactor.arguments(arguments.as_deref()), redactor);
        let (kept, redactor) = offload(bytes, redact).await;
        row.described = Some(Box::new(Described {
            recorder: recorder.clone(),
            record: CallRecord::new(call, kept, &redactor, UnixSeconds::now()),
            redactor,
        }));
    }

    /// Swaps the call's row for its receipt. After an error a result must be withheld, and the
    /// receipt will say so.
    pub async fn end(
        &self,
        row: CallRow,
        round: Option<u32>,
        end: CallEnd<'_>,
    ) -> Result<(), TrustError> {
        if let (CallEnd::Denied { .. }, Some(grant)) = (&end, &row.charged)
            && let Err(error) = self.trust.refund(grant).await
        {
            tracing::warn!(error = ?error.to_string(), "a call that never ran stays charged");
        }
        let Some(Described {
            recorder,
            mut record,
            redactor,
        }) = row.described.map(|it| *it)
        else {
            return Ok(());
        };
        record.round = round;
        let has_run = matches!(end, CallEnd::Ran(_));
        let draft = Draft::Call(match end {
            CallEnd::Ran(CallOutcome::Allowed {
                result,
                is_error,
                masked_secrets,
            }) => {
                let result = result.to_owned();
                let content = offload(result.get().len(), move || Content::of(&result)).await;
                record.allowed(content, is_error, masked_secrets)
            }
            CallEnd::Ran(CallOutcome::Incomplete { reason }) => {
                record.incomplete(&redactor.text(reason))
            }
            CallEnd::Ran(CallOutcome::Cancelled { reason }) | CallEnd::Withdrawn { reason } => {
                record.cancelled(&redactor.text(reason))
            }
            CallEnd::Denied { guard, reason } => {
                record.refused_by(guard.as_str(), &redactor.text(reason))
            }
        });
        match has_run {
            true => recorder.record(draft, row.pending).await,
            false => Box::pin(recorder.record_refusal(draft, row.pending)).await,
        }
    }

    /// After an error the answer must be withheld from the child.
    pub async fn record_child(&self, request: ChildRequest<'_>) -> Result<(), TrustError> {
        let Some(recorder) = self.recorder(Kind::Child) else {
            return Ok(());
        };
        let mut content = None;
        if let ChildOutcome::Result(result) = request.outcome {
            let (result, kind) = (result.to_owned(), request.kind);
            content = Some(
                offload(result.get().len(), move || {
                    Content::of_answer(kind, &result)
                })
                .await,
            );
        }
        let redactor = recorder.redactor(request.is_secret.clone());
        recorder
            .record(
                Draft::Child(ChildDraft::new(request, content, &redactor)),
                None,
            )
            .await
    }

    async fn charge_and_write_down(
        &self,
        row: &mut CallRow,
        grant: Option<&GrantUse>,
        principal: &Principal,
    ) -> Result<Charged, TrustError> {
        let charged = async {
            match grant {
                Some(grant) => self.trust.charge(grant, principal).await,
                None => Ok(Charged::Yes),
            }
        };
        let Some(Described {
            recorder, record, ..
        }) = row.described.as_deref()
        else {
            return charged.await;
        };
        recorder.require_progress().await?;
        let id = *(row.pending).get_or_insert_with(|| recorder.journal.fresh_id());
        if let Some(budgets) = self.upkeep.budgets().filter(|it| it.charges_in_journal()) {
            let charge = grant.map(|grant| (budgets, Charge::now(grant)));
            let is_within_budget = recorder.journal.begin(id, record, charge).await?;
            return Ok(Charged::if_within_budget(is_within_budget));
        }
        // The budget and the journal are in different places, so neither waits for the other.
        let (written, charged) = tokio::join!(recorder.journal.begin(id, record, None), charged);
        written?;
        charged
    }
}
