//! GATE: the origin check and the bearer check, on every pair.

use anyhow::{Result, ensure};
use serde_json::{Map, json};

use super::steps::{
    FOREIGN_ORIGIN, NEVER, NO_BEARER, ORIGIN_NOT_ALLOWED, WRONG_BEARER, admin_state, is_bad_input,
    passes_the_gate, provoked,
};
use crate::harness::{Context, Edge, Pair, Reply, Request, Timing};

scenarios! {
    "gate",
    no_token_is_401: ["GATE-1", "GATE-4"],
    a_wrong_token_is_401: ["GATE-2", "GATE-4"],
    a_malformed_header_counts_as_no_token: ["GATE-3", "GATE-4"],
    the_admin_token_opens_every_pair_from_no_origin_or_a_local_one: ["GATE-5", "GATE-6", "GATE-9"],
    a_foreign_origin_is_403: ["GATE-7"],
    the_403_comes_before_the_401: ["GATE-8"],
    a_refused_write_changes_nothing: ["GATE-10"],
    a_bad_query_is_refused_before_the_gate: ["GATE-13"],
    a_bad_body_is_refused_before_the_gate: ["GATE-14"],
    an_origin_that_is_no_url_is_403: ["GATE-15", "GATE-16"],
    a_foreign_origin_that_is_not_ascii_is_403: ["GATE-17"],
}

/// A valid request to each pair, health first. A gate may differ for a session that exists, so the
/// session routes come twice if one can be opened; an edge without `/mcp` is judged all the same.
async fn valid_requests(cx: &Context) -> Result<Vec<Request>> {
    let edge = cx.full().start().await?;
    let mut requests = Vec::from(Pair::ALL.map(|pair| edge.admin(pair)));
    if let Ok(session) = edge.mcp_client().initialize().await {
        requests.extend(Pair::PER_SESSION.map(|pair| session.admin(pair)));
    }
    Ok(requests)
}

fn check_401(cx: &Context, id: &str, reply: &Reply, message: &str) {
    cx.check(id, reply).status(401).text(message);
    if provoked(cx, "GATE-4", reply, 401) {
        cx.check("GATE-4", reply)
            .header("www-authenticate", "Bearer");
    }
}

async fn no_token_is_401(cx: &Context) -> Result<()> {
    let requests = valid_requests(cx).await?;
    let anonymous = |request: &Request| request.clone().authorization(None).remark("no token");
    for request in requests.iter().map(anonymous) {
        let from_localhost = request.clone().origin("http://localhost:3000");
        let token_in_query = request.clone().query("access_token", cx.admin_token());
        for request in [request, from_localhost, token_in_query] {
            check_401(cx, "GATE-1", &request.send().await?, NO_BEARER);
        }
    }
    cx.check("GATE-1", &anonymous(&requests[0]).send().await?)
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
            check_401(cx, "GATE-2", &reply, WRONG_BEARER);
        }
    }
    let reply = requests[0]
        .clone()
        .bearer("wrong")
        .remark("a wrong token")
        .send()
        .await?;
    cx.check("GATE-2", &reply).snapshot("refusal");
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
            check_401(
                cx,
                "GATE-3",
                &with(request, header).send().await?,
                NO_BEARER,
            );
        }
    }
    cx.check("GATE-3", &with(&requests[0], headers[0]).send().await?)
        .snapshot("refusal");
    Ok(())
}

