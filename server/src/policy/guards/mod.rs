//! The guards, and the order in which a call meets them. The first refusal ends the check.

mod network;
mod patch;
mod paths;
mod protected;
mod secrets;
mod shell;
mod tool_access;
mod velocity;

use serde_json::Value;

use super::Denial;
use super::action::{Actions, MAX_PATHS, PathUse};
use super::location::{Folders, Location};
use crate::types::guard::GuardName;
pub use network::{Egress, InternalNetwork};
pub use patch::PatchIntegrity;
pub use paths::{AllowlistBlock, ForbiddenPaths, PathAllowlist};
pub use protected::Protected;
pub use secrets::{SecretPatterns, Secrets, holds_secret};
pub use shell::ShellCommands;
pub use tool_access::{DefaultAction, ToolAccess};
pub use velocity::{MeteredCall, Velocity, VelocityMeter};

/// The guards that a policy has switched on.
#[derive(Default)]
pub struct Guards {
    pub tool_access: Option<ToolAccess>,
    pub forbidden_paths: Option<ForbiddenPaths>,
    pub path_allowlist: Option<PathAllowlist>,
    pub shell: Option<ShellCommands>,
    pub egress: Option<Egress>,
    pub internal_network: Option<InternalNetwork>,
    pub secrets: Option<Secrets>,
    pub patch: Option<PatchIntegrity>,
    pub velocity: Option<Velocity>,
}

/// A path of a call, with the files that it may mean.
type Located<'a> = (&'a PathUse<'a>, Location);

impl Guards {
    pub fn names(&self) -> Vec<GuardName> {
        names_where([
            (GuardName::McpTool, self.tool_access.is_some()),
            (GuardName::ForbiddenPath, self.forbidden_paths.is_some()),
            (GuardName::PathAllowlist, self.path_allowlist.is_some()),
            (GuardName::ShellCommand, self.shell.is_some()),
            (GuardName::InternalNetwork, self.internal_network.is_some()),
            (GuardName::EgressAllowlist, self.egress.is_some()),
            (GuardName::SecretLeak, self.secrets.is_some()),
            (GuardName::PatchIntegrity, self.patch.is_some()),
            (GuardName::Velocity, self.velocity.is_some()),
        ])
    }

    /// The guards that find something of their own to judge in these actions.
    pub fn watching(&self, actions: &Actions<'_>) -> Vec<GuardName> {
        let has_paths = !actions.paths.is_empty() || !actions.diffs.is_empty();
        let has_commands = !actions.commands.is_empty();
        let has_addresses = !actions.addresses.is_empty();
        let has_changes = !actions.diffs.is_empty() || !actions.new_texts.is_empty();
        let mut concerned = names_where([
            (GuardName::ForbiddenPath, has_paths || has_commands),
            (GuardName::PathAllowlist, has_paths),
            (GuardName::ShellCommand, has_commands),
            (GuardName::InternalNetwork, has_addresses),
            (GuardName::EgressAllowlist, has_addresses),
            (GuardName::SecretLeak, actions.emits),
            (GuardName::PatchIntegrity, has_changes),
        ]);
        let switched_on = self.names();
        concerned.retain(|name| switched_on.contains(name));
        concerned
    }

    pub fn check(
        &self,
        tool: &str,
        arguments: &Value,
        folders: &Folders,
        protected: &Protected,
    ) -> Result<(), Refusal> {
        if let Some(access) = &self.tool_access {
            access.check_name(tool)?;
            access.check_size(arguments)?;
        }
        let actions = Actions::of_call(tool, arguments);
        let paths = self.admit_paths(&actions, folders, protected)?;
        if let Some(shell) = &self.shell {
            actions
                .commands
                .iter()
                .try_for_each(|command| shell.check(command))?;
        }
        for address in &actions.addresses {
            network::check(
                address,
                self.egress.as_ref(),
                self.internal_network.as_ref(),
            )?;
        }
        if let Some(secrets) = self.secrets.as_ref().filter(|_| actions.emits) {
            secrets.check(arguments, &actions, &paths)?;
        }
        self.patch
            .as_ref()
            .map_or(Ok(()), |patch| patch.check(&actions))
    }

    pub fn check_paths(
        &self,
        actions: &Actions<'_>,
        folders: &Folders,
        protected: &Protected,
    ) -> Result<(), Refusal> {
        self.admit_paths(actions, folders, protected).map(drop)
    }

    fn admit_paths<'a>(
        &self,
        actions: &'a Actions<'a>,
        folders: &Folders,
        protected: &Protected,
    ) -> Result<Vec<Located<'a>>, Refusal> {
        let refuse = |rule: &str| Refusal::new(GuardName::ForbiddenPath, rule);
        if actions.paths.len() > MAX_PATHS {
            return Err(refuse(&format!(
                "a call may carry at most {MAX_PATHS} paths"
            )));
        }
        if actions.has_unreadable_path
            && (self.forbidden_paths.is_some() || self.path_allowlist.is_some())
        {
            return Err(refuse("`path` must be a string"));
        }
        let admit = |path: &'a PathUse<'a>| {
            // C would read such a path only up to the NUL.
            if path.path.contains('\0') {
                return Err(refuse("the path holds a NUL character"));
            }
            let location = folders.locate(&path.path, path.base);
            if !location.is_followed {
                return Err(refuse("the path has too many links or folders to follow"));
            }
            protected.check(&location, path.reach)?;
            if let Some(forbidden) = &self.forbidden_paths {
                forbidden.check(&location, path.reach)?;
            }
            if let Some(allowlist) = &self.path_allowlist {
                allowlist.check(&location, path.access)?;
            }
            Ok((path, location))
        };
        let admitted = actions
            .paths
            .iter()
            .map(|path| admit(path).map_err(|refusal| refusal.about(&path.path)));
        admitted.collect()
    }
}

fn names_where(guards: impl IntoIterator<Item = (GuardName, bool)>) -> Vec<GuardName> {
    guards
        .into_iter()
        .filter_map(|(name, holds)| holds.then_some(name))
        .collect()
}

/// A denial, before it is known whether the call's own words may be quoted.
pub struct Refusal {
    guard: GuardName,
    rule: String,
    subject: Option<String>,
}

impl Refusal {
    fn new(guard: GuardName, rule: impl Into<String>) -> Self {
        Self {
            guard,
            rule: rule.into(),
            subject: None,
        }
    }

    /// Says which of a call's paths or hosts was refused.
    fn about(mut self, subject: &str) -> Self {
        self.subject = Some(subject.chars().take(200).collect());
        self
    }

    pub fn into_denial(self, may_quote: bool) -> Denial {
        let Self {
            guard,
            rule,
            subject,
        } = self;
        let subject = subject
            .filter(|_| may_quote)
            .map(|subject| format!(": {subject:?}"));
        let reason = format!(
            "guard \"{guard}\" denied the request: {rule}{}",
            subject.unwrap_or_default()
        );
        Denial { guard, reason }
    }
}
