//! The control plane's protocol, as the edge and the plane both speak it.
//! An edge passes these bodies on, so each keeps the keys that it does not know in `rest`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::trust;
pub use super::trust::Rest;
use crate::chains::Kind;
use crate::clock::UnixSeconds;
use crate::ids::{CapabilityId, Principal, ReceiptId};
use crate::keys::PublicKey;
use crate::scope::Scope;

pub const AUTHORITY: &str = "/v1/authority";
pub const ISSUE: &str = "/v1/capabilities/issue";
pub const LINEAGE: &str = "/v1/lineage";
pub const BUDGETS: &str = "/v1/budgets";
pub const INCREMENT: &str = "/v1/budgets/increment";
pub const REVOCATIONS: &str = "/v1/revocations";
// Under `ext` are additions that other planes lack.
pub const HOLDINGS: &str = "/v1/ext/holdings";
pub const BLOCKS: &str = "/v1/ext/blocks";
pub const UNBLOCK: &str = "/v1/ext/unblock";
pub const CHAINS: &str = "/v1/ext/chains";
pub const ACTIVITY: &str = "/v1/ext/activity";
pub const PRUNE: &str = "/v1/ext/prune";
pub const BACKUP: &str = "/v1/ext/backup";
pub const STANDING: &str = "/v1/ext/standing";
pub const WITNESS: &str = "/v1/ext/witness";
pub const CALLERS: &str = "/v1/ext/callers";
pub const REFUND: &str = "/v1/ext/refund";
pub const POLICIES: &str = "/v1/ext/policies";
pub const TOOLS: &str = "/v1/ext/tools";
pub const UNACCEPTED_TOOLS: &str = "/v1/ext/tools/unaccepted";
pub const ACCEPT_TOOLS: &str = "/v1/ext/tools/accept";
/// Names the store that the edge knows. A plane with another one answers 412.
pub const STORE_HEADER: &str = "chio-store";
// Each of these takes a `Batch`, and gives a `BatchReply`.
pub const CHARGES: &str = "/v1/ext/charges";
pub const RECEIPTS: &str = "/v1/ext/receipts";
pub const MAX_BATCH: usize = 256;

/// Where one receipt is posted.
pub fn accept_path(kind: Kind) -> String {
    match kind {
        Kind::Tool | Kind::Child => format!("/v1/receipts/{}", kind.plural()),
        Kind::Read | Kind::Operator => page_path(kind),
    }
}

pub fn page_path(kind: Kind) -> String {
    format!("{RECEIPTS}/{}", kind.plural())
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    applies_to_future_sessions_only: bool,
    backend: Option<String>,
    pub configured: bool,
    generation: Option<u64>,
    pub public_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotated: Option<bool>,
    rotated_at: Option<UnixSeconds>,
    #[serde(default)]
    pub trusted_public_keys: Vec<String>,
    #[serde(flatten)]
    rest: Rest,
}

