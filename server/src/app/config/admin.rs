//! Where the admin routes listen, and the tokens that open them.

use std::net::SocketAddr;

use super::ConfigError;
use crate::auth::Authenticator;
use crate::types::secret::Secret;

#[derive(clap::Args)]
#[command(next_help_heading = "Admin routes")]
pub struct AdminArgs {
    /// Serve the admin routes here, and not beside /mcp; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT")]
    pub admin_listen: Option<SocketAddr>,
    /// The bearer of the admin routes; prefer the variable [default: the --auth-token]
    #[arg(
        long,
        value_name = "TOKEN",
        env = "CHIO_ADMIN_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    admin_token: Option<Secret>,
    /// A bearer that opens only their GETs; prefer the variable
    #[arg(
        long,
        value_name = "TOKEN",
        env = "CHIO_ADMIN_READ_TOKEN",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    admin_read_token: Option<Secret>,
}

pub struct AdminTokens {
    full: Secret,
    read: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Full,
    Read,
}

impl AdminTokens {
    pub fn access(&self, bearer: &str) -> Option<Access> {
        let reads = self.read.as_ref().is_some_and(|read| read.matches(bearer));
        match self.full.matches(bearer) {
            true => Some(Access::Full),
            false => reads.then_some(Access::Read),
        }
    }

    pub fn open_mcp_too(&self, auth: &Authenticator) -> bool {
        let mut tokens = self.read.iter().chain([&self.full]);
        tokens.any(|token| auth.accepts_static(token))
    }
}

impl AdminArgs {
    pub(super) fn tokens(
        &self,
        mcp_token: Option<Secret>,
        auth: &Authenticator,
    ) -> Result<AdminTokens, ConfigError> {
        let second_variable = std::env::var("CHIO_MCP_ADMIN_TOKEN").ok();
        let second_variable = second_variable.filter(|token| !token.is_empty());
        let own = self.admin_token.clone();
        let full = match own.or(second_variable.and_then(|token| token.parse().ok())) {
            Some(token) => token.into_token("--admin-token")?,
            None => mcp_token.ok_or(ConfigError::NoAdminToken)?,
        };
        let read = self.admin_read_token.clone();
        let read = read.map(|token| token.into_token("--admin-read-token"));
        let read = read.transpose()?;
        if let Some(read) = &read {
            if auth.accepts_static(&full) {
                return Err(ConfigError::ReadTokenWithoutAdminToken);
            }
            if full.matches(read.expose()) || auth.accepts_static(read) {
                return Err(ConfigError::ReadTokenReused);
            }
        }
        Ok(AdminTokens { full, read })
    }
}
