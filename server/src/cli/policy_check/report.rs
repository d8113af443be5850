//! What one policy grants, and what it makes of a call or of a server's tools.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::Value;

use chio_policy::{Obstacle, Policy, Target, Verdict};
use chio_types::caller::CallerFacts;
use chio_types::jsonrpc::Json;
use chio_types::scope::{Operation, ToolGrant};
use chio_types::tool_globs::{ToolGlobs, is_glob};

pub(crate) enum Query {
    Summary,
    /// A tool's name and arguments.
    Call(String, Json),
    Tools(Vec<Tool>),
}

/// A tool that a server lists.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tool {
    pub name: String,
    #[serde(default)]
    input_schema: Value,
}

#[derive(Default)]
pub(crate) struct Report {
    pub lines: Vec<String>,
    pub is_denial: bool,
}

pub(crate) struct Reporter<'a> {
    pub policy: &'a Policy,
    /// If `None`, the grants for every server count.
    pub server_id: Option<&'a str>,
    pub caller: &'a CallerFacts,
}

impl Reporter<'_> {
    pub(crate) fn report(&self, query: &Query) -> Report {
        let (lines, is_denial) = match query {
            Query::Summary => (self.summary(), false),
            Query::Tools(tools) => (self.tool_table(tools), false),
            Query::Call(tool, arguments) => match self.denial(tool, arguments) {
                None => (vec!["allow".to_owned()], false),
                Some(reason) => (vec![format!("deny: {reason}")], true),
            },
        };
        Report { lines, is_denial }
    }

    fn summary(&self) -> Vec<String> {
        let mut lines = vec![format!("valid policy, sha256 {}", self.policy.hash())];
        if let layers @ [_, _, ..] = &self.policy.layer_files()[..] {
            let files = or_none(&Vec::from_iter(layers.iter().map(|it| it.display())));
            lines.push(format!("layers, of which the first grants: {files}"));
        }
        let mut withheld = Vec::new();
        for (capability, number) in self.policy.capabilities().iter().zip(1..) {
            let (seconds, scope) = (capability.ttl_seconds, &capability.scope);
            lines.push(format!(
                "granted by capability {number}, which lasts {seconds} s"
            ));
            for grant in scope.grants.iter().filter(|it| self.is_for_this_server(it)) {
                let (tool, server) = (&grant.tool_name, &grant.server_id);
                if let Some(obstacle) = self.policy.obstacle(grant, tool, &Value::Null) {
                    withheld.push(format!("{tool}: {obstacle}"));
                    continue;
                }
                let mut terms = listed(&grant.operations);
                terms.extend(
                    grant
                        .max_invocations
                        .map(|it| format!(", at most {it} calls")),
                );
                lines.push(format!("  tool {tool} on server {server}: {terms}"));
            }
            for grant in &scope.resource_grants {
                let operations = listed(&grant.operations);
                lines.push(format!("  resource {}: {operations}", grant.uri_pattern));
            }
            for grant in &scope.prompt_grants {
                let operations = listed(&grant.operations);
                lines.push(format!("  prompt {}: {operations}", grant.prompt_name));
            }
        }
        if self.policy.capabilities().is_empty() {
            lines.push("nothing is granted".to_owned());
        }
        // Under a grant of every tool, also show the tools that `tool_access` names.
        let granted: HashSet<&str> = self.grants().map(|it| it.tool_name.as_str()).collect();
        let named = self.policy.named_tools();
        let under_wildcard = named.filter(|name| granted.contains("*") && !granted.contains(name));
        for name in BTreeSet::from_iter(under_wildcard) {
            match self.obstacle(name, &Value::Null) {
                Some(Some(obstacle)) => withheld.push(format!("{name}: {obstacle}")),
                Some(None) if !self.policy.offers_tool("*", false) => {
                    lines.push(format!("  tool {name}, under the grant of *"))
                }
                _ => {}
            }
        }
        if !withheld.is_empty() {
            lines.push("not granted outright".to_owned());
        }
        for tool in withheld {
            lines.push(format!("  {}", tool.replacen("*:", "any other tool:", 1)));
        }
        let kernel = self.policy.kernel();
        let with_tools = kernel.allow_sampling && kernel.allow_sampling_tool_use;
        let requests = [
            kernel.allow_sampling.then_some("sampling"),
            with_tools.then_some("sampling with tools"),
            kernel.allow_elicitation.then_some("elicitation"),
        ];
        let allowed = Vec::from_iter(requests.into_iter().flatten());
        lines.push(format!(
            "requests that the server may send to the client: {}",
            or_none(&allowed)
        ));
        lines.push(format!("guards: {}", or_none(&self.policy.guard_names())));
        let rules = self.policy.described_rules();
        if !rules.is_empty() {
            lines.push("rules on arguments".to_owned());
        }
        lines.extend(rules.iter().map(|it| format!("  {it}")));
        lines
    }

    fn is_for_this_server(&self, grant: &ToolGrant) -> bool {
        self.server_id
            .is_none_or(|id| grant.server_id == "*" || grant.server_id == id)
    }

    fn grants(&self) -> impl Iterator<Item = &ToolGrant> {
        let capabilities = self.policy.capabilities().iter();
        let grants = capabilities.flat_map(|capability| &capability.scope.grants);
        grants.filter(|grant| self.is_for_this_server(grant))
    }

    /// The chosen server, or else the first on which the policy grants this tool.
    fn server_for(&self, tool: &str) -> &str {
        let covers = |grant: &&ToolGrant| stands_for(&grant.tool_name, tool);
        let first = || Some(self.grants().find(covers)?.server_id.as_str());
        self.server_id.or_else(first).unwrap_or("*")
    }

    /// The outer `None` is for a tool that is not granted.
    fn obstacle(&self, tool: &str, schema: &Value) -> Option<Option<Obstacle>> {
        let grant = self.policy.tool_grant(self.server_for(tool), tool)?;
        Some(self.policy.obstacle(grant, tool, schema))
    }

    fn denial(&self, tool: &str, arguments: &Json) -> Option<String> {
        let (server, target) = (self.server_for(tool), Target::Tool(tool.to_owned()));
        // `decide` spends nothing, so it does not notice a budget or a velocity of 0.
        let obstacle = self.obstacle(tool, &Value::Null).flatten();
        let obstacle = obstacle.filter(|it| *it != Obstacle::Confirmation);
        match (
            self.policy.decide(server, &target, arguments, self.caller),
            obstacle,
        ) {
            (None, _) => Some(self.policy.not_granted(server, &target)),
            (Some(Verdict::Deny(denial)), _) => Some(denial.reason),
            (_, Some(obstacle)) => Some(obstacle.to_string()),
            (Some(Verdict::NeedsConfirmation(denial)), None) => {
                Some(denial.reason + "; with --approval-timeout, the call is held for an operator")
            }
            (Some(Verdict::Allow), None) => None,
        }
    }

    fn tool_table(&self, tools: &[Tool]) -> Vec<String> {
        let names = tools.iter().map(|tool| tool.name.as_str());
        let widths = names.clone().map(|name| name.chars().count());
        let width = widths.max().unwrap_or(0).min(64);
        let row = |Tool { name, input_schema }: &Tool| {
            let guards = self.policy.guards_that_see(name, input_schema);
            let rules = self.policy.places_of_rules(name).into_iter();
            let guards = (guards.iter().map(ToString::to_string))
                .chain(rules.map(|place| format!("arguments ({place})")));
            let guards = Vec::from_iter(guards);
            let is_offered = self.policy.offers_tool(name, true);
            let status = match self.obstacle(name, input_schema).filter(|_| is_offered) {
                None => "hidden".to_owned(),
                Some(Some(obstacle)) => obstacle.to_string(),
                Some(None) if guards.is_empty() => "granted but seen by no guard".to_owned(),
                Some(None) => format!("granted: {}", or_none(&guards)),
            };
            format!("{name:width$}  {status}")
        };
        let mut lines: Vec<String> = tools.iter().map(row).collect();
        // A misspelt name grants or blocks nothing, and nothing else would say so.
        let granted = self.grants().map(|grant| grant.tool_name.as_str());
        let named = granted
            .chain(self.policy.named_tools())
            .chain(self.policy.tools_of_rules());
        let offered: HashSet<&str> = names.chain(["*"]).collect();
        let missing: BTreeSet<&str> = named
            .filter(|name| !offered.iter().any(|tool| stands_for(name, tool)))
            .collect();
        if !missing.is_empty() {
            lines.push(format!(
                "in the policy, but not offered by this server: {}",
                Vec::from_iter(missing).join(", ")
            ));
        }
        lines
    }
}

/// Whether a name or a glob in a policy covers the tool.
fn stands_for(name: &str, tool: &str) -> bool {
    if !is_glob(name) {
        return name == tool;
    }
    let mut globs = ToolGlobs::default();
    globs.push(name, ());
    globs.find(tool).is_some()
}

fn listed(operations: &[Operation]) -> String {
    let names = serde_json::json!(operations);
    let names = names.as_array().into_iter().flatten();
    or_none(&Vec::from_iter(names.filter_map(Value::as_str)))
}

fn or_none(names: &[impl ToString]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        names.join(", ")
    }
}
