//! A JSON object whose members stay as the bytes that were sent.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeOwned, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub type Json = Box<RawValue>;

/// `serde_json` cannot hold a raw object that starts with this key, as any may after sorting or a `take`.
pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// The objects read this way are MCP's own, such as `params` and `_meta`, never a tool's arguments.
const MAX_MEMBERS: usize = 4096;

/// Members keep their order, and repeats are kept so that they can be refused.
#[derive(Clone, Debug, Default)]
pub struct Object(Vec<(String, Json)>);

#[derive(Debug, thiserror::Error)]
#[error("the key `{0}` is repeated, or given in another letter case")]
pub struct AmbiguousKey(&'static str);

impl Object {
    /// `None` when the value is not an object.
    pub fn from_json(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    /// Refuses members that another parser could take for one of `keys`.
    pub fn refuse_ambiguous(&self, keys: &[&'static str]) -> Result<(), AmbiguousKey> {
        for key in keys {
            let mut alike = self.0.iter().filter(|(name, _)| same_letters(name, key));
            if alike.next().is_some_and(|(name, _)| name != key) || alike.next().is_some() {
                return Err(AmbiguousKey(key));
            }
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&RawValue> {
        let member = self.0.iter().find(|(name, _)| name == key);
        member.map(|(_, value)| &**value)
    }

    /// `None` when the member is absent or is not a `T`.
    pub fn parsed<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.get(key)?.get()).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.parsed(key)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        self.parsed(key)
    }

    /// Whether `key` is there with a value other than null.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.get() != "null")
    }

    /// Removes `key` in every spelling, and returns the first value.
    pub fn take(&mut self, key: &str) -> Option<Json> {
        let removed = self.0.extract_if(.., |(name, _)| same_letters(name, key));
        removed.map(|(_, value)| value).reduce(|first, _| first)
    }

    /// Leaves `value` as the only member that could be read as `key`, in the old one's place.
    pub fn set(&mut self, key: &str, value: Json) {
        let place = self.0.iter().position(|(name, _)| same_letters(name, key));
        self.take(key);
        let place = place.unwrap_or(self.0.len());
        self.0.insert(place, (key.to_owned(), value));
    }

    /// Changes the object under `key`, which is made if it is absent and left out if it ends empty.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let mut inner = self.object(key).unwrap_or_default();
        change(&mut inner);
        match inner.0.is_empty() {
            true => drop(self.take(key)),
            false => self.set(key, inner.to_json()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_members(self) -> Vec<(String, Json)> {
        self.0
    }

    pub fn to_json(&self) -> Json {
        json(self)
    }

    /// This object followed by further members, whose keys it must not have.
    pub fn to_json_with(&self, more: &[(&str, Option<&RawValue>)]) -> Json {
        struct Joined<'a>(&'a Object, &'a [(&'a str, Option<&'a RawValue>)]);
        impl Serialize for Joined<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let own = self.0.0.iter().map(|(key, value)| (key.as_str(), &**value));
                let more = (self.1.iter()).filter_map(|(key, value)| Some((*key, (*value)?)));
                serializer.collect_map(own.chain(more))
            }
        }
        json(&Joined(self, more))
    }
}

impl From<Vec<(String, Json)>> for Object {
    fn from(members: Vec<(String, Json)>) -> Self {
        Self(members)
    }
}

/// For the edge's own types, whose keys are all text.
pub fn json(value: &impl Serialize) -> Json {
    serde_json::value::to_raw_value(value).expect("a value with text keys serializes")
}

/// Equal for two keys that a decoder which ignores case takes for one. It folds both ways, because
/// Go's also reads `ſ` as `s` and `K` as `k`.
pub fn folded_key(key: &str) -> Cow<'_, str> {
    match key
        .bytes()
        .any(|byte| !byte.is_ascii() || byte.is_ascii_uppercase())
    {
        true => key.to_uppercase().to_lowercase().into(),
        false => key.into(),
    }
}

fn same_letters(name: &str, key: &str) -> bool {
    name.eq_ignore_ascii_case(key) || !name.is_ascii() && folded_key(name) == folded_key(key)
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object, A::Error> {
                let mut members = Vec::new();
                while let Some((name, value)) = map.next_entry()? {
                    if name == RESERVED_KEY {
                        return Err(A::Error::custom("a key is reserved"));
                    }
                    if members.len() == MAX_MEMBERS {
                        return Err(A::Error::custom("an object has too many members"));
                    }
                    members.push((name, value));
                }
                Ok(Object(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}
