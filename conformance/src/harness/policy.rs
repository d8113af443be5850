//! The policies that scenarios launch an edge under, as YAML in block style.

use std::fmt::Display;

/// The `kernel` keys that turn admission off, and let an edge lack any store.
const ADMISSION_OFF: &str = "  durable_admission_mode: \"off\"
  allow_unsafe_durable_admission_off: true
  allow_ephemeral_receipt_log: true
  allow_ephemeral_revocation_store: true
";

/// Grants with one `ttl` form one capability.
#[derive(Default)]
pub struct Policy {
    kernel: String,
    grants: String,
}

impl Policy {
    pub fn without_sampling() -> Self {
        Self::default()
    }

    pub fn with_sampling() -> Self {
        Self::default().kernel("allow_sampling", true)
    }

    /// An edge may otherwise stop to sign a checkpoint every hundred receipts.
    pub fn without_checkpoints(self) -> Self {
        self.kernel("checkpoint_batch_size", 100_000)
    }

    pub fn kernel(mut self, key: &str, value: impl Display) -> Self {
        self.kernel += &format!("  {key}: {value}\n");
        self
    }

    pub fn grant(self, tool: &str, ttl: u64) -> Self {
        self.grant_on("*", tool, ttl)
    }

    pub fn grant_on(mut self, server: &str, tool: &str, ttl: u64) -> Self {
        self.grants +=
            &format!("      - server: {server:?}\n        tool: {tool:?}\n        ttl: {ttl}\n");
        self
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> Self {
        let sections = [
            ("kernel:\n", policy.kernel),
            ("capabilities:\n  default:\n    tools:\n", policy.grants),
        ];
        let given = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
        given
            .map(|(head, lines)| head.to_owned() + &lines)
            .collect()
    }
}

pub(super) fn with_admission_off(yaml: &str) -> String {
    let (before, after) = yaml.split_once("kernel:\n").unwrap_or(("", yaml));
    format!("{before}kernel:\n{ADMISSION_OFF}{after}")
}
