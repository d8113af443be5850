//! `chio-conformance upgrade`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::print;
use super::server::{ServerOptions, locate};
use crate::harness::{Context, Testbed};
use crate::report::terminal;
use crate::requirements::Id;
use crate::{runner, upgrade};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The earlier executable, which writes the state
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    #[command(flatten)]
    server: ServerOptions,
}

pub(crate) fn run(options: &Options) -> Result<u8> {
    let lost = check(
        &options.from,
        &options.server,
        &[],
        &runner::watch_for_signals()?,
    )?;
    Ok(u8::from(lost.is_some()))
}

/// Prints what was lost, and returns that too.
pub(crate) fn check(
    old: &Path,
    new: &ServerOptions,
    changed: &[&str],
    interrupt: &CancellationToken,
) -> Result<Option<String>> {
    let (old, testbed) = (locate(old)?, Testbed::new(new.settings()?)?);
    let script = async |cx: &Context| upgrade::check(cx, &old, changed).await;
    let mut found = runner::play(
        &testbed,
        "upgrade",
        const { &[Id::UPGRADE.name()] },
        interrupt,
        script,
    )?;
    ensure!(!found.interrupted, runner::INTERRUPTED);
    // The contract is for `run` to judge, and the old server need not meet it.
    found.keep_only(|id| id == Id::UPGRADE.name());

    let problems = terminal::scenario_problems(&found);
    ensure!(
        problems.is_empty() || !found.failures.is_empty(),
        "the upgrade could not be tried: {problems}"
    );
    if problems.is_empty() {
        print("The new server starts on the old one's state, and everything is still there.\n")?;
    } else {
        print(&format!(
            "{problems}\n\nThe new server does not keep the old one's state.\n"
        ))?;
    }
    Ok(Some(problems).filter(|it| !it.is_empty()))
}
