//! The model test of `docs/server/promises.md`. It draws a set-up and a sequence of events, plays them against
//! the real `chio`, checks every promise after every step, and shrinks a case that breaks one.

#[path = "../edge/support/bridge.rs"]
mod bridge;
mod client;
mod events;
mod mock;
mod plan;
mod policies;
mod promises;
mod relay;
mod rig;
mod world;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use parking_lot::Mutex;
use plan::{Case, Endpoint, Event, Pair, Server, Setup, State, Tokens};
use promises::Promise;
use proptest::sample::select;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

/// Cases mostly wait.
const CASES_AT_ONCE: usize = 6;
/// Of so many drawn cases, the one that meets the most new pairs is played.
const CANDIDATES: u64 = 200;
const SHRINK_FOR_MILLIS: u32 = 120_000;

/// Checks the edge's promises. By default it runs until every pair of a set-up value and an event is met.
#[derive(Parser)]
#[command(name = "ci/soak", bin_name = "ci/soak")]
struct Options {
    /// Begin cases for about this long
    #[arg(long, value_name = "N", conflicts_with = "kills")]
    seconds: Option<u64>,
    /// Go on until edges were killed this many times
    #[arg(long, value_name = "N")]
    kills: Option<usize>,
    /// Fixes the cases, though not their timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Only such set-ups; it repeats
    #[arg(long)]
    mode: Vec<Mode>,
    /// Play only the case that a failure named
    #[arg(long, value_name = "N")]
    case: Option<u64>,
    /// Report every failing case, and shrink none
    #[arg(long)]
    keep_going: bool,
    /// Leave this promise unchecked, to see what lies behind its failures; it repeats
    #[arg(long, value_name = "PROMISE")]
    waive: Vec<Promise>,
    /// The program to test
    #[arg(default_value = env!("CARGO_BIN_EXE_chio"), hide_default_value = true)]
    chio: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Mode {
    Own,
    Shared,
    Oauth,
    Forwarded,
    Servers,
    Remote,
    Combined,
}

impl Mode {
    fn covers(self, setup: &Setup) -> bool {
        match self {
            Self::Own => setup.server == Server::OwnChild,
            Self::Shared => setup.server == Server::SharedChild,
            Self::Remote => setup.server == Server::Remote,
            Self::Combined => setup.endpoint == Endpoint::Combined,
            Self::Oauth => setup.tokens == Tokens::Jwt,
            Self::Forwarded => setup.state == State::Fleet,
            Self::Servers => setup.endpoint != Endpoint::PlainEdge,
        }
    }
}

#[derive(Default)]
struct Tally {
    drawn: u64,
    planned: BTreeSet<Pair>,
    planned_kills: usize,
    met: BTreeSet<Pair>,
    cases: usize,
    steps: usize,
    calls: usize,
    kills: usize,
    failures: usize,
}

struct Run {
    options: Options,
    /// Those that `--mode` leaves.
    setups: Vec<Setup>,
    began: Instant,
    tally: Mutex<Tally>,
}

impl Run {
    /// The case of this number, with all that it can shrink to.
    fn draw(&self, number: u64) -> Option<(TestRunner, impl ValueTree<Value = Case> + use<>)> {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(self.options.seed.wrapping_mul(1 << 32).wrapping_add(number)),
            max_shrink_time: SHRINK_FOR_MILLIS,
            max_shrink_iters: if self.options.keep_going { 0 } else { 500 },
            failure_persistence: None,
            ..Config::default()
        });
        let kills = if self.options.kills.is_some() { 60 } else { 1 };
        let cases = Case::any(select(self.setups.clone()), kills);
        let tree = cases.new_tree(&mut runner).ok()?;
        Some((runner, tree))
    }

    /// The number of the next case to play.
    fn choose(&self) -> Option<u64> {
        let (options, tally) = (&self.options, &mut *self.tally.lock());
        let first = tally.drawn;
        tally.drawn += CANDIDATES;
        if let Some(number) = options.case {
            return (first == 0).then_some(number);
        }
        let cases = (first..tally.drawn)
            .filter_map(|number| Some((number, self.draw(number)?.1.current())));
        let news = |case: &Case| case.pairs().difference(&tally.planned).count();
        let (number, case) = cases.max_by_key(|(_, case)| news(case))?;
        let goes_on = match (options.seconds, options.kills) {
            (Some(seconds), _) => self.began.elapsed() < Duration::from_secs(seconds),
            (_, Some(kills)) => tally.planned_kills < kills,
            _ => news(&case) > 0,
        };
        tally.planned.extend(case.pairs());
        tally.planned_kills += case.count(Event::Kill);
        (goes_on && (tally.failures == 0 || options.keep_going)).then_some(number)
    }

    fn work(&self) {
        while let Some(number) = self.choose()
            && let Some((mut runner, tree)) = self.draw(number)
        {
            let play = |case| {
                self.play(&case)
                    .map_err(|error| TestCaseError::fail(format!("{error:#}")))
            };
            if let Err(TestError::Fail(reason, case)) = runner.run_one(tree, play) {
                self.tally.lock().failures += 1;
                let steps =
                    String::from_iter(case.steps.iter().map(|step| format!("\n  {step:?}")));
                println!("FAILED, case {number}: {reason}\n  {:?}{steps}", case.setup);
            }
        }
    }

    #[tokio::main(flavor = "current_thread")]
    async fn play(&self, case: &Case) -> Result<()> {
        let rig = rig::Rig::start(&self.options.chio, case).await?;
        let mut world = world::World::new(rig, self.options.waive.clone());
        world.check().await.context("at the start")?;
        for (number, step) in (1..).zip(&case.steps) {
            if let Err(error) = world.take(step).await {
                let keeps = self.options.case.is_some();
                world.rig.folder.disable_cleanup(keeps);
                let place =
                    keeps.then(|| format!(", with its files in {:?}", world.rig.folder.path()));
                return Err(error.context(format!(
                    "at step {number}, {:?}{}",
                    step.event,
                    place.unwrap_or_default()
                )));
            }
        }
        if case.count(Event::ReloadPolicy) == 0 {
            let replayed = world.check_replay().await;
            replayed.context(Promise::Receipt).context("at the end")?;
        }
        let tally = &mut *self.tally.lock();
        tally.met.extend(case.pairs());
        tally.cases += 1;
        tally.steps += case.steps.len();
        tally.calls += world.calls.len();
        tally.kills += world.kills;
        Ok(())
    }
}

