//! Lists and pages of receipts, the heads of their chains, pruning and backup.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::query::Limit;
use crate::chains::{ChainHead, Facet, Kind};
use crate::clock::UnixSeconds;
use crate::ids::ReceiptId;
use crate::keys::PublicKey;

/// The body of the two receipt lists.
#[derive(Serialize)]
pub struct ReceiptList<Filters> {
    pub backend: &'static str,
    pub configured: bool,
    pub count: usize,
    pub filters: Filters,
    pub kind: Kind,
    pub receipts: Vec<Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Newest,
    Oldest,
}

/// A page of any kind of receipt. Its keys are single words, and those of other kinds are ignored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    /// A whole principal, or the name of any number of them. For an operator's action, the operator's name.
    pub principal: Option<String>,
    /// An id, or its beginning.
    pub session: Option<String>,
    pub capability: Option<String>,
    pub tool: Option<String>,
    pub server: Option<String>,
    pub decision: Option<String>,
    pub parent: Option<String>,
    pub request: Option<String>,
    pub operation: Option<String>,
    pub state: Option<String>,
    /// The receipt with this id, whatever else is asked.
    pub id: Option<String>,
    /// At a forwarding edge: read the receipts that it still holds from before it joined its fleet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub local: bool,
    /// A text in any letter case: within the arguments, or the names, ids and reasons that lists show.
    pub search: Option<String>,
    /// Only the calls that a trial policy would have decided otherwise.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
    /// Both bounds on the time are inclusive.
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    /// Both bounds on the number are exclusive.
    pub after: u64,
    pub before: Option<u64>,
    pub order: Order,
    pub limit: Limit,
}

impl PageQuery {
    pub fn filters(&self) -> Vec<(Facet, String)> {
        super::query::given(&[
            (Facet::Principal, &self.principal),
            (Facet::SessionId, &self.session),
            (Facet::CapabilityId, &self.capability),
            (Facet::ToolName, &self.tool),
            (Facet::ToolServer, &self.server),
            (Facet::Decision, &self.decision),
            (Facet::ParentRequestId, &self.parent),
            (Facet::RequestId, &self.request),
            (Facet::OperationKind, &self.operation),
            (Facet::TerminalState, &self.state),
        ])
    }

    /// Moves on to what comes after `number`, in the query's order.
    pub fn go_past(&mut self, number: u64) {
        match self.order {
            Order::Newest => self.before = Some(number),
            Order::Oldest => self.after = number,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct ReceiptPage {
    /// In a page that goes oldest first and begins among pruned receipts. The rows follow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<NumberedReceipt>,
    /// The number at which a search stopped, with more left to scan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<u64>,
    pub receipts: Vec<NumberedReceipt>,
}

#[derive(Serialize, Deserialize)]
pub struct NumberedReceipt {
    pub number: u64,
    pub receipt: Box<RawValue>,
}

/// The newest receipt of a kind.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    /// The last receipt of each chain, where there can be several: at a plane, or after a restore.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edges: Vec<ChainHead>,
    /// Empty at a plane whose receipts were all pruned.
    pub id: ReceiptId,
    pub number: u64,
    /// Present if it differs from the `signer` of `Chains`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<PublicKey>,
}

/// The keys and last receipts that a verifier pins. A plane signs only its checkpoints.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Chains {
    /// The chains that a forwarding edge still holds from before it joined its fleet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_the_fleet: Option<Box<Chains>>,
    pub children: Option<Head>,
    /// Where a forwarding edge's receipts are, but for the kinds in `kept_here`.
    pub control_url: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_here: Vec<Kind>,
    pub operators: Option<Head>,
    pub reads: Option<Head>,
    pub signer: Option<PublicKey>,
    pub tools: Option<Head>,
}

impl Chains {
    pub fn head(&mut self, kind: Kind) -> &mut Option<Head> {
        match kind {
            Kind::Tool => &mut self.tools,
            Kind::Child => &mut self.children,
            Kind::Read => &mut self.reads,
            Kind::Operator => &mut self.operators,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Prune {
    pub before: UnixSeconds,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Pruned {
    /// Expired capabilities whose usage rows and revocations went.
    pub capabilities: u64,
    /// Whether it ran out of time, so that the request must be repeated.
    pub more: bool,
    pub receipts: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Backup {
    /// Absolute, and on the server's own host.
    pub folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct BackedUp {
    pub files: Vec<String>,
    pub folder: PathBuf,
}
