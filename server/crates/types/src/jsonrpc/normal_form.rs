//! One spelling for the JSON of a call and of its retry.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::object::{Json, Object, json};

/// Each level is parsed once more, so longer JSON must come again byte for byte.
const MAX_BYTES: usize = 64 << 10;

/// Without regard to spaces, escapes and the order of keys. Numbers keep their digits.
pub fn normal_form(value: &RawValue) -> Cow<'_, str> {
    match value.get().len() <= MAX_BYTES {
        true => Box::<str>::from(respelled(value)).into_string().into(),
        false => value.get().into(),
    }
}

fn respelled(value: &RawValue) -> Json {
    if let Some(object) = Object::from_json(value) {
        let members = object.into_members().into_iter();
        let mut members = Vec::from_iter(members.map(|(key, value)| (key, respelled(&value))));
        members.sort_by(|one, other| one.0.cmp(&other.0));
        Object::from(members).to_json()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        json(&Vec::from_iter(items.into_iter().map(respelled)))
    } else {
        serde_json::from_str(value.get()).map_or_else(|_| value.to_owned(), |it: String| json(&it))
    }
}
