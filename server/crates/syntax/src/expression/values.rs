//! A call's JSON as CEL values: only what the expression can read, and only if every server reads it alike.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::value::Val;
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::cost;
use super::failure::Failure;
use super::number::Number;
use chio_types::caller::CallerFacts;
use chio_types::jsonrpc::folded_key;

const STEPS_A_VALUE: usize = 16;
const PARSED_BYTES_A_STEP: usize = 128;

type Value<'a> = Box<dyn Val + 'a>;

/// What an expression can read of one value.
pub(super) enum Reads {
    Whole,
    /// With no key, only that the value is there.
    Keys(BTreeMap<String, Reads>),
}

impl Reads {
    pub(super) fn presence() -> Self {
        Self::Keys(BTreeMap::new())
    }

    pub(super) fn add(&mut self, path: &[String], is_whole: bool) {
        match (self, path) {
            (Self::Keys(keys), [key, rest @ ..]) => {
                (keys.entry(key.clone()).or_insert_with(Self::presence)).add(rest, is_whole)
            }
            (this, []) if is_whole => *this = Self::Whole,
            _ => {}
        }
    }

    pub(super) fn paths(&self) -> Vec<Vec<String>> {
        match self {
            Self::Keys(keys) if !keys.is_empty() => (keys.iter())
                .flat_map(|(key, below)| {
                    below
                        .paths()
                        .into_iter()
                        .map(|it| [vec![key.clone()], it].concat())
                })
                .collect(),
            _ => vec![Vec::new()],
        }
    }
}

/// The fields and texts in an expression. Any of them may be used as a key.
#[derive(Default)]
pub(super) struct Names {
    exact: HashSet<String>,
    folded: HashSet<String>,
}

impl Names {
    pub(super) fn add(&mut self, name: &str) {
        self.exact.insert(name.to_owned());
        self.folded.insert(folded_key(name).into_owned());
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.exact.contains(name)
    }
}

pub(super) fn of_caller<'a>(caller: &'a CallerFacts, fields: &[&str]) -> Value<'a> {
    fn text(text: &str) -> Value<'_> {
        Box::new(CelString::from(text))
    }
    fn list(texts: &BTreeSet<String>) -> Value<'_> {
        Box::new(CelList::from(Vec::from_iter(
            texts.iter().map(|it| text(it)),
        )))
    }
    let values = [
        text(&caller.name),
        text(&caller.principal),
        list(&caller.groups),
        list(&caller.roles),
    ];
    let entries = CALLER_FIELDS
        .into_iter()
        .zip(values)
        .filter(|(name, _)| fields.contains(name));
    let entries = entries.map(|(name, value)| (CelMapKey::from(name), value));
    Box::new(CelMap::from(HashMap::from_iter(entries)))
}

pub(super) const CALLER_FIELDS: [&str; 4] = ["name", "principal", "groups", "roles"];

pub(super) fn of_arguments<'a>(
    json: &'a RawValue,
    reads: &Reads,
    names: &Names,
) -> Result<Value<'a>, Failure> {
    match json.get() {
        "null" => Ok(Box::new(CelMap::default())),
        _ => read(json, reads, names),
    }
}

fn read<'a>(json: &'a RawValue, reads: &Reads, names: &Names) -> Result<Value<'a>, Failure> {
    let text = json.get();
    cost::take(STEPS_A_VALUE + text.len() / PARSED_BYTES_A_STEP).map_err(|_| Failure::TooCostly)?;
    Ok(match (text.as_bytes().first(), reads) {
        (_, Reads::Keys(keys)) if keys.is_empty() || !text.starts_with('{') => Box::new(CelNull),
        (Some(b'{' | b'['), _) => {
            let mut failure = Failure::Other;
            let container = Container {
                reads,
                names,
                failure: &mut failure,
            };
            let parsed = serde_json::Deserializer::from_str(text).deserialize_any(container);
            return parsed.map_err(|_| failure);
        }
        (Some(b'"'), _) => {
            let Text(text) = serde_json::from_str(text).map_err(|_| Failure::Other)?;
            Box::new(CelString::from(text))
        }
        (Some(b't' | b'f'), _) => Box::new(CelBool::from(text == "true")),
        (Some(b'n'), _) => Box::new(CelNull),
        _ => Number::of_json(text).into_value(),
    })
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Container<'a> {
    reads: &'a Reads,
    names: &'a Names,
    /// Serde passes on only errors of its own.
    failure: &'a mut Failure,
}

impl Container<'_> {
    fn fail<E: Error>(&mut self, failure: Failure) -> E {
        *self.failure = failure;
        E::custom("")
    }

    /// `None` if the expression cannot read this key, in any letter case.
    fn reads_of(&self, key: &str, folded: &str) -> Result<Option<&Reads>, Failure> {
        let is_named = self.names.folded.contains(folded);
        match self.reads {
            Reads::Whole if is_named && !self.names.has(key) => Err(Failure::OtherCase),
            Reads::Whole => Ok(Some(&Reads::Whole)),
            Reads::Keys(_) if !is_named => Ok(None),
            Reads::Keys(keys) => match keys.get(key) {
                None if keys.keys().any(|it| folded_key(it) == folded) => Err(Failure::OtherCase),
                reads => Ok(reads),
            },
        }
    }
}

impl<'de> Visitor<'de> for Container<'_> {
    type Value = Value<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value<'de>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(read(item, self.reads, self.names).map_err(|it| self.fail(it))?);
        }
        Ok(Box::new(CelList::from(items)))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value<'de>, A::Error> {
        let (mut entries, mut seen) = (HashMap::new(), HashSet::new());
        while let Some((Text(key), json)) = map.next_entry()? {
            cost::take(1).map_err(|_| self.fail(Failure::TooCostly))?;
            let folded = folded_key(&key);
            let value = self
                .reads_of(&key, &folded)
                .and_then(|reads| reads.map(|it| read(json, it, self.names)).transpose());
            let Some(value) = value.map_err(|it| self.fail(it))? else {
                continue;
            };
            let is_new = seen.insert(folded.into_owned());
            match entries.insert(CelMapKey::from(key.into_owned()), value) {
                Some(_) => return Err(self.fail(Failure::RepeatedKey)),
                None if !is_new => return Err(self.fail(Failure::OtherCase)),
                None => {}
            }
        }
        Ok(Box::new(CelMap::from(entries)))
    }
}
