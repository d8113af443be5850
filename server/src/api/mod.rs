//! The bodies and queries of the admin and plane routes, shared by the routes and their clients.
//! Fields are declared in key order, as they are sent.

pub(crate) mod approvals;
pub(crate) mod health;
pub(crate) mod plane;
pub(crate) mod query;
pub(crate) mod receipts;
pub(crate) mod sessions;
pub(crate) mod status;
pub(crate) mod trust;

/// A fixed text where a body is written, and any text where it is read.
pub(crate) type Word = std::borrow::Cow<'static, str>;
