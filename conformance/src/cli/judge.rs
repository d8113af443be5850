//! Plays a selection against one server, for `run` and `gate`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, available_parallelism};
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::keep::Keeper;
use super::server::ServerOptions;
use crate::harness::{Settings, Testbed};
use crate::mode::Mode;
use crate::observed::{Observed, PlayName};
use crate::record::ScenarioReport;
use crate::report::terminal::Progress;
use crate::report::{Invocation, Report};
use crate::runner;
use crate::scenarios::{self, survey};
use crate::selection::{Play, Selection};

const MOST_FURTHER_PATHS: usize = 200;

// What is judged, and how. Clap would show a doc comment as the help of each command that has these.
#[derive(Clone, clap::Args)]
pub(crate) struct Judging {
    #[command(flatten)]
    pub selection: Selection,
    /// Fail on an unmet SHOULD, and on a key that a snapshot lacks
    #[arg(long)]
    pub strict: bool,
    /// Scenarios to run at once [default: eight for each core, up to 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub jobs: Option<u16>,
    /// Also read this path with the admin token, to compare it between builds
    #[arg(long, value_name = "PATH", value_parser = further_path)]
    pub also: Vec<String>,
}

/// How much of a server's behaviour a report keeps, beside the findings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Record {
    Nothing,
    Replies,
    RepliesAndSurvey,
}

pub(crate) struct Judge {
    testbed: Arc<Testbed>,
    invocation: Invocation,
    record: Record,
    jobs: usize,
    interrupt: CancellationToken,
}

fn further_path(path: &str) -> Result<String, &'static str> {
    let is_plain = |it: char| it.is_ascii_graphic() && it != '#';
    (path.starts_with('/') && path.chars().all(is_plain))
        .then(|| path.to_owned())
        .ok_or("it must be a path as it stands in a URL, such as /admin/ext/status?limit=5")
}

impl Judge {
    pub(crate) fn new(
        judging: &Judging,
        server: &ServerOptions,
        record: Record,
        interrupt: &CancellationToken,
    ) -> Result<Self> {
        let selection = judging.selection.clone().resolved()?;
        selection.plays()?;
        ensure!(
            judging.also.len() <= MOST_FURTHER_PATHS,
            "--also takes up to {MOST_FURTHER_PATHS} paths"
        );
        let testbed = Testbed::new(Settings {
            strict: judging.strict,
            observes: record != Record::Nothing,
            further_paths: judging.also.clone(),
            ..server.settings()?
        })?;
        let named = server.server.as_ref().unwrap_or(&testbed.settings.server);
        // Scenarios mostly wait, so there are more of them than cores.
        let cores = available_parallelism().map_or(1, usize::from);
        Ok(Self {
            invocation: Invocation {
                server: named.display().to_string(),
                command: server.command("run", judging.strict),
                strict: judging.strict,
                selection,
            },
            jobs: judging.jobs.map_or((cores * 8).min(32), usize::from),
            interrupt: interrupt.clone(),
            testbed,
            record,
        })
    }

    /// Where no progress bar shows, `log` gets a line for each play.
    pub(crate) fn report(&self, keep_edge: bool, log: fn(&str)) -> Result<Report> {
        let (selection, interrupt) = (&self.invocation.selection, &self.interrupt);
        let plays = selection.plays()?;
        let keeper =
            keep_edge.then(|| Keeper::install(&self.testbed, selection.clone(), interrupt.clone()));
        let (started, progress) = (Instant::now(), Progress::new(plays.len(), log));
        let unstartable = runner::try_to_start(&self.testbed, interrupt)?;
        runner::try_the_manners(&self.testbed, interrupt)?;
        let mut observed = Observed::default();
        // The survey mostly waits. In a run of its own, its stalls give up no scenario.
        let (run, surveyed) = thread::scope(|scope| {
            let survey = scope.spawn(|| self.sample(&self.survey(), &mut observed));
            let run = runner::run_all(&self.testbed, &plays, self.jobs, interrupt, |each| {
                progress.finished(each, selection);
            });
            (
                run,
                survey.join().ok().context("a worker panicked").flatten(),
            )
        });
        let mut run = run?;
        progress.clear();
        if let (Err(error), true) = (surveyed, run.errors.is_empty()) {
            run.errors.push(format!("{error:#}"));
        }
        keeper.inspect(|keeper| keeper.settle(&mut run));
        run.errors.splice(..0, unstartable);
        let millis = started.elapsed().as_millis() as u64;
        let mut report = Report::new(self.invocation.clone(), run.scenarios, run.errors, millis);
        if self.record != Record::Nothing {
            report.scenarios.iter_mut().for_each(|it| observed.add(it));
            report.observed = Some(observed);
        }
        Ok(report)
    }

    pub(crate) fn unplayed(&self, reason: &str) -> Report {
        Report::new(
            self.invocation.clone(),
            Vec::new(),
            vec![reason.to_owned()],
            0,
        )
    }

    fn survey(&self) -> Vec<Play> {
        let selection = &self.invocation.selection;
        let mut plays = Vec::from_iter(survey::all().flat_map(|it| selection.plays_of(it)));
        plays.retain(|Play { scenario, mode, .. }| match self.record {
            Record::Nothing => false,
            Record::Replies => {
                selection.is_wide() && scenario.name == survey::ESSENTIAL && *mode == Mode::PLAIN
            }
            Record::RepliesAndSurvey => selection.is_wide() || scenario.name != survey::LENGTHY,
        });
        plays
    }

    /// Plays each of these so many more times, only to see what it gets.
    pub(crate) fn repeat(
        &self,
        names: &BTreeSet<PlayName>,
        times: usize,
        observed: &mut Observed,
    ) -> Result<()> {
        let all = || scenarios::all().chain(survey::all());
        let plays = (0..times).flat_map(|_| all());
        let plays = plays.flat_map(|scenario| self.invocation.selection.plays_of(scenario));
        let plays = plays.filter(|play| names.contains(&play.name()));
        self.sample(&Vec::from_iter(plays), observed)
    }

    fn sample(&self, plays: &[Play], observed: &mut Observed) -> Result<()> {
        let run = runner::run_all(&self.testbed, plays, self.jobs, &self.interrupt, |_| {})?;
        let faults = run.scenarios.iter().flat_map(|it| &it.suite_faults);
        let errors = BTreeSet::from_iter(run.errors.iter().chain(faults).cloned());
        ensure!(errors.is_empty(), "{}", Vec::from_iter(errors).join("; "));
        for mut play in run.scenarios {
            match survey::all().any(|it| it.name == play.name) {
                true => judge_only_its_end(&mut play),
                false => play.keep_only(|id| self.invocation.selection.judges(id)),
            }
            observed.add(&mut play);
        }
        Ok(())
    }
}

/// No requirement holds in a survey. All that counts is whether the edge let it get to its end.
fn judge_only_its_end(play: &mut ScenarioReport) {
    play.checks = [(survey::ITS_END.to_owned(), 1)].into();
    play.failures.clear();
    for blockage in &mut play.blocked {
        survey::ITS_END.clone_into(&mut blockage.requirement);
    }
}
