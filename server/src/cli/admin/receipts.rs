//! `receipts`: the newest ones as a table, and the filters that it shares with `receipts export`.

use serde::{Deserialize, Serialize};

use super::client::{Body, get};
use super::moment::{self, readable};
use super::{Admin, Failure, advise_if_full, export, or_dash, sessions};
use crate::cli::terminal::table;
use crate::receipt::Kind;
use crate::trust::PageQuery;
use crate::types::clock::UnixSeconds;
use crate::types::ids::Principal;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct ReceiptsArgs {
    #[command(subcommand)]
    command: Option<ReceiptsCommand>,
    /// How many rows, at most 200
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=200))]
    limit: u8,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Subcommand)]
enum ReceiptsCommand {
    /// Stream every receipt to stdout, oldest first, as JSON Lines
    Export {
        /// Only receipts with a greater number, to resume an export
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: u64,
        #[command(flatten)]
        filters: Filters,
    },
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// The receipts of the child's requests, in place of those of tool calls
    #[arg(long)]
    children: bool,
    /// Only this principal's, such as static-bearer:alice
    #[arg(long, value_parser = super::principal)]
    principal: Option<Principal>,
    /// Only this session's; a prefix will do while the edge remembers it
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// From this time on: 2026-03-01T12:00:00Z, 2026-03-01, Unix seconds, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = moment::since)]
    since: Option<UnixSeconds>,
    /// Up to and including this time, or this whole day
    #[arg(long, value_name = "TIME", value_parser = moment::until)]
    until: Option<UnixSeconds>,
    /// Only calls under this capability
    #[arg(long, value_name = "ID", conflicts_with = "children")]
    capability: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME", conflicts_with = "children")]
    tool: Option<String>,
    /// Only calls to this server
    #[arg(long, value_name = "ID", conflicts_with = "children")]
    server: Option<String>,
    /// Only calls that ended so
    #[arg(long, conflicts_with = "children", value_parser = ["allow", "deny", "cancelled", "incomplete"])]
    decision: Option<String>,
    /// Only the child's requests during this call
    #[arg(long, value_name = "ID", requires = "children")]
    parent: Option<String>,
    /// Only this request of the child's
    #[arg(long, value_name = "ID", requires = "children")]
    request: Option<String>,
    /// Only the child's requests of this kind
    #[arg(long, requires = "children", value_parser = ["create_message", "create_elicitation", "list_roots"])]
    operation: Option<String>,
    /// Only the child's requests that ended so
    #[arg(long, requires = "children", value_parser = ["completed", "cancelled", "incomplete"])]
    state: Option<String>,
}

impl Filters {
    pub fn kind(&self) -> Kind {
        if self.children {
            Kind::Child
        } else {
            Kind::Tool
        }
    }

    pub fn leave_some_out(&self) -> bool {
        let children = self.children;
        *self
            != Self {
                children,
                ..Self::default()
            }
    }

    pub async fn into_query(self, admin: &Admin) -> Result<PageQuery, Failure> {
        if self.until.is_some() && self.since > self.until {
            return Err(Failure::EmptyPeriod);
        }
        Ok(PageQuery {
            principal: self.principal.map(|name| name.to_string()),
            session: match &self.session {
                Some(prefix) => Some(sessions::resolve(admin, prefix).await?),
                None => None,
            },
            since: self.since,
            until: self.until,
            capability: self.capability,
            tool: self.tool,
            server: self.server,
            decision: self.decision,
            parent: self.parent,
            request: self.request,
            operation: self.operation,
            state: self.state,
            ..PageQuery::default()
        })
    }
}

/// The query of the two pairs.
#[derive(Serialize)]
struct ListQuery<'a> {
    capability_id: &'a Option<String>,
    tool_name: &'a Option<String>,
    tool_server: &'a Option<String>,
    decision: &'a Option<String>,
    parent_request_id: &'a Option<String>,
    request_id: &'a Option<String>,
    operation_kind: &'a Option<String>,
    terminal_state: &'a Option<String>,
    limit: u64,
}

