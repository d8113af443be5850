//! Readers for the formats in an edge's replies, written apart from the reference server's own.

pub mod prometheus;
pub mod receipt;
