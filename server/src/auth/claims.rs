//! What a JWT or an introspection answer says, held against what this edge expects.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::AuthError;
use super::args::ProviderProfile;
use super::error::ClaimError;
use super::method::FederationMethod;
use crate::types::clock::UnixSeconds;

#[derive(Deserialize)]
pub struct Claims {
    pub iss: Option<String>,
    aud: Option<OneOrMany>,
    resource: Option<OneOrMany>,
    nbf: Option<UnixSeconds>,
    pub exp: Option<UnixSeconds>,
    scope: Option<String>,
    pub scp: Option<OneOrMany>,
    authorization_details: Option<Value>,
    chio_transaction_context: Option<Value>,
    cnf: Option<IgnoredAny>,

    pub sub: Option<String>,
    pub oid: Option<String>,
    pub client_id: Option<String>,
    pub azp: Option<String>,
    pub appid: Option<String>,
    pub tid: Option<String>,
    pub tenant_id: Option<String>,
    pub org_id: Option<String>,
    pub organization_id: Option<String>,
    pub groups: Option<OneOrMany>,
    pub roles: Option<OneOrMany>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

pub fn values(claim: &Option<OneOrMany>) -> &[String] {
    match claim {
        None => &[],
        Some(OneOrMany::One(value)) => std::slice::from_ref(value),
        Some(OneOrMany::Many(values)) => values,
    }
}

pub struct Expected {
    pub issuer: String,
    /// The provider's own spelling of a discovered issuer, which may end in a slash.
    pub published_issuer: Option<String>,
    pub audience: String,
    pub scopes: Vec<String>,
    pub profile: ProviderProfile,
    pub method: FederationMethod,
}

impl Claims {
    pub fn scopes(&self) -> BTreeSet<&str> {
        let mut scopes: BTreeSet<_> = self
            .scope
            .iter()
            .flat_map(|s| s.split_whitespace())
            .collect();
        match &self.scp {
            Some(OneOrMany::One(text)) => scopes.extend(text.split_whitespace()),
            list => scopes.extend(values(list).iter().map(String::as_str)),
        }
        scopes
    }
}

impl Expected {
    pub fn check(
        &self,
        claims: &Claims,
        server: Option<&str>,
        now: UnixSeconds,
    ) -> Result<(), AuthError> {
        self.first_fault(claims, server, now)
            .map_err(match self.method {
                FederationMethod::Jwt => AuthError::JwtClaims,
                FederationMethod::Introspection => AuthError::IntrospectedClaims,
            })
    }

    fn first_fault(
        &self,
        claims: &Claims,
        server: Option<&str>,
        now: UnixSeconds,
    ) -> Result<(), ClaimError> {
        let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
        let (wrong_issuer, wrong_audience) = match self.method {
            FederationMethod::Jwt => (ClaimError::JwtIssuer, ClaimError::JwtAudience),
            FederationMethod::Introspection => (
                ClaimError::IntrospectedIssuer,
                ClaimError::IntrospectedAudience,
            ),
        };

        require(
            claims.nbf.is_none_or(|nbf| nbf <= now),
            ClaimError::NotYetValid,
        )?;
        require(
            now < claims.exp.ok_or(ClaimError::NoExpiry)?,
            ClaimError::Expired,
        )?;
        let from_issuer = match &claims.iss {
            Some(iss) => *iss == self.issuer || claims.iss == self.published_issuer,
            // An introspection answer comes from the provider itself.
            None => self.method == FederationMethod::Introspection,
        };
        require(from_issuer, wrong_issuer)?;
        let of_server = server.map(|name| super::metadata::of_server(&self.audience, name));
        let is_us = |name: &String| *name == self.audience || Some(name) == of_server.as_ref();
        let names_us = |claim| values(claim).iter().any(is_us);
        require(
            names_us(&claims.aud) || names_us(&claims.resource),
            wrong_audience,
        )?;
        let held = claims.scopes();
        let has_scopes = self
            .scopes
            .iter()
            .all(|scope| held.contains(scope.as_str()));
        require(has_scopes, ClaimError::Scope)?;
        let details = claims.authorization_details.as_ref();
        require(
            details.is_none_or(are_details),
            ClaimError::AuthorizationDetails,
        )?;
        let context = claims.chio_transaction_context.as_ref();
        require(
            context.is_none_or(is_context),
            ClaimError::TransactionContext,
        )?;
        require(claims.cnf.is_none(), ClaimError::SenderConstrained)
    }
}

fn are_details(details: &Value) -> bool {
    is_list_of(details, |detail| {
        matches!(
            detail["type"].as_str(),
            Some("chio_governed_tool" | "chio_governed_commerce" | "chio_governed_metered_billing")
        ) && is_list_of(&detail["locations"], is_text)
            && is_list_of(&detail["actions"], is_text)
    })
}

fn is_context(context: &Value) -> bool {
    is_text(&context["intentId"]) && is_text(&context["intentHash"])
}

fn is_list_of(value: &Value, is_item: impl Fn(&Value) -> bool) -> bool {
    (value.as_array()).is_some_and(|items| !items.is_empty() && items.iter().all(is_item))
}

fn is_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    const NOW: u64 = 1000;

