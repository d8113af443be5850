//! `receipts`: the newest ones, as a table or as CSV.

use std::io::Write;

use serde::Deserialize;
use serde_json::Value;

use super::client::{Body, get};
use super::context::Admin;
use super::error::Failure;
use super::filters::Filters;
use super::moment::{self, readable};
use super::newest::newest;
use super::{csv, export, upkeep};
use crate::cli::terminal::{self, advise, advise_if_full, counted, or_dash, print_lines, quoted};
use chio_receipt::{Found, Kind, TextSearch, summary};
use chio_types::api::receipts::{PageQuery, ReceiptPage};
use chio_types::api::status::Status;
use chio_types::clock::UnixSeconds;

/// How many characters a search shows on each side of what it found.
const CONTEXT: usize = 24;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct ReceiptsArgs {
    #[command(subcommand)]
    command: Option<ReceiptsCommand>,
    /// How many rows, at most 200
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=200))]
    limit: u8,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Subcommand)]
enum ReceiptsCommand {
    /// Stream every receipt to stdout, oldest first, as JSON Lines
    Export(Box<export::ExportArgs>),
    /// Remove old receipts of every kind for good, and leave a signed checkpoint
    Prune {
        /// Those older than this: 2026-03-01, 2026-03-01T12:00:00Z, or 90d for ninety days ago
        #[arg(long, value_name = "TIME", value_parser = moment::since)]
        before: UnixSeconds,
    },
}

#[derive(Deserialize)]
struct List {
    receipts: Vec<Value>,
}

pub(crate) async fn run(admin: &Admin, args: ReceiptsArgs) -> Result<(), Failure> {
    match args.command {
        Some(ReceiptsCommand::Export(args)) => {
            export::run(admin, *args).await?;
            advise_of_unstored(admin).await;
            return Ok(());
        }
        Some(ReceiptsCommand::Prune { before }) => return upkeep::prune(admin, before).await,
        None => {}
    }
    let kind = args.filters.kind();
    let mut query = args.filters.into_query(admin).await?;
    query.limit = u64::from(args.limit).into();
    let prefixed = query.tool.as_ref().and_then(|it| it.split_once("__"));
    let without_prefix = prefixed
        .map(|(server, tool)| format!("--server {} --tool {}", quoted(server), quoted(tool)));
    let listed = match args.csv {
        true => None,
        false => from_list_route(admin, kind, &query).await?,
    };
    let count = match listed {
        Some(body) => {
            let list = admin.print(&body, |list: &List| {
                describe(admin, kind, &list.receipts, None)
            })?;
            list.receipts.len()
        }
        None => {
            let search = query.search.as_deref().map(TextSearch::new);
            let page = newest(admin, kind, query).await?;
            print_page(admin, kind, &page, args.csv, search.as_ref())?;
            page.receipts.len()
        }
    };
    let more = "`chio admin receipts export` has them all";
    advise_if_full(count, args.limit, more);
    if let Some(flags) = without_prefix.filter(|_| count == 0) {
        advise(&format!(
            "a receipt names a tool without its server's prefix; try {flags}"
        ));
    }
    advise_of_unstored(admin).await;
    Ok(())
}

/// A store that cannot be written can often still be read. Planes have no such route.
async fn advise_of_unstored(admin: &Admin) {
    if let Ok(status) = admin.fetch::<Status>(get(&["ext", "status"])).await
        && status.unconfirmed_receipts > 0
    {
        let count = counted(status.unconfirmed_receipts, "receipt");
        advise(&format!(
            "this may lack {count} that the edge could not store yet; see `chio admin health`"
        ));
    }
}

/// Asks `/admin/receipts/…`, which every implementation has. `None` if that route cannot serve the query.
async fn from_list_route(
    admin: &Admin,
    kind: Kind,
    query: &PageQuery,
) -> Result<Option<Body>, Failure> {
    let lacked = [&query.principal, &query.session, &query.search];
    let needs_page = lacked.iter().any(|it| it.is_some()) || query.since.or(query.until).is_some();
    if needs_page || query.trial || !matches!(kind, Kind::Tool | Kind::Child) {
        return Ok(None);
    }
    let request = get(&["receipts", kind.plural()]).query(&[
        ("capability_id", &query.capability),
        ("tool_name", &query.tool),
        ("tool_server", &query.server),
        ("decision", &query.decision),
        ("parent_request_id", &query.parent),
        ("request_id", &query.request),
        ("operation_kind", &query.operation),
        ("terminal_state", &query.state),
        ("limit", &Some(query.limit.get().to_string())),
    ]);
    match admin.client.send(request).await {
        Err(Failure::NoRoute(_)) => Ok(None),
        reply => reply.map(Some),
    }
}

