//! What the mock children of an edge have recorded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Edge;
use crate::mock_child::records_folder;

/// One process that an edge has started, in this run or an earlier one on the same files.
pub(crate) struct ChildProcess {
    pub environment: BTreeMap<String, String>,
    record: PathBuf,
}

impl ChildProcess {
    /// It holds a lock on its record for as long as it runs.
    pub(crate) fn is_running(&self) -> bool {
        File::open(&self.record).is_ok_and(|record| record.try_lock_shared().is_err())
    }
}

impl Edge {
    /// The `params` of every `tools/call` that reached a child of this edge.
    pub(crate) fn calls_seen_by_children(&self) -> Vec<Value> {
        calls_in(&self.launch().child_log())
    }

    pub(crate) fn messages_seen_by_children(&self) -> Vec<Value> {
        messages_in(&self.launch().child_log())
    }

    /// Whether a call with this `message` reached a child.
    pub(crate) fn child_saw(&self, message: &str) -> bool {
        has_message(&self.launch().child_log(), message)
    }

    pub(crate) fn child_that_saw(&self, message: &str) -> Option<ChildProcess> {
        let mut children = self.children().into_iter();
        children.find(|child| has_message(&child.record, message))
    }

    pub(crate) fn children(&self) -> Vec<ChildProcess> {
        let records = fs::read_dir(records_folder(&self.launch().child_log()));
        let read = |record: PathBuf| {
            let environment =
                serde_json::from_str(fs::read_to_string(&record).ok()?.lines().next()?);
            Some(ChildProcess {
                environment: environment.ok()?,
                record,
            })
        };
        let entries = records.into_iter().flatten().flatten();
        entries.filter_map(|entry| read(entry.path())).collect()
    }
}

fn has_message(log: &Path, message: &str) -> bool {
    calls_in(log)
        .iter()
        .any(|call| call["arguments"]["message"] == message)
}

fn messages_in(log: &Path) -> Vec<Value> {
    let log = fs::read_to_string(log).unwrap_or_default();
    let lines = log
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok());
    let messages = lines.flat_map(|line| match line {
        Value::Array(batch) => batch,
        message => vec![message],
    });
    messages.collect()
}

fn calls_in(log: &Path) -> Vec<Value> {
    let messages = messages_in(log).into_iter();
    let calls = messages.filter(|message| message["method"] == "tools/call");
    calls.map(|mut call| call["params"].take()).collect()
}
