//! `GET /admin/ext/policies/{hash}`.

use axum::Json;
use axum::extract::Path;

use super::error::Reply;
use super::gate::Gate;
use chio_types::api::policies::{HashPrefix, PolicyText};

pub(crate) async fn read(gate: Gate, Path(prefix): Path<HashPrefix>) -> Reply<PolicyText> {
    let edge = gate.admit()?;
    Ok(Json(edge.monitor.policy_texts.find(&prefix).await??))
}
