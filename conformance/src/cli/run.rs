//! `chio-conformance run`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::conclusion;
use super::judge::{Judge, Judging, Record};
use super::server::ServerOptions;
use crate::report::{Report, terminal};
use crate::runner;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    judging: Judging,
    /// Run only the cases that failed, were blocked or did not finish in this JSON report
    #[arg(long, value_name = "REPORT.json", conflicts_with = "Selection")]
    rerun_failed: Option<PathBuf>,
    /// Also record the survey that `gate` makes, for `diff`
    #[arg(long, requires = "json")]
    survey: bool,
    /// At the first failure, say how to reach the edge, and wait for Ctrl-C
    #[arg(long, requires = "scenarios", conflicts_with_all = ["write_baseline", "also", "survey"])]
    keep_edge: bool,
    #[command(flatten)]
    conclusion: conclusion::Options,
}

pub(crate) fn run(mut options: Options) -> Result<u8> {
    if let Some(path) = options.rerun_failed.take() {
        options.narrow_to_what_failed_in(&path)?;
    }
    if options.keep_edge {
        options.judging.jobs = Some(1);
    }
    let (judging, conclusion) = (&options.judging, options.conclusion.prepare()?);
    let record = match options.conclusion.files.json {
        None => Record::Nothing,
        Some(_) if options.survey || !judging.also.is_empty() => Record::RepliesAndSurvey,
        Some(_) => Record::Replies,
    };
    ensure!(
        judging.also.is_empty() || record != Record::Nothing,
        "--also judges nothing: it records a path for `diff`, so it needs --json"
    );
    let interrupt = runner::watch_for_signals()?;
    let judge = Judge::new(judging, &options.server, record, &interrupt)?;
    conclusion.reach(judge.report(options.keep_edge, terminal::remark)?)
}

impl Options {
    /// The report's server and strictness hold too, unless flags say otherwise.
    fn narrow_to_what_failed_in(&mut self, path: &Path) -> Result<()> {
        let report = Report::read(path)?;
        let unfinished = report.plays_to_repeat()?;
        ensure!(
            !unfinished.is_empty(),
            "no requirement fell short in {}, so there is nothing to run again",
            path.display()
        );
        self.judging.selection = report.selection;
        self.judging.selection.shard = None;
        self.judging.selection.only = unfinished;
        self.judging.strict |= report.strict;
        self.server.server.get_or_insert(report.server.into());
        Ok(())
    }
}
