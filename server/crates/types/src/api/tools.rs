//! Tool definitions: `/admin/ext/tools`, and what an edge and its plane exchange about them.

use serde::{Deserialize, Serialize};

use crate::clock::UnixSeconds;
use crate::ids::ServerName;

/// The most changes in one reply, and in one acceptance.
pub const MAX_CHANGES: usize = 200;
/// For each server, so many accepted definitions are kept, and as many others.
pub const MAX_DEFINITIONS: usize = 10_000;
pub const MAX_DEFINITIONS_BYTES: usize = 32 << 20;
pub const MAX_DEFINITIONS_OF_A_TOOL: usize = 1000;

/// The SHA-256 of a tool's definition, in hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DefinitionHash(pub String);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ToolsQuery {
    pub server: Option<ServerName>,
    pub tool: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolReport {
    pub servers: Vec<ServerTools>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerTools {
    /// How many definitions are accepted.
    pub accepted: u64,
    pub changes: Vec<ToolChange>,
    pub name: ServerName,
    pub pinned: bool,
    /// How many are not. `changes` may show only some of them.
    pub unaccepted: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolChange {
    /// Each line begins with `+`, `-` or a space. `@` stands for unchanged lines that are left out.
    pub diff: Vec<String>,
    pub hash: DefinitionHash,
    /// Whether no definition of this tool is accepted.
    pub is_new: bool,
    pub seen_at: UnixSeconds,
    pub tool: String,
}

#[derive(Serialize, Deserialize)]
pub struct AcceptTools {
    pub hashes: Vec<DefinitionHash>,
    pub server: ServerName,
}

#[derive(Serialize, Deserialize)]
pub struct AcceptedTools {
    pub accepted: Vec<KnownDefinition>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownDefinition {
    pub accepted: bool,
    pub hash: DefinitionHash,
    pub tool: String,
}

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub hash: DefinitionHash,
    /// Canonical JSON, with secrets masked.
    pub text: String,
    pub tool: String,
}

/// Asks what is known of a server's tools, after adding those that it has `listed`.
#[derive(Serialize, Deserialize)]
pub struct ToolSync {
    /// The first list of a server is accepted, so that one must be whole.
    pub listed: Option<Vec<Definition>>,
    pub server: ServerName,
    /// That of the asker's copy.
    pub stamp: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolState {
    /// Those of `listed` that nobody had seen.
    pub added: Vec<KnownDefinition>,
    /// `None` if the asker's copy is current.
    pub known: Option<Vec<KnownDefinition>>,
    /// Differs after each write. `None` until the server's first list.
    pub stamp: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolSummaries {
    pub servers: Vec<ToolSummary>,
}

#[derive(Serialize, Deserialize)]
pub struct ToolSummary {
    pub accepted: u64,
    pub server: ServerName,
    pub stamp: String,
    pub unaccepted: u64,
}

#[derive(Serialize, Deserialize)]
pub struct UnacceptedQuery {
    pub limit: usize,
    pub server: ServerName,
    pub tool: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct UnacceptedList {
    pub definitions: Vec<Unaccepted>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unaccepted {
    /// The text of the tool's newest accepted definition.
    pub before: Option<String>,
    pub definition: Definition,
    pub seen_at: UnixSeconds,
}
