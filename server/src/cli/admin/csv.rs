//! Receipts as rows for a spreadsheet. They cannot be verified in this form.

use serde_json::Value;
use serde_json::value::RawValue;

use super::moment::readable;
use crate::cli::terminal::printable;
use chio_receipt::Kind;
use chio_types::api::approvals::DENIED;
use chio_types::clock::UnixSeconds;

/// The most that Excel keeps in a cell, in UTF-16 units.
const MAX_CELL_UNITS: usize = 32_767;
const CUT_MARK: &str = "… [cut: the JSON export has all of it]";
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// A heading, and where a receipt has its value.
fn columns(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::Tool | Kind::Read => &[
            ("principal", "/metadata/principal"),
            ("session", "/metadata/session_id"),
            ("server", "/tool_server"),
            ("tool", "/tool_name"),
            ("decision", "/decision/verdict"),
            ("is_error", "/metadata/is_error"),
            ("guard", "/decision/guard"),
            ("reason", "/decision/reason"),
            ("approved_by", "/metadata/approval/by"),
            ("arguments", "/action/parameters"),
            ("id", "/id"),
            ("denied_by", "/metadata/approval/by"),
            ("trial", "/metadata/trial/verdict"),
            ("trial_reason", "/metadata/trial/reason"),
            ("address", "/metadata/address"),
            ("client", "/metadata/client"),
            ("trace_id", "/metadata/trace_id"),
        ],
        Kind::Child => &[
            ("principal", "/metadata/principal"),
            ("session", "/session_id"),
            ("operation", "/operation_kind"),
            ("state", "/terminal_state/state"),
            ("message", "/metadata/message"),
            ("parent", "/parent_request_id"),
            ("id", "/id"),
        ],
        Kind::Operator => &[
            ("operator", "/operator/name"),
            ("role", "/operator/role"),
            ("operation", "/operation"),
            ("state", "/outcome/state"),
            ("reason", "/outcome/reason"),
            ("parameters", "/action/parameters"),
            ("id", "/id"),
        ],
    }
}

/// With a byte order mark, without which Excel does not read UTF-8.
pub(crate) fn headings(kind: Kind) -> Vec<u8> {
    let headings = ["\u{feff}number", "time"]
        .into_iter()
        .chain(columns(kind).iter().map(|(heading, _)| *heading));
    format!("{}\r\n", Vec::from_iter(headings).join(",")).into_bytes()
}

pub(crate) fn row(kind: Kind, number: u64, receipt: &RawValue) -> Vec<u8> {
    let receipt: Value = serde_json::from_str(receipt.get()).unwrap_or_default();
    let time = readable(UnixSeconds(receipt["timestamp"].as_u64().unwrap_or(0)));
    // The receipt has one field for who decided. An approved call can still be denied by a later check, so the
    // reason, not the verdict, tells which column it belongs in.
    let reason = receipt["decision"]["reason"].as_str().unwrap_or_default();
    let left_empty = if reason.starts_with(DENIED) {
        "approved_by"
    } else {
        "denied_by"
    };
    let cells = columns(kind).iter().map(|(heading, pointer)| {
        match receipt.pointer(pointer).filter(|_| *heading != left_empty) {
            None => String::new(),
            Some(Value::String(text)) => cell(text),
            Some(other) => cell(&other.to_string()),
        }
    });
    let cells = [number.to_string(), time].into_iter().chain(cells);
    let quoted = cells.map(|cell| format!("\"{}\"", cell.replace('"', "\"\"")));
    format!("{}\r\n", Vec::from_iter(quoted).join(",")).into_bytes()
}

/// A spreadsheet that splits at `;` makes a cell of each piece. `printable` leaves no tab or line break.
fn cell(text: &str) -> String {
    fitted(Vec::from_iter(printable(text).split(';').map(inert)).join(";"))
}

/// A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first. It may
/// drop spaces and quotes before it looks.
fn inert(piece: &str) -> String {
    let bare = piece.trim_start_matches(|it: char| it.is_whitespace() || it == '"');
    match bare.starts_with(FORMULA_SIGNS) {
        true => format!("'{piece}"),
        false => piece.to_owned(),
    }
}

fn fitted(text: String) -> String {
    let units = |text: &str| text.encode_utf16().count();
    if units(&text) <= MAX_CELL_UNITS {
        return text;
    }
    let mut used = units(CUT_MARK);
    let kept = text.chars().take_while(|letter| {
        used += letter.len_utf16();
        used <= MAX_CELL_UNITS
    });
    String::from_iter(kept) + CUT_MARK
}

#[cfg(test)]
mod tests {
    use super::{CUT_MARK, cell};

    #[test]
    fn no_piece_begins_like_a_formula() {
        assert_eq!(cell("=a;b; +c;\"@d\t=e"), "'=a;b;' +c;'\"@d\\u0009=e");
    }

    #[test]
    fn a_cell_is_cut_by_its_length_in_a_spreadsheet() {
        let full = "a".repeat(32_767);
        assert_eq!(cell(&full), full);
        for unit in ["aa", "😀", ";=", "\n"] {
            let cut = cell(&unit.repeat(16_384));
            assert!((32_766..=32_767).contains(&cut.encode_utf16().count()));
            assert!(cut.ends_with(CUT_MARK));
        }
    }
}
