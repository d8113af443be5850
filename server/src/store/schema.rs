//! The stored format. The text is SQLite's; `postgres` respells three words of it.

use crate::receipt::{Facet, Kind};

/// Any change to a table, or to the JSON inside one, needs a new version.
pub const VERSION: i64 = 1;

/// What a database is for. A file serves one role for life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Authority,
    Receipts,
    Sessions,
    Revocations,
    Budgets,
    PlaneReceipts,
    /// A plane's `--session-db`: revocations and budgets.
    PlaneState,
    /// Everything that a plane keeps, in one database.
    Plane,
}

const AUTHORITY: &str = "
CREATE TABLE authority_keys (
    generation INTEGER PRIMARY KEY, public_key TEXT NOT NULL, seed TEXT NOT NULL, rotated_at INTEGER NOT NULL);";

const REVOCATIONS: &str = "
CREATE TABLE revocations (capability_id TEXT PRIMARY KEY, revoked_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE INDEX revocations_by_time ON revocations (revoked_at DESC, capability_id);
CREATE TABLE blocks (principal TEXT PRIMARY KEY, blocked_at INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE holdings (
    holder TEXT NOT NULL, capability_id TEXT NOT NULL, expires_at INTEGER NOT NULL,
    PRIMARY KEY (holder, capability_id)) WITHOUT ROWID;
CREATE INDEX holdings_by_expiry ON holdings (expires_at);";

const BUDGETS: &str = "
CREATE TABLE usages (
    capability_id TEXT NOT NULL, grant_index INTEGER NOT NULL,
    invocations INTEGER NOT NULL, updated_at INTEGER NOT NULL,
    PRIMARY KEY (capability_id, grant_index)) WITHOUT ROWID;
CREATE INDEX usages_by_time ON usages (updated_at DESC, capability_id, grant_index);";

const JOURNAL: &str = "
CREATE TABLE signer (id INTEGER PRIMARY KEY CHECK (id = 1), seed TEXT NOT NULL);
CREATE TABLE pending_calls (id INTEGER PRIMARY KEY, record TEXT NOT NULL);";

const SESSIONS: &str = "
CREATE TABLE sessions (id TEXT PRIMARY KEY, saves INTEGER NOT NULL, record TEXT NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, is_child INTEGER NOT NULL, receipt TEXT NOT NULL);
CREATE INDEX outbox_by_kind ON outbox (is_child);";

const RECEIVED: &str = "
CREATE UNIQUE INDEX tool_receipts_by_id ON tool_receipts (id);
CREATE UNIQUE INDEX child_receipts_by_id ON child_receipts (id);
CREATE TABLE lineage (capability_id TEXT PRIMARY KEY, capability TEXT NOT NULL);";

impl Role {
    pub(super) const ALL: [Self; 8] = [
        Self::Authority,
        Self::Receipts,
        Self::Sessions,
        Self::Revocations,
        Self::Budgets,
        Self::PlaneReceipts,
        Self::PlaneState,
        Self::Plane,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Authority => "capability authority database",
            Self::Receipts => "receipt database",
            Self::Sessions => "remote session database",
            Self::Revocations => "revocation database",
            Self::Budgets => "budget database",
            Self::PlaneReceipts => "control plane receipt database",
            Self::PlaneState => "control plane session database",
            Self::Plane => "control plane database",
        }
    }

    pub(super) fn application_id(self) -> i32 {
        i32::from_be_bytes(match self {
            Self::Authority => *b"ChiA",
            Self::Receipts => *b"ChiR",
            Self::Sessions => *b"ChiS",
            Self::Revocations => *b"ChiV",
            Self::Budgets => *b"ChiB",
            Self::PlaneReceipts => *b"Chir",
            Self::PlaneState => *b"Chis",
            Self::Plane => *b"Chip",
        })
    }

    /// A second edge would take the first one's calls in flight for those of a crash.
    pub(super) fn belongs_to_one_edge(self) -> bool {
        matches!(self, Self::Receipts | Self::Sessions)
    }

    pub(super) fn schema(self) -> String {
        let receipts = Kind::ALL.map(receipt_tables).concat();
        match self {
            Self::Authority => AUTHORITY.to_owned(),
            Self::Receipts => [&receipts, JOURNAL].concat(),
            Self::Sessions => [SESSIONS, JOURNAL, REVOCATIONS, BUDGETS].concat(),
            Self::Revocations => REVOCATIONS.to_owned(),
            Self::Budgets => BUDGETS.to_owned(),
            Self::PlaneReceipts => [&receipts, RECEIVED].concat(),
            Self::PlaneState => [REVOCATIONS, BUDGETS].concat(),
            Self::Plane => [AUTHORITY, &receipts, RECEIVED, REVOCATIONS, BUDGETS].concat(),
        }
    }
}

/// `receipts` explains the five tables.
fn receipt_tables(kind: Kind) -> String {
    let (prefix, columns) = (prefix(kind), kind.facets().map(column));
    let facets = columns
        .map(|column| format!("{column} TEXT NOT NULL"))
        .join(", ");
    let indexes = columns.map(|column| {
        format!("\nCREATE INDEX {prefix}_by_{column} ON {prefix}_index ({column}, number);")
    });
    format!(
        "
CREATE TABLE {prefix}_receipts (
    number INTEGER PRIMARY KEY, at INTEGER NOT NULL, {facets}, id TEXT NOT NULL, receipt TEXT NOT NULL);
CREATE TABLE {prefix}_index (number INTEGER NOT NULL, at INTEGER NOT NULL, {facets});
CREATE TABLE {prefix}_indexed (number INTEGER PRIMARY KEY);
INSERT INTO {prefix}_indexed VALUES (0);
CREATE TABLE {prefix}_since (at INTEGER PRIMARY KEY, first_number INTEGER NOT NULL);
CREATE TABLE {prefix}_until (at INTEGER PRIMARY KEY, last_number INTEGER NOT NULL);{}",
        indexes.concat()
    )
}

pub fn prefix(kind: Kind) -> &'static str {
    match kind {
        Kind::Tool => "tool",
        Kind::Child => "child",
    }
}

pub fn column(facet: Facet) -> &'static str {
    match facet {
        Facet::RequestId => "request_id",
        Facet::ParentRequestId => "parent_request_id",
        Facet::CapabilityId => "capability_id",
        Facet::SessionId => "session_id",
        Facet::Principal => "principal",
        Facet::ToolName => "tool_name",
        Facet::Decision => "decision",
        Facet::TerminalState => "terminal_state",
        Facet::OperationKind => "operation_kind",
        Facet::ToolServer => "tool_server",
    }
}
