//! Receipts: what they say, how they are signed and how they are checked. Pure.

mod arguments;
mod canonical;
mod child;
mod content;
mod draft;
mod members;
mod search;
mod signed;
mod statement;
mod summary;
#[cfg(test)]
mod tests;
mod tool;
mod verify;

pub use arguments::{IsSecret, Redactor, without_secrets};
pub use canonical::{canonical, parse};
pub use child::{ChildDraft, ChildOutcome, ChildRequest, OperationKind};
pub use content::Content;
pub use draft::Draft;
pub use search::{Found, TextSearch};
pub use signed::{Link, Signed};
pub use statement::{ActionOutcome, Checkpoint, OperatorAction, OperatorDraft};
pub use summary::summary;
pub use tool::{
    Approval, Call, CallKind, CallOutcome, CallRecord, GrantUse, Source, ToolDraft, Trial,
};
pub use verify::{Claims, VerifyError, verify};

pub use chio_types::chains::{ChainHead, Facet, Kind};
