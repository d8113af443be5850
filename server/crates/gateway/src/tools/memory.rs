//! The edge's copy of the stored definitions, and keeping it current.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::gateway::Gateway;
use crate::member::Audience;
use crate::notifications::Change;
use chio_servers::Server;
use chio_trust::TrustError;
use chio_types::api::tools::{Definition, DefinitionHash, KnownDefinition, ToolSync};
use chio_types::ids::ServerName;
use chio_types::protocol::List;

/// What another edge has seen or accepted is noticed within this time.
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const CHANGES_PER_RECEIPT: usize = 32;

#[derive(Default)]
pub(crate) struct Memories(Mutex<HashMap<ServerName, Arc<Memory>>>);

/// What the edge knows of one server's tools.
#[derive(Default)]
pub(super) struct Memory {
    known: Mutex<Arc<Known>>,
    /// When a list last showed each tool with a definition that is not accepted. Connections that
    /// were read before then may have changed too, without saying so.
    suspects: Mutex<HashMap<String, Instant>>,
    /// Whether the latest list went unrecorded, and the log has said so.
    pub has_failed: AtomicBool,
}

/// The stored definitions at one moment.
#[derive(Default)]
pub(super) struct Known {
    read_at: Option<Instant>,
    stamp: Option<String>,
    is_accepted: HashMap<DefinitionHash, bool>,
    accepted_tools: HashSet<String>,
}

impl Memories {
    pub(super) fn of(&self, server: &Server) -> Arc<Memory> {
        self.0
            .lock()
            .entry(server.name.clone())
            .or_default()
            .clone()
    }
}

impl Known {
    pub(super) fn has_first_list(&self) -> bool {
        self.stamp.is_some()
    }

    pub(super) fn has(&self, hash: &DefinitionHash) -> bool {
        self.is_accepted.contains_key(hash)
    }

    pub(super) fn accepts(&self, hash: &DefinitionHash) -> bool {
        self.is_accepted.get(hash) == Some(&true)
    }

    pub(super) fn accepts_any_of(&self, tool: &str) -> bool {
        self.accepted_tools.contains(tool)
    }
}

impl Memory {
    pub(super) fn known(&self) -> Arc<Known> {
        self.known.lock().clone()
    }

    pub(super) fn suspect(&self, tool: String) {
        self.suspects.lock().insert(tool, Instant::now());
    }

    /// `tool` is called only if any tool is suspect.
    pub(super) fn suspects_since(&self, tool: impl FnOnce() -> String, since: Instant) -> bool {
        let suspects = self.suspects.lock();
        !suspects.is_empty() && suspects.get(&tool()).is_some_and(|at| *at >= since)
    }

    /// Keeps `known`, unless a later read has overtaken it. Returns whether more is accepted now.
    fn update(&self, known: &Arc<Known>, all: &[KnownDefinition]) -> bool {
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

impl Gateway {
    /// Stores what a server has `listed`, records the changes among that, and reads all that is stored.
    pub(super) async fn sync_tools(
        self: &Arc<Self>,
        server: &Arc<Server>,
        listed: Option<Vec<Definition>>,
    ) -> Result<Arc<Known>, TrustError> {
        let (gateway, server) = (self.clone(), server.clone());
        // In a task of its own, so that no cancellation leaves a change stored and unrecorded.
        let synced = self.tasks.spawn(async move {
            let memory = gateway.tools.of(&server);
            let (before, read_at) = (memory.known(), Some(Instant::now()));
            let sync = ToolSync {
                listed,
                server: server.name.clone(),
                stamp: before.stamp.clone(),
            };
            let state = gateway.trust.tools.sync(sync).await?;
            let Some(all) = state.known else {
                return Ok(before);
            };
            let known = Arc::new(Known {
                read_at,
                stamp: state.stamp,
                is_accepted: all
                    .iter()
                    .map(|it| (it.hash.clone(), it.accepted))
                    .collect(),
                accepted_tools: (all
                    .iter()
                    .filter(|it| it.accepted)
                    .map(|it| it.tool.clone()))
                .collect(),
            });
            if memory.update(&known, &all) && server.pins_tools() {
                gateway.announce_tools(&server);
            }
            gateway.record_changes(&server, state.added, &known).await;
            Ok(known)
        });
        synced
            .await
            .map_err(|error| TrustError::Internal(error.to_string()))?
    }

    async fn record_changes(
        &self,
        server: &Server,
        mut added: Vec<KnownDefinition>,
        known: &Known,
    ) {
        added.retain(|it| !it.accepted);
        for changes in added.chunks(CHANGES_PER_RECEIPT) {
            let describe = |it: &KnownDefinition| {
                let change = if known.accepts_any_of(&it.tool) {
                    "changed"
                } else {
                    "new"
                };
                json!({"tool": it.tool, "hash": it.hash, "change": change})
            };
            let tools = Vec::from_iter(changes.iter().map(describe));
            let parameters =
                json!({"server": server.name, "pinned": server.pins_tools(), "tools": tools});
            self.audit.record_own("tools_changed", parameters).await;
        }
        if !added.is_empty() {
            server.metrics.tools_changed(added.len());
            tracing::warn!(server = %server.name, count = added.len(), "tools have changed; see `chio admin tools`");
        }
    }

    fn announce_tools(self: &Arc<Self>, server: &Arc<Server>) {
        let everyone = Audience {
            gateway: self.clone(),
            server: server.clone(),
            own: None,
        };
        everyone.announce(&Change::List(List::Tools));
    }

    /// Takes note of an acceptance now, and not only in a few seconds.
    pub async fn reread_tools(self: &Arc<Self>, server: &Arc<Server>) {
        if let Err(error) = self.sync_tools(server, None).await {
            tracing::debug!(%error, "the tools' definitions were not read again");
        }
    }

    /// Follows other edges' writes for the pinned servers, and tells clients when a reload turns `pin` on or off.
    pub async fn watch_tools(self: Arc<Self>) {
        let pinned = || {
            let all = self.servers.all().into_iter().filter(|it| it.pins_tools());
            HashSet::<_>::from_iter(all.map(|it| it.name.clone()))
        };
        let (mut reloads, mut before) = (self.review.subscribe(), pinned());
        loop {
            drop(timeout(WATCH_INTERVAL, reloads.changed()).await);
            let (servers, now) = (self.servers.all(), pinned());
            for server in &servers {
                if before.contains(&server.name) != now.contains(&server.name) {
                    self.announce_tools(server);
                }
            }
            before = now;
            self.tools
                .0
                .lock()
                .retain(|name, _| servers.iter().any(|it| it.name == *name));
            if before.is_empty() {
                continue;
            }
            // Lists and calls report a failure themselves.
            let Ok(stored) = self.trust.tools.summaries().await else {
                continue;
            };
            for server in servers.iter().filter(|it| it.pins_tools()) {
                let summary = stored.servers.iter().find(|it| it.server == server.name);
                if summary.map(|it| &it.stamp) != self.tools.of(server).known().stamp.as_ref() {
                    self.reread_tools(server).await;
                }
            }
        }
    }
}
