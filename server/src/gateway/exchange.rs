//! One request on its way to the child and back: the turn, ids, progress, and what ends the wait.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::error::Refusal;
use super::question::{self, Question};
use super::record::Record;
use super::request::{Method, Request, Target};
use super::{Gateway, hosting, translate};
use crate::auth::Credential;
use crate::jsonrpc::{self, Json, Line, Object, Outcome, json};
use crate::policy::{Policy, names_a_write};
use crate::session::{Dispatch, Event, Session};
use crate::types::ids::RelayId;
use crate::types::offload::offload;
use crate::types::protocol::Era;
use crate::types::quota::Claim;
use crate::upstream::child::{Child, Reply};
use crate::upstream::{Host, Server, Sharing, Turn};

/// A child need not answer a cancelled request, so it is given this long to drop it before the
/// next turn.
const WIND_DOWN: Duration = Duration::from_secs(3);
/// How long a call may go on after its session was shut down or deleted.
const ENDED_GRACE: Duration = Duration::from_secs(10);
const MAX_QUEUED_QUESTIONS: usize = 8;

pub(super) struct Exchange {
    pub gateway: Arc<Gateway>,
    pub server: Arc<Server>,
    pub session: Arc<Session>,
    pub host: Arc<Host>,
    pub caller: Credential,
    /// The one that last judged the request.
    pub policy: Arc<Policy>,
    pub request: Arc<Request>,
    pub id: RelayId,
    pub cancelled: oneshot::Receiver<String>,
    /// Its place under `--max-calls-in-flight`.
    pub slot: Option<Claim>,
    pub memory: Vec<Claim>,
}

/// The right to send to a child.
pub(super) struct Link {
    pub child: Arc<Child>,
    turn: Option<Arc<Turn>>,
    /// The child's requests, during a sessionless client's turn.
    questions: Option<mpsc::Receiver<jsonrpc::Request>>,
}

/// A request that the child has. Dropping it before the answer cancels it there.
pub(super) struct InFlight {
    pub link: Link,
    reply: Option<Reply>,
    /// A question that the client passed over, and is asked again.
    pub unanswered: Option<Question>,
    reason: String,
}

pub(super) enum Reached {
    Answer(Outcome),
    Question(Question),
}

impl Exchange {
    /// The running child and a turn on it, and whether that took a wait.
    pub(crate) async fn acquire(&mut self, method: Method) -> Result<(Link, bool), Refusal> {
        if let Some(link) = self
            .host
            .running()
            .and_then(|child| self.link(child, method).now_or_never())
            && !self.needs_tool_list(&link.child)
        {
            return Ok((link, false));
        }
        let (_, placeholder) = oneshot::channel();
        let mut cancelled = std::mem::replace(&mut self.cancelled, placeholder);
        let link = tokio::select! {
            biased;
            reason = cancellation(&mut cancelled) => Err(Refusal::Cancelled(reason)),
            () = self.session.ended.cancelled() => Err(Refusal::SessionEnded),
            link = Box::pin(self.wait_for_link(method)) => link,
        };
        self.cancelled = cancelled;
        Ok((link?, true))
    }

    async fn wait_for_link(&self, method: Method) -> Result<Link, Refusal> {
        let child = || hosting::child(&self.gateway, &self.server, &self.host, Some(&self.session));
        let mut link = self.link(child().await?, method).await;
        // It may have been replaced during the wait for the turn.
        link.child = child().await?;
        if self.needs_tool_list(&link.child) {
            link.child.learn_tools().await;
        }
        Ok(link)
    }

    fn needs_tool_list(&self, child: &Child) -> bool {
        self.session.era() == Era::Sessionless
            && self.request.method == Some(Method::CallTool)
            && child.mirrored_arguments().is_none()
    }

    async fn link(&self, child: Arc<Child>, method: Method) -> Link {
        let (sharing, questions) = self.sharing(&child, method);
        let turn = match sharing {
            Some(sharing) => Some(self.host.turns.take(sharing).await),
            None => None,
        };
        Link {
            child,
            turn,
            questions,
        }
    }

