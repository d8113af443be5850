//! What a capability grants, and which grant a request falls under.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Invoke,
    ReadResult,
    Read,
    Subscribe,
    Get,
    Delegate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolGrant {
    pub server_id: String,
    pub tool_name: String,
    pub operations: Vec<Operation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_invocations: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceGrant {
    pub uri_pattern: String,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PromptGrant {
    pub prompt_name: String,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<ToolGrant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_grants: Vec<ResourceGrant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompt_grants: Vec<PromptGrant>,
}

/// One capability that a policy gives to each new session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapabilityTemplate {
    pub ttl_seconds: u64,
    pub scope: Scope,
}

impl Scope {
    /// The grant for a call, and its index. An exact server wins, then an exact tool, then the first.
    pub fn tool_grant(&self, server_id: &str, tool: &str) -> Option<(u32, &ToolGrant)> {
        (0..)
            .zip(&self.grants)
            .filter(|(_, grant)| {
                grant.operations.contains(&Operation::Invoke)
                    && (grant.server_id == "*" || grant.server_id == server_id)
                    && (grant.tool_name == "*" || grant.tool_name == tool)
            })
            .min_by_key(|(index, grant)| (grant.server_id == "*", grant.tool_name == "*", *index))
    }

    pub fn grants_resource(&self, uri: &str, operation: Operation) -> bool {
        self.resource_grants
            .iter()
            .any(|grant| grant.operations.contains(&operation) && covers(&grant.uri_pattern, uri))
    }

    pub fn grants_prompt(&self, name: &str) -> bool {
        self.prompt_grants.iter().any(|grant| {
            grant.operations.contains(&Operation::Get) && covers(&grant.prompt_name, name)
        })
    }
}

fn covers(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    }
}
