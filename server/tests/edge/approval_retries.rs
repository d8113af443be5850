//! An approval outlives a client that gave up, and names who may decide it.

use futures_util::future::join;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::stored::verdicts;
use crate::support::{
    Edge, Events, Plane, Session, Setup, assert_contains, eventually, outcome, refusal, servers,
    text, until,
};

const POLICY: &str = "hushspec: \"0.1.0\"\nrules:\n  tool_access: {require_confirmation: [echo]}\n";
const ARGUMENTS: &str = r#"{"amount":5,"to":"é"}"#;

fn setup() -> Setup {
    Setup::new()
        .team()
        .policy(POLICY)
        .flag("--approval-timeout", 600)
}

pub(crate) async fn listed(edge: &Edge) -> Vec<Value> {
    let list = edge.get("/admin/ext/approvals").await;
    list["approvals"].as_array().unwrap().clone()
}

async fn until_listed(edge: &Edge, gone: &[bool]) -> Vec<Value> {
    let fits = |list: &Vec<Value>| {
        list.iter()
            .map(|it| it["clientGone"].as_bool().unwrap())
            .eq(gone.iter().copied())
    };
    eventually("the list", async || Some(listed(edge).await).filter(fits)).await
}

/// Its progress token has the answer begin at once.
async fn send(session: &Session, arguments: &str) -> Events {
    let params =
        format!(r#"{{"name":"echo","arguments":{arguments},"_meta":{{"progressToken":1}}}}"#);
    session
        .send(format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#
        ))
        .await
}

async fn result(mut call: Events) -> Value {
    eventually("the result", async || {
        call.next().await.unwrap().get("result").cloned()
    })
    .await
}

/// A call that its client has given up, as the official ones do at their timeout.
pub(crate) async fn abandoned(edge: &Edge, session: &Session) -> Value {
    let call = send(session, ARGUMENTS).await;
    until_listed(edge, &[false]).await;
    session
        .notify("notifications/cancelled", json!({"requestId": 1}))
        .await;
    result(call).await;
    until_listed(edge, &[true]).await.remove(0)
}

fn route(held: &Value, action: &str) -> String {
    format!(
        "/admin/ext/approvals/{}/{action}",
        held["id"].as_str().unwrap()
    )
}

fn runs(edge: &Edge) -> usize {
    edge.children().received("tools/call").len()
}

