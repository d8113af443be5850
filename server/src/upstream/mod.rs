//! The MCP servers behind the edge.

pub mod child;
