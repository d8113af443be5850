//! The calls and reads that an export records. Signatures are left to `chio receipts verify`.

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::file::{ExportError, ExportFile};
use super::leftovers::Leftovers;
use super::parallel::for_each_line;
use chio_policy::{Replaced, is_about_own_files};
use chio_servers::NoAccess;
use chio_types::api::approvals::DENIED;
use chio_types::caller::CallerFacts;
use chio_types::clock::UnixSeconds;
use chio_types::ids::SessionId;
use chio_types::jsonrpc::{Object, shortened};
use chio_types::scope::{Operation, Target};
use chio_types::text::printable;

/// What the policy of the time made of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It passed, even if the server then failed.
    Allowed,
    /// It passed, but may have been waiting for an approval.
    Cancelled,
    Approved,
    /// It needed confirmation, and got none.
    Unconfirmed,
    Denied,
    /// It was over a velocity limit or `max_invocations`.
    OverLimit,
    /// No access rule of a servers file gave its caller a policy.
    NoAccess,
    /// A revocation, a block, a lost server or the like denied it.
    NotThePolicys,
}

impl Outcome {
    pub fn has_passed(self) -> bool {
        matches!(self, Self::Allowed | Self::Cancelled | Self::Approved)
    }
}

pub struct Call {
    pub line: u64,
    pub id: String,
    pub server: String,
    /// The tool, or the method of a read.
    pub name: String,
    /// `None` if the receipt replaced the name or the URI.
    pub target: Option<Target>,
    /// As the receipt shows them. For a read they hold its URI or its prompt's name.
    pub parameters: Box<RawValue>,
    prompt_arguments: Option<Box<RawValue>>,
    pub replaced: Option<Replaced>,
    pub numbers_rounded: bool,
    pub caller: CallerFacts,
    /// False for an older receipt, which has no more of its caller than the principal.
    pub has_caller: bool,
    pub tenant: Option<String>,
    pub session: Option<SessionId>,
    pub started_at: Option<UnixSeconds>,
    pub policy_hash: String,
    pub outcome: Outcome,
    pub guard: String,
    pub reason: String,
}

#[derive(Deserialize)]
struct Receipt {
    id: String,
    receipt_kind: Option<String>,
    checkpoint: Option<IgnoredAny>,
    operation_kind: Option<IgnoredAny>,
    operator: Option<IgnoredAny>,
    tool_server: Option<String>,
    tool_name: Option<String>,
    action: Option<Action>,
    decision: Option<Decision>,
    metadata: Option<Metadata>,
    policy_hash: Option<String>,
    tenant_id: Option<String>,
}

#[derive(Deserialize)]
struct Action {
    parameters: Box<RawValue>,
}

#[derive(Deserialize)]
struct Decision {
    verdict: Verdict,
    #[serde(default)]
    guard: String,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allow,
    Deny,
    Cancelled,
    Incomplete,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    approval: Option<IgnoredAny>,
    caller: Option<CallerFacts>,
    numbers_rounded: bool,
    parameters_omitted: Option<IgnoredAny>,
    parameters_replaced: Vec<Replacement>,
    principal: String,
    session_id: Option<SessionId>,
    started_at: Option<UnixSeconds>,
}

#[derive(Deserialize)]
struct Replacement {
    cause: String,
    host: Option<String>,
}

#[derive(Default, Deserialize)]
struct ReadParameters {
    #[serde(alias = "uri")]
    name: String,
    arguments: Option<Box<RawValue>>,
}

impl Decision {
    fn outcome(&self, has_approval: bool) -> Outcome {
        let starts = |starts: &[&str]| starts.iter().any(|it| self.reason.starts_with(it));
        match (&self.verdict, self.guard.as_str()) {
            (Verdict::Deny, "kernel") if starts(&NOT_GRANTED) => {
                match self.reason.contains("granted it after this session began") {
                    true => Outcome::NotThePolicys,
                    false => Outcome::Denied,
                }
            }
            (Verdict::Deny, "kernel") if starts(&["invocation budget exhausted"]) => {
                Outcome::OverLimit
            }
            (Verdict::Deny, "kernel") if starts(&[&NoAccess::NoRule.to_string()]) => {
                Outcome::NoAccess
            }
            (Verdict::Deny, "kernel" | "tool-pin") => Outcome::NotThePolicys,
            (Verdict::Deny, "velocity" | "agent-velocity") => Outcome::OverLimit,
            (Verdict::Deny, _) if starts(&[DENIED, "the call needs approval"]) => {
                Outcome::Unconfirmed
            }
            (Verdict::Deny, _) if self.reason.contains(UNCONFIRMED) => Outcome::Unconfirmed,
            (Verdict::Deny, _) if is_about_own_files(&self.reason) => Outcome::NotThePolicys,
            (Verdict::Deny, _) => Outcome::Denied,
            _ if has_approval => Outcome::Approved,
            (Verdict::Cancelled, _) => Outcome::Cancelled,
            (Verdict::Allow | Verdict::Incomplete, _) => Outcome::Allowed,
        }
    }
}

