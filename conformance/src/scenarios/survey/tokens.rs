//! Tokens as identity providers really make them, and ones that are nearly right.

use crate::harness::SCOPE;
use crate::scenarios::prelude::*;

scenarios! {
    "survey",
    /// Opens a session with a token for each spelling of a claim, and for each slight flaw, and reads what the edge made of it.
    unusual_tokens in OAUTH: [ENFORCE_7],
}

fn claims(cx: &Context) -> Result<Vec<(&'static str, Value)>> {
    let now = now_millis() / 1000;
    let sound = cx.provider()?.claims("bob", json!({}));
    let (audience, issuer) = (&sound["aud"], sound["iss"].as_str().unwrap_or_default());
    let access = Value::from_iter([(
        audience.as_str().unwrap_or_default(),
        json!({"roles": ["r"]}),
    )]);
    Ok(vec![
        ("azp", json!({"azp": "a"})),
        ("appid", json!({"appid": "a"})),
        ("cid", json!({"cid": "a"})),
        (
            "every client claim",
            json!({"client_id": "a", "azp": "b", "appid": "c", "cid": "d"}),
        ),
        ("a client alone", json!({"sub": null, "client_id": "a"})),
        ("nobody", json!({"sub": null})),
        ("a subject in capitals", json!({"sub": "Bob@Example.test"})),
        (
            "tid, oid and org_id",
            json!({"tid": "T", "oid": "O", "org_id": "G"}),
        ),
        (
            "tenant_id and organization_id",
            json!({"tenant_id": "T", "organization_id": "G"}),
        ),
        ("both tenant claims", json!({"tid": "a", "tenant_id": "b"})),
        (
            "groups and roles",
            json!({"groups": ["b", "A", "b"], "roles": ["z", "Y"]}),
        ),
        ("one group as text", json!({"groups": "g", "roles": "r"})),
        ("cognito:groups", json!({"cognito:groups": ["g"]})),
        ("realm_access", json!({"realm_access": {"roles": ["r"]}})),
        ("resource_access", json!({"resource_access": access})),
        (
            "a profile",
            json!({"email": "bob@example.test", "name": "Bob", "preferred_username": "b"}),
        ),
        (
            "several scopes",
            json!({"scope": format!("write {SCOPE} read")}),
        ),
        (
            "scp as a list",
            json!({"scope": null, "scp": [SCOPE, "read"]}),
        ),
        ("scp as text", json!({"scope": null, "scp": SCOPE})),
        ("no scope", json!({"scope": null})),
        ("another scope", json!({"scope": "read"})),
        ("several audiences", json!({"aud": ["another", audience]})),
        (
            "resource in place of aud",
            json!({"aud": null, "resource": audience}),
        ),
        ("no audience", json!({"aud": null})),
        ("another audience", json!({"aud": "another"})),
        ("no issuer", json!({"iss": null})),
        (
            "a slash after the issuer",
            json!({"iss": format!("{issuer}/")}),
        ),
        ("no exp", json!({"exp": null})),
        ("exp 20 s ago", json!({"exp": now - 20})),
        ("exp in ten years", json!({"exp": now + 315_360_000})),
        ("nbf in 50 s", json!({"nbf": now + 50})),
        ("iat in 50 s", json!({"iat": now + 50})),
        ("iat a month ago", json!({"iat": now - 2_592_000})),
        ("a nonce", json!({"nonce": "n"})),
        ("token_use", json!({"token_use": "id"})),
        ("token_type", json!({"token_type": "refresh_token"})),
        (
            "offline_access",
            json!({"scope": format!("{SCOPE} offline_access")}),
        ),
        ("cnf", json!({"cnf": {"jkt": "k"}})),
        (
            "authorization_details",
            json!({"authorization_details": [{"type": "t"}]}),
        ),
        (
            "a provider that fails",
            json!({"introspection_fails": true}),
        ),
    ])
}

async fn unusual_tokens(cx: &Context) -> Result<()> {
    let (edge, provider) = (cx.edge().start().await?, cx.provider()?);
    for (name, changes) in claims(cx)? {
        cx.step(name);
        let client = edge
            .mcp_client()
            .with_token(&provider.token("bob", changes));
        // That a token is refused is an answer too.
        if let Ok(session) = client.initialize().await {
            session.echo("hi").await?;
            session.trust_at_rest().await?;
            edge.admin(ToolReceipts).query("limit", 1).send().await?;
            session.delete().await?;
        }
    }
    cx.step("another token in an open session");
    let session = edge.open_session().await?;
    for changes in [
        json!({"jti": "renewed"}),
        json!({"groups": ["new"]}),
        json!({"client_id": "another"}),
        json!({"tid": "another"}),
        json!({"sub": "another"}),
        json!({"scope": "read"}),
    ] {
        let renewed = session
            .clone()
            .with_token(&provider.token("alice", changes));
        renewed.ping().await?;
        session.trust_at_rest().await?;
    }
    cx.step("no token of the provider's");
    let sound = provider.claims("bob", json!({}));
    let unknown_key = provider.forged(&sound, json!({"kid": "unknown"}));
    for token in ["opaque", "a.b.c", &unknown_key] {
        edge.mcp_client()
            .with_token(token)
            .send_initialize()
            .await?;
    }
    edge.send(Metrics).await?;
    Ok(())
}
