//! `chio policy check`: what a policy grants, and what it makes of one call or of a server's tools.

mod error;
mod report;
mod servers;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Map;

pub(crate) use self::error::{CheckError, LoadError};
use self::report::{Query, Reporter, Tool};
use self::servers::CallerArgs;
use crate::app::config::PolicyArgs;
use crate::cli::terminal::print_result;
use chio_policy::{Policy, PolicyOptions, Surroundings};
use chio_servers::ServersFile;
use chio_types::jsonrpc::{Json, Object, Outcome, unambiguous_value};
use chio_types::protocol::Era;
use chio_types::quota::{Fairness, Quota};
use chio_upstream::{
    ChildCommand, Endpoint, Limits, Listener, Opening, ServerMessage, Sharing, Slot, Tag, Upstream,
    own_initialize,
};

pub(crate) const DENIED: u8 = 3;
const CHILD_LIMITS: Limits = Limits {
    line_bytes: 16 << 20,
    backlog_bytes: 1 << 20,
    // `npx` may have to download the server first.
    start_timeout: Duration::from_secs(120),
    call_timeout: Duration::from_secs(120),
};

#[derive(clap::Args)]
pub(crate) struct CheckArgs {
    /// A policy, several as layers, or a file for --servers
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    policy_args: PolicyArgs,

    /// Print the verdict on a call of this tool; exit with 3 if it is denied
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,

    /// The arguments of that call
    #[arg(long, value_name = "JSON", requires = "tool", value_parser = json_object)]
    arguments: Option<Json>,

    /// Only this server: its grants in a policy, or its entry in a servers file
    #[arg(long, visible_alias = "server", value_name = "ID")]
    server_id: Option<String>,

    /// An MCP server to start, to list its tools as granted, hidden, or seen by no guard
    #[arg(last = true, value_name = "CHILD", conflicts_with = "tool")]
    child: Vec<OsString>,

    #[command(flatten)]
    caller: CallerArgs,
}

/// As strict as the edge is with a call's arguments.
fn json_object(text: &str) -> Result<Json, serde_json::Error> {
    let json: Json = serde_json::from_str(text)?;
    Map::deserialize(unambiguous_value(&json)?).map(|_| json)
}

/// `None` if the files are policies.
pub(crate) fn servers_file(
    files: &[PathBuf],
    options: &PolicyOptions,
) -> Result<Option<ServersFile>, LoadError> {
    match files.iter().find(|it| ServersFile::is_one(it)) {
        None => Ok(None),
        Some(file) if files.len() > 1 => Err(LoadError::ServersAsLayer(file.clone())),
        Some(file) => {
            let environment = |name: &str| std::env::var(name).ok();
            Ok(Some(ServersFile::check(file, options, &environment)?))
        }
    }
}

pub(crate) async fn run(args: CheckArgs) -> Result<ExitCode, CheckError> {
    let query = match args.tool {
        Some(tool) => Query::Call(
            tool,
            args.arguments
                .unwrap_or_else(|| Object::default().to_json()),
        ),
        None if args.child.is_empty() => Query::Summary,
        None => Query::Tools(tools_of(&args.child).await?),
    };
    let (options, server_id) = (args.policy_args.options(), args.server_id.as_deref());
    let report = if let Some(file) = servers_file(&args.files, &options)? {
        servers::report(&file, server_id, &args.caller, &query)?
    } else {
        let surroundings = Surroundings::inherited(&args.child, Vec::new());
        let policy = &Policy::load(&args.files, &options, &surroundings)?;
        if args.caller.tenant.is_some() {
            return Err(CheckError::TenantWithoutRules);
        }
        let caller = &args.caller.facts();
        Reporter {
            policy,
            server_id,
            caller,
        }
        .report(&query)
    };
    print_result(report.lines)?;
    Ok(if report.is_denial {
        DENIED.into()
    } else {
        ExitCode::SUCCESS
    })
}

async fn tools_of(command: &[OsString]) -> Result<Vec<Tool>, CheckError> {
    let command = ChildCommand::inheriting(command, |_| false)?;
    let upstream = Upstream::new(
        Arc::new(Ok(Endpoint::Child(command))),
        Sharing::Unshared,
        CHILD_LIMITS,
        Default::default(),
    );
    let listing = tokio::time::timeout(CHILD_LIMITS.start_timeout, list_tools(&upstream));
    let tools = tokio::select! {
        tools = listing => tools.unwrap_or_else(|_| Err(CheckError::NoTools(format!("no answer within {:?}", CHILD_LIMITS.start_timeout)))),
        // The child has a process group of its own, which the terminal does not signal.
        _ = tokio::signal::ctrl_c() => Err(CheckError::NoTools("interrupted".to_owned())),
    };
    upstream.stop_all().await;
    tools
}

#[derive(Clone)]
struct NoClient;

impl Listener for NoClient {
    async fn hear(&self, message: ServerMessage, _: Option<Tag>) {
        if let ServerMessage::Requests(input) = message {
            input.respond(&Outcome::method_not_found());
        }
    }
}

async fn list_tools(upstream: &Upstream) -> Result<Vec<Tool>, CheckError> {
    let memory =
        Quota::of_bytes(4 * CHILD_LIMITS.line_bytes, &Fairness::default()).share(&"check".into());
    let declared =
        ["sampling", "elicitation"].map(|it| (it.to_owned(), Object::default().to_json()));
    let capabilities = Vec::from(declared).into();
    let opening = Opening {
        slot: &Slot::default(),
        caller: Some(&"check".into()),
        era: Era::Handshake,
        initialize: &own_initialize(&capabilities),
        memory,
    };
    let mut opened = upstream.open(opening).await?;
    let connection = opened.connection.clone();
    connection.finish_handshake();
    tokio::spawn(async move { opened.read(NoClient).await });
    let no_tools = |cause: &dyn std::fmt::Display| {
        CheckError::NoTools(cause.to_string().escape_debug().to_string())
    };
    let (mut tools, mut names) = (Vec::new(), HashSet::new());
    for tool in connection.tools().await.map_err(|error| no_tools(&error))? {
        let tool: Tool = serde_json::from_str(tool.get()).map_err(|error| no_tools(&error))?;
        if names.insert(tool.name.clone()) {
            tools.push(tool);
        }
    }
    Ok(tools)
}
