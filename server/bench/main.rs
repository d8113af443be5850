//! The benchmark behind `server/bench/run`. It reads `/proc`, so it runs on Linux.

mod child;
mod client;
mod compare;
mod contender;
mod scale;
mod server;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// The edge against plain bridges, and with and without its parts, in alternating rounds
    Compare(compare::Arguments),
    /// The edge against itself as its store, its history and its configuration grow
    Scale(scale::Arguments),
    /// The trivial stdio server that all contenders run
    Child,
}

#[derive(clap::Args)]
struct Site {
    /// The `chio` binary
    #[arg(long)]
    chio: PathBuf,
    /// A folder on the disk whose sync is to be measured
    #[arg(long)]
    disk: PathBuf,
}

fn main() -> Result<()> {
    let run = |work: std::pin::Pin<Box<dyn Future<Output = Result<()>>>>| {
        #[expect(deprecated, reason = "the benchmark uses no TLS")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build()?.block_on(work)
    };
    match Command::parse() {
        Command::Compare(arguments) => run(Box::pin(compare::run(arguments))),
        Command::Scale(arguments) => run(Box::pin(scale::run(arguments))),
        Command::Child => child::serve(),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

/// One row of a Markdown table: two figures, and the second over the first.
fn print_ratio(what: &str, base: f64, measured: f64, target: &str) {
    // One of the two was left out.
    if (measured / base).is_nan() {
        return;
    }
    println!(
        "| {what} | {base:.0} | {measured:.0} | {:.2} | {target} |",
        measured / base
    );
}
