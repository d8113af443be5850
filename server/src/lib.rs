//! The reference server. Its interface is the `chio` command; `docs/architecture.md` is the map.

mod api;
mod app;
#[allow(dead_code, unused_imports)]
mod audit;
mod auth;
mod cli;
#[cfg(fuzzing)]
pub mod fuzzing;
mod http;
mod jsonrpc;
mod metrics;
mod policy;
#[allow(dead_code, unused_imports)]
mod receipt;
#[allow(dead_code)]
mod servers_file;
mod session;
mod store;
mod trust;
mod types;
mod upstream;

pub use cli::run;
