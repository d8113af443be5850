//! A call's record: writing it down before it goes out, and its one receipt when it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use serde::Deserialize;

use super::state::{Call, State};
use crate::caller::Caller;
use crate::capabilities::checks;
use crate::error::{CallError, Rejection};
use crate::gateway::Gateway;
use crate::member::Member;
use crate::session::Session;
use crate::trace::{CallTrace, Description, Failure};
use chio_auth::Credential;
use chio_policy::Policy;
use chio_receipt::{CallKind, CallOutcome, Source};
use chio_servers::Server;
use chio_trust::Charged;
use chio_trust::audit::{CallEnd, CallRow};
use chio_types::caller::CallerFacts;
use chio_types::guard::{GuardName, Ruling};
use chio_types::ids::CallId;
use chio_types::jsonrpc::{Json, Outcome, describe_error};
use chio_types::metrics::{CallVerdict, Surface};
use chio_types::offload::offload;
use chio_types::protocol::Era;
use chio_types::request::{Method, Request};
use chio_upstream::Requester;

/// A call that takes longer to be written down is judged again, as another edge may have cut it off.
const FRESH_VERDICT: Duration = Duration::from_millis(100);
const NO_RECEIPT_YET: &str = "this refusal has no receipt yet";

impl Call {
    /// From `Received` to `Held`.
    pub(super) async fn write_down_as_held(&mut self) -> Result<(), CallError> {
        let mut row = CallRow::default();
        if let Some(call) = self.description() {
            self.member.gateway.audit.hold(&mut row, call).await?;
        }
        (self.row, self.state) = (row, State::Held);
        Ok(())
    }

    /// From `Received` or `Held` to `Charged`. Only then may a server see the call.
    pub(super) async fn charge(&mut self) -> Result<(), CallError> {
        self.charge_draft(true);
        let (judged, was_held, mut row) = (
            Instant::now(),
            self.state == State::Held,
            std::mem::take(&mut self.row),
        );
        let gateway = &self.member.gateway;
        let charged = match self.description() {
            Some(call) => gateway.audit.charge(&mut row, call).await,
            None => Ok(Charged::Yes),
        };
        self.row = row;
        let not_sent =
            |error| CallError::NotRecorded(gateway.store_failure("the call was not sent", &error));
        let (charged, session) = (charged.map_err(not_sent)?, &self.member.session);
        if let (Charged::CutOff(standing), Some(grant)) = (charged, &self.grant) {
            session.was_cut_off.store(true, Relaxed);
            return checks::require_good(standing, &grant.capability);
        }
        if let (Charged::OverBudget, Some(grant)) = (charged, &self.grant) {
            let (tool, limit) = (self.request().subject(), grant.max_invocations.unwrap_or(0));
            let rule = format!(
                "the grant of {tool:?} has max_invocations: {limit} (policy {})",
                self.policy.name()
            );
            return Err(CallError::OverBudget(grant.capability.clone(), rule));
        }
        self.state = State::Charged;
        if self.is_tool_call() {
            gateway.metrics.allowed();
        }
        self.recheck_if(judged.elapsed() > FRESH_VERDICT).await?;
        let cancelled = was_held.then(|| self.inbound.cancelled().now_or_never());
        cancelled.flatten().map_or(Ok(()), Err)
    }

    /// Ends the call in any state with its receipt, and returns what the client is told.
    pub(super) async fn record(&mut self, result: Result<Outcome, CallError>) -> Outcome {
        self.charge_draft(false);
        if let (Err(CallError::OverBudget(..)), Some(trial)) = (&result, &mut self.trial) {
            trial.in_force = Ruling::Deny;
            let difference = self.trial_difference().cloned();
            self.row.set_trial(difference);
        }
        if let Some(trial) = self.trial_difference() {
            self.member.server.metrics.trial_differed(trial.verdict);
        }
        let description = self
            .trace
            .is_recording()
            .then(|| self.description())
            .flatten();
        if let Some(it) = description.map(|it| Description::new(&it, self.request(), self.era())) {
            self.trace.describe(it);
        }
        let outcome = match result {
            Ok(outcome) if self.state == State::Sent => outcome,
            // The edge has answered a method that has no receipt.
            Ok(outcome) => return outcome,
            Err(error) => {
                let outcome = Box::pin(self.record_error(error)).await;
                self.trace.failed(Failure::of(&outcome));
                return outcome;
            }
        };
        let (reason, has_failed);
        let (ending, verdict) = match &outcome {
            Outcome::Result(result) => {
                let (is_error, masked_secrets) = (reports_error(result).await, self.masked_secrets);
                has_failed = is_error && self.is_tool_call();
                (
                    CallOutcome::Allowed {
                        result,
                        is_error,
                        masked_secrets,
                    },
                    CallVerdict::Allow,
                )
            }
            Outcome::Error(error) => {
                let error = describe_error(error);
                has_failed = true;
                reason = format!("tool server error: MCP server returned an error {error}");
                (
                    CallOutcome::Incomplete { reason: &reason },
                    CallVerdict::Incomplete,
                )
            }
        };
        let (gateway, row) = (&self.member.gateway, std::mem::take(&mut self.row));
        let Err(error) = gateway
            .audit
            .end(row, self.round, CallEnd::Ran(ending))
            .await
        else {
            self.count(verdict, GuardName::Kernel);
            if has_failed {
                self.trace.failed(Failure::of(&outcome));
            }
            if has_failed && verdict == CallVerdict::Allow {
                self.member.server.metrics.tool_erred();
            }
            return outcome;
        };
        let consequence = "the call ran, and its result is withheld because it has no receipt";
        let error = CallError::NotRecorded(gateway.store_failure(consequence, &error));
        let outcome = self.told(&error, &error.to_string());
        self.count(CallVerdict::Incomplete, GuardName::Kernel);
        self.trace.failed(Failure::of(&outcome));
        outcome
    }

