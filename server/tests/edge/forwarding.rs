//! An edge on a real control plane, behind a gateway that fails on demand.

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::gateway::{Gateway, Mishap};
use crate::support::load::{Load, capability_of, policy_with_limit};
use crate::support::plane::CONTROL_TOKEN;
use crate::support::stored::verdicts;
use crate::support::{
    Edge, POLICY, Plane, Setup, assert_contains, outcome, refusal, request, until,
};

async fn behind_a_gateway(policy: &str) -> (Plane, Gateway, Edge) {
    let plane = Plane::new().await;
    let gateway = Gateway::before(&plane).await;
    let edge = Setup::new()
        .policy(policy)
        .forwarding_to(&gateway.url)
        .start()
        .await;
    (plane, gateway, edge)
}

async fn wait_for_receipts(plane: &Plane, expected: &[&str]) {
    until("the receipts", async || {
        plane.tool_receipts().await.len() >= expected.len()
    })
    .await;
    assert_eq!(verdicts(&plane.tool_receipts().await), expected);
}

#[test]
fn a_malformed_url_or_token_stops_the_start_and_no_password_is_shown() {
    let cases = [
        (" , ", "control URL must not be empty"),
        ("http://127.0.0.1:1,plane", "`plane` must be a valid URL"),
        ("ftp://127.0.0.1", "must be http or https"),
        (
            "http://ada:hunter2@127.0.0.1",
            "must not contain username or password material",
        ),
        (
            "http://127.0.0.1/?key=hunter2",
            "must not contain a query string",
        ),
        ("http://127.0.0.1/#top", "must not contain a fragment"),
    ];
    for (urls, cause) in cases {
        let refusal = Setup::new().forwarding_to(urls).refusal();
        assert_contains(&refusal, cause);
        assert!(!refusal.contains("hunter2"));
    }
    let padded = Setup::new()
        .forwarding_to("http://127.0.0.1:1")
        .flag("--control-token", " x");
    assert_contains(&padded.refusal(), "--control-token must be");
}

#[tokio::test]
async fn a_call_is_charged_and_recorded_at_the_plane_and_no_local_store_is_opened() {
    let plane = Plane::new().await;
    let edge = Setup::new()
        .forwarding_to(&plane.url)
        .flag("--authority-db", "unused.db")
        .start()
        .await;
    edge.open()
        .await
        .act(json!([{"ask": ["roots/list", {}]}]))
        .await
        .result()
        .await;

    wait_for_receipts(&plane, &["allow"]).await;
    let receipts = plane.tool_receipts().await;
    assert_eq!(receipts[0]["metadata"]["chain"]["number"], 1);
    assert_eq!(
        (
            edge.tool_receipts().await,
            edge.child_receipts().await.len()
        ),
        (receipts, 1)
    );
    assert_eq!(
        edge.get("/admin/budgets").await["usages"][0]["invocationCount"],
        1
    );
    assert_contains(&edge.log(), "the others are not opened");
    assert!(
        ["unused.db", "state/authority.db"]
            .iter()
            .all(|name| !edge.setup.path(name).exists())
    );
}

