//! Random sequences of operations, each played on a fresh edge beside a model of the requirements.

mod audit;
mod generate;
mod list;
mod model;
mod play;
mod shrink;
mod step;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use tokio_util::sync::CancellationToken;

pub use generate::sequence;
pub use step::Sequence;

use crate::harness::{Context, Testbed};
use crate::record::ScenarioReport;
use crate::requirements::{self, Level};
use crate::runner;
use play::Player;

/// A hang costs a whole deadline each time that it is played, so shrinking needs an end.
const SHRINKING_DEADLINE: Duration = Duration::from_secs(120);

pub struct Explorer {
    pub testbed: Arc<Testbed>,
    pub interrupt: CancellationToken,
}

/// How one sequence went.
pub struct Case {
    /// The steps that were taken. After a disagreement, the last is the one that showed it.
    pub taken: Sequence,
    /// The requirement that the edge fell short of.
    pub disagreement: Option<String>,
    pub report: ScenarioReport,
}

pub struct Shrunk {
    pub case: Case,
    /// False if time ran out or a signal came.
    pub finished: bool,
}

impl Case {
    /// The requirements that were missed, whatever their level.
    pub fn missed(&self) -> BTreeSet<String> {
        let failures = self.report.failures.iter();
        failures.map(|each| each.requirement.clone()).collect()
    }
}

impl Explorer {
    /// An error means no verdict: the server cannot be started, or a signal came.
    pub fn play(&self, sequence: &Sequence) -> Result<Case> {
        let cx = Context::new(&self.testbed, "explore", &[]);
        cx.allow_any_check();
        runner::runtime()?.block_on(async {
            let played = self.play_in(&cx, sequence);
            let played = self.interrupt.run_until_cancelled(played).await;
            let report = cx.clone().finish(None).await;
            let (taken, disagreement) = played.context("the run was interrupted")??;
            Ok(Case {
                taken,
                disagreement,
                report,
            })
        })
    }

    /// Looks for a shorter sequence that falls short of the same requirement.
    pub fn shrink(&self, mut case: Case) -> Shrunk {
        let deadline = Instant::now() + SHRINKING_DEADLINE.mul_f64(self.testbed.settings.patience);
        let search = shrink::shrink(&case.taken.clone(), |candidate| {
            if Instant::now() > deadline {
                bail!("out of time");
            }
            let played = self.play(candidate)?;
            let fails = played.disagreement == case.disagreement;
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

    async fn play_in(
        &self,
        cx: &Context,
        sequence: &Sequence,
    ) -> Result<(Sequence, Option<String>)> {
        let edge = match play::start(cx).await {
            Ok(edge) => edge,
            Err(error) => bail!("{}", cx.readable(&error.to_string())),
        };
        let blocked = |id: &str, error: anyhow::Error| {
            cx.block(id, format!("{error:#}"));
            id.to_owned()
        };
        let mut player = match Player::new(edge).await {
            Ok(player) => player,
            Err(error) => return Ok((Sequence::default(), Some(blocked("AUTHORITY-1", error)))),
        };
        let (mut taken, mut disagreement) = (Vec::new(), None);
        for &step in sequence.steps() {
            if !player.model().specifies(step) {
                continue;
            }
            taken.push(step);
            let rule = player.model().rule(step);
            let ending = player.take(step).await;
            let goes_on = ending.as_ref().is_ok_and(|flow| flow.is_continue());
            disagreement = (cx.missed().into_iter().find(|id| self.is_binding(id)))
                .or_else(|| ending.err().map(|error| blocked(rule, error)));
            if disagreement.is_some() || !goes_on {
                break;
            }
        }
        Ok((Sequence::of(taken), disagreement))
    }

    fn is_binding(&self, id: &str) -> bool {
        let is_should = requirements::find(id).is_ok_and(|(_, it)| it.level == Level::Should);
        self.testbed.settings.strict || !is_should
    }
}
