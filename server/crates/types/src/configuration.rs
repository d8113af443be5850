//! What an edge is set up with, in a form that can be compared with the set-up before.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The settings of each thing, by its kind and its name. It has no `Debug`, as it holds secrets.
pub type Configuration = BTreeMap<(Subject, String), Settings>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// The edge's own flags.
    Edge,
    IdentityProvider,
    Server,
    Rule,
    Caller,
    CallerSecrets,
    Operator,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub shown: BTreeMap<String, Setting>,
    /// Values that may be secrets. The record says only that one was replaced.
    pub hidden: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Setting {
    Switch(bool),
    Text(String),
    List(BTreeSet<String>),
}

/// What is off, absent or empty is left out.
impl Settings {
    pub fn switch(self, name: &str, is_on: bool) -> Self {
        self.with(name, is_on.then_some(Setting::Switch(true)))
    }

    pub fn text(self, name: &str, text: impl ToString) -> Self {
        let text = Some(text.to_string()).filter(|it| !it.is_empty());
        self.with(name, text.map(Setting::Text))
    }

    pub fn list(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        let values = BTreeSet::from_iter(values.into_iter().map(|it| it.to_string()));
        self.with(name, (!values.is_empty()).then_some(Setting::List(values)))
    }

    pub fn hide(mut self, name: &str, words: impl IntoIterator<Item = String>) -> Self {
        let words = serde_json::Value::from_iter(words);
        self.hidden.insert(name.to_owned(), words.to_string());
        self
    }

    fn with(mut self, name: &str, setting: Option<Setting>) -> Self {
        self.shown.extend(setting.map(|it| (name.to_owned(), it)));
        self
    }
}
