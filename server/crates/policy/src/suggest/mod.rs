//! The least policy that allows a given set of requests.

mod paths;
mod text;
mod usage;

pub use usage::{Passage, TooManyTools, Usage};
