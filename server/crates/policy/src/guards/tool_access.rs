//! Which tools may be called, which need confirmation, and how large their arguments may be.

use std::collections::HashSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::block::{Block, CANNOT_ENFORCE, Inheritance, Loaded, Loader, on};
use super::guard::Guard;
use crate::action::Actions;
use crate::arguments::compact_size;
use crate::patterns::{Name, Names};
use crate::verdict::Checked;
use chio_types::guard::GuardName;
use chio_types::scope::{Operation, ToolGrant};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DefaultAction {
    Allow,
    Block,
}

/// The guard, which is also its block in the native format.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ToolAccess {
    #[serde(default = "on")]
    enabled: bool,
    allow: Names,
    block: Names,
    require_confirmation: Names,
    default_action: Option<DefaultAction>,
    pub max_args_size: Option<usize>,
}

impl Block<Self> for ToolAccess {
    fn compile(self, guard: &mut Option<Self>, _: &mut Loader<'_>) -> Loaded {
        *guard = self.enabled.then_some(self);
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HushSpec {
    #[serde(default = "on")]
    enabled: bool,
    allow: Vec<Name>,
    block: Vec<Name>,
    require_confirmation: Vec<Name>,
    default: Option<DefaultAction>,
    max_args_size: Option<usize>,
    require_runtime_assurance_tier: Option<IgnoredAny>,
    prefer_runtime_assurance_tier: Option<IgnoredAny>,
    require_workload_identity: Option<IgnoredAny>,
    prefer_workload_identity: Option<IgnoredAny>,
}

impl Block<ToolAccess> for HushSpec {
    fn compile(self, guard: &mut Option<ToolAccess>, loader: &mut Loader<'_>) -> Loaded {
        let unsupported = [
            (self.require_runtime_assurance_tier).map(|_| "require_runtime_assurance_tier"),
            (self.prefer_runtime_assurance_tier).map(|_| "prefer_runtime_assurance_tier"),
            (self.require_workload_identity).map(|_| "require_workload_identity"),
            (self.prefer_workload_identity).map(|_| "prefer_workload_identity"),
        ];
        if self.enabled
            && let Some(key) = unsupported.iter().flatten().next()
        {
            return Err(loader.invalid_at(key, CANNOT_ENFORCE));
        }
        *guard = self.enabled.then(|| ToolAccess {
            enabled: true,
            allow: self.allow.into(),
            block: self.block.into(),
            require_confirmation: self.require_confirmation.into(),
            default_action: self.default,
            max_args_size: self.max_args_size,
        });
        Ok(())
    }

    fn inherit(&mut self, parent: &mut Self, inheritance: &Inheritance<'_>) -> Loaded {
        if !(self.enabled && parent.enabled) {
            return Ok(());
        }
        let is_restricted =
            !parent.allow.is_empty() || parent.default == Some(DefaultAction::Block);
        if is_restricted && self.default.is_none() && self.allow.is_empty() {
            return Err(inheritance.lifts("allow", "`default: allow`"));
        }
        inheritance.require_limit("max_args_size", parent.max_args_size.is_some())?;
        if inheritance.keeps("block") {
            // Naming a blocked tool in another list is an explicit way to unblock it.
            let named: HashSet<_> = self
                .allow
                .iter()
                .chain(&self.require_confirmation)
                .collect();
            parent.block.retain(|name| !named.contains(name));
            self.block.append(&mut parent.block);
        }
        if inheritance.keeps("require_confirmation") {
            self.require_confirmation
                .append(&mut parent.require_confirmation);
        }
        Ok(())
    }
}

impl Guard for ToolAccess {
    fn name(&self) -> GuardName {
        GuardName::Policy("mcp-tool")
    }

    fn check_tool(&self, tool: &str, arguments: &RawValue) -> Checked {
        self.check_name(tool).map_err(|it| it.about(tool))?;
        if let Some(limit) = self.max_args_size
            && arguments.get().len() > limit
            && let size = compact_size(arguments)
            && size > limit
        {
            return self.deny(&format!(
                "the arguments take {size} bytes, over tool_access.max_args_size ({limit})"
            ));
        }
        if self.require_confirmation.covers(tool) {
            let rule = "the tool is listed in tool_access.require_confirmation, and no operator has confirmed the call";
            return self.deny(rule).map_err(|violation| violation.confirmable());
        }
        Ok(())
    }

    fn denies_all(&self, tool: &str, _: &Actions<'_>) -> bool {
        self.check_name(tool).is_err() || self.max_args_size.is_some_and(|it| it < "{}".len())
    }
}

impl ToolAccess {
    pub(crate) fn check_name(&self, tool: &str) -> Checked {
        let is_listed = || self.allow.covers(tool) || self.require_confirmation.covers(tool);
        if self.block.covers(tool) {
            self.deny("the tool is listed in tool_access.block")
        } else if self.allows_unlisted() || is_listed() {
            Ok(())
        } else {
            self.deny("the tool is not listed in tool_access.allow")
        }
    }

    pub(crate) fn offers(&self, tool: &str, has_approvals: bool) -> bool {
        self.check_name(tool).is_ok() && (has_approvals || !self.require_confirmation.covers(tool))
    }

    /// All that decides which tools are offered: the lists, and whether the default is to block.
    pub(crate) fn rules_on_names(&self) -> ([&Names; 3], bool) {
        let lists = [&self.allow, &self.block, &self.require_confirmation];
        (lists, self.default_action == Some(DefaultAction::Block))
    }

    fn allows_unlisted(&self) -> bool {
        self.allow.iter().next().is_none() && self.default_action != Some(DefaultAction::Block)
    }

    /// The grants of a policy that lists none of its own. Tools that need confirmation are
    /// included, so that their calls reach this guard and get its reason.
    pub(crate) fn grants(access: Option<&Self>) -> Vec<ToolGrant> {
        let grant = |name: &str| ToolGrant {
            server_id: "*".to_owned(),
            tool_name: name.to_owned(),
            operations: vec![Operation::Invoke],
            max_invocations: None,
        };
        let Some(access) = access.filter(|access| !access.allows_unlisted()) else {
            return vec![grant("*")];
        };
        let mut seen = HashSet::new();
        let listed = access
            .allow
            .iter()
            .chain(access.require_confirmation.iter());
        let granted = listed.filter(|name| !access.block.includes(name) && seen.insert(*name));
        granted.map(grant).collect()
    }
}
