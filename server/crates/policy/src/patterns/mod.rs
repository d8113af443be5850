//! The kinds of pattern that a policy holds. Each is checked as it is read, so that a mistake
//! is reported at its own line.

mod globs;
mod hosts;
mod names;

pub(crate) use chio_syntax::list::{Effect, List, MAX_REGEXES};
pub(crate) use chio_syntax::regexes::{BuiltIn, Pattern, Regexes};
pub(crate) use globs::{Globs, PathPatterns, Placement};
pub(crate) use hosts::{HostPatterns, Hosts, unmapped};
pub(crate) use names::{Name, Names, Prefix, ToolGlob, check_glob_count};

/// Whether a policy may hold this value.
pub(crate) fn is_valid<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> bool {
    serde_json::from_value::<T>(value).is_ok()
}
