//! `chio receipts verify`: checks an export offline, a line at a time.

mod chain;
mod flaw;
mod verifier;

use std::io;
use std::path::PathBuf;

use crate::cli::export_file::{ExportError, ExportFile};
use crate::cli::terminal::{print_lines, reader_left};
use flaw::Flaw;
use verifier::{Expected, Verifier};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("signer").args(["keys", "any_key"]).required(true))]
pub(crate) struct VerifyArgs {
    /// JSON Lines from `chio admin receipts export`; - for stdin
    file: PathBuf,
    #[command(flatten)]
    expected: Expected,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum VerifyFailure {
    #[error(transparent)]
    File(#[from] ExportError),
    #[error("line {0}: {1}")]
    Line(u64, Flaw),
    #[error(transparent)]
    Whole(Flaw),
    #[error("cannot write the report: {0}")]
    Output(io::Error),
}

pub(crate) fn run(args: VerifyArgs) -> Result<(), VerifyFailure> {
    let mut file = ExportFile::open(&args.file)?;
    let mut verifier = Verifier::new(args.expected);
    while let Some((number, line)) = file.next_line()? {
        let taken = verifier.take(&line);
        taken.map_err(|flaw| VerifyFailure::Line(number, flaw))?;
    }
    match print_lines(verifier.finish().map_err(VerifyFailure::Whole)?) {
        Err(error) if !reader_left(&error) => Err(VerifyFailure::Output(error)),
        _ => Ok(()),
    }
}
