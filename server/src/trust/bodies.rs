//! The admin bodies that trust composes itself. Fields are declared in key order, as they are sent.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::authority::AuthorityStatus;
use crate::receipt::Kind;
use crate::store::{Block, Head, Numbered, Revocation, Usage};
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal};
use crate::types::keys::PublicKey;

/// A finished answer: local rows, or the plane's own body.
pub type Body = Box<RawValue>;

pub(super) fn body(value: &impl Serialize) -> Body {
    to_raw_value(value).expect("a body is plain data")
}

/// Two of the objects of `/admin/health`.
#[derive(Clone)]
pub struct TrustHealth {
    pub control_plane: ControlPlaneHealth,
    pub stores: StoresHealth,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneHealth {
    pub control_token_configured: bool,
    pub control_url: Option<String>,
    pub proxied: bool,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoresHealth {
    pub authority_db_configured: bool,
    pub authority_seed_configured: bool,
    pub budgets_configured: bool,
    pub receipts_configured: bool,
    pub revocations_configured: bool,
    pub session_tombstones_configured: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AuthorityBody {
    applies_to_future_sessions_only: bool,
    backend: Option<&'static str>,
    configured: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    generation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    materialized: Option<bool>,
    public_key: Option<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rotated_at: Option<UnixSeconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trusted_public_keys: Option<Vec<PublicKey>>,
}

impl From<AuthorityStatus> for AuthorityBody {
    fn from(status: AuthorityStatus) -> Self {
        let (keys, configured) = (status.trusted_keys(), status.backend().is_some());
        Self {
            applies_to_future_sessions_only: true,
            backend: status.backend(),
            configured,
            generation: status.generation().map(|newest| newest.number),
            materialized: matches!(status, AuthorityStatus::SeedFile(None)).then_some(false),
            public_key: keys.last().copied(),
            rotated: None,
            rotated_at: status.generation().map(|newest| newest.rotated_at),
            trusted_public_keys: configured.then_some(keys),
        }
    }
}

#[derive(Serialize)]
pub(super) struct ReceiptList<'a, Filters> {
    pub backend: &'static str,
    pub configured: bool,
    pub count: usize,
    pub filters: &'a Filters,
    pub kind: Kind,
    pub receipts: Vec<Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetList {
    pub backend: &'static str,
    pub capability_id: Option<CapabilityId>,
    pub configured: bool,
    pub count: usize,
    pub usages: Vec<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RevocationList {
    pub backend: &'static str,
    pub capability_id: Option<CapabilityId>,
    pub configured: bool,
    pub count: usize,
    pub revocations: Vec<Revocation>,
    pub revoked: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revoked {
    capability_id: CapabilityId,
    newly_revoked: bool,
    revoked: bool,
    /// Whatever else a plane said.
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Revoked {
    pub(super) fn new(capability_id: CapabilityId, newly_revoked: bool) -> Self {
        Self {
            capability_id,
            newly_revoked,
            revoked: true,
            rest: Map::new(),
        }
    }

    pub fn newly_revoked(&self) -> bool {
        self.newly_revoked
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReceiptPage {
    pub receipts: Vec<Numbered>,
}

/// What a verifier pins. A plane has no signer: its edges sign, and nothing is chained.
#[derive(Serialize, Deserialize)]
pub struct Chains {
    pub children: Option<Head>,
    pub signer: Option<PublicKey>,
    pub tools: Option<Head>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocked {
    pub newly_blocked: bool,
    pub newly_revoked_count: usize,
    pub principal: Principal,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unblocked {
    pub principal: Principal,
    pub was_blocked: bool,
}

#[derive(Serialize, Deserialize)]
pub struct BlockList {
    pub blocks: Vec<Block>,
}
