//! Authority, capabilities, revocations, blocks and budgets, behind one interface.
//! Whether they are local or at a control plane is chosen once, in `open`.

pub mod audit;
mod authority;
mod backend;
mod capability;
mod config;
mod error;
mod local;
mod open;
mod remote;
mod tools;
mod trust;

pub use authority::AuthorityStatus;
pub use backend::{Backend, Charged, Rows, Served};
pub use capability::{Capability, CapabilityError};
pub use chio_store::Registration;
pub use config::{Configured, StoreConfig, StoreRules, TrustConfig};
pub use error::{Missing, OpenError, TrustError};
pub use tools::ToolRecords;
pub use trust::Trust;
