//! The hash of a result, which a receipt keeps in place of the result.

use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::canonical::canonical_text;
use chio_types::keys::in_hex;

/// How a result was hashed, when not in its canonical form.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HashedAs {
    RawBytes,
}

/// The hash of a result: of its canonical form, or of its own bytes if it has none.
#[derive(Clone)]
pub struct Content {
    pub(crate) hash: String,
    pub(crate) hashed_as: Option<HashedAs>,
}

impl Content {
    pub fn of(result: &RawValue) -> Self {
        Self::between("", result, "")
    }

    pub(crate) fn between(before: &str, result: &RawValue, after: &str) -> Self {
        let canonical = canonical_text(result.get());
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
