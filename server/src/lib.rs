//! The reference server. Its interface is the `chio` command; `docs/architecture.md` is the map.

mod auth;

mod clock;

mod ids;

mod keys;

mod policy;

mod scope;

mod secret;

mod receipt;

mod store;

mod trust;
