//! `tools` and `tools accept`: the definitions that have changed since a server's first list.

use super::client::{get, post};
use super::context::Admin;
use super::error::Failure;
use super::moment::readable;
use crate::cli::terminal::{advise, confirmed, counted, print_lines, quoted, table};
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, DefinitionHash, ServerTools, ToolChange, ToolReport, ToolsQuery,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct ToolsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this server's
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Only this tool's
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a server's new and changed definitions, and accept them; at a terminal it asks first
    Accept {
        /// As the servers file names it
        server: String,
        /// Only this tool's
        tool: Option<String>,
        /// Only the definition that `chio admin tools` showed with this hash; repeats
        #[arg(long = "hash", value_name = "HASH")]
        hashes: Vec<String>,
    },
}

pub(crate) async fn run(admin: &Admin, args: ToolsArgs) -> Result<(), Failure> {
    match args.command {
        Some(Command::Accept {
            server,
            tool,
            hashes,
        }) => accept(admin, server, tool, hashes).await,
        None => {
            list(
                admin,
                ToolsQuery {
                    server: args.server.map(Into::into),
                    tool: args.tool,
                },
            )
            .await
        }
    }
}

async fn list(admin: &Admin, query: ToolsQuery) -> Result<(), Failure> {
    let request = get(&["ext", "tools"]).query(&query);
    let servers = admin.show(request, describe_all).await?.servers;
    if servers.is_empty() {
        advise("tools' definitions are remembered only under --servers");
    } else if query.tool.is_none()
        && servers
            .iter()
            .any(|it| it.unaccepted > it.changes.len() as u64)
    {
        advise("these are the newest changes; --server and --tool show others");
    }
    Ok(())
}

async fn accept(
    admin: &Admin,
    server: String,
    tool: Option<String>,
    given: Vec<String>,
) -> Result<(), Failure> {
    let mut hashes = Vec::from_iter(
        given
            .iter()
            .map(|it| DefinitionHash(it.trim().to_lowercase())),
    );
    let mut left = 0;
    if hashes.is_empty() || tool.is_some() {
        let is_whole_server = tool.is_none();
        let query = ToolsQuery {
            server: Some(server.clone().into()),
            tool,
        };
        let report: ToolReport = admin.fetch(get(&["ext", "tools"]).query(&query)).await?;
        let found = report.servers.first().ok_or(Failure::NoToolChange)?;
        let waiting = Vec::from_iter(found.changes.iter().map(|it| it.hash.clone()));
        if waiting.is_empty() || hashes.iter().any(|it| !waiting.contains(it)) {
            return Err(Failure::NoToolChange);
        }
        if is_whole_server {
            left = found.unaccepted.saturating_sub(waiting.len() as u64);
        }
        if hashes.is_empty() {
            hashes = waiting;
            if !admin.json {
                let each = found.changes.iter().map(|it| describe(found, it));
                print_lines(each.flat_map(|lines| lines.into_iter().chain([String::new()])))?;
                confirm(hashes.len())?;
            }
        }
    }
    let body = AcceptTools {
        hashes,
        server: server.into(),
    };
    let describe = |reply: &AcceptedTools| {
        let each = reply.accepted.iter();
        each.map(|it| format!("accepted {} of {}: {}", it.tool, body.server, it.hash.0))
            .collect()
    };
    admin
        .show(post(&["ext", "tools", "accept"]).json(&body), describe)
        .await?;
    if left > 0 {
        advise(&format!(
            "run this again for the other {}",
            counted(left, "definition")
        ));
    }
    Ok(())
}

fn confirm(count: usize) -> Result<(), Failure> {
    let definitions = counted(count as u64, "definition");
    let question = format!("Accept {definitions}? It cannot be taken back. `y` accepts");
    confirmed(&question).then_some(()).ok_or(Failure::Declined)
}

fn describe_all(report: &ToolReport) -> Vec<String> {
    let row = |it: &ServerTools| {
        let pinned = if it.pinned { "yes" } else { "no" };
        [
            it.name.to_string(),
            pinned.to_owned(),
            it.accepted.to_string(),
            it.unaccepted.to_string(),
        ]
    };
    let mut lines = table(
        ["SERVER", "PINNED", "ACCEPTED", "CHANGED"],
        report.servers.iter().map(row),
    );
    for server in &report.servers {
        for change in &server.changes {
            let (name, hash) = (quoted(server.name.as_str()), &change.hash.0);
            lines.push(String::new());
            lines.extend(describe(server, change));
            lines.push(format!(
                "To accept: chio admin tools accept {name} --hash {hash}"
            ));
        }
    }
    lines
}

fn describe(server: &ServerTools, change: &ToolChange) -> Vec<String> {
    let what = if change.is_new {
        "is new"
    } else {
        "has changed"
    };
    let effect = if server.pinned { "withheld" } else { "served" };
    let (name, tool, seen) = (&server.name, quoted(&change.tool), readable(change.seen_at));
    let mut lines = vec![format!(
        "{name}: {tool} {what}, and is {effect} (first seen {seen})"
    )];
    lines.extend(change.diff.iter().map(|line| format!("  {line}")));
    if change.diff.is_empty() {
        lines.push("  It differs only in text that is masked, or too long to be kept.".to_owned());
    }
    lines
}
