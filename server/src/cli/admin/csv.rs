//! Receipts as rows for a spreadsheet. They cannot be verified in this form.

use serde_json::Value;
use serde_json::value::RawValue;

use super::moment::readable;
use crate::cli::terminal::printable;
use chio_receipt::Kind;
use chio_types::api::approvals::DENIED;
use chio_types::clock::UnixSeconds;

/// The most that Excel keeps in a cell, in UTF-16 units. One that splits at `;` reads a whole row as a cell.
const MAX_ROW_UNITS: usize = 32_767;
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
    (line(cells.collect()) + "\r\n").into_bytes()
}

/// The short cells stay whole, and the long ones share the room that is left.
fn line(mut cells: Vec<String>) -> String {
    // Each cell has two quotes and a comma.
    let mut room = MAX_ROW_UNITS - 3 * cells.len();
    let mut by_length = Vec::from_iter(&mut cells);
    by_length.sort_by_cached_key(|it| units(it));
    for (left, cell) in (1..=by_length.len()).rev().zip(by_length) {
        cut(cell, room / left);
        room -= units(cell);
    }
    let quoted = cells
        .iter()
        .map(|it| format!("\"{}\"", it.replace('"', "\"\"")));
    Vec::from_iter(quoted).join(",")
}

/// A spreadsheet that splits at `;` makes a cell of each piece. `printable` leaves no tab or line break.
fn cell(text: &str) -> String {
    Vec::from_iter(printable(text).split(';').map(inert)).join(";")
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

/// As it is written, with a quote doubled.
fn units_of(letter: char) -> usize {
    letter.len_utf16() + usize::from(letter == '"')
}

fn units(text: &str) -> usize {
    text.chars().map(units_of).sum()
}

fn cut(text: &mut String, most: usize) {
    if units(text) > most {
        let mut used = units(CUT_MARK);
        let kept = text.chars().take_while(|letter| {
            used += units_of(*letter);
            used <= most
        });
        *text = String::from_iter(kept) + CUT_MARK;
    }
}

#[cfg(test)]
mod tests {
    use super::{CUT_MARK, cell, line};

    #[test]
    fn no_piece_begins_like_a_formula() {
        assert_eq!(cell("=a;b; +c;\"@d\t=e"), "'=a;b;' +c;'\"@d\\u0009=e");
    }

    #[test]
    fn a_whole_row_fits_one_cell_of_a_spreadsheet() {
        for unit in ["aa", "😀", ";=", "\n", "\""] {
            let long = cell(&unit.repeat(16_384));
            let row = line(vec![long.clone(), "short".to_owned(), long]);
            assert!((32_760..=32_767).contains(&row.encode_utf16().count()));
            assert_eq!(row.matches(CUT_MARK).count(), 2);
            assert!(row.contains(",\"short\","));
        }
    }
}
