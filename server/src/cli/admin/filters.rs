//! The filters of `receipts` and `receipts export`, and the request that they become.

use clap::builder::NonEmptyStringValueParser;

use super::client::{Request, get};
use super::context::Admin;
use super::error::Failure;
use super::{moment, sessions};
use chio_receipt::Kind;
use chio_types::api::receipts::PageQuery;
use chio_types::clock::UnixSeconds;
use chio_types::ids::SessionId;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Filters {
    /// The receipts of the child's requests, in place of those of tool calls
    #[arg(long, groups = ["kind", "has_state"])]
    children: bool,
    /// The receipts of reads of resources and prompts
    #[arg(long, group = "kind")]
    reads: bool,
    /// The receipts of admin writes
    #[arg(long, groups = ["kind", "has_state"], conflicts_with_all = ["principal", "session"])]
    operators: bool,
    /// Only this operator's writes
    #[arg(long, value_name = "NAME", requires = "operators")]
    operator: Option<String>,
    /// Only those with this text, in any case, in their arguments, names, ids or reason
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<String>,
    /// Only this principal's, such as static-bearer:alice; a name such as alice finds all of that name
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    principal: Option<String>,
    /// Only this session's: the 12 characters that lists show, or fewer while the edge remembers it
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// From this time on: 2026-03-01T12:00:00Z, 2026-03-01, Unix seconds, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = moment::since)]
    since: Option<UnixSeconds>,
    /// Up to and including this time, or this whole day
    #[arg(long, value_name = "TIME", value_parser = moment::until)]
    until: Option<UnixSeconds>,
    /// Only calls under this capability
    #[arg(long, value_name = "ID", conflicts_with = "has_state")]
    capability: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME", conflicts_with = "has_state")]
    tool: Option<String>,
    /// Only calls to this server
    #[arg(long, value_name = "ID", conflicts_with = "has_state")]
    server: Option<String>,
    /// Only calls that ended so
    #[arg(long, conflicts_with = "has_state", value_parser = ["allow", "deny", "cancelled", "incomplete"])]
    decision: Option<String>,
    /// Only calls that a trial policy would have decided otherwise
    #[arg(long, conflicts_with = "has_state")]
    trial: bool,
    /// Only the child's requests during this call
    #[arg(long, value_name = "ID", requires = "children")]
    parent: Option<String>,
    /// Only this request of the child's
    #[arg(long, value_name = "ID", requires = "children")]
    request: Option<String>,
    /// Only the child's requests, or the admin writes, of this kind, such as create_message
    #[arg(long, requires = "has_state")]
    operation: Option<String>,
    /// Only the child's requests, or the admin writes, that ended so
    #[arg(long, requires = "has_state", value_parser = ["completed", "cancelled", "incomplete", "accepted", "done", "failed"])]
    state: Option<String>,
}

impl Filters {
    pub(crate) fn kind(&self) -> Kind {
        match (self.children, self.reads, self.operators) {
            (true, ..) => Kind::Child,
            (_, true, _) => Kind::Read,
            (.., true) => Kind::Operator,
            _ => Kind::Tool,
        }
    }

    /// Whether any flag is given beside those that choose the kind.
    pub(crate) fn leave_some_out(&self) -> bool {
        *self
            != Self {
                children: self.children,
                reads: self.reads,
                operators: self.operators,
                ..Self::default()
            }
    }

    pub(crate) async fn into_query(self, admin: &Admin) -> Result<PageQuery, Failure> {
        if self.until.is_some() && self.since > self.until {
            return Err(Failure::EmptyPeriod);
        }
        Ok(PageQuery {
            principal: self.principal.or(self.operator),
            search: self.search,
            trial: self.trial,
            session: match &self.session {
                Some(prefix) => Some(session_filter(admin, prefix).await?),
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

/// The whole id if the edge knows it, since that is indexed.
async fn session_filter(admin: &Admin, prefix: &str) -> Result<String, Failure> {
    match sessions::resolve(admin, prefix).await {
        Err(Failure::UnknownPrefix(_) | Failure::NoRoute(_))
            if prefix.len() >= SessionId::SHOWN_LENGTH =>
        {
            Ok(prefix.to_owned())
        }
        resolved => resolved,
    }
}

pub(crate) fn page(kind: Kind, query: &PageQuery) -> Request {
    get(&["ext", "receipts", kind.plural()]).query(query)
}
