//! Which tools may be called at all, and with how much.

use serde::Deserialize;
use serde_json::Value;

use super::Refusal;
use crate::policy::patterns::Name;
use crate::types::scope::{Operation, ToolGrant};

pub const MCP_TOOL: &str = "mcp-tool";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DefaultAction {
    Allow,
    Block,
}

pub struct ToolAccess {
    pub allow: Vec<Name>,
    pub block: Vec<Name>,
    pub require_confirmation: Vec<Name>,
    pub default: DefaultAction,
    pub max_args_size: Option<usize>,
}

fn lists(names: &[Name], tool: &str) -> bool {
    names.iter().any(|Name(name)| name == "*" || name == tool)
}

impl ToolAccess {
    pub fn check_name(&self, tool: &str) -> Result<(), Refusal> {
        let rule = if lists(&self.block, tool) {
            "the tool is listed in tool_access.block"
        } else if lists(&self.require_confirmation, tool) {
            "the tool is listed in tool_access.require_confirmation, and this edge cannot ask for confirmation"
        } else if self.allows_unlisted() || lists(&self.allow, tool) {
            return Ok(());
        } else {
            "the tool is not listed in tool_access.allow"
        };
        Err(Refusal::new(MCP_TOOL, rule))
    }

    pub fn check_size(&self, arguments: &Value) -> Result<(), Refusal> {
        let Some(limit) = self.max_args_size else {
            return Ok(());
        };
        let size = arguments.to_string().len();
        if size > limit {
            let rule = format!(
                "the arguments take {size} bytes, over tool_access.max_args_size ({limit})"
            );
            return Err(Refusal::new(MCP_TOOL, rule));
        }
        Ok(())
    }

    fn allows_unlisted(&self) -> bool {
        self.allow.is_empty() && self.default == DefaultAction::Allow
    }

    /// The grants of a policy that lists none of its own. A tool that needs confirmation gets
    /// one, so that its calls reach this guard and are told why they fail.
    pub fn grants(access: Option<&Self>) -> Vec<ToolGrant> {
        let mut names: Vec<&str> = Vec::new();
        match access.filter(|access| !access.allows_unlisted()) {
            None => names.push("*"),
            Some(access) => {
                for Name(name) in access.allow.iter().chain(&access.require_confirmation) {
                    if !lists(&access.block, name) && !names.contains(&name.as_str()) {
                        names.push(name);
                    }
                }
            }
        }
        let grant = |name: &str| ToolGrant {
            server_id: "*".to_owned(),
            tool_name: name.to_owned(),
            operations: vec![Operation::Invoke],
            max_invocations: None,
        };
        names.into_iter().map(grant).collect()
    }
}
