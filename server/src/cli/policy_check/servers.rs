//! What a caller may do on the servers of a file, and by which rule.

use std::path::PathBuf;

use super::error::CheckError;
use super::report::{Query, Report, Reporter};
use chio_servers::{AccessRule, Caller, Names, ServerEntry, ServersFile, Transport, route_name};
use chio_types::caller::CallerFacts;

#[derive(clap::Args)]
#[command(next_help_heading = "The caller, for access rules and rules on arguments")]
pub(crate) struct CallerArgs {
    /// Its principal, such as static-bearer:NAME
    #[arg(long, value_name = "PRINCIPAL")]
    principal: Option<String>,

    /// Its caller.name, if that is not the one that its principal gives
    #[arg(long, value_name = "NAME")]
    name: Option<String>,

    /// A group that it is in (repeatable)
    #[arg(long, alias = "groups", value_name = "NAME", value_delimiter = ',')]
    group: Vec<String>,

    /// A role that it has (repeatable)
    #[arg(long, value_name = "NAME")]
    role: Vec<String>,

    /// A scope of its token (repeatable)
    #[arg(long, value_name = "NAME")]
    scope: Vec<String>,

    /// Its tenant
    #[arg(long, value_name = "ID")]
    pub tenant: Option<String>,
}

impl CallerArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.principal.is_some()
            || self.name.is_some()
            || self.tenant.is_some()
            || [&self.group, &self.role, &self.scope]
                .iter()
                .any(|values| !values.is_empty())
    }

    pub(crate) fn facts(&self) -> CallerFacts {
        let of_principal = |it: &str| Names::default().of(&it.into());
        let name = (self.name.clone()).or_else(|| self.principal.as_deref().map(of_principal));
        CallerFacts {
            name: name.unwrap_or_default(),
            principal: self.principal.clone().unwrap_or_default(),
            groups: self.group.iter().cloned().collect(),
            roles: self.role.iter().cloned().collect(),
            scopes: self.scope.iter().cloned().collect(),
        }
    }

    fn rule_in<'a>(&self, server: &'a ServerEntry) -> Option<&'a AccessRule> {
        let facts = self.facts();
        server.rule_for(&Caller {
            principal: &facts.principal,
            groups: &facts.groups,
            roles: &facts.roles,
            scopes: &facts.scopes,
            tenant: self.tenant.as_deref(),
        })
    }
}

pub(crate) fn report(
    file: &ServersFile,
    only: Option<&str>,
    caller: &CallerArgs,
    query: &Query,
) -> Result<Report, CheckError> {
    let chosen = file
        .servers
        .iter()
        .filter(|(name, _)| only.is_none_or(|only| route_name(only) == **name));
    let chosen: Vec<(&String, &ServerEntry)> = chosen.map(|(name, it)| (name, &**it)).collect();
    let is_summary = matches!(query, Query::Summary);
    if chosen.len() != 1 && (only.is_some() || !is_summary) {
        let names: Vec<&str> = file.servers.keys().map(String::as_str).collect();
        return Err(CheckError::NoSuchServer(names.join(", ")));
    }
    let mut report = Report::default();
    if is_summary && !caller.is_given() {
        report.lines.push("valid servers file".to_owned());
        for (name, server) in chosen {
            let rules = server
                .access
                .iter()
                .map(|it| format!("  {}", described(it)));
            let pin = if server.pin { ", its tools pinned" } else { "" };
            let heading = format!("server {name}: {}{pin}", launch_of(server));
            report.lines.extend([heading].into_iter().chain(rules));
        }
        return Ok(report);
    }
    report.is_denial = true;
    for (name, server) in chosen {
        let Some(rule) = caller.rule_in(server) else {
            report.lines.extend([
                format!("server {name}: no rule fits"),
                "deny: the caller gets a 403".to_owned(),
            ]);
            continue;
        };
        let policy = match &caller.principal {
            Some(principal) => {
                server.policy_of(rule, &principal.as_str().into(), &Names::default())?
            }
            None => rule.policy.clone(),
        };
        let of_policy = Reporter {
            policy: &policy,
            server_id: Some(name),
            caller: &caller.facts(),
        }
        .report(query);
        report
            .lines
            .push(format!("server {name}: {}", described(rule)));
        report.lines.extend(of_policy.lines);
        report.is_denial &= of_policy.is_denial;
    }
    Ok(report)
}

fn described(rule: &AccessRule) -> String {
    let listed = |files: &[PathBuf]| {
        Vec::from_iter(files.iter().map(|it| it.display().to_string())).join(", ")
    };
    let (number, line, files) = (rule.number, rule.line, listed(&rule.files.policy));
    let trial = match &rule.files.trial[..] {
        [] => String::new(),
        files => format!("; on trial: {}", listed(files)),
    };
    format!(
        "rule {number} (line {line}), for {}: {files}{trial}",
        rule.condition
    )
}

/// How a server is reached, without its arguments and variables, which may hold secrets.
fn launch_of(ServerEntry { launch, .. }: &ServerEntry) -> String {
    let (place, kind, sandbox) = match &launch.transport {
        Transport::Remote(address) => (address.origin(), "connection", "remote"),
        Transport::Child(child) => {
            let sandbox = match launch.sandbox() {
                None => "no sandbox",
                Some(sandbox) if sandbox.network => "sandboxed",
                Some(_) => "sandboxed, with no network",
            };
            (child.program.display().to_string(), "child", sandbox)
        }
    };
    let sharing = match (launch.shared, launch.concurrent) {
        (true, true) => format!("one shared {kind}, whose calls overlap"),
        (true, false) => format!("one shared {kind}"),
        (false, _) => format!("a {kind} for each session"),
    };
    let secrets = launch
        .caller_secrets()
        .map(|name| format!(", with the caller's {name}"));
    format!(
        "{place}, {sharing}, {sandbox}{}",
        String::from_iter(secrets)
    )
}
