//! Taking in a client's messages: whose session it is, and whether there is room.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::caller::Caller;
use crate::error::Rejection;
use crate::gateway::Gateway;
use crate::inbound::Inbound;
use crate::reply::{self, EventStream};
use crate::server_requests::stream;
use crate::session::{Accepts, Delivery, Ending, Event, KnownSession, Session, State};
use crate::trace::CallTrace;
use crate::{call, combined};
use chio_types::ids::{RelayId, SessionId};
use chio_types::jsonrpc::{Notification, Response, shortened};
use chio_types::protocol::{Era, ProtocolVersion};
use chio_types::quota::Claim;
use chio_types::request::{Method, Request, client_name};

impl Gateway {
    /// The session in any state, if it is this caller's.
    pub fn find(&self, caller: &Caller, id: &SessionId) -> Result<KnownSession, Rejection> {
        let entry = self.ledger.find(id).filter(|entry| {
            let identity = entry.identity();
            identity.server == caller.route() && identity.protocol_version.era() == Era::Handshake
        });
        let entry = entry.ok_or(Rejection::UnknownSession)?;
        if entry.identity().origin != caller.origin {
            return Err(Rejection::OtherOrigin);
        }
        match caller
            .credential
            .method()
            .continues(&entry.identity().method)
        {
            true => Ok(entry),
            false => Err(Rejection::OtherCaller),
        }
    }

    /// As `find`, but ready or draining.
    pub fn find_live(&self, caller: &Caller, id: &SessionId) -> Result<Arc<Session>, Rejection> {
        match self.find(caller, id)? {
            KnownSession::Live(session) => Ok(session),
            ended => Err(Rejection::NotReady(ended.state())),
        }
    }

    /// Runs a request in a task of its own, and returns once the kind of its answer is decided.
    /// With no `session`, the caller is of the sessionless era. `memory` is what the request took.
    pub async fn submit(
        self: &Arc<Self>,
        caller: Caller,
        session: Option<Arc<Session>>,
        request: Request,
        accepts: Accepts,
        memory: Claim,
    ) -> Result<Delivery<EventStream>, Rejection> {
        if request.method == Some(Method::Listen) && accepts == Accepts::Json {
            return Err(Rejection::Invalid("a listen must accept an event stream"));
        }
        let trace = self.start_trace(session.as_deref(), &request);
        let admitted = async {
            let policy = caller.admit(&self.servers)?;
            let session = match &session {
                // A blocked principal's call is refused further on, as a result that its model can read.
                Some(session) if request.method == Some(Method::CallTool) => session.clone(),
                Some(session) => {
                    (caller.refuse_if_blocked(self).await).map(|()| session.clone())?
                }
                None => Box::pin(self.sessionless_session(&caller, &request)).await?,
            };
            Ok((policy, session))
        };
        let (policy, session) = match admitted.await {
            Ok(admitted) => admitted,
            Err(rejection) => {
                let recorded =
                    call::record_rejection(self, caller, session, request, trace, &rejection);
                Box::pin(recorded).await;
                return Err(rejection);
            }
        };
        let place = self.admit(&caller, &session).and_then(|()| {
            let place = self.calls.share(caller.credential.principal()).claim(1);
            place.map_err(Rejection::TooManyCalls)
        });
        let place = match place {
            Ok(place) => place,
            Err(rejection) => {
                call::trace_rejection(self, &caller, Some(&*session), &request, trace);
                return Err(rejection);
            }
        };
        let id = RelayId::fresh();
        let opened = session.streams.lock().open(id, request.id.clone(), accepts);
        let inbound = Inbound {
            id,
            request: Arc::new(request),
            caller: caller.credential.clone(),
            cancellation: opened.cancelled.shared(),
            place: Some(place),
            memory: vec![memory],
            trace,
        };
        match caller.server.clone().zip(policy) {
            Some((server, policy)) => {
                self.tasks
                    .spawn(call::serve(self.member(server, &session), policy, inbound))
            }
            None => self
                .tasks
                .spawn(combined::serve(self.clone(), session.clone(), inbound)),
        };
        reply::answer(self, caller, session, id, opened.answer).await
    }

