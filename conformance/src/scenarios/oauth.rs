//! OAUTH: the admin routes of an edge whose `/mcp` takes a JWT or an introspected token.
//!
//! Every scenario runs under a fixed key, under OIDC discovery and under introspection.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde_json::{Value, json};

use super::start::check_refusal;
use super::steps::{admin_state, provoked};
use crate::harness::{
    BearerMode, Context, Edge, Endpoint, IdentityProvider, Launch, Reply, Request, Session, Shape,
};
use crate::requirements::ids::*;

scenarios! {
    "oauth",
    health_names_the_bearer_mode: [OAUTH_1, FORMAT_1],
    no_admin_token_stops_the_start: [OAUTH_2],
    only_the_challenge_of_mcp_points_to_metadata: [OAUTH_3],
    a_token_that_opens_a_session_opens_no_pair: [OAUTH_4],
    only_the_two_identity_objects_are_camel_case: [OAUTH_5, FORMAT_1],
    receipts_of_every_principal_and_tenant_are_listed: [OAUTH_6],
}

/// An edge, and the provider that it trusts.
struct Deployment {
    mode: BearerMode,
    provider: IdentityProvider,
    edge: Edge,
}

impl Deployment {
    async fn start(cx: &Context, mode: BearerMode, launch: Launch) -> Result<Self> {
        let provider = IdentityProvider::start(cx, mode).await?;
        let started = provider.trusted_by(launch).start().await;
        let edge = started.map_err(|error| anyhow!("under {}: {error}", mode.name()))?;
        Ok(Self {
            mode,
            provider,
            edge,
        })
    }

    async fn open(&self, token: &str) -> Result<Session> {
        let opened = self.edge.mcp_client().with_token(token).open().await;
        opened.map_err(|error| anyhow!("under {}: {error:#}", self.mode.name()))
    }

    async fn send(&self, request: Request) -> Result<Reply> {
        request.remark(self.mode.name()).send().await
    }
}

async fn health_names_the_bearer_mode(cx: &Context) -> Result<()> {
    for mode in BearerMode::ALL {
        let deployment = Deployment::start(cx, mode, cx.edge()).await?;
        let health = deployment
            .send(deployment.edge.admin(Endpoint::Health))
            .await?;
        let expected = match mode {
            BearerMode::FixedKey | BearerMode::Discovery => "jwt_bearer",
            BearerMode::Introspection => "introspection_bearer",
        };
        cx.check(OAUTH_1, &health).field("/auth/mode", expected);
        cx.snapshot(mode.name(), &health);
    }
    Ok(())
}

async fn no_admin_token_stops_the_start(cx: &Context) -> Result<()> {
    let message = "bearer-authenticated remote MCP edge requires --admin-token for admin APIs";
    for mode in BearerMode::ALL {
        let working = Deployment::start(cx, mode, cx.edge_without_stores()).await?;
        working.edge.stop().await?;
        let launch = working.edge.launch().without("--admin-token");
        let subject = format!("no --admin-token ({})", mode.name());
        check_refusal(cx, OAUTH_2, &subject, &launch, message).await?;
    }
    Ok(())
}

async fn only_the_challenge_of_mcp_points_to_metadata(cx: &Context) -> Result<()> {
    let spoiled = |request: Request| {
        [
            request.clone().authorization(None).remark("no token"),
            request.bearer("wrong").remark("a wrong token"),
        ]
    };
    for mode in BearerMode::ALL {
        let deployment = Deployment::start(cx, mode, cx.edge_without_stores()).await?;
        let token = deployment.provider.token("alice", json!({}));
        let session = deployment.open(&token).await?;

        for request in Endpoint::ALL.map(|endpoint| session.admin(endpoint)) {
            let as_alice = request.clone().bearer(&token).remark("the session's token");
            for request in spoiled(request).into_iter().chain([as_alice]) {
                let reply = deployment.send(request).await?;
                if provoked(cx, OAUTH_3, &reply, 401) {
                    cx.check(OAUTH_3, &reply)
                        .header("www-authenticate", "Bearer");
                }
            }
        }

        let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
        let newcomer = deployment.edge.mcp_client().request(Method::POST);
        let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}});
        let to_mcp = [
            newcomer.body(initialize).remark("initialize"),
            session.request(Method::POST).body(ping),
            session.request(Method::GET),
            session.request(Method::DELETE),
        ];
        for request in to_mcp.into_iter().flat_map(spoiled) {
            let reply = deployment.send(request).await?;
            let challenge = reply.header("www-authenticate").unwrap_or_default();
            cx.check(OAUTH_3, &reply).status(401).that(
                "header www-authenticate",
                points_to_metadata(&challenge),
                r#"Bearer resource_metadata="URL""#,
                &format!("{challenge:?}"),
            );
        }
    }
    Ok(())
}