    /// `None` where no turn is needed, as it is always plain whom the child's requests are for.
    fn sharing(
        &self,
        child: &Child,
        method: Method,
    ) -> (Option<Sharing>, Option<mpsc::Receiver<jsonrpc::Request>>) {
        let (is_shared, kernel) = (self.server.is_shared(), self.policy.kernel());
        let may_ask = kernel.allow_sampling || kernel.allow_elicitation;
        let sharing = match (child.era(), self.session.era()) {
            _ if is_shared && !may_ask => Some(match &self.request.target {
                Target::Tool(tool) if names_a_write(tool) => Sharing::Writing,
                _ => Sharing::Overlapping,
            }),
            (Era::Sessionless, _) => None,
            (_, Era::Handshake) if !is_shared => None,
            (_, Era::Handshake) => {
                let urgent = self.session.questions.lock().is_waiting();
                Some(Sharing::WithinSession {
                    session: self.session.id().clone(),
                    urgent,
                })
            }
            (_, Era::Sessionless) if method.may_ask() && question::can_be_asked(self) => {
                let (sender, questions) = mpsc::channel(MAX_QUEUED_QUESTIONS);
                return (Some(Sharing::Alone(sender)), Some(questions));
            }
            (_, Era::Sessionless) if !method.may_ask() && !is_shared => None,
            _ => Some(Sharing::Overlapping),
        };
        (sharing, None)
    }

    /// A sessionless client repeats some arguments in headers, on which a proxy may have acted.
    pub(crate) async fn check_mirrored(&self, child: &Child) -> Result<(), Refusal> {
        let (Target::Tool(tool), Era::Sessionless) = (&self.request.target, self.session.era())
        else {
            return Ok(());
        };
        let Some(known) = child
            .mirrored_arguments()
            .filter(|it| it.contains_key(tool))
        else {
            return Ok(());
        };
        let (request, tool) = (self.request.clone(), tool.clone());
        let differing = offload(request.bytes, move || {
            let header = |name| request.mirrored.get(name).map(String::as_str);
            let mut all = known.get(&tool)?.iter();
            let differing = all.find(|it| !it.agrees(&request.arguments(), header(&it.header)))?;
            Some(differing.header.clone())
        });
        differing
            .await
            .map_or(Ok(()), |name| Err(Refusal::HeaderMismatch(name)))
    }

    /// Sends the request under an id of the edge's, which is its progress token too, since
    /// clients choose both so that they collide.
    pub(crate) async fn dispatch(
        &mut self,
        link: Link,
        record: &Record,
        state: Option<Json>,
        responses: Option<Json>,
    ) -> Result<InFlight, Refusal> {
        let id = RelayId::fresh();
        let mut meta = self.request.meta.clone();
        if self.request.progress_token.is_some() {
            meta.set("progressToken", json(&id));
        }
        if link.child.era() == Era::Sessionless {
            translate::describe_client(self, &mut meta);
        }
        let request = self.request.clone();
        let bytes = request.bytes
            + [&state, &responses]
                .into_iter()
                .flatten()
                .map(|it| it.get().len())
                .sum::<usize>();
        let line = offload(bytes, move || {
            let meta = (!meta.is_empty()).then(|| meta.to_json());
            let none = meta.is_some().then(Object::default);
            let params = request.params.as_ref().or(none.as_ref()).map(|params| {
                params.to_json_with(&[
                    ("arguments", request.arguments.as_deref()),
                    ("_meta", meta.as_deref()),
                    ("requestState", state.as_deref()),
                    ("inputResponses", responses.as_deref()),
                ])
            });
            Line::request(&json(&id), &request.method_name, params.as_deref())
        });
        let line = line.await;
        self.route_messages(id, record);
        // Some clients never send `notifications/initialized`.
        link.child.finish_handshake();
        let reply = link
            .child
            .request_line(id, Some(self.session.id().clone()), line)?;
        let reason = "the request was given up".to_owned();
        Ok(InFlight {
            link,
            reply: Some(reply),
            unanswered: None,
            reason,
        })
    }

