//! The signed record: a call is written down before it goes out, and gets its receipt before its
//! reply does. Receipts stay in the receipt file, or go through an outbox to a control plane.

mod actions;
mod archive;
mod calls;
mod changes;
mod edge;
mod forwarder;
mod history;
mod open;
mod plane;
mod policy_texts;
mod recorder;
mod scan;
mod upkeep;

pub use calls::{CallEnd, CallRow};
pub use edge::Audit;
pub use history::{History, Loaded};
pub use open::{Stores, open};
pub use plane::PlaneStores;
pub use policy_texts::PolicyTexts;
