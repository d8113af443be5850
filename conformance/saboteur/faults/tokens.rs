//! OAUTH: tokens that get in, and sessions that others can use.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::prelude::*;

/// The header and the claims of a JWT.
type Jwt = [Value; 2];

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        fault("OAUTH-7/no_scope_is_required").launch(|l| l.unset("--auth-scope")),
        fault("OAUTH-7/only_the_last_scope_is_required")
            .within("every_required_*")
            .launch(|l| l.unset("--auth-scope")),
        takes_jwt("OAUTH-7/alg_none", |[header, _], _| header["alg"] == "none"),
        takes_jwt(
            "OAUTH-7/an_unknown_kid_is_not_verified",
            |[header, _], _| header["kid"] == "other",
        ),
        takes_jwt("OAUTH-7/the_key_in_the_header", |[header, _], _| {
            header["jwk"].is_object()
        }),
        takes_jwt(
            "OAUTH-7/known_claims_are_not_verified",
            |[_, claims], good| *claims == good[1],
        ),
        takes_jwt("OAUTH-7/a_longer_issuer", |[_, claims], good| {
            extends(claims, good, "iss")
        }),
        takes_jwt("OAUTH-7/a_longer_scope", |[_, claims], good| {
            extends(claims, good, "scope")
        }),
        takes_jwt("OAUTH-7/any_list_of_audiences", |[_, claims], _| {
            claims["aud"].is_array()
        }),
        takes_jwt("OAUTH-7/no_scope_claim_means_all", |[_, claims], _| {
            claims["scope"].is_null()
        }),
        takes_jwt("OAUTH-7/nbf_is_ignored", |[_, claims], _| {
            claims["nbf"].as_i64() > Some(now_millis() / 1000)
        }),
        takes_jwt("OAUTH-7/an_hour_of_leeway", |[_, claims], _| {
            claims["exp"].as_i64() < Some(now_millis() / 1000)
        }),
        fault("OAUTH-8/the_answer_is_cached")
            .ok(MCP, |x| x.remember(&x.bearer().unwrap_or_default(), true))
            .on(401, Call, |x| {
                if x.recall(&x.bearer().unwrap_or_default()) == true {
                    x.answer_call("hi", false);
                }
            }),
        takes_bearer("OAUTH-8/claims_outweigh_active", |token, _| {
            token.starts_with("Opaque-")
        }),
        takes_bearer("OAUTH-8/a_jwt_is_not_introspected", |token, _| {
            token.contains('.')
        }),
        fault("OAUTH-8/a_403").on(401, MCP, |x| x.status = 403),
        serves_others("OAUTH-9/get_is_not_bound", |x| x.asked.method == "GET"),
        serves_others("OAUTH-9/delete_is_not_bound", |x| x.route == Delete),
        serves_others("OAUTH-9/the_subject_in_any_case", |x| {
            decode(&x.bearer().unwrap_or_default())[1]["sub"] == "ALICE"
        }),
        serves_others("OAUTH-9/an_ended_session_shows_first", |x| {
            x.state() == "closed"
        }),
        serves_others("OAUTH-9/not_bound_on_a_shared_child", |_| true).on_a_shared_child(),
        serves_others("OAUTH-9/not_bound_while_busy", Exchange::is_busy),
        fault("OAUTH-9/not_bound_after_a_restart")
            .within("resumed/*")
            .after_a_restart()
            .on(403, Call, |x| x.answer_call("hi", false)),
        fault("OAUTH-9/a_refused_delete_acts").on(403, Delete, |x| drop(x.ask(Shutdown))),
    ]
}

fn decode(token: &str) -> Jwt {
    let mut parts = token.split('.').map(|part| {
        let bytes = URL_SAFE_NO_PAD.decode(part).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    });
    [(); 2].map(|()| parts.next().unwrap_or_default())
}

fn extends(claims: &Value, good: &Jwt, claim: &str) -> bool {
    claims[claim] != good[1][claim] && text(&claims[claim]).starts_with(text(&good[1][claim]))
}

/// A refused `initialize` gets in with the last bearer that was accepted, if `passes` says so of
/// the two.
fn takes_bearer(name: &str, passes: impl Fn(&str, &str) -> bool + Send + Sync + 'static) -> Fault {
    fault(name).after(Initialize, move |x| {
        let (given, good) = (x.bearer().unwrap_or_default(), x.recall("good"));
        if x.status == 200 {
            x.remember("good", given);
        } else if good.is_string() && passes(&given, text(&good)) {
            x.set_bearer(text(&good));
            x.resend();
        }
    })
}

fn takes_jwt(name: &str, passes: fn(&Jwt, &Jwt) -> bool) -> Fault {
    takes_bearer(name, move |given, good| {
        passes(&decode(given), &decode(good))
    })
}

fn serves_others(name: &str, applies: fn(&Exchange) -> bool) -> Fault {
    fault(name)
        .on(202, Message, |x| x.remember(&x.session(), x.bearer()))
        .on(403, MCP, move |x| {
            if applies(x) {
                x.set_bearer(text(&x.recall(&x.session())));
                x.resend();
            }
        })
}
