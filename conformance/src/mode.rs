//! The ways to launch an edge, and which of them a scenario is played in.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::requirements::Profile;

/// How `/mcp` learns who is calling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bearer {
    #[default]
    Static,
    JwtKey,
    JwtDiscovery,
    Introspection,
}

/// Whether each session has a child of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Child {
    #[default]
    Dedicated,
    Shared,
}

/// Where receipts, revocations, budgets and the authority are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    /// The default admission mode, in which `--session-db` holds revocations and budgets.
    #[default]
    SessionDb,
    /// Admission off, with a file for each store.
    Files,
    /// Admission off, under `--control-url`.
    Forwarded,
}

impl Bearer {
    pub const ALL: [Self; 4] = [
        Self::Static,
        Self::JwtKey,
        Self::JwtDiscovery,
        Self::Introspection,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::JwtKey => "jwt-key",
            Self::JwtDiscovery => "jwt-discovery",
            Self::Introspection => "introspection",
        }
    }
}

impl Child {
    pub const ALL: [Self; 2] = [Self::Dedicated, Self::Shared];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dedicated => "dedicated",
            Self::Shared => "shared",
        }
    }
}

impl State {
    pub const ALL: [Self; 3] = [Self::SessionDb, Self::Files, Self::Forwarded];

    pub fn name(self) -> &'static str {
        match self {
            Self::SessionDb => "session-db",
            Self::Files => "files",
            Self::Forwarded => "forwarded",
        }
    }
}

/// One way to launch an edge. Its name joins with `+` the values in which it differs from
/// `plain`, as in `jwt-key+shared`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Mode {
    pub bearer: Bearer,
    pub child: Child,
    pub state: State,
}

impl Mode {
    pub const PLAIN: Self = Self {
        bearer: Bearer::Static,
        child: Child::Dedicated,
        state: State::SessionDb,
    };

    /// Whether a run of these profiles may launch an edge in this way.
    pub fn is_within(self, profiles: &[Profile]) -> bool {
        self.needs().all(|profile| profiles.contains(&profile))
    }

    pub fn needs(self) -> impl Iterator<Item = Profile> {
        let oauth = (self.bearer != Bearer::Static).then_some(Profile::Oauth);
        let forward = (self.state == State::Forwarded).then_some(Profile::Forward);
        oauth.into_iter().chain(forward)
    }

    pub(crate) fn values(self) -> [&'static str; 3] {
        [self.bearer.name(), self.child.name(), self.state.name()]
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut values = self.values().to_vec();
        values.retain(|value| !Self::PLAIN.values().contains(value));
        if values.is_empty() {
            values.push("plain");
        }
        f.pad(&values.join("+"))
    }
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    /// The values may come in any order and letter case. An axis that is left out is plain.
    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase().replace('_', "-");
        if name == "plain" {
            return Ok(Self::PLAIN);
        }
        let (mut bearer, mut child, mut state) = (None, None, None);
        for word in name.split('+').map(str::trim) {
            let repeated = if let Some(it) = Bearer::ALL.iter().find(|it| it.name() == word) {
                bearer.replace(*it).is_some()
            } else if let Some(it) = Child::ALL.iter().find(|it| it.name() == word) {
                child.replace(*it).is_some()
            } else if let Some(it) = State::ALL.iter().find(|it| it.name() == word) {
                state.replace(*it).is_some()
            } else {
                bail!(
                    "{word:?} names no mode; give `plain`, or join with `+` a bearer ({}), a child ({}) and a state ({})",
                    Bearer::ALL.map(Bearer::name).join(", "),
                    Child::ALL.map(Child::name).join(", "),
                    State::ALL.map(State::name).join(", "),
                );
            };
            ensure!(!repeated, "the mode {text:?} gives two values of one kind");
        }
        Ok(Self {
            bearer: bearer.unwrap_or_default(),
            child: child.unwrap_or_default(),
            state: state.unwrap_or_default(),
        })
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        mode.to_string()
    }
}

impl TryFrom<String> for Mode {
    type Error = anyhow::Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

/// How many of its modes a scenario is played in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Its first.
    Once,
    /// Enough to meet both kinds of child.
    EachChild,
    /// Enough to meet every state.
    EachState,
    /// Enough to meet every value of every axis.
    EachValue,
    /// Enough to meet every two values together.
    EachPair,
}

/// The modes in which a scenario's claims hold: every mix of these values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Modes {
    pub bearers: &'static [Bearer],
    pub children: &'static [Child],
    pub states: &'static [State],
}

impl Modes {
    pub(crate) const ALL: Self = Self {
        bearers: &Bearer::ALL,
        children: &Child::ALL,
        states: &State::ALL,
    };

