//! The bodies and queries of the admin and plane routes, shared by the routes and their clients.
//! Fields are declared in key order, as they are sent.

pub mod approvals;
pub mod plane;
pub mod query;
pub mod receipts;
pub mod status;
pub mod trust;
