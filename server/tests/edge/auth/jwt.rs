//! JWTs under a fixed key, and all that the OAuth modes share.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::provider::Key;
use super::{
    ISSUER, OTHER_CALLER, claims, method_of, now, oauth, open_as, refusal_of, refused, with_token,
};
use crate::support::{
    ADMIN_TOKEN, Edge, Session, Setup, assert_contains, eventually, outcome, request,
};

fn fixed_key() -> Setup {
    oauth().flag("--auth-jwt-public-key", Key(1).hex())
}

fn token(changes: Value) -> String {
    Key(1).sign(&claims(changes))
}

async fn subject_key(edge: &Edge, subject: &str) -> Value {
    let session = open_as(edge, &token(json!({"sub": subject}))).await;
    edge.get(&session.admin_path("trust")).await["capabilities"][0]["subjectPublicKey"].take()
}

#[tokio::test]
async fn a_client_finds_the_provider_from_the_challenge() {
    let edge = fixed_key().start().await;
    let response = edge
        .http
        .post(format!("{}/mcp", edge.url))
        .send()
        .await
        .unwrap();
    let url = format!("{}/.well-known/oauth-protected-resource", edge.url);
    assert_eq!(response.status(), 401);
    assert_eq!(
        response.headers()["www-authenticate"],
        format!(r#"Bearer resource_metadata="{url}/mcp", scope="mcp:invoke""#)
    );
    for url in [format!("{url}/mcp"), url] {
        let response = edge.http.get(url).send().await.unwrap();
        let metadata: Value = response.json().await.unwrap();
        assert_eq!(metadata["resource"], format!("{}/mcp", edge.url));
        assert_eq!(metadata["authorization_servers"], json!([ISSUER]));
        assert_eq!(metadata["scopes_supported"], json!(["mcp:invoke"]));
    }
}

#[tokio::test]
async fn by_default_a_token_must_name_this_edges_url() {
    let edge = fixed_key().without("--auth-jwt-audience").start().await;
    let session = open_as(&edge, &token(json!({"aud": format!("{}/mcp", edge.url)}))).await;
    assert_eq!(
        refusal_of(&with_token(&session, &token(json!({})))).await,
        refused(401, "JWT bearer audience mismatch")
    );
}

#[tokio::test]
async fn one_defect_is_enough_and_is_named() {
    let edge = fixed_key().start().await;
    let session = open_as(&edge, &token(json!({}))).await;
    let constrained =
        "JWT bearer token has a cnf claim, and this edge cannot check sender constraints";
    #[rustfmt::skip]
    let cases = [
        (ADMIN_TOKEN.to_owned(), "missing or invalid bearer token"),
        ("opaque".to_owned(), "invalid JWT bearer token"),
        (Key(2).sign(&claims(json!({}))), "invalid JWT bearer signature"),
        (token(json!({"exp": now()})), "JWT bearer token expired"),
        (token(json!({"exp": null})), "JWT bearer token has no expiry"),
        (token(json!({"nbf": now() + 600})), "JWT bearer token not yet valid"),
        (token(json!({"iss": "https://other.example"})), "JWT bearer issuer mismatch"),
        (token(json!({"aud": "other"})), "JWT bearer audience mismatch"),
        (token(json!({"scope": "mcp:read"})), "JWT bearer token is missing required scope"),
        (Key(1).sign_under(&json!({"alg": "EdDSA", "typ": "logout+jwt"}), &claims(json!({}))), "JWT bearer token is not an access token"),
        (token(json!({"cnf": {"jkt": "thumbprint"}})), constrained),
        (token(json!({"sub": null})), "JWT bearer token missing subject and client_id for identity federation"),
    ];
    for (token, text) in cases {
        let response = with_token(&session, &token).http(Method::DELETE).send();
        let response = response.await.unwrap();
        let status = if text.ends_with("required scope") {
            403
        } else {
            401
        };
        assert_eq!(response.status(), status, "{text}");
        assert!(response.headers().contains_key("www-authenticate"));
        assert_eq!(response.text().await.unwrap(), text);
        assert!(!edge.log().contains(&token));
    }
    assert_eq!(refusal_of(&session).await, None);
}

#[tokio::test]
async fn a_token_with_a_thousand_groups_is_accepted() {
    let edge = fixed_key().start().await;
    let groups: Vec<_> = (0..1000).map(|number| format!("{number:036}")).collect();
    let session = open_as(&edge, &token(json!({"groups": groups}))).await;
    let method = method_of(&edge, &session).await;
    assert_eq!(method["federatedClaims"]["groups"], json!(groups));
}

#[tokio::test]
async fn a_session_outlives_its_first_token_and_a_restart() {
    let edge = fixed_key().start().await;
    let alice = json!({"tid": "north", "client_id": "app"});
    let as_alice = |claim: &str, value: Value| {
        let mut changes = alice.clone();
        changes[claim] = value;
        token(changes)
    };
    let session = open_as(&edge, &as_alice("jti", json!("first"))).await;
    let opened_with = method_of(&edge, &session).await;

    let short_lived = with_token(&session, &as_alice("exp", json!(now() + 1)));
    let lapse = eventually("the expiry", async || refusal_of(&short_lived).await).await;
    assert_eq!(lapse, (401, "JWT bearer token expired".into()));
    let refreshed = with_token(&session, &as_alice("groups", json!(["new"])));
    assert_eq!(refusal_of(&refreshed).await, None);

    let edge = edge.restart(Signal::TERM).await;
    let refreshed = refreshed.at(&edge);
    assert_eq!(refusal_of(&refreshed).await, None);
    assert_eq!(method_of(&edge, &refreshed).await, opened_with);
    for claim in ["sub", "tid", "client_id"] {
        let stranger = with_token(&refreshed, &as_alice(claim, json!("other")));
        assert_eq!(
            refusal_of(&stranger).await,
            refused(403, OTHER_CALLER),
            "{claim}"
        );
    }
}

#[tokio::test]
async fn a_stranger_does_not_learn_that_a_session_has_ended() {
    let edge = fixed_key().start().await;
    let session = open_as(&edge, &token(json!({}))).await;
    assert_eq!(outcome(session.http(Method::DELETE)).await.0, 204);
    let bob = with_token(&session, &token(json!({"sub": "bob"})));
    assert_eq!(refusal_of(&bob).await, refused(403, OTHER_CALLER));
    assert_eq!(refusal_of(&session).await.unwrap().0, 410);
}

#[tokio::test]
async fn the_identity_reaches_the_admin_routes_and_the_receipts() {
    let edge = fixed_key().start().await;
    let token = token(json!({"azp": "app", "tenant_id": "north", "roles": "reader"}));
    let session = open_as(&edge, &token).await;
    session.call("echo", json!({})).await;

    let principal = "oidc:https://issuer.example#sub:alice";
    let method = method_of(&edge, &session).await;
    assert_eq!(
        method["federatedClaims"],
        json!({"clientId": "app", "tenantId": "north", "roles": ["reader"]})
    );
    assert_eq!(method["enterpriseIdentity"]["principal"], principal);
    assert_eq!(
        method["enterpriseIdentity"]["attributeSources"],
        json!({"principal": "sub", "clientId": "azp", "tenantId": "tenant_id", "roles": "roles"})
    );
    let receipt = &edge.tool_receipts().await[0];
    assert_eq!(receipt["tenant_id"], "north");
    assert_contains(&receipt["metadata"].to_string(), principal);
}

#[tokio::test]
async fn a_federation_seed_gives_each_principal_a_lasting_subject_key() {
    let edge = fixed_key().start().await;
    assert_ne!(
        subject_key(&edge, "alice").await,
        subject_key(&edge, "alice").await
    );

    let federated = || fixed_key().flag("--identity-federation-seed-file", "federation.seed");
    let edge = federated().start().await;
    let seed = edge.setup.path("federation.seed");
    assert_eq!(seed.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let health = edge.get("/admin/health").await;
    assert_eq!(health["federation"]["identityFederationConfigured"], true);
    let alice = subject_key(&edge, "alice").await;
    assert_ne!(subject_key(&edge, "bob").await, alice);

    let other_node = federated();
    other_node.write("federation.seed", std::fs::read(seed).unwrap());
    assert_eq!(subject_key(&other_node.start().await, "alice").await, alice);
}

#[tokio::test]
async fn the_subject_key_is_derived_as_other_implementations_derive_it() {
    let setup = fixed_key().flag("--identity-federation-seed-file", "federation.seed");
    setup.write(
        "federation.seed",
        format!("\u{feff}{}\r\n", "07".repeat(32)),
    );
    // Worked out apart from this code, with Python's `hashlib` and `cryptography`.
    let expected = "a28b6c9d7cc7055acef8e7fa7cc45feb6f9257a6daf2c2a310ed4d185854b2c1";
    assert_eq!(subject_key(&setup.start().await, "alice").await, expected);
}

#[tokio::test]
async fn a_damaged_federation_seed_opens_no_session_and_is_left_as_it_is() {
    let setup = fixed_key().flag("--identity-federation-seed-file", "federation.seed");
    let edge = setup.start().await;
    edge.setup.write("federation.seed", "junk");

    let initialize = request("initialize", json!({}));
    let (status, text) =
        outcome(Session::unopened(&edge, &token(json!({}))).post(initialize)).await;
    assert_eq!(status, 500);
    assert_contains(&text, "must hold 64 hex digits");
    assert_contains(&edge.setup.refusal(), "must hold 64 hex digits");
    assert_eq!(
        std::fs::read(edge.setup.path("federation.seed")).unwrap(),
        b"junk"
    );
}

#[tokio::test]
async fn another_key_or_issuer_is_recorded_and_a_former_issuers_sessions_end() {
    use crate::configuration::{changes, entries};

    let mut edge = fixed_key().start().await;
    let session = open_as(&edge, &token(json!({}))).await;
    let (key, other) = (Key(2).hex(), "https://other.example");
    for (flag, setting, value, state) in [
        ("--auth-jwt-public-key", "public_key", &*key, "ready"),
        ("--auth-jwt-issuer", "issuer", other, "closed"),
    ] {
        edge.signal(Signal::TERM);
        edge = edge.exited().await.1.flag(flag, value).start().await;
        let start = entries(&edge, "start").await.pop().unwrap();
        assert_eq!(changes(&start)[0]["new"], json!({setting: value}));
        assert_eq!(edge.state_of(&session).await, state);
    }
}

#[tokio::test]
async fn a_request_for_approval_outlives_its_token_and_remembers_its_email() {
    use crate::approval_retries::listed;

    let setup = fixed_key()
        .without("--policy")
        .child(&[])
        .flag("--servers", "servers.json");
    let setup = setup
        .flag("--approval-timeout", 600)
        .flag("--admin-tokens-file", "operators");
    setup.write(
        "operators",
        "ann@example.com operator-ann-0123456789 approve\n",
    );
    setup.write(
        "policy.yaml",
        "hushspec: '0.1.0'\nrules: {tool_access: {require_confirmation: [echo]}}",
    );
    let mut entry = setup.child_entry("notes", &[]);
    entry["access"] = json!([{"policy": "policy.yaml", "approvers": ["ann@example.com"]}]);
    setup.write_entries(json!({"notes": entry}));
    let edge = setup.start().await;
    let call = async |claims| {
        let session = Session::unopened(&edge, &token(claims))
            .on("/notes")
            .open()
            .await;
        session.call("echo", json!({})).await
    };
    let ended =
        call(json!({"exp": now() + 4, "email": "ann@example.com", "email_verified": true})).await;
    assert_contains(&ended.to_string(), "token has ended");
    let held = listed(&edge).await.remove(0);
    assert_eq!(
        (&held["clientGone"], &held["email"]),
        (&json!(true), &json!("ann@example.com"))
    );

    let own_approval = async {
        eventually("the retry", async || {
            (listed(&edge).await[0]["clientGone"] == false).then_some(())
        })
        .await;
        let url = format!(
            "{}/admin/ext/approvals/{}/approve",
            edge.url,
            held["id"].as_str().unwrap()
        );
        outcome(edge.http.post(url).bearer_auth("operator-ann-0123456789"))
            .await
            .0
    };
    tokio::select! {
        status = own_approval => assert_eq!(status, 403),
        ran = call(json!({})) => panic!("{ran}"),
    }
}
