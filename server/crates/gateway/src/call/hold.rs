//! A call that needs confirmation waits here for an operator. It has no place and no turn meanwhile.

use std::time::Duration;

use tokio::time::{Instant, interval, sleep_until};

use super::state::Call;
use crate::approvals::{Arguments, Decision, Ticket};
use crate::error::CallError;
use crate::session::Session;
use chio_policy::Denial;
use chio_receipt::{Approval, without_secrets};
use chio_types::api::approvals::DENIED;
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Line, json};
use chio_types::offload::offload;
use chio_types::request::Request;
use chio_upstream::Requester;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Call {
    pub(super) async fn hold(&mut self, denial: Denial) -> Result<(), CallError> {
        let (gateway, principal) = (self.member.gateway.clone(), self.principal().clone());
        let Some(patience) = gateway.settings.approval_timeout else {
            return Err(denial.into());
        };
        let deny = |reason| CallError::Guard(Denial::new(denial.guard, reason));
        let full = |full| {
            deny(format!(
                "the call needs approval, but {full} calls that wait for one"
            ))
        };
        let place = gateway.approvals.reserve(&principal).map_err(full)?;
        // Nobody would get its result, and the client's retry would be a second call.
        (self.member.session.streams.lock()).cancel_at_hang_up(self.inbound.id);
        // Written down first, so that a crash cannot lose a call which an operator has seen.
        self.write_down_as_held().await?;
        let is_secret = gateway.secret_finder_for(&self.inbound.caller, Some(&self.policy));
        let (exact, bytes) = (self.request().arguments(), self.request().bytes);
        let arguments = offload(bytes, move || Arguments {
            without_secrets: without_secrets(&exact, is_secret).into(),
            exact,
        });
        let (arguments, server, tool) = (
            arguments.await,
            &self.member.server.name,
            self.request().subject(),
        );
        let mut ticket =
            (gateway.approvals).hold(place, &principal, server, tool, arguments, patience);
        self.inbound.place = None;
        let began = Instant::now();
        let decided = self.await_decision(&mut ticket, began + patience).await;
        self.waited += began.elapsed();
        // A decision that was confirmed to its operator holds, even in the moment of the timeout.
        let Some(Decision {
            is_approved,
            by,
            reason,
        }) = decided?.or_else(|| ticket.withdraw())
        else {
            let seconds = patience.as_secs();
            return Err(deny(format!(
                "the call needs approval, and no operator gave it within {seconds} s: {}",
                denial.cause()
            )));
        };
        let denied =
            (reason.as_ref()).map_or(DENIED.to_owned(), |reason| format!("{DENIED}: {reason}"));
        let id = ticket.id.as_str().to_owned();
        self.approval = Some(Approval { id, by, reason });
        if !is_approved {
            return Err(deny(denied));
        }
        self.inbound.place = Some(gateway.calls.share(&principal).force(1));
        Ok(())
    }

    /// `None` at the deadline.
    async fn await_decision(
        &mut self,
        ticket: &mut Ticket,
        deadline: Instant,
    ) -> Result<Option<Decision>, CallError> {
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
            decision = ticket.decision() => Ok(decision),
            () = sleep_until(deadline) => Ok(None),
            () = progress => Ok(None),
            error = self.until_refused() => Err(error),
        }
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
