//! Each scenario as a test of its own, against the reference server, in the mode that its snapshots
//! belong to. insta matches its snapshots exactly. `ci/conformance` plays the other modes.

mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use chio_conformance::testing::{self, Blocks};
use libtest_mimic::{Arguments, Failed, Trial};

const BLOCKS_FOLDER: &str = "blocks";

static BLOCKS: LazyLock<Result<Blocks, Failed>> =
    LazyLock::new(|| Ok(testing::blocks(support::server(), support::suite())?));

fn main() {
    let mut arguments = Arguments::from_args();
    // Scenarios mostly wait.
    arguments.test_threads.get_or_insert(8);
    let mut trials = Vec::new();
    for name in testing::scenario_names() {
        trials.push(Trial::test(name, move || play(name)));
    }
    trials.push(Trial::test(BLOCKS_FOLDER, || {
        assert_files(BLOCKS_FOLDER, &blocks()?.files())
    }));
    trials.push(Trial::test(
        "every_snapshot_has_a_scenario",
        every_snapshot_has_a_scenario,
    ));
    libtest_mimic::run(&arguments, trials).exit();
}

fn blocks() -> Result<&'static Blocks, Failed> {
    BLOCKS.as_ref().map_err(Failed::clone)
}

fn play(scenario: &str) -> Result<(), Failed> {
    let played = testing::play(scenario, support::server(), support::suite(), blocks()?)?;
    if !played.problems.is_empty() {
        return Err(played.problems.into());
    }
    assert_files(scenario, &played.files)
}

/// The test that makes this file: a scenario, or the one of the blocks.
fn owner_of(path: &str) -> &str {
    match path.split_once('/') {
        Some((BLOCKS_FOLDER, _)) => BLOCKS_FOLDER,
        _ => path.split_once("__").map_or(path, |(scenario, _)| scenario),
    }
}

/// `files` must be all that `owner` has.
fn assert_files(owner: &str, files: &BTreeMap<String, String>) -> Result<(), Failed> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("snapshots");
    for (path, text) in files {
        let (folder, name) = path.split_once('/').ok_or("a name without a section")?;
        insta::with_settings!({
            snapshot_path => root.join(folder),
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(name, text);
        });
    }
    match testing::snapshot_files().find(|it| owner_of(it) == owner && !files.contains_key(*it)) {
        Some(path) => Err(format!("snapshots/{path}.snap is no longer taken; delete it").into()),
        None => Ok(()),
    }
}

fn every_snapshot_has_a_scenario() -> Result<(), Failed> {
    let mut owners = testing::scenario_names();
    owners.push(BLOCKS_FOLDER);
    match testing::snapshot_files().find(|path| !owners.contains(&owner_of(path))) {
        Some(path) => Err(format!("snapshots/{path}.snap belongs to no scenario").into()),
        None => Ok(()),
    }
}
