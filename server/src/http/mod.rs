//! The listener and the routes. No other module knows axum.

pub mod admin;
mod bodies;
pub mod listener;
pub mod mcp;
pub mod plane;
pub mod probes;

pub use axum::Router;
