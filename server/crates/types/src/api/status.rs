//! `/admin/ext/status`, `/admin/ext/activity` and `/admin/ext/drain`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::clock::UnixSeconds;
use crate::ids::{ServerName, SessionId};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// Since the start.
    pub calls: CallCounts,
    pub draining: bool,
    pub dropped_log_lines: u64,
    pub held_calls: usize,
    #[serde(default)]
    pub lost_spans: u64,
    /// One sentence for each problem. Empty when the edge is healthy.
    pub problems: Vec<String>,
    pub refused_tokens: u64,
    pub servers: Vec<ServerStatus>,
    pub started_at: UnixSeconds,
    pub unconfirmed_receipts: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CallCounts {
    pub allowed: u64,
    pub denied: u64,
    /// Cancelled, or incomplete.
    pub failed: u64,
}

/// The tool calls of the last hour, counted from their receipts.
#[derive(Serialize, Deserialize)]
pub struct Activity {
    /// Whether the counts are a control plane's, and so those of all its edges.
    pub fleet: bool,
    /// Oldest first, with no minute left out.
    pub minutes: Vec<Minute>,
    /// Whether the count ran out of time. The next request continues it.
    pub partial: bool,
    pub servers: BTreeMap<String, Outcomes>,
}

#[derive(Serialize, Deserialize)]
pub struct Minute {
    pub at: UnixSeconds,
    #[serde(flatten)]
    pub calls: Outcomes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes {
    pub allowed: u64,
    pub cancelled: u64,
    pub denied: u64,
    /// The allowed calls whose result had `isError`.
    pub errors: u64,
    pub incomplete: u64,
}

impl std::ops::AddAssign for Outcomes {
    fn add_assign(&mut self, other: Self) {
        self.allowed += other.allowed;
        self.cancelled += other.cancelled;
        self.denied += other.denied;
        self.errors += other.errors;
        self.incomplete += other.incomplete;
    }
}

#[derive(Serialize, Deserialize)]
pub struct ServerStatus {
    pub name: ServerName,
    pub problem: Option<String>,
    /// The active sessions on this server.
    pub sessions: Vec<SessionId>,
    pub shared: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    pub active_count: usize,
    pub calls_in_flight: usize,
    pub draining: bool,
}

#[derive(Serialize)]
pub struct Whoami {
    /// The `--server-id`.
    pub edge: String,
    pub name: String,
    pub permissions: Vec<&'static str>,
    pub role: &'static str,
}
