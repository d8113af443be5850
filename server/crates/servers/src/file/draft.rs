//! One entry with its policies, before those know of the other entries' files.

use std::collections::btree_map::Entry::Vacant;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::access::{AccessRule, Condition, PolicyFiles, WrittenRule};
use super::entry::WrittenServer;
use super::served::ServerEntry;
use super::variables::Reader;
use super::{child, remote};
use crate::launch::{Filling, Launch, Transport};
use chio_policy::{Policy, PolicyError, PolicyReader, Protected};
use chio_types::secret::Secret;

const MAX_RULES: usize = 256;

pub(super) struct Draft {
    launch: Launch,
    secrets: Vec<Secret>,
    /// Its `envFile` or its `ca_file`.
    pub file: Option<PathBuf>,
    access: Vec<WrittenRule>,
    pin: bool,
    rules: Vec<(Condition, u64, PolicyFiles, BTreeSet<String>)>,
    policies: BTreeMap<PolicyFiles, Policy>,
}

impl Draft {
    pub(super) fn read(entry: WrittenServer, reader: &Reader<'_>) -> Result<Self, PolicyError> {
        let path = |key, text: &Option<String>, start| {
            text.as_ref()
                .map(|it| reader.path(key, it, start))
                .transpose()
        };
        let (transport, secrets, file) = match &entry.url {
            Some(url) => {
                let file = path("ca_file", &entry.ca_file, reader.context.folder)?;
                let (address, secrets) = remote::read(&entry, url, file.as_deref(), reader)?;
                (Transport::Remote(address.into()), secrets, file)
            }
            None => {
                let file = path("envFile", &entry.env_file, reader.context.project())?;
                let (child, secrets) = child::read(&entry, file.as_deref(), reader)?;
                (Transport::Child(child.into()), secrets, file)
            }
        };
        let launch = Launch {
            transport,
            shared: entry.shared == Some(true),
            concurrent: entry.concurrent == Some(true),
            needs: reader.needs.take(),
        };
        if launch.shared && !launch.needs.is_empty() {
            let problem = "a server with `${caller.name}` or a caller's secret cannot be shared, since all would act as the first caller: give it `shared: false`";
            return Err(reader.invalid("shared", problem));
        }
        let access = entry.access.unwrap_or_default();
        if access.len() > MAX_RULES {
            return Err(reader.invalid(
                "access",
                format!("a server may have at most {MAX_RULES} rules"),
            ));
        }
        if access.is_empty() {
            reader.warn(
                "access",
                "no rule, so every caller gets a 403; `access: [{policy: FILE}]` admits everyone",
            );
        }
        Ok(Self {
            launch,
            secrets,
            file,
            access,
            pin: entry.pin == Some(true),
            rules: Vec::new(),
            policies: BTreeMap::new(),
        })
    }

    pub(super) fn read_rules(
        &mut self,
        name: &str,
        reader: &Reader<'_>,
        policy_reader: &mut PolicyReader<'_>,
        earlier: Option<&ServerEntry>,
    ) -> Result<(), PolicyError> {
        let folders = self.launch.folders(&Filling::sample());
        for (index, rule) in self.access.drain(..).enumerate() {
            let key = format!("access[{index}]");
            let files = rule.files(reader, &key)?;
            let approvers = rule.approvers(reader, &key)?;
            let condition = rule.condition(reader, &key)?;
            if self
                .rules
                .iter()
                .any(|(earlier, ..)| earlier.includes(&condition))
            {
                reader.warn(
                    &key,
                    "the rule never decides, since an earlier one fits all its callers",
                );
            }
            let mut earlier_rules = earlier.into_iter().flat_map(|server| &server.access);
            let same_file = earlier_rules
                .clone()
                .find(|rule| rule.files.policy == files.policy);
            let replaced =
                same_file.or_else(|| earlier_rules.find(|rule| rule.condition == condition));
            if let Vacant(place) = self.policies.entry(files.clone()) {
                let mut policy = policy_reader.read(&files.policy, &folders);
                if let Some(replaced) = replaced {
                    policy = policy.and_then(|policy| policy.replacing(&replaced.policy));
                }
                let policy =
                    policy.map_err(|error| reader.invalid(&format!("{key}.policy"), error))?;
                let policy = policy_reader.add_trial(policy, &files.trial, earlier.is_some());
                let policy =
                    policy.map_err(|error| reader.invalid(&format!("{key}.trial"), error))?;
                place.insert(policy).warn_if_meant_for_another_server(name);
            }
            self.rules
                .push((condition, reader.line_of(&key), files, approvers));
        }
        Ok(())
    }

    pub(super) fn policy_files(&self) -> impl Iterator<Item = &Path> {
        self.policies.values().flat_map(Policy::files)
    }

    /// Takes the files that are kept from calls, and from sandboxes.
    pub(super) fn finish(
        mut self,
        from_calls: &Arc<Protected>,
        from_sandboxes: &[PathBuf],
    ) -> ServerEntry {
        if let Transport::Child(child) = &mut self.launch.transport
            && let Some(sandbox) = &mut child.sandbox
        {
            sandbox.common.protected = from_sandboxes.to_vec();
        }
        let policies = self.policies.into_iter();
        let policies = policies.map(|(files, it)| (files, Arc::new(it.protecting(from_calls))));
        let policies: BTreeMap<PolicyFiles, Arc<Policy>> = policies.collect();
        let rules = (1..)
            .zip(self.rules)
            .map(|(number, (condition, line, files, approvers))| AccessRule {
                approvers,
                number,
                line,
                condition,
                policy: policies[&files].clone(),
                files,
            });
        ServerEntry::new(self.launch, rules.collect(), self.secrets, self.pin)
    }
}
