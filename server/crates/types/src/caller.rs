//! What a policy can read of a caller, and a receipt keeps for a replay.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Its fields are signed, so they are declared in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallerFacts {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
    /// As in `${caller.name}`.
    pub name: String,
    /// A receipt has it beside the others, as `metadata.principal`.
    #[serde(skip)]
    pub principal: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub roles: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub scopes: BTreeSet<String>,
}
