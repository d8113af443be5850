//! FORWARD: an edge under `--control-url`. Admission is off throughout, because the fake plane
//! does not speak the admission protocol, and no requirement asks for it.

pub mod data;
pub mod failure;
pub mod trust;

use anyhow::Result;
use serde_json::Value;

use crate::harness::{Context, Edge, Endpoint, Reply, Session};
use crate::requirements::Id;
use crate::snapshot::differences;

/// The path at the plane that a pair consults.
fn plane_path(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Endpoint::Health | Endpoint::Authority | Endpoint::Rotate => "/v1/authority",
        Endpoint::ToolReceipts => "/v1/receipts/tools",
        Endpoint::ChildReceipts => "/v1/receipts/children",
        Endpoint::Budgets => "/v1/budgets",
        _ => "/v1/revocations",
    }
}

/// The reply holds all of `data` at `pointer`. Its objects may have further keys.
fn carries(cx: &Context, id: Id, reply: &Reply, pointer: &str, data: &Value) {
    let mut check = cx.check(id, reply).status(200);
    let missed = differences(data, reply.at(pointer))
        .into_iter()
        .filter(|each| !each.is_addition());
    // A key that is wrong in every row would otherwise fill the report.
    for difference in missed.take(3) {
        check = check.field(&format!("{pointer}{}", difference.pointer), difference.old);
    }
}

/// Leaves an ended session in the edge's session file, and stops the edge. An edge that has no
/// token, or has a local store beside its plane, need not be able to open one.
async fn tombstone_of_a_local_run(edge: &Edge) -> Result<Session> {
    let session = edge.open_session().await?;
    session.set_up(Endpoint::Shutdown).await?;
    edge.stop().await?;
    Ok(session)
}
