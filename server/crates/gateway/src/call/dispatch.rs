//! A call at its server, and the response as the client gets it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::state::{Call, State};
use crate::error::CallError;
use crate::member::Member;
use crate::server_requests::Round;
use crate::session::Dispatch;
use crate::{lists, translate};
use chio_policy::admit_masks;
use chio_types::jsonrpc::{Json, Object, Outcome};
use chio_types::offload::offload;
use chio_types::request::{Listing, Method};
use chio_types::scope::Target;
use chio_upstream::{Connection, Event, InFlight, Link, Requester};

/// How long a call may go on after its session was shut down or deleted.
const ENDED_GRACE: Duration = Duration::from_secs(10);

impl Call {
    /// A server that has ended its session has run nothing, so it gets the call in a new one.
    pub(super) async fn dispatch(&mut self, link: Link) -> Result<Outcome, CallError> {
        match self.exchange(link).await {
            Err(CallError::Upstream(error))
                if error.is_ended_session() && self.state == State::Charged =>
            {
                let link = Box::pin(self.acquire()).await?;
                Box::pin(self.exchange(link)).await
            }
            result => result,
        }
    }

    async fn exchange(&mut self, link: Link) -> Result<Outcome, CallError> {
        self.route_messages();
        let mut sent = InFlight::send(link, self).await?;
        self.state = State::Sent;
        let mut since = Instant::now();
        let outcome = loop {
            let input = match self.await_server(&mut sent, since).await? {
                Event::InputRequired(input) => input,
                Event::Response(outcome, memory) => {
                    self.inbound.memory.push(memory);
                    break outcome;
                }
            };
            let round = self.round;
            match Box::pin(self.ask_client(&input)).await {
                Ok(answers) => {
                    self.route_messages();
                    Box::pin(sent.answer(self, input, answers)).await?;
                }
                Err(error) => {
                    sent.leave_unanswered(input);
                    return Err(error);
                }
            }
            // A request that the edge refused buys the server no time.
            if self.round != round {
                since = Instant::now();
            }
        };
        let connection = sent.connection().clone();
        drop(sent);
        // A shared server cannot be slowed down to one caller's pace.
        let (
            Member {
                server, session, ..
            },
            bytes,
        ) = (&self.member, outcome.json().get().len());
        if server.is_shared() && !session.memory.keeps_up_with(bytes).await {
            return Err(CallError::Unread);
        }
        Ok(match outcome {
            Outcome::Result(result) => {
                Outcome::Result(self.result_for_client(result, &connection).await?)
            }
            Outcome::Error(error) => Outcome::Error(Box::pin(self.error_for_client(error)).await?),
        })
    }

    /// Has the server's messages about the call go to the request that the client waits on now.
    fn route_messages(&self) {
        let dispatch = Dispatch {
            tag: Some(self.tag().call),
            server: self.member.part(),
            call: self.as_parent(),
            progress_token: self.request().progress_token.clone(),
            log_level: self.request().log_level(),
        };
        (self.member.session.streams.lock()).dispatched(self.inbound.id, dispatch);
    }

    async fn await_server(
        &mut self,
        sent: &mut InFlight,
        since: Instant,
    ) -> Result<Event, CallError> {
        let (began, patience) = (Instant::now(), self.member.gateway.settings.call_timeout);
        let end_of_grace = async {
            self.member.session.ended.cancelled().await;
            sleep(ENDED_GRACE).await;
        };
        let interrupted = async {
            tokio::select! {
                biased;
                error = self.inbound.cancelled() => error,
                () = end_of_grace => CallError::SessionEnded,
                () = sleep_until(since + patience) => CallError::TimedOut(patience.as_secs()),
            }
        };
        let event = sent.next(self, interrupted).await;
        self.in_server += began.elapsed();
        match &event {
            Err(CallError::Cancelled(reason)) => sent.cancel_reason.clone_from(reason),
            Err(CallError::Upstream(error)) if error.was_never_taken() && self.round.is_none() => {
                self.state = State::Charged
            }
            Err(CallError::TimedOut(_)) => sent.cancel_reason = "timed out".to_owned(),
            _ => {}
        }
        event
    }

    async fn result_for_client(
        &mut self,
        mut result: Json,
        connection: &Arc<Connection>,
    ) -> Result<Json, CallError> {
        let (method, is_sessionless) =
            (self.request().method, self.member.session.is_sessionless());
        let is_list = matches!(method, Some(Method::List(_)));
        if method == Some(Method::List(Listing::Tools)) && self.member.server.route.is_some() {
            let cursor = self.request().field::<Option<serde_json::Value>>("cursor");
            let is_first_page = cursor.flatten().is_none();
            result = Box::pin(self.member.screen_tools(connection, result, is_first_page)).await?;
        }
        if is_list || is_sessionless {
            let (member, policy, info) = (
                self.member.clone(),
                self.policy.clone(),
                connection.server_info(),
            );
            let reshaped = offload(result.get().len(), move || {
                let mut fields = Object::from_json(&result).unwrap_or_default();
                drop(result);
                if let Some(Method::List(listing)) = method {
                    lists::filter(&mut fields, listing, &member, &policy)?;
                }
                if is_sessionless {
                    let is_cacheable = is_list || method == Some(Method::ReadResource);
                    translate::mark_complete(&mut fields, is_cacheable, info);
                }
                Ok::<_, CallError>(fields.to_json())
            });
            result = reshaped.await?;
        }
        let result = self.masked(result).await;
        let may_mask =
            || self.policy.guards_secrets() || self.member.gateway.own_secrets.read().has_handed();
        match method == Some(Method::List(Listing::Tools)) && may_mask() {
            true => Ok(offload(result.get().len(), || admit_masks(result)).await),
            false => Ok(result),
        }
    }

    async fn error_for_client(&mut self, mut error: Json) -> Result<Json, CallError> {
        let (
            Member {
                gateway, session, ..
            },
            request,
        ) = (&self.member, self.request());
        if let (Some(Method::Subscribe), Some(Target::Resource(uri, _))) =
            (request.method, &request.target)
        {
            drop(
                gateway
                    .ledger
                    .unsubscribe(session, &self.member.subscription(uri)),
            );
        }
        Round::screen_error(self.asker(), &error).await?;
        if session.is_sessionless() {
            error = translate::sessionless_error(error, request);
        }
        Ok(self.masked(error).await)
    }

    pub(super) async fn masked(&mut self, value: Json) -> Json {
        let (value, count) = self.member.gateway.masked(&self.policy, value).await;
        self.masked_secrets += count;
        value
    }
}
