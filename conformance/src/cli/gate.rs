//! `chio-conformance gate`: may the new server replace the old one?

use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context as _, Result, ensure};
use console::style;
use tokio_util::sync::CancellationToken;

use super::judge::{Judge, Judging, Record};
use super::outputs::{self, GATE_FOLDER, NEW_FILES, OLD_FILES, ReportFiles};
use super::server::{LaunchOptions, ServerOptions};
use super::{print, upgrade};
use crate::baseline::Baseline;
use crate::changes::{self, Approvals, Changes};
use crate::observed::Observed;
use crate::report::{Format, Gate, Report, Standing, terminal};
use crate::runner;
use crate::text::counted;

/// Each round plays what still differs twice more on each build. What outlasts them all is a change.
const MOST_ROUNDS: u32 = 10;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Options {
    /// The executable that is in use
    #[arg(long, value_name = "PATH")]
    old: PathBuf,
    /// The executable that is to replace it
    #[arg(long, value_name = "PATH")]
    new: PathBuf,
    /// A file that approves breaking changes, each by its id, or ignores paths
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
    /// Expect of the new server the failures that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The folder for the reports
    #[arg(long, value_name = "DIR", default_value = GATE_FOLDER)]
    out: PathBuf,
    #[command(flatten)]
    launch: LaunchOptions,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    files: ReportFiles,
}

/// What is known so far. It is written out even if the gate cannot finish.
struct Findings {
    gate: Gate,
    old: Option<Report>,
    new: Option<Report>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let gate = options.decide().context("release gate: no verdict")?;
    let verdict = match gate.verdict {
        Standing::Passed => style(gate.headline()).green(),
        _ => style(gate.headline()).red(),
    };
    let (verdict, out) = (verdict.bold(), options.out.display());
    print(&format!(
        "\nrelease gate: {verdict}; the reports are in {out}\n"
    ))?;
    Ok(gate.verdict as u8)
}

impl Options {
    fn decide(&self) -> Result<Gate> {
        let in_out = |(name, format): (&str, Format)| (self.out.join(name), format);
        let old_files = OLD_FILES.map(in_out).to_vec();
        let new_files = [NEW_FILES.map(in_out).to_vec(), self.files.list()].concat();
        for (path, _) in old_files.iter().chain(&new_files) {
            outputs::prepare_to_write(path)?;
        }
        let mut findings = Findings {
            gate: Gate {
                verdict: Standing::Passed,
                old: self.old.display().to_string(),
                new: self.new.display().to_string(),
                steps: Vec::new(),
                changes: Changes::default(),
            },
            old: None,
            new: None,
        };
        let ending = self.take_steps(&mut findings, &runner::watch_for_signals()?);
        let Findings { mut gate, old, new } = findings;
        if let Err(error) = &ending {
            gate.add_step("unfinished", Standing::None, format!("{error:#}"));
        }
        let written = [(old, old_files), (new, new_files)].map(|(report, files)| {
            let Some(mut report) = report else {
                return Ok(());
            };
            report.take_part_in(gate.clone());
            outputs::write_reports(&report, &files)
        });
        ending.and(written.into_iter().collect()).map(|()| gate)
    }

    fn take_steps(&self, findings: &mut Findings, interrupt: &CancellationToken) -> Result<()> {
        ensure!(
            self.judging.selection.shard.is_none(),
            "a gate cannot be run in shards; --quick makes it shorter"
        );
        let approvals = self.accept.as_deref().map(Approvals::read).transpose()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let judge = |path| {
            Judge::new(
                &self.judging,
                &self.server(path),
                Record::RepliesAndSurvey,
                interrupt,
            )
        };
        let (old_judge, new_judge) = (judge(&self.old)?, judge(&self.new)?);
        let gate = &mut findings.gate;
        findings.new = Some(new_judge.unplayed("the gate ended before it came to this server"));

        heading("the old server, for comparison")?;
        let old = findings.old.insert(old_judge.report(false, |_| {})?);
        old.trim();
        confirm_verdict("old", old)?;
        print(&format!("{}\n", old.headline()))?;

        heading("conformance")?;
        let new = findings.new.insert(new_judge.report(false, |_| {})?);
        baseline.unwrap_or_default().apply(new);
        new.trim();
        print(&terminal::render(new))?;
        confirm_verdict("new", new)?;
        add_step(gate, "conformance", new.shortfall());

        heading("changes")?;
        let (old, new) = (
            old.observed.get_or_insert_default(),
            new.observed.get_or_insert_default(),
        );
        settle_differences((&old_judge, old), (&new_judge, new))?;
        for path in &self.judging.also {
            ensure!(
                old.serves(path) || new.serves(path),
                "--also {path}: neither build answers it with a success, so there is nothing to compare"
            );
        }
        gate.changes = changes::between(old, new, &approvals.unwrap_or_default());
        print(&gate.changes.for_the_terminal()?)?;
        let breaks = gate.changes.stop_a_release().then(|| gate.changes.tally());
        add_step(gate, "changes", breaks);

        heading("upgrade")?;
        let changed = gate.changes.changed_keys();
        let lost = upgrade::check(&self.old, &self.server(&self.new), &changed, interrupt)?;
        add_step(gate, "upgrade", lost);
        Ok(())
    }

    fn server(&self, path: &Path) -> ServerOptions {
        ServerOptions {
            server: Some(path.to_owned()),
            launch: self.launch.clone(),
        }
    }
}

/// One sample cannot tell a change from chance, so what differs is played again on both builds.
fn settle_differences(
    (old_judge, old): (&Judge, &mut Observed),
    (new_judge, new): (&Judge, &mut Observed),
) -> Result<()> {
    for round in 0..MOST_ROUNDS {
        // A difference that was chance in its first plays may show in hundreds more.
        let plays = changes::unsettled_plays(old, new, 1 << round.saturating_sub(1));
        if plays.is_empty() {
            break;
        }
        terminal::remark(&format!(
            "repeating {}, to rule out chance",
            counted(plays.len(), "case")
        ));
        // Side by side, so that both builds meet the same load.
        thread::scope(|scope| {
            let of_the_old = scope.spawn(|| old_judge.repeat(&plays, 2, old));
            new_judge.repeat(&plays, 2, new)?;
            of_the_old.join().ok().context("a worker panicked")?
        })?;
    }
    Ok(())
}

fn add_step(gate: &mut Gate, name: &str, problems: Option<String>) {
    match problems {
        Some(problems) => gate.add_step(name, Standing::Failed, problems),
        None => gate.add_step(name, Standing::Passed, String::new()),
    }
}

fn heading(step: &str) -> Result<()> {
    print(&format!("\n{}\n", style(format!("== {step}")).bold()))
}

fn confirm_verdict(side: &str, report: &Report) -> Result<()> {
    let errors = report.errors.join("; ");
    ensure!(
        errors.is_empty(),
        "the {side} server could not be judged: {errors}"
    );
    Ok(())
}
