//! A child's question to the client: sampling, elicitation or roots. However it travels, it meets
//! the same rules and leaves a child receipt.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Gateway;
use super::error::Refusal;
use super::exchange::Exchange;
use super::from_child::Reader;
use super::record::{self, Record};
use crate::auth::Credential;
use crate::jsonrpc::{
    self, ELICITATION_REQUIRED, INTERNAL_ERROR, Json, Line, Object, Outcome, REFUSED,
    describe_error, json, refuse_repeated_keys,
};
use crate::policy::{Policy, Verdict};
use crate::receipt::{ChildOutcome, OperationKind};
use crate::session::{ParentCall, Resolution, Session};
use crate::types::ids::RelayId;
use crate::types::offload::offload;
use crate::types::protocol::Era;
use crate::types::quota::Claim;
use crate::upstream::Server;
use crate::upstream::child::Child;

const ID_PREFIX: &str = "edge-client-";
/// Children ask for roots as soon as the handshake ends, just before clients open their stream.
const STREAM_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Question {
    /// The child's name for it: the id of a request, or a key of `inputRequests`.
    pub key: Json,
    pub kind: OperationKind,
    pub params: Option<Json>,
}

const KINDS: [(OperationKind, &str, &str); 3] = [
    (
        OperationKind::CreateMessage,
        "sampling/createMessage",
        "sampling",
    ),
    (
        OperationKind::CreateElicitation,
        "elicitation/create",
        "elicitation",
    ),
    (OperationKind::ListRoots, "roots/list", "roots"),
];

impl Question {
    pub fn new(key: Json, method: &str, params: Option<Json>) -> Option<Self> {
        let (kind, ..) = KINDS.into_iter().find(|(_, name, _)| *name == method)?;
        Some(Self { key, kind, params })
    }

    /// Its method, and the capability that the client must have declared.
    pub fn names(&self) -> (&'static str, &'static str) {
        let found = KINDS.into_iter().find(|(kind, ..)| *kind == self.kind);
        found.map_or(("", ""), |(_, method, capability)| (method, capability))
    }
}

pub(super) enum Ending {
    Resolved(Resolution),
    Refused(String),
    Unanswered(&'static str),
}

/// The circumstances of a question.
#[derive(Clone)]
pub(super) struct Asker {
    pub gateway: Arc<Gateway>,
    pub server: Arc<Server>,
    pub session: Arc<Session>,
    pub caller: Credential,
    pub policy: Arc<Policy>,
    pub parent: Option<ParentCall>,
}

fn forbidding_rule(
    gateway: &Gateway,
    server: &Server,
    policy: &Policy,
    kind: OperationKind,
) -> Option<&'static str> {
    let kernel = policy.kernel();
    match kind {
        OperationKind::CreateMessage if !kernel.allow_sampling => {
            Some("sampling is disabled by policy")
        }
        OperationKind::CreateElicitation if !kernel.allow_elicitation => {
            Some("elicitation is disabled by policy")
        }
        OperationKind::ListRoots if !gateway.offers_roots(server) => {
            Some("roots/list was not negotiated with the client")
        }
        _ => None,
    }
}

fn declared_in_handshake(session: &Session) -> Object {
    let initialize =
        Object::from_json(&session.initialize).filter(|_| session.era() == Era::Handshake);
    initialize
        .and_then(|it| it.object("capabilities"))
        .unwrap_or_default()
}

pub(super) fn declared(exchange: &Exchange) -> Object {
    match exchange.session.era() {
        Era::Handshake => declared_in_handshake(&exchange.session),
        Era::Sessionless => exchange
            .request
            .client
            .capabilities
            .clone()
            .unwrap_or_default(),
    }
}

/// What the client declared, less what the policy forbids or the edge does not govern.
pub(super) fn usable_capabilities(exchange: &Exchange) -> Object {
    let Exchange {
        gateway,
        server,
        policy,
        ..
    } = exchange;
    let mut capabilities = declared(exchange);
    capabilities.take("tasks");
    capabilities.take("extensions");
    for (kind, _, name) in KINDS {
        if forbidding_rule(gateway, server, policy, kind).is_some() {
            capabilities.take(name);
        }
    }
    if let Some(mut sampling) = capabilities.object("sampling")
        && !policy.kernel().allow_sampling_tool_use
    {
        sampling.take("tools");
        capabilities.set("sampling", sampling.to_json());
    }
    capabilities
}

