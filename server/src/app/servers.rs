//! The edge's servers, from `--policy` and a command or from `--servers`, at start and at a reload.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::config::ServeArgs;
use super::error::StartError;
use chio_auth::{AuthConfigError, Authenticator};
use chio_gateway::session::{Event, Ledger};
use chio_policy::{Policy, PolicyOptions, PolicyReader, Surroundings};
use chio_servers::{Access, Locators, Roster, Server, Servers, ServersFile};
use chio_trust::StoreRules;
use chio_types::ids::ServerName;
use chio_types::metrics::Metrics;
use chio_types::secret::Secret;
use chio_upstream::{ChildCommand, Endpoint, Sharing, Upstream};

/// What the files said when they were last read without a fault.
pub(crate) enum Definition {
    One(Arc<Policy>),
    Several(ServersFile),
}

impl Definition {
    pub(crate) fn read(args: &ServeArgs, previous: Option<&Self>) -> Result<Self, StartError> {
        let options = &PolicyOptions {
            offers_client_roots: args.allow_client_roots,
            ..args.policy_args.options()
        };
        let protected = args.protected_files();
        let variable = |name: &str| std::env::var(name).ok();
        if let Some(file) = &args.servers {
            return Ok(Self::Several(match previous {
                Some(Self::Several(previous)) => {
                    ServersFile::reload(file, options, &protected, &variable, previous)?
                }
                _ => ServersFile::load(file, options, &protected, &variable)?,
            }));
        }
        let surroundings = Surroundings::inherited(&args.command, protected);
        let mut reader = PolicyReader::new(options, &surroundings.protected_files);
        let policy = reader.read(&args.policy, &surroundings.folders)?;
        let policy = reader.add_trial(policy, &args.trial_policy, previous.is_some())?;
        let mut policy = policy.protecting(&reader.protected());
        if let Some(Self::One(previous)) = previous {
            policy = policy.replacing(previous)?;
        }
        policy.warn_if_meant_for_another_server(args.server_id());
        Ok(Self::One(Arc::new(policy)))
    }

    /// Refuses a policy or rule that admits every caller, if the provider gives a token to anyone.
    /// Warns of an approver who cannot approve.
    pub(crate) fn check_access(&self, auth: &Authenticator) -> Result<(), StartError> {
        if let Self::Several(file) = self {
            let rules = file.servers.values().flat_map(|it| &it.access);
            let approvers = BTreeSet::from_iter(rules.flat_map(|it| &it.approvers));
            for name in approvers.into_iter().filter(|it| !auth.has_an_approver(it)) {
                tracing::warn!(
                    "`approvers` names `{name}`, but no operator of that name has the role `approve`"
                );
            }
        }
        let way_in = match self {
            _ if !auth.admits_strangers() => None,
            Self::One(_) => Some("--policy".to_owned()),
            Self::Several(file) => file.rule_open_to_strangers(),
        };
        way_in.map_or(
            Ok(()),
            |it| Err(AuthConfigError::OpenToStrangers(it).into()),
        )
    }

    /// Puts `roster` in force, and replaces the connections of those callers alone for whom it changes anything.
    pub(crate) fn apply_roster(&self, roster: Roster, servers: &Servers) {
        let (before, now) = (servers.callers.replace(roster), servers.callers.roster());
        let Self::Several(file) = self else { return };
        for (name, entry) in &file.servers {
            if let Some(server) = servers.get(&Some(name.as_str().into())) {
                server
                    .upstream
                    .reconnect(|caller| entry.launch.changes_for(caller, &before, &now));
            }
        }
    }

    /// That of each rule.
    pub(crate) fn policies(&self) -> Vec<Arc<Policy>> {
        match self {
            Self::One(policy) => vec![policy.clone()],
            Self::Several(file) => {
                let rules = file.servers.values().flat_map(|it| &it.access);
                rules.map(|rule| rule.policy.clone()).collect()
            }
        }
    }

