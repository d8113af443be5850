//! `chio-conformance run`.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use tokio_util::sync::CancellationToken;

use super::keep::Keeper;
use super::print;
use super::server::ServerOptions;
use crate::baseline::Baseline;
use crate::harness::{Settings, Testbed};
use crate::report::terminal::{self, Progress};
use crate::report::{Format, Invocation, Report, Verdict};
use crate::runner;
use crate::selection::Selection;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    judging: Judging,
    /// Expect the misses that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Bring this baseline up to date with what the run finds, or create it
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    /// At the first failure, say how to reach the edge, and wait for Ctrl-C
    #[arg(long, requires = "scenarios", conflicts_with = "write_baseline")]
    keep_edge: bool,
    /// Write the report as JSON, which `diff` reads
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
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

// What is judged, and how. Clap would show a doc comment as the help of each command that has these.
#[derive(clap::Args)]
pub(crate) struct Judging {
    #[command(flatten)]
    selection: Selection,
    /// Fail on a missed SHOULD, and on a key that a snapshot lacks
    #[arg(long)]
    strict: bool,
    /// Scenarios to play at once [default: eight for each core, up to 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
}

pub(crate) fn run(options: Options) -> Result<u8> {
    let baseline = options
        .baseline
        .as_deref()
        .map(Baseline::read)
        .transpose()?;
    let baseline = baseline.unwrap_or_default();
    let files = [
        (options.json, Format::Json),
        (options.junit, Format::Junit),
        (options.html, Format::Html),
        (options.markdown, Format::Markdown),
    ];
    let files = Vec::from_iter(
        files
            .into_iter()
            .filter_map(|(path, format)| Some((path?, format))),
    );
    for path in files
        .iter()
        .map(|(path, _)| path)
        .chain(&options.write_baseline)
    {
        prepare_to_write(path)?;
    }
    let is_written = |path: &&Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    let earlier = options.write_baseline.as_deref().filter(is_written);
    let earlier = earlier.map(Baseline::read).transpose()?.unwrap_or_default();

    let interrupt = runner::watch_for_signals()?;
    let mut report = (options.judging).judge(
        &options.server,
        &interrupt,
        options.keep_edge,
        terminal::remark,
    )?;
    let updated = baseline.clone().or(earlier).updated(&report);
    baseline.apply(&mut report);
    report.trim();

    // One output that cannot be written must not cost the others.
    let (written, printed) = (
        write_reports(&report, &files),
        print(&terminal::render(&report)),
    );
    if let Some(path) = &options.write_baseline {
        ensure!(
            report.verdict != Verdict::None,
            "a run without a verdict makes no baseline"
        );
        replace(path, &updated.to_yaml()?).with_context(|| cannot_write(path))?;
    }
    written.and(printed)?;
    Ok(report.verdict.exit_code())
}

impl Judging {
    /// Where no progress bar shows, `log` gets a line for each play.
    pub(crate) fn judge(
        &self,
        server: &ServerOptions,
        interrupt: &CancellationToken,
        keep_edge: bool,
        log: fn(&str),
    ) -> Result<Report> {
        let selection = self.selection.clone().resolved()?;
        let plays = selection.plays()?;
        let testbed = Testbed::new(Settings {
            strict: self.strict,
            ..server.settings()?
        })?;
        let keeper =
            keep_edge.then(|| Keeper::install(&testbed, selection.clone(), interrupt.clone()));
        // Scenarios mostly wait, so there are more of them than cores.
        let cores = available_parallelism().map_or(1, usize::from);
        let jobs = if keep_edge {
            1
        } else {
            self.jobs.map_or((cores * 8).min(32), usize::from)
        };

        let (started, progress) = (Instant::now(), Progress::new(plays.len(), log));
        let mut run = runner::run_all(&testbed, &plays, jobs, interrupt, |each| {
            progress.finished(each, &selection);
        })?;
        progress.clear();
        keeper.inspect(|keeper| keeper.settle(&mut run));
        let invocation = Invocation {
            server: server
                .server
                .as_ref()
                .unwrap_or(&testbed.settings.server)
                .display()
                .to_string(),
            command: server.command("run", self.strict),
            strict: self.strict,
            selection,
        };
        let millis = started.elapsed().as_millis() as u64;
        Ok(Report::new(invocation, run.scenarios, run.errors, millis))
    }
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

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
