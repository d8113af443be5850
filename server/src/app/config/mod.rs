//! The flags and variables of `chio mcp serve-http`, validated once.

mod auth;
mod error;
mod limits;
mod policy;
mod secret_flag;
mod stores;
mod tls;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) use error::ConfigError;
pub(crate) use limits::Limits;
pub(crate) use policy::PolicyArgs;
pub(crate) use secret_flag::SecretFlag;
pub(crate) use stores::StoreArgs;
pub(crate) use tls::TlsArgs;

use crate::http::admin::About;
use crate::http::mcp::{self, EndedSessionStatus};
use auth::AuthArgs;
use chio_auth::{Authenticator, Permission};
use chio_gateway::Settings;
use chio_gateway::session::Timings;
use chio_servers::{CallerSecrets, CallerSecretsError};
use chio_types::configuration;
use chio_types::secret::Secret;
use stores::TrustArgs;

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// A policy file, in the native or the HushSpec format. Repeated: the grants of the first, and the guards of all
    #[arg(long, value_name = "FILE", required_unless_present = "servers")]
    pub policy: Vec<PathBuf>,
    /// A draft to judge beside --policy; receipts say where it would decide otherwise. Repeats as --policy does; a servers file has `trial:`
    #[arg(long, value_name = "FILE", conflicts_with = "servers")]
    pub trial_policy: Vec<PathBuf>,
    /// Several servers, each at /mcp/NAME, in place of --policy and the command
    #[arg(long, value_name = "FILE", conflicts_with_all = ["policy", "command", "shared_hosted_owner"])]
    pub servers: Option<PathBuf>,
    /// Each principal's own secrets, for ${caller.secrets.NAME} in the servers file
    #[arg(long, value_name = "FILE", requires = "servers", conflicts_with_all = ["policy", "command"])]
    pub caller_secrets: Option<PathBuf>,
    #[command(flatten)]
    pub policy_args: PolicyArgs,
    /// This server's name in grants and receipts; with --servers, the edge's own [default there: chio]
    #[arg(long, value_name = "ID", required_unless_present = "servers")]
    server_id: Option<String>,
    /// The name that health reports [default: the server id]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
    /// The version that health reports
    #[arg(long, value_name = "VERSION", default_value = env!("CARGO_PKG_VERSION"))]
    server_version: String,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8931")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub tls: TlsArgs,
    /// Run one child for all sessions
    #[arg(long)]
    pub shared_hosted_owner: bool,
    /// Let calls overlap on that child; only for a server that is safe under them
    #[arg(long, requires = "shared_hosted_owner")]
    pub concurrent_child: bool,
    /// Let a client's roots reach the child; they can widen what a file server exposes
    #[arg(long, conflicts_with = "shared_hosted_owner")]
    pub allow_client_roots: bool,
    /// Renew capabilities and replace a dead child, so that a session lasts as long as its client
    #[arg(long)]
    keep_sessions: bool,
    /// Serve MCP 2026-07-28 too, which has no sessions
    #[arg(long)]
    sessionless: bool,
    /// Hold a call that needs confirmation this long for an operator; without it, it is denied
    #[arg(long, value_name = "SECONDS", value_parser = limits::seconds)]
    approval_timeout: Option<Duration>,
    /// Post each call that waits for approval, and its end, to this URL
    #[arg(
        long,
        value_name = "URL",
        secret_env = "CHIO_APPROVAL_WEBHOOK",
        requires = "approval_timeout"
    )]
    pub approval_webhook: Option<Secret>,
    /// Sign those posts with this whsec_ key, as Standard Webhooks has it
    #[arg(
        long,
        value_name = "KEY",
        secret_env = "CHIO_APPROVAL_WEBHOOK_SECRET",
        requires = "approval_webhook"
    )]
    pub approval_webhook_secret: Option<Secret>,
    /// What /mcp answers for an ended session; MCP asks for 404 [default: 410, and 404 with --servers]
    #[arg(long, value_name = "STATUS")]
    ended_session_status: Option<EndedSessionStatus>,
    /// The stdio MCP server and its arguments
    #[arg(
        last = true,
        required_unless_present = "servers",
        value_name = "COMMAND"
    )]
    pub command: Vec<OsString>,
    /// Serve the admin routes here, and not beside /mcp; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", help_heading = "Admin routes")]
    pub admin_listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Stores")]
    pub trust: TrustArgs,
    #[command(flatten, next_help_heading = "Authentication")]
    pub auth: AuthArgs,
    #[command(flatten)]
    pub limits: Limits,
}

