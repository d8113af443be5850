//! A black-box conformance suite for the admin API of `chio mcp serve-http`.
//!
//! The interface is the `chio-conformance` command and its reports. This library exists so that
//! the project's own tests can run single scenarios, and promises nothing beyond [`main`].

mod baseline;
mod changes;
mod cli;
mod explore;
mod files;
mod formats;
#[cfg(fuzzing)]
pub mod fuzzing;
mod harness;
mod mock_child;
#[allow(dead_code)]
mod mode;
mod report;
mod requirements;
mod runner;
mod scenarios;
mod selection;
mod smoke;
mod snapshot;
#[doc(hidden)]
pub mod testing;
mod upgrade;

pub use cli::main;