    /// Has what the child says of the request that it knows as `child_id` come to this client.
    pub(crate) fn route_messages(&self, child_id: RelayId, record: &Record) {
        let dispatch = Dispatch {
            child_id: Some(child_id),
            call: record.as_parent(self),
            progress_token: self.request.progress_token.clone(),
            log_level: self.request.log_level(),
        };
        self.session.streams.lock().dispatched(self.id, dispatch);
    }

    pub(crate) async fn await_child(
        &mut self,
        call: &mut InFlight,
        record: &mut Record,
    ) -> Result<Reached, Refusal> {
        let started = Instant::now();
        let reached = self.next_from_child(call, record).await;
        record.in_child += started.elapsed();
        match &reached {
            Err(Refusal::Cancelled(reason)) => call.reason.clone_from(reason),
            Err(Refusal::TimedOut(_)) => call.reason = "timed out".to_owned(),
            _ => {}
        }
        reached
    }

    async fn next_from_child(
        &mut self,
        call: &mut InFlight,
        record: &Record,
    ) -> Result<Reached, Refusal> {
        let patience = self.gateway.settings.call_timeout;
        let deadline = Instant::now() + patience;
        loop {
            if let Some(question) = call.unanswered.take() {
                return Ok(Reached::Question(question));
            }
            let reply = call.reply.as_mut().ok_or(Refusal::SessionEnded)?;
            let asked = async { call.link.questions.as_mut()?.recv().await };
            let request = tokio::select! {
                biased;
                answer = reply.wait() => {
                    call.reply = None;
                    let (outcome, memory) = answer?;
                    self.memory.push(memory);
                    return Ok(Reached::Answer(outcome));
                }
                reason = cancellation(&mut self.cancelled) => return Err(Refusal::Cancelled(reason)),
                () = end_of_grace(&self.session) => return Err(Refusal::SessionEnded),
                () = tokio::time::sleep_until(deadline) => return Err(Refusal::TimedOut(patience.as_secs())),
                Some(request) = asked => request,
            };
            let screened = question::screen_request(self, record, &call.link.child, request);
            call.unanswered = Box::pin(screened).await;
        }
    }

    /// Answers the client.
    pub(crate) async fn finish(&mut self, outcome: Outcome) {
        let request = self.request.clone();
        let written = offload(outcome.json().get().len(), move || {
            (Line::response(&request.id, &outcome), outcome.error_code())
        });
        let (line, error_code) = written.await;
        self.slot = None;
        self.gateway.ledger.apply(&self.session, Event::Activity);
        self.session
            .streams
            .lock()
            .finish(self.id, line, error_code);
    }
}

/// The client's reason, once it cancels.
pub(super) async fn cancellation(cancelled: &mut oneshot::Receiver<String>) -> String {
    if !cancelled.is_terminated()
        && let Ok(reason) = cancelled.await
    {
        return reason;
    }
    std::future::pending().await
}

async fn end_of_grace(session: &Session) {
    session.ended.cancelled().await;
    sleep(ENDED_GRACE).await;
}

impl InFlight {
    pub(crate) fn child_id(&self) -> Option<RelayId> {
        self.reply.as_ref().map(|reply| reply.id)
    }

    /// For the next round, which must reach the same process.
    pub(crate) fn into_link(mut self) -> Link {
        Link {
            child: self.link.child.clone(),
            turn: self.link.turn.take(),
            questions: None,
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let Some(mut reply) = self.reply.take() else {
            return;
        };
        self.link.child.cancel(reply.id, &self.reason);
        if let Some(turn) = self.link.turn.take() {
            tokio::spawn(async move {
                drop(timeout(WIND_DOWN, reply.wait()).await);
                drop((reply, turn));
            });
        }
    }
}
