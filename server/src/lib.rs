//! The reference server. Its interface is the `chio` command; `docs/architecture.md` is the map.

mod app;
mod cli;
mod http;
mod log;
mod monitor;

pub use cli::run;
