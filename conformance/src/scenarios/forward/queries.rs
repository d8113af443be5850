//! What an edge asks of the control plane.

use std::collections::BTreeMap;

use super::{AWKWARD, plane_path, start_forwarding};
use crate::harness::ControlPlane;
use crate::scenarios::prelude::*;

scenarios! {
    "forward",
    /// Ask each list with each filter, with all, with an empty one and with none, under limits from 0 to over 200.
    /// The plane must get just those filters, under their camelCase names, and the clamped limit.
    filters_and_the_clamped_limit_reach_the_plane in FORWARDED: [FORWARD_2],
}

/// Each filter of a list: its admin name, its name at the plane, and a value for it.
fn filters(list: Endpoint) -> &'static [(&'static str, &'static str, &'static str)] {
    match list {
        ToolReceipts => &[
            ("capability_id", "capabilityId", "some-capability"),
            ("tool_server", "toolServer", "some-server"),
            ("tool_name", "toolName", AWKWARD),
            ("decision", "decision", "deny"),
        ],
        ChildReceipts => &[
            ("session_id", "sessionId", "some-session"),
            ("parent_request_id", "parentRequestId", "some-parent"),
            ("request_id", "requestId", AWKWARD),
            ("operation_kind", "operationKind", "create_message"),
            ("terminal_state", "terminalState", "completed"),
        ],
        _ => &[("capability_id", "capabilityId", AWKWARD)],
    }
}

async fn filters_and_the_clamped_limit_reach_the_plane(cx: &Context) -> Result<()> {
    let (plane, edge) = start_forwarding(cx, |it| it).await?;
    for list in Endpoint::LISTS {
        let all = filters(list);
        let (name, plane_name, _) = all[0];
        let ask =
            |filters, limit, clamped| check_query(&edge, &plane, list, filters, limit, clamped);
        for filter in all.chunks(1) {
            ask(filter, None, 50).await?;
            ask(filter, Some(120), 120).await?;
        }
        let empty = [(name, plane_name, "")];
        check_query(&edge, &plane, list, &empty, None, 50).await?;
        ask(all, Some(7), 7).await?;
        ask(all, Some(100_000), 200).await?;
        ask(all, Some(0), 1).await?;
        ask(&[], None, 50).await?;
        for (limit, clamped) in [(0, 1), (1, 1), (200, 200), (201, 200), (65_537, 200)] {
            ask(&[], Some(limit), clamped).await?;
        }
    }
    Ok(())
}

/// The plane gets these filters and this limit, and no other filter.
async fn check_query(
    edge: &Edge,
    plane: &ControlPlane,
    list: Endpoint,
    given: &[(&str, &str, &str)],
    limit: Option<u32>,
    clamped: u32,
) -> Result<()> {
    let mut request = edge.admin(list);
    let mut expected = BTreeMap::from([("limit".to_owned(), clamped.to_string())]);
    for (name, plane_name, value) in given {
        request = request.query(name, value);
        expected.insert(plane_name.to_string(), value.to_string());
    }
    if let Some(limit) = limit {
        request = request.query("limit", limit);
    }
    plane.take_calls();
    let reply = request.send().await?;

    let is_known =
        |key: &str| key == "limit" || filters(list).iter().any(|(_, name, _)| *name == key);
    let calls = plane
        .take_calls()
        .into_iter()
        .filter(|call| call.is(&Method::GET, plane_path(list)));
    let mut queries: Vec<_> = calls.map(|call| call.query).collect();
    queries
        .iter_mut()
        .for_each(|query| query.retain(|key, _| is_known(key)));
    edge.cx().check(FORWARD_2, &reply).status(200).that(
        &format!("the query of GET {}", plane_path(list)),
        queries.contains(&expected),
        &json!([expected]).to_string(),
        &json!(queries).to_string(),
    );
    Ok(())
}
