//! What a line proves by itself. That is nearly all the work, and can be done in any order.

use chio_receipt::{Claims, Kind, VerifyError};

pub struct CheckedLine {
    pub(super) claims: Result<Claims, serde_json::Error>,
    pub(super) kind: Result<Kind, VerifyError>,
}

impl CheckedLine {
    pub fn of(line: &str) -> Self {
        Self {
            claims: serde_json::from_str(line),
            kind: chio_receipt::verify(line).map(|it| it.kind),
        }
    }
}
