//! GATE: the gate answers the same, whatever lies behind it and whatever came before.

use anyhow::Result;

use super::steps::{FOREIGN_ORIGIN, NO_BEARER, ORIGIN_NOT_ALLOWED, WRONG_BEARER};
use crate::harness::{Context, Pair};

scenarios! {
    "gate",
    neither_a_missing_store_nor_an_earlier_request_opens_it: ["GATE-1", "GATE-2", "GATE-7"],
}

async fn neither_a_missing_store_nor_an_earlier_request_opens_it(cx: &Context) -> Result<()> {
    let edge = cx.bare().start().await?;
    let mut requests = Vec::from(Pair::ALL.map(|pair| edge.admin(pair)));
    // An edge without `/mcp` is judged all the same.
    if let Ok(session) = edge.mcp_client().initialize().await {
        session.ask(Pair::Shutdown).await?;
        requests.extend(Pair::PER_SESSION.map(|pair| session.admin(pair).remark("ended")));
    }
    let filtered = |list| {
        edge.admin(list)
            .query("capability_id", "x")
            .query("limit", 1)
    };
    requests.extend(Pair::LISTS.map(filtered));

    for request in requests {
        let valid = || request.clone().remark("no stores, after a valid request");
        for (id, refused, status, message) in [
            ("GATE-1", valid().authorization(None), 401, NO_BEARER),
            ("GATE-2", valid().bearer("wrong"), 401, WRONG_BEARER),
            (
                "GATE-7",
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
