//! GATE: the origin check on every pair, and bearers of unusual bytes.

use serde_json::Map;

use super::gate::valid_requests;
use super::prelude::*;

scenarios! {
    "gate",
    /// Send each operation with no `Origin`, also with a foreign `Referer`. None may be refused for its origin.
    /// Send each with eleven local origins, which must get the same status. The admin token must get no 401 or 403.
    the_admin_token_opens_every_pair_from_no_origin_or_a_local_one in EVERY_MODE: [GATE_5, GATE_6, GATE_9],
    /// Send each operation public, private and look-alike origins. Each must get 403 `origin not allowed`.
    /// Send a foreign origin that the `Host` header names too. It must be refused.
    a_foreign_origin_is_403 in EVERY_MODE: [GATE_7],
    /// Send each operation a refused origin with no token, a malformed header, a wrong token and the right one. Each must get a 403.
    the_403_comes_before_the_401 in EVERY_MODE: [GATE_8],
    /// Send each operation origins such as `null`, `localhost:3000` and the empty one. Each must get 403 `origin not allowed`.
    an_origin_that_is_no_url_is_403 in EVERY_MODE: [GATE_15, GATE_16],
    /// Send each operation foreign origins with letters outside ASCII. Each must get a 403.
    a_foreign_origin_that_is_not_ascii_is_403 in EVERY_MODE: [GATE_17],
    /// Send each operation bearers that are not ASCII, in UTF-8 and in Latin-1, that hold punctuation or a tab, or that are 4,000 long.
    /// Each must get a 401 with either text of the gate. On `/mcp`, each must get a 401.
    a_wrong_bearer_of_any_bytes_is_401 in EVERY_MODE: [GATE_21, ENFORCE_1],
}

