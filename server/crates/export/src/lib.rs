//! Files from `chio admin receipts export`: reading them, verifying them, and the cursor of a feed.

mod calls;
mod coverage;
mod cursor;
mod file;
mod leftovers;
mod parallel;
pub mod verify;

pub use calls::{Call, Outcome, for_each_call};
pub use coverage::{Conflict, Coverage};
pub use cursor::{Anchor, Cursor, CursorError, CursorFile, Place};
pub use file::{ExportError, ExportFile, MAX_LINE_BYTES};
pub use leftovers::{Leftovers, is_torn};
pub use parallel::for_each_line;
