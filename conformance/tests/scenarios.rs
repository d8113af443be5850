//! Each scenario as a test of its own, against the reference server, in the mode that its snapshots
//! belong to. insta matches its bodies exactly. `ci/conformance` plays the other modes.

mod support;

use std::path::Path;

use chio_conformance::testing;
use libtest_mimic::{Arguments, Failed, Trial};

fn main() {
    let mut arguments = Arguments::from_args();
    // Scenarios mostly wait.
    arguments.test_threads.get_or_insert(8);
    let mut trials = Vec::new();
    for name in testing::scenario_names() {
        trials.push(Trial::test(name, move || play(name)));
    }
    trials.push(Trial::test(
        "every_snapshot_has_a_scenario",
        every_snapshot_has_a_scenario,
    ));
    libtest_mimic::run(&arguments, trials).exit();
}

fn play(scenario: &str) -> Result<(), Failed> {
    let played = testing::play(scenario, support::server(), support::suite())?;
    if !played.problems.is_empty() {
        return Err(played.problems.into());
    }
    let (section, short_name) = scenario.split_once('/').ok_or("a name without a section")?;
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("snapshots")
            .join(section),
    );
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| {
        for (name, body) in &played.bodies {
            insta::assert_json_snapshot!(format!("{short_name}__{name}"), body);
        }
    });
    let mut stored = testing::snapshot_names().into_iter();
    match stored.find(|(owner, name)| *owner == scenario && !played.bodies.contains_key(*name)) {
        Some((_, name)) => Err(format!("the snapshot {name} is no longer taken; delete it").into()),
        None => Ok(()),
    }
}

fn every_snapshot_has_a_scenario() -> Result<(), Failed> {
    let scenarios = testing::scenario_names();
    match testing::snapshot_names()
        .iter()
        .find(|(owner, _)| !scenarios.contains(owner))
    {
        Some((owner, name)) => Err(format!("{owner}__{name}.snap belongs to no scenario").into()),
        None => Ok(()),
    }
}
