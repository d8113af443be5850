//! Which requirements a run judges, and which scenarios that takes.

use anyhow::{Context as _, Result, ensure};
use globset::Glob;
use serde::{Deserialize, Serialize};

use crate::requirements::{self, Level, Profile};
use crate::scenarios::{self, Scenario};

/// Each list that is not empty narrows the run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Judge only this profile [default: all but slow]
    #[arg(long = "profile", value_name = "NAME")]
    pub profiles: Vec<Profile>,
    /// Judge only this requirement, such as GATE-7
    #[arg(long = "requirement", value_name = "ID")]
    pub requirements: Vec<String>,
    /// Run only the scenarios that match, such as 'gate/*'
    #[arg(long = "scenario", value_name = "GLOB")]
    pub scenarios: Vec<String>,
}

impl Selection {
    /// Spells out the defaults, so that two selections of the same things are equal.
    pub fn resolved(mut self) -> Result<Self> {
        let mut named_profiles = Vec::new();
        for id in &mut self.requirements {
            let (section, requirement) = requirements::find(id)?;
            ensure!(
                requirement.level != Level::Inner,
                "{} cannot be seen from outside, so no scenario checks it",
                requirement.id
            );
            id.clone_from(&requirement.id);
            named_profiles.push(section.profile);
        }
        for glob in &self.scenarios {
            named_profiles.extend(matching(glob)?.iter().filter_map(|each| each.needs()));
        }
        if self.profiles.is_empty() {
            self.profiles = [&Profile::DEFAULT[..], &named_profiles].concat();
        }
        sort_and_dedup(&mut self.profiles);
        sort_and_dedup(&mut self.requirements);
        sort_and_dedup(&mut self.scenarios);
        Ok(self)
    }

    /// Whether it leaves out part of a profile. Such a run claims no conformance.
    pub fn is_filtered(&self) -> bool {
        !self.requirements.is_empty() || !self.scenarios.is_empty()
    }

    pub fn judges(&self, id: &str) -> bool {
        let in_profile = requirements::find(id)
            .is_ok_and(|(section, _)| self.profiles.contains(&section.profile));
        in_profile
            && (self.requirements.is_empty() || self.requirements.iter().any(|each| each == id))
    }

    pub fn scenarios_to_run(&self) -> Result<Vec<&'static Scenario>> {
        let mut named = Vec::new();
        for glob in &self.scenarios {
            named.extend(matching(glob)?.iter().map(|scenario| scenario.name));
        }
        let selected: Vec<_> = scenarios::all()
            .filter(|scenario| self.scenarios.is_empty() || named.contains(&scenario.name))
            .filter(|scenario| {
                scenario
                    .needs()
                    .is_none_or(|profile| self.profiles.contains(&profile))
            })
            .filter(|scenario| scenario.requirements.iter().any(|id| self.judges(id)))
            .collect();
        ensure!(
            !selected.is_empty(),
            "nothing is selected: no scenario fits {self}"
        );
        Ok(selected)
    }
}

impl std::fmt::Display for Selection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let profiles: Vec<_> = self.profiles.iter().map(Profile::to_string).collect();
        let plural = if profiles.len() == 1 { "" } else { "s" };
        write!(f, "profile{plural} {}", profiles.join(", "))?;
        for (name, list) in [
            ("requirements", &self.requirements),
            ("scenarios", &self.scenarios),
        ] {
            if !list.is_empty() {
                write!(f, "; {name} {}", list.join(", "))?;
            }
        }
        Ok(())
    }
}

/// A glob matches a scenario's name with or without its section.
fn matching(glob: &str) -> Result<Vec<&'static Scenario>> {
    let matcher = Glob::new(glob)
        .context("--scenario is not a valid glob")?
        .compile_matcher();
    let matches = |scenario: &&Scenario| {
        matcher.is_match(scenario.name) || matcher.is_match(scenario.parts().1)
    };
    let found: Vec<_> = scenarios::all().filter(matches).collect();
    ensure!(
        !found.is_empty(),
        "no scenario matches {glob:?}; `chio-conformance list` shows them"
    );
    Ok(found)
}

fn sort_and_dedup<T: Ord>(list: &mut Vec<T>) {
    list.sort();
    list.dedup();
}
