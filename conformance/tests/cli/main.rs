//! The `chio-conformance` command, as its users run it.

mod baselines;
mod cleanup;
mod diagnoses;
mod release;
mod reports;
#[path = "../support/mod.rs"]
mod support;
mod usage;
mod workbench;
