//! The real `chio` binary, driven from outside. One module a topic; one binary, to link once.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admin;
mod auth;
mod child;
mod lifecycle;
mod limits;
mod policy;
mod policy_check;
mod questions;
mod relay;
mod shared_child;
mod start;
mod streams;
mod support;
