//! `chio policy check`: what a policy grants, and what it makes of one call or of a server's tools.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::jsonrpc::{Outcome, describe_error, json, unambiguous_value};
use crate::policy::{Policy, PolicyError, PolicyOptions, Surroundings};
use crate::types::protocol;
use crate::types::scope::{Operation, ToolGrant};
use crate::upstream::child::{
    ChildCommand, ChildError, ChildLimits, Launcher, MissingCommand, RelayId, Started, Unprompted,
};

const DENIED: u8 = 3;
const MAX_PAGES: usize = 1000;
const CHILD_LIMITS: ChildLimits = ChildLimits {
    line_bytes: 16 << 20,
    backlog_bytes: 1 << 20,
    // `npx` may have to download the server first.
    start_timeout: Duration::from_secs(120),
};

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The policy file
    file: PathBuf,

    /// Print the verdict on a call of this tool; exit with 3 if it is denied
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,

    /// The arguments of that call
    #[arg(long, value_name = "JSON", requires = "tool", value_parser = json_object)]
    arguments: Option<Value>,

    /// Count only the grants for this server [default: those for any]
    #[arg(long, value_name = "ID")]
    server_id: Option<String>,

    /// An MCP server to start, to list its tools as granted, hidden, or seen by no guard
    #[arg(last = true, value_name = "CHILD", conflicts_with = "tool")]
    child: Vec<OsString>,
}

