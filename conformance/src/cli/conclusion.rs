//! How `run` and `merge` end: the baseline is applied, and the reports are written and printed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::outputs::{ReportFiles, cannot_write, prepare_to_write, write_reports};
use super::print;
use crate::baseline::Baseline;
use crate::report::{Report, Verdict, terminal};

#[derive(clap::Args)]
#[group(id = "conclusion")]
pub(crate) struct Options {
    /// Expect the failures that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Bring this baseline up to date with what the run finds, or create it
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    #[command(flatten)]
    pub files: ReportFiles,
}

pub(crate) struct Conclusion<'a> {
    options: &'a Options,
    baseline: Baseline,
    /// What the file of `--write-baseline` holds now.
    earlier: Baseline,
}

impl Options {
    /// Finds a bad file or path before the work, not after it.
    pub(crate) fn prepare(&self) -> Result<Conclusion<'_>> {
        let read = |path: Option<&Path>| path.map(Baseline::read).transpose();
        let baseline = read(self.baseline.as_deref())?;
        let files = self.files.list();
        for path in files
            .iter()
            .map(|(path, _)| path)
            .chain(&self.write_baseline)
        {
            prepare_to_write(path)?;
        }
        let is_written =
            |path: &&Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        Ok(Conclusion {
            options: self,
            baseline: baseline.unwrap_or_default(),
            earlier: read(self.write_baseline.as_deref().filter(is_written))?.unwrap_or_default(),
        })
    }
}

impl Conclusion<'_> {
    /// Returns the exit code.
    pub(crate) fn reach(self, mut report: Report) -> Result<u8> {
        let updated = self.baseline.clone().or(self.earlier).updated(&report);
        self.baseline.apply(&mut report);
        report.trim();

        // One output that cannot be written must not cost the others.
        let (written, printed) = (
            write_reports(&report, &self.options.files.list()),
            print(&terminal::render(&report)),
        );
        if let Some(path) = &self.options.write_baseline {
            ensure!(
                report.verdict != Verdict::None,
                "a run without a verdict makes no baseline"
            );
            replace(path, &updated.to_yaml()?).with_context(|| cannot_write(path))?;
        }
        written.and(printed)?;
        Ok(report.verdict.exit_code())
    }
}

/// A baseline holds reasons that people wrote, so a full disk must not leave half of it.
fn replace(path: &Path, text: &str) -> Result<()> {
    let Some(target) = path.canonicalize().ok().filter(|it| it.is_file()) else {
        return Ok(fs::write(path, text)?);
    };
    let next = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
    fs::write(&next, text)?;
    fs::set_permissions(&next, target.metadata()?.permissions())?;
    Ok(next.into_temp_path().persist(&target)?)
}
