//! The text behind a receipt's `policy_hash`.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const HASH_DIGITS: usize = 64;

/// A policy's files in order, each followed by those that it extends.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyText {
    pub files: Vec<PolicyFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyFile {
    /// The file's bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hex: Option<String>,
    pub name: String,
    pub text: String,
}

impl PolicyFile {
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let decoded = self.hex.as_ref().and_then(|it| hex::decode(it).ok());
        decoded.map_or(self.text.as_bytes().into(), Cow::Owned)
    }
}

impl PolicyText {
    pub fn hash(&self) -> String {
        policy_hash(self.files.iter().map(PolicyFile::bytes))
    }
}

/// The SHA-256 of one file. Of several, it is that of their hashes, one a line: joining the texts
/// would hide where each file ends.
pub fn policy_hash(files: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
    let sha256 = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    match &Vec::from_iter(files.map(|it| sha256(it.as_ref())))[..] {
        [only] => only.clone(),
        several => sha256((several.join("\n") + "\n").as_bytes()),
    }
}

#[derive(Serialize, Deserialize)]
pub struct KeptPolicy {
    pub hash: String,
}

/// A policy's hash or its beginning, in lower case.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct HashPrefix(String);

#[derive(Debug, thiserror::Error)]
#[error("a policy's hash, or its beginning, is 1 to {HASH_DIGITS} hex digits")]
pub struct InvalidHash;

impl HashPrefix {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_whole(&self) -> bool {
        self.0.len() == HASH_DIGITS
    }
}

impl FromStr for HashPrefix {
    type Err = InvalidHash;

    fn from_str(text: &str) -> Result<Self, InvalidHash> {
        let is_hex = text.bytes().all(|it| it.is_ascii_hexdigit());
        match is_hex && (1..=HASH_DIGITS).contains(&text.len()) {
            true => Ok(Self(text.to_ascii_lowercase())),
            false => Err(InvalidHash),
        }
    }
}

impl TryFrom<String> for HashPrefix {
    type Error = InvalidHash;

    fn try_from(text: String) -> Result<Self, InvalidHash> {
        text.parse()
    }
}

/// Why a prefix names no one policy.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NoPolicy {
    #[error("no policy with this hash is on record")]
    Unknown,
    #[error("the hashes of several policies begin so; give more digits")]
    Ambiguous,
}
