//! How an evaluation fails.

use cel::ExecutionError;

use super::cost;

/// Why an expression is neither true nor false. None of these quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it needs the key `{0}`, which is missing")]
    MissingKey(String),
    #[error("it needs a key that is missing")]
    MissingOtherKey,
    #[error("a value has another type than it expects{0}")]
    OtherType(String),
    #[error("a key that it reads is repeated")]
    RepeatedKey,
    #[error("a key that it reads is there in another letter case")]
    OtherCase,
    #[error("it goes over the limit of {} steps", cost::LIMIT)]
    TooCostly,
    #[error("it gives neither true nor false")]
    NotACondition,
    #[error("{0}")]
    Told(String),
    #[error("it fails on these arguments")]
    Other,
}

pub(super) const TOLD: &str = "@told";

/// An error whose message the caller is shown. Those of the library quote values.
pub(super) fn told(message: &str) -> ExecutionError {
    ExecutionError::function_error(TOLD, message)
}
