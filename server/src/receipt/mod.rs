//! Receipts: what they say, how they are signed and how they are checked. Pure.

mod arguments;
mod canonical;
mod child;
mod statement;
#[cfg(test)]
mod tests;
mod tool;
mod verify;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

pub(crate) use arguments::{IsSecret, Redactor, without_secrets};
pub(crate) use canonical::{canonical, parse};
pub(crate) use child::{ChildDraft, ChildOutcome, ChildRequest, OperationKind};
pub(crate) use statement::{ActionOutcome, ChainHead, Checkpoint, OperatorAction, OperatorDraft};
pub(crate) use tool::{Approval, Call, CallKind, CallOutcome, CallRecord, GrantUse, ToolDraft};
pub(crate) use verify::{VerifyError, verify};

use crate::types::clock::UnixSeconds;
use crate::types::ids::ReceiptId;
use crate::types::keys::{PublicKey, SecretKey, in_hex};

/// Each kind is a chain of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Tool,
    Child,
    /// A read of a resource or a prompt.
    Read,
    /// An admin write.
    Operator,
}

/// A receipt's place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    /// From 1.
    pub number: u64,
    /// The id of the receipt before; null in the first.
    pub previous: Option<ReceiptId>,
}

/// What a list can be filtered by, the most selective first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Facet {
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
    pub(crate) const ALL: [Self; 4] = [Self::Tool, Self::Child, Self::Read, Self::Operator];

    /// The last part of its routes.
    pub(crate) fn plural(self) -> &'static str {
        ["tools", "children", "reads", "operators"][self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        ["tool", "child", "read", "operator"][self as usize]
    }

    pub(crate) fn facets(self) -> &'static [Facet] {
        use Facet::*;
        match self {
            Self::Tool | Self::Read => &[
                CapabilityId,
                SessionId,
                Principal,
                ToolName,
                Decision,
                ToolServer,
            ],
            Self::Child => &[
                RequestId,
                ParentRequestId,
                SessionId,
                Principal,
                TerminalState,
                OperationKind,
            ],
            Self::Operator => &[Principal, TerminalState, OperationKind],
        }
    }
}

/// A receipt that lacks only its time, its place and its signature.
#[expect(clippy::large_enum_variant, reason = "almost every draft is a call's")]
pub(crate) enum Draft {
    Call(ToolDraft),
    Child(ChildDraft),
    Operator(OperatorDraft),
}

/// A receipt that lacks only its signature. The next one needs just its id, so signing can wait.
pub(crate) struct Linked {
    /// Its text has an empty `signature`.
    receipt: Signed,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Signed {
    pub kind: Kind,
    pub id: ReceiptId,
    pub timestamp: UnixSeconds,
    pub signer: PublicKey,
    /// Its place in its signer's chain, if it has one.
    pub chain_number: Option<u64>,
    /// The values of `kind.facets()`.
    pub facets: Vec<String>,
    /// The whole receipt, as canonical JSON.
    pub text: String,
}

impl Draft {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Call(draft) => draft.kind(),
            Self::Child(_) => Kind::Child,
            Self::Operator(_) => Kind::Operator,
        }
    }

    /// The only part that can be large.
    pub(crate) fn argument_bytes(&self) -> usize {
        match self {
            Self::Call(draft) => draft.argument_bytes(),
            Self::Child(_) | Self::Operator(_) => 0,
        }
    }

    /// What the receipt says instead, once the result that it attests to was withheld.
    pub(crate) fn withheld(self, reason: &str) -> Self {
        match self {
            Self::Call(draft) => Self::Call(draft.withheld(reason)),
            Self::Child(draft) => Self::Child(draft.withheld(reason)),
            Self::Operator(_) => self,
        }
    }

    pub(crate) fn link(&self, signer: PublicKey, link: &Link, now: UnixSeconds) -> Linked {
        match self {
            Self::Call(draft) => draft.link(signer, link, now),
            Self::Child(draft) => draft.link(signer, link, now),
            Self::Operator(draft) => draft.link(signer, link, now),
        }
    }
}

impl Linked {
    pub(crate) fn id(&self) -> &ReceiptId {
        &self.receipt.id
    }

    pub(crate) fn sign(mut self, key: &SecretKey) -> Signed {
        const EMPTY: &str = r#","signature":"""#;
        // The keys that sort after it hold no object of a client's, and a string escapes its quotes.
        let at = self
            .receipt
            .text
            .rfind(EMPTY)
            .expect("a linked receipt has an empty signature");
        self.receipt
            .text
            .insert_str(at + EMPTY.len() - 1, &key.sign(&self.message));
        self.receipt
    }
}

/// What the signature of all but a child receipt covers, given the canonical form of its body.
fn signed_text(id: &str, body: &str) -> String {
    format!(r#"{{"body":{body},"id":"{id}"}}"#)
}

/// How a result was hashed, when not in its canonical form.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum HashedAs {
    RawBytes,
}

/// The hash of a result: of its canonical form, or of its own bytes if it has none.
pub(crate) struct Content {
    hash: String,
    hashed_as: Option<HashedAs>,
}

impl Content {
    pub(crate) fn of(result: &RawValue) -> Self {
        Self::between("", result, "")
    }

    fn between(before: &str, result: &RawValue, after: &str) -> Self {
        let canonical = canonical::canonical_text(result.get());
        let text = canonical.as_deref().unwrap_or(result.get());
        let hash = Sha256::new_with_prefix(before)
            .chain_update(text)
            .chain_update(after);
        Self {
            hash: in_hex(&hash.finalize()),
            hashed_as: canonical.is_err().then_some(HashedAs::RawBytes),
        }
    }
}
