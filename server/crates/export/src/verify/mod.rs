//! Checking an export offline, a line at a time.

mod chain;
mod flaw;
mod line;
mod pins;
mod verifier;

pub use flaw::Flaw;
pub use line::CheckedLine;
pub use pins::{Origin, Pins, PinsError};
pub use verifier::{Expected, Verifier};
