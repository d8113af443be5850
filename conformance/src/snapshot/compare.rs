//! Compares two JSON values by structure.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Difference {
    pub pointer: String,
    /// `None` where the key is missing.
    pub old: Option<Value>,
    pub new: Option<Value>,
}

impl Difference {
    /// A new key, which a client that does not know it will ignore.
    pub(crate) fn is_addition(&self) -> bool {
        self.old.is_none()
    }
}

/// Arrays of different lengths are one difference: a further element is never a mere addition.
pub(crate) fn differences(old: &Value, new: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(String::new(), Some(old), Some(new), &mut found);
    found
}

fn walk(pointer: String, old: Option<&Value>, new: Option<&Value>, found: &mut Vec<Difference>) {
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let escaped = key.replace('~', "~0").replace('/', "~1");
                walk(
                    format!("{pointer}/{escaped}"),
                    old.get(key),
                    new.get(key),
                    found,
                );
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                walk(format!("{pointer}/{index}"), Some(old), Some(new), found);
            }
        }
        _ if old == new => {}
        _ => found.push(Difference {
            pointer,
            old: old.cloned(),
            new: new.cloned(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(old: Value, new: Value) -> Vec<(String, bool)> {
        let differences = differences(&old, &new).into_iter();
        differences
            .map(|each| (each.pointer.clone(), each.is_addition()))
            .collect()
    }

    #[test]
    fn a_new_key_is_an_addition_at_any_depth() {
        let found = found(json!({"a": [{}]}), json!({"a": [{"b/c": null}]}));
        assert_eq!(found, [("/a/0/b~1c".to_owned(), true)]);
    }

    #[test]
    fn null_absent_another_type_and_another_length_all_differ() {
        for new in [
            json!({}),
            json!({"a": null}),
            json!({"a": "[1]"}),
            json!({"a": [1, 1]}),
        ] {
            assert_eq!(found(json!({"a": [1]}), new), [("/a".to_owned(), false)]);
        }
        assert_eq!(
            found(json!({"a": null}), json!({})),
            [("/a".to_owned(), false)]
        );
    }
}
