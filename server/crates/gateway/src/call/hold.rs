//! A call that needs confirmation waits here for an operator. It has no place and no turn meanwhile.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, interval, sleep_until};

use super::state::Call;
use crate::approvals::{Arguments, Asked, Decision, Left, Origin, Progress, Ticket};
use crate::error::CallError;
use crate::gateway::Gateway;
use crate::review;
use crate::session::{Session, State};
use chio_policy::Denial;
use chio_receipt::Approval;
use chio_types::api::approvals::DENIED;
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Line, json};
use chio_types::offload::offload;
use chio_types::request::Request;
use chio_upstream::Requester;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Call {
    pub(super) async fn hold(&mut self, denial: Denial) -> Result<(), CallError> {
        let (gateway, session) = (self.member.gateway.clone(), self.member.session.clone());
        let Some(patience) = gateway.settings.approval_timeout else {
            return Err(denial.into());
        };
        let deny = |reason| CallError::Guard(Denial::new(denial.guard, reason));
        // Nobody would get its result, and the client's retry would be a second call.
        session.streams.lock().cancel_at_hang_up(self.inbound.id);
        let ticket = self.ask_operators(&denial, patience).await?;
        self.inbound.place = None;
        self.held_for = Some(Box::new(denial.clone()));
        let began = Instant::now();
        let waited = self.await_decision(&ticket).await;
        self.waited += began.elapsed();
        if let Err(mut error) = waited {
            // A client whose token has expired gets another, and retries too.
            let may_retry = matches!(error, CallError::Cancelled(_) | CallError::SessionEnded)
                || self.inbound.caller.has_expired();
            if let CallError::Cancelled(reason) = &mut error {
                *reason = format!("{reason}, while it waited for the approval {}", ticket.id);
            }
            if may_retry
                && session.state() != State::Closed
                && let Some(left) = ticket.leave(std::mem::take(&mut self.inbound.memory))
            {
                // It is no call in flight, so no drain waits for it.
                tokio::spawn(keep(gateway.clone(), left, self.origin()));
            }
            return Err(error);
        }
        // A decision that was confirmed to its operator holds, even in the moment of the timeout.
        let id = ticket.id.as_str().to_owned();
        let Some(Decision {
            is_approved,
            by,
            reason,
        }) = ticket.take_decision()
        else {
            let (seconds, cause) = (patience.as_secs(), denial.cause());
            return Err(deny(format!(
                "the call needs approval, and no operator gave it within {seconds} s: {cause}"
            )));
        };
        let refusal = match (is_approved, &reason) {
            (false, Some(reason)) => Some(format!("{DENIED}: {reason}")),
            (false, None) => Some(DENIED.to_owned()),
            // A reload, or the retry's other token, may have brought other approvers.
            (true, _) => (self.origin().lets_decide(&by).err())
                .map(|cause| format!("the call needs approval anew: {cause}")),
        };
        self.approval = Some(Approval { id, by, reason });
        if let Some(refusal) = refusal {
            return Err(deny(refusal));
        }
        self.inbound.place = Some(gateway.calls.share(self.principal()).force(1));
        Ok(())
    }

    fn origin(&self) -> Origin {
        let names = self
            .inbound
            .caller
            .names()
            .chain([self.facts.name.as_str()]);
        Origin {
            server: self.member.server.clone(),
            session: self.member.session.clone(),
            caller: self.inbound.caller.clone(),
            caller_name: self.facts.name.clone(),
            own_names: names.map(str::to_lowercase).collect(),
            capability: self.grant.as_ref().map(|it| it.capability.clone()),
        }
    }

    /// Joins the request that an earlier try of this call has left, or else opens one.
    async fn ask_operators(
        &mut self,
        denial: &Denial,
        patience: Duration,
    ) -> Result<Ticket, CallError> {
        let (gateway, origin) = (self.member.gateway.clone(), self.origin());
        let is_secret = gateway.secret_finder_for(&self.inbound.caller, Some(&self.policy));
        let exact = self.request().arguments();
        let arguments = offload(self.request().bytes, || Arguments::read(exact, is_secret)).await;
        let asked = Asked::new(
            &origin,
            self.request().subject(),
            arguments,
            denial,
            patience,
        );
        gateway.approvals.review(&gateway.auth);
        if let Some((ticket, earlier)) = gateway.approvals.join(&asked, &origin)
            && earlier.stands(&gateway.trust).await?
        {
            return self.write_down_as_held().await.map(|()| ticket);
        }
        let place = gateway
            .approvals
            .reserve(self.principal())
            .map_err(|full| {
                let reason = format!("the call needs approval, but {full} calls that wait for one");
                Denial::new(denial.guard, reason)
            })?;
        // Written down first, so that a crash cannot lose a call which an operator has seen.
        self.write_down_as_held().await?;
        Ok(gateway.approvals.open(place, asked, origin))
    }

    /// Completes at the decision, or at the deadline.
    async fn await_decision(&mut self, ticket: &Ticket) -> Result<(), CallError> {
        let (gateway, session) = (self.member.gateway.clone(), self.member.session.clone());
        let (request, id, cancelled) = (
            self.request().clone(),
            self.inbound.id,
            self.inbound.cancelled(),
        );
        let progress = async {
            let mut ticks = interval(PROGRESS_INTERVAL);
            for count in 1.. {
                ticks.tick().await;
                report_progress(&session, &request, id, count);
            }
        };
        let stopped =
            || CallError::Denied("the edge stopped before the call was approved".to_owned());
        tokio::select! {
            biased;
            error = cancelled => Err(error),
            () = session.ended.cancelled() => Err(CallError::SessionEnded),
            () = gateway.stopping.cancelled() => Err(stopped()),
            () = ticket.decided() => Ok(()),
            () = sleep_until(ticket.deadline) => Ok(()),
            () = progress => Ok(()),
            error = self.until_refused() => Err(error),
        }
    }
}

/// Ends a request whose client has gone, at its deadline or with its caller's rights.
async fn keep(gateway: Arc<Gateway>, left: Left, origin: Origin) {
    let has_lapsed = async {
        let (mut changes, session) = (gateway.review.subscribe(), &origin.session);
        // A store that fails for a moment need not end it. A retry asks again.
        while origin.stands(&gateway.trust).await.unwrap_or(true) {
            gateway.approvals.review(&gateway.auth);
            tokio::select! {
                () = review::due(&mut changes, session) => {}
                () = session.ended.cancelled(), if !session.ended.is_cancelled() => {}
            }
        }
    };
    tokio::select! {
        () = left.joined.cancelled() => {}
        () = sleep_until(left.deadline) => left.end(Progress::TimedOut),
        () = gateway.stopping.cancelled() => left.end(Progress::Withdrawn),
        () = has_lapsed => left.end(Progress::Withdrawn),
    }
}

/// Clients restart their own timeout at each. It stays near zero, to leave room for the server's.
fn report_progress(session: &Session, request: &Request, id: RelayId, count: u32) {
    if let Some(token) = &request.progress_token {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Progress<'a> {
            progress_token: &'a serde_json::value::RawValue,
            progress: f64,
            message: &'static str,
        }
        let params = json(&Progress {
            progress_token: token,
            progress: f64::from(count) / 1e6,
            message: "waiting for an operator's approval",
        });
        let line = Line::notification("notifications/progress", Some(&params));
        session.streams.lock().send_on(id, line);
    }
}
