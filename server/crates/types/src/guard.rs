//! The names under which a denial appears in a message, a receipt and the metrics.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GuardName {
    /// No rule of a policy: a missing grant, a revocation, a used-up budget or a bad request.
    Kernel,
    /// A guard of the policy crate, which defines the name.
    Policy(&'static str),
}

impl GuardName {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Policy(name) => name,
        }
    }
}

impl fmt::Display for GuardName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The file by which the guards know a folder as a backup of the stores.
pub const BACKUP_NOTE: &str = "chio-backup.txt";

/// What a policy makes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Allow,
    /// It waits for an operator's approval.
    Confirm,
    Deny,
}
