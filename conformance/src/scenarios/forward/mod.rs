//! FORWARD: an edge under `--control-url`. Admission is off throughout, because the fake plane
//! does not speak the admission protocol, and no requirement asks for it.

pub(crate) mod data;
pub(crate) mod failure;
pub(crate) mod queries;
pub(crate) mod trust;

use super::prelude::*;
use crate::harness::ControlPlane;
use crate::snapshot::differences;

/// Changes meaning unless it is encoded once, and decoded once.
const AWKWARD: &str = "A b&c=d+e%20/é#?";

/// Starts an edge that has a plane and no store, but for what `adjust` adds. In a tour, both are the tour's.
async fn start_forwarding(
    cx: &Context,
    adjust: impl FnOnce(Launch) -> Launch,
) -> Result<(ControlPlane, Edge)> {
    let edge = adjust(cx.control_plane()?.edge()).start().await?;
    let plane = edge.launch().plane().cloned();
    Ok((plane.context("the edge has no control plane")?, edge))
}

/// The path at the plane that a pair consults.
fn plane_path(endpoint: Endpoint) -> &'static str {
    match endpoint {
        Health | Authority | Rotate => "/v1/authority",
        ToolReceipts => "/v1/receipts/tools",
        ChildReceipts => "/v1/receipts/children",
        Budgets => "/v1/budgets",
        _ => "/v1/revocations",
    }
}

/// The reply holds all of `data` at `pointer`. Its objects may have further keys.
fn carries(cx: &Context, id: Id, reply: &Reply, pointer: &str, data: &Value) {
    let mut check = cx.check(id, reply).status(200);
    let [data, carried] = [data, reply.at(pointer)].map(in_a_fixed_order);
    let missed = differences(&data, &carried)
        .into_iter()
        .filter(|each| !each.is_addition());
    // A key that is wrong in every row would otherwise fill the report.
    for difference in missed.take(3) {
        let place = format!("the value at {pointer}{}", difference.pointer);
        check = check.equal(&place, difference.new, difference.old);
    }
}

/// The order of the trusted keys is free, and so is that of rows within one second. Which time
/// comes first is a matter of BUDGET-5 and REVOKE-11.
fn in_a_fixed_order(body: &Value) -> Value {
    let mut body = body.clone();
    for list in ["trustedPublicKeys", "revocations", "usages"] {
        if let Some(Value::Array(rows)) = body.get_mut(list) {
            let name = |row: &Value| json!([row.as_str(), row["capabilityId"], row["grantIndex"]]);
            rows.sort_by_cached_key(|row| name(row).to_string());
        }
    }
    body
}

/// Leaves an ended session in the edge's session file, and stops the edge. An edge that has no
/// token, or has a local store beside its plane, need not be able to open one.
async fn tombstone_of_a_local_run(edge: &Edge) -> Result<Session> {
    let session = edge.open_session().await?;
    session.set_up(Shutdown).await?;
    edge.stop().await?;
    Ok(session)
}
