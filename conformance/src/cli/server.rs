//! The flags of every subcommand that launches a server.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::harness::Settings;
use crate::text::quoted;

const PATIENCE: std::ops::RangeInclusive<f64> = 0.1..=100.0;

#[derive(clap::Args)]
pub(crate) struct ServerOptions {
    /// The executable to judge [default: the `chio` beside this program, else on PATH]
    #[arg(long, value_name = "PATH")]
    pub server: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchOptions,
}

#[derive(Clone, clap::Args)]
pub(crate) struct LaunchOptions {
    /// Multiply every deadline, for a slow server or a busy machine
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = patience)]
    patience: f64,
    /// Pass this variable on to the server, which otherwise gets only PATH
    #[arg(long, value_name = "NAME")]
    pass_env: Vec<String>,
}

impl ServerOptions {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let suite = env::current_exe().context("cannot find this program's own path")?;
        let beside = suite.with_file_name("chio");
        let server = match &self.server {
            Some(path) => locate(path)?,
            None if beside.is_file() => beside,
            None => "chio".into(),
        };
        let passed = self
            .launch
            .pass_env
            .iter()
            .filter_map(|name| Some((name.clone(), env::var_os(name)?)));
        Ok(Settings {
            server,
            suite,
            patience: self.launch.patience,
            passed_env: passed.collect(),
            strict: false,
            compare_snapshots: true,
            observes: false,
            further_paths: Vec::new(),
        })
    }

    /// A command line with these flags again, for a shell.
    pub(crate) fn command(&self, subcommand: &str, strict: bool) -> String {
        let program = env::args_os().next().unwrap_or_default();
        let mut flags = format!("{} {subcommand}", quoted(&program.to_string_lossy()));
        if let Some(server) = &self.server {
            flags += &format!(" --server {}", quoted(&server.to_string_lossy()));
        }
        if self.launch.patience != 1.0 {
            flags += &format!(" --patience {}", self.launch.patience);
        }
        for name in &self.launch.pass_env {
            flags += &format!(" --pass-env {}", quoted(name));
        }
        flags + if strict { " --strict" } else { "" }
    }
}

/// A server runs in a folder of its own, so its path must be absolute. A bare name that is not a
/// file here is left to `PATH`.
pub(crate) fn locate(server: &Path) -> Result<PathBuf> {
    if server.components().count() == 1 && !server.is_file() {
        return Ok(server.to_owned());
    }
    path::absolute(server).with_context(|| format!("cannot resolve {}", server.display()))
}

pub(crate) fn patience(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor| PATIENCE.contains(factor));
    factor.ok_or_else(|| {
        format!(
            "it must be a number from {} to {}",
            PATIENCE.start(),
            PATIENCE.end()
        )
    })
}
