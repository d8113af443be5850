//! The reference server. Its interface is the `chio` command; `docs/architecture.md` is the map.

mod admin;
mod admin_cli;
mod auth;
mod backlog;
mod child;
mod cli;
mod clock;
mod config;
mod edge;
#[cfg(fuzzing)]
pub mod fuzzing;
mod ids;
mod jsonrpc;
mod keys;
mod listener;
mod mcp;
mod metrics;
mod plane;
mod policy;
mod policy_check;
mod protocol;
mod receipt;
mod receipts_verify;
mod scope;
mod secret;
mod session;
mod signals;
mod store;
mod terminal;
mod trust;

pub use cli::run;
