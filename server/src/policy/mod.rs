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
use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::types::clock::UnixMillis;
use crate::types::scope::CapabilityTemplate;
use action::Actions;
use guards::{Guards, Protected};
pub use guards::{MeteredCall, VelocityMeter};
pub use source::PolicyError;
use source::Source;

#[derive(clap::Args, Clone, Debug)]
pub struct PolicyArgs {
    /// The policy file, in the native or the HushSpec format
    #[arg(long, value_name = "FILE")]
    pub policy: PathBuf,

    /// How long the grants of a HushSpec policy last (a native policy names its own lifetimes)
    #[arg(long, value_name = "SECONDS", default_value_t = WEEK_SECONDS, value_parser = clap::value_parser!(u64).range(1..))]
    pub capability_ttl: u64,
}

pub const WEEK_SECONDS: u64 = 7 * 24 * 60 * 60;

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
    pub guard: &'static str,
    /// The whole text, for the client and the receipt. It names the rule and quotes no secret.
    pub reason: String,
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
    protected: Protected,
}

impl Policy {
    /// Reads a policy, and logs what it may do against its author's intent. No call may touch
    /// the `protected` files, the policy's own files, or `/proc`.
    pub fn load(args: &PolicyArgs, protected: &[PathBuf]) -> Result<Self, PolicyError> {
        let source = Source::read(&args.policy)?;
        let (mut rules, sources) = if source.has_key("hushspec") {
            hushspec::read(source, args.capability_ttl)?
        } else {
            (native::read(&source)?, vec![source])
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
            protected: Protected::new(protected, sources.iter().map(Source::path)),
            rules,
        })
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
    pub fn lists_tool(&self, tool: &str) -> bool {
        let access = self.rules.guards.tool_access.as_ref();
        access.is_none_or(|access| access.check_name(tool).is_ok())
    }

    /// The guards that are switched on, by the names that their denials carry.
    pub fn guard_names(&self) -> Vec<&'static str> {
        self.rules.guards.names()
    }

    /// The guards that would look into the arguments of a tool with this input schema.
    pub fn guards_that_see(&self, tool: &str, schema: &Value) -> Vec<&'static str> {
        let arguments = coverage::sample_arguments(schema);
        self.rules
            .guards
            .watching(&Actions::of_call(tool, &arguments))
    }

    /// Applies every guard but velocity to a tool call.
    pub fn check(&self, tool: &str, arguments: &Value) -> Result<(), Denial> {
        let verdict = self.rules.guards.check(tool, arguments, &self.protected);
        verdict.map_err(|refusal| refusal.into_denial(!self.holds_secret(arguments)))
    }

    /// A `file:` URI meets the path guards as a read. Other URIs pass.
    pub fn check_resource(&self, uri: &str) -> Result<(), Denial> {
        let actions = Actions::of_resource(uri);
        let verdict = self.rules.guards.check_paths(&actions, &self.protected);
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
