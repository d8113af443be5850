//! Tokens in the shapes that the providers document. Their access tokens get in, and no others.

use serde_json::{Value, json};

use super::provider::{Answer, DISCOVERY, JWKS, Key, Provider};
use super::{method_of, now, oauth, open_as, refusal_of, refused, with_token};
use crate::support::{Session, Setup, assert_contains};

const TENANT: &str = "72f988bf-86f1-41af-91ab-2d7cd011db47";

struct Shape {
    issuer: String,
    profile: &'static str,
    audience: &'static str,
    scope: Option<&'static str>,
    access_token: Value,
    principal: &'static str,
    federated_claims: Value,
    /// What the provider signs too, with the same audience.
    others: Vec<Value>,
}

fn entra() -> Shape {
    Shape {
        issuer: format!("https://login.microsoftonline.com/{TENANT}/v2.0"),
        profile: "azure-ad",
        audience: "api-client-id",
        scope: None,
        access_token: json!({
            "aud": "api-client-id", "azp": "app", "oid": "o1", "sub": "pairwise", "tid": TENANT,
            "scp": "mcp.invoke User.Read", "roles": ["Writer"], "sid": "s", "ver": "2.0",
        }),
        principal: "oid:o1",
        federated_claims: json!({
            "clientId": "app", "objectId": "o1", "tenantId": TENANT, "roles": ["Writer"],
        }),
        others: vec![
            json!({"aud": "api-client-id", "oid": "o1", "sub": "pairwise", "tid": TENANT}),
        ],
    }
}

fn auth0() -> Shape {
    Shape {
        issuer: "https://team.eu.auth0.com/".to_owned(),
        profile: "auth0",
        audience: "https://mcp.example/mcp",
        scope: Some("mcp:invoke"),
        access_token: json!({
            "aud": ["https://mcp.example/mcp", "https://team.eu.auth0.com/userinfo"],
            "sub": "auth0|1", "azp": "app", "scope": "openid mcp:invoke offline_access",
            "permissions": [], "org_id": "org_1",
            "authorization_details": [{"type": "money_transfer", "amount": 5}],
        }),
        principal: "sub:auth0|1",
        federated_claims: json!({"clientId": "app", "organizationId": "org_1"}),
        others: vec![json!({"aud": "https://mcp.example/mcp", "sub": "auth0|1", "sid": "s"})],
    }
}

fn okta() -> Shape {
    Shape {
        issuer: "https://team.okta.com/oauth2/default".to_owned(),
        profile: "okta",
        audience: "api://default",
        scope: Some("mcp:invoke"),
        access_token: json!({
            "ver": 1, "jti": "AT.1", "aud": "api://default", "sub": "alice@example.com",
            "cid": "app", "uid": "00u1", "scp": ["mcp:invoke"], "auth_time": 1, "groups": ["Ops"],
        }),
        principal: "sub:alice@example.com",
        federated_claims: json!({"clientId": "app", "groups": ["Ops"]}),
        others: vec![json!({"jti": "ID.1", "aud": "api://default", "sub": "00u1", "at_hash": "h"})],
    }
}

fn keycloak() -> Shape {
    let token = |typ: &str| {
        json!({
            "typ": typ, "aud": ["mcp", "account"], "sub": "u1", "azp": "app", "nbf": 0, "sid": "s",
            "scope": "profile mcp:invoke", "realm_access": {"roles": ["staff"]},
            "resource_access": {"mcp": {"roles": ["writer"]}, "account": {"roles": ["admin"]}},
        })
    };
    Shape {
        issuer: "https://login.example/realms/team".to_owned(),
        profile: "generic",
        audience: "mcp",
        scope: Some("mcp:invoke"),
        access_token: token("Bearer"),
        principal: "sub:u1",
        federated_claims: json!({"clientId": "app", "roles": ["staff", "writer"]}),
        others: ["ID", "Refresh", "Offline", "Logout"].map(token).into(),
    }
}

fn google() -> Shape {
    Shape {
        issuer: "https://accounts.google.com".to_owned(),
        profile: "generic",
        audience: "https://mcp.example/mcp",
        scope: None,
        access_token: json!({
            "iss": "accounts.google.com", "aud": "https://mcp.example/mcp", "azp": "117",
            "sub": "117", "email": "job@team.iam.gserviceaccount.com", "at_hash": "h",
        }),
        principal: "sub:117",
        federated_claims: json!({"clientId": "117"}),
        others: vec![json!({"aud": "https://mcp.example/mcp", "sub": "117", "events": {}})],
    }
}

fn cognito() -> Shape {
    Shape {
        issuer: "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_pool".to_owned(),
        profile: "generic",
        audience: "app",
        scope: Some("mcp/invoke"),
        access_token: json!({
            "token_use": "access", "client_id": "app", "sub": "u1", "scope": "mcp/invoke",
            "cognito:groups": ["ops"], "auth_time": 1,
        }),
        principal: "sub:u1",
        federated_claims: json!({"clientId": "app", "groups": ["ops"]}),
        others: vec![json!({"token_use": "id", "aud": "app", "sub": "u1"})],
    }
}