const LOCAL_ORIGINS: [&str; 11] = [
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

pub(super) const FOREIGN_ORIGINS: [&str; 42] = [
    FOREIGN_ORIGIN,
    "http://example.test:3000",
    "https://issuer.example",
    "http://localhost.example.test",
    "http://localhost.localdomain",
    "http://localhost.",
    "http://a.localhost",
    "http://notlocalhost",
    "http://localhostx",
    "http://localhost@example.test",
    "http://localhost:80@example.test",
    "http://example.test/localhost",
    "http://example.test/#@localhost",
    "http://example.test?://localhost",
    "http://127.0.0.1.example.test",
    "http://127a0b0c1",
    "http://127.0.0.2",
    "http://127.0.0.10",
    "http://0.0.0.0",
    "http://127.255.255.254",
    // One or two of each private, shared, link-local or reserved range.
    "http://10.0.0.1",
    "http://172.16.0.1",
    "http://172.31.255.254:8080",
    "http://192.168.0.1",
    "http://100.64.0.1",
    "http://169.254.0.1",
    "http://192.0.2.1",
    "http://198.18.0.1",
    "http://224.0.0.1",
    "http://[fc00::1]",
    "http://[fd00::1]",
    "http://[fe80::1]",
    "http://[fec0::1]",
    "http://printer.local",
    "http://host.docker.internal",
    "http://router.lan",
    "http://intranet",
    "http://[::]",
    "http://[::2]",
    "http://[1::1]",
    "http://[::ffff:127.0.0.1]",
    "app://example.test",
];

async fn the_admin_token_opens_every_pair_from_no_origin_or_a_local_one(
    cx: &Context,
) -> Result<()> {
    for request in valid_requests(&cx.edge().start().await?).await {
        // Without a token, a request that passes the origin check gets a 401. That keeps a token
        // that opens too little from being blamed on the origin.
        let anonymous = request.clone().anonymous().send().await?;
        let plain = request.send().await?;
        let is_unserved = plain.status.is_some_and(passes_the_gate) && !plain.is(200);
        if is_unserved && plain.status == anonymous.status {
            let (label, answer) = (&plain.label, plain.summary());
            for id in [GATE_5, GATE_6, GATE_9] {
                cx.block(
                    id,
                    format!("{label} is not served: it gives {answer} with any token"),
                );
            }
            continue;
        }

        let linked = request.clone().header("referer", Some(FOREIGN_ORIGIN));
        let linked = linked.remark("a foreign Referer").send().await?;
        for reply in [&anonymous, &plain, &linked] {
            let passes = |status| status != 403 || reply.text != ORIGIN_NOT_ALLOWED;
            cx.check(GATE_5, reply)
                .status_that("no refusal of the origin", passes);
        }

        let needs_an_origin = anonymous.is(403);
        let mut admitted = plain.clone();
        for origin in LOCAL_ORIGINS {
            let reply = request.clone().origin(origin).send().await?;
            let passes = |status| plain.is(status) || (needs_an_origin && status != 403);
            cx.check(GATE_6, &reply)
                .status_that("the answer that no Origin gets", passes);
            if needs_an_origin {
                admitted = reply;
            }
        }
        cx.check(GATE_9, &admitted)
            .status_that("neither 401 nor 403", passes_the_gate);
    }
    Ok(())
}

/// Sends each pair each origin, and hands every reply to `check`. Returns the first.
async fn send_origins(edge: &Edge, origins: &[&str], check: impl Fn(&Reply)) -> Result<Reply> {
    let requests = valid_requests(edge).await;
    // A brief play still sends every origin, and to every pair, but only a third of the mixes.
    let stride = if edge.cx().is_brief() { 3 } else { 1 };
    for (turn, request) in requests.iter().enumerate() {
        for origin in origins
            .iter()
            .skip(turn % stride.min(origins.len()))
            .step_by(stride)
        {
            check(&request.clone().origin(origin).send().await?);
        }
    }
    requests[0].clone().origin(origins[0]).send().await
}

async fn a_foreign_origin_is_403(cx: &Context) -> Result<()> {
    let check = |reply: &Reply| {
        cx.check(GATE_7, reply).status(403).text(ORIGIN_NOT_ALLOWED);
    };
    let edge = cx.edge().start().await?;
    let first = send_origins(&edge, &FOREIGN_ORIGINS, check).await?;
    cx.check(GATE_7, &first).snapshot("refusal");

    // An edge may refuse such a Host too, in a way of its own.
    cx.step("the Host header names the origin too, as after a DNS rebinding");
    for endpoint in Endpoint::ALL {
        let request = edge.admin(endpoint).header("host", Some("example.test"));
        let reply = request.origin("http://example.test").send().await?;
        let is_refusal = |status| matches!(status, 400 | 403 | 421);
        cx.check(GATE_7, &reply).status_that("403", is_refusal);
    }
    Ok(())
}

async fn the_403_comes_before_the_401(cx: &Context) -> Result<()> {
    let requests = valid_requests(&cx.edge().start().await?).await;
    let right = format!("Bearer {}", cx.admin_token());
    for (name, bearing, authorization) in [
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
        ("4_with_the_right_token", "the right token", Some(&*right)),
    ] {
        let mut statuses = Map::new();
        for (index, request) in requests.iter().enumerate() {
            let request = request.clone().authorization(authorization).remark(bearing);
            let no_url = request.clone().origin("null").send().await?;
            let foreign = request.origin(FOREIGN_ORIGIN).send().await?;
            cx.check(GATE_8, &no_url).status(403);
            cx.check(GATE_8, &foreign).status(403);
            if let Some(endpoint) = Endpoint::ALL.get(index) {
                let pair = format!("{} {}", endpoint.method(), endpoint.path("{id}"));
                statuses.insert(pair, json!(foreign.status));
            }
        }
        let subject = format!("every operation, from a foreign origin, with {bearing}");
        cx.snapshot_summary(GATE_8, name, &subject, statuses.into());
    }
    Ok(())
}

async fn an_origin_that_is_no_url_is_403(cx: &Context) -> Result<()> {
    let origins = [
        "null",
        "localhost:3000",
        "localhost",
        "127.0.0.1",
        "//localhost",
        "*",
        "",
        "file:///x",
        "http://",
        "http://localhost:99999",
        "http://::1",
    ];
    let check = |reply: &Reply| {
        cx.check(GATE_15, reply).status(403);
        cx.check(GATE_16, reply).text(ORIGIN_NOT_ALLOWED);
    };
    let first = send_origins(&cx.edge().start().await?, &origins, check).await?;
    cx.check(GATE_15, &first).snapshot_status("status");
    cx.check(GATE_16, &first).snapshot("refusal");
    Ok(())
}

async fn a_foreign_origin_that_is_not_ascii_is_403(cx: &Context) -> Result<()> {
    // The second has a Cyrillic letter in it, and the third is local without its last letter.
    let origins = [
        "http://é.example.test",
        "http://l\u{43e}calhost",
        "http://localhosté",
    ];
    let check = |reply: &Reply| {
        cx.check(GATE_17, reply).status(403);
    };
    let first = send_origins(&cx.edge().start().await?, &origins, check).await?;
    cx.check(GATE_17, &first).snapshot_status("refusal");
    Ok(())
}

async fn a_wrong_bearer_of_any_bytes_is_401(cx: &Context) -> Result<()> {
    let bearing = |request: &Request, token: &str| {
        let with = |name: &str, wrong: &str| {
            request
                .clone()
                .bearer(wrong)
                .remark(format!("token: {name}"))
        };
        let all_but = |last: usize| &token[..token.len() - last];
        [
            with("not ASCII", "é€😀"),
            with("as many bytes", &format!("{}é", all_but(2))),
            with("as many characters", &format!("{}é", all_but(1))),
            with("the right one and more", &format!("{token}é")),
            with("the right one and more", &format!("{token}\u{ff}")).in_latin1(),
            with(
                "the right one and a no-break space",
                &format!("{token}\u{a0}"),
            )
            .in_latin1(),
            with("every high byte", &String::from_iter('\u{80}'..='\u{ff}')).in_latin1(),
            with("punctuation", "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~%s%00"),
            with("a tab inside", "a\tb"),
            with("4,000 long", &"x".repeat(4000)),
            with(
                "the right one, filled up to 4,000",
                &format!("{token:x<4000}"),
            ),
        ]
    };
    let edge = cx.edge().start().await?;
    for request in valid_requests(&edge).await {
        for request in bearing(&request, cx.admin_token()) {
            let reply = request.send().await?;
            let holds = [NO_BEARER, WRONG_BEARER].contains(&reply.text.as_str());
            let (expected, actual) = ("the text of GATE-1 or GATE-2", format!("{:?}", reply.text));
            cx.check(GATE_21, &reply)
                .status(401)
                .that("body", holds, expected, &actual);
        }
    }
    for request in bearing(&edge.mcp_client().initialize_request(), cx.mcp_token()) {
        cx.check(ENFORCE_1, &request.send().await?).status(401);
    }
    Ok(())
}
