//! `chio-conformance gate`: may the new server replace the old one?

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use console::style;

use super::run::{self, Judging};
use super::server::{LaunchOptions, ServerOptions};
use super::{diff, print, upgrade};
use crate::baseline::Baseline;
use crate::changes::Approvals;
use crate::report::{Format, Report, terminal};
use crate::runner;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Options {
    /// The executable that is in use
    #[arg(long, value_name = "PATH")]
    old: PathBuf,
    /// The executable that is to replace it
    #[arg(long, value_name = "PATH")]
    new: PathBuf,
    /// A file that approves breaking changes, each by its id
    #[arg(long, value_name = "FILE")]
    accept: Option<PathBuf>,
    /// Expect of the new server the misses that this file lists
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The folder for the reports
    #[arg(long, value_name = "DIR", default_value = "gate-reports")]
    out: PathBuf,
    #[command(flatten)]
    launch: LaunchOptions,
    #[command(flatten)]
    judging: Judging,
    /// Also write the new server's report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the new server's report as Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let failed = options.failed_steps().context("release gate: no verdict")?;
    let verdict = match failed.is_empty() {
        true => style("passed".to_owned()).green(),
        false => style(format!("FAILED ({})", failed.join(" "))).red(),
    };
    let out = options.out.display();
    print(&format!(
        "\nrelease gate: {}; the reports are in {out}\n",
        verdict.bold()
    ))?;
    Ok(u8::from(!failed.is_empty()))
}

impl Options {
    fn failed_steps(&self) -> Result<Vec<&'static str>> {
        let approvals = self.accept.as_deref().map(Approvals::read).transpose()?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let in_out = |name: &str, format| (self.out.join(name), format);
        let old_files = [
            in_out("old.json", Format::Json),
            in_out("old.log", Format::Text),
        ];
        let mut new_files = vec![
            in_out("new.json", Format::Json),
            in_out("new.html", Format::Html),
        ];
        for (path, _) in old_files.iter().chain(&new_files) {
            // An earlier gate's report must not pass for this one's.
            let _ = fs::remove_file(path);
        }
        new_files.extend(self.junit.clone().map(|path| (path, Format::Junit)));
        new_files.extend(self.markdown.clone().map(|path| (path, Format::Markdown)));
        for (path, _) in old_files.iter().chain(&new_files) {
            run::prepare_to_write(path)?;
        }
        let interrupt = runner::watch_for_signals()?;
        let judge =
            |server: &Path| (self.judging).judge(&self.server(server), &interrupt, false, |_| {});

        heading("the old server, for comparison")?;
        let mut old = judge(&self.old)?;
        old.trim();
        run::write_reports(&old, &old_files)?;
        confirm_verdict("old", &old)?;
        print(&format!("{}\n", old.headline()))?;

        heading("conformance")?;
        let mut new = judge(&self.new)?;
        baseline.unwrap_or_default().apply(&mut new);
        new.trim();
        run::write_reports(&new, &new_files)?;
        print(&terminal::render(&new))?;
        confirm_verdict("new", &new)?;

        heading("changes")?;
        let changes = diff::show(&old, &new, &approvals.unwrap_or_default())?;
        heading("upgrade")?;
        let upgrade = upgrade::check(&self.old, &self.server(&self.new), &interrupt)?;

        let steps = [
            ("conformance", new.verdict.exit_code()),
            ("changes", changes),
            ("upgrade", upgrade),
        ];
        Ok(steps
            .iter()
            .filter(|(_, code)| *code != 0)
            .map(|(name, _)| *name)
            .collect())
    }

    fn server(&self, path: &Path) -> ServerOptions {
        ServerOptions {
            server: Some(path.to_owned()),
            launch: self.launch.clone(),
        }
    }
}

fn heading(step: &str) -> Result<()> {
    print(&format!("\n{}\n", style(format!("== {step}")).bold()))
}

fn confirm_verdict(side: &str, report: &Report) -> Result<()> {
    let errors = report.errors.join("; ");
    ensure!(
        errors.is_empty(),
        "the {side} server could not be judged: {errors}"
    );
    Ok(())
}