#[tokio::test]
async fn keys_that_the_edge_does_not_know_are_passed_on() {
    let (_plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    edge.post(&session.admin_path("trust")).await;
    gateway.on(
        "",
        Mishap::AlterAnswer(|body| {
            body["extra"] = json!([1]);
            for row in ["/usages/0", "/revocations/0", "/receipts/0"] {
                if let Some(row) = body.pointer_mut(row) {
                    row["seq"] = json!(2);
                }
            }
        }),
    );
    assert_eq!(edge.post("/admin/authority").await["extra"], json!([1]));
    for (path, rows) in [
        ("budgets", "usages"),
        ("revocations", "revocations"),
        ("receipts/tools", "receipts"),
    ] {
        let list = edge.get(&format!("/admin/{path}")).await;
        assert_eq!(
            (&list["extra"], &list[rows][0]["seq"]),
            (&json!([1]), &json!(2)),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_failing_plane_denies_calls_and_is_named_and_the_refusals_reach_it_later() {
    let cases = [
        (Mishap::Stall, "timed out"),
        (
            Mishap::Answer(503, "busy, control-token-of-the-tests"),
            "failed with 503: busy",
        ),
        (Mishap::Answer(302, ""), "failed with 302"),
        (Mishap::Answer(200, "<html>"), "failed to decode"),
        (Mishap::Answer(200, "{}"), "missing field"),
    ];
    join_all(cases.map(async |(mishap, cause)| {
        let (plane, gateway, edge) = behind_a_gateway(POLICY).await;
        let session = edge.open().await;
        gateway.on("", mishap);
        // A plane that answers `{}` has accepted the receipt, so only the others have to resend.
        if matches!(mishap, Mishap::Answer(200, "{}")) {
            gateway.on("POST /v1/receipts", Mishap::Answer(500, ""));
        }
        let requests = [
            edge.admin(Method::GET, "/admin/health"),
            edge.admin(Method::GET, "/admin/receipts/tools"),
            edge.admin(Method::POST, &session.admin_path("trust")),
            edge.client().post(request("initialize", json!({}))),
        ];
        let (answers, call) = tokio::join!(
            join_all(requests.map(outcome)),
            session.call("echo", json!({}))
        );
        for (status, text) in answers {
            assert!(
                status == 500 && text.contains(cause) && !text.contains(CONTROL_TOKEN),
                "{status} {text}"
            );
        }
        assert_contains(refusal(&call), cause);
        assert!(edge.children().received("tools/call").is_empty());

        gateway.mend();
        wait_for_receipts(&plane, &["deny"]).await;
        assert_eq!(Load::default().call(&session).await, Some(true));
    }))
    .await;
}

#[tokio::test]
async fn a_charge_or_a_rotation_fails_over_only_when_no_connection_was_made() {
    let plane = Plane::new().await;
    let (first, second) = tokio::join!(Gateway::before(&plane), Gateway::before(&plane));
    let dead = Plane::new().await.kill();
    let urls = format!(
        "http://{}, {}/ ,{}",
        dead.local_addr().unwrap(),
        first.url,
        second.url
    );
    let edge = Setup::new().forwarding_to(&urls).start().await;
    assert_eq!(edge.post("/admin/authority").await["generation"], 2);
    let session = edge.open().await;

    first.on("POST /v1/authority", Mishap::LoseAnswer);
    first.on("POST /v1/ext/charges", Mishap::LoseAnswer);
    assert_eq!(
        outcome(edge.admin(Method::POST, "/admin/authority"))
            .await
            .0,
        500
    );
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "the call was not sent",
    );
    assert_eq!(
        second.count("POST /v1/authority") + second.count("POST /v1/ext/charges"),
        0
    );

    first.on("", Mishap::Answer(401, "final"));
    assert_contains(
        &outcome(edge.admin(Method::GET, "/admin/authority")).await.1,
        "401: final",
    );
    first.on("", Mishap::Stall);
    assert_eq!(edge.get("/admin/authority").await["generation"], 3);
    assert_eq!(Load::default().call(&session).await, Some(true));
    assert_eq!(first.count("POST /v1/ext/charges"), 1);
}

#[tokio::test]
async fn a_result_goes_out_with_its_stored_receipt_and_no_call_follows_while_the_plane_fails_to_take_it()
 {
    let (plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let (session, load) = (edge.open().await, Load::default());
    for route in ["POST /v1/receipts", "POST /v1/ext/receipts"] {
        gateway.on(route, Mishap::LoseAnswer);
    }
    assert_eq!(load.call(&session).await, Some(true));
    edge.wait_for_log("receipts are waiting for the control plane")
        .await;
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "failed with 502",
    );
    for list in ["receipts", "receipts --search echo"] {
        let listed = edge.shell().run(list).await;
        listed.ended(0, &["may lack 2 receipts"]);
    }
    gateway.mend();
    wait_for_receipts(&plane, &["allow", "deny"]).await;
    assert_eq!(load.call(&session).await, Some(true));
    wait_for_receipts(&plane, &["allow", "deny", "allow"]).await;
}

#[tokio::test]
async fn a_receipt_that_the_plane_refuses_holds_up_no_other() {
    let (plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let (session, load) = (edge.open().await, Load::default());
    gateway.on("POST /v1/receipts", Mishap::Answer(413, "too large"));
    assert_eq!(load.call(&session).await, Some(true));
    assert!(edge.tool_receipts().await.is_empty());
    gateway.mend();
    assert_eq!(load.call(&session).await, Some(true));
    assert_eq!(edge.tool_receipts().await.len(), 1);
    let _edge = edge.restart(Signal::KILL).await;
    wait_for_receipts(&plane, &["allow", "allow"]).await;
}

#[tokio::test]
async fn calls_that_overlap_share_their_requests_to_the_plane() {
    let (plane, gateway, edge) = behind_a_gateway(&policy_with_limit(40)).await;
    let (session, load) = (edge.open().await, Load::default());
    join_all((0..60).map(|_| load.call(&session))).await;
    assert_eq!(load.answered(), 40);
    assert_eq!(edge.tool_receipts().await.len(), 60);
    let receipts = plane.tool_receipts().await;
    load.audit(&edge.children().received("tools/call"), &receipts);
    let numbers = receipts
        .iter()
        .map(|receipt| receipt["metadata"]["chain"]["number"].clone());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(1..=60));
    for route in ["standing", "charges", "receipts"] {
        assert!(
            gateway.count(&format!("POST /v1/ext/{route}")) > 0,
            "{route}"
        );
    }
}

#[tokio::test]
async fn a_call_waits_for_one_exchange_which_also_finds_that_it_is_cut_off() {
    let (plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let (session, load) = (edge.open().await, Load::default());
    let asked = || ["standing", "charges"].map(|it| gateway.count(&format!("POST /v1/ext/{it}")));
    let before = asked();
    for answered in 1..=10 {
        assert_eq!(load.call(&session).await, Some(true));
        assert_eq!(edge.tool_receipts().await.len(), answered);
    }
    // The edge also asks in the background, though not once a call.
    assert!(asked()[0] < before[0] + 10);
    assert_eq!(asked()[1], before[1] + 10);

    let capability = json!({"capabilityId": capability_of(&edge, &session).await});
    plane.post("/v1/revocations", &capability).await;
    for _ in 0..2 {
        assert_contains(refusal(&session.call("echo", json!({})).await), "revoked");
    }
    assert_eq!(edge.children().received("tools/call").len(), 10);
    let usages = plane.get("/v1/budgets").await;
    assert_eq!(usages["usages"][0]["invocationCount"], 10);
}

#[tokio::test]
async fn a_404_from_a_plane_that_has_offered_ext_denies_also_after_a_restart() {
    let (_plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let session = edge.open().await;
    let edge = edge.restart(Signal::KILL).await;
    gateway.on("POST /v1/ext/", Mishap::Answer(404, ""));
    let (status, cause) = edge.client().knock().await;
    assert!(status == 500 && cause.contains("404"), "{status} {cause}");
    gateway.mend();
    gateway.on("POST /v1/ext/charges", Mishap::Answer(404, ""));
    gateway.on("POST /v1/budgets", Mishap::Answer(404, ""));
    assert_contains(
        refusal(&session.at(&edge).call("echo", json!({})).await),
        "404",
    );
}

#[tokio::test]
async fn a_kill_while_the_plane_is_down_costs_no_session_and_no_receipt() {
    let (plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let session = edge.open().await;
    let _in_flight = session.act(json!([{"gate": "never"}])).await;
    edge.children().wait_for("tools/call", 1).await;
    gateway.on("", Mishap::Answer(503, ""));
    refusal(&session.call("echo", json!({})).await);
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(edge.get("/admin/sessions").await["activeCount"], 1);

    gateway.mend();
    wait_for_receipts(&plane, &["deny", "incomplete"]).await;
    assert_eq!(Load::default().call(&session.at(&edge)).await, Some(true));
    edge.catch_up().await;
    let receipts = plane.tool_receipts().await;
    assert_eq!(receipts[0]["kernel_key"], receipts[2]["kernel_key"]);
}

#[tokio::test]
async fn a_plane_with_only_the_core_routes_serves_every_grant_without_a_limit() {
    let (_plane, gateway, edge) = behind_a_gateway(&policy_with_limit(9)).await;
    gateway.on("POST /v1/ext/", Mishap::Answer(404, ""));
    gateway.on("POST /v1/budgets/increment", Mishap::Answer(404, ""));
    gateway.on("POST /v1/lineage", Mishap::Answer(200, "{}"));
    gateway.on("POST /v1/receipts", Mishap::Answer(200, "{}"));
    let session = edge.open().await;
    assert_eq!(
        session.call("read_file", json!({})).await.get("isError"),
        None
    );
    assert_contains(
        refusal(&session.call("echo", json!({})).await),
        "failed with 404",
    );
}

#[tokio::test]
async fn a_capability_that_is_not_what_was_asked_for_opens_no_session() {
    let (_plane, gateway, edge) = behind_a_gateway(POLICY).await;
    let issue = "POST /v1/capabilities/issue";
    let cases = [
        (
            issue,
            Mishap::AlterAnswer(|body| body["capability"]["id"] = json!("other")),
            "signature",
        ),
        (
            issue,
            Mishap::AlterRequest(|body| body["ttlSeconds"] = json!(601)),
            "lasts longer",
        ),
        (
            issue,
            Mishap::AlterRequest(|body| body["scope"]["grants"][0]["tool_name"] = json!("*")),
            "scope",
        ),
        (
            issue,
            Mishap::AlterRequest(|body| body["subjectPublicKey"] = json!("0".repeat(64))),
            "another subject",
        ),
        (
            "GET /v1/authority",
            Mishap::AlterAnswer(|body| body["publicKey"] = json!("0".repeat(64))),
            "issuer",
        ),
        (
            "POST /v1/ext/holdings",
            Mishap::Answer(500, "no word on blocks"),
            "no word on blocks",
        ),
    ];
    for (start, mishap, cause) in cases {
        gateway.on(start, mishap);
        let (status, text) = outcome(edge.client().post(request("initialize", json!({})))).await;
        assert!(
            status == 500 && text.contains(cause),
            "{cause}: {status} {text}"
        );
        gateway.mend();
    }
    edge.open().await;
}

#[tokio::test]
async fn the_child_gets_no_copy_of_the_control_token() {
    let plane = Plane::new().await;
    let setup = Setup::new().forwarding_to(&plane.url);
    let edge = setup.variable("PLANE_TOKEN", CONTROL_TOKEN).start().await;
    edge.open().await;
    let children = edge.children();
    let environment = children.file(children.pids()[0], "env").unwrap();
    assert!(!environment.contains(CONTROL_TOKEN), "{environment}");
}

#[tokio::test]
async fn an_admin_write_is_finished_and_logged_although_the_operator_hangs_up() {
    let plane = Plane::new().await;
    let gateway = Gateway::before(&plane).await;
    gateway.on("POST /v1/revocations", Mishap::Stall);
    let urls = format!("{},{}", gateway.url, plane.url);
    let edge = Setup::new().forwarding_to(&urls).start().await;
    let revoke = edge.admin(Method::POST, "/admin/revocations");
    tokio::select! {
        _ = revoke.json(&json!({"capability_id": "cap-1"})).send() => {}
        () = until("it is under way", async || gateway.count("POST /v1/revocations") == 1) => {}
    }
    edge.wait_for_log("admin revoked a capability").await;
    assert_eq!(plane.get("/v1/revocations").await["count"], 1);
}

#[tokio::test]
async fn without_a_token_even_a_session_with_no_capability_is_a_conflict() {
    let edge = Setup::new().policy("{}").start().await;
    let session = edge.open().await;
    edge.post(&session.admin_path("shutdown")).await;
    edge.signal(Signal::TERM);
    let plane = Plane::new().await;
    let setup = edge.exited().await.1.forwarding_to(&plane.url);
    let edge = setup.without("--control-token").start().await;
    for method in [Method::GET, Method::POST] {
        let (status, text) = outcome(edge.admin(method, &session.admin_path("trust"))).await;
        assert_eq!(status, 409, "{text}");
        assert_contains(&text, "requires --control-token");
    }
}
