//! What the tests need to make each scenario, and each fault, a test. Not a stable interface.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::harness::{Settings, Testbed};
use crate::mode::Mode;
use crate::record::ScenarioReport;
use crate::requirements::Profile;
use crate::selection::{Play, Selection};
use crate::{report, runner, scenarios, snapshot};

pub struct Played {
    /// Everything that went wrong, as the terminal would show it. Empty after a pass.
    pub problems: String,
    /// The normalised bodies by name, not yet compared with anything.
    pub bodies: BTreeMap<String, Value>,
}

/// The lengthy ones first.
pub fn scenario_names() -> Vec<&'static str> {
    let mut all: Vec<_> = scenarios::all().collect();
    all.sort_by_key(|scenario| !scenario.is_lengthy());
    all.iter().map(|scenario| scenario.name).collect()
}

/// The id of every requirement that some scenario checks.
pub fn checked_requirements() -> BTreeSet<&'static str> {
    let declared = scenarios::all().flat_map(|scenario| scenario.requirements);
    declared.copied().collect()
}

/// Each requirement of a default run, with each value of a mode that one of its scenarios holds for.
pub fn values_to_meet() -> BTreeSet<(&'static str, &'static str)> {
    let mut all = BTreeSet::new();
    for scenario in scenarios::all().filter(|it| it.needs() != Some(Profile::Slow)) {
        for value in scenario.modes.iter().flat_map(Mode::values) {
            all.extend(scenario.requirements.iter().map(|id| (*id, value)));
        }
    }
    all
}

/// The bearer, the child and the state of a mode.
pub fn values_of(mode: &str) -> Result<[&'static str; 3]> {
    Ok(mode.parse::<Mode>()?.values())
}

/// Every embedded snapshot, as its scenario and its name.
pub fn snapshot_names() -> Vec<(&'static str, &'static str)> {
    snapshot::names().collect()
}

/// Plays it in the mode that its snapshots belong to.
pub fn play(name: &str, server: &Path, suite: &Path) -> Result<Played> {
    let scenario = scenarios::all()
        .find(|each| each.name == name)
        .context("no such scenario")?;
    let testbed = Testbed::new(Settings {
        server: server.to_owned(),
        suite: suite.to_owned(),
        patience: 3.0,
        passed_env: Vec::new(),
        strict: true,
        compare_snapshots: false,
    })?;
    let mode = scenario.modes.first();
    let played = runner::run_one(
        &testbed,
        &Play {
            scenario,
            mode,
            brief: false,
        },
        &CancellationToken::new(),
    )?;
    Ok(Played {
        problems: report::terminal::scenario_problems(&played),
        bodies: played.bodies,
    })
}

/// Where to look for a fault, among the plays of a default run.
pub struct Search<'a> {
    pub requirement: &'a str,
    /// A glob that narrows the requirement's scenarios.
    pub scenarios: Option<&'a str>,
    /// The name of a play's mode must hold one of these words, if there are any.
    pub modes: &'a [String],
}

/// Plays one scenario after another, the likeliest first, until one of them fails the requirement.
/// A blocked requirement is no catch. Returns what the plays reported, and whether the last caught it.
pub fn catch(
    search: &Search,
    server: &Path,
    suite: &Path,
    env: (&str, &str),
) -> Result<(bool, String)> {
    let id = search.requirement.to_owned();
    let selection = Selection {
        requirements: vec![id.clone()],
        scenarios: Vec::from_iter(search.scenarios.map(str::to_owned)),
        ..Selection::default()
    };
    let mut plays = selection.resolved()?.plays()?;
    plays.retain(|play| {
        let mode = play.mode.to_string();
        search.modes.is_empty() || search.modes.iter().any(|word| mode.contains(word))
    });
    plays.sort_by_key(|Play { scenario, mode, .. }| {
        let is_its_section = id.to_lowercase().starts_with(scenario.parts().0);
        (*mode != scenario.modes.first(), !is_its_section)
    });

    let testbed = Testbed::new(Settings {
        server: server.to_owned(),
        suite: suite.to_owned(),
        patience: 1.0,
        passed_env: vec![(env.0.to_owned(), env.1.into())],
        strict: false,
        compare_snapshots: true,
    })?;
    let caught = CancellationToken::new();
    let stop = caught.clone();
    let _ = testbed
        .on_problem
        .set(Box::new(move |_, report: ScenarioReport| {
            if report.failures.iter().any(|it| it.requirement == id) {
                stop.cancel();
            }
        }));
    let mut reported = String::new();
    for play in plays.iter().take_while(|_| !caught.is_cancelled()) {
        let played = runner::run_one(&testbed, play, &caught)?;
        reported += &format!("{} in {}\n", played.name, played.mode);
        reported += &report::terminal::scenario_problems(&played);
    }
    Ok((caught.is_cancelled(), reported))
}
