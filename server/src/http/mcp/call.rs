//! The way of a tool call: grant, revocation, guards, budget, child, receipt, reply.

use std::time::Instant;

use serde::Serialize;
use serde_json::Value;

use super::exchange::{Exchange, Interrupted};
use super::grants::{self, Lapsed};
use super::hosting::{self, Link};
use crate::app::Edge;
use crate::audit::{Admission, PendingCall};
use crate::jsonrpc::{
    INVALID_PARAMS, Json, Object, Outcome, describe_error, json, unambiguous_value,
};
use crate::metrics::Surface;
use crate::policy::{Denial, MeteredCall, Policy};
use crate::receipt::{self, CallKind, CallOutcome, GrantUse};
use crate::trust::TrustError;
use crate::types::clock::UnixMillis;
use crate::types::guard::GuardName;
use crate::types::ids::CallId;

/// The guard that a receipt names when no rule of the policy refused.
const KERNEL: &str = "kernel";
const MAX_NAME_BYTES: usize = 512;

struct Call {
    id: CallId,
    session: crate::types::ids::SessionId,
    principal: crate::types::ids::Principal,
    tenant: Option<String>,
    tool_server: String,
    tool_name: String,
    arguments: Value,
    policy_hash: String,
    grant: Option<GrantUse>,
}

impl Call {
    fn recorded<'a>(&'a self, edge: &Edge, arguments: &'a Json) -> receipt::Call<'a> {
        receipt::Call {
            kind: CallKind::Tool,
            id: self.id.clone(),
            session: Some(self.session.clone()),
            principal: self.principal.clone(),
            tenant: self.tenant.as_deref(),
            server: &self.tool_server,
            name: &self.tool_name,
            arguments: Some(arguments),
            is_secret: edge.is_secret(),
            policy_hash: &self.policy_hash,
            grant: self.grant.clone(),
            approval: None,
            round: None,
            charge: true,
        }
    }
}

pub async fn serve(exchange: &mut Exchange, params: Option<Json>) -> Outcome {
    let edge = exchange.edge.clone();
    let policy = edge.policy();
    let method = &exchange.session.identity.method;
    let mut call = Call {
        id: CallId::fresh(),
        session: exchange.session.identity.id.clone(),
        principal: method.principal().clone(),
        tenant: method.tenant_id().map(str::to_owned),
        tool_server: edge.config.server_id.clone(),
        tool_name: String::new(),
        arguments: Value::Object(Default::default()),
        policy_hash: policy.hash().to_owned(),
        grant: None,
    };
    let params = match read_params(params, &mut call) {
        Ok(params) => params,
        Err(reason) => {
            let reason = refuse(&edge, call, kernel_denial(reason)).await;
            return Outcome::error(INVALID_PARAMS, &reason);
        }
    };
    let link = match vet(exchange, &policy, &mut call).await {
        Ok(link) => link,
        Err(denial) => return tool_error(&refuse(&edge, call, denial).await),
    };
    let id = call.id.clone();
    let pending = match edge
        .audit
        .begin(call.recorded(&edge, &json(&call.arguments)))
        .await
    {
        Ok(Admission::Admitted(pending)) => pending,
        Ok(Admission::Refused { reason }) => {
            edge.metrics.denied(KERNEL);
            return tool_error(&reason);
        }
        Err(error) => return tool_error(&store_failure(&edge, "the call was not sent", &error)),
    };
    edge.metrics.allowed();
    let answer = exchange
        .ask(link, "tools/call", Some(params), Some(id))
        .await;
    conclude(&edge, pending, answer)
        .await
        .unwrap_or_else(|error| {
            let what = "the call ran, and its result is withheld because it has no receipt";
            tool_error(&store_failure(&edge, what, &error))
        })
}

/// Fills in the call's name and arguments, and returns the params that the child will get.
fn read_params(params: Option<Json>, call: &mut Call) -> Result<Object, String> {
    let params = params.as_deref().and_then(Object::from_json);
    let mut params = params.ok_or("tools/call params must be an object")?;
    let unambiguous = params.refuse_ambiguous(&["name", "arguments", "_meta"]);
    unambiguous.map_err(|error| error.to_string())?;
    let name = params
        .text("name")
        .ok_or("tools/call requires a tool name")?;
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("a tool name may have {MAX_NAME_BYTES} bytes"));
    }
    call.tool_name = name;
    match params.get("arguments").map(unambiguous_value) {
        None | Some(Ok(Value::Null)) => {}
        Some(Ok(arguments @ Value::Object(_))) => call.arguments = arguments,
        Some(Ok(_)) => return Err("tools/call arguments must be an object".to_owned()),
        Some(Err(error)) => return Err(format!("tools/call arguments are refused: {error}")),
    }
    // Tasks are not advertised, and MCP has such a receiver run the call as a plain one.
    params.take("task");
    Ok(params)
}

