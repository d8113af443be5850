//! Runs scenarios, each on a thread and a runtime of its own, until they end or a signal comes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::harness::{Context, Testbed};
use crate::report::ScenarioReport;
use crate::scenarios::Scenario;

/// A last resort, as each request has a deadline of its own. The longest scenarios make over a
/// thousand, and an edge may manage only a few a second.
const SCENARIO_DEADLINE: Duration = Duration::from_secs(600);
const INTERRUPTED: &str = "the run was interrupted";

pub struct Run {
    /// In the order in which the scenarios were given.
    pub scenarios: Vec<ScenarioReport>,
    /// Why there can be no verdict.
    pub errors: Vec<String>,
}

pub fn runtime() -> Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start a runtime")
}

pub fn run_all(
    testbed: &Arc<Testbed>,
    scenarios: &[&'static Scenario],
    jobs: usize,
    on_finish: impl Fn(&ScenarioReport) + Sync,
) -> Result<Run> {
    let interrupt = watch_for_signals()?;
    let mut errors = Vec::from_iter(try_to_start(testbed, &interrupt)?);

    let mut queue: Vec<_> = scenarios.iter().enumerate().collect();
    queue.sort_by_key(|(_, scenario)| !scenario.is_lengthy());
    let next = AtomicUsize::new(0);
    let work = || {
        let mut finished = Vec::new();
        while let Some((position, scenario)) = queue.get(next.fetch_add(1, Ordering::Relaxed)) {
            let report = run_one(testbed, scenario, &interrupt)?;
            on_finish(&report);
            finished.push((*position, report));
        }
        anyhow::Ok(finished)
    };
    let mut finished = Vec::new();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.min(queue.len()))
            .map(|_| scope.spawn(work))
            .collect();
        for worker in workers {
            finished.extend(worker.join().ok().context("a worker panicked")??);
        }
        anyhow::Ok(())
    })?;
    finished.sort_by_key(|(position, _)| *position);

    if interrupt.is_cancelled() {
        errors.push(INTERRUPTED.to_owned());
    }
    Ok(Run {
        scenarios: finished.into_iter().map(|(_, report)| report).collect(),
        errors,
    })
}

pub fn run_one(
    testbed: &Arc<Testbed>,
    scenario: &Scenario,
    interrupt: &CancellationToken,
) -> Result<ScenarioReport> {
    play(
        testbed,
        scenario.name,
        scenario.requirements,
        interrupt,
        async |cx| scenario.play(cx, scenario.modes.first()).await,
    )
}

/// Runs `script` as a scenario: with a context of its own, a deadline, and nothing left behind.
pub fn play(
    testbed: &Arc<Testbed>,
    name: &str,
    declared: &'static [&'static str],
    interrupt: &CancellationToken,
    script: impl AsyncFnOnce(&Context) -> Result<()>,
) -> Result<ScenarioReport> {
    let started = Instant::now();
    let cx = Context::new(testbed, name, declared);
    let mut report = runtime()?.block_on(async {
        let deadline = cx.scaled(SCENARIO_DEADLINE);
        let whole = async {
            script(&cx).await?;
            cx.confirm_edges_alive().await
        };
        let stopped = tokio::select! {
            biased;
            () = interrupt.cancelled() => Some(INTERRUPTED.to_owned()),
            () = tokio::time::sleep(deadline) => Some(format!("the scenario did not end within {deadline:.0?}")),
            ending = AssertUnwindSafe(whole).catch_unwind() => match ending {
                Ok(result) => result.err().map(|error| format!("{error:#}")),
                Err(_) => {
                    cx.suite_fault("the scenario panicked".to_owned());
                    Some("the scenario panicked".to_owned())
                }
            },
        };
        cx.clone().finish(stopped).await
    });
    report.millis = started.elapsed().as_millis() as u64;
    Ok(report)
}

/// A token that SIGINT or SIGTERM cancels.
pub fn watch_for_signals() -> Result<CancellationToken> {
    let runtime = runtime()?;
    let (mut interrupt, mut terminate) = {
        let _inside = runtime.enter();
        (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        )
    };
    let token = CancellationToken::new();
    let cancel = token.clone();
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
        cancel.cancel();
    });
    Ok(token)
}

/// If neither of the two smallest set-ups starts, no scenario need wait for its own. Returns the
/// reason when it leaves the run without a verdict; a bad ready line is a miss of START-1.
fn try_to_start(testbed: &Arc<Testbed>, interrupt: &CancellationToken) -> Result<Option<String>> {
    let cx = Context::new(testbed, "start", &[]);
    let (bare, durable) = (cx.edge_without_stores(), cx.edge_without_authority());
    Ok(runtime()?.block_on(async {
        let attempts = select_ok([Box::pin(bare.start()), Box::pin(durable.start())]);
        let error = interrupt
            .run_until_cancelled(attempts)
            .await
            .and_then(Result::err);
        let reason = error.and_then(|error| {
            let reason =
                (!error.is_about_the_ready_line()).then(|| cx.readable(&error.to_string()));
            let _ = testbed.unstartable.set((error, cx.last_log_lines()));
            reason
        });
        cx.clone().finish(None).await;
        reason
    }))
}
