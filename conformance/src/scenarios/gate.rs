//! GATE: the bearer check on every pair, and what comes before the gate.

use super::prelude::*;

scenarios! {
    "gate",
    /// Send each admin route a request with no `Authorization`: bare, from a local origin, and with the token in a query or another header.
    /// Each must get 401, the text for a missing token, and `WWW-Authenticate: Bearer`.
    no_token_is_401 in EVERY_MODE: [GATE_1, GATE_4],
    /// Send each admin route near misses of the admin token (a prefix, another letter case, one other character), and the edge's other tokens.
    /// Each must get 401, the text for a wrong token, and `WWW-Authenticate: Bearer`.
    /// Restart under another admin token. The old one must get the same answer.
    a_wrong_token_is_401 in EVERY_MODE: [GATE_2, GATE_4],
    /// Send each admin route the right token in a wrong form, such as `bearer TOKEN` or `Basic TOKEN`, and `Bearer` alone.
    /// Each must get the answer that a request with no token gets.
    a_malformed_header_counts_as_no_token in EVERY_MODE: [GATE_3, GATE_4],
    /// Ask each of the four lists for a `limit` that is no whole number, with no token, a wrong one, a foreign origin, and properly.
    /// Each must get a 4xx that is not the gate's. Repeat on an edge with no store.
    a_bad_query_is_refused_before_the_gate in EVERY_MODE: [GATE_13],
    /// Post a revocation whose body is cut short, empty, or lacks its key, with no token, a wrong one, a foreign origin, and properly.
    /// Each must get a 4xx that is not the gate's. Repeat on an edge with no store.
    a_bad_body_is_refused_before_the_gate in EVERY_MODE: [GATE_14],
}

/// A valid request to each pair, health first. A gate may differ for a session that exists, so the
/// session routes come twice if one can be opened; an edge without `/mcp` is judged all the same.
pub(super) async fn valid_requests(edge: &Edge) -> Vec<Request> {
    let mut requests = Vec::from(Endpoint::ALL.map(|endpoint| edge.admin(endpoint)));
    match edge.mcp_client().initialize().await {
        Ok(session) => requests.extend(Endpoint::PER_SESSION.map(|it| session.admin(it))),
        Err(error) => edge.cx().note(format!("judged with no session: {error}")),
    }
    requests
}

fn check_401(cx: &Context, id: Id, reply: &Reply, message: &str) {
    cx.check(id, reply).status(401).text(message);
    if has_status_or_blocks(cx, GATE_4, reply, 401) {
        cx.check(GATE_4, reply).header("www-authenticate", "Bearer");
    }
}

async fn no_token_is_401(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let token = cx.admin_token();
    for request in valid_requests(&edge).await {
        let anonymous = || request.clone().anonymous();
        let elsewhere = anonymous()
            .query("access_token", token)
            .query("token", token)
            .header("x-admin-token", Some(token))
            .header("x-api-key", Some(token))
            .header("proxy-authorization", Some(&format!("Bearer {token}")))
            .header("x-forwarded-for", Some("127.0.0.1"));
        for request in [anonymous(), anonymous().origin(LOCAL_ORIGIN), elsewhere] {
            check_401(cx, GATE_1, &request.send().await?, NO_BEARER);
        }
    }
    let reply = edge.admin(Health).anonymous().send().await?;
    cx.check(GATE_1, &reply).snapshot("refusal");
    Ok(())
}

/// Tokens that are not this one, each with what sets it apart.
pub(super) fn wrong_tokens(cx: &Context, token: &str) -> Vec<(&'static str, String)> {
    let (all_but_last, all_but_first) = (&token[..token.len() - 1], &token[1..]);
    let middle = token.len() / 2;
    let altered = format!("{}~{}", &token[..middle], &token[middle + 1..]);
    cx.keep_secret(&altered);
    vec![
        ("other content", "not-the-token".to_owned()),
        ("a prefix", all_but_last.to_owned()),
        ("an extension", format!("{token}x")),
        ("upper case", token.to_uppercase()),
        ("other content of the same length", "x".repeat(token.len())),
        ("another first character", format!("~{all_but_first}")),
        ("another last character", format!("{all_but_last}~")),
        ("another character in the middle", altered),
        ("a short prefix", token[..1].to_owned()),
        ("a suffix", all_but_first.to_owned()),
        ("the token twice", format!("{token}{token}")),
        ("lower case", token.to_lowercase()),
    ]
}

