//! Opaque tokens, on which the provider gives a verdict at every request.

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::provider::{Answer, INTROSPECT, Key, Provider, dead_url};
use super::{
    OTHER_CALLER, claims, method_of, now, oauth, open_as, refusal_of, refused, with_token,
};
use crate::support::{Edge, Session, assert_contains, outcome, request};

const TOKEN: &str = "opaque/token+1";
const OTHER_KIND: &str = "bearer token is not an access token";
const CLIENT_SECRET: &str = "client+secret:/%";

fn active(changes: Value) -> Answer {
    let mut answer = claims(changes);
    answer["active"] = true.into();
    Answer::Json(answer)
}

async fn running() -> (Provider, Edge, Session) {
    let provider = Provider::start().await;
    provider.answer(INTROSPECT, active(json!({"token_type": "Bearer"})));
    let setup = oauth()
        .flag("--auth-introspection-url", provider.at(INTROSPECT))
        .flag("--auth-introspection-client-id", "edge")
        .variable("CHIO_AUTH_INTROSPECTION_CLIENT_SECRET", CLIENT_SECRET)
        .variable("COPY_OF_THE_SECRET", CLIENT_SECRET);
    let edge = setup.start().await;
    let session = open_as(&edge, TOKEN).await;
    (provider, edge, session)
}

#[tokio::test]
async fn each_request_asks_the_provider_once_as_the_edges_client() {
    let (provider, edge, session) = running().await;
    let before = provider.received(INTROSPECT).len();

    assert_eq!(refusal_of(&session).await, None);

    let [question] = &provider.received(INTROSPECT)[before..] else {
        panic!("not one question");
    };
    assert_eq!(
        question.body,
        "token=opaque%2Ftoken%2B1&token_type_hint=access_token"
    );
    assert_eq!(
        question.headers["content-type"],
        "application/x-www-form-urlencoded"
    );
    assert_eq!(
        question.headers["authorization"],
        format!("Basic {}", STANDARD.encode("edge:client%2Bsecret%3A%2F%25"))
    );
    let identity = &method_of(&edge, &session).await["enterpriseIdentity"];
    assert_eq!(identity["federationMethod"], "introspection");
}

#[tokio::test]
async fn the_providers_latest_verdict_decides() {
    let (provider, _edge, session) = running().await;
    let constrained = "bearer token has a cnf claim, and this edge cannot check sender constraints";
    #[rustfmt::skip]
    let cases = [
        (Answer::Json(json!({"active": false})), refused(401, "bearer token is inactive")),
        (active(json!({"token_type": "refresh_token"})), refused(401, OTHER_KIND)),
        (active(json!({"token_type": "Bearer", "token_use": "refresh_token"})), refused(401, OTHER_KIND)),
        (active(json!({"typ": "Refresh"})), refused(401, OTHER_KIND)),
        (active(json!({"scope": "mcp:invoke offline_access"})), refused(401, OTHER_KIND)),
        (active(json!({"scope": "mcp:invoke offline_access", "token_type": "Bearer"})), None),
        (active(json!({"exp": now()})), refused(401, "bearer token expired")),
        (active(json!({"exp": null})), refused(401, "bearer token has no expiry")),
        (active(json!({"iss": "https://other.example"})), refused(401, "bearer token issuer mismatch")),
        (active(json!({"aud": null})), refused(401, "bearer token audience mismatch")),
        (active(json!({"scope": "mcp:read"})), refused(403, "bearer token is missing required scope")),
        (active(json!({"cnf": {"x5t#S256": "thumbprint"}})), refused(401, constrained)),
        (active(json!({"sub": "bob"})), refused(403, OTHER_CALLER)),
        (active(json!({"iss": null})), None),
    ];
    for (answer, expected) in cases {
        provider.answer(INTROSPECT, answer);
        assert_eq!(refusal_of(&session).await, expected);
    }
    assert_eq!(refusal_of(&with_token(&session, "refreshed")).await, None);

    let id_token = Key(1).sign(&claims(json!({"at_hash": "h"})));
    let answer = refusal_of(&with_token(&session, &id_token)).await;
    assert_eq!(answer, refused(401, OTHER_KIND));
}

#[tokio::test]
async fn a_provider_without_a_verdict_gives_502_and_the_call_is_not_made() {
    let (provider, edge, session) = running().await;
    provider.answer("/moved", active(json!({})));
    #[rustfmt::skip]
    let cases = [
        (Answer::Status(StatusCode::INTERNAL_SERVER_ERROR), "returned an error"),
        (Answer::Status(StatusCode::UNAUTHORIZED), "returned an error"),
        (Answer::Redirect("/moved"), "returned an error"),
        (Answer::Text("<html>".into()), "returned invalid JSON"),
        (Answer::Json(claims(json!({}))), "returned invalid JSON: missing field `active`"),
        (Answer::Json(json!({"active": TOKEN})), "returned invalid JSON"),
        (active(json!({"padding": " ".repeat(1 << 20)})), "unavailable: length limit exceeded"),
        (Answer::Silence, "unavailable: operation timed out"),
    ];
    for (answer, cause) in cases {
        provider.answer(INTROSPECT, answer);
        let call = request("tools/call", json!({"name": "echo"}));
        let (status, text) = outcome(session.post(call)).await;
        assert_eq!(status, 502, "{text}");
        assert_contains(&text, &format!("token introspection endpoint {cause}"));
    }
    assert!(edge.children().received("tools/call").is_empty());
    let log = edge.log();
    assert_contains(&log, "token introspection endpoint answered 401");
    assert!(
        !log.contains(TOKEN) && !log.contains(CLIENT_SECRET),
        "{log}"
    );

    provider.answer(INTROSPECT, active(json!({})));
    assert_eq!(refusal_of(&session).await, None);
}

#[tokio::test]
async fn an_unreachable_provider_opens_no_session_and_leaves_the_admin_routes_up() {
    let (_port, dead) = dead_url();
    let edge = oauth().flag("--auth-introspection-url", dead).start().await;

    let initialize = Session::unopened(&edge, TOKEN).post(request("initialize", json!({})));
    let (status, text) = outcome(initialize).await;

    assert_eq!(status, 502);
    assert_contains(
        &text,
        "token introspection endpoint unavailable: Connection refused",
    );
    assert_eq!(edge.get("/admin/sessions").await["activeCount"], 0);
    assert!(edge.children().pids().is_empty());
}

#[tokio::test]
async fn the_child_gets_no_copy_of_the_client_secret() {
    let (_provider, edge, _) = running().await;
    let children = edge.children();
    let environment = children.file(children.pids()[0], "env").unwrap();
    assert!(!environment.contains(CLIENT_SECRET), "{environment}");
}
