//! `GET /admin/ext/approvals`, and a held call's `approve` and `deny`.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, post};

use super::error::{AdminError, Reply};
use super::gate::{Gate, Guarded, Operation};
use chio_auth::Permission;
use chio_gateway::approvals::Decision;
use chio_types::api::approvals::{Decided, DecisionBody};
use chio_types::ids::ApprovalId;
use chio_types::jsonrpc::json;
use chio_types::offload::offload;

const MAX_REASON_BYTES: usize = 1024;

pub(crate) async fn list(gate: Gate) -> Result<impl IntoResponse, AdminError> {
    let (edge, operator) = gate.admit_as()?;
    let list = (edge.approvals).list(&operator.name, operator.may(Permission::Decide).is_ok());
    let calls = list.approvals.iter().chain(&list.approved);
    let bytes = calls.map(|it| it.arguments.get().len()).sum();
    let body = offload(bytes, move || Box::<str>::from(json(&list)));
    Ok(([(CONTENT_TYPE, "application/json")], body.await))
}

pub(crate) fn decide(is_approved: bool) -> MethodRouter<Guarded> {
    post(move |gate, Path(id), body| decision(gate, id, is_approved, body))
}

/// The body is optional, with or without a content type.
async fn decision(gate: Gate, id: ApprovalId, is_approved: bool, body: Bytes) -> Reply<Decided> {
    let write = gate.admit_to(match is_approved {
        true => Operation::Approve,
        false => Operation::Deny,
    })?;
    let DecisionBody { reason } = match body.trim_ascii() {
        [] => DecisionBody::default(),
        body => serde_json::from_slice(body)
            .map_err(|error| AdminError::Invalid(format!("the body is refused: {error}")))?,
    };
    if reason
        .as_ref()
        .is_some_and(|it| it.len() > MAX_REASON_BYTES)
    {
        return Err(AdminError::Invalid(format!(
            "a reason may have {MAX_REASON_BYTES} bytes"
        )));
    }
    let (edge, by) = (write.edge.clone(), write.operator.name.to_string());
    let decision = Decision {
        is_approved,
        by: by.clone(),
        reason,
    };
    let call = edge.approvals.find(&id, &decision)?;
    let parameters = serde_json::json!({
        "id": id, "principal": call.principal, "reason": decision.reason, "server": call.server, "tool": call.tool,
    });
    let work = async move {
        edge.approvals.decide(&id, decision)?;
        tracing::info!(approval = %id, is_approved, ?by, "admin decided on a call");
        Ok(Json(Decided {
            approved: is_approved,
            by,
            id,
        }))
    };
    write.perform(parameters, work).await
}
