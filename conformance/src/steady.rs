//! Words a failure so that it reads the same in every run, and differently once it has changed.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::text::{one_line, shorten};

const LONGEST_VALUE: usize = 160;

/// Without ids, times and ports.
pub(crate) fn text(text: &str) -> String {
    static UNSTEADY: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
        [
            (r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z?", "[time]"),
            (
                r"(?i-u)(?:[a-z]+-)*[0-9a-f][0-9a-f-]{15,}|\[(?:session|capability):[0-9]+\]",
                "[id]",
            ),
            (r"(?-u)\b[0-9]{10,13}\b", "[time]"),
            (r"(?-u)\b[0-9.]+m?s\b", "[duration]"),
            (r"127\.0\.0\.1:[0-9]{5}", "127.0.0.1:[port]"),
            (r"(Sessions|capabilities)/[0-9]+", "$1/*"),
        ]
        .map(|(pattern, placeholder)| {
            let pattern = Regex::new(pattern).expect("the pattern is valid");
            (pattern, placeholder)
        })
    });
    let replace = |text: String, (pattern, placeholder): &(Regex, &str)| {
        pattern.replace_all(&text, *placeholder).into_owned()
    };
    UNSTEADY.iter().fold(one_line(text), replace)
}

/// Likewise, and short. A digest stands for all that is cut.
pub(crate) fn value(value: &str) -> String {
    let steady = match serde_json::from_str::<Value>(value) {
        Ok(json) if json.is_array() || json.is_object() => in_steady_order(&json),
        _ => text(value),
    };
    if steady.len() <= LONGEST_VALUE {
        return steady;
    }
    let digest = hex::encode(&Sha256::digest(&steady)[..4]);
    format!("{} #{digest}", shorten(&steady, LONGEST_VALUE))
}

/// Rows that hold a random id may be sorted by it, and so come in another order each time.
fn in_steady_order(value: &Value) -> String {
    match value {
        Value::Array(rows) => {
            let mut rows: Vec<_> = rows.iter().map(in_steady_order).collect();
            if rows.iter().all(|row| row.contains("[id]")) {
                rows.sort();
            }
            format!("[{}]", rows.join(","))
        }
        Value::Object(object) => {
            let member =
                |(key, value): (&String, _)| format!("{:?}:{}", text(key), in_steady_order(value));
            format!(
                "{{{}}}",
                Vec::from_iter(object.iter().map(member)).join(",")
            )
        }
        other => text(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_differs_from_run_to_run_is_left_out() {
        assert_eq!(
            text(
                "cap-01a2aed5-8300-70c1-967d-a02f656520e2 at 1798219630322 on 127.0.0.1:43405 after 10s"
            ),
            "[id] at [time] on 127.0.0.1:[port] after [duration]"
        );
        let telling = "GET /admin/budgets?limit=201: 404 \"unknown MCP session\" 900001";
        assert_eq!(text(telling), telling);
    }

    #[test]
    fn rows_may_change_places_and_ids_but_not_their_values() {
        let rows = |flags: &[bool]| {
            let row = |flag| json!([hex::encode(rand::random::<[u8; 16]>()), flag]);
            value(&Value::from_iter(flags.iter().map(row)).to_string())
        };
        assert_eq!(rows(&[true, false]), rows(&[false, true]));
        assert_ne!(rows(&[true, false]), rows(&[false, false]));
        // The difference lies past the cut.
        assert_ne!(rows(&[false; 99]), rows(&[false; 100]));
        assert_eq!(rows(&[false; 99]), rows(&[false; 99]));
    }
}
