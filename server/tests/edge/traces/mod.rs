//! Traces, and what a receipt says of where its call came from.

mod collector;
mod settings;
mod sources;
mod spans;