/// As strict as the edge is with a call's arguments.
fn json_object(text: &str) -> Result<Value, serde_json::Error> {
    let value = unambiguous_value(serde_json::from_str(text)?)?;
    Map::deserialize(value).map(Value::Object)
}

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    MissingCommand(#[from] MissingCommand),
    #[error(transparent)]
    Child(#[from] ChildError),
    #[error("the MCP server did not list its tools: {0}")]
    NoTools(String),
    #[error("cannot write the report: {0}")]
    Output(#[from] io::Error),
}

pub async fn run(args: CheckArgs) -> Result<ExitCode, CheckError> {
    let check = Check {
        policy: Policy::load(
            &args.file,
            &PolicyOptions::default(),
            &Surroundings::inherited(Vec::new()),
        )?,
        server_id: args.server_id,
    };
    let mut code = ExitCode::SUCCESS;
    let lines = if let Some(tool) = &args.tool {
        let arguments = args.arguments.unwrap_or(Value::Object(Map::new()));
        vec![match check.denial(tool, &arguments) {
            None => "allow".to_owned(),
            Some(reason) => {
                code = DENIED.into();
                format!("deny: {reason}")
            }
        }]
    } else if args.child.is_empty() {
        check.summary()
    } else {
        check.tool_table(&tools_of(&args.child).await?)
    };
    for line in lines {
        // Names come from a file or a server, and must not drive the terminal.
        writeln!(
            io::stdout(),
            "{}",
            line.replace(char::is_control, "\u{fffd}")
        )?;
    }
    Ok(code)
}

struct Check {
    policy: Policy,
    server_id: Option<String>,
}

impl Check {
    fn summary(&self) -> Vec<String> {
        let mut lines = vec![format!("valid policy, sha256 {}", self.policy.hash())];
        for (capability, number) in self.policy.capabilities().iter().zip(1..) {
            lines.push(format!(
                "capability {number}, for {} s",
                capability.ttl_seconds
            ));
            let scope = &capability.scope;
            for grant in &scope.grants {
                let limit = grant
                    .max_invocations
                    .map(|limit| format!(", at most {limit} calls"));
                let ToolGrant {
                    tool_name,
                    server_id,
                    operations,
                    ..
                } = grant;
                lines.push(format!(
                    "  tool {tool_name} on server {server_id}: {}{}",
                    listed(operations),
                    limit.unwrap_or_default()
                ));
            }
            for grant in &scope.resource_grants {
                lines.push(format!(
                    "  resource {}: {}",
                    grant.uri_pattern,
                    listed(&grant.operations)
                ));
            }
            for grant in &scope.prompt_grants {
                lines.push(format!(
                    "  prompt {}: {}",
                    grant.prompt_name,
                    listed(&grant.operations)
                ));
            }
        }
        if self.policy.capabilities().is_empty() {
            lines.push("no capability".to_owned());
        }
        let kernel = self.policy.kernel();
        let requests = [
            ("sampling", kernel.allow_sampling),
            (
                "sampling with tools",
                kernel.allow_sampling && kernel.allow_sampling_tool_use,
            ),
            ("elicitation", kernel.allow_elicitation),
        ];
        let allowed: Vec<&str> = requests
            .iter()
            .filter(|(_, allowed)| *allowed)
            .map(|(name, _)| *name)
            .collect();
        lines.push(format!("requests from the server: {}", or_none(&allowed)));
        lines.push(format!("guards: {}", or_none(&self.policy.guard_names())));
        lines
    }

    fn grant(&self, tool: &str) -> Option<&ToolGrant> {
        if let Some(server_id) = &self.server_id {
            return self.policy.tool_grant(server_id, tool);
        }
        let capabilities = self.policy.capabilities().iter();
        let mut grants = capabilities.flat_map(|capability| &capability.scope.grants);
        grants.find_map(|grant| self.policy.tool_grant(&grant.server_id, tool))
    }

    fn denial(&self, tool: &str, arguments: &Value) -> Option<String> {
        let Some(grant) = self.grant(tool) else {
            return Some("tool is not authorized by the active capability set".to_owned());
        };
        match self
            .policy
            .judge(tool, &json(arguments))
            .without_approvals()
        {
            Err(denial) => Some(denial.reason),
            Ok(()) => (grant.max_invocations == Some(0))
                .then(|| "the grant has max_invocations: 0".to_owned()),
        }
    }

    fn tool_table(&self, tools: &[Tool]) -> Vec<String> {
        let width = tools
            .iter()
            .map(|tool| tool.name.chars().count())
            .max()
            .unwrap_or(0)
            .min(64);
        let row = |Tool { name, input_schema }: &Tool| {
            let guards = self.policy.guards_that_see(name, input_schema);
            let standing = if self.grant(name).is_none() || !self.policy.offers_tool(name, false) {
                "hidden".to_owned()
            } else if guards.is_empty() {
                "granted but seen by no guard".to_owned()
            } else {
                format!("granted: {}", or_none(&guards))
            };
            format!("{name:width$}  {standing}")
        };
        let mut lines: Vec<String> = tools.iter().map(row).collect();
        // A misspelt name grants nothing, and nothing else would say so.
        let grants = self
            .policy
            .capabilities()
            .iter()
            .flat_map(|capability| &capability.scope.grants);
        let is_missing = |name: &&str| {
            *name != "*"
                && self.grant(name).is_some()
                && tools.iter().all(|tool| tool.name != *name)
        };
        let missing: BTreeSet<&str> = grants
            .map(|grant| grant.tool_name.as_str())
            .filter(is_missing)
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

fn listed(operations: &[Operation]) -> String {
    let names = serde_json::json!(operations);
    let names: Vec<&str> = names
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect();
    or_none(&names)
}

fn or_none(names: &[impl ToString]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        names.join(", ")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tool {
    name: String,
    #[serde(default)]
    input_schema: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Tool>,
    next_cursor: Option<String>,
}

async fn tools_of(command: &[OsString]) -> Result<Vec<Tool>, CheckError> {
    let launcher = Launcher::new(ChildCommand::new(command, |_| false)?, CHILD_LIMITS);
    let listing = tokio::time::timeout(CHILD_LIMITS.start_timeout, list_tools(&launcher));
    let tools = tokio::select! {
        tools = listing => tools.unwrap_or_else(|_| Err(CheckError::NoTools(format!("no answer within {:?}", CHILD_LIMITS.start_timeout)))),
        // The child has a process group of its own, which the terminal does not signal.
        _ = tokio::signal::ctrl_c() => Err(CheckError::NoTools("interrupted".to_owned())),
    };
    launcher.stop_all().await;
    tools
}

async fn list_tools(launcher: &Launcher) -> Result<Vec<Tool>, CheckError> {
    let Started {
        child, mut output, ..
    } = launcher.start(&protocol::own_initialize()).await?;
    child.finish_handshake()?;
    let responder = child.clone();
    tokio::spawn(async move {
        while let Some(message) = output.next().await {
            if let Unprompted::Request(request) = message {
                responder.respond(&request.id, &Outcome::method_not_found());
            }
        }
    });
    let (mut tools, mut params) = (Vec::new(), Map::new());
    for _ in 0..MAX_PAGES {
        let mut reply = child.request(RelayId::fresh(), "tools/list", Some(&json(&params)))?;
        let page: Page = match reply.wait().await? {
            Outcome::Result(result) => serde_json::from_str(result.get())
                .map_err(|error| CheckError::NoTools(error.to_string()))?,
            Outcome::Error(error) => {
                return Err(CheckError::NoTools(
                    describe_error(&error).escape_debug().to_string(),
                ));
            }
        };
        tools.extend(page.tools);
        match page.next_cursor {
            Some(cursor) if !cursor.is_empty() => params.insert("cursor".to_owned(), cursor.into()),
            _ => return Ok(tools),
        };
    }
    Err(CheckError::NoTools(format!("more than {MAX_PAGES} pages")))
}