/// The parameter may stand anywhere among others (RFC 9728, section 5.1).
fn points_to_metadata(challenge: &str) -> bool {
    let parameters = challenge.strip_prefix("Bearer ").unwrap_or_default();
    parameters.split(',').any(|parameter| {
        let value = parameter.trim().strip_prefix("resource_metadata=\"");
        let url = value.and_then(|value| url::Url::parse(value.strip_suffix('"')?).ok());
        url.is_some_and(|url| matches!(url.scheme(), "http" | "https"))
    })
}

async fn a_token_that_opens_a_session_opens_no_pair(cx: &Context) -> Result<()> {
    // No claim makes an administrator.
    let lofty = json!({"roles": ["admin"], "groups": ["admin"], "scp": ["admin"]});
    for mode in BearerMode::ALL {
        let deployment = Deployment::start(cx, mode, cx.edge()).await?;
        let edge = &deployment.edge;
        for (subject, claims) in [("alice", json!({})), ("admin", lofty.clone())] {
            let token = deployment.provider.token(subject, claims);
            let session = deployment.open(&token).await?;
            let [capability, _] = session.capabilities().await?;
            let mut before = admin_state(edge).await?;
            for endpoint in Endpoint::ALL {
                let request = match endpoint {
                    Endpoint::Revoke => edge.revoke(&capability),
                    _ => session.admin(endpoint),
                };
                let request = request.bearer(&token).remark(format!("{subject}'s token"));
                let reply = deployment.send(request).await?;
                let mut check = cx.check(OAUTH_4, &reply).status(401);
                if endpoint.method() == Method::POST {
                    let after = admin_state(edge).await?;
                    check = check.equal("the state after it", &after, &before);
                    before = after;
                }
                if (endpoint, subject) == (Endpoint::Health, "alice") {
                    check.snapshot(mode.name());
                }
            }
        }
    }
    Ok(())
}

async fn only_the_two_identity_objects_are_camel_case(cx: &Context) -> Result<()> {
    let claims = json!({
        "client_id": "app", "oid": "o1", "tid": "t1", "org_id": "g1",
        "groups": ["a", "b"], "roles": ["reader"],
    });
    for mode in BearerMode::ALL {
        let deployment = Deployment::start(cx, mode, cx.edge()).await?;
        let token = deployment.provider.token("alice", claims.clone());
        let session = deployment.open(&token).await?;
        // A discovered issuer holds a port, and so does all that is derived from it.
        if mode != BearerMode::Discovery {
            cx.snapshot(mode.name(), &session.trust_at_rest().await?);
        }
        check_method_on_every_route(cx, &deployment, &session, "ready").await?;
        session.set_up(Endpoint::Shutdown).await?;
        check_method_on_every_route(cx, &deployment, &session, "closed").await?;
        let session = session.on(&deployment.edge.restart().await?);
        check_method_on_every_route(cx, &deployment, &session, "stored").await?;
    }
    Ok(())
}

