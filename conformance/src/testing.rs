//! What `tests/scenarios.rs` needs to make each scenario a test. Not a stable interface.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::harness::{Settings, Testbed};
use crate::mode::Mode;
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

/// Every embedded snapshot, as its scenario and its name.
pub fn snapshot_names() -> Vec<(&'static str, &'static str)> {
    snapshot::names().collect()
}

/// The modes that a scenario is played in by default. Its snapshots belong to the first.
pub fn modes_of(name: &str) -> Vec<String> {
    let selection = Selection::default().resolved().unwrap_or_default();
    let scenario = scenarios::all().filter(|each| each.name == name);
    let modes = scenario.flat_map(|it| selection.modes_of(it));
    modes.map(|mode| mode.to_string()).collect()
}

pub fn play(name: &str, mode: &str, server: &Path, suite: &Path) -> Result<Played> {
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
    let mode: Mode = mode.parse()?;
    let played = runner::run_one(
        &testbed,
        &Play { scenario, mode },
        &CancellationToken::new(),
    )?;
    Ok(Played {
        problems: report::terminal::scenario_problems(&played),
        bodies: played.bodies,
    })
}
