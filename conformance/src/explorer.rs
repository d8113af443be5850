//! Plays and shrinks the sequences of `explore`, each in a context of its own.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use tokio_util::sync::CancellationToken;

use crate::explore::{self, Played, Sequence};
use crate::harness::{Context, Testbed};
use crate::mode::Mode;
use crate::record::ScenarioReport;
use crate::runner;

/// A hang costs a whole deadline each time that it is played, so shrinking needs an end.
const SHRINKING_DEADLINE: Duration = Duration::from_secs(120);
/// A race need not go wrong each time that it is played.
const ATTEMPTS_AT_A_RACE: usize = 5;

pub(crate) struct Explorer {
    pub testbed: Arc<Testbed>,
    pub mode: Mode,
    pub interrupt: CancellationToken,
}

pub(crate) struct Case {
    pub played: Played,
    pub report: ScenarioReport,
}

pub(crate) struct Shrunk {
    pub case: Case,
    /// False if time ran out or a signal came.
    pub finished: bool,
}

impl Case {
    /// The requirements that were missed, whatever their level.
    pub(crate) fn missed(&self) -> BTreeSet<String> {
        let failures = self.report.failures.iter();
        failures.map(|each| each.requirement.clone()).collect()
    }
}

impl Explorer {
    /// An error means no verdict: the server cannot be started, or a signal came.
    pub(crate) fn play(&self, sequence: &Sequence) -> Result<Case> {
        let cx = Context::new(&self.testbed, "explore", &[]);
        let (played, mut report) = runner::runtime()?.block_on(async {
            let script = async {
                cx.enter(self.mode, false).await?;
                let played = explore::play(&cx, sequence, self.testbed.settings.strict).await;
                played.map_err(|error| anyhow!("{}", cx.readable(&format!("{error:#}"))))
            };
            let played = self.interrupt.run_until_cancelled(script).await;
            (played, cx.clone().finish(None).await)
        });
        ensure!(
            report.suite_faults.is_empty(),
            "{}",
            report.suite_faults.join("; ")
        );
        let mut played = played.context(runner::INTERRUPTED)??;
        report.mode = self.mode;
        // A crash, or a request without a reply, is a disagreement even under a SHOULD.
        if let (None, Some(breakdown)) = (&played.disagreement, &report.breakdown) {
            let last = report.failures.last().with_context(|| breakdown.clone())?;
            played.disagreement = Some(last.requirement.clone());
        }
        Ok(Case { played, report })
    }

    /// Plays it until `is_wanted`, but only once unless it has a race.
    pub(crate) fn play_until(
        &self,
        sequence: &Sequence,
        is_wanted: impl Fn(&Case) -> bool,
    ) -> Result<Case> {
        let mut case = self.play(sequence)?;
        for _ in 1..ATTEMPTS_AT_A_RACE {
            if sequence.has_a_race() && !is_wanted(&case) {
                case = self.play(sequence)?;
            }
        }
        Ok(case)
    }

    /// Looks for a shorter sequence that falls short of the same requirement.
    pub(crate) fn shrink(&self, mut case: Case) -> Shrunk {
        let deadline = Instant::now() + SHRINKING_DEADLINE.mul_f64(self.testbed.settings.patience);
        let wanted = case.played.disagreement.clone();
        let is_wanted = |case: &Case| case.played.disagreement == wanted;
        let search = explore::shrink(&case.played.taken.clone(), |candidate| {
            if Instant::now() > deadline {
                bail!("out of time");
            }
            let played = self.play_until(candidate, is_wanted)?;
            let fails = is_wanted(&played);
            if fails {
                case = played;
            }
            Ok(fails)
        });
        Shrunk {
            case,
            finished: search.is_ok(),
        }
    }
}
