//! The snapshots come from the reference server, so this holds them against another
//! implementation: replies that Chio 0.1.2 gave, through the same normaliser and comparison.

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::{Normaliser, differences, stored};

#[derive(Deserialize)]
struct Recorded {
    snapshot: String,
    status: u16,
    body: Value,
    /// The only part of the body that was recorded.
    #[serde(default)]
    part: String,
    /// Where the recording had other inputs than the scenario has.
    #[serde(default)]
    other_inputs: Vec<String>,
}

#[test]
fn the_snapshots_accept_what_chio_0_1_2_answered() {
    let recordings = include_str!("../../../fixtures/chio-0.1.2/replies.json");
    let numbers = Regex::new(r"\[(key|subject|session|capability):[0-9]+\]").unwrap();
    let unnumbered = |value: &Value| -> Value {
        serde_json::from_str(&numbers.replace_all(&value.to_string(), "[$1]")).unwrap()
    };
    let mut mismatches = Vec::new();
    for recorded in serde_json::from_str::<Vec<Recorded>>(recordings).unwrap() {
        let mut normaliser = Normaliser::for_mcp_token("edge-token");
        normaliser.alias("demo", "conformance");
        normaliser.alias("demo-server", "conformance");
        let (scenario, name) = recorded.snapshot.split_once("__").unwrap();
        let snapshot = stored(scenario, name).unwrap();
        assert_eq!(snapshot["status"], recorded.status, "{}", recorded.snapshot);

        let [expected, actual] = [&snapshot["body"], &normaliser.normalise(recorded.body)]
            .map(unnumbered)
            .map(first_rows);
        for difference in differences(&expected, &actual) {
            let explained = recorded
                .other_inputs
                .iter()
                .any(|input| difference.pointer.starts_with(input));
            if difference.pointer.starts_with(&recorded.part) && !explained {
                mismatches.push(format!("{}: {difference:?}", recorded.snapshot));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

/// The recordings had other numbers of sessions and capabilities, so one row stands for each list.
fn first_rows(value: Value) -> Value {
    match value {
        Value::Array(rows) if rows.first().is_some_and(Value::is_object) => {
            rows.into_iter().take(1).map(first_rows).collect()
        }
        Value::Object(object) => object
            .into_iter()
            .map(|(key, value)| (key, first_rows(value)))
            .collect(),
        other => other,
    }
}
