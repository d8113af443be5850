//! Plays scenarios, each on a thread and a runtime of its own, until they end or a signal comes.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use futures_util::FutureExt;
use futures_util::future::{select_all, select_ok};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::harness::{Context, Testbed, trouble};
use crate::record::{Blockage, ScenarioReport};
use crate::scenarios::manners::try_manners;
use crate::selection::Play;

/// A last resort, as each request has a deadline of its own. The longest scenarios make over a
/// thousand, and an edge may manage only a few a second.
const SCENARIO_DEADLINE: Duration = Duration::from_secs(600);
/// After so many scenarios have each waited out a deadline, no further one is begun.
const MOST_STALLS: usize = 8;
pub(crate) const INTERRUPTED: &str = "the run was interrupted";

pub(crate) struct Run {
    /// In the order in which they were given.
    pub scenarios: Vec<ScenarioReport>,
    /// Why there can be no verdict.
    pub errors: Vec<String>,
}

pub(crate) fn runtime() -> Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start a runtime")
}

pub(crate) fn run_all(
    testbed: &Arc<Testbed>,
    plays: &[Play],
    jobs: usize,
    interrupt: &CancellationToken,
    on_finish: impl Fn(&ScenarioReport) + Sync,
) -> Result<Run> {
    let queue = in_order_of_play(plays);
    let (next, stalls) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // Once one worker fails there can be no verdict, so the others need not finish.
    let stop = &interrupt.child_token();
    let work = || {
        let mut finished = Vec::new();
        while let Some((position, play)) = queue.get(next.fetch_add(1, Ordering::Relaxed))
            && !stop.is_cancelled()
        {
            let report = match stalls.load(Ordering::Relaxed) {
                ..MOST_STALLS => run_one(testbed, play, stop)
                    .inspect(&on_finish)
                    .inspect_err(|_| stop.cancel())?,
                _ => given_up(play),
            };
            stalls.fetch_add(report.stalled.into(), Ordering::Relaxed);
            finished.push((*position, report));
        }
        anyhow::Ok(finished)
    };
    let mut finished = Vec::new();
    thread::scope(|scope| {
        let workers =
            (0..jobs.min(queue.len())).map(|_| thread::Builder::new().spawn_scoped(scope, work));
        for worker in Vec::from_iter(workers) {
            let worker = worker.context("cannot start a thread; try fewer --jobs")?;
            finished.extend(worker.join().ok().context("a worker panicked")??);
        }
        anyhow::Ok(())
    })?;
    finished.sort_by_key(|(position, _)| *position);

    let errors = Vec::from_iter(interrupt.is_cancelled().then(|| INTERRUPTED.to_owned()));
    Ok(Run {
        scenarios: finished.into_iter().map(|(_, report)| report).collect(),
        errors,
    })
}

/// Finds out, before any play, which ways of carrying a request the server mishandles.
pub(crate) fn try_the_manners(testbed: &Arc<Testbed>, interrupt: &CancellationToken) -> Result<()> {
    runtime()?.block_on(try_manners(testbed, interrupt));
    Ok(())
}

/// Each with its position. Many plays mostly wait, and their like stand side by side, so the order is
/// mixed, the same in every run: some are then always at work. The lengthy ones begin early enough
/// to be over before the rest.
fn in_order_of_play(plays: &[Play]) -> Vec<(usize, &Play)> {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    const LAST_LENGTHY_START: f64 = 0.75;
    let start = |(position, play): &(usize, &Play)| {
        // Its multiples spread evenly, and put neighbours far apart.
        let spread = (*position as f64 * GOLDEN_RATIO).fract();
        match play.scenario.is_lengthy() {
            true => spread * LAST_LENGTHY_START,
            false => spread,
        }
    };
    let mut queue = Vec::from_iter(plays.iter().enumerate());
    queue.sort_by(|one, other| start(one).total_cmp(&start(other)));
    queue
}

fn given_up(Play { scenario, mode, .. }: &Play) -> ScenarioReport {
    let reason = format!(
        "not run, as the edge had hung in {MOST_STALLS} other scenarios; if it is just slow, raise --patience"
    );
    let blockage = |id: &&str| Blockage {
        requirement: (*id).to_owned(),
        reason: reason.clone(),
        exchanges: Vec::new(),
    };
    ScenarioReport {
        mode: *mode,
        blocked: scenario.requirements.iter().map(blockage).collect(),
        breakdown: Some(reason),
        ..ScenarioReport::new(scenario.name, scenario.requirements)
    }
}