async fn check_method_on_every_route(
    cx: &Context,
    deployment: &Deployment,
    session: &Session,
    state: &str,
) -> Result<()> {
    for endpoint in [Endpoint::Sessions, Endpoint::Trust, Endpoint::RevokeTrust] {
        let request = session.admin(endpoint).remark(format!("a {state} session"));
        let reply = deployment.send(request).await?.require(200)?;
        let entry = match endpoint {
            Endpoint::Sessions => session.entry_in(&reply)?,
            _ => String::new(),
        };
        let method = format!("{entry}/authContext/method");
        let mut check = cx.check(OAUTH_5, &reply);
        for (key, misspelling, shape) in [
            ("token_fingerprint", "tokenFingerprint", Shape::Text),
            ("federatedClaims", "federated_claims", Shape::Object),
            ("enterpriseIdentity", "enterprise_identity", Shape::Object),
        ] {
            check = check
                .shape(&format!("{method}/{key}"), shape)
                .absent(&format!("{method}/{misspelling}"));
        }
        let texts = |keys: &[&'static str]| -> Vec<_> {
            keys.iter().map(|key| (*key, Shape::Text)).collect()
        };
        let claims = texts(&["clientId", "objectId", "tenantId", "organizationId"]);
        let identity = texts(&[
            "providerId",
            "providerKind",
            "federationMethod",
            "sourceSubject",
            "subjectKey",
        ]);
        check
            .keys(&format!("{method}/federatedClaims"), &claims)
            .keys(&format!("{method}/enterpriseIdentity"), &claims)
            .keys(&format!("{method}/enterpriseIdentity"), &identity)
            .shape(
                &format!("{method}/enterpriseIdentity/attributeSources"),
                Shape::Object,
            );
    }
    Ok(())
}

async fn receipts_of_every_principal_and_tenant_are_listed(cx: &Context) -> Result<()> {
    let callers = [
        ("alice", json!({"tid": "north"})),
        ("bob", json!({"tid": "north"})),
        ("carol", json!({})),
        ("dave", json!({"tid": "south"})),
    ];
    for mode in BearerMode::ALL {
        let deployment = Deployment::start(cx, mode, cx.edge_without_authority()).await?;
        let mut used = Vec::new();
        for (subject, claims) in &callers {
            let token = deployment.provider.token(subject, claims.clone());
            let session = deployment.open(&token).await?;
            session.use_tool("sample").await?;
            let [_, capability] = session.capabilities().await?;
            used.push((subject, capability));
        }

        let tools = deployment.edge.admin(Endpoint::ToolReceipts);
        let all = deployment.send(tools.clone()).await?;
        for (subject, capability) in &used {
            let narrowed = tools.clone().query("capability_id", capability);
            for list in [&all, &deployment.send(narrowed).await?] {
                let listed = list.column("/receipts", "capability_id");
                let own = listed.iter().filter(|each| *each == capability).count();
                let claim = format!("receipts of {subject}'s call");
                cx.check(OAUTH_6, list).status(200).equal(&claim, own, 1);
            }
        }

        let children = deployment.edge.admin(Endpoint::ChildReceipts);
        let narrowed = children.clone().query("operation_kind", "create_message");
        for request in [children, narrowed] {
            let list = deployment.send(request).await?;
            // A child receipt need not carry the real session id, only one of each session's own.
            let sessions = list.column("/receipts", "session_id");
            let sessions: BTreeSet<_> = sessions.iter().map(Value::to_string).collect();
            cx.check(OAUTH_6, &list).status(200).equal(
                "distinct values of session_id",
                sessions.len(),
                callers.len(),
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_needs_the_scheme_and_a_url_in_any_position() {
        for (challenge, expected) in [
            (r#"Bearer resource_metadata="http://a.test/m""#, true),
            (
                r#"Bearer scope="a b", resource_metadata="https://a.test/m""#,
                true,
            ),
            (r#"Bearer resource_metadata="""#, false),
            (r#"Bearer resource_metadata="/m""#, false),
            (r#"Bearer x_resource_metadata="http://a.test/m""#, false),
            (r#"Basic resource_metadata="http://a.test/m""#, false),
            ("Bearer", false),
        ] {
            assert_eq!(points_to_metadata(challenge), expected, "{challenge}");
        }
    }
}
