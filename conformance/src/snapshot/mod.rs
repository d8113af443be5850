//! The golden replies: the embedded insta files, normalising a body, and comparing two.

mod blocks;
mod compare;
pub(crate) mod files;
mod normalise;
#[cfg(test)]
mod recorded;
mod table;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use blocks::Blocks;
pub(crate) use compare::differences;
pub(crate) use normalise::{ANY, Normaliser};

/// The path and the text of each file of the standard, which `snapshots/reference/` is no part of.
pub(crate) static EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/snapshots.rs"));

/// Each snapshot whole, by `section/scenario__name`.
static STORED: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let snapshots = files::read(EMBEDDED).into_iter();
    snapshots.map(|(path, it)| (path, json!(it))).collect()
});

/// One pinned reply. The first four fields tell a reviewer where it comes from; a server is held
/// to the rest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The ids that demand what it pins.
    pub requirements: String,
    /// The ids that its scenario checks.
    pub illustrates: String,
    pub launch: String,
    pub request: String,
    pub status: Value,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

/// A [`Snapshot`], with every block written out.
pub(crate) fn stored(scenario: &str, name: &str) -> Option<&'static Value> {
    STORED.get(&format!("{scenario}__{name}"))
}

/// Every stored snapshot, as its scenario and its name.
pub(crate) fn names() -> impl Iterator<Item = (&'static str, &'static str)> {
    STORED
        .keys()
        .map(|path| path.split_once("__").unwrap_or((path, "")))
}

/// Changes when, and only when, a snapshot's name or content does.
pub(crate) fn digest() -> String {
    hex::encode(Sha256::digest(json!(*STORED).to_string()))
}