pub(crate) fn run_one(
    testbed: &Arc<Testbed>,
    Play {
        scenario,
        mode,
        brief,
    }: &Play,
    interrupt: &CancellationToken,
) -> Result<ScenarioReport> {
    let script = async |cx: &Context| scenario.play(cx, *mode, *brief).await;
    let report = play(
        testbed,
        scenario.name,
        scenario.requirements,
        interrupt,
        script,
    )?;
    Ok(ScenarioReport {
        mode: *mode,
        ..report
    })
}

/// Runs `script` as a scenario: with a context of its own, a deadline, and nothing left behind.
pub(crate) fn play(
    testbed: &Arc<Testbed>,
    name: &str,
    declared: &'static [&'static str],
    interrupt: &CancellationToken,
    script: impl AsyncFnOnce(&Context) -> Result<()>,
) -> Result<ScenarioReport> {
    let started = Instant::now();
    let cx = Context::new(testbed, name, declared);
    let runtime = match testbed.on_problem.get() {
        // While the scenario stands still, the edge's pipes and its fake services must not.
        Some(_) => Builder::new_multi_thread()
            .worker_threads(4)
            .enable_all()
            .build()?,
        None => runtime()?,
    };
    let mut interrupted = false;
    let mut report = runtime.block_on(async {
        let deadline = cx.scaled(SCENARIO_DEADLINE);
        let whole = async {
            script(&cx).await?;
            cx.confirm_edges_alive().await
        };
        let stopped = tokio::select! {
            biased;
            () = interrupt.cancelled() => {
                interrupted = true;
                declared.iter().for_each(|id| cx.leave_out(id));
                None
            }
            () = tokio::time::sleep(deadline) => {
                cx.record_hang(format!("the scenario did not end within {deadline:.0?}"));
                None
            }
            ending = AssertUnwindSafe(whole).catch_unwind() => match ending {
                Ok(result) => result.err().map(|error| {
                    cx.record_trouble(trouble::behind(&error));
                    format!("{error:#}")
                }),
                Err(_) => {
                    cx.suite_fault("the scenario panicked".to_owned());
                    Some("the scenario panicked".to_owned())
                }
            },
        };
        cx.clone().finish(stopped).await
    });
    report.millis = started.elapsed().as_millis() as u64;
    if interrupted {
        // Half a scenario passes nothing.
        report.checks.values_mut().for_each(|count| *count = 0);
        report.interrupted = true;
    }
    Ok(report)
}

/// A token that Ctrl-C, SIGTERM or the loss of the terminal cancels.
pub(crate) fn watch_for_signals() -> Result<CancellationToken> {
    let runtime = runtime()?;
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    kinds.extend((!is_under_nohup()).then(SignalKind::hangup));
    let mut signals = {
        let _inside = runtime.enter();
        kinds
            .into_iter()
            .map(signal)
            .collect::<Result<Vec<_>, _>>()?
    };
    let token = CancellationToken::new();
    let cancel = token.clone();
    thread::Builder::new().spawn(move || {
        runtime.block_on(select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))));
        cancel.cancel();
    })?;
    Ok(token)
}

/// SIGHUP is the lowest bit of the mask of ignored signals.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|it| u64::from_str_radix(it.trim(), 16).ok())
        .is_some_and(|it| it & 1 == 1)
}

/// If neither of the two smallest set-ups starts, no scenario need wait for its own. Returns the
/// reason when it leaves the run without a verdict; a bad ready line is a miss of START-1.
pub(crate) fn try_to_start(
    testbed: &Arc<Testbed>,
    interrupt: &CancellationToken,
) -> Result<Option<String>> {
    let cx = Context::new(testbed, "start", &[]);
    let launches = [cx.edge_without_stores(), cx.edge_without_authority()];
    Ok(runtime()?.block_on(async {
        let attempts = select_ok(launches.iter().map(|launch| Box::pin(launch.start())));
        let error = interrupt
            .run_until_cancelled(attempts)
            .await
            .and_then(Result::err);
        let reason = error.and_then(|error| {
            let reason =
                (!error.is_about_the_ready_line()).then(|| cx.readable(&error.to_string()));
            let _ = testbed
                .unstartable
                .set((error, cx.launches(), cx.last_log_lines()));
            reason
        });
        cx.clone().finish(None).await;
        reason
    }))
}
