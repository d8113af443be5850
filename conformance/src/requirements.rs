//! The numbered requirements, read from `fixtures/requirements.yaml`.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// What a check is made under: one of [`ids`], or a claim of a command of its own, such as `upgrade`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(&'static str);

/// A constant for each requirement: `GATE_7` is GATE-7.
#[allow(dead_code, reason = "no scenario names an INNER requirement")]
pub(crate) mod ids {
    pub(crate) use super::Id;

    include!(concat!(env!("OUT_DIR"), "/ids.rs"));
}

impl Id {
    pub(crate) const UPGRADE: Self = Self("upgrade");

    pub(crate) const fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

impl AsRef<str> for Id {
    fn as_ref(&self) -> &str {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Level {
    /// A miss fails the run.
    Must,
    /// A miss is a warning, and a failure under `--strict`.
    Should,
    /// Cannot be seen from outside.
    Inner,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Core,
    Format,
    Oauth,
    Forward,
    Enforce,
    Crash,
    Slow,
}

impl Profile {
    pub const DEFAULT: [Self; 6] = [
        Self::Core,
        Self::Format,
        Self::Oauth,
        Self::Forward,
        Self::Enforce,
        Self::Crash,
    ];
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Section {
    pub name: String,
    pub title: String,
    pub profile: Profile,
    /// What holds for every requirement of the section.
    pub scope: Option<String>,
    pub requirements: Vec<Requirement>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requirement {
    pub id: String,
    pub level: Level,
    pub text: String,
}

pub(crate) fn sections() -> &'static [Section] {
    static SECTIONS: LazyLock<Vec<Section>> = LazyLock::new(|| {
        serde_saphyr::from_str(include_str!("../../fixtures/requirements.yaml"))
            .expect("the embedded requirements parse")
    });
    &SECTIONS
}

pub(crate) fn all() -> impl Iterator<Item = (&'static Section, &'static Requirement)> {
    sections()
        .iter()
        .flat_map(|section| section.requirements.iter().map(move |each| (section, each)))
}

/// Looks a requirement up by its id, in any letter case.
pub(crate) fn find(id: &str) -> anyhow::Result<(&'static Section, &'static Requirement)> {
    all()
        .find(|(_, requirement)| requirement.id.eq_ignore_ascii_case(id))
        .ok_or_else(|| {
            anyhow::anyhow!("no requirement has the id {id:?}; `chio-conformance list` shows them")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_section_numbers_its_requirements_from_one() {
        for section in sections() {
            for (requirement, number) in section.requirements.iter().zip(1..) {
                assert_eq!(requirement.id, format!("{}-{number}", section.name));
            }
        }
    }
}
