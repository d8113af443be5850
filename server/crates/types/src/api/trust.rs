//! Authority, budgets, revocations and blocks, as the admin routes show them.

use serde::{Deserialize, Serialize};

use super::Label;
use crate::clock::UnixSeconds;
use crate::ids::{CapabilityId, Principal};
use crate::keys::PublicKey;

/// The keys of a plane's reply that this server does not know, and passes on.
pub type Rest = serde_json::Map<String, serde_json::Value>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    #[serde(default)]
    pub applies_to_future_sessions_only: bool,
    pub backend: Option<Label>,
    pub configured: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub materialized: Option<bool>,
    pub public_key: Option<PublicKey>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotated_at: Option<UnixSeconds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trusted_public_keys: Option<Vec<PublicKey>>,
}

/// The call log stores it too.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub capability_id: CapabilityId,
    pub grant_index: u64,
    pub invocation_count: u64,
    pub updated_at: UnixSeconds,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    pub capability_id: CapabilityId,
    pub revoked_at: UnixSeconds,
}

#[derive(Serialize, Deserialize)]
pub struct RevokeRequest {
    pub capability_id: CapabilityId,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetList {
    pub backend: String,
    pub capability_id: Option<CapabilityId>,
    pub configured: bool,
    pub count: usize,
    pub usages: Vec<Usage>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevocationList {
    pub backend: String,
    pub capability_id: Option<CapabilityId>,
    pub configured: bool,
    pub count: usize,
    pub revocations: Vec<Revocation>,
    pub revoked: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revoked {
    pub capability_id: CapabilityId,
    pub newly_revoked: bool,
    pub revoked: bool,
    /// Whatever else a plane said.
    #[serde(flatten)]
    pub rest: Rest,
}

#[derive(Serialize, Deserialize)]
pub struct PrincipalBody {
    pub principal: Principal,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub blocked_at: UnixSeconds,
    pub principal: Principal,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Blocked {
    pub newly_blocked: bool,
    pub newly_revoked_count: usize,
    pub principal: Principal,
}

/// An edge's reply to a block.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BlockReply {
    /// The principal's sessions on this edge. A plane's reply has no such count.
    pub active_sessions: Option<usize>,
    #[serde(flatten)]
    pub blocked: Blocked,
}

#[derive(Serialize, Deserialize)]
pub struct PrincipalsQuery {
    /// A whole principal, or the name that it ends with.
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct KnownPrincipals {
    pub principals: Vec<KnownPrincipal>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownPrincipal {
    /// On this edge.
    pub active_sessions: usize,
    pub blocked: bool,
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
    /// Whether another page follows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub more: bool,
}

/// The last row of the page before.
#[derive(Default, Serialize, Deserialize)]
pub struct BlocksQuery {
    pub after: Option<Principal>,
    pub at: Option<UnixSeconds>,
}
