//! Telling the gateway and the log what to mask, at start and at a reload.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use super::servers::Definition;
use chio_servers::{Handed, Roster};
use chio_types::masking;
use chio_types::own_secrets::{OwnSecrets, PresentedTokens};
use chio_types::secret::Secret;
use chio_types::traces::is_a_collectors_key;

/// How many replaced secrets stay masked: one may still be valid, and its child still running.
const MAX_REPLACED: usize = 4096;

/// The secrets that servers have been given since the start, newest first.
pub(crate) struct Secrets {
    handed: Vec<Secret>,
    presented: Arc<PresentedTokens>,
}

impl Secrets {
    /// `command` is empty with `--servers`. Without it, the child inherits the edge's environment.
    pub(crate) fn new(command: &[OsString], presented: Arc<PresentedTokens>) -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        let is_inherited = |(name, value): &(String, String)| {
            !command.is_empty()
                && !name.starts_with("CHIO_")
                && !is_a_collectors_key(name.as_bytes(), value.as_bytes())
        };
        let inherited = Vec::from_iter(variables.filter(is_inherited));
        let inherited = inherited.iter().map(|(name, value)| (name, value));
        let handed = Handed::find(Path::new("."), command, inherited);
        Self { handed, presented }
    }

    /// Call this before any child of `definition` starts. Returns the secrets to mask in results.
    pub(crate) fn update(
        &mut self,
        tokens: &[Secret],
        definition: &Definition,
        roster: &Roster,
    ) -> Arc<OwnSecrets> {
        if let Definition::Several(file) = definition {
            let handed = file.servers.values().flat_map(|it| &it.secrets);
            self.remember(handed.chain(&roster.secrets.masked).cloned().collect());
        }
        let mut policies = definition.policies();
        let mut seen = HashSet::new();
        policies.retain(|it| seen.insert(it.hash().to_owned()));
        let own = Arc::new(OwnSecrets::new(tokens, &self.handed).with(self.presented.clone()));
        let for_log = own.clone();
        masking::set_finder(move |text| chio_policy::secrets_in_log(text, &for_log, &policies));
        own
    }

    fn remember(&mut self, mut current: Vec<Secret>) {
        let known: HashSet<&str> = current.iter().map(Secret::expose).collect();
        self.handed.retain(|it| !known.contains(it.expose()));
        self.handed.truncate(MAX_REPLACED);
        current.append(&mut self.handed);
        self.handed = current;
    }
}
