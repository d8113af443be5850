//! Statements, their parameters and their rows, in a form that suits both engines.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use chio_receipt::Kind;
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CapabilityId, Principal, ReceiptId};
use chio_types::keys::PublicKey;

/// Well below the longest key that PostgreSQL can index.
const MAX_INDEXED_BYTES: usize = 600;
/// Kept low, because each number of rows is another statement to prepare.
pub(crate) const ROWS_PER_STATEMENT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Survives a power cut.
    Synced,
    /// Survives the death of the process.
    Lazy,
}

/// Transactions under one lock commit one at a time, whichever plane makes them.
#[derive(Clone, Copy)]
pub(crate) enum WriteLock {
    Setup = 1,
    Authority,
    Receipts,
    Index,
    Tools,
}

/// A statement with `?1`-style parameters.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sql {
    pub text: Cow<'static, str>,
    pub parameters: Vec<Cell>,
}

/// Builds an [`Sql`] from its text and its parameters.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::statement::Sql {
            text: $text.into(),
            parameters: vec![$($parameter.into()),*],
        }
    };
}
pub(crate) use sql;

impl Sql {
    /// Appends parameters.
    pub(crate) fn and(mut self, more: impl IntoIterator<Item = Cell>) -> Self {
        self.parameters.extend(more);
        self
    }
}

/// The call log stores it, so the order of its variants is part of the format.
#[derive(Serialize, Deserialize)]
pub(crate) enum Cell {
    Integer(i64),
    Text(String),
    /// For parameters only: an array in PostgreSQL, and a JSON array in SQLite.
    Integers(Vec<i64>),
}

macro_rules! cell_from {
    ($($value:ident: $type:ty => $cell:expr,)*) => {$(
        impl From<$type> for Cell {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cell_from! {
    number: i64 => Self::Integer(number),
    number: u32 => Self::Integer(number.into()),
    number: u64 => Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    time: UnixSeconds => time.0.into(),
    text: String => Self::Text(text),
    text: &str => Self::Text(text.to_owned()),
    id: &CapabilityId => id.as_str().into(),
    id: &ReceiptId => id.as_str().into(),
    principal: &Principal => principal.as_str().into(),
    key: PublicKey => key.to_string().into(),
    kind: Kind => kind.name().into(),
}

/// The columns of one row, taken from left to right.
pub(crate) struct Row(pub std::vec::IntoIter<Cell>);

impl Row {
    pub(crate) fn integer(&mut self) -> Option<i64> {
        match self.0.next()? {
            Cell::Integer(number) => Some(number),
            _ => None,
        }
    }

    pub(crate) fn number(&mut self) -> Option<u64> {
        self.integer()?.try_into().ok()
    }

    pub(crate) fn text(&mut self) -> Option<String> {
        match self.0.next()? {
            Cell::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn parsed<T: std::str::FromStr>(&mut self) -> Option<T> {
        self.text()?.parse().ok()
    }
}

/// `(?1, ?2), (?3, ?4)` and so on, for `VALUES`, beginning with the parameter `first`.
pub(crate) fn placeholders(first: usize, rows: usize, columns: usize) -> String {
    let row = |row| {
        let cells = (0..columns).map(|column| format!("?{}", first + row * columns + column));
        format!("({})", Vec::from_iter(cells).join(", "))
    };
    Vec::from_iter((0..rows).map(row)).join(", ")
}

/// Replaces text that an engine could not index by its hash. It suits only tests of equality.
pub(crate) fn indexable(text: &str) -> String {
    if text.len() > MAX_INDEXED_BYTES || text.contains('\0') || text.starts_with("sha256:") {
        return format!("sha256:{}", hex::encode(Sha256::digest(text)));
    }
    text.to_owned()
}
