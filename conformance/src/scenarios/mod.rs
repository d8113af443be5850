//! The scenarios, one module for each section of the requirements.
//!
//! A scenario sees a process and HTTP, nothing else. `Err` means that it could not go on, which
//! blocks what it declared; a wrong answer is a recorded check, so one run shows all of them.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::harness::Context;
use crate::mode::{Bearer, Child, Mode, Modes, State};
use crate::requirements::Profile;

const PLAIN: Modes = Modes {
    bearers: &[Bearer::Static],
    children: &[Child::Dedicated],
    states: &[State::SessionDb],
};

/// Lists a module's scenarios, each with the requirement ids that it checks.
macro_rules! scenarios {
    ($section:literal, $($function:ident: [$($id:ident),+ $(,)?]),+ $(,)?) => {
        pub(in crate::scenarios) const SCENARIOS: &[crate::scenarios::Scenario] = &[$(
            crate::scenarios::Scenario {
                name: concat!($section, "/", stringify!($function)),
                requirements: &[$($id.name()),+],
                modes: crate::scenarios::PLAIN,
                run: |cx| Box::pin($function(cx)),
            }
        ),+];
    };
}

mod authority;
mod budget;
mod format;
mod forward;
mod gate;
mod gate_state;
mod health;
mod life;
mod limit;
mod metrics;
mod oauth;
mod origin;
mod overlap;
mod rate_limit;
mod reaper;
mod receipt;
mod receipt_filters;
mod restart;
mod revoke;
mod route;
mod session;
mod slow;
mod start;
mod steps;

const MODULES: &[&[Scenario]] = &[
    route::SCENARIOS,
    gate::SCENARIOS,
    gate_state::SCENARIOS,
    origin::SCENARIOS,
    rate_limit::SCENARIOS,
    start::SCENARIOS,
    health::SCENARIOS,
    authority::SCENARIOS,
    receipt::SCENARIOS,
    receipt_filters::SCENARIOS,
    limit::SCENARIOS,
    budget::SCENARIOS,
    revoke::SCENARIOS,
    session::SCENARIOS,
    life::SCENARIOS,
    reaper::SCENARIOS,
    restart::SCENARIOS,
    metrics::SCENARIOS,
    oauth::SCENARIOS,
    forward::data::SCENARIOS,
    forward::trust::SCENARIOS,
    forward::failure::SCENARIOS,
    overlap::SCENARIOS,
    format::SCENARIOS,
    slow::SCENARIOS,
];

pub struct Scenario {
    /// `section/what_it_shows`. The section is also the folder of its snapshots.
    pub name: &'static str,
    pub requirements: &'static [&'static str],
    /// Those in which its claims hold.
    pub modes: Modes,
    run: for<'a> fn(&'a Context) -> LocalBoxFuture<'a, Result<()>>,
}

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    MODULES.iter().copied().flatten()
}

pub fn checking(id: &str) -> impl Iterator<Item = &'static Scenario> {
    all().filter(move |scenario| scenario.requirements.contains(&id))
}

impl Scenario {
    pub async fn play(&self, cx: &Context, mode: Mode) -> Result<()> {
        cx.enter(mode, mode == self.modes.first()).await?;
        (self.run)(cx).await
    }

    /// The section, and the rest of the name.
    pub fn parts(&self) -> (&'static str, &'static str) {
        self.name.split_once('/').unwrap_or(("", self.name))
    }

    /// The profile without which it does not run, whatever else it checks on the way.
    pub fn needs(&self) -> Option<Profile> {
        match self.parts().0 {
            "oauth" => Some(Profile::Oauth),
            "forward" => Some(Profile::Forward),
            "slow" => Some(Profile::Slow),
            _ => None,
        }
    }

    /// These start first, so that a run does not end with one of them alone.
    pub fn is_lengthy(&self) -> bool {
        matches!(self.parts().0, "slow" | "limit" | "life")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::requirements::{self, Level};

    #[test]
    fn names_are_unique_and_declared_ids_can_be_checked() {
        let names: BTreeSet<_> = all().map(|scenario| scenario.name).collect();
        assert_eq!(names.len(), all().count());
        for id in all().flat_map(|scenario| scenario.requirements) {
            let (_, requirement) = requirements::find(id).unwrap();
            assert_eq!(requirement.id, *id);
            assert_ne!(requirement.level, Level::Inner, "{id}");
        }
    }

    #[test]
    #[ignore]
    fn every_requirement_that_shows_from_outside_has_a_scenario() {
        for (_, requirement) in requirements::all() {
            if requirement.level != Level::Inner {
                assert!(
                    checking(&requirement.id).next().is_some(),
                    "{}",
                    requirement.id
                );
            }
        }
    }
}