fn print_page(
    admin: &Admin,
    kind: Kind,
    page: &ReceiptPage,
    as_csv: bool,
    search: Option<&TextSearch>,
) -> std::io::Result<()> {
    let rows = page.receipts.iter();
    if as_csv {
        let rows = rows.flat_map(|row| csv::row(kind, row.number, &row.receipt));
        return std::io::stdout()
            .write_all(&Vec::from_iter(csv::headings(kind).into_iter().chain(rows)));
    }
    let parsed = rows.map(|row| serde_json::from_str(row.receipt.get()).unwrap_or_default());
    print_lines(match admin.json {
        true => vec![serde_json::to_string(page)?],
        false => describe(admin, kind, &Vec::from_iter(parsed), search),
    })
}

/// The place of a match, and the text around it.
fn excerpt(Found { place, text, range }: Found) -> String {
    let before = text[..range.start].char_indices().nth_back(CONTEXT);
    let after = text[range.end..].char_indices().nth(CONTEXT);
    let start = before.map_or(0, |(index, sign)| index + sign.len_utf8());
    let end = after.map_or(text.len(), |(index, _)| range.end + index);
    let [left, right] = [before, after].map(|cut| cut.map_or("", |_| "…"));
    format!("{place}: {left}{}{right}", &text[start..end])
}

fn describe(
    admin: &Admin,
    kind: Kind,
    receipts: &[Value],
    search: Option<&TextSearch>,
) -> Vec<String> {
    const TIME: (&str, &str) = ("TIME", "/timestamp");
    const SESSION: (&str, &str) = ("SESSION", "/metadata/session_id");
    const PRINCIPAL: (&str, &str) = ("PRINCIPAL", "/metadata/principal");
    const OUTCOME: (&str, &str) = ("STATE", "/outcome/state");
    const DECISION: (&str, &str) = ("DECISION", "/decision/verdict");
    const PARAMETERS: (&str, &str) = ("PARAMETERS", "/action/parameters");
    const MATCH: (&str, &str) = ("MATCH", "");
    let of_a_call = |target| {
        let reason = ("REASON", "/decision/reason");
        let server = ("SERVER", "/tool_server");
        vec![TIME, SESSION, PRINCIPAL, server, target, DECISION, reason]
    };
    let mut columns = match kind {
        Kind::Tool => of_a_call(("TOOL", "/tool_name")),
        Kind::Read => of_a_call(("READ", "/action/parameters")),
        Kind::Child => vec![
            TIME,
            SESSION,
            PRINCIPAL,
            ("OPERATION", "/operation_kind"),
            ("STATE", "/terminal_state/state"),
            ("REASON", "/terminal_state/reason"),
        ],
        Kind::Operator => vec![
            TIME,
            ("OPERATOR", "/operator/name"),
            ("OPERATION", "/operation"),
            OUTCOME,
            PARAMETERS,
            ("REASON", "/outcome/reason"),
        ],
    };
    if receipts
        .iter()
        .any(|it| it.pointer("/metadata/trial").is_some())
    {
        columns.insert(columns.len() - 1, ("TRIAL", "/metadata/trial/verdict"));
        columns.push(("TRIAL'S REASON", "/metadata/trial/reason"));
    }
    columns.extend(search.map(|_| MATCH));
    let cell = |receipt: &Value, column: (&str, &str)| {
        let value = receipt.pointer(column.1)?;
        match column {
            TIME => value.as_u64().map(|seconds| readable(UnixSeconds(seconds))),
            // An operation that is recorded beforehand gets a second entry if it fails.
            OUTCOME if value == "accepted" => Some("done".to_owned()),
            DECISION if value == "allow" && receipt["metadata"]["is_error"] == true => {
                Some("allow (isError)".to_owned())
            }
            PARAMETERS => Some(summary(value)),
            MATCH => search?.find(receipt).map(excerpt),
            SESSION => value.as_str().map(|id| admin.session_label(id)),
            _ => {
                let target = value.get("uri").or(value.get("name"));
                Some(
                    match target.filter(|_| kind == Kind::Read).unwrap_or(value) {
                        Value::String(text) => text.clone(),
                        other => other.to_string(),
                    },
                )
            }
        }
    };
    let rows = receipts
        .iter()
        .map(|receipt| Vec::from_iter(columns.iter().map(|it| or_dash(cell(receipt, *it)))));
    let headings = Vec::from_iter(columns.iter().map(|it| it.0.to_owned()));
    terminal::columns([headings].into_iter().chain(rows))
}
