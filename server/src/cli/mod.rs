//! The `chio` command: its subcommands, its logging and its exit codes.

mod admin;
mod policy_check;
mod policy_replay;
mod policy_suggest;
mod receipts_verify;
mod sandboxed;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::admin::AdminArgs;
use self::policy_check::CheckArgs;
use self::policy_replay::ReplayArgs;
use self::policy_suggest::SuggestArgs;
use self::receipts_verify::VerifyArgs;
use crate::app;
use crate::app::config::ServeArgs;
use crate::app::plane::{self, PlaneArgs};
use crate::cli::terminal::reader_left;
use crate::log::{self, announce};
use chio_upstream::sandbox;
use chio_upstream::supervisor;
use sandboxed::SandboxArgs;

/// Governs MCP servers: capabilities, policy, signed receipts and an admin API.
#[derive(Parser)]
#[command(name = "chio", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Serve an MCP server
    #[command(subcommand)]
    Mcp(McpCommand),
    /// Serve a control plane
    #[command(subcommand)]
    Trust(TrustCommand),
    /// Inspect and control a running edge
    Admin(AdminArgs),
    /// Work with exported receipts
    #[command(subcommand)]
    Receipts(ReceiptsCommand),
    /// Work with policy files
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Print a script that completes these commands in a shell
    Completions { shell: Shell },
    #[command(name = sandbox::SUBCOMMAND, hide = true)]
    Sandboxed(SandboxArgs),
}

#[derive(Subcommand)]
enum ReceiptsCommand {
    /// Check ids, signatures and the chain, offline; exit with 1 at the first flaw
    Verify(VerifyArgs),
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Validate a policy or a servers file, and show what it grants, denies or cannot see
    Check(CheckArgs),
    /// Show what a draft would decide otherwise; exit with 3 if it denies a call that was allowed
    Replay(ReplayArgs),
    /// Print the least policy that allows the calls that were allowed
    Suggest(SuggestArgs),
}

#[derive(Subcommand)]
enum McpCommand {
    /// Run an HTTP edge in front of MCP servers
    ServeHttp(Box<ServeArgs>),
}

#[derive(Subcommand)]
enum TrustCommand {
    /// Run the authority, receipts, revocations and budgets that a fleet of edges shares
    Serve(Box<PlaneArgs>),
}

/// Runs `chio`. Exit 1 is a refusal or a failure, and exit 2 is bad usage.
pub fn run() -> ExitCode {
    // A supervisor runs for each child, so it skips the parser, the log and the multi-threaded runtime.
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|it| it == supervisor::ARGUMENT) {
        return supervisor::run(words);
    }
    let cli = Cli::parse();
    log::start();
    // This fails only when a provider is installed already.
    #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let code = dispatch(cli.command).unwrap_or_else(|error| {
        announce(format_args!("error: {error}"));
        ExitCode::FAILURE
    });
    log::flush();
    code
}

#[tokio::main]
async fn dispatch(command: Command) -> Result<ExitCode, Box<dyn std::error::Error>> {
    match command {
        Command::Mcp(McpCommand::ServeHttp(args)) => app::serve(*args).await?,
        Command::Trust(TrustCommand::Serve(args)) => plane::serve(*args).await?,
        Command::Admin(args) => admin::run(args).await?,
        Command::Receipts(ReceiptsCommand::Verify(args)) => receipts_verify::run(args)?,
        Command::Sandboxed(args) => match args.run()? {},
        Command::Completions { shell } => print_completions(shell)?,
        Command::Policy(PolicyCommand::Check(args)) => return Ok(policy_check::run(args).await?),
        Command::Policy(PolicyCommand::Replay(args)) => return Ok(policy_replay::run(args)?),
        Command::Policy(PolicyCommand::Suggest(args)) => policy_suggest::run(args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: Shell) -> std::io::Result<()> {
    // Into memory first, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "chio", &mut script);
    match std::io::stdout().write_all(&script) {
        Err(error) if reader_left(&error) => Ok(()),
        written => written,
    }
}
