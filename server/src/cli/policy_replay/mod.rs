//! `chio policy replay`: what a draft would decide otherwise, of the calls in an export.
//!
//! `draft` judges each call by itself, `limits` follows the counts from call to call, `compare`
//! sets that against the receipt, and `report` adds it up.

mod compare;
mod decision;
mod draft;
mod error;
mod limits;
mod report;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use self::draft::Draft;
pub(crate) use self::error::ReplayError;
use self::limits::Limits;
use self::report::Report;
use crate::app::config::PolicyArgs;
use crate::cli::policy_check::DENIED;
use crate::cli::terminal::print_result;
use chio_export::{Call, for_each_call};

#[derive(clap::Args)]
pub(crate) struct ReplayArgs {
    /// A policy, several as layers, or a file for --servers
    #[arg(required = true, value_name = "POLICY")]
    files: Vec<PathBuf>,

    /// JSON Lines from `chio admin receipts export`; - for stdin
    #[arg(required = true)]
    export: PathBuf,

    /// Only the calls of this server
    #[arg(long, visible_alias = "server", value_name = "ID")]
    server_id: Option<String>,

    /// The server's command, to judge relative paths as an edge in this folder would; it is not run
    #[arg(long, value_name = "COMMAND", value_parser = words)]
    server_command: Option<Words>,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    policy_args: PolicyArgs,
}

#[derive(Clone)]
struct Words(Vec<OsString>);

fn words(command: &str) -> Result<Words, &'static str> {
    let words = shlex::split(command).ok_or("a quote is not closed")?;
    Ok(Words(words.into_iter().map(OsString::from).collect()))
}

pub(crate) fn run(args: ReplayArgs) -> Result<ExitCode, ReplayError> {
    let command = args.server_command.as_ref().map(|it| &it.0[..]);
    let draft = Draft::load(&args.files, &args.policy_args.options(), command)?;
    let (mut limits, mut report) = (Limits::default(), Report::default());
    let take = |call: &Call, judged| {
        report.add(call, compare::finding(call, judged, &mut limits));
        Ok::<_, ReplayError>(())
    };
    let server = args.server_id.as_deref();
    let other_lines = for_each_call(&args.export, server, |call| draft.judge(call), take)?;
    let summary = report.finish(other_lines);
    if summary.calls == 0 {
        return Err(args
            .server_id
            .map_or(ReplayError::NoCalls, ReplayError::NoCallsOf));
    }
    let lines = match args.json {
        true => vec![chio_types::jsonrpc::json(&summary).get().to_owned()],
        false => summary.lines(),
    };
    print_result(lines).map_err(ReplayError::Output)?;
    Ok(match summary.newly_denied {
        0 => ExitCode::SUCCESS,
        _ => DENIED.into(),
    })
}
