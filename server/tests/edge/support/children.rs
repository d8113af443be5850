//! What the awkward children of one edge have seen, and the gates that they wait at.

use std::path::PathBuf;

use serde_json::Value;

use super::eventually;

pub(crate) struct Children(PathBuf);

impl Children {
    pub(super) fn in_folder(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// Every child that was ever started.
    pub(crate) fn pids(&self) -> Vec<i32> {
        let names = self
            .0
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        let pids = names.filter_map(|name| name.to_str()?.strip_suffix(".in")?.parse().ok());
        let mut pids: Vec<i32> = pids.collect();
        pids.sort_unstable();
        pids
    }

    pub(crate) fn file(&self, pid: i32, extension: &str) -> Option<String> {
        std::fs::read_to_string(self.0.join(format!("{pid}.{extension}"))).ok()
    }

    /// The bytes that they received, child after child.
    pub(crate) fn raw(&self) -> String {
        self.pids()
            .into_iter()
            .filter_map(|pid| self.file(pid, "in"))
            .collect()
    }

    pub(crate) fn received(&self, method: &str) -> Vec<Value> {
        let raw = self.raw();
        let messages = raw
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        messages
            .filter(|message| message["method"] == method)
            .collect()
    }

    /// Waits until `method` has arrived `count` times, and returns the last of them.
    pub(crate) async fn wait_for(&self, method: &str, count: usize) -> Value {
        eventually(method, async || {
            self.received(method).into_iter().nth(count - 1)
        })
        .await
    }

    pub(crate) fn open_gate(&self, name: &str) {
        std::fs::write(self.0.join(format!("{name}.gate")), "").unwrap();
    }
}

/// A zombie does not count: an orphan may wait long for its reaper.
pub(crate) fn is_running(pid: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}
