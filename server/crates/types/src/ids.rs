//! Identifiers. Each is free text on the wire, and a type of its own here.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::clock::UnixMillis;

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}

text_id!(
    /// The value of `MCP-Session-Id`.
    SessionId
);
text_id!(CapabilityId);
text_id!(ReceiptId);
text_id!(
    /// Who authenticated: `static-bearer:…` or `oidc:…`.
    Principal
);
text_id!(
    /// The edge's name for one call, which ties child receipts to their tool receipt.
    CallId
);

text_id!(
    /// An MCP server's name in grants and receipts.
    ServerName
);

text_id!(
    /// Names a call while it waits for an operator.
    ApprovalId
);

impl ApprovalId {
    /// Short enough to type, and never that of a call before a restart.
    pub fn random() -> Self {
        hex::encode(rand::random::<[u8; 6]>()).into()
    }
}

/// The id that a peer sees in place of the sender's own. Unique in the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelayId(pub u64);

impl RelayId {
    /// As a peer gives it back. Takes `7`, `"7"` and `7.0`.
    pub fn of_response(id: &serde_json::value::RawValue) -> Option<Self> {
        let digits = id.get().trim_matches('"');
        serde_json::from_str(digits.strip_suffix(".0").unwrap_or(digits)).ok()
    }

    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

impl SessionId {
    /// The characters of a whole id, and those that lists show.
    pub const LENGTH: usize = 64;
    pub const SHOWN_LENGTH: usize = 12;

    pub fn random() -> Self {
        hex::encode(rand::random::<[u8; 32]>()).into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a principal is `static-bearer:NAME` or `oidc:ISSUER#…`, as the list of sessions shows it")]
pub struct InvalidPrincipal;

impl Principal {
    /// A principal as the console shows it: without `static-bearer:`, or the issuer and `sub:`.
    pub fn short_name(principal: &str) -> &str {
        let of_provider = || {
            let (_, name) = principal.strip_prefix("oidc:")?.split_once('#')?;
            Some(name.strip_prefix("sub:").unwrap_or(name))
        };
        let name = principal
            .strip_prefix("static-bearer:")
            .or_else(of_provider);
        name.unwrap_or(principal)
    }

    /// Refuses a name that nobody can have, which a block would accept and never match.
    pub fn checked(text: &str) -> Result<Self, InvalidPrincipal> {
        match text.split_once(':') {
            Some(("static-bearer" | "oidc", name)) if !name.is_empty() => Ok(text.into()),
            _ => Err(InvalidPrincipal),
        }
    }
}

impl CapabilityId {
    pub fn fresh() -> Self {
        format!("cap-{}", uuid::Uuid::now_v7()).into()
    }
}

impl CallId {
    pub fn fresh() -> Self {
        // `Uuid::now_v7` would ask the kernel for its random bits each time.
        let id = uuid::Builder::from_unix_timestamp_millis(UnixMillis::now().0, &rand::random());
        format!("mcp-edge-req-{}", id.into_uuid().simple()).into()
    }
}
