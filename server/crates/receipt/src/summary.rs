//! The parameters of an entry in the operators' chain, short enough for a row of a table.

use std::collections::BTreeMap;

use serde_json::Value;

/// More changes than this are only counted.
const MAX_NAMED: usize = 3;
const MAX_CHARACTERS: usize = 200;
const HASH_DIGITS: usize = 8;

pub fn summary(parameters: &Value) -> String {
    let mut text = match parameters["changes"].as_array() {
        Some(changes) if changes.iter().all(|it| it["change"].is_string()) => {
            let mut clauses = match changes.len() {
                0 => vec!["no change".to_owned()],
                1..=MAX_NAMED => changes.iter().map(named).collect(),
                _ => counted(changes),
            };
            let (part, parts) = (parameters.get("part"), &parameters["parts"]);
            let ended = parameters.get("ended_sessions");
            clauses.extend(ended.map(|it| format!("sessions ended: {it}")));
            clauses.extend(part.map(|it| format!("part {it} of {parts}")));
            clauses.join("; ")
        }
        _ => parameters.to_string(),
    };
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
        text.replace_range(end.., "…");
    }
    text
}

fn word<'a>(change: &'a Value, key: &str) -> &'a str {
    change[key].as_str().unwrap_or("…")
}

/// Such as `changed rule files, rule 1 (policy 62d91961 to a3ea9083)`.
fn named(change: &Value) -> String {
    let [verb, kind, name] = ["change", "kind", "name"].map(|it| word(change, it));
    if verb != "changed" {
        return format!("{verb} {kind} {name}");
    }
    let shown = ["old", "new"]
        .into_iter()
        .filter_map(|it| change[it].as_object());
    let replaced = change["replaced"].as_array().into_iter().flatten();
    let shown = shown.flat_map(|it| it.keys().map(String::as_str));
    let mut settings = Vec::from_iter(shown.chain(replaced.filter_map(Value::as_str)));
    settings.sort_unstable();
    settings.dedup();
    let hash = |side: &str| change[side]["policy"].as_str()?.get(..HASH_DIGITS);
    let settings = settings
        .into_iter()
        .map(|it| match (it, hash("old"), hash("new")) {
            ("policy", Some(old), Some(new)) => format!("policy {old} to {new}"),
            _ => it.to_owned(),
        });
    format!(
        "{verb} {kind} {name} ({})",
        Vec::from_iter(settings).join(", ")
    )
}

/// Such as `added 2 callers, 1 server`.
fn counted(changes: &[Value]) -> Vec<String> {
    let mut counts = BTreeMap::<_, BTreeMap<_, u64>>::new();
    for change in changes {
        let of_verb = counts.entry(word(change, "change")).or_default();
        *of_verb.entry(word(change, "kind")).or_default() += 1;
    }
    let clauses = counts.into_iter().map(|(verb, kinds)| {
        let kinds = kinds.into_iter();
        let kinds = kinds.map(|(kind, count)| {
            chio_types::text::counted(count, &kind.trim_end_matches('s').replace('_', " "))
        });
        format!("{verb} {}", Vec::from_iter(kinds).join(", "))
    });
    clauses.collect()
}
