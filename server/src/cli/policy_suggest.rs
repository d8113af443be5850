//! `chio policy suggest`: the least policy that allows what an export shows to have been allowed.

use std::io;
use std::path::PathBuf;

use crate::cli::terminal::{advise, print_result};
use chio_export::{Call, ExportError, Outcome, for_each_call};
use chio_policy::{Passage, TooManyTools, Usage};

/// The most that a policy file may hold.
const MAX_POLICY_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub(crate) struct SuggestArgs {
    /// JSON Lines from `chio admin receipts export`; - for stdin
    export: PathBuf,

    /// Only the calls of this server
    #[arg(long, visible_alias = "server", value_name = "ID")]
    server_id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SuggestError {
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("{0}\nhint: take one server at a time, with --server")]
    TooManyTools(#[from] TooManyTools),
    #[error("the policy would be over 1 MiB\nhint: take one server at a time, with --server")]
    TooLarge,
    #[error("the export holds no call that was allowed, so there is nothing to grant")]
    NothingAllowed,
    #[error("the export holds no call that was allowed on the server {0:?}")]
    NothingAllowedOn(String),
    #[error("cannot write the policy: {0}")]
    Output(io::Error),
}

pub(crate) fn run(args: SuggestArgs) -> Result<(), SuggestError> {
    let mut usage = Usage::default();
    let take = |call: &Call, ()| add(&mut usage, call);
    for_each_call(&args.export, args.server_id.as_deref(), |_| (), take)?;
    if usage.is_empty() {
        let on_server = args.server_id.map(SuggestError::NothingAllowedOn);
        return Err(on_server.unwrap_or(SuggestError::NothingAllowed));
    }
    usage.caveats().iter().for_each(|it| advise(it));
    let lines = usage.into_policy();
    if lines.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_POLICY_BYTES {
        return Err(SuggestError::TooLarge);
    }
    print_result(lines).map_err(SuggestError::Output)
}

fn add(usage: &mut Usage, call: &Call) -> Result<(), SuggestError> {
    let passage = match call.outcome {
        Outcome::Allowed => Passage::Allowed,
        Outcome::Cancelled => Passage::Cancelled,
        Outcome::Approved => Passage::Approved,
        _ => {
            if let ("forbidden-path" | "path-allowlist", Some(target)) =
                (&*call.guard, &call.target)
            {
                usage.add_denied(target, call.arguments());
            }
            return Ok(());
        }
    };
    let (arguments, replaced) = (call.arguments(), call.replaced.as_ref());
    match &call.target {
        Some(target) => usage.add(&call.server, target, arguments, replaced, passage)?,
        None => usage.add_unknown(),
    }
    Ok(())
}