    /// The mode that the scenario's snapshots belong to: plain, as far as it allows.
    pub(crate) fn first(self) -> Mode {
        self.iter().next().unwrap_or_default()
    }

    pub(crate) fn contains(self, mode: Mode) -> bool {
        self.iter().any(|each| each == mode)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Mode> {
        self.bearers.iter().flat_map(move |&bearer| {
            self.children.iter().flat_map(move |&child| {
                self.states.iter().map(move |&state| Mode {
                    bearer,
                    child,
                    state,
                })
            })
        })
    }

    /// The modes to play a scenario in, as far as the profiles allow. Its name decides how the
    /// values are mixed, so the mix differs between scenarios and is the same in every run.
    pub(crate) fn plan(self, scenario: &str, profiles: &[Profile], spread: Spread) -> Vec<Mode> {
        let mut candidates: Vec<_> = self.iter().filter(|it| it.is_within(profiles)).collect();
        let mut plan = Vec::from_iter(candidates.first().copied());
        candidates.sort_by_cached_key(|mode| Sha256::digest(format!("{scenario} {mode}")).to_vec());
        loop {
            // Among modes that add as many values, the one that adds the most pairs is best.
            let gain = |mode: &Mode| {
                let is_new = |axes: &&[usize; 2]| {
                    let shares = |met: &Mode| {
                        (axes.iter()).all(|&axis| met.values()[axis] == mode.values()[axis])
                    };
                    !plan.iter().any(shares)
                };
                let new = |axes: &[[usize; 2]]| axes.iter().filter(is_new).count();
                let values = new(&[[0, 0], [1, 1], [2, 2]]);
                let pairs = new(&[[0, 1], [0, 2], [1, 2]]);
                match spread {
                    Spread::Once => (0, 0),
                    Spread::EachChild => (new(&[[1, 1]]), pairs),
                    Spread::EachState => (new(&[[2, 2]]), values),
                    Spread::EachValue => (values, pairs),
                    Spread::EachPair => (values + pairs, 0),
                }
            };
            match candidates.iter().max_by_key(|mode| gain(mode)) {
                Some(best) if gain(best).0 > 0 => plan.push(*best),
                _ => return plan,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_name_reads_back_however_it_is_typed() {
        for mode in Modes::ALL.iter() {
            assert_eq!(mode.to_string().parse::<Mode>().unwrap(), mode);
        }
        let typed: Mode = " Shared + JWT_key+session-db".parse().unwrap();
        assert_eq!(typed.to_string(), "jwt-key+shared");
        for wrong in ["", "jwt", "files+forwarded", "shared+"] {
            assert!(wrong.parse::<Mode>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_default_plan_meets_every_value_in_four_plays_and_varies() {
        let mut mixes = BTreeSet::new();
        for name in 0..100 {
            let plan = Modes::ALL.plan(&name.to_string(), &Profile::DEFAULT, Spread::EachValue);
            let values: BTreeSet<_> = plan.iter().flat_map(|mode| mode.values()).collect();
            assert_eq!((plan[0], plan.len(), values.len()), (Mode::PLAIN, 4, 9));
            mixes.extend(plan);
        }
        assert!(mixes.len() > 15, "{mixes:?}");
    }

    #[test]
    fn a_thorough_plan_meets_every_pair() {
        let plan = Modes::ALL.plan("any", &Profile::DEFAULT, Spread::EachPair);
        let pairs = |mode: &Mode| {
            let [a, b, c] = mode.values();
            [(a, b), (a, c), (b, c)]
        };
        let met: BTreeSet<_> = plan.iter().flat_map(pairs).collect();
        assert_eq!(met.len(), 4 * 2 + 4 * 3 + 2 * 3);
        assert!(plan.len() < 16, "{plan:?}");
    }

    #[test]
    fn a_narrow_plan_meets_the_values_of_its_one_axis() {
        let plan = |spread| Modes::ALL.plan("any", &Profile::DEFAULT, spread);
        assert_eq!(plan(Spread::Once), [Mode::PLAIN]);
        let children = plan(Spread::EachChild).into_iter().map(|it| it.child);
        assert_eq!(Vec::from_iter(children), Child::ALL);
        let mut states = Vec::from_iter(plan(Spread::EachState).iter().map(|it| it.state));
        states.sort();
        assert_eq!(states, State::ALL);
    }

    #[test]
    fn a_plan_keeps_to_the_profiles() {
        let plan = Modes::ALL.plan("any", &[Profile::Core], Spread::EachValue);
        let names: Vec<_> = plan.iter().map(Mode::to_string).collect();
        assert_eq!(names, ["plain", "shared+files"]);
    }
}
