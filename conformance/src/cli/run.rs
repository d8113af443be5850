//! `chio-conformance run`.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::available_parallelism;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

use super::keep::Keeper;
use super::print;
use super::server::ServerOptions;
use crate::baseline::Baseline;
use crate::harness::{Settings, Testbed};
use crate::report::terminal::{self, Progress};
use crate::report::{Invocation, Report, Verdict, html, junit, markdown};
use crate::runner;
use crate::selection::Selection;
use crate::text::quoted;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    selection: Selection,
    /// Fail on a missed SHOULD, and on a key that a snapshot lacks
    #[arg(long)]
    strict: bool,
    /// Expect the misses that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Bring this baseline up to date with what the run finds, or create it
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    /// At the first failure, say how to reach the edge, and wait for Ctrl-C
    #[arg(long, requires = "scenarios", conflicts_with_all = ["write_baseline", "jobs"])]
    keep_edge: bool,
    /// Scenarios to run at once [default: eight for each core, up to 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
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

type Render = fn(&Report) -> Result<String>;

pub fn run(options: Options) -> Result<u8> {
    let selection = options.selection.clone().resolved()?;
    let plays = selection.plays()?;
    let baseline = options
        .baseline
        .as_deref()
        .map(Baseline::read)
        .transpose()?
        .unwrap_or_default();
    for path in options
        .reports()
        .map(|(path, _)| path)
        .chain(&options.write_baseline)
    {
        prepare_to_write(path)?;
    }
    let is_written = |path: &&Path| path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
    let earlier = options.write_baseline.as_deref().filter(is_written);
    let earlier = earlier.map(Baseline::read).transpose()?.unwrap_or_default();
    let settings = Settings {
        strict: options.strict,
        ..options.server.settings()?
    };
    let invocation = Invocation {
        server: options
            .server
            .given()
            .unwrap_or(&settings.server)
            .display()
            .to_string(),
        command: options.command(),
        strict: options.strict,
        selection,
    };

    let started = Instant::now();
    let (testbed, interrupt) = (Testbed::new(settings)?, runner::watch_for_signals()?);
    let keeper = (options.keep_edge)
        .then(|| Keeper::install(&testbed, invocation.selection.clone(), interrupt.clone()));
    let progress = Progress::new(plays.len());
    let mut run = runner::run_all(&testbed, &plays, options.jobs(), &interrupt, |each| {
        progress.finished(each, &invocation.selection);
    })?;
    progress.clear();
    keeper.inspect(|keeper| keeper.settle(&mut run));
    let millis = started.elapsed().as_millis() as u64;
    let mut report = Report::new(invocation, run.scenarios, run.errors, millis);
    let updated = baseline.clone().or(earlier).updated(&report);
    baseline.apply(&mut report);
    report.trim();

    // One output that cannot be written must not cost the others.
    let mut results = vec![print(&terminal::render(&report))];
    results.extend(
        options
            .reports()
            .map(|(path, render)| write(path, &render(&report)?)),
    );
    if let Some(path) = &options.write_baseline {
        ensure!(
            report.verdict != Verdict::None,
            "a run without a verdict makes no baseline"
        );
        results.push(replace(path, &updated.to_yaml()?));
    }
    results.into_iter().collect::<Result<()>>()?;
    Ok(report.verdict.exit_code())
}

/// Finds a mistyped path before the run, not after it.
fn prepare_to_write(path: &Path) -> Result<()> {
    ensure!(
        !path.is_dir(),
        "cannot write {}: it is a folder",
        path.display()
    );
    fs::create_dir_all(path.parent().unwrap_or(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A baseline holds reasons that people wrote, so a full disk must not leave half of it.
fn replace(path: &Path, text: &str) -> Result<()> {
    let Some(target) = path.canonicalize().ok().filter(|it| it.is_file()) else {
        return write(path, text);
    };
    let replace = || {
        let next = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
        fs::write(&next, text)?;
        fs::set_permissions(&next, target.metadata()?.permissions())?;
        anyhow::Ok(next.into_temp_path().persist(&target)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

impl Options {
    fn reports(&self) -> impl Iterator<Item = (&PathBuf, Render)> {
        let json: Render = |report| Ok(serde_json::to_string_pretty(report)? + "\n");
        [
            (&self.json, json),
            (&self.junit, junit::render),
            (&self.html, html::render),
            (&self.markdown, markdown::render),
        ]
        .into_iter()
        .filter_map(|(path, render)| Some((path.as_ref()?, render)))
    }

    /// Scenarios mostly wait, so there are more of them than cores.
    fn jobs(&self) -> usize {
        if self.keep_edge {
            return 1;
        }
        let cores = available_parallelism().map_or(1, usize::from);
        self.jobs.map_or((cores * 8).min(32), usize::from)
    }

    fn command(&self) -> String {
        let program = std::env::args_os().next().unwrap_or_default();
        let strict = if self.strict { " --strict" } else { "" };
        format!(
            "{} run{}{strict}",
            quoted(&program.to_string_lossy()),
            self.server.repeated()
        )
    }
}
