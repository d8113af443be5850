//! The bodies and queries of the admin and plane routes, shared by the routes and their clients.
//! Fields are declared in key order, as they are sent.

pub mod approvals;
pub mod health;
pub mod plane;
pub mod policies;
pub mod query;
pub mod receipts;
pub mod sessions;
pub mod status;
pub mod tools;
pub mod trust;

/// A constant where a body is written, and an owned string where it is read.
pub type Label = std::borrow::Cow<'static, str>;
