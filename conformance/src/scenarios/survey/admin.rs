//! Unusual requests to the admin routes.

use crate::harness::UNKNOWN_SESSION;
use crate::scenarios::prelude::*;

scenarios! {
    "survey",
    /// Sends the admin routes other methods, paths, headers, queries and bodies than the usual ones.
    unusual_admin_requests in EVERY_MODE: [ENFORCE_7],
}

/// Under the limit of the reference server, and over it.
const LARGE_BODIES: [usize; 3] = [60 << 10, 2000 << 10, 2100 << 10];

async fn unusual_admin_requests(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    for tool in ["echo", "sample", "greet"] {
        session.use_tool(tool).await?;
    }
    session.trust_at_rest().await?;
    methods_and_headers(&session).await?;
    queries(&edge).await?;
    revocations(&edge).await
}

async fn methods_and_headers(session: &Session) -> Result<()> {
    let (cx, edge) = (session.cx(), session.edge());
    for endpoint in Endpoint::ALL {
        let path = endpoint.path(UNKNOWN_SESSION);
        for method in [Method::HEAD, Method::OPTIONS, Method::PATCH] {
            edge.admin(endpoint).method(method).send().await?;
        }
        let slashed = edge.request(endpoint.method(), &format!("{path}/"));
        slashed.bearer(cx.admin_token()).send().await?;
        if endpoint.method() == Method::GET {
            let request = || session.admin(endpoint);
            request().origin(LOCAL_ORIGIN).send().await?;
            request().query("unheard_of", "1").send().await?;
            for (name, value) in [
                ("accept", "text/html"),
                ("accept", "application/openmetrics-text; version=1.0.0"),
                ("accept", "application/json"),
                ("accept-encoding", "gzip, br"),
                ("if-none-match", "*"),
                ("x-forwarded-for", "192.0.2.1"),
                ("host", "edge.example.test"),
            ] {
                let request = request().header(name, Some(value));
                request.remark(format!("{name}: {value}")).send().await?;
            }
        }
    }
    for origin in [
        "http://127.1",
        "https://LOCALHOST",
        "ws://localhost",
        "http://localhost./",
    ] {
        edge.admin(Health).origin(origin).send().await?;
    }
    let spaced = edge.admin(Health).bearer(&format!(" {}", cx.admin_token()));
    spaced.remark("two spaces after Bearer").send().await?;
    let in_capitals = edge.admin_for(Trust, &session.id().to_uppercase());
    in_capitals.remark("the id in capitals").send().await?;
    for id in ["short", "%20", "%FF", &"x".repeat(300)] {
        edge.admin_for(Trust, id).send().await?;
    }
    for path in ["/", "/admin", "/admin/", "/unheard-of"] {
        edge.request(Method::GET, path).send().await?;
    }
    Ok(())
}

async fn queries(edge: &Edge) -> Result<()> {
    for list in Endpoint::LISTS {
        let request = || edge.admin(list);
        for limit in [
            "",
            "abc",
            "-1",
            "1.5",
            "+1",
            "01",
            "4294967296",
            "18446744073709551616",
        ] {
            request().query("limit", limit).send().await?;
        }
        request().query("limit", 1).query("limit", 2).send().await?;
        let filters: &[(&str, &str)] = match list {
            ToolReceipts => &[
                ("capability_id", "never-issued"),
                ("tool_server", SERVER_ID),
                ("tool_name", "echo"),
                ("decision", "allow"),
            ],
            ChildReceipts => &[
                ("session_id", "unknown"),
                ("parent_request_id", "unknown"),
                ("request_id", "unknown"),
                ("operation_kind", "create_message"),
                ("terminal_state", "completed"),
            ],
            _ => &[("capability_id", "never-issued")],
        };
        for (key, value) in filters {
            for value in [
                *value,
                "",
                "unheard_of",
                &value.to_uppercase(),
                &format!(" {value}"),
            ] {
                request().query(key, value).send().await?;
            }
            request().query(key, value).query(key, value).send().await?;
        }
    }
    Ok(())
}

async fn revocations(edge: &Edge) -> Result<()> {
    let revoke = |body: &str| edge.admin(Revoke).body(body);
    for body in [
        r#"{"capability_id":"with-more-keys","reason":"lost"}"#,
        r#"{"capability_id":""}"#,
        r#"{"capability_id":" Padded é/+ "}"#,
        r#"{"capability_id":7}"#,
        r#"{"capability_id":null}"#,
        r#"{"capability_id":"one","capability_id":"two"}"#,
        r#"["in-a-list"]"#,
    ] {
        revoke(body).remark(body).send().await?;
    }
    edge.revoke(&"x".repeat(2000))
        .remark("a long id")
        .send()
        .await?;
    for media_type in [
        None,
        Some("text/plain"),
        Some("application/json; charset=utf-8"),
        Some("application/vnd.api+json"),
    ] {
        let request = revoke(r#"{"capability_id":"typed"}"#).header("content-type", media_type);
        request
            .remark(media_type.unwrap_or("no type"))
            .send()
            .await?;
    }
    // Rows of one second have an order of the edge's choosing. Those of two do not show it.
    let ids = ["tie-c", "tie-f", "tie-a", "tie-e", "tie-b", "tie-d"];
    wait_until((now_millis() / 1000 + 1) * 1000).await;
    for id in ids {
        edge.revoke(id).remark(id).send().await?;
    }
    let newest = edge.admin(Revocations).query("limit", ids.len());
    let list = newest.remark("of one second").send().await?;
    let times = list.column("/revocations", "revokedAt");
    if times.first() == times.last() {
        let order = list.column("/revocations", "capabilityId");
        let order = Vec::from_iter(order.iter().filter_map(Value::as_str)).join(", ");
        (edge.cx()).observe_fact("revocations of one second", json!({"order": order}));
    }
    let first = || edge.admin(Revocations).query("capability_id", "typed");
    let before = first().remark("before it is revoked again").send().await?;
    edge.revoke("typed").remark("again").send().await?;
    let after = first().remark("after it is revoked again").send().await?;
    let stays = before.at("/revocations/0/revokedAt") == after.at("/revocations/0/revokedAt");
    (edge.cx()).observe_fact("a second revocation", json!({"keeps revokedAt": stays}));
    // Last, as an edge may close the connection on them.
    for size in LARGE_BODIES {
        let body = format!(r#"{{"capability_id":"large"{}}}"#, " ".repeat(size));
        revoke(&body)
            .remark(format!("{} KiB", size >> 10))
            .send()
            .await?;
    }
    Ok(())
}
