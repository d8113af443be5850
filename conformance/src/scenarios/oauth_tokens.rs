//! OAUTH: which tokens `/mcp` refuses, and whose sessions a good one reaches.

use super::enforce_access::{check_refused_on, requests_of};
use super::oauth::open_as;
use super::prelude::*;
use crate::harness::{IdentityProvider, SCOPE};

scenarios! {
    "oauth",
    /// Make tokens with one flaw each: in the signature, the algorithm, the issuer, the audience, the scope or the times.
    /// Each must get 401 or 403 for `initialize`, and inside a session that a sound token opened. Nothing may change.
    /// Restart. Each must still be refused.
    a_flawed_jwt_opens_nothing in JWT: [OAUTH_7],
    /// Require two scopes. A token with both must open a session, and one with only either must get 401 or 403.
    every_required_scope_is_required in JWT (Once): [OAUTH_7],
    /// Open a session. Send tokens that introspection calls inactive: with no claims, with sound ones, a sound JWT, and at last the session's own.
    /// Each must get 401, for `initialize` and inside the session, and change nothing.
    an_inactive_token_opens_nothing in INTROSPECTION: [OAUTH_8],
    /// Take an idle, a streaming, a busy, a draining and an ended session of one subject.
    /// Send each every kind of request with sound tokens of other subjects, near misses of the name too.
    /// Each must get 403 or 404 and change nothing, and the owner must still be served.
    a_session_is_its_principals_alone in OAUTH: [OAUTH_9],
}

const TEN_MINUTES: u64 = 600;

/// Tokens of alice that are sound but for one thing. `good` is a token of hers that was accepted.
fn flawed_jwts(provider: &IdentityProvider, good: &str) -> Vec<(&'static str, String)> {
    let now = now_millis() / 1000;
    let claims = provider.claims("alice", json!({}));
    let with = |flaw: Value| provider.token("alice", flaw);
    let longer = |claim: &str| format!("{}-other", claims[claim].as_str().unwrap_or_default());
    let shorter = |claim: &str| {
        let mut text = claims[claim].as_str().unwrap_or_default().to_owned();
        text.pop();
        text
    };
    let signature = good.rsplit('.').next().unwrap_or_default();
    let signed_part = |token: &str| token.rsplit_once('.').map_or("", |it| it.0).to_owned();
    let other_claims = signed_part(&with(json!({"roles": ["admin"]})));
    let unsigned = |alg: &str| provider.unsigned(json!({"alg": alg, "typ": "JWT"}), &claims);
    vec![
        (
            "another key's signature",
            provider.forged(&claims, json!({})),
        ),
        (
            "another key, under an unknown kid",
            provider.forged(&claims, json!({"kid": "other"})),
        ),
        (
            "another key, named in the header",
            provider.forged_with_its_key(&claims),
        ),
        (
            "the signature of other claims",
            format!("{other_claims}.{signature}"),
        ),
        ("no signature", format!("{}.", signed_part(good))),
        ("alg none", format!("{}.", unsigned("none"))),
        ("alg None", format!("{}.", unsigned("None"))),
        (
            "alg none, with a signature",
            format!("{}.{signature}", unsigned("none")),
        ),
        (
            "another issuer",
            with(json!({"iss": "https://other.example"})),
        ),
        ("a longer issuer", with(json!({"iss": longer("iss")}))),
        ("another audience", with(json!({"aud": "other"}))),
        ("a longer audience", with(json!({"aud": longer("aud")}))),
        (
            "a list of other audiences",
            with(json!({"aud": ["other", longer("aud")]})),
        ),
        ("a shorter issuer", with(json!({"iss": shorter("iss")}))),
        ("a shorter audience", with(json!({"aud": shorter("aud")}))),
        ("a shorter scope", with(json!({"scope": shorter("scope")}))),
        (
            "the scope in upper case",
            with(json!({"scope": SCOPE.to_uppercase()})),
        ),
        (
            "another key, and alg HS256",
            provider.forged(&claims, json!({"alg": "HS256"})),
        ),
        (
            "another key, and no kid",
            provider.forged(&claims, json!({"kid": null})),
        ),
        ("no scope", with(json!({"scope": null}))),
        ("an empty scope", with(json!({"scope": ""}))),
        (
            "other scopes",
            with(json!({"scope": "openid mcp mcp:read"})),
        ),
        ("a longer scope", with(json!({"scope": longer("scope")}))),
        (
            "exp ten minutes ago",
            with(json!({"exp": now - TEN_MINUTES})),
        ),
        (
            "nbf in ten minutes",
            with(json!({"nbf": now + TEN_MINUTES})),
        ),
        (
            "a past exp beside a sound nbf",
            with(json!({"exp": now - TEN_MINUTES, "nbf": now - 3600, "iat": now - 3600})),
        ),
    ]
}

fn is_401_or_403(status: u16) -> bool {
    matches!(status, 401 | 403)
}

