//! The one way of every request, for tools, resources and prompts alike. `call/pipeline.rs` reads as
//! that way from top to bottom. Nothing here knows HTTP, a process or a server's revision.

pub mod approvals;
mod call;
mod caller;
mod capabilities;
mod combined;
mod error;
mod from_server;
mod gateway;
mod hosting;
mod inbound;
mod intake;
mod known_tools;
mod listen;
mod lists;
mod member;
mod notifications;
mod open;
mod reply;
mod retries;
mod review;
mod server_requests;
pub mod session;
mod sessionless;
mod tools;
mod trace;
mod translate;

pub use caller::Caller;
pub use chio_types::request::Request;
pub use error::Rejection;
pub use gateway::{Gateway, Parts, Settings};
pub use reply::EventStream;