async fn the_admin_token_opens_every_pair_from_no_origin_or_a_local_one(
    cx: &Context,
) -> Result<()> {
    let local_origins = [
        "http://localhost",
        "http://localhost:3000",
        "https://localhost:8443",
        "http://127.0.0.1",
        "http://127.0.0.1:1",
        "https://127.0.0.1:65535",
        "http://[::1]",
        "http://[::1]:9",
        // The same three hosts, once the URL is normalised.
        "HTTP://LOCALHOST",
        "http://127.1",
        "http://[0:0:0:0:0:0:0:1]",
    ];
    for request in valid_requests(cx).await? {
        // Without a token, a request that passes the origin check gets a 401. That keeps a token
        // that opens too little from being blamed on the origin.
        let anonymous = request
            .clone()
            .authorization(None)
            .remark("no token")
            .send()
            .await?;
        let plain = request.send().await?;
        if plain.status == anonymous.status
            && passes_the_gate(plain.status.unwrap_or(401))
            && !plain.is(200)
        {
            for id in ["GATE-5", "GATE-6", "GATE-9"] {
                cx.block(
                    id,
                    format!(
                        "{} is not served: it gives {} with any token",
                        plain.label,
                        plain.summary()
                    ),
                );
            }
            continue;
        }
        cx.check("GATE-5", &anonymous)
            .status_that("anything but 403", |status| status != 403);
        if plain.is(403) && plain.text == ORIGIN_NOT_ALLOWED {
            cx.check("GATE-5", &plain)
                .status_that("anything but 403", |_| false);
        }
        let mut opened = vec![plain];
        for origin in local_origins {
            let reply = request.clone().origin(origin).send().await?;
            let as_without = |status| {
                if anonymous.is(403) {
                    status != 403
                } else {
                    opened[0].is(status)
                }
            };
            cx.check("GATE-6", &reply)
                .status_that("the answer that no Origin gets", as_without);
            opened.push(reply);
        }
        let judged = if anonymous.is(403) {
            &opened[1]
        } else {
            &opened[0]
        };
        cx.check("GATE-9", judged)
            .status_that("neither 401 nor 403", passes_the_gate);
    }
    Ok(())
}

async fn a_foreign_origin_is_403(cx: &Context) -> Result<()> {
    let origins = [
        FOREIGN_ORIGIN,
        "http://example.test:3000",
        "http://localhost.example.test",
        "http://localhost.",
        "http://a.localhost",
        "http://notlocalhost",
        "http://localhostx",
        "http://localhost@example.test",
        "http://localhost:80@example.test",
        "http://example.test/localhost",
        "http://example.test/#@localhost",
        "http://127.0.0.1.example.test",
        "http://127.0.0.2",
        "http://127.0.0.10",
        "http://0.0.0.0",
        "http://192.168.0.1",
        "http://10.0.0.1",
        "http://[::]",
        "http://[::2]",
        "http://[1::1]",
        "http://[::ffff:127.0.0.1]",
        "app://example.test",
    ];
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for origin in origins {
            let reply = request.clone().origin(origin).send().await?;
            cx.check("GATE-7", &reply)
                .status(403)
                .text(ORIGIN_NOT_ALLOWED);
        }
    }
    cx.check(
        "GATE-7",
        &requests[0].clone().origin(FOREIGN_ORIGIN).send().await?,
    )
    .snapshot("refusal");
    Ok(())
}

async fn the_403_comes_before_the_401(cx: &Context) -> Result<()> {
    let requests = valid_requests(cx).await?;
    let right = format!("Bearer {}", cx.admin_token());
    for (name, remark, authorization) in [
        ("1_with_no_token", "no token", None),
        (
            "2_with_a_malformed_header",
            "a malformed header",
            Some("Basic eDp5"),
        ),
        (
            "3_with_a_wrong_token",
            "a wrong token",
            Some("Bearer wrong"),
        ),
        (
            "4_with_the_right_token",
            "the right token",
            Some(right.as_str()),
        ),
    ] {
        let mut statuses = Map::new();
        for (index, request) in requests.iter().enumerate() {
            let request = request.clone().authorization(authorization).remark(remark);
            cx.check("GATE-8", &request.clone().origin("null").send().await?)
                .status(403);
            let reply = request.origin(FOREIGN_ORIGIN).send().await?;
            cx.check("GATE-8", &reply).status(403);
            if let Some(pair) = Pair::ALL.get(index) {
                statuses.insert(
                    format!("{} {}", pair.method(), pair.path("{id}")),
                    json!(reply.status),
                );
            }
        }
        cx.snapshot_summary(
            "GATE-8",
            name,
            &format!("every pair, from a foreign origin, with {remark}"),
            statuses.into(),
        );
    }
    Ok(())
}

