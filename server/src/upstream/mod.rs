//! The MCP servers behind the edge, each with its policies and its children.

pub mod child;
mod host;
mod mirrored;
pub mod sandbox;
mod server;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

pub use host::Host;
pub use server::{Access, Server};
pub use turns::{Sharing, Turn};

use crate::types::ids::ServerName;

/// By the `NAME` of `/mcp/NAME`. An edge without `--servers` has one, under `None`.
type ServerMap = BTreeMap<Option<ServerName>, Arc<Server>>;

#[derive(Default)]
pub struct Servers(RwLock<ServerMap>);

impl Servers {
    pub fn get(&self, route: &Option<ServerName>) -> Option<Arc<Server>> {
        self.0.read().get(route).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Server>> {
        self.0.read().values().cloned().collect()
    }

    /// Returns those that are no longer served.
    pub fn replace(&self, servers: Vec<Arc<Server>>) -> Vec<Arc<Server>> {
        let by_route = servers.iter().map(|it| (it.route.clone(), it.clone()));
        let before = std::mem::replace(&mut *self.0.write(), by_route.collect());
        let is_gone = |old: &Arc<Server>| !servers.iter().any(|new| Arc::ptr_eq(new, old));
        before.into_values().filter(is_gone).collect()
    }
}