/// Every check but the budget. It notes the grant in `call`, for the receipt.
async fn vet(exchange: &mut Exchange, policy: &Policy, call: &mut Call) -> Result<Link, Denial> {
    let (edge, session) = (exchange.edge.clone(), exchange.session.clone());
    let (capability, grant) = grants::tool(&edge, &session, &call.tool_name)
        .ok_or_else(|| kernel_denial("tool is not authorized by the active capability set"))?;
    let grant_index = grant.index;
    call.grant = Some(grant);
    let lapsed = |lapsed: Lapsed| {
        if let Lapsed::Unknown(_) = lapsed {
            edge.metrics.failed(Surface::Store);
        }
        kernel_denial(lapsed)
    };
    grants::holds(&edge, capability).await.map_err(lapsed)?;

    let metered = MeteredCall {
        principal: &call.principal,
        session: Some(&call.session),
        grant: &capability.scope.grants[grant_index as usize],
    };
    let started = Instant::now();
    let verdict = policy
        .judge(&call.tool_name, &json(&call.arguments))
        .without_approvals()
        .and_then(|()| policy.check_velocity(&edge.velocity, &metered, UnixMillis::now()));
    edge.metrics.evaluated(verdict.is_ok(), started.elapsed());
    verdict?;

    if let Some(link) = hosting::ready_link(&session) {
        return Ok(link);
    }
    // The wait can be long, and a revocation or a reload during it binds this call too.
    let link = exchange.await_link().await.map_err(kernel_denial)?;
    grants::holds(&edge, capability).await.map_err(lapsed)?;
    let current = edge.policy();
    if current.hash() != policy.hash() {
        call.policy_hash = current.hash().to_owned();
        current
            .judge(&call.tool_name, &json(&call.arguments))
            .without_approvals()?;
    }
    Ok(link)
}

/// Writes the receipt of a call that was sent, and only then gives up its answer.
async fn conclude(
    edge: &Edge,
    pending: PendingCall,
    answer: Result<Outcome, Interrupted>,
) -> Result<Outcome, TrustError> {
    let reason = match &answer {
        Ok(Outcome::Result(_)) => String::new(),
        Ok(Outcome::Error(error)) => {
            // Errors quote arguments, and a receipt is kept for good.
            let mut error = describe_error(error);
            if edge.policy().is_secret("", &error) {
                error = "whose text holds a secret".to_owned();
            }
            format!("tool server error: MCP server returned an error {error}")
        }
        Err(interrupted) => interrupted.to_string(),
    };
    let outcome = match &answer {
        Ok(Outcome::Result(result)) => CallOutcome::Allowed {
            result,
            is_error: Object::from_json(result).and_then(|result| result.parsed("isError"))
                == Some(true),
            masked_secrets: 0,
        },
        Ok(Outcome::Error(_)) => CallOutcome::Incomplete { reason: &reason },
        Err(Interrupted::Cancelled(_)) => CallOutcome::Cancelled { reason: &reason },
        Err(_) => {
            edge.metrics.failed(Surface::Child);
            edge.metrics.outcome_unknown();
            CallOutcome::Incomplete { reason: &reason }
        }
    };
    edge.audit.finish(pending, outcome).await?;
    Ok(answer.unwrap_or_else(|_| tool_error(&reason)))
}

/// Writes the receipt of a refusal, and returns what the client is told.
async fn refuse(edge: &Edge, call: Call, denial: Denial) -> String {
    edge.metrics.denied(denial.guard.as_str());
    match Box::pin(edge.audit.refuse(
        call.recorded(edge, &json(&call.arguments)),
        denial.guard.as_str(),
        &denial.reason,
    ))
    .await
    {
        Ok(()) => denial.reason,
        Err(error) => {
            let failure = store_failure(edge, "this refusal has no receipt yet", &error);
            format!("{}; {failure}", denial.reason)
        }
    }
}

fn kernel_denial(reason: impl ToString) -> Denial {
    Denial {
        guard: GuardName::Kernel,
        reason: reason.to_string(),
    }
}

fn store_failure(edge: &Edge, consequence: &str, error: &TrustError) -> String {
    edge.metrics.failed(Surface::Store);
    tracing::error!(error = ?error.to_string(), "{consequence}");
    format!("internal error: {consequence}: {error}")
}

/// A refusal is a result, so that the model behind the client reads it.
fn tool_error(text: &str) -> Outcome {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct ToolError<'a> {
        content: [Text<'a>; 1],
        is_error: bool,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "text")]
    struct Text<'a> {
        text: &'a str,
    }
    Outcome::Result(json(&ToolError {
        content: [Text { text }],
        is_error: true,
    }))
}
