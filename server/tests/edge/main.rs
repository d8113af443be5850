//! The real `chio` binary, driven from outside. One module a topic; one binary, to link once.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admin;
mod auth;
mod child;
mod crashes;
mod files;
mod fleet;
mod forwarding;
mod lifecycle;
mod limits;
mod operator;
mod outages;
mod plane;
mod policy;
mod policy_check;
mod postgres;
mod questions;
mod relay;
mod sandbox;
mod shared_child;
mod start;
mod stored_sample;
mod stores;
mod streams;
mod support;
mod syncs;