/// How receipts have worded these denials. Stored ones keep their words, so the lists only grow.
const NOT_GRANTED: [&str; 3] = [
    "tool is not authorized by the active capability set",
    "Resource not found",
    "unknown prompt",
];
const UNCONFIRMED: &str = "no operator has confirmed the call";

impl Call {
    /// `None` for a checkpoint, or a receipt of another kind.
    fn read(line: u64, text: &str) -> Result<Option<Self>, ExportError> {
        let no_receipt = |cause: String| ExportError::NoReceipt(line, printable(&shortened(cause)));
        let receipt: Receipt = serde_json::from_str(text).map_err(|error| {
            let mut cells = text.split([',', ';', '\t']).map(|it| it.trim_matches('"'));
            match !text.starts_with(['{', '[']) && cells.any(|it| it == "principal") {
                true => ExportError::Csv(line),
                false => no_receipt(error.to_string().replace("at line 1 column", "at column")),
            }
        })?;
        if (receipt
            .checkpoint
            .or(receipt.operation_kind)
            .or(receipt.operator))
        .is_some()
        {
            return Ok(None);
        }
        let missing = |field: &str| no_receipt(format!("missing field `{field}`"));
        let name = receipt.tool_name.ok_or_else(|| missing("tool_name"))?;
        let server = receipt.tool_server.ok_or_else(|| missing("tool_server"))?;
        let parameters = receipt.action.ok_or_else(|| missing("action"))?.parameters;
        let decision = receipt.decision.ok_or_else(|| missing("decision"))?;
        let metadata = receipt.metadata.unwrap_or_default();

        let (mut target, mut prompt_arguments) = (Some(Target::Tool(name.clone())), None);
        if receipt.receipt_kind.as_deref() == Some("mediated_read") {
            let read: Option<ReadParameters> = serde_json::from_str(parameters.get()).ok();
            target = read.map(|read| match name.as_str() {
                "prompts/get" => {
                    let none = || Object::default().to_json();
                    prompt_arguments = Some(read.arguments.unwrap_or_else(none));
                    Target::Prompt(read.name)
                }
                _ => Target::Resource(read.name, Operation::Read),
            });
        }
        let listed = &metadata.parameters_replaced;
        let is_omitted = metadata.parameters_omitted.is_some();
        let may_be_nested = is_omitted || listed.iter().any(|it| it.cause != "secret");
        // A replaced key is not listed.
        let has_gaps = is_omitted || !listed.is_empty() || text.contains("\"hmac_sha256:");
        let arguments = prompt_arguments.as_deref().unwrap_or(&parameters);
        let mut replaced = has_gaps
            .then(|| Replaced::find(arguments, may_be_nested))
            .flatten();
        if let Some(replaced) = &mut replaced {
            replaced.hosts = listed.iter().filter_map(|it| it.host.clone()).collect();
        }
        Ok(Some(Self {
            line,
            id: receipt.id,
            server,
            target: target.filter(|_| !name.contains("[secret]")),
            name,
            replaced,
            parameters,
            prompt_arguments,
            numbers_rounded: metadata.numbers_rounded,
            has_caller: metadata.caller.is_some(),
            caller: CallerFacts {
                principal: metadata.principal,
                ..metadata.caller.unwrap_or_default()
            },
            tenant: receipt.tenant_id,
            session: metadata.session_id,
            started_at: metadata.started_at,
            policy_hash: receipt.policy_hash.unwrap_or_default(),
            outcome: decision.outcome(metadata.approval.is_some()),
            guard: decision.guard,
            reason: decision.reason,
        }))
    }

    /// What the guards read.
    pub fn arguments(&self) -> &RawValue {
        self.prompt_arguments.as_deref().unwrap_or(&self.parameters)
    }
}

/// Runs `prepare` on each call of `server`, or of all, on every core, and then `take` in the
/// order of the file. Returns how many lines were something else.
pub fn for_each_call<T: Send, E: From<ExportError>>(
    path: &Path,
    server: Option<&str>,
    prepare: impl Fn(&Call) -> T + Sync,
    mut take: impl FnMut(&Call, T) -> Result<(), E>,
) -> Result<u64, E> {
    let mut file = ExportFile::open(path)?;
    file.leftovers = Some(Leftovers::default());
    let read = |number, line: &str| {
        let call = Call::read(number, line)?;
        let call = call.filter(|it| server.is_none_or(|server| it.server == server));
        Ok::<_, ExportError>(call.map(|call| (prepare(&call), call)))
    };
    let mut others = 0;
    for_each_line(&mut file, read, |_, line| {
        match line? {
            Some((prepared, call)) => take(&call, prepared)?,
            None => others += 1,
        }
        Ok::<_, E>(())
    })?;
    match file.leftovers.and_then(|it| it.open_tear()) {
        Some(line) => Err(ExportError::NoReceipt(line, "the line is cut short".to_owned()).into()),
        None => Ok(others),
    }
}
