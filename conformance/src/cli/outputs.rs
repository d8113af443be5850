//! The report files that a command writes.

use std::ffi::OsString;
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::report::{Format, Report};

/// What `gate` leaves in its folder.
pub(crate) const OLD_FILES: [(&str, Format); 2] =
    [("old.json", Format::Json), ("old.log", Format::Text)];
pub(crate) const NEW_FILES: [(&str, Format); 2] =
    [("new.json", Format::Json), ("new.html", Format::Html)];
pub(crate) const GATE_FOLDER: &str = "gate-reports";

#[derive(clap::Args)]
pub(crate) struct ReportFiles {
    /// Write the report as JSON, which `diff`, `merge` and `--rerun-failed` read
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the report as Markdown, for a job summary
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

impl ReportFiles {
    pub(crate) fn list(&self) -> Vec<(PathBuf, Format)> {
        let files = [
            (&self.json, Format::Json),
            (&self.junit, Format::Junit),
            (&self.html, Format::Html),
            (&self.markdown, Format::Markdown),
        ];
        let given = files.map(|(path, format)| Some((path.clone()?, format)));
        given.into_iter().flatten().collect()
    }
}

/// Removes the reports that a command line names, so that none outlives a run that cannot begin.
/// It reads the words itself, since clap gives up at the first mistake among them.
pub(crate) fn remove_earlier_reports(arguments: &[OsString]) -> Result<()> {
    let words = Vec::from_iter(arguments.iter().map(|it| it.to_string_lossy()));
    let command = words.first().map_or("", |it| it);
    let asks_for_help = words.iter().any(|it| it == "--help" || it == "-h");
    if asks_for_help || !["run", "gate", "merge", "smoke"].contains(&command) {
        return Ok(());
    }
    let (mut reports, mut others, mut replaced) = (Vec::new(), Vec::new(), None);
    let mut folder = PathBuf::from(GATE_FOLDER);
    for (flag, (word, exact)) in words.iter().zip(words.iter().zip(arguments).skip(1)) {
        let (flag, path) = match word.split_once('=') {
            Some((flag, path)) if flag.starts_with("--") => (flag, PathBuf::from(path)),
            _ if word.starts_with('-') => continue,
            _ => (&**flag, PathBuf::from(exact)),
        };
        match flag {
            "--json" | "--junit" | "--html" | "--markdown" => reports.push(path),
            "--out" => folder = path,
            "--rerun-failed" => replaced = path.canonicalize().ok(),
            _ => others.extend(path.canonicalize()),
        }
    }
    if command == "gate" {
        reports.extend(
            OLD_FILES
                .iter()
                .chain(&NEW_FILES)
                .map(|(name, _)| folder.join(name)),
        );
    }
    // Such as /dev/stdout.
    reports.retain(|path| !path.exists() || path.is_file());
    for path in &reports {
        let place = path.canonicalize().or_else(|_| path::absolute(path))?;
        ensure!(
            !others.contains(&place),
            "{}: the command line names that file for something else too",
            cannot_write(path)
        );
        others.push(place);
    }
    // The report of --rerun-failed stays until its successor is ready.
    reports.retain(|path| path.canonicalize().is_ok_and(|it| Some(it) != replaced));
    for path in reports {
        // If that fails, so will the writing, which says why.
        let _ = match path.is_symlink() {
            true => fs::write(path, ""),
            false => fs::remove_file(path),
        };
    }
    Ok(())
}

/// Finds a mistyped path before the run, not after it.
pub(crate) fn prepare_to_write(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "{}: it is a folder", cannot_write(path));
    fs::create_dir_all(path.parent().unwrap_or(path)).with_context(|| cannot_write(path))
}

/// Tries them all, and returns the first error.
pub(crate) fn write_reports(report: &Report, files: &[(PathBuf, Format)]) -> Result<()> {
    let write = |(path, format): &(PathBuf, Format)| {
        fs::write(path, format.render(report)?).with_context(|| cannot_write(path))
    };
    Vec::from_iter(files.iter().map(write))
        .into_iter()
        .collect()
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
