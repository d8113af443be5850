//! The kinds of pattern that a policy holds. Each is checked as it is read, so that a mistake
//! is reported at its own line.

mod globs;
mod hosts;
mod list;
mod names;
mod regexes;
mod typos;

pub(crate) use globs::{Globs, PathPatterns};
pub(crate) use hosts::{HostPatterns, Hosts, unmapped};
pub(crate) use list::{Effect, List, MAX_REGEXES};
pub(crate) use names::{Name, Names, Prefix, ToolGlob, check_glob_count};
pub(crate) use regexes::{BuiltIn, Pattern, Regexes};
pub use typos::check_plain_typing;
pub(crate) use typos::check_visible;
