//! `chio-conformance merge`: the verdict and the reports of a run that was played in shards.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};

use super::conclusion;
use crate::observed::Observed;
use crate::report::{Invocation, Report};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The JSON report of each shard
    #[arg(value_name = "REPORT.json", required = true)]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    conclusion: conclusion::Options,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let conclusion = options.conclusion.prepare()?;
    let shards = read_every_shard(&options.reports)?;
    let first = shards.first().context("there is no report")?;
    let invocation = Invocation {
        server: first.server.clone(),
        selection: first.selection.clone(),
        strict: first.strict,
        command: first.command.clone(),
    };
    let (mut scenarios, mut errors, mut millis) = (Vec::new(), Vec::new(), 0);
    let mut observed = Observed::default();
    for shard in shards {
        scenarios.extend(shard.scenarios);
        errors.extend(shard.errors);
        millis += shard.millis;
        observed.append(shard.observed.unwrap_or_default());
    }

    let mut in_order = Vec::new();
    for play in invocation.selection.plays()? {
        let (name, mode) = (play.scenario.name, play.mode);
        match scenarios
            .iter()
            .position(|it| it.name == name && it.mode == mode)
        {
            Some(position) => in_order.push(scenarios.swap_remove(position)),
            None if errors.is_empty() => errors.push(format!("no shard ran {name}, mode {mode}")),
            None => {}
        }
    }
    let mut report = Report::new(invocation, in_order, errors, millis);
    report.observed = Some(observed);
    conclusion.reach(report)
}

/// In their order, each with the selection of the whole.
fn read_every_shard(paths: &[PathBuf]) -> Result<Vec<Report>> {
    let (mut shards, mut count) = (BTreeMap::<_, (Report, &PathBuf)>::new(), None);
    for path in paths {
        let (mut report, name) = (Report::read(path)?, path.display());
        let Some(shard) = report.selection.shard.take() else {
            bail!("{name} is not the report of a `run --shard`");
        };
        ensure!(
            report.is_by_this_suite(),
            "{name} is by another version of the suite"
        );
        if let Some((other, other_path)) = shards.values().next() {
            let (is_alike, other_name) = (count == Some(shard.count), other_path.display());
            ensure!(
                is_alike && report.server == other.server && report.is_run_like(other),
                "{name} and {other_name} are not shards of one run: they differ in the number of shards, \
                 the server or the selection\n  {}, {}\n  {}, {}",
                report.server,
                report.provenance(),
                other.server,
                other.provenance()
            );
        }
        count = Some(shard.count);
        if let Some((_, twin)) = shards.insert(shard.number, (report, path)) {
            bail!("{name} and {} are both shard {shard}", twin.display());
        }
    }
    let count = count.unwrap_or_default();
    let missing = (1..=count).filter(|number| !shards.contains_key(number));
    let missing = Vec::from_iter(missing.map(|number| format!("{number}/{count}")));
    ensure!(
        missing.is_empty(),
        "no report is given for shard {}",
        missing.join(", ")
    );
    Ok(shards.into_values().map(|(report, _)| report).collect())
}
