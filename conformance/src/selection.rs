//! Which requirements a run judges, and which scenarios that takes.

use anyhow::{Context as _, Result, bail, ensure};
use globset::Glob;
use serde::{Deserialize, Serialize};

use crate::harness::CHECKED_EVERYWHERE;
use crate::mode::{Mode, Spread};
use crate::observed::PlayName;
use crate::requirements::{self, Level, Profile};
use crate::scenarios::{self, Scenario};
use crate::shard::Shard;
use crate::text::counted;

// Each list that is not empty narrows the run. Clap would show a doc comment as the help of `run`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
pub(crate) struct Selection {
    /// Judge only this profile [default: all but slow]
    #[arg(long = "profile", value_name = "NAME")]
    pub profiles: Vec<Profile>,
    /// Judge only this requirement, such as GATE-7
    #[arg(long = "requirement", value_name = "ID")]
    pub requirements: Vec<String>,
    /// Run only the scenarios that match, such as 'gate/*'
    #[arg(long = "scenario", value_name = "GLOB")]
    pub scenarios: Vec<String>,
    /// Launch the edge only in this way, such as plain, shared or jwt-key+forwarded
    #[arg(long = "mode", value_name = "NAME")]
    #[serde(default)]
    pub modes: Vec<Mode>,
    /// Run each scenario in full, in modes that cover bearer, child and state pairwise
    #[arg(long, conflicts_with = "modes")]
    #[serde(default)]
    pub all_modes: bool,
    /// Run each scenario once, and leave out most restarts
    #[arg(long, conflicts_with = "all_modes")]
    #[serde(default)]
    pub quick: bool,
    /// Run only this part of a `run`, such as 2/4; `merge` joins the reports. Not for `gate`
    #[arg(long, value_name = "I/N")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    // The plays of `--rerun-failed`.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<PlayName>,
}

/// One scenario in one mode.
pub(crate) struct Play {
    pub scenario: &'static Scenario,
    pub mode: Mode,
    /// Whether it leaves out the steps that need a further start.
    pub brief: bool,
}

impl Play {
    pub(crate) fn name(&self) -> PlayName {
        PlayName {
            scenario: self.scenario.name.to_owned(),
            mode: self.mode,
        }
    }
}

impl Selection {
    /// Spells out the defaults, so that two selections of the same things are equal.
    pub(crate) fn resolved(mut self) -> Result<Self> {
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
        for mode in &self.modes {
            if let Some(profile) = mode.needs().find(|it| !self.profiles.contains(it)) {
                bail!("the mode {mode} needs --profile {profile} too");
            }
        }
        sort_and_dedup(&mut self.modes);
        sort_and_dedup(&mut self.profiles);
        sort_and_dedup(&mut self.requirements);
        sort_and_dedup(&mut self.scenarios);
        Ok(self)
    }

    /// Whether it leaves out part of a profile. Such a run claims no conformance.
    pub(crate) fn is_filtered(&self) -> bool {
        self.quick
            || !self.requirements.is_empty()
            || !self.scenarios.is_empty()
            || !self.modes.is_empty()
            || self.is_a_part()
    }

    /// Whether it leaves out plays that its other flags select.
    pub(crate) fn is_a_part(&self) -> bool {
        self.shard.is_some() || !self.only.is_empty()
    }

    /// Whether it is long enough to take on further work. Of a run in shards, only the first does.
    pub(crate) fn is_wide(&self) -> bool {
        let whole = Self {
            shard: None,
            modes: Vec::new(),
            ..self.clone()
        };
        !whole.is_filtered() && self.shard.is_none_or(|it| it.number == 1)
    }

    pub(crate) fn judges(&self, id: &str) -> bool {
        let in_profile = requirements::find(id)
            .is_ok_and(|(section, _)| self.profiles.contains(&section.profile));
        in_profile
            && (self.requirements.is_empty() || self.requirements.iter().any(|each| each == id))
    }

    pub(crate) fn plays(&self) -> Result<Vec<Play>> {
        let mut named = Vec::new();
        for glob in &self.scenarios {
            named.extend(matching(glob)?.iter().map(|scenario| scenario.name));
        }
        let names_a_common_check = !self.scenarios.is_empty()
            && (self.requirements.iter())
                .any(|id| CHECKED_EVERYWHERE.contains(&&**id) && self.judges(id));
        let mut selected: Vec<_> = scenarios::all()
            .filter(|scenario| self.scenarios.is_empty() || named.contains(&scenario.name))
            .filter(|scenario| {
                scenario
                    .needs()
                    .is_none_or(|profile| self.profiles.contains(&profile))
            })
            .filter(|scenario| {
                names_a_common_check || scenario.requirements.iter().any(|id| self.judges(id))
            })
            .flat_map(|scenario| self.plays_of(scenario))
            .collect();
        selected.retain(|play| self.only.is_empty() || self.only.contains(&play.name()));
        ensure!(
            !selected.is_empty(),
            "nothing is selected: no scenario fits {self}"
        );
        if let Some(shard) = self.shard {
            let mut positions = 0..;
            selected.retain(|_| positions.next().is_some_and(|it| shard.has(it)));
        }
        Ok(selected)
    }

    pub(crate) fn plays_of(&self, scenario: &'static Scenario) -> impl Iterator<Item = Play> {
        self.modes_of(scenario).into_iter().map(move |mode| Play {
            scenario,
            mode,
            brief: self.is_brief(scenario, mode),
        })
    }

    pub(crate) fn modes_of(&self, scenario: &Scenario) -> Vec<Mode> {
        let mut modes = self.modes.clone();
        modes.retain(|mode| scenario.modes.contains(*mode));
        if self.modes.is_empty() {
            let spread = match self.all_modes {
                true => Spread::EachPair,
                false => scenario.spread(),
            };
            modes = scenario.modes.plan(scenario.name, &self.profiles, spread);
        }
        if scenario.is_a_tour() {
            // In that mode, each of its scenarios is played alone.
            modes.retain(|mode| *mode != scenario.modes.first());
        }
        if self.quick && self.modes.is_empty() {
            modes.truncate(1);
        }
        modes
    }

    /// A mode that is asked for is played whole, so a rerun line shows all that any run could.
    fn is_brief(&self, scenario: &Scenario, mode: Mode) -> bool {
        let is_asked_for = self.all_modes || !self.modes.is_empty();
        self.quick || !(is_asked_for || mode == scenario.modes.first())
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
            ("modes", &self.modes.iter().map(Mode::to_string).collect()),
        ] {
            if !list.is_empty() {
                write!(f, "; {name} {}", list.join(", "))?;
            }
        }
        f.write_str(if self.quick { "; quick" } else { "" })?;
        if let Some(shard) = self.shard {
            write!(f, "; shard {shard}")?;
        }
        if !self.only.is_empty() {
            write!(f, "; {} run again", counted(self.only.len(), "case"))?;
        }
        f.write_str(if self.all_modes { "; all modes" } else { "" })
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
