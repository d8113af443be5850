//! What a call would do: the paths, addresses, commands and changes in its arguments.

mod actions;
mod walk;

pub(crate) use actions::{Actions, MAX_MASKED_LINES, PathUse};
pub(crate) use walk::has_network_scheme;