impl Shape {
    /// From a provider whose clock is four seconds ahead.
    fn sign(&self, own_claims: &Value) -> String {
        let issued = now() + 4;
        let mut claims =
            json!({"iss": self.issuer, "iat": issued, "nbf": issued, "exp": issued + 600});
        (claims.as_object_mut().unwrap()).extend(own_claims.as_object().unwrap().clone());
        Key(1).sign(&claims)
    }

    fn setup(&self, provider: &Provider) -> Setup {
        let setup = oauth()
            .flag("--auth-jwt-issuer", &self.issuer)
            .flag("--auth-jwt-discovery-url", provider.at(DISCOVERY))
            .flag("--auth-jwt-provider-profile", self.profile)
            .flag("--auth-jwt-audience", self.audience);
        match self.scope {
            Some(scope) => setup.flag("--auth-scope", scope),
            None => setup.without("--auth-scope"),
        }
    }
}

#[tokio::test]
async fn each_providers_access_token_gets_in_and_its_other_tokens_do_not() {
    for shape in [entra(), auth0(), okta(), keycloak(), cognito()] {
        let (provider, key_host) = (Provider::start().await, Provider::start().await);
        let document = json!({"issuer": shape.issuer, "jwks_uri": key_host.at(JWKS)});
        provider.answer(DISCOVERY, Answer::Json(document));
        let edge = shape.setup(&provider).start().await;

        let session = open_as(&edge, &shape.sign(&shape.access_token)).await;

        let method = method_of(&edge, &session).await;
        let issuer = shape.issuer.trim_end_matches('/');
        assert_eq!(
            method["principal"],
            format!("oidc:{issuer}#{}", shape.principal)
        );
        assert_eq!(method["federatedClaims"], shape.federated_claims);
        for other in &shape.others {
            assert_eq!(
                refusal_of(&with_token(&session, &shape.sign(other))).await,
                refused(401, "JWT bearer token is not an access token"),
                "{other}"
            );
        }
    }
}

// The provider must go on serving while `refusal` blocks this thread.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_google_every_way_in_must_name_tenants_or_principals() {
    let (shape, provider) = (google(), Provider::start().await);
    provider.claim_to_be(&shape.issuer);
    assert_contains(
        &shape.setup(&provider).refusal(),
        "`tenants` or `principals`",
    );

    let setup = shape.setup(&provider);
    let words = Vec::from_iter(setup.child_command().map(str::to_owned));
    let write_rules = |setup: &Setup, second: Value| {
        let access = json!([{"tenants": ["team.example"], "policy": "policy.yaml"}, second]);
        let demo = json!({"command": words[0], "args": words[1..], "access": access});
        setup.write(
            "servers.json",
            json!({"servers": {"demo": demo}}).to_string(),
        );
    };
    let setup = setup.without("--policy").child(&[]);
    let setup = setup.flag("--servers", "servers.json");
    let open_rule = json!({"groups": ["a"], "policy": "policy.yaml"});
    write_rules(&setup, open_rule.clone());
    assert_contains(&setup.refusal(), "rule 2 of the server `demo`");

    let job = format!("oidc:{}#{}", shape.issuer, shape.principal);
    write_rules(
        &setup,
        json!({"principals": [job], "policy": "policy.yaml"}),
    );
    let edge = setup.start().await;
    write_rules(&edge.setup, open_rule);
    edge.reload("servers not reloaded").await;
    let client = |claims: &Value| Session::unopened(&edge, &shape.sign(claims)).on("/demo");
    let session = client(&shape.access_token).open().await;
    let method = method_of(&edge, &session).await;
    assert_eq!(method["federatedClaims"], shape.federated_claims);
    assert_eq!(client(&shape.others[0]).knock().await.0, 401);
    for (domain, status) in [
        (json!("team.example"), 200),
        (json!("other.example"), 403),
        (json!(null), 403),
    ] {
        let claims = json!({"aud": shape.audience, "sub": "118", "hd": domain});
        assert_eq!(client(&claims).knock().await.0, status, "{domain}");
    }
}

// The provider must go on serving while `refusal` blocks this thread.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_document_for_every_entra_tenant_admits_only_the_one_that_is_named() {
    let (shape, provider) = (entra(), Provider::start().await);
    provider.claim_to_be(&shape.issuer.replace(TENANT, "{tenantid}"));
    let setup = || shape.setup(&provider);
    let common = setup().flag("--auth-jwt-issuer", shape.issuer.replace(TENANT, "common"));
    for setup in [common, setup().without("--auth-jwt-issuer")] {
        assert_contains(&setup.refusal(), "hint: name yours");
    }

    let edge = setup().start().await;
    let session = open_as(&edge, &shape.sign(&shape.access_token)).await;

    let mut stranger = shape.access_token.clone();
    stranger["iss"] = shape.issuer.replace("72f9", "0000").into();
    assert_eq!(
        refusal_of(&with_token(&session, &shape.sign(&stranger))).await,
        refused(401, "JWT bearer issuer mismatch")
    );
}
