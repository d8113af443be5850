//! Keeping the edge's copy of the definitions current, and recording the changes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::gateway::Gateway;
use crate::known_tools::Known;
use crate::member::Audience;
use crate::notifications::Change;
use chio_servers::Server;
use chio_trust::TrustError;
use chio_types::api::tools::{Definition, KnownDefinition, ToolSync};
use chio_types::protocol::List;

/// What another edge has seen or accepted is noticed within this time.
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const CHANGES_PER_RECEIPT: usize = 32;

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
            let (before, read_at) = (memory.known(), Instant::now());
            let sync = ToolSync {
                listed,
                server: server.name.clone(),
                stamp: before.stamp.clone(),
            };
            let state = gateway.trust.tools.sync(sync).await?;
            let Some(all) = state.known else {
                return Ok(before);
            };
            let known = Arc::new(Known::new(read_at, state.stamp, &all));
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
            self.tools.keep_only(&servers);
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
