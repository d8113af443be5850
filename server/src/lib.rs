//! The reference server. Its interface is the `chio` command; `docs/architecture.md` is the map.

mod api;
mod app;
mod approvals;
mod audit;
mod auth;
mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
mod gateway;
mod http;
mod jsonrpc;
mod log;
mod metrics;
mod monitor;
mod policy;
mod receipt;
mod servers_file;
mod session;
mod store;
mod trust;
mod types;
mod upstream;

pub use cli::run;
