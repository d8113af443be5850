//! `chio-conformance explore`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context as _, Result};
use console::style;
use indicatif::ProgressBar;

use super::print;
use super::server::ServerOptions;
use crate::explore::{self, Sequence};
use crate::explorer::{Case, Explorer};
use crate::harness::{Settings, Testbed};
use crate::mode::Mode;
use crate::record::Failure;
use crate::report::{Finding, Judged, Outcome, terminal};
use crate::{requirements, runner};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    server: ServerOptions,
    /// The seed of the first sequence; each next one adds 1 [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Sequences to run, each on a fresh edge
    #[arg(long, value_name = "N", default_value_t = 80, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    cases: u64,
    /// The most clients that take their steps at once; with 1, no requests overlap
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=16))]
    clients: u8,
    /// How to launch the edge, such as shared or jwt-key+forwarded
    #[arg(long, value_name = "NAME", default_value_t)]
    mode: Mode,
    /// Run just this sequence, such as 'open a, revoke a1 | call a echo, restart'
    #[arg(long, value_name = "STEPS", conflicts_with_all = ["seed", "cases", "clients"])]
    steps: Option<Sequence>,
    /// Fail on an unmet SHOULD
    #[arg(long)]
    strict: bool,
}

/// What the sequences that agreed with the model came to.
#[derive(Default)]
struct Tally {
    sequences: usize,
    steps: usize,
    checked: BTreeSet<String>,
    /// Each missed SHOULD, with the first sequence that missed it.
    warnings: BTreeMap<String, Sequence>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let explorer = Explorer {
        testbed: Testbed::new(Settings {
            strict: options.strict,
            ..options.server.settings()?
        })?,
        mode: options.mode,
        interrupt: runner::watch_for_signals()?,
    };
    let (started, mut tally) = (Instant::now(), Tally::default());
    if let Some(steps) = &options.steps {
        let case = explorer.play_until(steps, |case| case.played.disagreement.is_some())?;
        if case.played.disagreement.is_some() {
            print(&options.describe(&case)?)?;
            return Ok(1);
        }
        tally.add(&case);
    } else {
        let first = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
        terminal::remark(&format!(
            "exploring with --seed {first} --cases {}",
            options.cases
        ));
        let progress = ProgressBar::new(options.cases);
        for seed in (0..options.cases).map(|case| first.wrapping_add(case)) {
            let case = explorer.play(&explore::sequence(seed, options.clients.into()))?;
            if case.played.disagreement.is_some() {
                progress.finish_and_clear();
                print(&options.shrink_and_describe(&explorer, case, seed)?)?;
                return Ok(1);
            }
            tally.add(&case);
            progress.inc(1);
        }
        progress.finish_and_clear();
    }
    print(&tally.describe(options, started)?)?;
    Ok(0)
}

impl Options {
    fn command(&self, strict: bool) -> String {
        let command = self.server.command("explore", strict);
        match self.mode {
            Mode::PLAIN => command,
            mode => format!("{command} --mode {mode}"),
        }
    }

    fn replay(&self, sequence: &Sequence, strict: bool) -> String {
        match sequence.turns() {
            [] => format!("{} --cases 1", self.command(strict)),
            _ => format!("{} --steps '{sequence}'", self.command(strict)),
        }
    }

    fn shrink_and_describe(&self, explorer: &Explorer, case: Case, seed: u64) -> Result<String> {
        let length = case.played.taken.turns().len();
        terminal::remark(&format!(
            "seed {seed} disagrees with the model at step {length}; shrinking"
        ));
        let shrunk = explorer.shrink(case);
        let cut_short = match shrunk.finished {
            true => "",
            false => " (shrinking was cut short, so a shorter sequence may exist)",
        };
        Ok(format!(
            "{}found at step {length} of: {} --clients {} --seed {seed} --cases 1{cut_short}\n",
            self.describe(&shrunk.case)?,
            self.command(self.strict),
            self.clients
        ))
    }

    fn describe(&self, case: &Case) -> Result<String> {
        let id = case
            .played
            .disagreement
            .as_ref()
            .context("no disagreement")?;
        let (section, requirement) = requirements::find(id)?;
        let report = &case.report;
        // What follows the first wrong answer is its echo.
        let failure = report.failures.iter().find(|each| each.requirement == *id);
        // The steps are its history. The exchanges before its own are only reads of the audit.
        let failure = failure.map(|failure| Failure {
            exchanges: Vec::from_iter(failure.exchanges.last().cloned()),
            ..failure.clone()
        });
        let failure = failure.as_ref();
        let judged = Judged {
            id: id.clone(),
            level: requirement.level,
            profile: section.profile,
            outcome: failure.map_or(Outcome::Blocked, |_| Outcome::Failed),
            reason: None,
        };
        let finding = Finding {
            judged: &judged,
            text: &requirement.text,
            failures: Vec::from_iter(failure.map(|failure| (report, failure))),
            blockages: Vec::from_iter(report.blocked.iter().map(|blockage| (report, blockage))),
            left_out: 0,
            holds_in: BTreeSet::new(),
            rerun: self.replay(&case.played.taken, self.strict),
        };
        let outcome = judged.outcome.to_string().to_uppercase();
        let steps = case.played.taken.turns();
        let heading = format!("{outcome} {id} ({}) at step {}", judged.level, steps.len());
        let mut text = format!("{}\n", style(heading).red().bold());
        for (step, number) in steps.iter().zip(1..) {
            text += &format!("{number:>4}. {step}\n");
        }
        Ok(format!("{text}\n{}\n", terminal::explain(&finding)))
    }
}

impl Tally {
    fn add(&mut self, case: &Case) {
        self.sequences += 1;
        self.steps += case.played.taken.steps().len();
        let checked = case.report.checks.iter().filter(|(_, count)| **count > 0);
        self.checked.extend(checked.map(|(id, _)| id.clone()));
        for id in case.missed() {
            self.warnings.entry(id).or_insert(case.played.taken.clone());
        }
    }

    fn describe(&self, options: &Options, started: Instant) -> Result<String> {
        let mut text = String::new();
        for (id, sequence) in &self.warnings {
            let (_, requirement) = requirements::find(id)?;
            text += &format!(
                "{}\n  {}\n  rerun: {}\n\n",
                style(format!("WARNED {id} ({})", requirement.level))
                    .yellow()
                    .bold(),
                requirement.text,
                options.replay(sequence, true)
            );
        }
        Ok(format!(
            "{text}{} (sequences: {}, steps: {}, requirements checked: {}, seconds: {:.1})\n",
            style("no disagreement").green().bold(),
            self.sequences,
            self.steps,
            self.checked.len(),
            started.elapsed().as_secs_f64()
        ))
    }
}