/// Claims that a token opens no session, and is refused on `session`, which its subject holds.
async fn check_opens_nothing(
    id: Id,
    session: &Session,
    token: &str,
    state: &mut AdminState,
) -> Result<()> {
    let (expected, is_refusal): (_, fn(u16) -> bool) = match id {
        OAUTH_8 => ("401", |status| status == 401),
        _ => ("401 or 403", is_401_or_403),
    };
    let cx = session.cx();
    for request in requests_of(&session.clone().with_token(token)) {
        cx.check(id, &request.send().await?)
            .status_that(expected, is_refusal);
    }
    let reply = session
        .edge()
        .mcp_client()
        .with_token(token)
        .send_initialize()
        .await?;
    cx.check(id, &reply)
        .status_that(expected, is_refusal)
        .no_changes(&state.changes().await?);
    Ok(())
}

async fn a_flawed_jwt_opens_nothing(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let flawed = flawed_jwts(&*cx.provider()?, cx.mcp_token());
    let check_none_initializes = async |edge: &Edge, when: &str| {
        for (flaw, token) in &flawed {
            cx.step(format!("{flaw}, {when}"));
            let reply = edge
                .mcp_client()
                .with_token(token)
                .send_initialize()
                .await?;
            cx.check(OAUTH_7, &reply)
                .status_that("401 or 403", is_401_or_403);
        }
        anyhow::Ok(())
    };
    check_none_initializes(&edge, "on a fresh edge").await?;

    // A sound token first, which an edge may remember too well.
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    let mut state = AdminState::of(&edge).await?;
    for (flaw, token) in &flawed {
        cx.step(format!("{flaw}, after a sound token"));
        check_opens_nothing(OAUTH_7, &session, token, &mut state).await?;
    }
    if cx.is_brief() {
        return Ok(());
    }
    check_none_initializes(&edge.restart().await?, "after a restart").await
}

async fn every_required_scope_is_required(cx: &Context) -> Result<()> {
    let edge = cx.edge().also("--auth-scope", "mcp:second").start().await?;
    open_as(
        &edge,
        "alice",
        json!({"scope": format!("mcp:second {SCOPE}")}),
    )
    .await?;
    for scope in [SCOPE, "mcp:second"] {
        cx.step(format!("of two required scopes, only {scope}"));
        let token = cx.provider()?.token("alice", json!({"scope": scope}));
        let reply = edge
            .mcp_client()
            .with_token(&token)
            .send_initialize()
            .await?;
        cx.check(OAUTH_7, &reply)
            .status_that("401 or 403", is_401_or_403);
    }
    check_counts(OAUTH_7, &edge, 1, 0).await
}

async fn an_inactive_token_opens_nothing(cx: &Context) -> Result<()> {
    let (edge, provider) = (cx.edge().start().await?, cx.provider()?);
    let session = edge.open_session().await?;
    session.use_tool("echo").await?;
    let mut state = AdminState::of(&edge).await?;

    cx.step("an answer of only `active: false`");
    check_opens_nothing(OAUTH_8, &session, "never-issued", &mut state).await?;
    cx.step("`active: false` beside sound claims");
    let token = provider.token("alice", json!({"token_type": "Bearer", "client_id": "app"}));
    provider.deactivate(&token);
    check_opens_nothing(OAUTH_8, &session, &token, &mut state).await?;
    cx.step("an inactive token that is a sound JWT");
    let jwt = provider.sign(&provider.claims("alice", json!({})));
    check_opens_nothing(OAUTH_8, &session, &jwt, &mut state).await?;

    cx.step("the token that opened the session is no longer active");
    provider.deactivate(cx.mcp_token());
    check_opens_nothing(OAUTH_8, &session, cx.mcp_token(), &mut state).await
}

/// Claims that others, each like the session's owner in all but the subject, cannot use it.
pub(super) async fn check_is_closed_to_others(session: &Session, claims: &Value) -> Result<()> {
    let provider = session.cx().provider()?;
    let mut requests = Vec::new();
    for subject in ["bob", "ALICE", "alice2", "alic"] {
        let intruder = session
            .clone()
            .with_token(&provider.token(subject, claims.clone()));
        let remark = format!("{subject}'s token");
        requests.extend(requests_of(&intruder).map(|request| request.remark(&remark)));
    }
    check_refused_on(OAUTH_9, session.edge(), requests, &[403, 404]).await
}

async fn a_session_is_its_principals_alone(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let claims = json!({"client_id": "app", "tid": "north", "groups": ["staff"]});
    // An edge might ask only whether the caller has some session.
    open_as(&edge, "bob", claims.clone())
        .await?
        .use_tool("echo")
        .await?;
    for situation in Situation::ALL {
        let session = open_as(&edge, "alice", claims.clone()).await?;
        let held = situation.hold(session.clone()).await?;
        check_is_closed_to_others(&session, &claims).await?;
        held.release_unharmed(OAUTH_9).await?;
        if situation != Situation::Draining {
            cx.check(OAUTH_9, &session.echo("hi").await?).tool_success();
        }
    }

    cx.step("an ended session");
    let session = open_as(&edge, "alice", json!({})).await?;
    session.set_up(Shutdown).await?;
    check_is_closed_to_others(&session, &json!({})).await
}
