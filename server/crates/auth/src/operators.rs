//! Who may use the admin routes, and for what.

use std::sync::Arc;

use super::AuthConfigError;
use super::method::{Fingerprint, fingerprint};
use super::token_file::{KnownToken, LineError, TokenFile, TokenFileError};
use super::token_table::{TokenSource, TokenTable};
use chio_types::configuration::Settings;
use chio_types::secret::Secret;

// The names of the operators whose tokens come from flags. No name in a file can have brackets.
const ADMIN_TOKEN: &str = "(admin token)";
const READ_TOKEN: &str = "(read token)";
const MCP_TOKEN: &str = "(MCP token)";

pub struct OperatorSettings {
    pub admins: Admins,
    /// Opens only the GET routes.
    pub read_token: Option<Secret>,
}

pub enum Admins {
    /// An admin token, a file of operators, or both.
    Own(TokenSource),
    /// No operator has a token, so the one that opens `/mcp` stands in.
    McpToken(Secret),
}

/// Each role includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Approve,
    Admin,
}

/// What a route requires of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Read,
    /// Approve or deny a held call.
    Decide,
    /// Revoke, rotate, drain, shut down and block.
    Restrict,
    /// Unblock, undrain, prune and back up: what could undo a control, or take the record away.
    Manage,
}

#[derive(Clone, Debug)]
pub struct Operator {
    pub name: Arc<str>,
    pub role: Role,
    /// This token opens `/mcp` too, so its holder may be one of the callers whom operators control.
    pub is_caller: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Forbidden {
    #[error("the admin read token cannot write; use the admin token")]
    ReadToken,
    #[error("this needs the role `{}`, and this token has `{}`", needed.as_str(), held.as_str())]
    Role { needed: Role, held: Role },
    #[error(
        "a token that opens /mcp cannot do this; start the edge with an --admin-token of its own, \
         or with --admin-tokens-file"
    )]
    Caller,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Approve => "approve",
            Self::Admin => "admin",
        }
    }

    fn parse(words: &[&str]) -> Result<Self, LineError> {
        let is_named =
            |role: &Self| matches!(words, [word] if word.eq_ignore_ascii_case(role.as_str()));
        let roles = [Self::Read, Self::Approve, Self::Admin];
        roles.into_iter().find(is_named).ok_or(LineError::BadRole)
    }
}

impl Permission {
    pub const ALL: [Self; 4] = [Self::Read, Self::Decide, Self::Restrict, Self::Manage];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Decide => "decide",
            Self::Restrict => "restrict",
            Self::Manage => "manage",
        }
    }
}

impl Operator {
    pub fn may(&self, permission: Permission) -> Result<(), Forbidden> {
        let (needed, open_to_callers) = match permission {
            Permission::Read => (Role::Read, true),
            Permission::Decide => (Role::Approve, false),
            Permission::Restrict => (Role::Admin, true),
            Permission::Manage => (Role::Admin, false),
        };
        match self.role {
            held if held < needed && &*self.name == READ_TOKEN => Err(Forbidden::ReadToken),
            held if held < needed => Err(Forbidden::Role { needed, held }),
            _ if self.is_caller && !open_to_callers => Err(Forbidden::Caller),
            _ => Ok(()),
        }
    }
}

/// The name and the role of each token.
pub(crate) struct Operators(TokenTable<(Arc<str>, Role)>);

impl Operators {
    pub(crate) fn load(
        settings: OperatorSettings,
        opens_mcp: impl Fn(&Fingerprint) -> bool,
    ) -> Result<Self, AuthConfigError> {
        let checked = |token: Option<Secret>, flag| token.map(|it| it.into_token(flag)).transpose();
        let (name, admin, file) = match settings.admins {
            Admins::Own(own) => (ADMIN_TOKEN, checked(own.token, "--admin-token")?, own.file),
            Admins::McpToken(token) => (MCP_TOKEN, Some(token), None),
        };
        let read = checked(settings.read_token, "--admin-read-token")?;

        let is_caller = |token: &Secret| opens_mcp(&fingerprint(token.expose()));
        // A reader sees a hash of each MCP token, against which a weak one can be guessed.
        let has_readers = read.is_some() || file.is_some();
        if has_readers && admin.iter().any(is_caller) {
            let flag = read.map_or("--admin-tokens-file", |_| "--admin-read-token");
            return Err(AuthConfigError::ReadersWithoutAdminToken(flag));
        }
        let is_admin = |text: &str| admin.iter().any(|token| token.matches(text));
        if (read.iter()).any(|read| is_admin(read.expose()) || is_caller(read)) {
            return Err(AuthConfigError::ReadTokenReused);
        }

        let admin = admin.map(|token| (token, Arc::new((name.into(), Role::Admin))));
        let read = read.map(|token| (token, Arc::new((READ_TOKEN.into(), Role::Read))));
        let of_flags = admin.into_iter().chain(read).collect();
        let file = file.map(|path| TokenFile {
            flag: "--admin-tokens-file",
            path,
            holder: |name, _, words| Ok((name.into(), Role::parse(words)?)),
        });
        Ok(Self(
            TokenTable::load(of_flags, file, opens_mcp)?.non_empty()?,
        ))
    }

    pub(crate) fn reload(
        &self,
        opens_mcp: impl Fn(&Fingerprint) -> bool,
    ) -> Result<(), TokenFileError> {
        let Some(outcome) = self.0.reload(opens_mcp) else {
            return Ok(());
        };
        tracing::info!(operators = self.0.len(), "reloaded the operators' tokens");
        outcome
    }

    /// Also finds one whose token is past its end.
    pub(crate) fn find(
        &self,
        token: &Fingerprint,
        is_caller: bool,
    ) -> Option<(KnownToken, Operator)> {
        let (token, holder) = self.0.find(token)?;
        let (name, role) = Arc::unwrap_or_clone(holder);
        Some((
            token,
            Operator {
                name,
                role,
                is_caller,
            },
        ))
    }

    pub(crate) fn has_listed(&self, token: &Fingerprint) -> bool {
        self.0.has_listed(token)
    }

    pub(crate) fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.0
            .rows()
            .into_iter()
            .map(|(token, _)| token.fingerprint)
    }

    pub(crate) fn settings(&self) -> impl Iterator<Item = (String, Settings)> {
        self.0.rows().into_iter().map(|(token, holder)| {
            (
                holder.0.to_string(),
                token.settings().text("role", holder.1.as_str()),
            )
        })
    }

    pub(crate) fn tokens(&self) -> Vec<Secret> {
        self.0.secrets()
    }
}
