//! The scenarios, by the sections of the requirements.
//!
//! A scenario sees a process and HTTP, nothing else. It tells set-up from claim by two verbs:
//! `set_up` needs a 200, and otherwise ends the scenario with `Err`, which blocks what it declared;
//! `send` takes any reply, for `cx.check` to judge. A wrong answer is recorded, and the scenario goes
//! on, so one run shows all of them. `cx.step` labels what follows.

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::harness::Context;
use crate::mode::{Mode, Modes};
use crate::requirements::Profile;

/// Lists a module's scenarios, each with the modes that it holds in and the requirements that it checks.
/// The doc comment of an entry tells its steps, one sentence or two on each line. `explain` prints them.
macro_rules! scenarios {
    ($section:literal, $(
        $(#[doc = $step:literal])*
        $function:ident in $modes:ident: [$($id:ident),+ $(,)?]
    ),+ $(,)?) => {
        pub(in crate::scenarios) const SCENARIOS: &[crate::scenarios::Scenario] = &[$(
            crate::scenarios::Scenario {
                name: concat!($section, "/", stringify!($function)),
                steps: &[$($step.trim_ascii()),*],
                requirements: &[$($id.name()),+],
                modes: $modes,
                run: |cx| Box::pin($function(cx)),
            }
        ),+];
    };
}

mod activity;
mod authority;
mod budget;
mod clock;
mod crash;
mod enforce_access;
mod enforce_policy;
mod format;
mod forward;
mod gate;
mod gate_situations;
mod health;
mod life;
mod life_effects;
mod limit;
mod metrics;
mod modes;
mod oauth;
mod oauth_tokens;
mod origin;
mod overlap;
mod prelude;
mod rate_limit;
mod reaper;
mod receipt;
mod receipt_filters;
mod receipt_lists;
mod recovery;
mod resumed;
mod revoke;
mod revoked_calls;
mod rotation;
mod route;
mod session;
mod session_views;
mod single_store;
mod situations;
mod slow;
mod start;
mod steps;
mod timings;

const MODULES: &[&[Scenario]] = &[
    route::SCENARIOS,
    gate::SCENARIOS,
    gate_situations::SCENARIOS,
    origin::SCENARIOS,
    rate_limit::SCENARIOS,
    start::SCENARIOS,
    health::SCENARIOS,
    timings::SCENARIOS,
    authority::SCENARIOS,
    rotation::SCENARIOS,
    receipt::SCENARIOS,
    receipt_lists::SCENARIOS,
    receipt_filters::SCENARIOS,
    limit::SCENARIOS,
    budget::SCENARIOS,
    revoke::SCENARIOS,
    revoked_calls::SCENARIOS,
    session::SCENARIOS,
    session_views::SCENARIOS,
    life::SCENARIOS,
    life_effects::SCENARIOS,
    activity::SCENARIOS,
    reaper::SCENARIOS,
    metrics::SCENARIOS,
    oauth::SCENARIOS,
    oauth_tokens::SCENARIOS,
    forward::data::SCENARIOS,
    forward::queries::SCENARIOS,
    forward::trust::SCENARIOS,
    forward::failure::SCENARIOS,
    overlap::SCENARIOS,
    format::SCENARIOS,
    resumed::SCENARIOS,
    enforce_access::SCENARIOS,
    enforce_policy::SCENARIOS,
    crash::SCENARIOS,
    recovery::SCENARIOS,
    single_store::SCENARIOS,
    slow::SCENARIOS,
];

pub(crate) struct Scenario {
    /// `section/what_it_shows`. The section is also the folder of its snapshots.
    pub name: &'static str,
    /// What it does and expects, for a reader who has not seen its source.
    pub steps: &'static [&'static str],
    pub requirements: &'static [&'static str],
    /// Those in which its claims hold.
    pub modes: Modes,
    run: for<'a> fn(&'a Context) -> LocalBoxFuture<'a, Result<()>>,
}

pub(crate) fn all() -> impl Iterator<Item = &'static Scenario> {
    MODULES.iter().copied().flatten()
}

pub(crate) fn checking(id: &str) -> impl Iterator<Item = &'static Scenario> {
    all().filter(move |scenario| scenario.requirements.contains(&id))
}

impl Scenario {
    pub(crate) async fn play(&self, cx: &Context, mode: Mode) -> Result<()> {
        cx.enter(mode, mode == self.modes.first()).await?;
        (self.run)(cx).await
    }

    /// The section, and the rest of the name.
    pub(crate) fn parts(&self) -> (&'static str, &'static str) {
        self.name.split_once('/').unwrap_or(("", self.name))
    }

    /// The profile without which it does not run, whatever else it checks on the way.
    pub(crate) fn needs(&self) -> Option<Profile> {
        match self.parts().0 {
            "oauth" => Some(Profile::Oauth),
            "forward" => Some(Profile::Forward),
            "resumed" => Some(Profile::Format),
            "slow" => Some(Profile::Slow),
            _ => None,
        }
    }

    /// These start early, so that a run does not end with one of them alone.
    pub(crate) fn is_lengthy(&self) -> bool {
        matches!(
            self.parts().0,
            "slow" | "limit" | "life" | "resumed" | "enforce"
        )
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
