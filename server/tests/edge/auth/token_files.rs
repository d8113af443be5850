//! A tokens file beside an identity provider, and lines with a hash or an end date.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::provider::{Answer, INTROSPECT, Key, Provider};
use super::static_tokens::{ALICE, BOB, with_file};
use super::streams::assert_ends;
use super::{claims, method_of, now, oauth, open_as, refusal_of, refused};
use crate::support::{Edge, Session, Setup, assert_contains, outcome, text, until};

const ADA: &str = "only-token-of-ada-the-operator";

fn hashed(token: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(token)))
}

async fn knock(edge: &Edge, token: &str) -> u16 {
    Session::unopened(edge, token).knock().await.0
}

fn with_operators(setup: Setup, text: &str) -> Setup {
    setup.write("operators.txt", text);
    setup.flag("--admin-tokens-file", "operators.txt")
}

async fn admin_status(edge: &Edge, token: &str) -> u16 {
    let health = edge.http.get(format!("{}/admin/health", edge.url));
    outcome(health.bearer_auth(token)).await.0
}

#[tokio::test]
async fn jobs_use_the_file_and_people_the_provider() {
    let setup = oauth().flag("--auth-jwt-public-key", Key(1).hex());
    setup.write("tokens.txt", format!("alice {ALICE}"));
    let edge = setup.flag("--auth-tokens-file", "tokens.txt").start().await;
    for (token, principal) in [
        (ALICE, "static-bearer:alice"),
        (
            &Key(1).sign(&claims(json!({}))),
            "oidc:https://issuer.example#sub:alice",
        ),
    ] {
        let session = open_as(&edge, token).await;
        assert_eq!(method_of(&edge, &session).await["principal"], principal);
        assert_eq!(admin_status(&edge, token).await, 401);
    }
    assert_eq!(
        edge.get("/admin/health").await["auth"]["mode"],
        "jwt_bearer"
    );
    let refusal = Session::unopened(&edge, BOB)
        .post("{}")
        .send()
        .await
        .unwrap();
    assert_contains(
        refusal.headers()["www-authenticate"].to_str().unwrap(),
        "resource_metadata",
    );
}

#[tokio::test]
async fn no_token_of_a_file_goes_to_the_provider_not_even_a_withdrawn_one() {
    let provider = Provider::start().await;
    provider.answer(INTROSPECT, Answer::Json(claims(json!({"active": true}))));
    let setup = oauth().flag("--auth-introspection-url", provider.at(INTROSPECT));
    setup.write(
        "tokens.txt",
        format!("alice {}\nbob {BOB} until=2020-01-01", hashed(ALICE)),
    );
    let setup = with_operators(setup, &format!("ada {} read", hashed(ADA)));
    let edge = setup.flag("--auth-tokens-file", "tokens.txt").start().await;
    let stream = open_as(&edge, ALICE).await.listen(None).await;
    assert_eq!(
        (knock(&edge, BOB).await, knock(&edge, ADA).await),
        (401, 401)
    );

    let on_a_bad_line = "first-token-of-carol";
    edge.setup
        .write("tokens.txt", format!("carol {on_a_bad_line} until=soon"));
    edge.setup.write("operators.txt", "");
    edge.reload("policy reloaded").await;
    assert_ends(stream).await;
    for token in [ALICE, BOB, ADA, on_a_bad_line] {
        assert_eq!(knock(&edge, token).await, 401, "{token}");
    }
    assert!(provider.received(INTROSPECT).is_empty());
    assert_eq!(knock(&edge, "opaque").await, 200);
}

#[tokio::test]
async fn a_hash_admits_its_token_and_is_none_itself() {
    let setup = with_file(&format!("alice {}  -\n", hashed(ALICE).to_uppercase()));
    let edge = with_operators(setup, &format!("ada {} admin", hashed(ADA)))
        .start()
        .await;
    assert_eq!(
        (knock(&edge, ALICE).await, admin_status(&edge, ADA).await),
        (200, 200)
    );
    for spell in [
        hashed,
        |it: &str| hashed(it).to_uppercase(),
        |it: &str| hashed(it)[7..].to_owned(),
    ] {
        assert_eq!(knock(&edge, &spell(ALICE)).await, 401);
        assert_eq!(admin_status(&edge, &spell(ADA)).await, 401);
    }
    edge.setup
        .write("operators.txt", format!("ada {ALICE} admin"));
    assert_contains(&edge.setup.refusal(), "this token is in use elsewhere too");
}

#[tokio::test]
async fn a_token_that_is_listed_by_its_hash_stays_out_of_receipts_results_logs_and_children() {
    let setup = with_file(&format!("alice {}\nbob {}", hashed(ALICE), hashed(BOB)));
    let setup = with_operators(setup, &format!("ada {} admin", hashed(ADA))).variable("COPY", BOB);
    let words = Vec::from_iter(setup.child_command().map(str::to_owned));
    let logs_its_input = r#"tee /dev/stderr | "$0" "$1""#;
    let edge = setup
        .child(&["sh", "-c", logs_its_input, &words[0], &words[1]])
        .start()
        .await;
    assert_eq!(admin_status(&edge, ADA).await, 200);
    open_as(&edge, ALICE).await;

    let (session, both) = (edge.open().await, format!("{ADA} and {ALICE}"));
    let result = session.call("echo", json!({"note": both})).await;
    edge.wait_for_log("tools/call").await;
    let child = edge.children().pids()[0];
    let environment = std::fs::read_to_string(format!("/proc/{child}/environ")).unwrap();
    let receipts = json!(edge.tool_receipts().await).to_string();
    for place in [receipts, edge.log(), environment, text(&result).to_owned()] {
        assert!(
            ![ALICE, BOB, ADA].iter().any(|it| place.contains(it)),
            "{place}"
        );
    }
}

#[tokio::test]
async fn at_its_end_date_a_token_loses_its_stream_and_its_held_call() {
    let policy = "hushspec: \"0.1.0\"\nrules:\n  tool_access: {require_confirmation: [echo]}\n";
    let setup = with_file(&format!("alice {ALICE}"))
        .policy(policy)
        .flag("--approval-timeout", 600);
    let edge = with_operators(setup, &format!("ada {ADA} admin until=2999-01-01"))
        .start()
        .await;
    let session = open_as(&edge, ALICE).await;
    let streams = [session.listen(None).await, session.act(json!([])).await];
    let is_gone =
        async || edge.get("/admin/ext/approvals").await["approvals"][0]["clientGone"].as_bool();
    until("the call is held", async || is_gone().await == Some(false)).await;
    assert_eq!(admin_status(&edge, ADA).await, 200);

    let end = now() + 3;
    let date = chio_types::dates::readable(end);
    edge.setup
        .write("tokens.txt", format!("alice {ALICE} ops until={date}"));
    edge.setup
        .write("operators.txt", format!("ada {ADA} admin {date}"));
    edge.reload("policy reloaded").await;
    for stream in streams {
        assert_ends(stream).await;
    }
    assert!(now() >= end);
    until("the call is dropped", async || {
        is_gone().await == Some(true)
    })
    .await;
    assert!(edge.children().received("tools/call").is_empty());
    assert_eq!(
        refusal_of(&session).await,
        refused(401, "bearer token expired")
    );
    assert_eq!(admin_status(&edge, ADA).await, 401);
}
