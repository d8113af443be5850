//! Numbered receipts, in a table for each kind. An edge's tables have no index to update, so a
//! call's commit writes few pages; `index` catches up in the background.

mod activity;
mod index;
mod plane;
mod prune;
mod select;
mod table;

pub use activity::ActivityCounter;
pub use select::Selection;
pub use table::ReceiptStore;
pub(crate) use table::{advance_head, insert_own, number_after_a_restore, signing_key};
