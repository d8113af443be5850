//! The command line. Each subcommand returns its exit code; an error is exit 2, no verdict.

mod catalogue;
mod conclusion;
mod diff;
mod explore;
mod gate;
mod judge;
mod keep;
mod merge;
mod outputs;
mod run;
mod server;
mod smoke;
mod upgrade;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::harness::janitor;
use crate::report::terminal::remark;
use crate::text::printable;
use crate::{contract, mock_child};

/// Judges an implementation of `chio mcp serve-http` from outside.
#[derive(Parser)]
#[command(
    name = "chio-conformance",
    version,
    defer = true,
    after_help = "Exit codes: 0 passed, 1 failed, 2 no verdict."
)]
enum Command {
    /// Launch a server and check it against the requirements
    Run(Box<run::Options>),
    /// Join the reports of `run --shard`, and give the verdict of the whole
    Merge(merge::Options),
    /// Launch a server and run random sequences of operations against a model
    Explore(explore::Options),
    /// Check a live edge, by default with reads alone
    Smoke(smoke::Options),
    /// Check that a new server conforms, breaks nothing, and keeps an old one's state
    Gate(Box<gate::Options>),
    /// Show what changed in behaviour between two JSON reports
    Diff(diff::Options),
    /// Check that a server starts on an earlier one's state, with everything still there
    Upgrade(upgrade::Options),
    /// List the requirements and the scenarios
    List(catalogue::ListOptions),
    /// Show a requirement or a scenario, with the steps and the snapshots that check it
    Explain {
        /// A requirement, such as GATE-7, or a scenario, such as gate/no_token_is_401
        id: String,
    },
    /// Print the OpenAPI document of the admin API
    Contract,
    /// Be the stdio MCP server that the suite puts behind each edge
    MockChild(mock_child::Options),
    #[command(hide = true)]
    Janitor { folder: PathBuf },
}

pub fn main() -> ExitCode {
    // A panic of the suite's own is no verdict either, and has printed its message.
    std::panic::catch_unwind(run).unwrap_or(ExitCode::from(2))
}

fn run() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let result =
        outputs::remove_earlier_reports(&arguments).and_then(|()| carry_out(Command::parse()));
    ExitCode::from(result.unwrap_or_else(|error| {
        remark(&printable(&format!("error: {error:#}")));
        2
    }))
}

fn carry_out(command: Command) -> Result<u8> {
    match command {
        Command::Run(options) => run::run(*options),
        Command::Merge(options) => merge::run(&options),
        Command::Explore(options) => explore::run(&options),
        Command::Smoke(options) => smoke::run(&options),
        Command::Gate(options) => gate::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Upgrade(options) => upgrade::run(&options),
        Command::List(options) => catalogue::list(&options).map(|()| 0),
        Command::Explain { id } => catalogue::explain(&id).map(|()| 0),
        Command::Contract => print(contract::DOCUMENT).map(|()| 0),
        Command::MockChild(options) => mock_child::serve(&options).map(|()| 0),
        Command::Janitor { folder } => janitor::outlive_the_suite(&folder)
            .map(|()| 0)
            .map_err(Into::into),
    }
}

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
