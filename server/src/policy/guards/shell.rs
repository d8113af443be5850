//! Commands that may not be run.

use serde::Deserialize;

use super::Refusal;
use crate::policy::patterns::Regexes;
use crate::policy::source::on;
use crate::types::guard::GuardName;

const REMOVES_ROOT: &str = r#"(?-u)\brm\s+(-\S+\s+)*(-[a-zA-Z]*[rR][a-zA-Z]*|--recursive)\s+(-\S+\s+)*["']?/+\*?["']?(\s|[;&|]|$)"#;
const BUILT_IN: &[&str] = &[
    // Download and run.
    r"(?i-u)\b(curl|wget)\b[^;&\n]*\|\s*(sudo\s+)?(\S*/)?(ba|z|da)?sh\b",
    // Reverse shells.
    r"(?i-u)\b(nc|ncat|netcat)\b[^;&|\n]*\s(-[a-z]*e|--exec|--sh-exec)\s|/dev/(tcp|udp)/",
    // Encode and send.
    r"(?i-u)\bbase64\b[^;&\n]*\|\s*(curl|wget|nc|ncat)\b",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShellCommands {
    #[serde(default = "on")]
    pub enabled: bool,
    #[serde(default)]
    pub forbidden_patterns: Regexes,
}

impl ShellCommands {
    /// The native format has patterns of its own; HushSpec has only those written.
    pub fn with_built_ins(mut self) -> Self {
        if self.forbidden_patterns.0.is_empty() {
            self.forbidden_patterns = Regexes::built_in(BUILT_IN);
        }
        self.forbidden_patterns
            .0
            .extend(Regexes::built_in(&[REMOVES_ROOT]).0);
        self
    }

    pub fn check(&self, command: &str) -> Result<(), Refusal> {
        let patterns = &self.forbidden_patterns;
        // To a shell, `r"m" -rf '/'` is `rm -rf /`.
        let unquoted = || command.replace("\\\n", "").replace(['"', '\'', '\\'], "");
        match patterns
            .first_match(command)
            .or_else(|| patterns.first_match(&unquoted()))
        {
            Some(pattern) => Err(Refusal::new(
                GuardName::ShellCommand,
                format!("the command matches the forbidden pattern `{pattern}`"),
            )),
            None => Ok(()),
        }
    }
}
