//! JWTs under the keys that an OIDC provider publishes.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::provider::{Answer, DISCOVERY, JWKS, Key, Provider, dead_url};
use super::{ISSUER, claims, method_of, oauth, open_as, refusal_of, refused, with_token};
use crate::support::{Edge, Session, Setup, assert_contains, until};

const UNKNOWN_KID: &str = "JWT bearer kid is not trusted";

fn discovering(provider: &Provider) -> Setup {
    let setup = oauth().without("--auth-jwt-issuer");
    setup.flag("--auth-jwt-discovery-url", provider.at(DISCOVERY))
}

/// An edge with one session, whose token is signed by `Key(1)`.
async fn running() -> (Provider, Edge, Session) {
    let provider = Provider::start().await;
    provider.claim_to_be(ISSUER);
    let edge = discovering(&provider).start().await;
    let session = open_as(&edge, &Key(1).sign(&claims(json!({})))).await;
    (provider, edge, session)
}

async fn refusal_under(key: Key, session: &Session) -> Option<(u16, String)> {
    refusal_of(&with_token(session, &key.sign(&claims(json!({}))))).await
}

#[tokio::test]
async fn every_rsa_and_ecdsa_algorithm_verifies() {
    #[derive(Deserialize)]
    struct Samples {
        keys: Value,
        tokens: BTreeMap<String, String>,
    }
    let samples: Samples = serde_json::from_str(include_str!("algorithms.json")).unwrap();
    let provider = Provider::start().await;
    provider.claim_to_be(ISSUER);
    provider.answer(JWKS, Answer::Json(json!({"keys": samples.keys})));
    let edge = discovering(&provider).start().await;
    let session = open_as(&edge, &samples.tokens["RS256"]).await;

    let for_bob = Key(1).sign(&claims(json!({"sub": "bob"})));
    assert_eq!(samples.tokens.len(), 8);
    for (algorithm, token) in &samples.tokens {
        assert_eq!(
            refusal_of(&with_token(&session, token)).await,
            None,
            "{algorithm}"
        );
        let mut parts: Vec<_> = token.split('.').collect();
        parts[1] = for_bob.split('.').nth(1).unwrap();
        assert_eq!(
            refusal_of(&with_token(&session, &parts.join("."))).await,
            refused(401, "invalid JWT bearer signature"),
            "{algorithm}"
        );
    }
}

#[tokio::test]
async fn a_new_kid_brings_the_providers_new_keys_in_place_of_the_old() {
    let (provider, _edge, session) = running().await;
    assert_eq!(provider.received(JWKS).len(), 1);

    provider.publish(&[Key(2)]);

    let callers = join_all([Key(2); 10].map(|key| refusal_under(key, &session))).await;
    assert_eq!(callers, vec![None; 10]);
    assert_eq!(provider.received(JWKS).len(), 2);
    assert_eq!(
        refusal_under(Key(1), &session).await,
        refused(401, UNKNOWN_KID)
    );
}

#[tokio::test]
async fn unknown_kids_cause_one_fetch_in_five_seconds() {
    let (provider, _edge, session) = running().await;
    let start = Instant::now();
    for number in 2..50 {
        assert_eq!(
            refusal_under(Key(number), &session).await,
            refused(401, UNKNOWN_KID)
        );
    }
    let refetches = provider.received(JWKS).len() as u64 - 1;
    let allowed = 1 + start.elapsed().as_secs() / 5;
    assert!((1..=allowed).contains(&refetches), "{refetches}");
}

#[tokio::test]
async fn while_the_provider_is_down_only_the_known_keys_admit() {
    let (provider, _edge, session) = running().await;
    provider.answer(JWKS, Answer::Status(StatusCode::SERVICE_UNAVAILABLE));

    let unavailable = refused(502, "identity provider's signing keys are unavailable");
    assert_eq!(refusal_under(Key(2), &session).await, unavailable);
    assert_eq!(refusal_under(Key(3), &session).await, unavailable);
    assert_eq!(refusal_under(Key(1), &session).await, None);

    provider.publish(&[Key(1), Key(2)]);
    until("the next fetch", async || {
        refusal_under(Key(2), &session).await.is_none()
    })
    .await;
}

