//! The golden bodies: the embedded insta files, normalising a body, and comparing two.

mod compare;
mod normalise;
#[cfg(test)]
mod recorded;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) use compare::differences;
pub(crate) use normalise::{ANY, Normaliser};

static FOLDER: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/snapshots");

/// Each snapshot by its path, `section/scenario__name`, without the extension.
static STORED: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let files = FOLDER.dirs().flat_map(Dir::files);
    files
        .filter_map(|file| {
            let path = file.path().to_str()?.strip_suffix(".snap")?;
            let (_insta_header, json) = file.contents_utf8()?.split_once("\n---")?;
            Some((path.to_owned(), serde_json::from_str(json).ok()?))
        })
        .collect()
});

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
    hex::encode(Sha256::digest(serde_json::json!(*STORED).to_string()))
}
