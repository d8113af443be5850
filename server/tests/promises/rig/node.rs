//! One running `chio`, with its folder and its log.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncBufReadExt;
use tokio::process::{Child, Command};

use crate::rig::{PATIENCE, eventually};

/// An edge or a plane.
pub(crate) struct Node {
    pub folder: PathBuf,
    pub url: String,
    pub starts: usize,
    process: Option<Child>,
    /// Read from a pipe, which a full disk does not cut short.
    log: std::sync::Arc<parking_lot::Mutex<String>>,
}

impl Node {
    pub(super) fn new(folder: PathBuf) -> Result<Self> {
        fs::create_dir_all(folder.join("mock"))?;
        fs::create_dir_all(folder.join("bystander"))?;
        Ok(Self {
            folder,
            url: String::new(),
            starts: 0,
            process: None,
            log: Default::default(),
        })
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub(crate) fn mock(&self) -> PathBuf {
        self.folder.join("mock")
    }

    pub(crate) fn pid(&self) -> Result<Pid> {
        let id = self.process.as_ref().and_then(Child::id);
        id.and_then(|id| Pid::from_raw(id as i32))
            .context("it does not run")
    }

    pub(super) async fn start(
        &mut self,
        mut command: Command,
        last_words: &[String],
    ) -> Result<()> {
        let (log, before) = (self.log.clone(), self.log.lock().len());
        command.current_dir(&self.folder).stderr(Stdio::piped());
        command.args(["--listen", "127.0.0.1:0", "--state-dir", "state"]);
        let mut child = command.args(last_words).spawn()?;
        let mut lines =
            tokio::io::BufReader::new(child.stderr.take().context("no stderr")?).lines();
        let mut copy = File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))?;
        self.process = Some(child);
        self.starts += 1;
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let _ = std::io::Write::write_all(&mut copy, format!("{line}\n").as_bytes());
                *log.lock() += &format!("{line}\n");
            }
        });
        self.url = eventually(async || {
            let log = self.log();
            let (_, rest) = (log[before..].split_once("listening on "))
                .with_context(|| format!("it did not start: {}", &log[before..]))?;
            Ok(rest.lines().take(1).collect::<String>().replace("/mcp", ""))
        })
        .await?;
        Ok(())
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> Result<()> {
        kill_process(self.pid()?, signal)?;
        let mut process = self.process.take().context("it does not run")?;
        tokio::time::timeout(2 * PATIENCE, process.wait()).await??;
        Ok(())
    }

    /// Puts a backup in place of its state, as the runbook does. With `None`, it starts afresh.
    pub(crate) fn replace_state(&self, backup: Option<&Path>) -> Result<()> {
        let state = self.folder.join("state");
        fs::remove_dir_all(&state)?;
        fs::create_dir(&state)?;
        for file in backup.map(fs::read_dir).transpose()?.into_iter().flatten() {
            let file = file?;
            if file.path().extension().is_some_and(|it| it == "db") {
                fs::copy(file.path(), state.join(file.file_name()))?;
            }
        }
        Ok(())
    }
}
