//! A value of an entry, with gaps for the caller's name and secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::callers::Roster;
use crate::handed::GAP;
use chio_types::ids::Principal;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    CallerName,
    CallerSecret(String),
}

/// What fills a gap is never read for gaps again.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Template(Vec<Part>);

/// What one caller fills the gaps with.
#[derive(PartialEq, Eq)]
pub(crate) struct Filling<'a> {
    name: String,
    secrets: BTreeMap<&'a str, &'a str>,
}

impl Filling<'_> {
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            secrets: BTreeMap::new(),
        }
    }

    /// For what is checked before any caller comes.
    pub(crate) fn sample() -> Self {
        Self::named("CALLER")
    }
}

/// The gaps of a whole entry.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    pub name: bool,
    pub secrets: BTreeSet<String>,
}

impl Needs {
    pub(crate) fn is_empty(&self) -> bool {
        !self.name && self.secrets.is_empty()
    }

    pub(crate) fn lacking(&self, roster: &Roster, caller: &Principal) -> Option<&String> {
        self.secrets
            .iter()
            .find(|name| roster.secrets.get(caller, name).is_none())
    }

    pub(crate) fn filling<'a>(&'a self, roster: &'a Roster, caller: &Principal) -> Filling<'a> {
        let secret = |name: &'a String| Some((name.as_str(), roster.secrets.get(caller, name)?));
        Filling {
            name: if self.name {
                roster.names.of(caller)
            } else {
                String::new()
            },
            secrets: self.secrets.iter().filter_map(secret).collect(),
        }
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        let mut template = Self::default();
        template.push(Part::Text(text.to_owned()));
        template
    }
}

impl Template {
    pub(crate) fn push(&mut self, part: Part) {
        match (self.0.last_mut(), part) {
            (_, Part::Text(text)) if text.is_empty() => {}
            (Some(Part::Text(last)), Part::Text(text)) => last.push_str(&text),
            (_, part) => self.0.push(part),
        }
    }

    pub(crate) fn varies(&self) -> bool {
        self.0.iter().any(|part| !matches!(part, Part::Text(_)))
    }

    pub(crate) fn fill(&self, filling: &Filling<'_>) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::CallerName => &filling.name,
            Part::CallerSecret(name) => filling.secrets.get(name.as_str()).unwrap_or(&""),
        });
        parts.collect()
    }

    /// The text, with each gap named.
    pub(crate) fn spelled(&self) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.clone(),
            Part::CallerName => "${caller.name}".to_owned(),
            Part::CallerSecret(name) => format!("${{caller.secrets.{name}}}"),
        });
        parts.collect()
    }

    /// The text, with [`GAP`] for each gap.
    pub(crate) fn outline(&self) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            _ => GAP,
        });
        parts.collect()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct PathTemplate {
    /// Where a relative `path` starts.
    pub start: PathBuf,
    pub path: Template,
}

impl PathTemplate {
    pub(crate) fn fill(&self, filling: &Filling<'_>) -> PathBuf {
        self.start
            .join(self.path.fill(filling))
            .components()
            .collect()
    }

    /// The deepest folder that holds every caller's path; the path itself if it has no gap.
    pub(crate) fn common(&self) -> PathBuf {
        let path = self.start.join(self.path.outline());
        let steps = path.components();
        steps
            .take_while(|step| !step.as_os_str().to_string_lossy().contains(GAP))
            .collect()
    }
}
