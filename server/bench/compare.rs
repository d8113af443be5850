//! The edge against bridges that check and store nothing, and against itself without each of its
//! parts. All get the same child and the same client, and take short turns, so that a machine whose
//! speed drifts is the same for each.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use crate::client::{SMALL_ARGUMENTS, Session, call_body};
use crate::contender::{ChildKind, Contender, Setting};
use crate::server::Server;
use crate::{Result, Site, median, micros, print_ratio};

const SESSIONS: usize = 16;
const FLOOR_SAMPLES: u64 = 500;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    site: Site,
    /// The folder in which supergateway and mcp-proxy are installed
    #[arg(long)]
    peers: PathBuf,
    /// A PostgreSQL server for the plane, without a database
    #[arg(long, env = "CHIO_TEST_POSTGRES")]
    postgres: String,
    #[arg(long, value_enum, default_values_t = [ChildKind::Compiled, ChildKind::Python])]
    child: Vec<ChildKind>,
    /// By default all
    #[arg(long, value_enum)]
    only: Vec<Contender>,
    #[arg(long, default_value_t = 9)]
    rounds: usize,
    /// The length of a turn. The warm-up before it, and the lone session after it, get half of that
    #[arg(long, default_value_t = 1000)]
    millis: u64,
}

struct Running {
    contender: Contender,
    server: Server,
    plane: Option<Server>,
    sessions: Vec<Session>,
    _folder: TempDir,
}

struct Round {
    calls_per_second: f64,
    cpu_per_call: f64,
    latency: f64,
    resident: f64,
}

pub(crate) async fn run(mut arguments: Arguments) -> Result<()> {
    if arguments.only.is_empty() {
        arguments.only = Contender::value_variants().into();
    }
    let period = Duration::from_millis(arguments.millis);
    for &child in &arguments.child {
        let mut running = Vec::new();
        for &contender in &arguments.only {
            running.push(Running::start(contender, child, &arguments).await?);
        }
        let (mut rounds, mut syncs) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for _ in 0..arguments.rounds {
            for each in &mut running {
                let round = each.measure(period).await?;
                rounds.entry(each.contender).or_default().push(round);
            }
            syncs.push(sync(&arguments.site.disk)?);
        }
        try_join_all(running.into_iter().map(Running::stop)).await?;
        let sync = median(syncs);
        let round_trip = child_round_trip(child)?;
        println!(
            "{child:?} child: a round trip takes {round_trip:.0} µs, and a sync {sync:.0} µs.\n"
        );
        print_tables(&arguments.only, &rounds, sync);
    }
    Ok(())
}

fn print_tables(contenders: &[Contender], rounds: &HashMap<Contender, Vec<Round>>, sync: f64) {
    use Contender::*;
    let middle = |contender, figure: fn(&Round) -> f64| {
        median(
            rounds
                .get(&contender)
                .into_iter()
                .flatten()
                .map(figure)
                .collect(),
        )
    };
    let calls = |contender| middle(contender, |round| round.calls_per_second);
    let cpu = |contender| middle(contender, |round| round.cpu_per_call);
    let latency = |contender| middle(contender, |round| round.latency);
    println!("| | Calls a second | CPU a call (µs) | Latency (µs) | Memory (MiB) |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for &each in contenders {
        let resident = middle(each, |round| round.resident) / 1024.0;
        println!(
            "| {each:?} | {:.0} | {:.0} | {:.0} | {resident:.0} |",
            calls(each),
            cpu(each),
            latency(each)
        );
    }
    println!("\n| | Base | Measured | Ratio | Target |\n| --- | ---: | ---: | ---: | --- |");
    let what = "CPU, AllStores to NoStores";
    print_ratio(what, cpu(NoStores), cpu(AllStores), "at most 1.8");
    for (measured, base, target) in [
        (AllStores, Supergateway, "at least 3; 4.5 if compiled"),
        (SharedChild, McpProxy, "at least 0.7"),
        (NoStoresShared, McpProxy, "at least 1"),
        (Forwarded, AllStores, "at least 0.5"),
        (Combined, Named, "at least 0.9"),
        (Remote, Named, "at least 0.7"),
    ] {
        let what = format!("Calls, {measured:?} to {base:?}");
        print_ratio(&what, calls(base), calls(measured), target);
    }
    let what = "Latency, AllStores to NoStores plus two syncs";
    print_ratio(
        what,
        latency(NoStores) + 2.0 * sync,
        latency(AllStores),
        "at most 1.5",
    );
    let what = "CPU, EveryGuard to NoGuard";
    print_ratio(what, cpu(NoGuard), cpu(EveryGuard), "at most 1.2");
    println!();
}

impl Running {
    async fn start(contender: Contender, child: ChildKind, arguments: &Arguments) -> Result<Self> {
        let folder = tempfile::tempdir_in(&arguments.site.disk)?;
        let setting = Setting {
            chio: &arguments.site.chio,
            peers: &arguments.peers,
            postgres: &arguments.postgres,
            folder: folder.path(),
            child,
        };
        let (server, plane) = contender.start(&setting).await?;
        let mut sessions = Session::open_many(&server, SESSIONS).await?;
        for session in &mut sessions {
            session.arguments = contender.call().1;
        }
        Ok(Self {
            contender,
            server,
            plane,
            sessions,
            _folder: folder,
        })
    }

    async fn measure(&mut self, period: Duration) -> Result<Round> {
        let (server, sessions, tool) = (&self.server, &mut self.sessions, self.contender.call().0);
        let mut load = async |period| {
            let loads = sessions
                .iter_mut()
                .map(|session| session.call_for(tool, period));
            try_join_all(loads)
                .await
                .map(|calls| calls.concat().len() as f64)
        };
        load(period / 2).await?;
        let (start, cpu) = (Instant::now(), server.cpu_micros()?);
        let calls = load(period).await?;
        Ok(Round {
            calls_per_second: calls / start.elapsed().as_secs_f64(),
            cpu_per_call: (server.cpu_micros()? - cpu) / calls,
            resident: server.resident_kib()?,
            latency: median(sessions[0].call_for(tool, period / 2).await?),
        })
    }

    async fn stop(self) -> Result<()> {
        try_join_all(self.sessions.into_iter().map(Session::end)).await?;
        self.server.stop().await?;
        try_join_all(self.plane.map(Server::stop)).await.map(drop)
    }
}

fn child_round_trip(kind: ChildKind) -> Result<f64> {
    let [program, argument] = kind.command()?;
    let mut child = Command::new(program)
        .arg(argument)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut input, output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or("no pipes")?;
    let mut output = BufReader::new(output);
    let took = median_micros(|id| {
        input.write_all((call_body(id, "echo", SMALL_ARGUMENTS) + "\n").as_bytes())?;
        output.read_line(&mut String::new()).map(drop)
    });
    drop(input);
    child.wait()?;
    took
}

/// One page overwritten in place, as in a write-ahead log that has reached its size.
fn sync(disk: &Path) -> Result<f64> {
    let file = tempfile::tempfile_in(disk)?;
    median_micros(|id| {
        file.write_all_at(&[id as u8; 4096], 0)?;
        file.sync_data()
    })
}

fn median_micros(mut work: impl FnMut(u64) -> std::io::Result<()>) -> Result<f64> {
    let mut samples = Vec::new();
    for sample in 0..FLOOR_SAMPLES {
        let start = Instant::now();
        work(sample)?;
        samples.push(micros(start.elapsed()));
    }
    Ok(median(samples))
}
