//! Small types that every other module may use.

pub(crate) mod backlog;
pub(crate) mod clock;
pub(crate) mod guard;
pub(crate) mod http_client;
pub(crate) mod ids;
pub(crate) mod keys;
pub(crate) mod masking;
pub(crate) mod offload;
pub(crate) mod own_secrets;
pub(crate) mod protocol;
pub(crate) mod quota;
pub(crate) mod sandbox;
pub(crate) mod scope;
pub(crate) mod secret;
pub(crate) mod secret_names;
pub(crate) mod state;
