//! The flags that `chio mcp serve-http` and `chio policy check` share.

use std::path::PathBuf;

use chio_policy::PolicyOptions;

#[derive(clap::Args)]
pub(crate) struct PolicyArgs {
    /// How long the grants of a HushSpec policy last (a native policy names its own lifetimes)
    #[arg(long, value_name = "SECONDS", default_value_t = PolicyOptions::default().capability_ttl, value_parser = clap::value_parser!(u64).range(1..))]
    capability_ttl: u64,

    /// The folder in which `extends: builtin:NAME` finds NAME.yaml
    #[arg(long, value_name = "DIR")]
    policy_library: Option<PathBuf>,
}

impl PolicyArgs {
    pub(crate) fn options(&self) -> PolicyOptions {
        PolicyOptions {
            capability_ttl: self.capability_ttl,
            policy_library: self.policy_library.clone(),
            offers_client_roots: false,
        }
    }
}
