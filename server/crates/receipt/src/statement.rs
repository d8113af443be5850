//! What an edge signs beside calls: an operator's action, and the checkpoint that pruning leaves.
//! Both are signed as a tool receipt is.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::KeptArguments;
use super::canonical::{canonical, sha256};
use super::signed::{Link, Signed, signed_text};
use super::{IsSecret, Kind, Redactor};
use chio_types::chains::ChainHead;
use chio_types::clock::UnixSeconds;
use chio_types::ids::ReceiptId;
use chio_types::keys::SecretKey;

pub(crate) const OPERATOR_ACTION: &str = "operator_action";
const CHECKPOINT: &str = "checkpoint";

pub struct OperatorAction<'a> {
    pub operator: &'a str,
    pub role: &'a str,
    pub operation: &'a str,
    pub parameters: Value,
    pub is_secret: &'a IsSecret,
}

#[derive(Clone, Copy)]
pub enum ActionOutcome<'a> {
    /// Recorded before it is carried out.
    Accepted,
    Done,
    Failed(&'a str),
    /// A start or a reload that left something out. `remarks` must be masked as the log is.
    Loaded {
        has_failed: bool,
        remarks: &'a str,
    },
}

#[derive(Clone)]
pub struct OperatorDraft {
    body: Value,
    facets: Vec<String>,
}

impl OperatorDraft {
    pub fn new(action: &OperatorAction, outcome: ActionOutcome, mut redactor: Redactor) -> Self {
        let parameters = serde_json::value::to_raw_value(&action.parameters).ok();
        let KeptArguments {
            action: kept,
            replaced,
            ..
        } = redactor.arguments(parameters.as_deref());
        let (state, reason) = match outcome {
            ActionOutcome::Accepted => ("accepted", None),
            ActionOutcome::Done => ("done", None),
            ActionOutcome::Failed(reason) => ("failed", Some(redactor.text(reason))),
            ActionOutcome::Loaded {
                has_failed,
                remarks,
            } => {
                let state = if has_failed { "failed" } else { "done" };
                (state, Some(redactor.clauses(remarks)))
            }
        };
        let mut body = json!({
            "action": kept,
            "metadata": {},
            "operation": action.operation,
            "operator": {"name": action.operator, "role": action.role},
            "outcome": {"state": state},
            "receipt_kind": OPERATOR_ACTION,
        });
        if let Some(reason) = reason {
            body["outcome"]["reason"] = reason.into();
        }
        if !replaced.is_empty() {
            body["metadata"]["parameters_replaced"] = json!(replaced);
        }
        let facets = [action.operator, state, action.operation].map(str::to_owned);
        Self {
            body,
            facets: facets.into(),
        }
    }

    pub(crate) fn sign(&self, key: &SecretKey, link: &Link, now: UnixSeconds) -> Signed {
        let mut body = self.body.clone();
        body["metadata"]["chain"] = json!(link);
        signed(Kind::Operator, body, self.facets.clone(), key, now)
    }
}

/// Says how far each chain of one kind was pruned, so that the rest still verifies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub chains: Vec<ChainHead>,
    pub kind: Kind,
    pub pruned_before: UnixSeconds,
}

impl Checkpoint {
    pub fn sign(&self, key: &SecretKey, now: UnixSeconds) -> Signed {
        let body = json!({CHECKPOINT: self, "receipt_kind": CHECKPOINT});
        signed(self.kind, body, Vec::new(), key, now)
    }

    /// The checkpoint in a signed text, which it does not verify.
    pub fn read(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Statement {
            checkpoint: Checkpoint,
        }
        let statement: Statement = serde_json::from_str(text).ok()?;
        Some(statement.checkpoint)
    }
}

fn signed(
    kind: Kind,
    mut body: Value,
    facets: Vec<String>,
    key: &SecretKey,
    now: UnixSeconds,
) -> Signed {
    let signer = key.public();
    body["kernel_key"] = json!(signer);
    body["timestamp"] = json!(now);
    let text = canonical(&body);
    let id = ReceiptId::from(sha256(&text));
    body["id"] = json!(id);
    body["signature"] = key.sign(&signed_text(id.as_str(), &text)).into();
    Signed {
        kind,
        id,
        timestamp: now,
        signer,
        chain_number: body["metadata"]["chain"]["number"].as_u64(),
        facets,
        text: canonical(&body),
    }
}
