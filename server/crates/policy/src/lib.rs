//! Policy files become grants and guards.
//!
//! `native` and `hushspec` read the two formats. `action` works out what a call would do, `guards`
//! checks that, and `decide` gives the verdict. Nothing here resolves a host name or writes
//! anything. A check reads the disk only to follow symbolic links, to recognise a backup, and to see
//! whether a file already quotes the mask of a secret.

mod action;
mod arguments;
mod blobs;
mod budget;
mod built_in;
mod coverage;
mod decide;
mod diff;
mod guards;
mod hushspec;
mod layer;
mod location;
mod mask;
mod native;
mod output_schema;
mod patterns;
mod policy;
mod reader;
mod replaced;
mod rules;
mod shapes;
mod spellings;
mod suggest;
#[cfg(test)]
mod tests;
mod trial;
mod unknown_caller;
mod unknown_folders;
mod verdict;
mod vocabulary;

pub use chio_syntax::source::{PolicyError, Source};
pub use chio_syntax::typos::check_plain_typing;
pub use chio_types::scope::Target;
pub use coverage::Obstacle;
pub use decide::has_a_secrets_shape;
pub use guards::{MeteredCall, Protected, VelocityMeter};
pub use hushspec::PolicyOptions;
pub use location::Folders;
pub use mask::secrets_in_log;
pub use output_schema::admit_masks;
pub use policy::{ChangedLists, Policy, Surroundings};
pub use reader::PolicyReader;
pub use replaced::{NeedsValue, Replaced};
pub use rules::Kernel;
pub use suggest::{Passage, TooManyTools, Usage};
pub use trial::TrialMeter;
pub use unknown_folders::{UnknownFolders, is_about_own_files};
pub use verdict::{Denial, Verdict};
