//! A child's request to the client: sampling, elicitation or roots. Each leaves a child receipt.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::app::Edge;
use crate::jsonrpc::{
    INTERNAL_ERROR, Json, Line, Object, Outcome, REFUSED, Request, describe_error, json,
};
use crate::receipt::{ChildOutcome, ChildRequest, OperationKind};
use crate::session::{Resolution, Session};
use crate::types::ids::CallId;
use crate::upstream::child::{Child, RelayId};

const ID_PREFIX: &str = "edge-client-";
/// Children ask for roots as soon as the handshake ends, just before clients open their stream.
const STREAM_WAIT_STEPS: u32 = 20;
const STREAM_WAIT_STEP: Duration = Duration::from_millis(50);

/// The question that a client's response is for.
pub fn question_id(id: &RawValue) -> Option<RelayId> {
    let id: String = serde_json::from_str(id.get()).ok()?;
    serde_json::from_str(id.strip_prefix(ID_PREFIX)?).ok()
}

fn client_id(id: RelayId) -> Json {
    json(&format!("{ID_PREFIX}{}", json(&id)))
}

pub fn ask(edge: &Arc<Edge>, child: &Arc<Child>, session: &Arc<Session>, request: Request) {
    let kind = match request.method.as_str() {
        "sampling/createMessage" => OperationKind::CreateMessage,
        "elicitation/create" => OperationKind::CreateElicitation,
        "roots/list" => OperationKind::ListRoots,
        _ => return child.respond(&request.id, &Outcome::method_not_found()),
    };
    let id = RelayId::fresh();
    let posed = permit(edge, session, kind, &request)
        .map_err(str::to_owned)
        .and_then(|()| {
            let resolution = session.questions.lock().ask(id, request.id.clone());
            let resolution = resolution.map_err(|error| error.to_string())?;
            // Sent from here, so that it keeps its place among the child's other messages.
            let line = Line::request(&client_id(id), &request.method, request.params.as_deref());
            let unsent = (!session.streams.lock().send_with_calls(&line)).then_some(line);
            Ok((resolution, unsent))
        });
    let question = Question {
        edge: edge.clone(),
        session: session.clone(),
        parent: session
            .streams
            .lock()
            .newest_call()
            .unwrap_or_else(|| "".into()),
        kind,
        id,
    };
    let child = child.clone();
    edge.calls.spawn(async move {
        let ending = match posed {
            Ok((resolution, unsent)) => question.await_answer(resolution, unsent).await,
            Err(reason) => Ending::Refused(reason),
        };
        if let Some(outcome) = question.conclude(ending).await {
            child.respond(&request.id, &outcome);
        }
    });
}

/// Passes on the child's `notifications/cancelled`, under the id that the client knows.
pub fn withdraw(session: &Session, mut params: Object) {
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
    session.streams.lock().send_with_calls(&notice);
}

fn permit(
    edge: &Edge,
    session: &Session,
    kind: OperationKind,
    request: &Request,
) -> Result<(), &'static str> {
    let policy = edge.policy();
    let kernel = policy.kernel();
    let declared = |feature| {
        let initialize = Object::from_json(&session.terms.initialize).unwrap_or_default();
        initialize
            .object("capabilities")
            .is_some_and(|declared| declared.has(feature))
    };
    let offers_tools = || {
        let params = request.params.as_deref().and_then(Object::from_json);
        params.is_some_and(|params| params.has("tools") || params.has("toolChoice"))
    };
    Err(match kind {
        OperationKind::CreateMessage if !kernel.allow_sampling => "sampling is disabled by policy",
        OperationKind::CreateMessage if !declared("sampling") => {
            "sampling was not negotiated with the client"
        }
        OperationKind::CreateMessage if !kernel.allow_sampling_tool_use && offers_tools() => {
            "sampling tool use is disabled by policy"
        }
        OperationKind::CreateElicitation if !kernel.allow_elicitation => {
            "elicitation is disabled by policy"
        }
        OperationKind::CreateElicitation if !declared("elicitation") => {
            "elicitation was not negotiated with the client"
        }
        OperationKind::ListRoots if !(edge.config.allow_client_roots && declared("roots")) => {
            "roots/list was not negotiated with the client"
        }
        _ => return Ok(()),
    })
}

enum Ending {
    Resolved(Resolution),
    Refused(String),
    Unanswered(&'static str),
}

struct Question {
    edge: Arc<Edge>,
    session: Arc<Session>,
    /// Empty outside a tool call.
    parent: CallId,
    kind: OperationKind,
    id: RelayId,
}

impl Question {
    async fn await_answer(
        &self,
        resolution: oneshot::Receiver<Resolution>,
        unsent: Option<Line>,
    ) -> Ending {
        let ending = if let Some(line) = unsent
            && !self.send_once_a_stream_opens(&line).await
        {
            Ending::Unanswered("the client has no open stream to be asked on")
        } else {
            match timeout(self.edge.config.limits.call_timeout, resolution).await {
                Ok(Ok(resolution)) => Ending::Resolved(resolution),
                Ok(Err(_)) => Ending::Unanswered("the session can no longer answer"),
                Err(_) => Ending::Unanswered("the client did not answer in time (--call-timeout)"),
            }
        };
        self.session
            .questions
            .lock()
            .resolve(self.id, Resolution::Withdrawn);
        ending
    }

    async fn send_once_a_stream_opens(&self, line: &Line) -> bool {
        for _ in 0..STREAM_WAIT_STEPS {
            sleep(STREAM_WAIT_STEP).await;
            if self.session.streams.lock().send_with_calls(line) {
                return true;
            }
        }
        false
    }

    /// Writes the receipt, and returns what the child is told, if anything.
    async fn conclude(&self, ending: Ending) -> Option<Outcome> {
        let client_error;
        let outcome = match &ending {
            Ending::Resolved(Resolution::Answered(Outcome::Result(result))) => {
                ChildOutcome::Result(result)
            }
            Ending::Resolved(Resolution::Answered(Outcome::Error(error))) => {
                client_error = format!("the client returned an error {}", describe_error(error));
                ChildOutcome::Error(&client_error)
            }
            Ending::Resolved(Resolution::Withdrawn) => {
                ChildOutcome::Cancelled("cancelled by the MCP server")
            }
            Ending::Refused(reason) => ChildOutcome::Error(reason),
            Ending::Unanswered(reason) => ChildOutcome::Incomplete(reason),
        };
        let policy = self.edge.policy();
        let record = ChildRequest {
            parent: &self.parent,
            session: Some(&self.session.identity.id),
            is_secret: &self.edge.is_secret(),
            principal: self.session.identity.method.principal(),
            policy_hash: policy.hash(),
            kind: self.kind,
            outcome,
        };
        if let Err(error) = self.edge.audit.record_child(record).await {
            tracing::error!(error = ?error.to_string(), "a child's request has no receipt");
            let message = format!("internal error: the answer is withheld: {error}");
            return Some(Outcome::error(INTERNAL_ERROR, &message));
        }
        match ending {
            Ending::Resolved(Resolution::Answered(outcome)) => Some(outcome),
            Ending::Resolved(Resolution::Withdrawn) => None,
            Ending::Refused(reason) => Some(Outcome::error(REFUSED, &reason)),
            Ending::Unanswered(reason) => Some(Outcome::error(INTERNAL_ERROR, reason)),
        }
    }
}
