//! Edits of a JSON body. In a pointer, `*` stands for every element or value.

use serde_json::Value;

pub(crate) trait Edit {
    /// Visits what the pointer finds, which may be nothing.
    fn each(&mut self, pointer: &str, visit: impl FnMut(&mut Value));

    /// Sets a key, or adds it, wherever its parent exists.
    fn set(&mut self, pointer: &str, value: impl Into<Value>) {
        let ((parent, key), value) = (split(pointer), value.into());
        self.each(parent, |object| {
            if let Some(object) = object.as_object_mut() {
                object.insert(key.to_owned(), value.clone());
            }
        });
    }

    /// Changes `old` to `new`, and leaves any other value.
    fn swap(&mut self, pointer: &str, old: impl Into<Value>, new: impl Into<Value>) {
        let (old, new) = (old.into(), new.into());
        self.each(pointer, |value| {
            if *value == old {
                *value = new.clone();
            }
        });
    }

    fn remove(&mut self, pointer: &str) {
        let (parent, key) = split(pointer);
        self.each(parent, |object| {
            object.as_object_mut().and_then(|object| object.remove(key));
        });
    }

    fn rename(&mut self, pointer: &str, new_key: &str) {
        let (parent, key) = split(pointer);
        self.each(parent, |object| {
            if let Some(value) = object.as_object_mut().and_then(|object| object.remove(key)) {
                object[new_key] = value;
            }
        });
    }

    fn number(&mut self, pointer: &str, change: impl Fn(i64) -> i64) {
        self.each(pointer, |value| {
            if let Some(number) = value.as_i64() {
                *value = change(number).into();
            }
        });
    }

    fn string(&mut self, pointer: &str, change: impl Fn(&str) -> String) {
        self.each(pointer, |value| {
            if let Some(text) = value.as_str() {
                *value = change(text).into();
            }
        });
    }

    fn list(&mut self, pointer: &str, mut change: impl FnMut(&mut Vec<Value>)) {
        self.each(pointer, |value| {
            if let Some(list) = value.as_array_mut() {
                change(list);
            }
        });
    }
}

impl Edit for Value {
    fn each(&mut self, pointer: &str, mut visit: impl FnMut(&mut Value)) {
        let steps: Vec<_> = pointer.split('/').skip(1).collect();
        walk(self, &steps, &mut visit);
    }
}

fn walk(value: &mut Value, steps: &[&str], visit: &mut dyn FnMut(&mut Value)) {
    let Some((step, rest)) = steps.split_first() else {
        return visit(value);
    };
    let found: Vec<_> = match (value, *step) {
        (Value::Array(list), "*") => list.iter_mut().collect(),
        (Value::Object(object), "*") => object.values_mut().collect(),
        (value, step) => Vec::from_iter(value.pointer_mut(&format!("/{step}"))),
    };
    found.into_iter().for_each(|each| walk(each, rest, visit));
}

fn split(pointer: &str) -> (&str, &str) {
    pointer.rsplit_once('/').expect("a pointer starts with /")
}

/// The elements of an array, and none of anything else.
pub(crate) fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text, and none of anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
