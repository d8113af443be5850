//! Small types that every other crate may use.

pub mod api;
pub mod backlog;
pub mod caller;
pub mod chains;
pub mod clock;
pub mod dates;
pub mod decimal;
pub mod guard;
pub mod http_client;
pub mod ids;
pub mod jsonrpc;
pub mod keyed_locks;
pub mod keys;
pub mod masking;
pub mod metrics;
pub mod offload;
pub mod own_secrets;
pub mod protocol;
pub mod quota;
pub mod request;
pub mod scope;
pub mod secret;
pub mod secret_names;
pub mod state;
pub mod tls;
pub mod tool_globs;
