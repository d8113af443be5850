//! What all lists of patterns share: their limits, and their effect.

use serde::Deserialize;

pub const MAX_REGEXES: usize = 64;
pub const MAX_GLOBS: usize = 1024;
/// The most memory that one compiled list may take.
pub const MAX_COMPILED_BYTES: usize = 32 << 20;

/// A list of at most `MAX` entries.
#[derive(Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> TryFrom<Vec<T>> for List<T, MAX> {
    type Error = String;

    fn try_from(entries: Vec<T>) -> Result<Self, String> {
        if entries.len() > MAX {
            return Err(format!("the list may hold at most {MAX} entries"));
        }
        Ok(Self(entries))
    }
}

/// What a match does. An ambiguous pattern is read widely if it refuses, else narrowly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Refuses,
    Permits,
}