pub(super) fn can_be_asked(exchange: &Exchange) -> bool {
    let usable = usable_capabilities(exchange);
    KINDS.iter().any(|(.., name)| usable.has(name))
}

impl Asker {
    pub fn of(exchange: &Exchange, record: &Record) -> Self {
        Self {
            gateway: exchange.gateway.clone(),
            server: exchange.server.clone(),
            session: exchange.session.clone(),
            caller: exchange.caller.clone(),
            // The call may have run long enough for a reload.
            policy: (exchange.server.policy_for(&exchange.caller))
                .unwrap_or_else(|| exchange.policy.clone()),
            parent: record.as_parent(exchange),
        }
    }

    /// A refusal has its child receipt when this returns.
    pub async fn screen(&self, question: &Question, declared: &Object) -> Result<(), Refusal> {
        let (method, capability) = question.names();
        let offers_tools = || {
            let params = question.params.as_deref().map(Object::from_json);
            params.is_some_and(|it| {
                it.is_none_or(|mut it| {
                    it.refuse_ambiguous(&["tools", "toolChoice"]).is_err()
                        || [it.take("tools"), it.take("toolChoice")]
                            .iter()
                            .flatten()
                            .any(|it| it.get() != "null")
                })
            })
        };
        let rule = forbidding_rule(&self.gateway, &self.server, &self.policy, question.kind);
        let refusal = match (rule, question.kind) {
            (Some(rule), _) => Refusal::Denied(rule.to_owned()),
            _ if !declared.has(capability) && self.session.era() == Era::Sessionless => {
                Refusal::MissingCapability(capability)
            }
            (_, kind) if !declared.has(capability) => {
                let what = if kind == OperationKind::ListRoots {
                    method
                } else {
                    capability
                };
                Refusal::Denied(format!("{what} was not negotiated with the client"))
            }
            (_, OperationKind::CreateMessage)
                if !self.policy.kernel().allow_sampling_tool_use && offers_tools() =>
            {
                Refusal::Denied("sampling tool use is disabled by policy".to_owned())
            }
            _ => return Ok(()),
        };
        self.conclude(question.kind, Ending::Refused(refusal.to_string()))
            .await;
        Err(refusal)
    }

    /// Sends the question to a client of the handshake era at once, so that it keeps its place
    /// among the child's other messages. The future waits for the answer.
    pub fn put_on_stream(&self, question: &Question) -> impl Future<Output = Ending> + use<> {
        let (id, session) = (RelayId::fresh(), self.session.clone());
        let resolution = session.questions.lock().ask(id, question.key.clone());
        let posed = resolution.map(|resolution| {
            let line = Line::request(
                &client_id(id),
                question.names().0,
                question.params.as_deref(),
            );
            (
                resolution,
                session.streams.lock().send_with_calls(line).err(),
            )
        });
        let open = OpenQuestion { session, id };
        let patience = self.gateway.settings.call_timeout;
        async move {
            match posed {
                Ok((resolution, unsent)) => open.await_answer(resolution, unsent, patience).await,
                Err(error) => Ending::Refused(error.to_string()),
            }
        }
    }

    /// Writes the receipt, and returns what the child is told, if anything.
    pub async fn conclude(&self, kind: OperationKind, ending: Ending) -> Option<Outcome> {
        let ending = self.guarded(kind, ending).await;
        let client_error;
        let outcome = match &ending {
            Ending::Resolved(Resolution::Answered(Outcome::Result(result), _)) => {
                ChildOutcome::Result(result)
            }
            Ending::Resolved(Resolution::Answered(Outcome::Error(error), _)) => {
                client_error = format!("the client returned an error {}", describe_error(error));
                ChildOutcome::Error(&client_error)
            }
            Ending::Resolved(Resolution::Withdrawn) => {
                ChildOutcome::Cancelled("cancelled by the MCP server")
            }
            Ending::Refused(reason) => ChildOutcome::Error(reason),
            Ending::Unanswered(reason) => ChildOutcome::Incomplete(reason),
        };
        if let Err(error) = record::question(self, kind, outcome).await {
            tracing::error!(error = ?error.to_string(), "a child's request has no receipt");
            let message = format!("internal error: the answer is withheld: {error}");
            return Some(Outcome::error(INTERNAL_ERROR, &message));
        }
        match ending {
            Ending::Resolved(Resolution::Answered(outcome, _)) => Some(outcome),
            Ending::Resolved(Resolution::Withdrawn) => None,
            Ending::Refused(reason) => Some(Outcome::error(REFUSED, &reason)),
            Ending::Unanswered(reason) => Some(Outcome::error(INTERNAL_ERROR, reason)),
        }
    }

