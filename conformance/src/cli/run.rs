//! `chio-conformance run`.

use std::fs;
use std::path::PathBuf;
use std::thread::available_parallelism;
use std::time::Instant;

use anyhow::{Context as _, Result};

use super::print;
use super::server::{ServerOptions, quoted};
use crate::harness::{Settings, Stage};
use crate::report::terminal::{self, Progress};
use crate::report::{Invocation, Report};
use crate::runner;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    selection: Selection,
    /// Fail on a missed SHOULD, and on a key that a snapshot lacks
    #[arg(long)]
    strict: bool,
    /// Scenarios to run at once [default: two for each core, up to 16]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<u8> {
    let selection = options.selection.clone().resolved()?;
    let scenarios = selection.scenarios_to_run()?;
    let settings = Settings {
        strict: options.strict,
        ..options.server.settings()?
    };
    let invocation = Invocation {
        server: settings.server.display().to_string(),
        command: options.command(),
        strict: options.strict,
        selection,
    };

    let started = Instant::now();
    let progress = Progress::new(scenarios.len());
    let run = runner::run_all(&Stage::new(settings)?, &scenarios, options.jobs(), |each| {
        progress.finished(each)
    })?;
    progress.clear();
    let report = Report::new(invocation, run, started.elapsed().as_millis() as u64);

    print(&terminal::render(&report))?;
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_string_pretty(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(report.verdict.exit_code())
}

impl Options {
    /// Scenarios mostly wait, so there are more of them than cores.
    fn jobs(&self) -> usize {
        let cores = available_parallelism().map_or(1, usize::from);
        self.jobs.map_or((cores * 2).min(16), usize::from)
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
