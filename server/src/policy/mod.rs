//! Policy files become grants and guards.
//!
//! `native` and `hushspec` read the two formats. `action` works out what a call would do, and
//! `guards` judges that. Nothing here resolves a host name or writes anything; the only look at
//! the disk during a call is to follow symbolic links.

mod action;
mod coverage;
mod diff;
mod guards;
mod hushspec;
mod location;
mod native;
mod patterns;
mod source;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::types::clock::UnixMillis;
use crate::types::guard::GuardName;
use crate::types::scope::{CapabilityTemplate, Operation, Scope, ToolGrant};
use action::Actions;
use guards::{Guards, Protected};
pub use guards::{MeteredCall, VelocityMeter};
pub use location::Folders;
pub use source::PolicyError;
use source::Source;

#[derive(clap::Args, Clone, Debug)]
pub struct PolicyArgs {
    /// The policy file, in the native or the HushSpec format
    #[arg(long, value_name = "FILE")]
    pub policy: PathBuf,

    #[command(flatten)]
    pub options: PolicyOptions,
}

/// The flags that bear on every policy of an edge.
#[derive(clap::Args, Clone, Debug)]
pub struct PolicyOptions {
    /// How long the grants of a HushSpec policy last (a native policy names its own lifetimes)
    #[arg(long, value_name = "SECONDS", default_value_t = WEEK_SECONDS, value_parser = clap::value_parser!(u64).range(1..))]
    pub capability_ttl: u64,
}

const WEEK_SECONDS: u64 = 7 * 24 * 60 * 60;

impl Default for PolicyOptions {
    fn default() -> Self {
        Self {
            capability_ttl: WEEK_SECONDS,
        }
    }
}

/// What a policy must know of the server that it guards, and of the edge.
#[derive(Clone, Debug)]
pub struct Surroundings {
    pub folders: Folders,
    /// The edge's stores, keys and token files, which no call may touch.
    pub protected_files: Vec<PathBuf>,
}

impl Surroundings {
    /// For a child that inherits the edge's home and working folders.
    pub fn inherited(protected_files: Vec<PathBuf>) -> Self {
        Self {
            folders: Folders::of_this_process(),
            protected_files,
        }
    }
}

/// What a policy says about the edge as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    pub allow_sampling: bool,
    pub allow_sampling_tool_use: bool,
    pub allow_elicitation: bool,
    pub allow_ephemeral_receipt_log: Option<bool>,
    pub allow_ephemeral_revocation_store: Option<bool>,
    pub admission_off: bool,
}

/// Why a guard refused a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub guard: GuardName,
    /// The whole text, for the client and the receipt. It names the rule and quotes no secret.
    pub reason: String,
}

/// What the guards make of a tool call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Allow,
    /// Every other guard lets it through. The denial is for an edge that has nobody to ask.
    NeedsConfirmation(Denial),
    Deny(Denial),
}

impl Verdict {
    /// The outcome where nobody can confirm a call.
    pub fn without_approvals(self) -> Result<(), Denial> {
        match self {
            Self::Allow => Ok(()),
            Self::NeedsConfirmation(denial) | Self::Deny(denial) => Err(denial),
        }
    }
}

/// What either format comes down to.
struct Rules {
    kernel: Kernel,
    capabilities: Vec<CapabilityTemplate>,
    guards: Guards,
    warnings: Vec<String>,
}

pub struct Policy {
    hash: String,
    rules: Rules,
    folders: Folders,
    protected: Protected,
}

impl Policy {
    /// Reads a policy, and logs what it may do against its author's intent. No call may touch
    /// the protected files, the policy's own files, or `/proc`.
    pub fn load(
        file: &Path,
        options: &PolicyOptions,
        surroundings: &Surroundings,
    ) -> Result<Self, PolicyError> {
        let Surroundings {
            folders,
            protected_files,
        } = surroundings;
        let source = Source::read(file)?;
        let (mut rules, sources) = if source.has_key("hushspec") {
            hushspec::read(source, options, folders)?
        } else {
            (native::read(&source, folders)?, vec![source])
        };
        if rules.capabilities.is_empty() {
            let warning = "the policy grants nothing, so every call will be denied";
            rules.warnings.push(warning.to_owned());
        }
        for warning in &rules.warnings {
            tracing::warn!("{warning}");
        }
        let digest = sources.iter().fold(Sha256::new(), |digest, source| {
            digest.chain_update(source.bytes())
        });
        Ok(Self {
            hash: hex::encode(digest.finalize()),
            folders: folders.clone(),
            protected: Protected::new(protected_files, sources.iter().map(Source::path)),
            rules,
        })
    }