    /// With `--servers` the stores are shared, so the defaults apply and no server's policy does.
    pub(crate) fn store_rules(&self) -> StoreRules {
        let kernel = match self {
            Self::One(policy) => policy.kernel().clone(),
            Self::Several(_) => Default::default(),
        };
        StoreRules {
            admission_off: kernel.admission_off,
            allow_ephemeral_receipts: kernel.allow_ephemeral_receipt_log,
            allow_ephemeral_revocations: kernel.allow_ephemeral_revocation_store,
        }
    }

    /// Updates `servers` to this definition, and returns those that it removed. A server whose launch settings
    /// are unchanged keeps its children; any other keeps only its sessions.
    pub(crate) fn apply(
        &self,
        previous: Option<&Self>,
        args: &ServeArgs,
        servers: &Servers,
        metrics: &Metrics,
        secrets: &[Secret],
    ) -> Result<Vec<Arc<Server>>, StartError> {
        let is_secret = |value: &str| secrets.iter().any(|secret| secret.matches(value));
        let new = |name: ServerName, route, access, locator, sharing| {
            let upstream = Upstream::new(
                locator,
                sharing,
                args.limits.child(),
                servers.leaving.clone(),
            );
            let metrics = metrics.server(&name);
            Arc::new(Server::new(name, route, access, upstream, metrics))
        };
        let file = match (self, servers.get(&None)) {
            (Self::Several(file), _) => file,
            (Self::One(policy), Some(server)) => {
                server.replace_access(Access::Everyone(policy.clone()));
                return Ok(Vec::new());
            }
            (Self::One(policy), None) => {
                let command = ChildCommand::inheriting(&args.command, is_secret)?;
                let access = Access::Everyone(policy.clone());
                let server = new(
                    args.server_id().into(),
                    None,
                    access,
                    Arc::new(Ok(Endpoint::Child(command))),
                    Sharing::new(args.shared_hosted_owner, args.concurrent_child),
                );
                return Ok(servers.replace(vec![server]));
            }
        };
        let mut locators = Locators::new(&servers.callers, secrets);
        let served = file
            .servers
            .iter()
            .map(|(name, entry)| {
                let launch = &entry.launch;
                let before = match previous {
                    Some(Self::Several(before)) => before.servers.get(name).map(|it| &it.launch),
                    _ => None,
                };
                if before.is_some_and(|it| it.sandbox().is_some()) && launch.sandbox().is_none() {
                    tracing::warn!(
                        server = name,
                        "the reloaded file drops this server's sandbox"
                    );
                }
                let sharing = Sharing::new(launch.shared, launch.concurrent);
                if launch.caller_secrets().next().is_some() && args.caller_secrets.is_none() {
                    tracing::warn!(server = name, "every caller gets a 403, since the server needs their secrets and there is no --caller-secrets");
                }
                let (name, locator) = (ServerName::from(name.as_str()), locators.of(launch));
                let (route, access) = (Some(name.clone()), Access::Rules(entry.clone(), servers.callers.clone()));
                let server = match servers.get(&route) {
                    None => {
                        tracing::info!("serving /mcp/{name}");
                        new(name, route, access, locator, sharing)
                    }
                    Some(server) => {
                        server.replace_access(access);
                        if before == Some(launch) {
                            server.upstream.relocate(locator);
                        } else {
                            tracing::info!(
                                server = %server.name,
                                "a reload has changed this server, so its children start again"
                            );
                            server.upstream.restart_with(locator);
                            server.upstream.share(sharing);
                        }
                        server
                    }
                };
                if let Some(cause) = server.upstream.obstacle() {
                    tracing::error!(server = %server.name, ?cause, "this server cannot start");
                }
                server
            });
        Ok(servers.replace(served.collect()))
    }
}

/// Closes the sessions of servers that are gone, and in time stops their children.
pub(crate) fn retire(retired: Vec<Arc<Server>>, servers: &Servers, ledger: &Ledger) {
    for server in &retired {
        tracing::info!(server = %server.name, "a reload has removed this server");
        server.retired.cancel();
        server
            .upstream
            .restart_with(Arc::new(Err("a reload has removed it".to_owned())));
    }
    for session in ledger.live() {
        let is_served = match session.identity.is_combined() {
            true => servers.get(&None).is_none(),
            false => servers.get(&session.identity.server).is_some(),
        };
        if !is_served {
            ledger.apply(&session, Event::Close);
        }
    }
}
