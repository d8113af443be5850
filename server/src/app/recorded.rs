//! What the record keeps of a start or a reload: the configuration, and the texts of its policies.

use std::collections::BTreeMap;

use super::config::ServeArgs;
use super::servers::Definition;
use chio_auth::Authenticator;
use chio_policy::Policy;
use chio_servers::{Roster, command_settings};
use chio_types::api::policies::PolicyText;
use chio_types::configuration::{Configuration, Settings, Subject};

/// By hash, with those of the trials.
pub(super) fn policy_texts(definition: &Definition) -> BTreeMap<String, PolicyText> {
    let (policies, mut texts) = (definition.policies(), BTreeMap::new());
    for policy in policies
        .iter()
        .flat_map(|it| [Some(&**it), it.trial()])
        .flatten()
    {
        texts
            .entry(policy.hash().to_owned())
            .or_insert_with(|| policy.text());
    }
    texts
}

pub(super) fn configuration(
    definition: &Definition,
    args: &ServeArgs,
    auth: &Authenticator,
    roster: &Roster,
) -> Configuration {
    let mut all = auth.configuration();
    all.extend(roster.secrets.configuration());
    let flags = args.add_to(auth.network().settings());
    all.insert((Subject::Edge, args.server_id().to_owned()), flags);
    let mut add = |name: &str, server: Settings, rules: Vec<Settings>| {
        all.insert((Subject::Server, name.to_owned()), server);
        let keys = (1..).map(|number| (Subject::Rule, format!("{name}, rule {number}")));
        all.extend(keys.zip(rules));
    };
    match definition {
        Definition::One(policy) => {
            let server = command_settings(&args.command)
                .switch("shared", args.shared_hosted_owner)
                .switch("concurrent", args.concurrent_child);
            add(args.server_id(), server, vec![hashes(policy)]);
        }
        Definition::Several(file) => {
            for (name, entry) in &file.servers {
                let rules = entry.access.iter().map(|rule| {
                    let settings = hashes(&rule.policy).list("approvers", &rule.approvers);
                    (rule.condition.lists())
                        .fold(settings, |all, (key, values)| all.list(key, values))
                });
                add(
                    name,
                    entry.launch.settings().switch("pinned", entry.pin),
                    rules.collect(),
                );
            }
        }
    }
    all
}

fn hashes(policy: &Policy) -> Settings {
    Settings::default()
        .text("policy", policy.hash())
        .text("trial", policy.trial().map_or("", Policy::hash))
}