    /// What a user types into a form reaches the tool as its arguments do, so the guards read it.
    async fn guarded(&self, kind: OperationKind, ending: Ending) -> Ending {
        let Ending::Resolved(Resolution::Answered(Outcome::Result(answer), memory)) = ending else {
            return ending;
        };
        let (policy, tool) = (
            self.policy.clone(),
            self.parent.clone().map(|call| call.tool),
        );
        offload(answer.get().len(), move || {
            match guard_answer(&policy, tool, kind, &answer) {
                Ok(()) => Ending::Resolved(Resolution::Answered(Outcome::Result(answer), memory)),
                Err(reason) => Ending::Refused(reason),
            }
        })
        .await
    }
}

fn guard_answer(
    policy: &Policy,
    tool: Option<String>,
    kind: OperationKind,
    answer: &RawValue,
) -> Result<(), String> {
    let refused =
        |cause: &dyn std::fmt::Display| format!("the client's answer is refused: {cause}");
    refuse_repeated_keys(answer).map_err(|error| refused(&error))?;
    let fields = Object::from_json(answer).ok_or_else(|| refused(&"it is no object"))?;
    fields
        .refuse_ambiguous(&["content", "roots"])
        .map_err(|error| refused(&error))?;
    let verdict = match (kind, fields.get("content"), tool) {
        (OperationKind::CreateElicitation, Some(content), Some(tool)) => {
            match policy.judge(&tool, content) {
                Verdict::Deny(denial) => Err(denial),
                Verdict::Allow | Verdict::NeedsConfirmation(_) => policy.check_secrets(content),
            }
        }
        (OperationKind::CreateElicitation, Some(content), None) => policy.check_secrets(content),
        (OperationKind::ListRoots, ..) => {
            let roots = fields
                .get("roots")
                .and_then(|it| serde_json::from_str::<Vec<&RawValue>>(it.get()).ok());
            let roots = roots.into_iter().flatten().filter_map(Object::from_json);
            roots
                .filter_map(|root| root.text("uri"))
                .try_for_each(|uri| policy.check_resource(&uri))
        }
        _ => Ok(()),
    };
    verdict.map_err(|denial| denial.reason)
}

/// Withdrawn when dropped, so that a late answer vanishes.
struct OpenQuestion {
    session: Arc<Session>,
    id: RelayId,
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.session
            .questions
            .lock()
            .resolve(self.id, Resolution::Withdrawn);
    }
}

impl OpenQuestion {
    async fn await_answer(
        self,
        resolution: oneshot::Receiver<Resolution>,
        unsent: Option<Line>,
        patience: Duration,
    ) -> Ending {
        if let Some(line) = unsent
            && timeout(STREAM_PATIENCE, self.send_once_a_stream_opens(line))
                .await
                .is_err()
        {
            return Ending::Unanswered("the client has no open stream to be asked on");
        }
        match timeout(patience, resolution).await {
            Ok(Ok(resolution)) => Ending::Resolved(resolution),
            Ok(Err(_)) => Ending::Unanswered("the session can no longer answer"),
            Err(_) => Ending::Unanswered("the client did not answer in time (--call-timeout)"),
        }
    }

    async fn send_once_a_stream_opens(&self, mut line: Line) {
        let opened = self.session.streams.lock().opened.clone();
        loop {
            let next = opened.notified();
            let Err(unsent) = self.session.streams.lock().send_with_calls(line) else {
                return;
            };
            line = unsent;
            next.await;
        }
    }
}