    async fn record_error(&mut self, error: CallError) -> Outcome {
        let (mut row, guard, reason) = (
            std::mem::take(&mut self.row),
            error.guard(),
            &*error.to_string(),
        );
        let (gateway, Some(call)) = (&self.member.gateway, self.description()) else {
            return self.told(&error, reason);
        };
        let is_cancelled = matches!(error, CallError::Cancelled(_) | CallError::SessionEnded);
        let (verdict, end) = match (self.state, is_cancelled) {
            (State::Sent, true) => (
                CallVerdict::Cancelled,
                CallEnd::Ran(CallOutcome::Cancelled { reason }),
            ),
            (State::Sent, false) => (
                CallVerdict::Incomplete,
                CallEnd::Ran(CallOutcome::Incomplete { reason }),
            ),
            (State::Held, true) => (CallVerdict::Cancelled, CallEnd::Withdrawn { reason }),
            (State::Received | State::Held | State::Charged, _) => {
                (CallVerdict::Deny, CallEnd::Denied { guard, reason })
            }
        };
        gateway.audit.describe(&mut row, call).await;
        let written = gateway.audit.end(row, self.round, end).await;
        match (&error, verdict) {
            (CallError::Trust(_) | CallError::Store(_), _) => {
                gateway.metrics.failed(Surface::Store)
            }
            (CallError::Upstream(_) | CallError::TimedOut(_), CallVerdict::Incomplete) => {
                gateway.metrics.failed(Surface::Child)
            }
            _ => {}
        }
        if verdict == CallVerdict::Deny && self.is_tool_call() {
            gateway.metrics.denied(guard.as_str());
            gateway.metrics.refused(match guard {
                GuardName::Kernel => error.cause(),
                guard => guard.as_str(),
            });
        }
        self.count(verdict, guard);
        match written {
            // `NotRecorded` has named the store's failure already.
            Err(failure) if !matches!(error, CallError::NotRecorded(_)) => {
                let failure = self.member.gateway.store_failure(NO_RECEIPT_YET, &failure);
                self.told(&error, &format!("{reason}; {failure}"))
            }
            _ => self.told(&error, reason),
        }
    }

    pub(super) fn is_tool_call(&self) -> bool {
        self.request().method == Some(Method::CallTool)
    }

    /// `guard` is the one that denied it, if any did.
    fn count(&mut self, verdict: CallVerdict, guard: GuardName) {
        self.trace.judged(verdict, guard);
        if self.is_tool_call() {
            let in_edge = (self.began.elapsed()).saturating_sub(self.in_server + self.waited);
            (self.member.server.metrics).call_ended(verdict, in_edge, self.in_server);
            self.member.gateway.metrics.call_ended(verdict);
        }
    }

    fn description(&self) -> Option<chio_receipt::Call<'_>> {
        let (
            Member {
                gateway,
                server,
                session,
            },
            caller,
        ) = (&self.member, &self.inbound.caller);
        Some(chio_receipt::Call {
            id: self.id.clone(),
            session: Some(session.id().clone()),
            grant: self.grant.clone(),
            approval: self.approval.clone(),
            trial: self.trial_difference().cloned(),
            ..description(
                gateway,
                server.name.as_str(),
                caller,
                self.facts.clone(),
                Some(&self.policy),
                self.request(),
                &self.trace.source,
            )?
        })
    }
}