    /// Only what has a receipt of its own has a trace.
    fn start_trace(&self, session: Option<&Session>, request: &Request) -> CallTrace {
        let version = session.map_or(ProtocolVersion::SESSIONLESS, |it| {
            it.identity.protocol_version
        });
        if !request.may_ask() || request.is_a_retry(version.era()) {
            return CallTrace::default();
        }
        let client = match session {
            Some(session) => session.client_name().map(str::to_owned),
            None => request.client.info.as_deref().and_then(client_name),
        };
        CallTrace::start(self.tracer.as_ref(), request, version, client)
    }

    /// Opens the session's GET stream, or resumes the stream that `cursor` was on.
    pub async fn listen(
        self: &Arc<Self>,
        caller: Caller,
        session: Arc<Session>,
        cursor: Option<&str>,
    ) -> Result<EventStream, Rejection> {
        self.admit_listener(&caller, &session).await?;
        let (id, events) = session.streams.lock().listen(cursor)?;
        for (member, _) in self.members(&session, &caller.credential) {
            member.revive();
        }
        Ok(EventStream::new(self, caller, session, id, events))
    }

    pub async fn admit_listener(
        &self,
        caller: &Caller,
        session: &Session,
    ) -> Result<(), Rejection> {
        caller.admit(&self.servers)?;
        caller.refuse_if_blocked(self).await?;
        self.admit(caller, session)
    }

    /// Taken from a draining session too, whose calls in flight may need it to finish.
    pub fn respond(&self, session: &Session, response: Response, memory: Claim) {
        self.ledger.apply(session, Event::Activity);
        if let Some(id) = stream::id_of(&response.id) {
            let (outcome, _memory) = (response.outcome, memory);
            session
                .asked
                .lock()
                .end(id, Ending::Answered { outcome, _memory });
        }
    }

    /// No notification waits behind a call.
    pub async fn notify(
        self: &Arc<Self>,
        caller: &Caller,
        session: &Arc<Session>,
        note: Notification,
    ) -> Result<(), Rejection> {
        let method = note.method.as_str();
        let serves_a_call = matches!(method, "notifications/cancelled" | "notifications/progress");
        if !(serves_a_call && session.streams.lock().attendance().busy) {
            self.admit_listener(caller, session).await?;
        }
        if !method.starts_with("notifications/") {
            return Err(Rejection::Invalid("a request needs an id"));
        }
        if method == "notifications/cancelled" {
            cancel(session, &note);
        }
        for (member, _) in self.members(session, &caller.credential) {
            let is_relayed = match method {
                // Its token does not say which of several servers it is for.
                "notifications/progress" => {
                    caller.server.is_some() && session.asked.lock().is_waiting()
                }
                "notifications/roots/list_changed" => self.offers_roots(&member.server),
                _ => false,
            };
            for connection in member.connections() {
                match method {
                    "notifications/initialized" => connection.finish_handshake(),
                    _ if is_relayed => connection.notify(&note)?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub async fn delete(&self, caller: &Caller, id: &SessionId) -> Result<(), Rejection> {
        let entry = KnownSession::Live(self.find_live(caller, id)?);
        Ok(self.ledger.apply_durably(&entry, Event::Delete).await?)
    }

    /// Counts a request as activity, if the session takes new ones.
    fn admit(&self, caller: &Caller, session: &Session) -> Result<(), Rejection> {
        if self.stopping.is_cancelled() {
            return Err(Rejection::Stopping);
        }
        *session.caller.lock() = Some(caller.credential.clone());
        match self.ledger.admit(session) {
            State::Ready => Ok(()),
            state => Err(Rejection::NotReady(state)),
        }
    }
}

fn cancel(session: &Session, note: &Notification) {
    let params = note.fields();
    if let Some(id) = params.get("requestId") {
        let reason = params.text("reason").map(shortened);
        let reason = reason.unwrap_or_else(|| "no reason given".to_owned());
        session.streams.lock().cancel_named(id, reason);
    }
}