#[tokio::test]
async fn a_profile_discovers_from_the_issuer_and_picks_the_principal() {
    let provider = Provider::start().await;
    // Auth0 ends its issuer in a slash, and operators often leave it out.
    let issuer = provider.at("/");
    provider.claim_to_be(&issuer);
    for (profile, name) in [
        ("generic", "sub:alice"),
        ("auth0", "sub:alice"),
        ("okta", "sub:alice"),
        ("azure-ad", "oid:o1"),
    ] {
        let setup = oauth().flag("--auth-jwt-issuer", &provider.url);
        let edge = setup
            .flag("--auth-jwt-provider-profile", profile)
            .start()
            .await;
        let token = Key(1).sign(&claims(json!({"iss": issuer, "oid": "o1"})));
        let method = method_of(&edge, &open_as(&edge, &token).await).await;
        assert_eq!(method["principal"], format!("oidc:{}#{name}", provider.url));
    }
}

// The provider must go on serving while `refusal` blocks this thread.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_provider_that_cannot_be_relied_on_stops_the_start() {
    #[rustfmt::skip]
    let cases = [
        (DISCOVERY, Answer::Status(StatusCode::NOT_FOUND), "it answered 404"),
        (DISCOVERY, Answer::Redirect(JWKS), "it answered 307"),
        (DISCOVERY, Answer::Text("<html>".into()), "invalid JSON"),
        (DISCOVERY, Answer::Json(json!({"issuer": ISSUER})), "did not include `jwks_uri`"),
        (JWKS, Answer::Json(json!({"keys": []})), "did not expose any supported signing keys"),
        (JWKS, Answer::Text(" ".repeat((1 << 20) + 1)), "length limit exceeded"),
    ];
    for (path, answer, cause) in cases {
        let provider = Provider::start().await;
        provider.answer(path, answer);
        assert_contains(&discovering(&provider).refusal(), cause);
    }

    let provider = Provider::start().await;
    let other_issuer = discovering(&provider).flag("--auth-jwt-issuer", ISSUER);
    assert_contains(
        &other_issuer.refusal(),
        "did not match configured --auth-jwt-issuer",
    );
    let (_port, dead) = dead_url();
    let down = oauth().flag("--auth-jwt-discovery-url", dead);
    assert_contains(&down.refusal(), "Connection refused");
}

#[tokio::test]
async fn a_key_set_needs_no_discovery() {
    let provider = Provider::start().await;
    let setup = oauth().flag("--auth-jwks-uri", provider.at(JWKS));
    let edge = setup.start().await;
    let session = open_as(&edge, &Key(1).sign(&claims(json!({})))).await;
    assert_eq!(
        refusal_under(Key(2), &session).await,
        refused(401, UNKNOWN_KID)
    );
}

#[tokio::test]
async fn a_rotation_is_noticed_without_a_kid_and_under_the_old_one() {
    for header in [json!({"alg": "EdDSA"}), json!({"alg": "EdDSA", "kid": "1"})] {
        let (provider, _edge, session) = running().await;
        let keys = [Key(2), Key(3)].map(|key| {
            let mut jwk = key.jwk();
            jwk["kid"] = header["kid"].clone();
            jwk
        });
        provider.answer(JWKS, Answer::Json(json!({"keys": keys})));

        let forged = refused(401, "invalid JWT bearer signature");
        for (key, expected) in [(Key(3), None), (Key(2), None), (Key(1), forged)] {
            let token = key.sign_under(&header, &claims(json!({})));
            assert_eq!(refusal_of(&with_token(&session, &token)).await, expected);
        }
    }
}

#[tokio::test]
async fn the_metadata_spells_the_issuer_as_the_provider_does() {
    let provider = Provider::start().await;
    let issuer = format!("{ISSUER}/");
    provider.claim_to_be(&issuer);
    let flagged = discovering(&provider).flag("--auth-jwt-issuer", ISSUER);
    for setup in [discovering(&provider), flagged] {
        let edge = setup.start().await;
        let metadata = edge.get("/.well-known/oauth-protected-resource").await;
        assert_eq!(metadata["authorization_servers"], json!([issuer]));
    }
}
