//! Small types that every other module may use.

pub mod backlog;
pub mod clock;
pub mod guard;
pub mod http_client;
pub mod ids;
pub mod keys;
pub mod offload;
pub mod protocol;
pub mod quota;
pub mod sandbox;
pub mod scope;
pub mod secret;
pub mod state;
