//! The flags and variables of `chio mcp serve-http`, validated once.

mod limits;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;

pub use limits::Limits;

use crate::auth::AuthArgs;
use crate::policy::PolicyArgs;
use crate::session::Timings;
use crate::trust::TrustArgs;

#[derive(clap::Args)]
pub struct ServeArgs {
    #[command(flatten)]
    pub policy: PolicyArgs,
    /// This server's name in grants and receipts
    #[arg(long, value_name = "ID")]
    server_id: String,
    /// The name that health reports [default: the server id]
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
    /// The version that health reports
    #[arg(long, value_name = "VERSION", default_value = env!("CARGO_PKG_VERSION"))]
    server_version: String,
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8931")]
    pub listen: SocketAddr,
    /// Run one child for all sessions, which take turns on it
    #[arg(long)]
    pub shared_hosted_owner: bool,
    /// Let a client's roots reach the child; they can widen what a file server exposes
    #[arg(long, conflicts_with = "shared_hosted_owner")]
    allow_client_roots: bool,
    /// What /mcp answers for an ended session; MCP asks for 404
    #[arg(long, value_name = "STATUS", default_value = "410")]
    ended_session_status: EndedSessionStatus,
    /// The stdio MCP server and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    /// Serve the admin routes here, and not beside /mcp; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT", help_heading = "Admin routes")]
    pub admin_listen: Option<SocketAddr>,
    #[command(flatten, next_help_heading = "Stores")]
    pub trust: TrustArgs,
    #[command(flatten, next_help_heading = "Authentication")]
    pub auth: AuthArgs,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum EndedSessionStatus {
    #[value(name = "410")]
    Gone,
    #[value(name = "404")]
    NotFound,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("--server-id must not be empty")]
    EmptyServerId,
    #[error("{0} must be a whole number of milliseconds, 1 or more, not {1:?}")]
    Timing(&'static str, OsString),
}

pub struct Config {
    pub server_id: String,
    pub server_name: String,
    pub server_version: String,
    pub allow_client_roots: bool,
    pub ended_session_status: EndedSessionStatus,
    pub timings: Timings,
    pub limits: Limits,
}

impl ServeArgs {
    /// The files that no tool may touch.
    pub fn protected_files(&self) -> Vec<PathBuf> {
        [self.trust.files(), self.auth.secret_files()].concat()
    }

    pub fn validate(&self) -> Result<Config, ConfigError> {
        if self.server_id.trim().is_empty() {
            return Err(ConfigError::EmptyServerId);
        }
        Ok(Config {
            server_id: self.server_id.clone(),
            server_name: self.server_name.as_ref().unwrap_or(&self.server_id).clone(),
            server_version: self.server_version.clone(),
            allow_client_roots: self.allow_client_roots,
            ended_session_status: self.ended_session_status,
            timings: Timings {
                idle_expiry: millis("CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS", 900_000)?,
                drain_grace: millis("CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS", 5000)?,
                reaper_interval: millis("CHIO_MCP_SESSION_REAPER_INTERVAL_MILLIS", 250)?,
                tombstone_retention: millis(
                    "CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS",
                    1_800_000,
                )?,
            },
            limits: self.limits,
        })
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
