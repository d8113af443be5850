//! A condition on a call, in CEL. The `cel` crate parses and runs it. What is here makes it fail
//! closed on a caller's JSON, and bounds its cost.

mod compile;
mod cost;
mod evaluate;
mod failure;
mod number;
mod operators;
mod values;

pub use evaluate::{Expression, Variables};
pub use failure::Failure;