fn main() -> Result<ExitCode> {
    let words = Vec::from_iter(std::env::args().skip(1));
    if words.first().is_some_and(|word| word == mock::ARGUMENT) {
        mock::serve(&words[1..])?;
        return Ok(ExitCode::SUCCESS);
    }
    #[expect(deprecated, reason = "no case uses TLS")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let mut options = Options::parse();
    options.chio = options
        .chio
        .canonicalize()
        .context("cannot find the program to test")?;
    println!("seed {}", options.seed);
    let is_wanted =
        |setup: &Setup| options.mode.is_empty() || options.mode.iter().any(|it| it.covers(setup));
    let run = Run {
        setups: Setup::all().into_iter().filter(is_wanted).collect(),
        options,
        began: Instant::now(),
        tally: Mutex::default(),
    };
    std::thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| run.work());
        }
    });
    let (
        Tally {
            met,
            cases,
            steps,
            calls,
            kills,
            failures,
            ..
        },
        options,
    ) = (run.tally.into_inner(), run.options);
    let (all, seconds) = (plan::all_pairs().len(), run.began.elapsed().as_secs());
    println!(
        "{cases} cases passed and {failures} failed in {seconds} s, with {steps} steps, {calls} calls and {kills} kills"
    );
    println!(
        "met {} of the {all} pairs of a set-up value and an event",
        met.len()
    );
    let is_partial = options.seconds.or(options.case).is_some()
        || options.kills.is_some()
        || !options.mode.is_empty();
    Ok(ExitCode::from(u8::from(
        failures > 0 || (met.len() < all && !is_partial),
    )))
}