/// The question that a client's response is for.
pub(super) fn id_of(id: &RawValue) -> Option<RelayId> {
    let id: String = serde_json::from_str(id.get()).ok()?;
    serde_json::from_str(id.strip_prefix(ID_PREFIX)?).ok()
}

fn client_id(id: RelayId) -> Json {
    json(&format!("{ID_PREFIX}{}", id.0))
}

/// A request of the child's that passes the rules. Any other is answered here.
async fn screened(
    asker: &Asker,
    declared: &Object,
    child: &Child,
    request: jsonrpc::Request,
) -> Option<Question> {
    let id = request.id.clone();
    let refusal = match Question::new(request.id, &request.method, request.params) {
        None => Outcome::method_not_found(),
        Some(question) => match asker.screen(&question, declared).await {
            Ok(()) => return Some(question),
            Err(refusal) => Outcome::error(REFUSED, &refusal.to_string()),
        },
    };
    child.respond(&id, &refusal);
    None
}

/// For a request that came during a sessionless client's turn.
pub(super) async fn screen_request(
    exchange: &Exchange,
    record: &Record,
    child: &Child,
    request: jsonrpc::Request,
) -> Option<Question> {
    screened(
        &Asker::of(exchange, record),
        &declared(exchange),
        child,
        request,
    )
    .await
}

/// An error can ask the user to open a URL, which is an elicitation like any other.
pub(super) async fn screen_error(
    exchange: &Exchange,
    record: &Record,
    error: &RawValue,
) -> Result<(), Refusal> {
    let fields = Object::from_json(error).unwrap_or_default();
    fields.refuse_ambiguous(&["code", "data"])?;
    let elicits = jsonrpc::error_code(error) == Some(ELICITATION_REQUIRED)
        || fields
            .object("data")
            .is_some_and(|mut data| data.take("elicitations").is_some());
    let (asker, kind) = (
        Asker::of(exchange, record),
        OperationKind::CreateElicitation,
    );
    match forbidding_rule(&asker.gateway, &asker.server, &asker.policy, kind).filter(|_| elicits) {
        None => Ok(()),
        Some(rule) => {
            asker.conclude(kind, Ending::Refused(rule.to_owned())).await;
            Err(Refusal::Denied(rule.to_owned()))
        }
    }
}

/// Relays a request of the child's, and in time the answer. A refusal is awaited here, which
/// slows down a child that keeps asking.
pub(super) async fn ask(
    reader: &Reader,
    session: Arc<Session>,
    request: jsonrpc::Request,
    memory: Claim,
) {
    let Reader {
        gateway,
        server,
        child,
        ..
    } = reader;
    let caller = session.caller.lock().clone();
    let Some((policy, caller)) = caller.and_then(|it| Some((server.policy_for(&it)?, it))) else {
        return child.respond(
            &request.id,
            &Outcome::error(REFUSED, "the caller has no access"),
        );
    };
    let parent = session.streams.lock().newest_call();
    let declared = declared_in_handshake(&session);
    let asker = Asker {
        gateway: gateway.clone(),
        server: server.clone(),
        session,
        caller,
        policy,
        parent,
    };
    let Some(question) = screened(&asker, &declared, child, request).await else {
        return;
    };
    let (answer, child) = (asker.put_on_stream(&question), child.clone());
    let Question { key, kind, .. } = question;
    gateway.tasks.spawn(async move {
        let ending = answer.await;
        drop(memory);
        if let Some(outcome) = asker.conclude(kind, ending).await {
            child.respond(&key, &outcome);
        }
    });
}

/// Passes on the child's `notifications/cancelled`, under the id that the client knows.
pub(super) fn withdraw(session: &Session, mut params: Object) {
    let mut questions = session.questions.lock();
    let Some(id) = params
        .get("requestId")
        .and_then(|id| questions.asked_as(id))
    else {
        return;
    };
    questions.resolve(id, Resolution::Withdrawn);
    drop(questions);
    params.set("requestId", client_id(id));
    let notice = Line::notification("notifications/cancelled", Some(&params.to_json()));
    drop(session.streams.lock().send_with_calls(notice));
}
