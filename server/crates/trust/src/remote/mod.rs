//! The client side of a control plane.

mod backend;
mod batch;
mod client;
mod link;
mod policies;
mod receipts;
mod tools;
mod witness;

pub(crate) use backend::Remote;
pub(crate) use client::Client;
