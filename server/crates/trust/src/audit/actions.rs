//! The operators' chain: admin writes, and events of the edge itself.

use std::sync::Arc;

use super::edge::Audit;
use super::recorder::Recorder;
use crate::error::TrustError;
use chio_receipt::{ActionOutcome, Draft, IsSecret, Kind, OperatorAction, OperatorDraft};

impl Audit {
    /// Records a write that widens access, before it is made. After an error it must not be made.
    pub async fn record_intent(&self, action: &OperatorAction<'_>) -> Result<(), TrustError> {
        if let Some((recorder, draft)) = self.describe_action(action, ActionOutcome::Accepted) {
            recorder.journal.append(draft.into(), None).await?;
        }
        Ok(())
    }

    /// Records a write after it is made. A receipt that cannot be stored now is tried again.
    pub async fn record_action(&self, action: &OperatorAction<'_>, outcome: ActionOutcome<'_>) {
        if let Some((recorder, draft)) = self.describe_action(action, outcome)
            && let Err(error) = recorder.record(draft, None).await
        {
            tracing::error!(%error, operation = action.operation, "an operator's action has no receipt yet");
        }
    }

    /// Records an event of the edge itself, such as a restore, in the operators' chain.
    pub async fn record_event(&self, operation: &str) {
        let ended = Kind::ALL.map(|kind| {
            let journals = self.recorders().map(|it| &it.journal);
            let chains = journals.flat_map(|it| it.ended_chains(kind));
            (kind.plural(), serde_json::json!(Vec::from_iter(chains)))
        });
        let parameters = serde_json::json!({"ended_chains": serde_json::Value::from_iter(ended)});
        self.record_own(operation, parameters).await;
    }

    /// Records what the edge itself has done or seen. The `parameters` must hold no secret.
    pub async fn record_own(&self, operation: &str, parameters: serde_json::Value) {
        let is_secret: IsSecret = Arc::new(|_: &str| false);
        self.record_as_edge(operation, parameters, &is_secret, ActionOutcome::Done)
            .await;
    }

    pub(super) async fn record_as_edge(
        &self,
        operation: &str,
        parameters: serde_json::Value,
        is_secret: &IsSecret,
        outcome: ActionOutcome<'_>,
    ) {
        let action = OperatorAction {
            operator: "chio",
            role: "edge",
            operation,
            parameters,
            is_secret,
        };
        self.record_action(&action, outcome).await;
    }

    fn describe_action(
        &self,
        action: &OperatorAction<'_>,
        outcome: ActionOutcome<'_>,
    ) -> Option<(&Recorder, Draft)> {
        let recorder = self.recorder(Kind::Operator)?;
        let redactor = recorder.redactor(action.is_secret.clone());
        let draft = OperatorDraft::new(action, outcome, redactor);
        Some((recorder, Draft::Operator(draft)))
    }
}
