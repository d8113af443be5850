//! `chio-conformance diff`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use console::style;

use super::print;
use crate::changes::{self, Approvals, Change, Kind};
use crate::files::{self, Syntax};
use crate::report::{FORMAT_VERSION, Report};
use crate::text::one_line;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The JSON report of the earlier build
    #[arg(value_name = "OLD.json")]
    old: PathBuf,
    /// The JSON report of the later build
    #[arg(value_name = "NEW.json")]
    new: PathBuf,
    /// A file that approves breaking changes, each by its id
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let (old, new) = (read_report(&options.old)?, read_report(&options.new)?);
    confirm_comparable(&old, &new)?;
    let approvals = options
        .accept
        .as_deref()
        .map(Approvals::read)
        .transpose()?
        .unwrap_or_default();
    show(&old, &new, &approvals)
}

/// Prints the changes, and returns 1 if one of them stops a release.
pub(crate) fn show(old: &Report, new: &Report, approvals: &Approvals) -> Result<u8> {
    let changes = changes::between(old, new);

    let mut text = String::new();
    for change in &changes {
        let label = match (change.kind, approvals.reason_for(change)) {
            (Kind::Leak, _) => style("LEAK".to_owned()).red().bold(),
            (Kind::Additive, _) => style("additive".to_owned()).green(),
            (Kind::Breaking, Some(reason)) => {
                style(format!("breaking, approved ({})", one_line(reason))).yellow()
            }
            (Kind::Breaking, None) => style("BREAKING".to_owned()).red().bold(),
        };
        writeln!(text, "{label} [{}] {}", change.id, one_line(&change.what))?;
        for place in &change.places {
            writeln!(text, "    {}", one_line(place))?;
        }
    }
    for unused in approvals
        .accepted
        .iter()
        .filter(|each| changes.iter().all(|change| change.id != each.change))
    {
        writeln!(
            text,
            "note: the approval of {} matches no change",
            one_line(&unused.change)
        )?;
    }

    let breaking: Vec<_> = changes
        .iter()
        .filter(|change| change.kind == Kind::Breaking)
        .collect();
    let open: Vec<_> = breaking
        .iter()
        .copied()
        .filter(|change| approvals.reason_for(change).is_none())
        .collect();
    let leaks = changes.iter().filter(|it| it.kind == Kind::Leak).count();
    if changes.is_empty() {
        writeln!(text, "No outcome and no body changed.")?;
    } else {
        let additive = changes.len() - breaking.len() - leaks;
        writeln!(
            text,
            "\n{additive} additive, {} breaking, {} not approved",
            breaking.len(),
            open.len()
        )?;
    }
    if leaks > 0 {
        text += "The new build shows a token or a seed, which nothing can approve.\n";
    }
    if !open.is_empty() {
        text += &how_to_approve(&open);
    }
    print(&text)?;
    Ok(u8::from(!open.is_empty() || leaks > 0))
}

fn read_report(path: &Path) -> Result<Report> {
    let report: Report = files::read(path, "report", Syntax::Json, FORMAT_VERSION)?;
    ensure!(
        report.errors.is_empty(),
        "{} has no verdict: {}",
        path.display(),
        report.errors.join("; ")
    );
    Ok(report)
}

fn confirm_comparable(old: &Report, new: &Report) -> Result<()> {
    let ids = |report: &Report| {
        report
            .requirements
            .iter()
            .map(|judged| judged.id.clone())
            .collect::<Vec<_>>()
    };
    let difference = if old.suite.version != new.suite.version || ids(old) != ids(new) {
        Some("suite versions")
    } else {
        (old.selection != new.selection || old.strict != new.strict).then_some("selections")
    };
    match difference {
        Some(what) => anyhow::bail!(
            "the reports come from different {what}; run both builds in the same way\n  old: {}\n  new: {}",
            old.provenance(),
            new.provenance()
        ),
        None => Ok(()),
    }
}

fn how_to_approve(changes: &[&Change]) -> String {
    let entry = |change: &&Change| {
        format!(
            "  - change: \"{}\" # {}\n    reason: \"\"\n",
            change.id,
            one_line(&change.what)
        )
    };
    let entries: String = changes.iter().map(entry).collect();
    format!(
        "hint: to approve them, give each a reason in a file for --accept:\n\nversion: 1\naccepted:\n{entries}"
    )
}
