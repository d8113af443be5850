//! `receipts export`: the receipts as they are stored, oldest first.

mod advice;
mod feed;
mod once;
mod order;
mod output;
mod source;

use std::path::PathBuf;

use super::context::Admin;
use super::error::Failure;
use super::filters::Filters;
use chio_receipt::Kind;

#[derive(clap::Args)]
pub(crate) struct ExportArgs {
    /// Every chain: tool calls, the child's requests, reads and admin writes
    #[arg(long, conflicts_with = "Filters")]
    all: bool,
    /// Go on as receipts come, and through outages, until stopped
    #[arg(long)]
    follow: bool,
    /// Begin where this file says, and note there what has been written
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Only receipts with a greater number, to resume an export
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with_all = ["all", "cursor"])]
    after: u64,
    /// Write CSV for a spreadsheet, which cannot be verified
    #[arg(long, conflicts_with_all = ["all", "follow", "cursor"])]
    csv: bool,
    #[command(flatten)]
    filters: Filters,
}

pub(crate) async fn run(admin: &Admin, args: ExportArgs) -> Result<(), Failure> {
    if !args.all && !args.follow && args.cursor.is_none() {
        return once::run(admin, args.filters, args.after, args.csv).await;
    }
    let kinds = match args.all {
        true => Kind::ALL.to_vec(),
        false => vec![args.filters.kind()],
    };
    let plan = feed::Plan {
        kinds,
        follows: args.follow,
        after: args.after,
        cursor: args.cursor,
    };
    feed::run(admin, args.filters, plan).await
}
