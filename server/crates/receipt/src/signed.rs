//! A receipt in its chain, and its signature.

use serde::{Deserialize, Serialize};

use chio_types::chains::{ChainHead, Kind};
use chio_types::clock::UnixSeconds;
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

/// A receipt's place in its chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// From 1.
    pub number: u64,
    /// The id of the receipt before; null in the first.
    pub previous: Option<ReceiptId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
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

impl Signed {
    /// The head of its chain, once it is added.
    pub fn head(&self) -> Option<ChainHead> {
        Some(ChainHead {
            id: self.id.clone(),
            number: self.chain_number?,
            signer: self.signer,
        })
    }
}

/// What the signature of all but a child receipt covers, given the canonical form of its body.
pub(crate) fn signed_text(id: &str, body: &str) -> String {
    format!(r#"{{"body":{body},"id":"{id}"}}"#)
}
