//! The real `chio` binary, driven from outside. One module a topic; one binary, to link once.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admin;
mod approvals;
mod architecture;
mod auth;
mod binding;
mod child;
mod clients;
mod crashes;
mod fairness;
mod files;
mod fleet;
mod forwarding;
mod lasting;
mod lifecycle;
mod limits;
mod monitoring;
mod operator;
mod outages;
mod plane;
mod policy;
mod policy_check;
mod postgres;
mod process;
mod questions;
mod relay;
mod sandbox;
mod servers;
mod sessionless;
mod shared_child;
mod start;
mod stored_sample;
mod stores;
mod streams;
mod support;
mod syncs;
