//! Readers for the formats in an edge's replies, written apart from the reference server's own.

pub(crate) mod media_type;
pub(crate) mod prometheus;
pub(crate) mod receipt;
