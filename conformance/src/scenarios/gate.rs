//! GATE: the bearer check on every pair, and what comes before and after the gate.

use anyhow::{Result, ensure};

use super::steps::{
    FOREIGN_ORIGIN, NEVER, NO_BEARER, WRONG_BEARER, admin_state, is_bad_input, provoked,
};
use crate::harness::{Context, Edge, Endpoint, Reply, Request, Timing};
use crate::requirements::ids::*;

scenarios! {
    "gate",
    no_token_is_401: [GATE_1, GATE_4],
    a_wrong_token_is_401: [GATE_2, GATE_4],
    a_malformed_header_counts_as_no_token: [GATE_3, GATE_4],
    a_refused_write_changes_nothing: [GATE_10],
    a_bad_query_is_refused_before_the_gate: [GATE_13],
    a_bad_body_is_refused_before_the_gate: [GATE_14],
}

/// A valid request to each pair, health first. A gate may differ for a session that exists, so the
/// session routes come twice if one can be opened; an edge without `/mcp` is judged all the same.
pub(super) async fn valid_requests(cx: &Context) -> Result<Vec<Request>> {
    let edge = cx.edge().start().await?;
    let mut requests = Vec::from(Endpoint::ALL.map(|endpoint| edge.admin(endpoint)));
    if let Ok(session) = edge.mcp_client().initialize().await {
        requests.extend(Endpoint::PER_SESSION.map(|endpoint| session.admin(endpoint)));
    }
    Ok(requests)
}

fn check_401(cx: &Context, id: Id, reply: &Reply, message: &str) {
    cx.check(id, reply).status(401).text(message);
    if provoked(cx, GATE_4, reply, 401) {
        cx.check(GATE_4, reply).header("www-authenticate", "Bearer");
    }
}

async fn no_token_is_401(cx: &Context) -> Result<()> {
    let requests = valid_requests(cx).await?;
    let anonymous = |request: &Request| request.clone().authorization(None).remark("no token");
    for request in requests.iter().map(anonymous) {
        let from_localhost = request.clone().origin("http://localhost:3000");
        let token_in_query = request.clone().query("access_token", cx.admin_token());
        for request in [request, from_localhost, token_in_query] {
            check_401(cx, GATE_1, &request.send().await?, NO_BEARER);
        }
    }
    cx.check(GATE_1, &anonymous(&requests[0]).send().await?)
        .snapshot("refusal");
    Ok(())
}

async fn a_wrong_token_is_401(cx: &Context) -> Result<()> {
    let token = cx.admin_token();
    let (all_but_last, all_but_first) = (&token[..token.len() - 1], &token[1..]);
    let middle = token.len() / 2;
    let altered = format!("{}x{}", &token[..middle], &token[middle + 1..]);
    cx.keep_secret(&altered);
    let wrong_tokens = [
        ("other content", "not-the-admin-token".to_owned()),
        ("other content of the same length", "x".repeat(token.len())),
        ("another first character", format!("x{all_but_first}")),
        ("another last character", format!("{all_but_last}x")),
        ("another character in the middle", altered),
        ("a prefix", all_but_last.to_owned()),
        ("a short prefix", token[..1].to_owned()),
        ("a suffix", all_but_first.to_owned()),
        ("an extension", format!("{token}x")),
        ("the token twice", format!("{token}{token}")),
        ("a further word", format!("{token} x")),
        ("a space before it", format!(" {token}")),
        ("upper case", token.to_uppercase()),
        ("lower case", token.to_lowercase()),
    ];
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for (difference, token) in &wrong_tokens {
            let reply = request
                .clone()
                .bearer(token)
                .remark(format!("token: {difference}"))
                .send()
                .await?;
            check_401(cx, GATE_2, &reply, WRONG_BEARER);
        }
    }
    let reply = requests[0]
        .clone()
        .bearer("wrong")
        .remark("a wrong token")
        .send()
        .await?;
    cx.check(GATE_2, &reply).snapshot("refusal");
    Ok(())
}

