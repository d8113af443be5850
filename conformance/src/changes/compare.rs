//! How one observed reply differs from another.

use serde_json::{Map, Value};

use crate::observed::{are_roughly_equal, is_a_masked_number};
use crate::record::MASKED;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Difference {
    /// Such as `body/receipts/*/id`, where `*` is any row.
    pub path: String,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum What {
    Added(Value),
    Removed(Value),
    /// The key's new name.
    Renamed(String),
    Replaced {
        old: Value,
        new: Value,
    },
    Reordered,
    Rows {
        old: usize,
        new: usize,
    },
    /// A request that was unknown is now served.
    NowServed,
}

impl Difference {
    /// The last key of its path, which stays the same wherever its object is embedded.
    pub(super) fn key(&self) -> &str {
        self.path.rsplit('/').find(|it| *it != "*").unwrap_or("")
    }

    /// Whether it is more than another value, or another order, of the same type.
    pub(super) fn changes_the_shape(&self) -> bool {
        match &self.what {
            What::Replaced { old, new } => type_of(old) != type_of(new) || self.path == "status",
            What::Reordered | What::Rows { .. } => false,
            What::Added(_) | What::Removed(_) | What::Renamed(_) | What::NowServed => true,
        }
    }

    /// Whether a reply that varies in this way explains `other`.
    pub(super) fn explains(&self, other: &Self) -> bool {
        let is_below = (other.path.strip_prefix(&self.path)).is_some_and(|it| it.starts_with('/'));
        match &self.what {
            _ if self.path == "status" => true,
            What::Reordered => other == self,
            // Other rows hold other values, but the same keys.
            What::Rows { .. } => {
                (is_below || other.path == self.path) && !other.changes_the_shape()
            }
            _ if self.changes_the_shape() => is_below || other.path == self.path,
            _ => other.path == self.path && !other.changes_the_shape(),
        }
    }

    pub(super) fn shows_a_secret(&self) -> bool {
        match &self.what {
            What::Added(new) => holds_a_secret(new),
            What::Replaced { old, new } => holds_a_secret(new) && !holds_a_secret(old),
            _ => false,
        }
    }
}

fn holds_a_secret(value: &Value) -> bool {
    value.to_string().contains(MASKED)
}

pub(super) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(text) if is_a_masked_number(text) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// What merely follows from another difference is left out, such as the body of another status.
pub(super) fn replies(old: &Value, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk("", old, new, &mut found);
    if holds_a_secret(new) && !holds_a_secret(old) && !found.iter().any(Difference::shows_a_secret)
    {
        found.push(Difference {
            path: "body".to_owned(),
            what: What::Added(MASKED.into()),
        });
    }
    let causes = found.clone();
    let has = |path: &str| causes.iter().any(|it| it.path == path);
    if is_newly_served(old, new) {
        found.retain(Difference::shows_a_secret);
        found.push(Difference {
            path: "status".to_owned(),
            what: What::NowServed,
        });
        return found;
    }
    found.retain(|it| {
        let is_content = ["body", "text", "metrics", "event"].contains(&it.path.as_str());
        let is_consequence = if has("status") {
            it.path != "status"
        } else if has("header/content-type/type") {
            is_content || (it.path.starts_with("header/") && it.path != "header/content-type/type")
        } else if it.path == "body/count" {
            causes.iter().any(|it| matches!(it.what, What::Rows { .. }))
        } else if let Some((family, _)) = it.path.split_once("/series/") {
            has(&format!("{family}/labels")) || has(&format!("{family}/type"))
        } else {
            false
        };
        !is_consequence || it.shows_a_secret()
    });
    found
}

fn is_newly_served(old: &Value, new: &Value) -> bool {
    const METHOD_NOT_FOUND: i32 = -32601;
    // A 404 with a text is about a session, and not about the route.
    let had_no_route = old["status"] == 405 || (old["status"] == 404 && old["text"] == "");
    let succeeds = new["status"].as_u64().is_some_and(|it| it < 300);
    (had_no_route && succeeds)
        || (old["body"]["error"]["code"] == METHOD_NOT_FOUND && new["body"]["result"].is_object())
}

fn walk(path: &str, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    match (old, new) {
        _ if old == new => {}
        (Value::String(old), Value::String(new)) if are_roughly_equal(old, new) => {}
        (Value::Object(old), Value::Object(new)) => objects(path, old, new, found),
        (Value::Array(old), Value::Array(new)) => lists(path, old, new, found),
        _ => found.push(Difference {
            path: path.to_owned(),
            what: What::Replaced {
                old: old.clone(),
                new: new.clone(),
            },
        }),
    }
}

fn objects(
    path: &str,
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    found: &mut Vec<Difference>,
) {
    let below = |key: &str| match path {
        "" => key.to_owned(),
        _ => format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")),
    };
    let mut added = Vec::from_iter(new.iter().filter(|(key, _)| !old.contains_key(*key)));
    for (key, value) in old {
        let path = below(key);
        if let Some(new) = new.get(key) {
            walk(&path, value, new, found);
            continue;
        }
        let likeness = |name: &str| similar::TextDiff::from_chars(key.as_str(), name).ratio();
        let twins = (added.iter().enumerate()).filter(|(_, (_, new))| *new == value);
        let twin = twins.max_by(|a, b| likeness(a.1.0).total_cmp(&likeness(b.1.0)));
        let what = match twin.map(|(position, _)| position) {
            Some(position) => What::Renamed(added.remove(position).0.clone()),
            None => What::Removed(value.clone()),
        };
        found.push(Difference { path, what });
    }
    found.extend(added.into_iter().map(|(key, value)| Difference {
        path: below(key),
        what: What::Added(value.clone()),
    }));
}

/// Pairs each row with the one most like it, so that a new order is not taken for new values.
fn lists(path: &str, old: &[Value], new: &[Value], found: &mut Vec<Difference>) {
    let difference = |what| Difference {
        path: path.to_owned(),
        what,
    };
    if old.len() != new.len() {
        let (old, new) = (old.len(), new.len());
        return found.push(difference(What::Rows { old, new }));
    }
    let rows = format!("{path}/*");
    let between = |old: &Value, new: &Value| {
        let mut found = Vec::new();
        walk(&rows, old, new, &mut found);
        found
    };
    let in_place = Vec::from_iter((old.iter().zip(new)).flat_map(|(old, new)| between(old, new)));
    let mut paired = Vec::new();
    if in_place.iter().any(|it| !it.changes_the_shape()) {
        let mut unpaired = Vec::from_iter(new);
        for row in old {
            let candidates = unpaired.iter().map(|new| between(row, new)).enumerate();
            if let Some((position, least)) = candidates.min_by_key(|(_, it)| it.len()) {
                unpaired.remove(position);
                paired.extend(least);
            }
        }
        if paired.len() < in_place.len() {
            found.push(difference(What::Reordered));
            return add_distinct(paired, found);
        }
    }
    add_distinct(in_place, found);
}

fn add_distinct(differences: Vec<Difference>, found: &mut Vec<Difference>) {
    for difference in differences {
        if !found.contains(&difference) {
            found.push(difference);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(old: Value, new: Value) -> Vec<(String, What)> {
        let differences = replies(&old, &new).into_iter();
        differences.map(|it| (it.path, it.what)).collect()
    }

    #[test]
    fn a_renamed_key_is_one_difference_for_all_rows() {
        let rows = |key: &str| json!({"body": [{key: 1, "n": 1}, {key: 2, "n": 2}]});
        assert_eq!(
            found(rows("a"), rows("b")),
            [("body/*/a".to_owned(), What::Renamed("b".to_owned()))]
        );
    }

    #[test]
    fn a_new_order_is_told_apart_from_a_new_key() {
        assert_eq!(
            found(
                json!({"body": [{"a": 1}, {"a": 2}]}),
                json!({"body": [{"a": 2, "b": 0}, {"a": 1, "b": 0}]})
            ),
            [
                ("body".to_owned(), What::Reordered),
                ("body/*/b".to_owned(), What::Added(json!(0)))
            ]
        );
    }

    #[test]
    fn a_timing_differs_only_by_its_unit() {
        let timing = |seconds| json!({"body": crate::observed::rough(seconds)});
        assert_eq!(found(timing(2e-6), timing(9e-5)), []);
        assert_eq!(found(timing(2e-6), timing(1e-3)).len(), 1);
        assert_eq!(found(timing(2e-3), timing(4e-6)).len(), 1);
    }

    #[test]
    fn another_status_hides_all_but_a_leak() {
        let old = json!({"status": 400, "text": "bad", "header": {"a": "b"}});
        let paths = |text: &str| {
            let found = found(old.clone(), json!({"status": 422, "text": text}));
            Vec::from_iter(found.into_iter().map(|(path, _)| path))
        };
        assert_eq!(paths("worse"), ["status"]);
        assert_eq!(paths(MASKED), ["status", "text"]);
    }

    #[test]
    fn only_an_unknown_route_can_be_newly_served() {
        let what = |text: &str| {
            let old = json!({"status": 404, "text": text});
            found(old, json!({"status": 200, "body": {}})).remove(0).1
        };
        assert_eq!(what(""), What::NowServed);
        assert!(matches!(what("unknown MCP session"), What::Replaced { .. }));
    }
}
