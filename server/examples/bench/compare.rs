//! The edge against a bridge that checks and stores nothing, with the same child and client.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::client::{Session, call_body};
use crate::server::Server;
use crate::{Result, Site, median, micros, print_ratio};

const SESSIONS: usize = 16;
const FLOOR_SAMPLES: u64 = 2000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    site: Site,
    /// The folder in which supergateway is installed
    #[arg(long)]
    bridge: PathBuf,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The length of a warm-up, and of each measurement
    #[arg(long, default_value_t = 3)]
    seconds: u64,
}

struct Round {
    calls_per_second: f64,
    cpu_per_call: f64,
    latency: f64,
    resident: f64,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let period = Duration::from_secs(arguments.seconds);
    let (mut bridge, mut edge) = (Vec::new(), Vec::new());
    for _ in 0..arguments.rounds {
        let folder = tempfile::tempdir_in(&arguments.site.disk)?;
        bridge.push(measure(Server::bridge(&arguments.bridge).await?, period).await?);
        edge.push(
            measure(
                Server::edge(&arguments.site.chio, folder.path()).await?,
                period,
            )
            .await?,
        );
    }
    println!(
        "| Median of {} rounds | supergateway | chio | Ratio | Target |",
        arguments.rounds
    );
    println!("| --- | ---: | ---: | ---: | --- |");
    let row = |what, figure: fn(&Round) -> f64, target| {
        let middle = |rounds: &[Round]| median(rounds.iter().map(figure).collect());
        print_ratio(what, middle(&bridge), middle(&edge), target);
    };
    row(
        "Calls a second, 16 sessions",
        |round| round.calls_per_second,
        "at least 2",
    );
    row(
        "CPU per call, 16 sessions (µs)",
        |round| round.cpu_per_call,
        "at most 0.5",
    );
    row(
        "Median latency, one session (µs)",
        |round| round.latency,
        "at most 1.25",
    );
    row(
        "Resident memory, 16 sessions (KiB)",
        |round| round.resident,
        "at most 0.15",
    );
    println!(
        "\nThe floor: one child round trip takes {:.0} µs, and one sync {:.0} µs.\n",
        child_round_trip()?,
        sync(&arguments.site.disk)?
    );
    Ok(())
}

async fn measure(server: Server, period: Duration) -> Result<Round> {
    let mut sessions = Session::open_many(&server, SESSIONS).await?;
    let mut load = async || {
        let loads = sessions.iter_mut().map(|session| session.call_for(period));
        try_join_all(loads)
            .await
            .map(|calls| calls.concat().len() as f64)
    };
    load().await?;
    let (start, cpu) = (Instant::now(), server.cpu_micros()?);
    let calls = load().await?;
    let round = Round {
        calls_per_second: calls / start.elapsed().as_secs_f64(),
        cpu_per_call: (server.cpu_micros()? - cpu) / calls,
        resident: server.resident_kib()?,
        latency: median(sessions[0].call_for(period).await?),
    };
    try_join_all(sessions.into_iter().map(Session::end)).await?;
    server.stop().await?;
    Ok(round)
}

fn child_round_trip() -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command
        .arg("child")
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
        input.write_all((call_body(id, "echo") + "\n").as_bytes())?;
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
