//! The `chio-conformance` command, as its users run it.

mod action;
mod bad_days;
mod baselines;
mod cleanup;
mod diagnoses;
mod explore;
mod gate;
mod modes;
mod parts;
mod printed;
mod release;
mod reports;
mod smoke;
mod snapshots;
#[path = "../support/mod.rs"]
mod support;
mod usage;
mod workbench;
