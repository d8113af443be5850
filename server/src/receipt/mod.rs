//! Receipts: what they say, how they are signed and how they are checked. Pure.

mod canonical;
mod child;
#[cfg(test)]
pub mod tests;
mod tool;
mod verify;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use canonical::{canonical, parse};
pub use child::{ChildDraft, ChildOutcome, ChildRequest, OperationKind};
pub use tool::{Call, CallOutcome, CallRecord, GrantUse, ToolDraft};
pub use verify::{VerifyError, verify};

use crate::types::clock::UnixSeconds;
use crate::types::keys::SecretKey;

/// A reason is cut to this, since a client or a child can choose its text.
const MAX_REASON_BYTES: usize = 4096;

/// Each kind is a chain of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Tool,
    Child,
}

/// A receipt's place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// From 1.
    pub number: u64,
    /// The id of the receipt before; null in the first.
    pub previous: Option<String>,
}

/// What a list can be filtered by, the most selective first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Facet {
    RequestId,
    ParentRequestId,
    CapabilityId,
    SessionId,
    Principal,
    ToolName,
    Decision,
    TerminalState,
    OperationKind,
    ToolServer,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Tool, Self::Child];

    pub fn facets(self) -> [Facet; 6] {
        use Facet::*;
        match self {
            Self::Tool => [
                CapabilityId,
                SessionId,
                Principal,
                ToolName,
                Decision,
                ToolServer,
            ],
            Self::Child => [
                RequestId,
                ParentRequestId,
                SessionId,
                Principal,
                TerminalState,
                OperationKind,
            ],
        }
    }
}

/// A receipt that lacks only its time, its place and its signature.
#[derive(Clone)]
pub enum Draft {
    Tool(ToolDraft),
    Child(ChildDraft),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
    pub kind: Kind,
    pub id: String,
    pub timestamp: UnixSeconds,
    /// The values of `kind.facets()`.
    pub facets: [String; 6],
    /// The whole receipt, as canonical JSON.
    pub text: String,
}

impl Draft {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Tool(_) => Kind::Tool,
            Self::Child(_) => Kind::Child,
        }
    }

    pub fn sign(&self, key: &SecretKey, link: Option<&Link>, now: UnixSeconds) -> Signed {
        match self {
            Self::Tool(draft) => draft.sign(key, link, now),
            Self::Child(draft) => draft.sign(key, link, now),
        }
    }
}

/// How a result was hashed, when not in its canonical form.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum HashedAs {
    RawBytes,
}

/// The text to hash for a result: its canonical form, or its own bytes if it has none.
fn hashable(result: &RawValue) -> (String, Option<HashedAs>) {
    match parse(result) {
        Ok(value) => (canonical(&value), None),
        Err(_) => (result.get().to_owned(), Some(HashedAs::RawBytes)),
    }
}

fn bounded(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned()
}
