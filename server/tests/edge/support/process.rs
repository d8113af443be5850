//! A server under test, which ends when it is dropped, and its log.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use super::eventually;

pub(crate) struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, log: PathBuf) -> Self {
        let child = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        Self { child, log }
    }

    /// Waits for the ready line, and returns what it has between `before` and `after`.
    pub(crate) async fn announced(&mut self, before: &str, after: &str) -> String {
        let announced = eventually("the ready line", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server exited");
            let log = self.log();
            Some(log.split_once(before)?.1.split_once(after)?.0.to_owned())
        });
        announced.await
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{:.20000}", self.log.display(), self.log());
        }
    }
}