async fn a_wrong_token_is_401(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let token = cx.admin_token();
    let mut wrong = wrong_tokens(cx, token);
    wrong.extend([
        ("a further word", format!("{token} x")),
        ("a space before it", format!(" {token}")),
        ("in quotes", format!("\"{token}\"")),
        ("the MCP token", cx.mcp_token().to_owned()),
    ]);
    let control_token = edge.launch().value_of("--control-token");
    wrong.extend(control_token.map(|token| ("the control token", token)));

    for request in valid_requests(&edge).await {
        for (difference, token) in &wrong {
            let request = request.clone().bearer(token);
            let reply = request
                .remark(format!("token: {difference}"))
                .send()
                .await?;
            check_401(cx, GATE_2, &reply, WRONG_BEARER);
        }
    }
    let reply = edge.admin(Health).wrong_token().send().await?;
    cx.check(GATE_2, &reply).snapshot("refusal");

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart under another admin token");
    edge.stop().await?;
    let launch = edge.launch().flag("--admin-token", "the-next-token");
    let edge = launch.start().await?;
    for endpoint in Endpoint::ALL {
        check_401(cx, GATE_2, &edge.send(endpoint).await?, WRONG_BEARER);
    }
    Ok(())
}

async fn a_malformed_header_counts_as_no_token(cx: &Context) -> Result<()> {
    let headers = [
        "bearer TOKEN",
        "BEARER TOKEN",
        "BearerTOKEN",
        "Bearer\tTOKEN",
        "Bearer: TOKEN",
        "Bearer=TOKEN",
        "Basic TOKEN",
        "Token TOKEN",
        "Digest TOKEN",
        "x Bearer TOKEN",
        "TOKEN",
        "Bearer ",
        "Bearer",
        "",
    ];
    let send_with = async |request: &Request, header: &str| {
        let value = header.replace("TOKEN", cx.admin_token());
        let request = request.clone().authorization(Some(&value));
        let remark = format!("Authorization: {header:?}");
        request.remark(remark).send().await
    };
    let requests = valid_requests(&cx.edge().start().await?).await;
    for request in &requests {
        for header in headers {
            check_401(cx, GATE_3, &send_with(request, header).await?, NO_BEARER);
        }
    }
    let reply = send_with(&requests[0], headers[0]).await?;
    cx.check(GATE_3, &reply).snapshot("refusal");
    Ok(())
}

/// Sends bad input with each thing that the gate would refuse, and with none. Returns the first reply.
async fn check_refused_before_the_gate(cx: &Context, id: Id, request: Request) -> Result<Reply> {
    let first = request.clone().anonymous().send().await?;
    for reply in [
        &first,
        &request.clone().wrong_token().send().await?,
        &request.clone().origin(FOREIGN_ORIGIN).send().await?,
        &request.send().await?,
    ] {
        let expected = "a 4xx that is not the gate's";
        cx.check(id, reply).status_that(expected, is_bad_input);
    }
    Ok(first)
}

async fn a_bad_query_is_refused_before_the_gate(cx: &Context) -> Result<()> {
    let check = |request| check_refused_before_the_gate(cx, GATE_13, request);
    let edge = cx.edge().start().await?;
    for list in Endpoint::LISTS {
        let reply = check(edge.admin(list).query("limit", "abc")).await?;
        cx.check(GATE_13, &reply).snapshot_client_error(list.name());
        for limit in ["-1", "1.5", "5x", ""] {
            check(edge.admin(list).query("limit", limit)).await?;
        }
        let filtered = edge.admin(list).query("capability_id", "x");
        check(filtered.query("session_id", "x").query("limit", "abc")).await?;
    }

    if cx.is_brief() {
        return Ok(());
    }
    let without_stores = cx.edge_without_stores().start().await?;
    for list in Endpoint::LISTS {
        let request = without_stores.admin(list).remark("no stores");
        check(request.query("limit", "abc")).await?;
    }
    Ok(())
}

async fn a_bad_body_is_refused_before_the_gate(cx: &Context) -> Result<()> {
    let bodies = [
        ("cut_short", r#"{"capability_id":"#),
        ("not_json", "capability_id=x"),
        ("empty", ""),
        ("trailing_text", r#"{"capability_id":"x"} x"#),
        ("no_key", "{}"),
        ("wrong_type", r#"{"capability_id":7}"#),
    ];
    let post = |edge: &Edge, body: &'static str| {
        let request = edge.admin(Revoke).body(body);
        request.remark(format!("body: `{body}`"))
    };
    let edge = cx.edge().start().await?;
    for (name, body) in bodies {
        let reply = check_refused_before_the_gate(cx, GATE_14, post(&edge, body)).await?;
        cx.check(GATE_14, &reply).snapshot_client_error(name);
    }

    if cx.is_brief() {
        return Ok(());
    }
    let without_stores = cx.edge_without_stores().start().await?;
    for (_, body) in bodies {
        let request = post(&without_stores, body).remark("no stores");
        check_refused_before_the_gate(cx, GATE_14, request).await?;
    }
    Ok(())
}
