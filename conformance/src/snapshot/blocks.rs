//! Blocks that many bodies repeat. Each stands once, in `snapshots/blocks/`, and a body refers to it:
//!
//! ```json
//! "reconnect": "[see blocks/reconnect]",
//! "ownership": {"...": "[see blocks/ownership]", "requestStreamActive": true}
//! ```

use std::collections::BTreeMap;

use serde_json::{Map, Value};

pub(super) const FOLDER: &str = "blocks/";
/// The key of the reference, in an object that has exceptions.
const THE_REST: &str = "...";
const NAMES: [&str; 6] = [
    "authContext",
    "controlPlane",
    "federation",
    "oauth",
    "ownership",
    "reconnect",
];

/// Each block by the key that it stands under.
#[derive(Default)]
pub struct Blocks(BTreeMap<String, Map<String, Value>>);

impl Blocks {
    /// Takes each block that `body` holds.
    pub(crate) fn learn(&mut self, body: &Value) {
        for (key, value) in body.as_object().into_iter().flatten() {
            match value {
                Value::Object(block) if NAMES.contains(&key.as_str()) => {
                    self.0.insert(key.clone(), block.clone());
                }
                _ => self.learn(value),
            }
        }
    }

    pub(super) fn read(&mut self, name: &str, text: &str) {
        if let Ok(block) = serde_json::from_str(text) {
            self.0.insert(name.to_owned(), block);
        }
    }

    /// The text of each block's file, by its path.
    pub fn files(&self) -> BTreeMap<String, String> {
        let file = |(name, block): (&String, &Map<_, _>)| {
            let block = Value::Object(block.clone());
            (format!("{FOLDER}{name}"), format!("{block:#}"))
        };
        self.0.iter().map(file).collect()
    }

    /// An object that lacks a key of its block, or shares no value with it, stays written out.
    pub(super) fn fold(&self, body: &mut Value) {
        self.each_place(body, &|reference, block, value| {
            let Value::Object(object) = value else { return };
            let is_usual = |key: &String, value: &Value| block.get(key) == Some(value);
            if block.keys().all(|key| object.contains_key(key))
                && object.iter().any(|(key, value)| is_usual(key, value))
            {
                object.retain(|key, value| !is_usual(key, value));
                if object.is_empty() {
                    *value = reference.into();
                } else {
                    object.insert(THE_REST.to_owned(), reference.into());
                }
            }
        });
    }

    pub(super) fn expand(&self, body: &mut Value) {
        self.each_place(body, &|reference, block, value| {
            if *value == reference || value[THE_REST] == reference {
                let mut whole = block.clone();
                whole.extend(value.as_object().cloned().unwrap_or_default());
                whole.remove(THE_REST);
                *value = whole.into();
            }
        });
    }

    /// Calls `act` with the reference, the block and the value, wherever a key names a block.
    fn each_place(&self, value: &mut Value, act: &impl Fn(&str, &Map<String, Value>, &mut Value)) {
        match value {
            Value::Array(rows) => rows.iter_mut().for_each(|row| self.each_place(row, act)),
            Value::Object(object) => {
                for (key, inner) in object {
                    match self.0.get(key) {
                        Some(block) => act(&format!("[see {FOLDER}{key}]"), block, inner),
                        None => self.each_place(inner, act),
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// `ownership` as it is written where `usual` is its block. Expanding must restore it.
    fn folded(usual: &Value, ownership: Value) -> Value {
        let mut blocks = Blocks::default();
        blocks.learn(&json!({"session": {"ownership": usual}}));
        let whole = json!({"rows": [{"ownership": ownership}]});
        let mut body = whole.clone();
        blocks.fold(&mut body);
        let written = body["rows"][0]["ownership"].clone();
        blocks.expand(&mut body);
        assert_eq!(body, whole);
        written
    }

    #[test]
    fn only_the_exceptions_are_written() {
        let usual = json!({"a": 1, "b": 2});
        assert_eq!(folded(&usual, usual.clone()), "[see blocks/ownership]");
        assert_eq!(
            folded(&usual, json!({"a": 1, "b": null, "c": 3})),
            json!({"...": "[see blocks/ownership]", "b": null, "c": 3})
        );
        for unlike in [json!({"a": 1}), json!({"a": 2, "b": 1}), json!(null)] {
            assert_eq!(folded(&usual, unlike.clone()), unlike);
        }
    }

    #[test]
    fn a_change_to_a_block_changes_no_body() {
        assert_eq!(
            folded(&json!({"a": 1, "b": 2}), json!({"a": 1, "b": 9})),
            folded(&json!({"c": 3, "b": 2}), json!({"c": 3, "b": 9}))
        );
    }
}