async fn a_refused_write_changes_nothing(cx: &Context) -> Result<()> {
    let edge = cx.full().timing(Timing::DrainGrace, NEVER).start().await?;
    let session = edge.open_session().await?;
    let [capability, _] = session.capabilities().await?;
    let writes = [
        edge.admin(Pair::Rotate),
        edge.revoke(&capability),
        session.admin(Pair::RevokeTrust),
        session.admin(Pair::Drain),
        session.admin(Pair::Shutdown),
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
            if provoked(cx, "GATE-10", &reply, status) {
                cx.check("GATE-10", &reply)
                    .equal("the state afterwards", &after, &before);
            }
            all_held &= after == before;
            before = after;
        }
    }
    if all_held {
        cx.check("GATE-10", &session.echo("hi").await?)
            .tool_success();
        confirm_writes_act(&edge, &writes).await?;
    }
    Ok(())
}

/// "Nothing changed" means something only if the same requests, let through, do change things.
async fn confirm_writes_act(edge: &Edge, writes: &[Request]) -> Result<()> {
    for write in writes {
        let before = admin_state(edge).await?;
        let reply = write.read().await?;
        ensure!(
            admin_state(edge).await? != before,
            "{} changes nothing even with the right token",
            reply.label
        );
    }
    Ok(())
}

/// Sends bad input with each thing that the gate would refuse, and with none. Returns the first reply.
async fn check_refused_before_the_gate(cx: &Context, id: &str, request: Request) -> Result<Reply> {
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
    let edge = cx.full().start().await?;
    for list in Pair::LISTS {
        for limit in ["abc", "-1", "1.5", ""] {
            let reply = check_refused_before_the_gate(
                cx,
                "GATE-13",
                edge.admin(list).query("limit", limit),
            )
            .await?;
            if limit == "abc" {
                cx.check("GATE-13", &reply)
                    .snapshot_client_error(list.name());
            }
        }
    }
    Ok(())
}

async fn a_bad_body_is_refused_before_the_gate(cx: &Context) -> Result<()> {
    let edge = cx.full().start().await?;
    for (name, body) in [
        ("cut_short", r#"{"capability_id":"#),
        ("not_json", "capability_id=x"),
        ("empty", ""),
        ("trailing_text", r#"{"capability_id":"x"} x"#),
        ("no_key", "{}"),
        ("wrong_type", r#"{"capability_id":7}"#),
    ] {
        let request = edge
            .admin(Pair::Revoke)
            .body(body)
            .remark(format!("body: `{body}`"));
        let reply = check_refused_before_the_gate(cx, "GATE-14", request).await?;
        cx.check("GATE-14", &reply).snapshot_client_error(name);
    }
    Ok(())
}

async fn an_origin_that_is_no_url_is_403(cx: &Context) -> Result<()> {
    let origins = [
        "null",
        "localhost:3000",
        "localhost",
        "127.0.0.1",
        "",
        "file:///x",
        "http://localhost:99999",
        "http://::1",
    ];
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for origin in origins {
            let reply = request.clone().origin(origin).send().await?;
            cx.check("GATE-15", &reply).status(403);
            cx.check("GATE-16", &reply).text(ORIGIN_NOT_ALLOWED);
        }
    }
    let reply = requests[0].clone().origin("null").send().await?;
    cx.check("GATE-15", &reply).snapshot_status("status");
    cx.check("GATE-16", &reply).snapshot("refusal");
    Ok(())
}

async fn a_foreign_origin_that_is_not_ascii_is_403(cx: &Context) -> Result<()> {
    // The second has a Cyrillic letter in it.
    let origins = ["http://é.example.test", "http://l\u{43e}calhost"];
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for origin in origins {
            cx.check("GATE-17", &request.clone().origin(origin).send().await?)
                .status(403);
        }
    }
    cx.check(
        "GATE-17",
        &requests[0].clone().origin(origins[0]).send().await?,
    )
    .snapshot_status("refusal");
    Ok(())
}
