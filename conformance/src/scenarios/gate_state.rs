//! GATE: the gate answers the same, whatever lies behind it and whatever came before.

use anyhow::Result;

use super::steps::{FOREIGN_ORIGIN, NO_BEARER, ORIGIN_NOT_ALLOWED, WRONG_BEARER};
use crate::harness::{Context, Endpoint};
use crate::requirements::ids::*;

scenarios! {
    "gate",
    neither_a_missing_store_nor_an_earlier_request_opens_it: [GATE_1, GATE_2, GATE_7],
}

async fn neither_a_missing_store_nor_an_earlier_request_opens_it(cx: &Context) -> Result<()> {
    let edge = cx.edge_without_stores().start().await?;
    let mut requests = Vec::from(Endpoint::ALL.map(|endpoint| edge.admin(endpoint)));
    // An edge without `/mcp` is judged all the same.
    if let Ok(session) = edge.mcp_client().initialize().await {
        session.send(Endpoint::Shutdown).await?;
        requests
            .extend(Endpoint::PER_SESSION.map(|endpoint| session.admin(endpoint).remark("ended")));
    }
    let filtered = |list| {
        edge.admin(list)
            .query("capability_id", "x")
            .query("limit", 1)
    };
    requests.extend(Endpoint::LISTS.map(filtered));

    for request in requests {
        let valid = || request.clone().remark("no stores, after a valid request");
        for (id, refused, status, message) in [
            (GATE_1, valid().authorization(None), 401, NO_BEARER),
            (GATE_2, valid().bearer("wrong"), 401, WRONG_BEARER),
            (
                GATE_7,
                valid().origin(FOREIGN_ORIGIN),
                403,
                ORIGIN_NOT_ALLOWED,
            ),
        ] {
            // On the same connection, where the edge keeps it open.
            request.send().await?;
            cx.check(id, &refused.send().await?)
                .status(status)
                .text(message);
        }
    }
    Ok(())
}