impl From<trust::Authority> for Authority {
    fn from(local: trust::Authority) -> Self {
        let trusted = local.trusted_public_keys.into_iter().flatten();
        Self {
            applies_to_future_sessions_only: local.applies_to_future_sessions_only,
            backend: local.backend.map(String::from),
            configured: local.configured,
            generation: local.generation,
            public_key: local.public_key.map(String::from),
            rotated: None,
            rotated_at: local.rotated_at,
            trusted_public_keys: trusted.map(String::from).collect(),
            rest: Rest::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetList {
    backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    capability_id: Option<CapabilityId>,
    configured: bool,
    count: usize,
    usages: Vec<Usage>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    #[serde(flatten)]
    counted: trust::Usage,
    total_exposure_charged: u64,
    #[serde(default)]
    total_realized_spend: u64,
    #[serde(flatten)]
    rest: Rest,
}

impl From<trust::BudgetList> for BudgetList {
    fn from(list: trust::BudgetList) -> Self {
        // This server has no prices, so nothing is ever spent.
        let usage = |counted| Usage {
            counted,
            total_exposure_charged: 0,
            total_realized_spend: 0,
            rest: Rest::new(),
        };
        Self {
            backend: list.backend,
            capability_id: list.capability_id,
            configured: list.configured,
            count: list.count,
            usages: list.usages.into_iter().map(usage).collect(),
            rest: Rest::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevocationList {
    backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    capability_id: Option<CapabilityId>,
    configured: bool,
    count: usize,
    revocations: Vec<Revocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked: Option<bool>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Serialize, Deserialize)]
struct Revocation {
    #[serde(flatten)]
    known: trust::Revocation,
    #[serde(flatten)]
    rest: Rest,
}

impl From<trust::RevocationList> for RevocationList {
    fn from(list: trust::RevocationList) -> Self {
        let revocation = |known| Revocation {
            known,
            rest: Rest::new(),
        };
        Self {
            backend: list.backend,
            capability_id: list.capability_id,
            configured: list.configured,
            count: list.count,
            revocations: list.revocations.into_iter().map(revocation).collect(),
            revoked: list.revoked,
            rest: Rest::new(),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revoke {
    pub capability_id: CapabilityId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    pub subject_public_key: PublicKey,
    pub ttl_seconds: u64,
    pub scope: Scope,
}

/// The answer to `Issue`, and the request of `LINEAGE`. It stays raw, as its signature covers
/// keys that we may not know.
#[derive(Serialize, Deserialize)]
pub struct Issued<C = Box<RawValue>> {
    pub capability: C,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Increment {
    pub capability_id: CapabilityId,
    pub grant_index: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_invocations: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Enrol {
    pub principal: Principal,
    pub holdings: Vec<Holding>,
}

#[derive(Serialize, Deserialize)]
pub struct Enrolled {
    pub blocked: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub capability_id: CapabilityId,
    pub expires_at: UnixSeconds,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Charged {
    pub allowed: bool,
    pub capability_id: Option<CapabilityId>,
    pub grant_index: Option<u32>,
    /// Absent in a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocation_count: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptCapability {
    pub capability_id: CapabilityId,
    pub stored: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptReceipt {
    pub receipt_id: ReceiptId,
    pub stored: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Batch<Item> {
    pub items: Vec<Item>,
}

/// With an `edge`, each item's standing is checked too, and one that is cut off is not charged.
#[derive(Serialize, Deserialize)]
pub struct Charges {
    pub edge: Option<String>,
    pub items: Vec<HeldCharge>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeldCharge {
    #[serde(flatten)]
    pub charge: Increment,
    pub principal: Option<Principal>,
}

#[derive(Serialize, Deserialize)]
pub struct ChargesReply {
    /// For each item, whether it was charged.
    pub answers: Vec<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standings: Option<Standings>,
}

/// For each item: whether it is stored.
#[derive(Serialize, Deserialize)]
pub struct BatchReply {
    pub answers: Vec<bool>,
}

impl HeldCharge {
    pub fn holder(&self) -> Holder {
        Holder {
            capability_id: self.charge.capability_id.clone(),
            principal: self.principal.clone().unwrap_or_else(|| "".into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct StandingQuery {
    pub edge: String,
    pub items: Vec<Holder>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub capability_id: CapabilityId,
    pub principal: Principal,
}

#[derive(Serialize, Deserialize)]
pub struct Standings {
    pub answers: Vec<Standing>,
    pub stamp: Stamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub blocked: bool,
    pub revoked: bool,
}

impl Standing {
    pub fn is_cut_off(self) -> bool {
        self.blocked || self.revoked
    }
}

/// The store that replied, and how often it has seen this edge. From these an edge notices a restore.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stamp {
    pub store: String,
    pub era: String,
    pub sightings: u64,
}

/// What an edge remembers of the store.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    pub edge: String,
    pub era: String,
    pub sightings: u64,
}

/// Reads a sessionless caller's record, after replacing it if it is still of this `version`.
#[derive(Serialize, Deserialize)]
pub struct CallerQuery {
    pub caller: String,
    pub principal: Principal,
    pub replacement: Option<String>,
    pub version: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CallerRecord {
    /// A JSON list.
    pub capabilities: String,
    /// It is 0 where there is none.
    pub version: u64,
}
