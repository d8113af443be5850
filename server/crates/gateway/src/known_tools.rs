//! The edge's copy of the stored definitions of tools.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::time::Instant;

use chio_servers::Server;
use chio_types::api::tools::{DefinitionHash, KnownDefinition};
use chio_types::ids::ServerName;

#[derive(Default)]
pub(crate) struct Memories(Mutex<HashMap<ServerName, Arc<Memory>>>);

/// What the edge knows of one server's tools.
#[derive(Default)]
pub(crate) struct Memory {
    known: Mutex<Arc<Known>>,
    /// When a list last showed each tool with a definition that is not accepted. Connections that
    /// were read before then may have changed too, without saying so.
    suspects: Mutex<HashMap<String, Instant>>,
    /// Whether the latest list went unrecorded, and the log has said so.
    pub has_failed: AtomicBool,
}

/// The stored definitions at one moment.
#[derive(Default)]
pub(crate) struct Known {
    read_at: Option<Instant>,
    pub stamp: Option<String>,
    is_accepted: HashMap<DefinitionHash, bool>,
    accepted_tools: HashSet<String>,
}

impl Memories {
    pub(crate) fn of(&self, server: &Server) -> Arc<Memory> {
        self.0
            .lock()
            .entry(server.name.clone())
            .or_default()
            .clone()
    }

    pub(crate) fn keep_only(&self, servers: &[Arc<Server>]) {
        self.0
            .lock()
            .retain(|name, _| servers.iter().any(|it| it.name == *name));
    }
}

impl Known {
    pub(crate) fn new(read_at: Instant, stamp: Option<String>, all: &[KnownDefinition]) -> Self {
        let accepted = all.iter().filter(|it| it.accepted);
        Self {
            read_at: Some(read_at),
            stamp,
            is_accepted: all
                .iter()
                .map(|it| (it.hash.clone(), it.accepted))
                .collect(),
            accepted_tools: accepted.map(|it| it.tool.clone()).collect(),
        }
    }

    pub(crate) fn has_first_list(&self) -> bool {
        self.stamp.is_some()
    }

    pub(crate) fn has(&self, hash: &DefinitionHash) -> bool {
        self.is_accepted.contains_key(hash)
    }

    pub(crate) fn accepts(&self, hash: &DefinitionHash) -> bool {
        self.is_accepted.get(hash) == Some(&true)
    }

    pub(crate) fn accepts_any_of(&self, tool: &str) -> bool {
        self.accepted_tools.contains(tool)
    }
}

impl Memory {
    pub(crate) fn known(&self) -> Arc<Known> {
        self.known.lock().clone()
    }

    pub(crate) fn suspect(&self, tool: String) {
        self.suspects.lock().insert(tool, Instant::now());
    }

    /// `tool` is called only if any tool is suspect.
    pub(crate) fn suspects_since(&self, tool: impl FnOnce() -> String, since: Instant) -> bool {
        let suspects = self.suspects.lock();
        !suspects.is_empty() && suspects.get(&tool()).is_some_and(|at| *at >= since)
    }

    /// Keeps `known`, unless a later read has overtaken it. Returns whether more is accepted now.
    pub(crate) fn update(&self, known: &Arc<Known>, all: &[KnownDefinition]) -> bool {
        let mut current = self.known.lock();
        if current.read_at > known.read_at {
            return false;
        }
        let before = std::mem::replace(&mut *current, known.clone());
        let unaccepted = || all.iter().filter(|it| !it.accepted);
        let tools = HashSet::<_>::from_iter(unaccepted().map(|it| &it.tool));
        self.suspects.lock().retain(|tool, _| tools.contains(tool));
        for definition in unaccepted().filter(|it| !before.has(&it.hash)) {
            self.suspect(definition.tool.clone());
        }
        before.has_first_list()
            && all
                .iter()
                .any(|it| it.accepted && !before.accepts(&it.hash))
    }
}
