//! `/admin/ext/approvals`.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::clock::UnixSeconds;
use crate::ids::{ApprovalId, Principal, ServerName};

/// How the reason begins, in the receipt of a call that an operator denied.
pub const DENIED: &str = "an operator denied the call";

/// Oldest first.
#[derive(Serialize, Deserialize)]
pub struct ApprovalList {
    pub approvals: Vec<HeldCall>,
    /// Those whose approval waits for their client's retry. A denial takes it back.
    #[serde(default)]
    pub approved: Vec<HeldCall>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldCall {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    /// The operators who alone may decide it, if its access rule names any.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub approvers: BTreeSet<String>,
    /// The bytes that the child will get. An operator who may not decide it sees them without their secrets.
    pub arguments: Arc<RawValue>,
    /// An approval then lets its client's retry run.
    #[serde(default)]
    pub client_gone: bool,
    /// The caller's, if its provider has verified it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    pub expires_at: UnixSeconds,
    pub held_at: UnixSeconds,
    pub id: ApprovalId,
    pub principal: Principal,
    /// Why the policy holds it.
    #[serde(default)]
    pub reason: String,
    /// Why its `approvers` keep this operator from deciding it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub server: ServerName,
    pub tool: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DecisionBody {
    pub reason: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Decided {
    pub approved: bool,
    pub by: String,
    pub id: ApprovalId,
}
