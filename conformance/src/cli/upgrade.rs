//! `chio-conformance upgrade`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::print;
use super::server::{ServerOptions, locate};
use crate::harness::Testbed;
use crate::report::terminal;
use crate::{runner, upgrade};

#[derive(clap::Args)]
pub struct Options {
    /// The earlier executable, which writes the state
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    #[command(flatten)]
    server: ServerOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let old = locate(&options.from)?;
    let testbed = Testbed::new(options.server.settings()?)?;
    let interrupt = runner::watch_for_signals()?;
    let found = runner::play(
        &testbed,
        "upgrade",
        &[upgrade::CLAIM],
        &interrupt,
        async |cx| upgrade::check(cx, &old).await,
    )?;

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
    Ok(u8::from(!problems.is_empty()))
}