impl ServeArgs {
    /// The files that no tool may touch.
    pub(crate) fn protected_files(&self) -> Vec<PathBuf> {
        [
            self.trust.config().files(),
            self.auth.secret_files(),
            Vec::from_iter(self.tls.tls_key.clone()),
            Vec::from_iter(self.caller_secrets.clone()),
        ]
        .concat()
    }

    pub(crate) fn read_caller_secrets(&self) -> Result<CallerSecrets, CallerSecretsError> {
        let secrets = self.caller_secrets.as_deref().map(CallerSecrets::load);
        Ok(secrets.transpose()?.unwrap_or_default())
    }

    /// The console's list of held calls, if the admin routes are bound to `address`.
    pub(crate) fn approvals_page(&self, address: SocketAddr) -> String {
        let bound = format!("{}://{address}", self.tls.scheme());
        let origin = self
            .auth
            .admin_origin
            .first()
            .map_or(&*bound, |it| it.as_str());
        format!("{origin}/admin/ext/console#/approvals")
    }

    pub(crate) fn server_id(&self) -> &str {
        self.server_id.as_deref().unwrap_or("chio")
    }

    /// Finds the mistakes that clap cannot, and reads the timings.
    pub(crate) fn validate(&self, auth: &Authenticator) -> Result<Timings, ConfigError> {
        if self.server_id().trim().is_empty() {
            return Err(ConfigError::EmptyServerId);
        }
        if self.limits.bytes_in_flight() < 3 * self.limits.max_request_bytes {
            return Err(ConfigError::BytesInFlight);
        }
        if self.servers.is_some() && !self.trust.config().is_lasting() {
            return Err(ConfigError::NoLastingStores);
        }
        if self.servers.is_some() && (auth.shares_a_token() || !auth.anyone_may(Permission::Manage))
        {
            return Err(ConfigError::NoOperator("--servers"));
        }
        if self.approval_timeout.is_some() && !auth.anyone_may(Permission::Decide) {
            return Err(ConfigError::NoOperator("--approval-timeout"));
        }
        Ok(Timings {
            idle_expiry: millis("CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS", 900_000)?,
            drain_grace: millis("CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS", 5000)?,
            reaper_interval: millis("CHIO_MCP_SESSION_REAPER_INTERVAL_MILLIS", 250)?,
            tombstone_retention: millis("CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS", 1_800_000)?,
        })
    }

    pub(crate) fn gateway(&self) -> Settings {
        Settings {
            keep_sessions: self.keep_sessions || self.servers.is_some(),
            allow_client_roots: self.allow_client_roots,
            max_calls: self.limits.max_calls_in_flight,
            call_timeout: self.limits.call_timeout,
            approval_timeout: self.approval_timeout,
        }
    }

    pub(crate) fn transport(&self) -> mcp::Options {
        mcp::Options {
            has_named_servers: self.servers.is_some(),
            sessionless: self.sessionless,
            ended_session_status: self.ended_session_status.unwrap_or(match self.servers {
                Some(_) => EndedSessionStatus::NotFound,
                None => EndedSessionStatus::Gone,
            }),
            body: mcp::BodyLimits {
                max_bytes: self.limits.max_request_bytes,
                max_depth: self.limits.max_json_depth,
                timeout: self.limits.request_timeout,
            },
        }
    }

    /// The flags that decide what a caller may do, and what the record keeps of it.
    pub(crate) fn add_to(&self, settings: configuration::Settings) -> configuration::Settings {
        let seconds =
            |time: Option<Duration>| String::from_iter(time.map(|it| it.as_secs().to_string()));
        let trust = self.trust.config();
        settings
            .switch("allow_client_roots", self.allow_client_roots)
            .switch("keep_sessions", self.gateway().keep_sessions)
            .switch("sessionless", self.sessionless)
            .switch("tls", self.tls.tls_key.is_some())
            .text("approval_timeout", seconds(self.approval_timeout))
            .text("capability_ttl", self.policy_args.options().capability_ttl)
            .text("keep_receipts", seconds(trust.stores.keep_receipts))
            .switch("control_plane", trust.control_url.is_some())
            .hide("control_url", trust.control_url)
    }

    pub(crate) fn about(&self) -> About {
        About {
            id: self.server_id().to_owned(),
            name: (self.server_name.clone()).unwrap_or(self.server_id().to_owned()),
            version: self.server_version.clone(),
            auth: self.auth.health(),
            federates_identities: self.auth.identity_federation_seed_file.is_some(),
        }
    }
}

fn millis(variable: &'static str, default: u64) -> Result<u64, ConfigError> {
    let Some(value) = std::env::var_os(variable) else {
        return Ok(default);
    };
    let parsed = value.to_str().and_then(|text| text.parse().ok());
    parsed
        .map(NonZeroU64::get)
        .ok_or(ConfigError::Timing(variable, value))
}
