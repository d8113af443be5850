//! A black-box conformance suite for the admin API of `chio mcp serve-http`.
//!
//! The interface is the `chio-conformance` command and its reports. This library exists so that
//! the project's own tests can run single scenarios, and promises nothing beyond [`main`].

// These macros panic when nobody reads the stream any more.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod baseline;
mod changes;
mod cli;
mod contract;
mod explore;
mod explorer;
mod files;
mod formats;
#[cfg(fuzzing)]
pub mod fuzzing;
mod harness;
mod mock_child;
mod mode;
mod observed;
mod record;
mod report;
mod requirements;
mod runner;
mod scenarios;
mod selection;
mod shard;
mod smoke;
mod snapshot;
mod steady;
#[doc(hidden)]
pub mod testing;
mod text;
mod upgrade;

pub use cli::main;