async fn a_malformed_header_counts_as_no_token(cx: &Context) -> Result<()> {
    let headers = [
        "bearer TOKEN",
        "BEARER TOKEN",
        "BearerTOKEN",
        "Bearer\tTOKEN",
        "Bearer: TOKEN",
        "Basic TOKEN",
        "Token TOKEN",
        "x Bearer TOKEN",
        "TOKEN",
        "Bearer ",
        "Bearer",
        "",
    ];
    let with = |request: &Request, header: &str| {
        let value = header.replace("TOKEN", cx.admin_token());
        request
            .clone()
            .authorization(Some(&value))
            .remark(format!("Authorization: {header:?}"))
    };
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for header in headers {
            check_401(cx, GATE_3, &with(request, header).send().await?, NO_BEARER);
        }
    }
    cx.check(GATE_3, &with(&requests[0], headers[0]).send().await?)
        .snapshot("refusal");
    Ok(())
}

async fn a_refused_write_changes_nothing(cx: &Context) -> Result<()> {
    let edge = cx.edge().timing(Timing::DrainGrace, NEVER).start().await?;
    let session = edge.open_session().await?;
    let [capability, _] = session.capabilities().await?;
    let writes = [
        edge.admin(Endpoint::Rotate),
        edge.revoke(&capability),
        session.admin(Endpoint::RevokeTrust),
        session.admin(Endpoint::Drain),
        session.admin(Endpoint::Shutdown),
    ];
    let mut before = admin_state(&edge).await?;
    let mut all_held = true;
    for write in &writes {
        let lower_case_scheme = format!("bearer {}", cx.admin_token());
        for (request, status) in [
            (write.clone().authorization(None).remark("no token"), 401),
            (
                write
                    .clone()
                    .authorization(Some(&lower_case_scheme))
                    .remark("a malformed header"),
                401,
            ),
            (write.clone().bearer("wrong").remark("a wrong token"), 401),
            (
                write.clone().bearer(cx.mcp_token()).remark("the MCP token"),
                401,
            ),
            (write.clone().origin(FOREIGN_ORIGIN), 403),
            (write.clone().origin("null"), 403),
        ] {
            let reply = request.send().await?;
            let after = admin_state(&edge).await?;
            if provoked(cx, GATE_10, &reply, status) {
                cx.check(GATE_10, &reply)
                    .equal("the state afterwards", &after, &before);
            }
            all_held &= after == before;
            before = after;
        }
    }
    if all_held {
        cx.check(GATE_10, &session.echo("hi").await?).tool_success();
        confirm_writes_act(&edge, &writes).await?;
    }
    Ok(())
}

/// "Nothing changed" means something only if the same requests, let through, do change things.
async fn confirm_writes_act(edge: &Edge, writes: &[Request]) -> Result<()> {
    for write in writes {
        let before = admin_state(edge).await?;
        let reply = write.set_up().await?;
        ensure!(
            admin_state(edge).await? != before,
            "{} changes nothing even with the right token",
            reply.label
        );
    }
    Ok(())
}

/// Sends bad input with each thing that the gate would refuse, and with none. Returns the first reply.
async fn check_refused_before_the_gate(cx: &Context, id: Id, request: Request) -> Result<Reply> {
    let first = request
        .clone()
        .authorization(None)
        .remark("no token")
        .send()
        .await?;
    let expected = "a 4xx that is not the gate's";
    cx.check(id, &first).status_that(expected, is_bad_input);
    for request in [
        request.clone().bearer("wrong").remark("a wrong token"),
        request.clone().origin(FOREIGN_ORIGIN),
        request,
    ] {
        cx.check(id, &request.send().await?)
            .status_that(expected, is_bad_input);
    }
    Ok(first)
}

async fn a_bad_query_is_refused_before_the_gate(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for list in Endpoint::LISTS {
        for limit in ["abc", "-1", "1.5", ""] {
            let reply =
                check_refused_before_the_gate(cx, GATE_13, edge.admin(list).query("limit", limit))
                    .await?;
            if limit == "abc" {
                cx.check(GATE_13, &reply).snapshot_client_error(list.name());
            }
        }
    }
    Ok(())
}

async fn a_bad_body_is_refused_before_the_gate(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for (name, body) in [
        ("cut_short", r#"{"capability_id":"#),
        ("not_json", "capability_id=x"),
        ("empty", ""),
        ("trailing_text", r#"{"capability_id":"x"} x"#),
        ("no_key", "{}"),
        ("wrong_type", r#"{"capability_id":7}"#),
    ] {
        let request = edge
            .admin(Endpoint::Revoke)
            .body(body)
            .remark(format!("body: `{body}`"));
        let reply = check_refused_before_the_gate(cx, GATE_14, request).await?;
        cx.check(GATE_14, &reply).snapshot_client_error(name);
    }
    Ok(())
}