    /// Readies a reloaded policy to take the place of `previous`, and logs each guard that it drops.
    pub fn replacing(self, previous: &Self) -> Result<Self, PolicyError> {
        let kept = self.guard_names();
        for guard in previous.guard_names() {
            if !kept.contains(&guard) {
                tracing::warn!("the reloaded policy drops the guard \"{guard}\"");
            }
        }
        Ok(self)
    }

    /// SHA-256 of the file followed by the files that it extends.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    pub fn kernel(&self) -> &Kernel {
        &self.rules.kernel
    }

    pub fn capabilities(&self) -> &[CapabilityTemplate] {
        &self.rules.capabilities
    }

    fn scopes(&self) -> impl Iterator<Item = &Scope> {
        self.capabilities()
            .iter()
            .map(|capability| &capability.scope)
    }

    /// The grant that a new session would use for this tool.
    pub fn tool_grant(&self, server_id: &str, tool: &str) -> Option<&ToolGrant> {
        let found = self
            .scopes()
            .find_map(|scope| scope.tool_grant(server_id, tool));
        found.map(|(_, grant)| grant)
    }

    #[allow(dead_code)]
    pub fn grants_resource(&self, uri: &str, operation: Operation) -> bool {
        self.scopes()
            .any(|scope| scope.grants_resource(uri, operation))
    }

    #[allow(dead_code)]
    pub fn grants_prompt(&self, name: &str) -> bool {
        self.scopes().any(|scope| scope.grants_prompt(name))
    }

    /// A misspelt `--server-id` would otherwise show only as an empty tool list.
    pub fn warn_if_meant_for_another_server(&self, server_id: &str) {
        let grants = self
            .capabilities()
            .iter()
            .flat_map(|capability| &capability.scope.grants);
        let servers: BTreeSet<&str> = grants.map(|grant| grant.server_id.as_str()).collect();
        if !servers.is_empty() && !servers.contains("*") && !servers.contains(server_id) {
            tracing::warn!(
                server_id,
                ?servers,
                "the policy grants no tool on this server"
            );
        }
    }

    /// False when tool access refuses the tool whatever its arguments.
    pub fn offers_tool(&self, tool: &str, has_approvals: bool) -> bool {
        let access = self.rules.guards.tool_access.as_ref();
        access.is_none_or(|access| {
            access.check_name(tool).is_ok() && (has_approvals || access.unconfirmed(tool).is_none())
        })
    }

    /// The guards that are switched on, by the names that their denials carry.
    pub fn guard_names(&self) -> Vec<GuardName> {
        self.rules.guards.names()
    }

    /// The guards that would look into the arguments of a tool with this input schema.
    pub fn guards_that_see(&self, tool: &str, schema: &Value) -> Vec<GuardName> {
        let arguments = coverage::sample_arguments(schema);
        self.rules
            .guards
            .watching(&Actions::of_call(tool, &arguments))
    }

    /// Applies every guard but velocity to a tool call. It uses nothing up, so a call that has
    /// waited can be judged again.
    pub fn judge(&self, tool: &str, arguments: &Value) -> Verdict {
        let guards = &self.rules.guards;
        if let Err(refusal) = guards.check(tool, arguments, &self.folders, &self.protected) {
            return Verdict::Deny(refusal.into_denial(!self.holds_secret(arguments)));
        }
        match guards
            .tool_access
            .as_ref()
            .and_then(|access| access.unconfirmed(tool))
        {
            Some(refusal) => Verdict::NeedsConfirmation(refusal.into_denial(false)),
            None => Verdict::Allow,
        }
    }

    /// A `file:` URI meets the path guards as a read. Other URIs pass.
    pub fn check_resource(&self, uri: &str) -> Result<(), Denial> {
        let actions = Actions::of_resource(uri);
        let verdict = self
            .rules
            .guards
            .check_paths(&actions, &self.folders, &self.protected);
        verdict.map_err(|refusal| refusal.into_denial(!self.holds_secret(&uri.into())))
    }

    /// Counts the call against every velocity limit, or against none if one refuses it.
    pub fn check_velocity(
        &self,
        meter: &VelocityMeter,
        call: &MeteredCall<'_>,
        now: UnixMillis,
    ) -> Result<(), Denial> {
        let Some(velocity) = &self.rules.guards.velocity else {
            return Ok(());
        };
        let verdict = meter.admit(velocity, call, now);
        verdict.map_err(|refusal| refusal.into_denial(false))
    }

    /// Whether the arguments hold a built-in secret shape or one of the policy's own.
    pub fn holds_secret(&self, arguments: &Value) -> bool {
        guards::holds_secret(arguments, self.rules.guards.secrets.as_ref())
    }
}
