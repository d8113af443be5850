//! A call's JSON as the guards read it: one list of nodes and one buffer of text. A
//! `serde_json::Value` of many tiny objects takes 80 times the memory of its JSON.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use chio_syntax::visit_scalars;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    /// A number or a boolean.
    Scalar,
    Text,
    List,
    Object,
}

/// For a text, its place in the buffer. For a list or an object, the nodes inside it.
#[derive(Clone, Copy)]
struct Slot {
    kind: Kind,
    start: u32,
    end: u32,
}

pub(crate) struct Arguments {
    /// In the order of the JSON, each key before its value. A list keeps no nulls or scalars.
    slots: Vec<Slot>,
    texts: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    arguments: &'a Arguments,
    slot: Slot,
}

impl Arguments {
    /// Fails on what servers read differently: a lone surrogate, or a number out of range.
    pub(crate) fn parse(json: &RawValue) -> Result<Self, serde_json::Error> {
        u32::try_from(json.get().len()).map_err(Error::custom)?;
        let mut arguments = Self {
            slots: Vec::new(),
            texts: String::with_capacity(json.get().len()),
        };
        (&mut arguments).deserialize(&mut serde_json::Deserializer::from_str(json.get()))?;
        Ok(arguments)
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node {
            arguments: self,
            slot: self.slots[0],
        }
    }

    fn push(&mut self, kind: Kind, start: usize, end: usize) -> Kind {
        self.slots.push(Slot {
            kind,
            start: start as u32,
            end: end as u32,
        });
        kind
    }

    fn push_container<E>(
        &mut self,
        kind: Kind,
        fill: impl FnOnce(&mut Self) -> Result<(), E>,
    ) -> Result<Kind, E> {
        let index = self.slots.len();
        self.push(kind, index + 1, 0);
        fill(self)?;
        self.slots[index].end = self.slots.len() as u32;
        Ok(kind)
    }
}

impl<'a> Node<'a> {
    pub(crate) fn kind(self) -> Kind {
        self.slot.kind
    }

    pub(crate) fn as_str(self) -> Option<&'a str> {
        let Slot { kind, start, end } = self.slot;
        (kind == Kind::Text).then(|| &self.arguments.texts[start as usize..end as usize])
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        self.inside(Kind::List)
    }

    pub(crate) fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        let mut inside = self.inside(Kind::Object);
        std::iter::from_fn(move || Some((inside.next()?.as_str()?, inside.next()?)))
    }

    fn inside(self, kind: Kind) -> impl Iterator<Item = Self> {
        let mut next = self.slot.start;
        std::iter::from_fn(move || {
            let slot = (self.slot.kind == kind && next < self.slot.end)
                .then(|| self.arguments.slots[next as usize])?;
            next = if matches!(slot.kind, Kind::List | Kind::Object) {
                slot.end
            } else {
                next + 1
            };
            Some(Self { slot, ..self })
        })
    }

    pub(crate) fn any_text(self, test: impl Fn(&str, &str) -> bool) -> bool {
        let mut find = |key: &str, text: &str| test(key, text).then_some(());
        self.find_in_texts("", &mut find).is_some()
    }

    /// Calls `find` on every key and string. A string comes with its nearest enclosing key.
    pub(crate) fn find_in_texts<T>(
        self,
        key: &str,
        find: &mut impl FnMut(&str, &'a str) -> Option<T>,
    ) -> Option<T> {
        match self.kind() {
            Kind::Text => find(key, self.as_str()?),
            Kind::List => self.items().find_map(|item| item.find_in_texts(key, find)),
            _ => self
                .entries()
                .find_map(|(key, value)| find("", key).or_else(|| value.find_in_texts(key, find))),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Arguments {
    type Value = Kind;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Kind, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Arguments {
    type Value = Kind;

    visit_scalars!(|arguments| arguments.push(Kind::Scalar, 0, 0));

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Kind, E> {
        Ok(self.push(Kind::Null, 0, 0))
    }

    fn visit_str<E>(self, text: &str) -> Result<Kind, E> {
        self.texts += text;
        Ok(self.push(Kind::Text, self.texts.len() - text.len(), self.texts.len()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Kind, A::Error> {
        self.push_container(Kind::List, |arguments| {
            while let Some(kind) = list.next_element_seed(&mut *arguments)? {
                if matches!(kind, Kind::Null | Kind::Scalar) {
                    arguments.slots.pop();
                }
            }
            Ok(())
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Kind, A::Error> {
        self.push_container(Kind::Object, |arguments| {
            while map.next_key_seed(&mut *arguments)?.is_some() {
                map.next_value_seed(&mut *arguments)?;
            }
            Ok(())
        })
    }
}

/// A key or a string, where it stands in some JSON.
pub(crate) struct Literal<'a> {
    /// The JSON between the previous literal and this one.
    pub gap: &'a str,
    pub place: std::ops::Range<usize>,
    pub text: Cow<'a, str>,
}

/// Every key and string, at any depth.
pub(crate) fn literals(json: &RawValue) -> impl Iterator<Item = Literal<'_>> {
    let (json, mut end) = (json.get(), 0);
    std::iter::from_fn(move || {
        let gap = &json[end..end + json[end..].find('"')?];
        let start = end + gap.len();
        let mut values = serde_json::Deserializer::from_str(&json[start..]).into_iter();
        let LossyText(text) = values.next()?.expect("a raw value is valid JSON");
        end = start + values.byte_offset();
        Some(Literal {
            gap,
            place: start..end,
            text,
        })
    })
}

/// The size of the JSON without spaces and needless escapes.
pub(crate) fn compact_size(json: &RawValue) -> usize {
    let signs = |gap: &str| {
        gap.bytes()
            .filter(|byte| !byte.is_ascii_whitespace())
            .count()
    };
    let (mut size, mut end) = (0, 0);
    for Literal { gap, place, text } in literals(json) {
        size += signs(gap) + serde_json::Value::from(text).to_string().len();
        end = place.end;
    }
    size + signs(&json.get()[end..])
}

/// A string read as bytes, since a lone surrogate is valid in JSON but not in a Rust string.
struct LossyText<'a>(Cow<'a, str>);

impl<'de> Deserialize<'de> for LossyText<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(LossyText("".into()))
    }
}

impl<'de> Visitor<'de> for LossyText<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self, E> {
        Ok(Self(lossy(bytes)))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(lossy(bytes).into_owned().into()))
    }
}

/// Several times quicker than `from_utf8_lossy` alone on valid text.
fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
