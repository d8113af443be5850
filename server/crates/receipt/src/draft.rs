//! A receipt of any kind, before it has its place in a chain.

use super::{ChildDraft, Kind, Link, OperatorDraft, Signed, ToolDraft};
use chio_types::chains::ChainHead;
use chio_types::clock::UnixSeconds;
use chio_types::keys::SecretKey;

/// A receipt that lacks only its time, its place and its signature.
#[expect(clippy::large_enum_variant, reason = "almost every draft is a call's")]
#[derive(Clone)]
pub enum Draft {
    Call(ToolDraft),
    Child(ChildDraft),
    Operator(OperatorDraft),
}

impl Draft {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Call(draft) => draft.kind(),
            Self::Child(_) => Kind::Child,
            Self::Operator(_) => Kind::Operator,
        }
    }

    /// The size of the arguments, the only part of a receipt that can be large.
    pub fn argument_bytes(&self) -> usize {
        match self {
            Self::Call(draft) => draft.argument_bytes(),
            Self::Child(_) | Self::Operator(_) => 0,
        }
    }

    /// What the receipt says instead, once the result that it attests to was withheld.
    pub fn withheld(self, reason: &str) -> Self {
        match self {
            Self::Call(draft) => Self::Call(draft.withheld(reason)),
            Self::Child(draft) => Self::Child(draft.withheld(reason)),
            Self::Operator(_) => self,
        }
    }

    /// Signs it now, as the receipt that follows `last`.
    pub fn sign_after(&self, last: Option<&ChainHead>, key: &SecretKey) -> Signed {
        let link = Link {
            number: last.map_or(1, |it| it.number + 1),
            previous: last.map(|it| it.id.clone()),
        };
        self.sign(key, &link, UnixSeconds::now())
    }

    pub fn sign(&self, key: &SecretKey, link: &Link, now: UnixSeconds) -> Signed {
        match self {
            Self::Call(draft) => draft.sign(key, link, now),
            Self::Child(draft) => draft.sign(key, link, now),
            Self::Operator(draft) => draft.sign(key, link, now),
        }
    }
}
