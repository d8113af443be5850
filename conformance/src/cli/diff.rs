//! `chio-conformance diff`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::print;
use crate::changes::{self, Approvals};
use crate::observed::Observed;
use crate::report::Report;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The JSON report of the earlier build
    #[arg(value_name = "OLD.json")]
    old: PathBuf,
    /// The JSON report of the later build
    #[arg(value_name = "NEW.json")]
    new: PathBuf,
    /// A file that approves breaking changes, each by its id, or ignores paths
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let ((old, old_replies), (new, new_replies)) = (read(&options.old)?, read(&options.new)?);
    ensure!(
        old.is_run_like(&new),
        "the reports come from different {}; run both builds in the same way\n  old: {}\n  new: {}",
        match old.suite == new.suite {
            true => "selections",
            false => "suite versions",
        },
        old.provenance(),
        new.provenance()
    );
    let approvals = options.accept.as_deref().map(Approvals::read).transpose()?;
    let mut changes = changes::between(&old_replies, &new_replies, &approvals.unwrap_or_default());
    if changes.stop_a_release()
        && !changes::unsettled_plays(&old_replies, &new_replies, 1).is_empty()
    {
        let caution =
            "each build was run once; `gate` repeats the cases that differ, to rule out chance";
        changes.notes.push(caution.to_owned());
    }
    print(&changes.for_the_terminal()?)?;
    Ok(u8::from(changes.stop_a_release()))
}

fn read(path: &Path) -> Result<(Report, Observed)> {
    let (mut report, name) = (Report::read(path)?, path.display());
    let errors = report.errors.join("; ");
    ensure!(errors.is_empty(), "{name} has no verdict: {errors}");
    let observed = report.observed.take();
    let observed = observed.with_context(|| {
        format!("{name} holds no replies; run that build again with this suite")
    })?;
    Ok((report, observed))
}