impl<'a> ListQuery<'a> {
    /// `None` if the pairs cannot ask for that.
    fn of(query: &'a PageQuery) -> Option<Self> {
        let whose = query.principal.as_ref().or(query.session.as_ref());
        (whose.is_none() && query.since.or(query.until).is_none()).then_some(Self {
            capability_id: &query.capability,
            tool_name: &query.tool,
            tool_server: &query.server,
            decision: &query.decision,
            parent_request_id: &query.parent,
            request_id: &query.request,
            operation_kind: &query.operation,
            terminal_state: &query.state,
            limit: query.limit.get(),
        })
    }
}

#[derive(Deserialize)]
struct List {
    receipts: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Row {
    Numbered { receipt: Receipt },
    Bare(Receipt),
}

/// What the table shows of either kind.
#[derive(Deserialize)]
struct Receipt {
    timestamp: UnixSeconds,
    #[serde(alias = "operation_kind")]
    tool_name: String,
    #[serde(alias = "terminal_state")]
    decision: Option<Ending>,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Ending {
    #[serde(alias = "state")]
    verdict: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Metadata {
    principal: Option<Principal>,
    session_id: Option<String>,
}

pub async fn run(admin: &Admin, args: ReceiptsArgs) -> Result<(), Failure> {
    if let Some(ReceiptsCommand::Export { after, filters }) = args.command {
        return export::run(admin, filters, after).await;
    }
    let kind = args.filters.kind();
    let mut query = args.filters.into_query(admin).await?;
    query.limit = u64::from(args.limit).into();
    let headings = match kind {
        Kind::Tool => ["TIME", "SESSION", "PRINCIPAL", "TOOL", "DECISION", "REASON"],
        Kind::Child => [
            "TIME",
            "SESSION",
            "PRINCIPAL",
            "OPERATION",
            "STATE",
            "REASON",
        ],
    };
    let list = admin.show(&newest(admin, kind, &query).await?, |list: &List| {
        table(headings, list.receipts.iter().map(|row| cells(admin, row)))
    })?;
    advise_if_full(
        list.receipts.len(),
        args.limit,
        "`chio admin receipts export` has them all",
    );
    Ok(())
}

/// From one of the fourteen pairs where that will do, as every implementation has them.
async fn newest(admin: &Admin, kind: Kind, query: &PageQuery) -> Result<Body, Failure> {
    if let Some(query) = ListQuery::of(query) {
        match admin
            .client
            .send(get(&["receipts", route(kind)]).query(&query))
            .await
        {
            Err(Failure::NoRoute(_)) => {}
            answer => return answer,
        }
    }
    page(admin, kind, query).await
}

pub async fn page(admin: &Admin, kind: Kind, query: &PageQuery) -> Result<Body, Failure> {
    let path = ["ext", "receipts", route(kind)];
    admin.client.send(get(&path).query(query)).await
}

fn route(kind: Kind) -> &'static str {
    match kind {
        Kind::Tool => "tools",
        Kind::Child => "children",
    }
}

fn cells(admin: &Admin, row: &Row) -> [String; 6] {
    let (Row::Numbered { receipt } | Row::Bare(receipt)) = row;
    let (metadata, ending) = (receipt.metadata.as_ref(), receipt.decision.as_ref());
    let session = metadata.and_then(|metadata| metadata.session_id.as_deref());
    [
        readable(receipt.timestamp),
        or_dash(session.map(|id| admin.session_label(id))),
        or_dash(metadata.and_then(|metadata| metadata.principal.as_ref())),
        receipt.tool_name.clone(),
        or_dash(ending.map(|ending| &ending.verdict)),
        or_dash(ending.and_then(|ending| ending.reason.as_ref())),
    ]
}