    pub fn expected(method: FederationMethod) -> Expected {
        Expected {
            issuer: "https://issuer.example".to_owned(),
            published_issuer: None,
            audience: "chio-mcp".to_owned(),
            scopes: vec!["mcp:invoke".to_owned()],
            profile: ProviderProfile::Generic,
            method,
        }
    }

    /// Acceptable claims, with `changes` laid over them. A null removes a claim.
    pub fn claims(changes: &Value) -> Claims {
        let mut claims = json!({
            "iss": "https://issuer.example", "sub": "alice", "aud": "chio-mcp",
            "scope": "mcp:invoke", "exp": NOW + 1,
        });
        let claims_map = claims.as_object_mut().unwrap();
        claims_map.extend(changes.as_object().unwrap().clone());
        serde_json::from_value(claims).unwrap()
    }

    fn refusal(method: FederationMethod, changes: &Value) -> Option<String> {
        let verdict = expected(method).check(&claims(changes), None, UnixSeconds(NOW));
        verdict.err().map(|error| error.to_string())
    }

    #[test]
    fn acceptable_claims_pass_in_both_modes() {
        let detail =
            json!({"type": "chio_governed_tool", "locations": ["demo"], "actions": ["echo"]});
        for changes in [
            json!({}),
            json!({"nbf": NOW}),
            json!({"aud": ["other", "chio-mcp"]}),
            json!({"aud": "other", "resource": "chio-mcp"}),
            json!({"scope": "a mcp:invoke z"}),
            json!({"scope": null, "scp": ["mcp:invoke"]}),
            json!({"scope": null, "scp": "a mcp:invoke"}),
            json!({"authorization_details": [detail]}),
            json!({"chio_transaction_context": {"intentId": "i", "intentHash": "h"}}),
        ] {
            for method in [FederationMethod::Jwt, FederationMethod::Introspection] {
                assert_eq!(refusal(method, &changes), None, "{changes}");
            }
        }
    }

    #[test]
    fn each_fault_has_its_text_in_both_modes() {
        let constrained =
            "bearer token has a cnf claim, and this edge cannot check sender constraints";
        for (changes, text) in [
            (json!({"nbf": NOW + 1}), "bearer token not yet valid"),
            (json!({"exp": NOW}), "bearer token expired"),
            (json!({"exp": null}), "bearer token has no expiry"),
            (
                json!({"scope": "mcp:invoke2 mcp"}),
                "bearer token is missing required scope",
            ),
            (
                json!({"scope": null}),
                "bearer token is missing required scope",
            ),
            (
                json!({"authorization_details": []}),
                "bearer authorization_details claim is invalid",
            ),
            (
                json!({"authorization_details": 1}),
                "bearer authorization_details claim is invalid",
            ),
            (
                json!({"chio_transaction_context": {}}),
                "bearer chio_transaction_context claim is invalid",
            ),
            (json!({"cnf": {"jkt": "x"}}), constrained),
            (json!({"cnf": {"x5t#S256": "x"}}), constrained),
        ] {
            assert_eq!(
                refusal(FederationMethod::Jwt, &changes),
                Some(format!("JWT {text}"))
            );
            assert_eq!(
                refusal(FederationMethod::Introspection, &changes).as_deref(),
                Some(text)
            );
        }
    }

    #[test]
    fn issuer_and_audience_must_be_identical() {
        let issuer = ("JWT bearer issuer mismatch", "bearer token issuer mismatch");
        let audience = (
            "JWT bearer audience mismatch",
            "bearer token audience mismatch",
        );
        for (changes, (jwt, introspected)) in [
            (json!({"iss": "https://issuer.example/"}), issuer),
            (json!({"aud": "chio-mcp2"}), audience),
            (json!({"aud": null}), audience),
        ] {
            assert_eq!(refusal(FederationMethod::Jwt, &changes).unwrap(), jwt);
            assert_eq!(
                refusal(FederationMethod::Introspection, &changes).unwrap(),
                introspected
            );
        }
        let no_issuer = json!({"iss": null});
        assert_eq!(
            refusal(FederationMethod::Jwt, &no_issuer).unwrap(),
            issuer.0
        );
        assert_eq!(refusal(FederationMethod::Introspection, &no_issuer), None);
    }
}
