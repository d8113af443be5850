//! The MCP servers behind the edge.

pub mod child;
#[allow(dead_code)]
pub mod sandbox;
