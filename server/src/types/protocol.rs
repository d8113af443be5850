//! The MCP revisions that the edge relays.

use serde::Serialize;

use crate::jsonrpc::{Json, json};

pub const LATEST: &str = "2025-11-25";
const REVISIONS: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", LATEST];

pub fn is_supported(revision: &str) -> bool {
    REVISIONS.contains(&revision)
}

/// The `initialize` params for a child that the edge itself is the client of.
pub fn own_initialize() -> Json {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        protocol_version: &'static str,
        capabilities: Capabilities,
        client_info: ClientInfo,
    }
    #[derive(Serialize)]
    struct Capabilities {
        sampling: Declared,
        elicitation: Declared,
    }
    #[derive(Serialize)]
    struct Declared {}
    #[derive(Serialize)]
    struct ClientInfo {
        name: &'static str,
        version: &'static str,
    }
    json(&Params {
        protocol_version: LATEST,
        capabilities: Capabilities {
            sampling: Declared {},
            elicitation: Declared {},
        },
        client_info: ClientInfo {
            name: "chio",
            version: env!("CARGO_PKG_VERSION"),
        },
    })
}
