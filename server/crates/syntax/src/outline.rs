//! Where each key of a document stands, and how its value is written.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use crate::{comments, visit_scalars};

#[derive(Clone)]
pub(crate) struct KeyInfo {
    pub line: u64,
    pub is_null: bool,
    /// Whether its name or its value is unquoted and holds a `//` or `/* */` comment.
    pub has_comment: bool,
    /// Whether a lone `!` stands before its value. YAML takes that for a tag, and drops it.
    pub has_lone_tag: bool,
    /// Set for an unquoted list item with a space in it, which may be two items run together.
    pub spaced: Option<Spaced>,
}

#[derive(Clone, Copy)]
pub(crate) enum Spaced {
    AfterDash,
    InBrackets,
    OverLines,
}

pub(crate) fn key_of(name: &str) -> String {
    let letters = name.chars().take(64);
    letters.take_while(|letter| *letter != '=').collect()
}

/// A document without its values.
pub(crate) enum Outline {
    Null,
    Scalar,
    /// A string with a space or a `//` in it.
    Words(String),
    List(Vec<Spanned<Outline>>),
    Map(Vec<(Spanned<String>, Spanned<Outline>)>),
}

impl Outline {
    pub(crate) fn index(&self, key: &str, text: &str, keys: &mut BTreeMap<String, KeyInfo>) {
        let mut add = |key: String, name: Option<&Spanned<String>>, value: &Spanned<Outline>| {
            value.value.index(&key, text, keys);
            let is_null = matches!(value.value, Self::Null);
            let line = name.map_or(value.referenced.line(), |it| it.referenced.line());
            let spaced = spacing(value, text).filter(|_| name.is_none());
            let has_comment = name.is_some_and(|it| holds_a_comment(it, &it.value, text))
                || matches!(&value.value, Self::Words(words) if holds_a_comment(value, words, text));
            let info = KeyInfo {
                line,
                is_null,
                has_comment,
                has_lone_tag: unquoted(value, text)
                    .is_some_and(|(before, _)| before.ends_with(" !")),
                spaced,
            };
            keys.insert(key, info);
        };
        match self {
            Self::Null | Self::Scalar | Self::Words(_) => {}
            Self::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    add(format!("{key}[{index}]"), None, item);
                }
            }
            Self::Map(entries) => {
                let dot = if key.is_empty() { "" } else { "." };
                for (name, value) in entries {
                    let short = key_of(&name.value);
                    add(format!("{key}{dot}{short}"), Some(name), value);
                }
            }
        }
    }
}

/// Splits the text where a scalar starts. `None` if the scalar is quoted or is a block scalar.
fn unquoted<'a, T>(scalar: &Spanned<T>, text: &'a str) -> Option<(&'a str, &'a str)> {
    let (before, written) =
        text.split_at_checked(scalar.defined.span().byte_offset()?.try_into().ok()?)?;
    let before = before.trim_end();
    let is_block_scalar = before.trim_end_matches(['-', '+']).ends_with(['|', '>']);
    (!written.starts_with(['"', '\'']) && !is_block_scalar).then_some((before, written))
}

fn holds_a_comment<T>(scalar: &Spanned<T>, words: &str, text: &str) -> bool {
    comments::is_in(words) && unquoted(scalar, text).is_some()
}

fn spacing(item: &Spanned<Outline>, text: &str) -> Option<Spaced> {
    let Outline::Words(words) = &item.value else {
        return None;
    };
    let (before, written) = unquoted(item, text)?;
    if !written.starts_with(words.as_str()) {
        Some(Spaced::OverLines)
    } else if before.ends_with('-') {
        Some(Spaced::AfterDash)
    } else {
        Some(Spaced::InBrackets)
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    visit_scalars!(|_| Outline::Scalar);

    fn visit_str<E>(self, text: &str) -> Result<Outline, E> {
        Ok(if text.contains(' ') || text.starts_with("//") {
            Outline::Words(text.to_owned())
        } else {
            Outline::Scalar
        })
    }

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Outline, E> {
        Ok(Outline::Null)
    }

    fn visit_none<E>(self) -> Result<Outline, E> {
        Ok(Outline::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Outline, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Outline::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Outline::Map)
    }
}
