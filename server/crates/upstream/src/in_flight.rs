//! A call that a server has: sending it, what comes back, and giving it up.

use std::sync::Arc;

use tokio::sync::mpsc;

use crate::connection::{Connection, Reply};
use crate::error::UpstreamError;
use crate::input::{AnsweredBy, InputRequests};
use crate::link::{Link, Requester};
use crate::pending::{Arrived, Owner, Purpose};
use crate::revision::{Sessionless, request_params_in};
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{HEADER_MISMATCH, INTERNAL_ERROR, Json, Line, Object, Outcome, json};
use chio_types::offload::offload;
use chio_types::protocol::Era;
use chio_types::quota::Claim;
use chio_types::request::{Listing, Method};

const MAX_QUEUED_REQUESTS: usize = 8;

/// Dropping it before the response cancels the call at the server.
pub struct InFlight {
    link: Link,
    reply: Option<Reply>,
    inbox: Option<mpsc::Receiver<Arrived>>,
    unanswered: Option<InputRequests>,
    /// What the server is told if the call is cancelled.
    pub cancel_reason: String,
}

pub enum Event {
    /// With the memory that it is counted against.
    Response(Outcome, Claim),
    /// The call stands still until `InFlight::answer`.
    InputRequired(InputRequests),
}

impl InFlight {
    pub async fn send(link: Link, from: &impl Requester) -> Result<Self, UpstreamError> {
        let mut call = Self {
            link,
            reply: None,
            inbox: None,
            unanswered: None,
            cancel_reason: "the request was given up".to_owned(),
        };
        call.write(from, None, None).await.map(|()| call)
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.link.connection
    }

    /// The request gets an id of the edge's, which is its progress token too, since clients
    /// choose both so that they collide.
    async fn write(
        &mut self,
        from: &impl Requester,
        state: Option<Json>,
        responses: Option<Json>,
    ) -> Result<(), UpstreamError> {
        let (id, request) = (RelayId::fresh(), from.request().clone());
        let mut meta = request.meta.clone();
        if request.progress_token.is_some() {
            meta.set("progressToken", json(&id));
        }
        if let Some(context) = from.trace_context() {
            context.put_in(&mut meta);
        }
        if self.connection().era == Era::Sessionless {
            from.client().describe_in(&mut meta);
        }
        let added = state.iter().chain(&responses).map(|it| it.get().len());
        let line = offload(request.bytes + added.sum::<usize>(), move || {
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
        let (inbox, receiver) = (self.link.takes_requests)
            .then(|| mpsc::channel(MAX_QUEUED_REQUESTS))
            .unzip();
        self.inbox = receiver;
        let owner = Owner {
            tag: from.tag(),
            principal: from.principal().clone(),
            subject: from.request().subject().to_owned(),
            turn: self.link.turn.clone(),
            inbox,
        };
        let (method, headers) = (&from.request().method_name, &self.link.headers);
        self.reply =
            Some(
                self.connection()
                    .request(id, method, line, Purpose::Call(owner), headers)?,
            );
        Ok(())
    }

    /// Waits for the server, or until `interrupted` gives a reason to stop.
    pub async fn next<E: From<UpstreamError>>(
        &mut self,
        from: &impl Requester,
        interrupted: impl Future<Output = E>,
    ) -> Result<Event, E> {
        if let Some(input) = self.unanswered.take() {
            return Ok(Event::InputRequired(input));
        }
        let mut interrupted = std::pin::pin!(interrupted);
        let mut event = loop {
            let reply = self.reply.as_mut().ok_or(UpstreamError::Gone)?;
            let arrived = async { self.inbox.as_mut()?.recv().await };
            tokio::select! {
                biased;
                response = reply.wait() => {
                    self.reply = None;
                    break self.read(from, response?).await?;
                }
                reason = &mut interrupted => return Err(reason),
                Some(arrived) = arrived => {
                    let (connection, turn) = (&self.link.connection, self.link.turn.clone());
                    if let Some(input) = InputRequests::of_request(connection, arrived, turn) {
                        break Event::InputRequired(input);
                    }
                }
            }
        };
        if let Event::InputRequired(input) = &mut event {
            for request in &mut input.requests {
                request.params =
                    (request.params.take()).map(|it| request_params_in(from.era(), it));
            }
        }
        Ok(event)
    }

    async fn read(
        &self,
        from: &impl Requester,
        (outcome, memory): (Outcome, Claim),
    ) -> Result<Event, UpstreamError> {
        let (
            Link {
                connection, turn, ..
            },
            method,
            era,
        ) = (&self.link, from.request().method, from.era());
        if method == Some(Method::List(Listing::Tools))
            && era == Era::Sessionless
            && outcome.error_code().is_none()
        {
            // A client lists the tools again when its headers were refused.
            connection.forget_catalog();
        }
        if connection.era == Era::Handshake {
            return Ok(Event::Response(outcome, memory));
        }
        if outcome.error_code() == Some(HEADER_MISMATCH) {
            connection.forget_tools();
        }
        let bytes = outcome.json().get().len();
        match offload(bytes, move || Sessionless::read(outcome, method, era)).await? {
            Sessionless::Complete(outcome) => Ok(Event::Response(outcome, memory)),
            Sessionless::InputRequired(result) if from.request().may_ask() => {
                InputRequests::of_result(connection, (result, memory), turn)
                    .map(Event::InputRequired)
            }
            Sessionless::InputRequired(_) => {
                Err(UpstreamError::unreadable("this method takes no input"))
            }
        }
    }

    /// Gives the server the client's `answers`, one for each request. One that is missing is
    /// asked for again.
    pub async fn answer(
        &mut self,
        from: &impl Requester,
        mut input: InputRequests,
        mut answers: Vec<Option<Outcome>>,
    ) -> Result<(), UpstreamError> {
        let AnsweredBy::Resending(state) = &mut input.answered_by else {
            match answers.pop().flatten() {
                Some(answer) => input.respond(&answer),
                None => self.leave_unanswered(input),
            }
            return Ok(());
        };
        let results = input.requests.drain(..).zip(answers);
        let results = Vec::from_iter(results.filter_map(|(request, answer)| match answer? {
            Outcome::Result(result) => Some((request.key, result)),
            Outcome::Error(_) => None,
        }));
        let responses = (!results.is_empty()).then(|| Object::from(results).to_json());
        self.write(from, state.take(), responses).await
    }

    /// `next` gives them again. If the call ends first, the server is told, as it would wait for ever.
    pub fn leave_unanswered(&mut self, input: InputRequests) {
        self.unanswered = Some(input);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let queued = std::iter::from_fn(|| Some(self.inbox.as_mut()?.try_recv().ok()?.request.id));
        let (queued, unanswered) = (Vec::from_iter(queued), self.unanswered.take());
        let (connection, id) = (
            self.connection().clone(),
            self.reply.as_ref().map(|it| it.id),
        );
        let reason = std::mem::take(&mut self.cancel_reason);
        let tell = move || {
            id.into_iter().for_each(|id| connection.cancel(id, &reason));
            let ended = || Outcome::error(INTERNAL_ERROR, "its call has ended");
            queued
                .iter()
                .for_each(|id| connection.respond(id, &ended()));
            unanswered.into_iter().for_each(|it| it.respond(&ended()));
        };
        match self.reply.take() {
            Some(mut reply) if self.link.turn.is_exclusive() => {
                let responded = async move { drop(reply.wait().await) };
                self.link.turn.clone().end(responded, tell);
            }
            _ => tell(),
        }
    }
}