/// `None` for a method that leaves no receipt.
fn description<'a>(
    gateway: &Gateway,
    server: &'a str,
    caller: &'a Credential,
    facts: Arc<CallerFacts>,
    policy: Option<&'a Arc<Policy>>,
    request: &'a Request,
    source: &'a Source,
) -> Option<chio_receipt::Call<'a>> {
    let (kind, name) = match request.method? {
        Method::CallTool => (CallKind::Tool, request.name().unwrap_or_default()),
        Method::ReadResource | Method::GetPrompt => (CallKind::Read, request.method_name.as_str()),
        _ => return None,
    };
    Some(chio_receipt::Call {
        kind,
        id: "".into(),
        session: None,
        principal: caller.principal().clone(),
        caller: facts,
        source,
        tenant: caller.tenant(),
        server,
        name,
        arguments: request.recorded_arguments(),
        is_secret: gateway.secret_finder_for(caller, policy),
        policy_hash: policy.map_or("", |policy| policy.hash()),
        grant: None,
        approval: None,
        trial: None,
        round: None,
    })
}

/// Gives a call that is not taken in its receipt. A rejection for load has none, and a retry has its call's.
pub(crate) async fn record_rejection(
    gateway: &Arc<Gateway>,
    caller: Caller,
    session: Option<Arc<Session>>,
    request: Request,
    mut trace: CallTrace,
    rejection: &Rejection,
) {
    let era = session.as_ref().map_or(Era::Sessionless, |it| it.era());
    if matches!(rejection, Rejection::NoRoom(_) | Rejection::Stopping) || request.is_a_retry(era) {
        return trace_rejection(gateway, &caller, session.as_deref(), &request, trace);
    }
    trace.failed(Failure::Rejected);
    let (tasks, gateway, reason) = (&gateway.tasks, gateway.clone(), rejection.to_string());
    // In a task of its own, so that a hang-up does not lose it.
    let recorded = tasks.spawn(async move {
        let (server, session) = (caller.server.as_deref(), session.as_deref());
        let credential = &caller.credential;
        record_unrouted(
            &gateway, server, credential, session, &request, &mut trace, &reason,
        )
        .await;
    });
    drop(recorded.await);
}

/// Ends the span of a call that is not taken in, and that gets no receipt.
pub(crate) fn trace_rejection(
    gateway: &Gateway,
    caller: &Caller,
    session: Option<&Session>,
    request: &Request,
    mut trace: CallTrace,
) {
    if !trace.is_recording() {
        return;
    }
    let (server, caller) = (caller.server.as_deref(), &caller.credential);
    let policy = server.and_then(|it| it.policy_for(caller));
    let call = unrouted(
        gateway,
        server,
        caller,
        session,
        policy.as_ref(),
        request,
        &trace.source,
    );
    let era = session.map_or(Era::Sessionless, |it| it.era());
    if let Some(description) = call.map(|it| Description::new(&it, request, era)) {
        trace.describe(description);
    }
    trace.failed(Failure::Rejected);
}

fn unrouted<'a>(
    gateway: &Gateway,
    server: Option<&'a Server>,
    caller: &'a Credential,
    session: Option<&Session>,
    policy: Option<&'a Arc<Policy>>,
    request: &'a Request,
    source: &'a Source,
) -> Option<chio_receipt::Call<'a>> {
    let name = server.map_or("", |it| it.name.as_str());
    let facts = gateway.servers.callers.facts_of(caller).into();
    Some(chio_receipt::Call {
        id: CallId::fresh(),
        session: session.map(|it| it.id().clone()),
        ..description(gateway, name, caller, facts, policy, request, source)?
    })
}

/// Denies a request that never became a call. With no `server`, its receipt names none.
pub(crate) async fn record_unrouted(
    gateway: &Gateway,
    server: Option<&Server>,
    caller: &Credential,
    session: Option<&Session>,
    request: &Request,
    trace: &mut CallTrace,
    reason: &str,
) {
    let (policy, source) = (
        server.and_then(|it| it.policy_for(caller)),
        trace.source.clone(),
    );
    let Some(call) = unrouted(
        gateway,
        server,
        caller,
        session,
        policy.as_ref(),
        request,
        &source,
    ) else {
        return;
    };
    let (mut row, guard) = (CallRow::default(), GuardName::Kernel);
    if trace.is_recording() {
        let era = session.map_or(Era::Sessionless, |it| it.era());
        trace.describe(Description::new(&call, request, era));
        trace.judged(CallVerdict::Deny, guard);
    }
    gateway.audit.describe(&mut row, call).await;
    if let Err(error) = gateway
        .audit
        .end(row, None, CallEnd::Denied { guard, reason })
        .await
    {
        gateway.store_failure(NO_RECEIPT_YET, &error);
    }
}

async fn reports_error(result: &Json) -> bool {
    #[derive(Deserialize)]
    struct Flag {
        #[serde(rename = "isError")]
        is_error: bool,
    }
    if !result.get().contains("isError") {
        return false;
    }
    let result = result.clone();
    offload(result.get().len(), move || {
        serde_json::from_str(result.get()).is_ok_and(|it: Flag| it.is_error)
    })
    .await
}