#[tokio::test]
async fn a_retry_joins_the_request_of_a_client_that_cancelled_hung_up_or_left() {
    let edge = setup().start().await;
    let session = edge.client_of("bob").open().await;
    let held = abandoned(&edge, &session).await;
    assert_contains(held["reason"].as_str().unwrap(), "require_confirmation");
    assert_contains(&edge.shell().ok("approvals").await, "its client has gone");

    let retry = send(&session, ARGUMENTS).await;
    until_listed(&edge, &[false]).await;
    drop(retry);
    until_listed(&edge, &[true]).await;
    let _retry = send(&session, ARGUMENTS).await;
    until_listed(&edge, &[false]).await;
    outcome(session.http(Method::DELETE)).await;
    until_listed(&edge, &[true]).await;

    let session = edge.client_of("bob").open().await;
    let retry = send(&session, r#"{ "to": "\u00e9", "amount": 5 }"#).await;
    let joined = until_listed(&edge, &[false]).await.remove(0);
    assert_eq!(
        (&joined["id"], &joined["expiresAt"]),
        (&held["id"], &held["expiresAt"])
    );
    edge.post(&route(&held, "approve")).await;
    assert_contains(text(&result(retry).await), "amount");
    assert_eq!(
        verdicts(&edge.tool_receipts().await),
        ["allow", "cancelled", "cancelled", "cancelled"]
    );
    assert_eq!(runs(&edge), 1);
}

#[tokio::test]
async fn an_approval_in_the_meantime_lets_one_retry_run_and_no_other_call() {
    let plane = Plane::new().await;
    for setup in [setup(), setup().forwarding_to(&plane.url)] {
        let edge = setup.start().await;
        let (alice, bob) = (
            edge.client_of("alice").open().await,
            edge.client_of("bob").open().await,
        );
        let held = abandoned(&edge, &bob).await;
        edge.post(&route(&held, "approve")).await;
        let _others = [
            send(&alice, ARGUMENTS).await,
            send(&bob, r#"{"amount":5.000000000000000001,"to":"é"}"#).await,
        ];
        until_listed(&edge, &[false; 2]).await;
        assert_eq!(runs(&edge), 0);

        let _retries = join(send(&bob, ARGUMENTS), send(&bob, ARGUMENTS)).await;
        until_listed(&edge, &[false; 3]).await;
        let ran = eventually("its receipt", async || {
            let receipts = edge.tool_receipts().await;
            receipts
                .into_iter()
                .find(|it| it["decision"]["verdict"] == "allow")
        });
        assert_eq!(ran.await["metadata"]["approval"]["id"], held["id"]);
        assert_eq!(runs(&edge), 1);
    }
}

#[tokio::test]
async fn a_denial_in_the_meantime_reaches_the_retry_even_when_the_list_is_full() {
    let edge = setup().flag("--max-held-calls", 1).start().await;
    let bob = edge.client_of("bob").open().await;
    let id = &abandoned(&edge, &bob).await["id"];
    edge.shell()
        .ok(&format!("deny {id} --reason 'not today'"))
        .await;
    assert_contains(
        refusal(&result(send(&bob, ARGUMENTS).await).await),
        "not today",
    );
}

#[tokio::test]
async fn a_request_without_a_client_ends_with_its_time_or_its_rights() {
    for end in ["timeout", "revoke", "shutdown", "block"] {
        let edge = setup()
            .flag("--approval-timeout", if end == "timeout" { 3 } else { 600 })
            .start()
            .await;
        let bob = edge.client_of("bob").open().await;
        abandoned(&edge, &bob).await;
        match end {
            "revoke" => drop(edge.post(&bob.admin_path("trust")).await),
            "shutdown" => drop(edge.post(&bob.admin_path("shutdown")).await),
            "block" => edge.set_block("blocks", "static-bearer:bob").await,
            _ => {}
        }
        until(end, async || listed(&edge).await.is_empty()).await;
    }
}

#[tokio::test]
async fn an_unused_approval_is_listed_and_ends_with_a_denial_or_its_approver() {
    let setup = setup().flag("--admin-tokens-file", "operators");
    setup.write("operators", "lead operator-lead-0123456789 approve\n");
    let edge = setup.start().await;
    let bob = edge.client_of("bob").open().await;
    let approved = async || edge.get("/admin/ext/approvals").await["approved"].take();
    let approve = async || {
        let held = abandoned(&edge, &bob).await;
        let url = format!("{}{}", edge.url, route(&held, "approve"));
        let request = edge.http.post(url).bearer_auth("operator-lead-0123456789");
        assert_eq!(outcome(request).await.0, 200);
        assert_eq!(approved().await[0]["approvedBy"], "lead");
        held
    };
    let held = approve().await;
    assert_contains(&edge.shell().ok("approvals").await, "lead approved it");
    let again = edge.admin(Method::POST, &route(&held, "approve"));
    assert_eq!(outcome(again).await.0, 404);
    edge.post(&route(&held, "deny")).await;
    assert_eq!(approved().await, json!([]));
    let retry = result(send(&bob, ARGUMENTS).await).await;
    assert_contains(refusal(&retry), "an operator denied");

    approve().await;
    edge.setup
        .write("operators", "lead operator-lead-0123456789 read\n");
    edge.reload("policy reloaded").await;
    let _retry = send(&bob, ARGUMENTS).await;
    until_listed(&edge, &[false]).await;
    assert_eq!(runs(&edge), 0);
}

#[tokio::test]
async fn a_request_without_a_client_is_no_call_in_flight_and_its_receipt_names_it() {
    let edge = setup().start().await;
    let held = abandoned(&edge, &edge.client_of("bob").open().await).await;
    until("no call in flight", async || {
        edge.get("/admin/ext/drain").await["callsInFlight"] == 0
    })
    .await;
    let search = format!("receipts --search {}", held["id"]);
    assert_contains(&edge.shell().ok(&search).await, "cancelled");
}

fn asking_because(reasons: &[&str]) -> String {
    let rule = |reason| {
        format!("    - {{tools: [echo], require: 'false', else: confirm, reason: {reason}}}\n")
    };
    let rules = String::from_iter(reasons.iter().map(rule));
    format!(
        "capabilities: {{default: {{tools: [{{server: '*', tool: echo}}]}}}}\nguards:\n  arguments:\n{rules}"
    )
}

#[tokio::test]
async fn an_approval_answers_only_the_reasons_that_its_approver_was_told() {
    let edge = setup().policy(&asking_because(&["Large"])).start().await;
    let bob = edge.client_of("bob").open().await;
    let ask_because = async |reasons| {
        edge.setup.write("policy.yaml", asking_because(reasons));
        edge.reload("policy reloaded").await;
    };
    edge.post(&route(&abandoned(&edge, &bob).await, "approve"))
        .await;
    ask_because(&["Abroad", "Large"]).await;
    let retry = send(&bob, ARGUMENTS).await;
    let held = until_listed(&edge, &[false]).await.remove(0);
    for reason in ["Large", "Abroad"] {
        assert_contains(held["reason"].as_str().unwrap(), reason);
    }
    ask_because(&["Abroad", "Large", "Late"]).await;
    assert_contains(refusal(&result(retry).await), "needs approval anew");
    assert_eq!(runs(&edge), 0);

    // A rule that has moved or gone is no new reason.
    edge.post(&route(&abandoned(&edge, &bob).await, "approve"))
        .await;
    ask_because(&["Late", "Abroad"]).await;
    assert_contains(text(&result(send(&bob, ARGUMENTS).await).await), "amount");
}

#[tokio::test]
async fn an_unused_approval_ends_with_its_approvers_token() {
    let setup = setup().flag("--admin-tokens-file", "operators");
    let line = "lead operator-lead-0123456789 approve";
    setup.write("operators", line);
    let edge = setup.start().await;
    let bob = edge.client_of("bob").open().await;
    let held = abandoned(&edge, &bob).await;
    let url = format!("{}{}", edge.url, route(&held, "approve"));
    let approve = || outcome(edge.http.post(&url).bearer_auth("operator-lead-0123456789"));
    assert_eq!(approve().await.0, 200);
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 3).unwrap();
    edge.setup
        .write("operators", format!("{line} until={soon}"));
    edge.reload("policy reloaded").await;
    until("the token has ended", async || approve().await.0 == 401).await;
    let _retry = send(&bob, ARGUMENTS).await;
    until_listed(&edge, &[false]).await;
    assert_eq!(runs(&edge), 0);
}

#[tokio::test]
async fn an_approval_does_not_survive_a_revocation_at_another_edge() {
    let plane = Plane::new().await;
    let edge = setup().forwarding_to(&plane.url).start().await;
    let other = setup().forwarding_to(&plane.url).start().await;
    let held = abandoned(&edge, &edge.client_of("bob").open().await).await;
    edge.post(&route(&held, "approve")).await;
    other.set_block("blocks", "static-bearer:bob").await;
    other.set_block("unblock", "static-bearer:bob").await;
    let _retry = send(&edge.client_of("bob").open().await, ARGUMENTS).await;
    assert_ne!(until_listed(&edge, &[false]).await[0]["id"], held["id"]);
    assert_eq!(runs(&edge), 0);
}

#[tokio::test]
async fn a_retry_that_overtakes_the_cancellation_leaves_one_request() {
    let edge = setup().start().await;
    let bob = edge.client_of("bob").open().await;
    let first = send(&bob, ARGUMENTS).await;
    let _retry = send(&bob, ARGUMENTS).await;
    let newer = until_listed(&edge, &[false; 2]).await.remove(1);
    drop(first);
    assert_eq!(until_listed(&edge, &[false]).await[0]["id"], newer["id"]);
}

#[tokio::test]
async fn only_a_rules_approvers_decide_and_none_their_own_call() {
    let setup = servers::setup()
        .policy(POLICY)
        .flag("--approval-timeout", 600);
    let names = ["Bob", "lead", "other"];
    setup.write(
        "operators",
        String::from_iter(names.map(|it| format!("{it} operator-{it}-0123456789 approve\n"))),
    );
    let setup = setup.flag("--admin-tokens-file", "operators");
    let write = |setup: &Setup, approvers: Value| {
        let mut entry = setup.child_entry("notes", &[]);
        entry["access"] = json!([{"policy": "policy.yaml", "approvers": approvers}]);
        setup.write_entries(json!({"notes": entry}));
    };
    write(&setup, json!(["Bob", "lead", "nobody"]));
    let edge = setup.start().await;
    edge.wait_for_log("`nobody`").await;
    let bob = edge.client_of("bob").on("/notes").open().await;
    let call = send(&bob, r#"{"password":"x"}"#).await;
    let held = until_listed(&edge, &[false]).await.remove(0);
    assert_eq!(held["approvers"], json!(["Bob", "lead", "nobody"]));
    assert!(
        held["arguments"]["password"].is_object(),
        "the admin is no approver here"
    );
    let decide = async |name: &str, action: &str| {
        let request = edge
            .http
            .post(format!("{}{}", edge.url, route(&held, action)));
        outcome(request.bearer_auth(format!("operator-{name}-0123456789"))).await
    };
    for action in ["approve", "deny"] {
        assert_eq!(
            decide("Bob", action).await,
            (403, "nobody may decide their own call".to_owned())
        );
        assert_contains(
            &decide("other", action).await.1,
            "only these operators may decide this call: Bob, lead",
        );
        assert_eq!(
            outcome(edge.admin(Method::POST, &route(&held, action)))
                .await
                .0,
            403
        );
    }
    write(&edge.setup, json!(["other"]));
    edge.reload("servers reloaded").await;
    assert_eq!(decide("lead", "approve").await.0, 403);
    assert_eq!(decide("other", "approve").await.0, 200);
    assert_contains(text(&result(call).await), "password");

    let url = format!(
        "{}{}",
        edge.url,
        route(&abandoned(&edge, &bob).await, "approve")
    );
    let approved = outcome(edge.http.post(url).bearer_auth("operator-other-0123456789"));
    assert_eq!(approved.await.0, 200);
    write(&edge.setup, json!(["lead"]));
    edge.reload("servers reloaded").await;
    until("the approval has ended", async || {
        edge.get("/admin/ext/approvals").await["approved"] == json!([])
    })
    .await;
}

#[tokio::test]
async fn an_admin_origin_opens_the_admin_routes_to_that_page_alone() {
    let edge = setup()
        .flag("--admin-origin", "https://edge.example")
        .flag("--allow-origin", "https://app.example")
        .start()
        .await;
    for (origin, status) in [
        ("https://edge.example", 200),
        ("http://localhost:1", 200),
        ("http://edge.example", 403),
        ("https://app.example", 403),
    ] {
        let request = edge
            .admin(Method::GET, "/admin/ext/approvals")
            .header("origin", origin);
        assert_eq!(outcome(request).await.0, status, "{origin}");
    }
    let at_mcp = edge
        .client_of("bob")
        .post("{}")
        .header("origin", "https://edge.example");
    assert_eq!(outcome(at_mcp).await.0, 403);
}
