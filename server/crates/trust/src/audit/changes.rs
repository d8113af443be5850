//! How one configuration differs from the one before, in parts that each fit a receipt.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use chio_types::configuration::{Configuration, Setting, Settings, Subject};

/// A receipt keeps 64 KiB of parameters.
const MAX_PART_BYTES: usize = 48 << 10;

type Shown = BTreeMap<String, Setting>;

#[derive(Clone, Serialize)]
pub(super) struct Change {
    change: Verb,
    kind: Subject,
    name: String,
    /// Of a list, these two have only the values that came or went.
    #[serde(skip_serializing_if = "Shown::is_empty")]
    new: Shown,
    #[serde(skip_serializing_if = "Shown::is_empty")]
    old: Shown,
    /// The hidden settings that have another value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    Added,
    Removed,
    Changed,
}

/// There is always a first part, though it may be empty.
pub(super) fn between(before: &Configuration, now: &Configuration) -> Vec<Vec<Change>> {
    let (keys, none) = (
        BTreeSet::from_iter(before.keys().chain(now.keys())),
        Settings::default(),
    );
    let changes = keys.into_iter().filter_map(|key| {
        let (change, old, new) = match (before.get(key), now.get(key)) {
            (Some(old), Some(new)) if old == new => return None,
            (Some(old), Some(new)) => (Verb::Changed, old, new),
            (Some(old), None) => (Verb::Removed, old, &none),
            (None, new) => (Verb::Added, &none, new?),
        };
        let differs = |(name, value): &(&String, &String)| {
            old.hidden.get(*name).is_some_and(|it| it != *value)
        };
        Some(Change {
            change,
            kind: key.0,
            name: key.1.clone(),
            new: without(&new.shown, &old.shown),
            old: without(&old.shown, &new.shown),
            replaced: new
                .hidden
                .iter()
                .filter(differs)
                .map(|it| it.0.clone())
                .collect(),
        })
    });
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), 0);
    for change in changes.flat_map(Change::split) {
        let size = change.bytes() + 1;
        if bytes + size > MAX_PART_BYTES && !part.is_empty() {
            parts.push(std::mem::take(&mut part));
            bytes = 0;
        }
        bytes += size;
        part.push(change);
    }
    parts.push(part);
    parts
}

fn without(settings: &Shown, others: &Shown) -> Shown {
    let rest = settings.iter().filter_map(|(name, setting)| {
        let rest = match (setting, others.get(name)) {
            (Setting::List(all), Some(Setting::List(others))) => {
                Setting::List(Some(all - others).filter(|it| !it.is_empty())?)
            }
            (_, Some(other)) if setting == other => return None,
            _ => setting.clone(),
        };
        Some((name.clone(), rest))
    });
    rest.collect()
}

/// Moves the second half of each list into the result.
fn take_halves(settings: &mut Shown) -> Shown {
    let halves = settings
        .iter_mut()
        .filter_map(|(name, setting)| match setting {
            Setting::List(values) if values.len() > 1 => {
                let middle = values.iter().nth(values.len() / 2)?.clone();
                Some((name.clone(), Setting::List(values.split_off(&middle))))
            }
            _ => None,
        });
    halves.collect()
}

impl Change {
    fn bytes(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |it| it.len())
    }

    /// A rule can name more principals than one receipt holds.
    fn split(mut self) -> Vec<Self> {
        if self.bytes() <= MAX_PART_BYTES {
            return vec![self];
        }
        let (new, old) = (take_halves(&mut self.new), take_halves(&mut self.old));
        if new.is_empty() && old.is_empty() {
            return vec![self];
        }
        let rest = Self {
            new,
            old,
            ..self.clone()
        };
        [self, rest].into_iter().flat_map(Self::split).collect()
    }
}
