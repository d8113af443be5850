//! GATE: the origin check, on every pair.

use anyhow::Result;
use serde_json::{Map, json};

use super::gate::valid_requests;
use super::steps::{FOREIGN_ORIGIN, ORIGIN_NOT_ALLOWED, passes_the_gate};
use crate::harness::{Context, Endpoint};
use crate::requirements::ids::*;

scenarios! {
    "gate",
    the_admin_token_opens_every_pair_from_no_origin_or_a_local_one: [GATE_5, GATE_6, GATE_9],
    a_foreign_origin_is_403: [GATE_7],
    the_403_comes_before_the_401: [GATE_8],
    an_origin_that_is_no_url_is_403: [GATE_15, GATE_16],
    a_foreign_origin_that_is_not_ascii_is_403: [GATE_17],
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
            for id in [GATE_5, GATE_6, GATE_9] {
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
        cx.check(GATE_5, &anonymous)
            .status_that("anything but 403", |status| status != 403);
        if plain.is(403) && plain.text == ORIGIN_NOT_ALLOWED {
            cx.check(GATE_5, &plain)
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
            cx.check(GATE_6, &reply)
                .status_that("the answer that no Origin gets", as_without);
            opened.push(reply);
        }
        let judged = if anonymous.is(403) {
            &opened[1]
        } else {
            &opened[0]
        };
        cx.check(GATE_9, judged)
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
            cx.check(GATE_7, &reply)
                .status(403)
                .text(ORIGIN_NOT_ALLOWED);
        }
    }
    cx.check(
        GATE_7,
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
            cx.check(GATE_8, &request.clone().origin("null").send().await?)
                .status(403);
            let reply = request.origin(FOREIGN_ORIGIN).send().await?;
            cx.check(GATE_8, &reply).status(403);
            if let Some(endpoint) = Endpoint::ALL.get(index) {
                statuses.insert(
                    format!("{} {}", endpoint.method(), endpoint.path("{id}")),
                    json!(reply.status),
                );
            }
        }
        cx.snapshot_summary(
            GATE_8,
            name,
            &format!("every pair, from a foreign origin, with {remark}"),
            statuses.into(),
        );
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
            cx.check(GATE_15, &reply).status(403);
            cx.check(GATE_16, &reply).text(ORIGIN_NOT_ALLOWED);
        }
    }
    let reply = requests[0].clone().origin("null").send().await?;
    cx.check(GATE_15, &reply).snapshot_status("status");
    cx.check(GATE_16, &reply).snapshot("refusal");
    Ok(())
}

async fn a_foreign_origin_that_is_not_ascii_is_403(cx: &Context) -> Result<()> {
    // The second has a Cyrillic letter in it.
    let origins = ["http://é.example.test", "http://l\u{43e}calhost"];
    let requests = valid_requests(cx).await?;
    for request in &requests {
        for origin in origins {
            cx.check(GATE_17, &request.clone().origin(origin).send().await?)
                .status(403);
        }
    }
    cx.check(
        GATE_17,
        &requests[0].clone().origin(origins[0]).send().await?,
    )
    .snapshot_status("refusal");
    Ok(())
}
